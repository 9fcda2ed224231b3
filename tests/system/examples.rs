//! The examples, run as their own documentation says.

use hqt_tests::{Lab, checkout};

#[test]
fn every_example_runs_with_the_command_in_its_readme() {
    let lab = Lab::local();
    lab.bring("examples");
    let readme = std::fs::read_to_string(checkout().join("examples/README.md")).unwrap();
    let commands: Vec<&str> = readme
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split('`').next())
        .collect();
    let last_lines = [
        "pear",
        "training with seed 03 and rate 0.01",
        "S3 is skin, sequenced to depth 30",
        "3 sweep.txt",
        "pi is about 3.14",
        "6",
    ];
    assert_eq!(commands.len(), last_lines.len());
    for (command, last_line) in commands.into_iter().zip(last_lines) {
        assert_eq!(
            lab.ok(&format!("cd examples; {command}"))
                .lines()
                .pop()
                .unwrap(),
            last_line
        );
    }
}

#[test]
fn snakemake_drives_a_workflow_through_one_allocation() {
    let lab = Lab::slurm();
    lab.bring("examples/snakemake");
    lab.ok("cd snakemake; sbatch -o log job.sh");
    lab.until("[ -z \"$(squeue -h)\" ]");
    lab.ok("cat snakemake/log").shows("4 tasks: 4 succeeded");
    lab.ok("cat snakemake/all.counts")
        .prints("a had 2 CPUs\nb had 2 CPUs\nc had 2 CPUs\n");
    lab.ok("squeue -h -t all -o %T").prints("COMPLETED\n");
}

#[test]
fn programs_that_save_their_state_finish_over_a_chain_of_short_jobs() {
    let lab = Lab::slurm();
    lab.bring("examples/checkpoint");
    lab.ok("cd checkpoint; sbatch --hq-tasks=tasks.txt --hq-chain=5; hqt wait tasks.txt");
    lab.ok("cat checkpoint/*.state").prints("34\n".repeat(4));
    let every_step_once: String = (1..=34).map(|step| format!("step {step}\n")).collect();
    lab.ok("cat checkpoint/redirected.log")
        .prints(&every_step_once);
    lab.ok("cat checkpoint/piped.log").prints(&every_step_once);

    let jobs = lab.ok("squeue -h -t all").lines().len();
    assert!(jobs >= 3, "{jobs}");
    for task in lab.list("checkpoint/tasks.txt") {
        assert!(
            (3..=jobs as u64).contains(&task["attempts"].as_u64().unwrap()),
            "{task}"
        );
    }
}
