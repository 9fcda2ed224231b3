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
use super::outage;
use crate::logging;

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
}

impl Refusal {
    /// Nothing is wrong with the job itself: a limit or an outage means that it has to wait.
    pub fn is_temporary(&self) -> bool {
        self.is_outage() || LIMITS.iter().any(|words| self.message.contains(words))
    }

    pub fn is_outage(&self) -> bool {
        outage::is_outage(&self.message)
    }

    /// Whether the controller may have queued the job all the same.
    pub fn job_may_exist(&self) -> bool {
        outage::is_lost_answer(&self.message)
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
        })?;
        tracing::debug!(answer.stdout, answer.stderr, "sbatch answered");
        let message = answer.stderr.trim().to_owned();
        match job_id_in(&answer.stdout) {
            Some(job) => Ok((job, message)),
            None => Err(Refusal { message }),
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
        // With --quiet, sbatch would not print the job's id.
        let mut options = self.options.clone();
        options.take("quiet");
        command.args(options.words());
        command.arg("--parsable");
        if self.is_successor {
            for (name, _) in std::env::vars_os() {
                if describes_this_job(&name.to_string_lossy()) {
                    command.env_remove(name);
                }
            }
        }
        logging::pass_on(&mut command);
        detach_until_parent_dies(&mut command);
        command
    }

    fn run_sbatch(&self) -> io::Result<Answer> {
        let mut command = self.command();
        tracing::debug!(arguments = %logging::Arguments::of(command.get_args()), "running sbatch");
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

/// Whether Slurm sets this variable to describe the job or the step that a process is in.
fn describes_this_job(variable: &str) -> bool {
    (variable.starts_with("SLURM") && variable != "SLURM_CONF")
        || variable.starts_with("PMI_")
        || variable.starts_with("PMIX_")
        || variable.ends_with("_VISIBLE_DEVICES")
        || matches!(variable, "ZE_AFFINITY_MASK" | "GPU_DEVICE_ORDINAL")
}

/// Reads the `ID` or `ID;CLUSTER` that `sbatch --parsable` prints, after any banner of the site's.
fn job_id_in(stdout: &str) -> Option<JobId> {
    let mut lines = stdout.lines().rev();
    lines.find_map(|line| line.trim().split(';').next()?.parse().ok())
}

/// The program and its arguments, from the script of a job that was submitted here.
pub fn command_in(script: &str) -> Option<Vec<String>> {
    shlex::split(script.strip_prefix(SCRIPT_START)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_and_outages_mean_wait_and_a_bad_job_does_not() {
        let refusal = |cause: &str| Refusal {
            message: format!("sbatch: error: Batch job submission failed: {cause}"),
        };
        for cause in [
            "AssocMaxSubmitJobLimit",
            "Unable to contact slurm controller (connect failure)",
            "Slurm backup controller in standby mode",
            "Rate limit exceeded, please retry later",
        ] {
            assert!(refusal(cause).is_temporary(), "{cause}");
            assert!(!refusal(cause).job_may_exist(), "{cause}");
        }
        let timed_out = refusal("Socket timed out on send/recv operation");
        assert!(timed_out.is_temporary() && timed_out.is_outage() && timed_out.job_may_exist());
        assert!(!refusal("AssocMaxSubmitJobLimit").is_outage());
        assert!(!refusal("Invalid partition name specified").is_temporary());
    }

    #[test]
    fn the_job_id_is_found_below_a_banner() {
        assert_eq!(job_id_in("42\n"), Some(JobId(42)));
        assert_eq!(job_id_in("Hours left:\n900\n42;big\n"), Some(JobId(42)));
        assert_eq!(job_id_in("Your account has expired\n"), None);
    }

    #[test]
    fn the_command_can_be_read_back_from_the_script() {
        let words = ["continue", "/it's a\nrun", r#"{"a":"$b `c` \" é!"}"#];
        let job = Job {
            program: Path::new("/opt/my tools/hqt"),
            arguments: words.map(BString::from).to_vec(),
            defaults: Vec::new(),
            options: &SlurmOptions::default(),
            is_successor: false,
        };
        let script = io::read_to_string(job.script().unwrap()).unwrap();
        let command = command_in(&script).unwrap();
        assert_eq!(command[0], "/opt/my tools/hqt");
        assert_eq!(command[1..], words);
    }
}
