//! Whether Slurm answers, whether srun has loaded the plugin, and whether that gets as far as `hqt`.

use std::process::{Command, Stdio};

use super::{Finding, problem};
use crate::slurm::commands as slurm;
use crate::slurm::options::SlurmOptions;

const MEANWHILE: &str = "`hqt run --slurm='...'` and `hqt submit` work without it";

pub fn is_loaded() -> bool {
    sruns_help().contains("--hq-tasks")
}

pub fn findings(options: &SlurmOptions) -> Vec<Finding> {
    let settings = match slurm::configuration() {
        Ok(settings) => settings,
        Err(_) if !has_srun() => {
            let note = "there is no srun on PATH, so `hqt run` uses this machine alone";
            return vec![Finding::Note(note.to_owned())];
        }
        Err(error) => {
            let what = format!("Slurm does not answer: {error}");
            return vec![problem(what, "Try `sinfo`, and ask your administrator")];
        }
    };
    let release = settings.get("SLURM_VERSION").map_or("", String::as_str);
    let help = sruns_help();
    let mut findings = vec![
        Finding::Fine(format!("Slurm {release} answers")),
        check_plugin(&help, release),
    ];
    if help.contains("--hq-settings") {
        findings.extend(check_handover(options));
    } else if help.contains("--hq-tasks") {
        let note = "the plugin is older than this hqt, so its settings are not shown";
        findings.push(Finding::Note(note.to_owned()));
    }
    findings
}

/// Goes the way of a user's srun, up to the point where a job would be queued.
fn check_handover(options: &SlurmOptions) -> Vec<Finding> {
    let mut srun = Command::new("srun");
    srun.args(options.words()).arg("--hq-settings");
    let output = match srun.stdin(Stdio::null()).output() {
        Ok(output) => output,
        Err(error) => {
            return vec![problem(
                format!("cannot run srun: {error}"),
                "Try it by hand",
            )];
        }
    };
    if !output.status.success() {
        let words = String::from_utf8_lossy(&output.stderr);
        let what = format!("srun --hq-tasks would be refused: {}", words.trim());
        return vec![problem(
            what,
            "Mend that, or give --slurm the options that your site asks for",
        )];
    }
    let shown = String::from_utf8_lossy(&output.stdout);
    let finding = |line| Finding::Fine(format!("through the plugin: {line}"));
    let mut findings: Vec<Finding> = shown.lines().map(finding).collect();
    let mpi = shown
        .lines()
        .find_map(|line| line.strip_prefix("mpi=")?.split(',').next());
    findings.extend(mpi.and_then(check_mpi));
    findings
}

/// The problem with the site's `mpi=`, if there is one.
pub fn check_mpi(name: &str) -> Option<Finding> {
    if slurm::knows_mpi_plugin(name)? {
        return None;
    }
    let what = format!("Slurm has no MPI plugin called {name}");
    Some(problem(
        what,
        "Give `mpi=` one of those of `srun --mpi=list`",
    ))
}

fn has_srun() -> bool {
    Command::new("srun").arg("--version").output().is_ok()
}

/// All that `srun --help` prints. That includes its errors about plugins that it cannot load.
fn sruns_help() -> String {
    match Command::new("srun").arg("--help").output() {
        Ok(help) => String::from_utf8_lossy(&[help.stdout, help.stderr].concat()).into_owned(),
        Err(error) => {
            tracing::debug!(%error, "cannot run srun --help");
            String::new()
        }
    }
}

fn check_plugin(help: &str, release: &str) -> Finding {
    if help.contains("--hq-tasks") {
        return Finding::Fine("srun has the plugin".to_owned());
    }
    let errors: Vec<&str> = help
        .lines()
        .filter(|line| line.contains("hq_tasks"))
        .collect();

    let is_about_release = |error: &&&str| error.to_lowercase().contains("incompatible");
    if let Some(error) = errors.iter().find(is_about_release) {
        return problem(
            format!("the plugin was built for another release of Slurm: {error}"),
            format!("Ask your administrator for the one built for Slurm {release}. {MEANWHILE}"),
        );
    }
    let what = match errors.first() {
        Some(error) => format!("srun does not have the plugin: {error}"),
        None => "srun does not have the plugin".to_owned(),
    };
    problem(
        what,
        format!("Ask your administrator to install it and add it to plugstack.conf. {MEANWHILE}"),
    )
}
