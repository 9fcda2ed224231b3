//! Submits a batch job that runs one `hqt` command.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use bstr::BString;
use hqt_core::ids::JobId;
use hqt_core::paths::path_bytes;
use hqt_executor::sys::inheritance::detach_until_parent_dies;

use super::options::SlurmOptions;

/// Slurm's ways of saying that it would take the job later.
const LIMITS: [&str; 5] = [
    "MaxSubmit",
    "GrpSubmit",
    "submit limit reached",
    "sleeping and retrying",
    "Resource temporarily unavailable",
];

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    /// Slurm's own words.
    pub message: String,
    /// It is over the number of jobs, and not over this job.
    pub is_limit: bool,
}

pub struct Job<'a> {
    pub program: &'a Path,
    pub arguments: Vec<BString>,
    /// Options that the user's own override.
    pub defaults: Vec<BString>,
    pub options: &'a SlurmOptions,
    /// Submitted from within a job whose variables must not pass on to it.
    pub is_successor: bool,
}

impl Job<'_> {
    /// Returns the job's id, and what else sbatch had to say.
    pub fn submit(&self) -> Result<(JobId, String), Refusal> {
        self.try_submit().unwrap_or_else(|error| {
            Err(Refusal {
                message: format!("cannot run sbatch: {error}"),
                is_limit: false,
            })
        })
    }

    fn try_submit(&self) -> std::io::Result<Result<(JobId, String), Refusal>> {
        let program = path_bytes(self.program);
        let line = shlex::bytes::try_join(
            [&program]
                .into_iter()
                .chain(&self.arguments)
                .map(|word| word.as_slice()),
        )
        .map_err(std::io::Error::other)?;
        // With exec, Slurm's TERM at the time limit reaches hqt and not just a shell.
        let mut script = tempfile::tempfile()?;
        script.write_all(&[b"#!/bin/sh\nexec ", line.as_slice(), b"\n"].concat())?;
        std::io::Seek::rewind(&mut script)?;

        let mut command = Command::new("sbatch");
        command
            .args(["--job-name=hq-tasks", "--no-kill"])
            .args(self.defaults.iter().map(|word| hqt_core::paths::path(word)));
        command
            .args(self.options.words())
            .arg("--parsable")
            .stdin(script)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let of_this_job = |name: &str| {
            (name.starts_with("SLURM") && name != "SLURM_CONF")
                || name.ends_with("_VISIBLE_DEVICES")
        };
        std::env::vars_os()
            .filter(|(name, _)| self.is_successor && of_this_job(&name.to_string_lossy()))
            .for_each(|(name, _)| _ = command.env_remove(name));
        detach_until_parent_dies(&mut command);
        let mut sbatch = command.spawn()?;

        let (mut message, mut id) = (String::new(), String::new());
        for line in sbatch
            .stderr
            .take()
            .into_iter()
            .flat_map(|errors| BufReader::new(errors).lines())
        {
            message.push_str(&format!("{}\n", line?));
            // It would sleep and retry for minutes without a word to the user.
            if message.contains("sleeping and retrying") {
                sbatch.kill()?;
            }
        }
        sbatch
            .stdout
            .take()
            .map(|mut output| output.read_to_string(&mut id))
            .transpose()?;
        sbatch.wait()?;
        let message = message.trim().to_owned();
        Ok(
            match id.trim().split(';').next().and_then(|id| id.parse().ok()) {
                Some(job) => Ok((job, message)),
                None => Err(Refusal {
                    is_limit: LIMITS.iter().any(|limit| message.contains(limit)),
                    message,
                }),
            },
        )
    }
}
