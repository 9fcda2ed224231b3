//! Our tables of Slurm's options against the installed srun and sbatch, and other plugins' options.

use hqt_slurm_syntax::{Command, Value};
use hqt_tests::Lab;

const COMMANDS: [(&str, Command); 2] = [("srun", Command::Srun), ("sbatch", Command::Sbatch)];

/// getopt takes an empty name for the start of every name, and lists them all.
fn long_options(lab: &Lab, program: &str) -> Vec<String> {
    let listed = lab.ok(&format!(
        "{program} --=x 2>&1 | grep -oP \"'--\\K[a-z][^']*\" || true"
    ));
    let mut names = listed.lines();
    names.retain(|name| !name.starts_with("hq-"));
    assert!(names.len() > 80, "{names:?}");
    names
}

#[test]
fn every_option_and_letter_of_the_installed_commands_is_in_the_table() {
    let lab = Lab::slurm();
    for (program, command) in COMMANDS {
        let complaint = |option: &str| lab.run(&format!("{program} {option}")).errors;
        for name in long_options(&lab, program) {
            let needs_value = complaint(&format!("--{name}")).contains("requires an argument");
            let known = command.options().find(|it| it.name == name);
            let known = known.map(|it| it.value == Value::Required);
            assert_eq!(known, Some(needs_value), "{program} --{name}");
        }
        for letter in ('a'..='z').chain('A'..='Z') {
            let complaint = complaint(&format!("-{letter}"));
            let exists = !complaint.contains("invalid option");
            let needs_value = exists.then(|| complaint.contains("requires an argument"));
            let known = command.short_option(letter as u8);
            assert_eq!(
                known.map(|it| it.value == Value::Required),
                needs_value,
                "{program} -{letter}"
            );
        }
    }
}

#[test]
fn every_input_variable_of_the_installed_sbatch_is_in_the_table() {
    let lab = Lab::slurm();
    // These are set for a job, or stand for a part of an option.
    let others = "SBATCH_(IGNORE_PBS|REQ_SWITCH|WAIT4SWITCH|MEM_BIND_.*)";
    let names = lab.ok(&format!(
        "grep -aoE 'SBATCH_[A-Z0-9_]+' $(command -v sbatch) | grep -Evx '{others}'"
    ));
    assert!(names.lines().len() > 40);
    for name in names.lines() {
        assert!(
            Command::Sbatch.input_variables().any(|it| it.name == name),
            "{name}"
        );
    }
}

#[test]
fn no_switch_of_sbatch_takes_the_command_for_its_value() {
    let lab = Lab::slurm();
    let installed = long_options(&lab, "sbatch");
    for option in Command::Sbatch.options() {
        // The last is refused on a cluster without stepmgr.
        let ends_at_once =
            ["help", "usage", "version", "test-only", "resv-ports"].contains(&option.name);
        let is_installed = installed.iter().any(|name| name == option.name);
        if option.value == Value::Required || ends_at_once || !is_installed {
            continue;
        }
        let letter = option
            .letter
            .map(|letter| format!("-{}", char::from(letter)));
        for word in letter.into_iter().chain([format!("--{}", option.name)]) {
            lab.run(&format!("sbatch --hq-tasks=missing {word} /bin/echo {{}}"))
                .exits(2)
                .says("missing: cannot be read");
        }
    }
}

#[test]
fn another_plugins_options_pass_through() {
    let lab = Lab::slurm();
    lab.bring_library("other-plugin", "other.so");
    lab.root("echo optional $PWD/other.so >>$LAB/slurm/plugstack.conf; scontrol reconfigure");
    lab.until("srun --shiny printenv SHINY");
    lab.write("t", "echo $COLOUR $SHINY\n");
    for command in [
        "srun --colour red --shiny --hq-tasks=t",
        "sbatch --shiny --colour red --hq-tasks=t",
        "hqt run t --slurm='--shiny --colour=red'",
        "hqt run t --allocations=1 --slurm='--colour red --shiny'",
    ] {
        lab.ok(&format!(
            "rm -rf t.hq; {command} >&2; hqt wait t; hqt cat t"
        ))
        .prints("red yes\n");
    }
}
