//! Submits a batch job that runs one `hqt` command.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use bstr::BString;
use hqt_core::ids::JobId;
use hqt_core::paths::{path, path_bytes};
use hqt_executor::sys::inheritance::detach_until_parent_dies;

use super::options::SlurmOptions;

/// After saying this, sbatch would go on trying for minutes without another word to the user.
const RETRYING: &str = "sleeping and retrying";
/// Slurm's ways of saying that it would take the job later.
const LIMITS: [&str; 5] = [
    "MaxSubmit",
    "GrpSubmit",
    "submit limit reached",
    RETRYING,
    "Resource temporarily unavailable",
];

/// With `exec`, Slurm's TERM at the time limit reaches `hqt` and not just a shell.
const SCRIPT_START: &str = "#!/bin/sh\nexec ";

/// Why sbatch queued no job.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    /// Slurm's own words.
    pub message: String,
    /// Nothing is wrong with the job itself, and Slurm would take it later.
    pub is_limit: bool,
}

impl Refusal {
    fn from_slurm(message: String) -> Self {
        Self {
            is_limit: LIMITS.iter().any(|words| message.contains(words)),
            message,
        }
    }
}

pub struct Job<'a> {
    pub program: &'a Path,
    pub arguments: Vec<BString>,
    /// Options that the user's own override.
    pub defaults: Vec<BString>,
    pub options: &'a SlurmOptions,
    /// It is submitted from within another job, whose variables must not pass on to it.
    pub is_successor: bool,
}

/// What sbatch printed.
#[derive(Default)]
struct Answer {
    stdout: String,
    stderr: String,
}

impl Job<'_> {
    /// Returns the job's id, and what else sbatch had to say.
    pub fn submit(&self) -> Result<(JobId, String), Refusal> {
        let answer = self.run_sbatch().map_err(|error| Refusal {
            message: format!("cannot run sbatch: {error}"),
            is_limit: false,
        })?;
        tracing::debug!(answer.stdout, answer.stderr, "sbatch answered");
        let message = answer.stderr.trim().to_owned();
        match job_id_in(&answer.stdout) {
            Some(job) => Ok((job, message)),
            None => Err(Refusal::from_slurm(message)),
        }
    }

    fn script(&self) -> io::Result<File> {
        let program = path_bytes(self.program);
        let mut words = vec![program.as_slice()];
        words.extend(self.arguments.iter().map(|word| word.as_slice()));
        let line = shlex::bytes::try_join(words).map_err(io::Error::other)?;

        let mut script = tempfile::tempfile()?;
        script.write_all(&[SCRIPT_START.as_bytes(), &line, b"\n"].concat())?;
        script.rewind()?;
        Ok(script)
    }

    fn command(&self) -> Command {
        let mut command = Command::new("sbatch");
        // Without --no-kill, Slurm would end the whole job when one of its nodes fails.
        command.args(["--job-name=hq-tasks", "--no-kill"]);
        command.args(self.defaults.iter().map(|word| path(word)));
        command.args(self.options.words());
        command.arg("--parsable");
        if self.is_successor {
            for (name, _) in std::env::vars_os() {
                if describes_this_job(&name.to_string_lossy()) {
                    command.env_remove(name);
                }
            }
        }
        detach_until_parent_dies(&mut command);
        command
    }

    fn run_sbatch(&self) -> io::Result<Answer> {
        let mut command = self.command();
        tracing::debug!(arguments = ?command.get_args(), "running sbatch");
        let mut sbatch = command
            .stdin(self.script()?)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;

        let mut answer = Answer::default();
        if let Some(stderr) = sbatch.stderr.take() {
            for line in BufReader::new(stderr).lines() {
                let line = line?;
                if line.contains(RETRYING) {
                    sbatch.kill()?;
                }
                answer.stderr.push_str(&line);
                answer.stderr.push('\n');
            }
        }
        if let Some(mut stdout) = sbatch.stdout.take() {
            stdout.read_to_string(&mut answer.stdout)?;
        }
        sbatch.wait()?;
        Ok(answer)
    }
}

/// Whether Slurm sets this variable to describe the job that a process is in.
fn describes_this_job(variable: &str) -> bool {
    (variable.starts_with("SLURM") && variable != "SLURM_CONF")
        || variable.ends_with("_VISIBLE_DEVICES")
}

/// Reads the `ID` or `ID;CLUSTER` that `sbatch --parsable` prints.
fn job_id_in(stdout: &str) -> Option<JobId> {
    stdout.trim().split(';').next()?.parse().ok()
}
