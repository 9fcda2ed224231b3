//! Whether Slurm answers, and whether srun has loaded the plugin.

use std::process::Command;

use super::{Finding, problem};
use crate::slurm::commands as slurm;

const MEANWHILE: &str = "`hqt run --slurm='...'` and `hqt submit` work without it";

pub fn findings() -> Vec<Finding> {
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
    vec![
        Finding::Fine(format!("Slurm {release} answers")),
        check_plugin(&sruns_help(), release),
    ]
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
