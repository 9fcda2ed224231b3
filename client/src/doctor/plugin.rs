//! Whether Slurm answers, and whether srun has loaded the plugin.

use std::process::Command;

use super::{Finding, problem};
use crate::slurm::commands as slurm;

const MEANWHILE: &str = "`hqt run --slurm='...'` and `hqt submit` work without it";

pub fn findings() -> Vec<Finding> {
    let settings = match slurm::configuration() {
        Ok(settings) => settings,
        Err(_) if Command::new("srun").arg("--version").output().is_err() => {
            return vec![Finding::Note(
                "there is no srun on PATH, so `hqt run` uses this machine alone".into(),
            )];
        }
        Err(error) => {
            return vec![problem(
                format!("Slurm does not answer: {error}"),
                "Try `sinfo`, and ask your administrator",
            )];
        }
    };
    let release = settings.get("SLURM_VERSION").map_or("", String::as_str);
    let help = Command::new("srun")
        .arg("--help")
        .output()
        .map(|help| [help.stdout, help.stderr].concat());
    vec![
        Finding::Fine(format!("Slurm {release} answers")),
        plugin(&String::from_utf8_lossy(&help.unwrap_or_default()), release),
    ]
}

/// `help` is all that `srun --help` prints.
fn plugin(help: &str, release: &str) -> Finding {
    let error = |about: &str| {
        help.lines()
            .find(|line| line.contains(about) && line.contains("hq_tasks"))
    };
    if help.contains("--hq-tasks") {
        Finding::Fine("srun has the plugin".into())
    } else if let Some(error) = error("ncompatible") {
        problem(
            format!("the plugin was built for another release of Slurm: {error}"),
            format!("Ask your administrator for the one built for Slurm {release}. {MEANWHILE}"),
        )
    } else {
        let error = error("")
            .map(|error| format!(": {error}"))
            .unwrap_or_default();
        problem(
            format!("srun does not have the plugin{error}"),
            format!(
                "Ask your administrator to install it and add it to plugstack.conf. {MEANWHILE}"
            ),
        )
    }
}
