//! Submits a batch job that runs one `hqt` command.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant, SystemTime};

use bstr::BString;
use hqt_core::ids::JobId;
use hqt_core::paths::{path, path_bytes};
use hqt_executor::sys::inheritance::detach_until_parent_dies;
use hqt_slurm_syntax as syntax;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::commands::{self as slurm, SlurmError};
use super::options::SlurmOptions;
use super::variables::{self, InputVariables};
use super::{outage, programs};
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

/// How sbatch begins to say that the controller has not taken the job.
const SUBMISSION_FAILED: &str = "Batch job submission failed";
/// The same as `--wait`, with any value.
pub const WAIT_VARIABLE: &str = "SBATCH_WAIT";

/// Tells a job that its user has asked for `--oom-kill-step`.
pub const WANTS_OOM_KILL: &str = "SLURM_HQT_STEP_OOM";
/// A job whose answer was lost is looked for among this many.
const JOBS_SEARCHED: usize = 20;

/// With `exec`, Slurm's TERM at the time limit reaches `hqt` and not just a shell. It is bash, since
/// dash would drop the exported functions.
const SCRIPT_START: &str = "#!/bin/bash\nexec ";
const SCRIPT_START_OF_0_1: &str = "#!/bin/sh\nexec ";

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
    pub variables: &'a InputVariables,
}

/// All the tries at queueing one job.
pub struct Submission {
    /// The last line of the job's script, by which it can be recognised.
    mark: String,
    /// The answer to the last try was lost.
    may_exist: bool,
}

#[derive(Debug, PartialEq)]
pub struct Queued {
    pub job: JobId,
    /// Slurm names it only under `--clusters`.
    pub cluster: Option<String>,
    /// What else sbatch had to say.
    pub remarks: String,
}

/// What sbatch printed, and how it ended.
#[derive(Debug)]
struct Answer {
    stdout: String,
    stderr: String,
    status: ExitStatus,
    /// With `--wait`, the status of a job that was queued takes the place of sbatch's own.
    has_waited: bool,
}

impl Answer {
    /// A site's banner may hold a number too, so a number alone does not show that a job is queued.
    fn outcome(&self, is_ours: impl Fn(&Queued) -> bool) -> Result<Queued, Refusal> {
        let remarks = self.stderr.trim();
        let is_refused = remarks.contains(SUBMISSION_FAILED) || remarks.contains(RETRYING);
        let is_queued = self.status.success() || (self.has_waited && !is_refused);
        if is_queued && let Some(queued) = job_in(&self.stdout, is_ours) {
            let remarks = remarks.to_owned();
            return Ok(Queued { remarks, ..queued });
        }

        let message = match (remarks, self.stdout.trim()) {
            ("", "") => format!("sbatch printed nothing ({})", self.status),
            ("", words) | (words, _) => words.to_owned(),
        };
        Err(Refusal { message })
    }
}

impl Submission {
    pub fn new() -> Self {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            mark: format!("# submission {}-{}", std::process::id(), now.as_nanos()),
            may_exist: false,
        }
    }

    /// Looks for the job among the user's newest.
    fn find(&self) -> Result<Option<Queued>, SlurmError> {
        let mut jobs: Vec<JobId> = slurm::queue()?.into_keys().collect();
        jobs.sort_unstable();
        for &job in jobs.iter().rev().take(JOBS_SEARCHED) {
            match slurm::script_of(job) {
                Ok(script) if script.ends_with(&self.mark) => {
                    return Ok(Some(Queued {
                        job,
                        cluster: programs::chosen_cluster().cloned(),
                        remarks: String::new(),
                    }));
                }
                Err(error) if error.is_outage() => return Err(error),
                // Not every job has a script.
                Ok(_) | Err(_) => {}
            }
        }
        Ok(None)
    }

    /// Calls `submit` unless an earlier try has queued the job, though its answer was lost.
    fn at_most_once(
        &mut self,
        submit: impl FnOnce(&str) -> Result<Queued, Refusal>,
    ) -> Result<Queued, Refusal> {
        if self.may_exist {
            match self.find() {
                Ok(Some(queued)) => return Ok(queued),
                Err(error) if error.is_outage() => {
                    let message = format!("{}: {error}", outage::SBATCH_HUNG);
                    return Err(Refusal { message });
                }
                Ok(None) | Err(_) => self.may_exist = false,
            }
        }
        match submit(&self.mark) {
            Err(refusal) if refusal.job_may_exist() => {
                self.may_exist = true;
                self.find().ok().flatten().ok_or(refusal)
            }
            outcome => outcome,
        }
    }
}

impl Job<'_> {
    pub fn submit(&self, submission: &mut Submission) -> Result<Queued, Refusal> {
        let mut sbatch = Command::new(programs::find("sbatch"));
        self.prepare(&mut sbatch, self.options.clone());
        let waits = self.options.has("wait") || self.options_of_variables().has("wait");
        submission.at_most_once(|mark| {
            let answer = Answer {
                has_waited: waits,
                ..self.run(sbatch, mark)?
            };
            answer.outcome(|queued| has_mark(queued, mark))
        })
    }

    /// The same for a caller that must not be held up. It never waits for the job's end, and an
    /// sbatch that hangs counts as an outage.
    pub fn submit_within(
        &self,
        limit: Duration,
        submission: &mut Submission,
    ) -> Result<Queued, Refusal> {
        let seconds = limit.as_secs();
        let mut options = self.options.clone();
        options.take("wait");
        let mut sbatch = Command::new("timeout");
        sbatch.args(["--signal=KILL", &seconds.to_string()]);
        sbatch.arg(programs::find("sbatch"));
        self.prepare(&mut sbatch, options);

        submission.at_most_once(|mark| {
            let began = Instant::now();
            match self
                .run(sbatch, mark)?
                .outcome(|queued| has_mark(queued, mark))
            {
                Err(_) if began.elapsed() >= limit => Err(Refusal {
                    message: format!("{} in {seconds} s", outage::SBATCH_HUNG),
                }),
                outcome => outcome,
            }
        })
    }

    fn options_of_variables(&self) -> SlurmOptions {
        self.variables.as_options(syntax::Command::Sbatch)
    }

    fn script(&self, mark: &str) -> io::Result<File> {
        let program = path_bytes(self.program);
        let mut words = vec![program.as_slice()];
        words.extend(self.arguments.iter().map(|word| word.as_slice()));
        let line = shlex::bytes::try_join(words).map_err(io::Error::other)?;

        let mut script = tempfile::tempfile()?;
        script.write_all(&[SCRIPT_START.as_bytes(), &line, b"\n"].concat())?;
        writeln!(script, "{mark}")?;
        script.rewind()?;
        Ok(script)
    }

    fn prepare(&self, sbatch: &mut Command, mut options: SlurmOptions) {
        if !self.options_of_variables().has("job-name") {
            sbatch.arg("--job-name=hq-tasks");
        }
        // Without this, Slurm would end the whole job when one of its nodes fails.
        sbatch.arg("--no-kill");
        sbatch.args(self.defaults.iter().map(|word| path(word)));
        // With --quiet, sbatch would not print the job's id.
        options.take("quiet");
        sbatch.args(options.words());
        sbatch.arg("--parsable");

        if slurm::current_job().is_some() {
            variables::drop_this_jobs(sbatch);
        }
        if options.has("oom-kill-step") {
            sbatch.env(WANTS_OOM_KILL, "1");
        }
        variables::set_aside_sruns(sbatch);
        self.variables.pass_on(sbatch);
        programs::pass_path_on(sbatch);
    }

    fn run(&self, mut sbatch: Command, mark: &str) -> Result<Answer, Refusal> {
        logging::pass_on(&mut sbatch);
        detach_until_parent_dies(&mut sbatch);
        tracing::debug!(arguments = %logging::Arguments::of(sbatch.get_args()), "running sbatch");
        let answer = self
            .script(mark)
            .and_then(|script| answer_of(sbatch.stdin(script)))
            .map_err(|error| Refusal {
                message: format!("cannot run sbatch: {error}"),
            })?;
        tracing::debug!(answer.stdout, answer.stderr, %answer.status, "sbatch answered");
        Ok(answer)
    }
}

/// Runs sbatch, which must lead a process group, to its end or until it begins to retry.
fn answer_of(sbatch: &mut Command) -> io::Result<Answer> {
    let mut sbatch = sbatch
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;

    let mut stderr = String::new();
    if let Some(pipe) = sbatch.stderr.take() {
        for line in BufReader::new(pipe).split(b'\n') {
            let line = line?;
            let line = String::from_utf8_lossy(&line);
            // The whole group, since the real sbatch may be the child of a site's wrapper.
            if line.contains(RETRYING) {
                killpg(Pid::from_raw(sbatch.id().cast_signed()), Signal::SIGKILL)?;
            }
            stderr.push_str(&line);
            stderr.push('\n');
        }
    }
    let output = sbatch.wait_with_output()?;
    Ok(Answer {
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr,
        status: output.status,
        has_waited: false,
    })
}

/// Reads the `ID` or `ID;CLUSTER` that `sbatch --parsable` prints. A site's banner or footer may have
/// such a line too, and only then `is_ours` is asked.
fn job_in(stdout: &str, is_ours: impl Fn(&Queued) -> bool) -> Option<Queued> {
    let read = |line: &str| {
        let mut fields = line.trim().split(';');
        Some(Queued {
            job: fields.next()?.parse().ok()?,
            cluster: fields.next().map(str::to_owned),
            remarks: String::new(),
        })
    };
    let mut candidates: Vec<Queued> = stdout.lines().filter_map(read).collect();
    if candidates.len() > 1
        && let Some(ours) = candidates.iter().rposition(is_ours)
    {
        return Some(candidates.swap_remove(ours));
    }
    candidates.pop()
}

fn has_mark(queued: &Queued, mark: &str) -> bool {
    slurm::script_of(queued.job).is_ok_and(|script| script.ends_with(mark))
}

/// The program and its arguments, from the script of a job that was submitted here.
pub fn command_in(script: &str) -> Option<Vec<String>> {
    let line = script.strip_prefix(SCRIPT_START);
    shlex::split(line.or(script.strip_prefix(SCRIPT_START_OF_0_1))?)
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
        assert_eq!(job_in("42\n", |_| true).unwrap().job, JobId(42));
        let queued = job_in("Hours left:\n900\n42;big\n", |_| true).unwrap();
        assert_eq!(
            (queued.job, queued.cluster.unwrap()),
            (JobId(42), "big".into())
        );
        assert_eq!(job_in("Your account has expired\n", |_| true), None);
    }

    #[test]
    fn a_number_in_a_footer_is_not_taken_for_the_job() {
        let queued = job_in("42\nHours left:\n900\n", |it| it.job == JobId(42));
        assert_eq!(queued.unwrap().job, JobId(42));
    }

    fn answer_of_script(script: &str) -> Answer {
        answer_of(Command::new("sh").args(["-c", script])).unwrap()
    }

    #[test]
    fn a_number_in_the_banner_of_a_refusal_is_no_job() {
        let mut refused = answer_of_script(
            "echo 'Hours left:'; echo 900; echo 'Batch job submission failed: no' >&2; exit 1",
        );
        assert!(
            refused
                .outcome(|_| true)
                .unwrap_err()
                .message
                .ends_with(": no")
        );
        refused.has_waited = true;
        assert!(refused.outcome(|_| true).is_err());

        let by_wrapper = answer_of_script("echo 'Hours over:'; echo 900; exit 1");
        let message = by_wrapper.outcome(|_| true).unwrap_err().message;
        assert_eq!(message, "Hours over:\n900");
    }

    #[test]
    fn a_job_that_was_waited_for_and_failed_was_queued() {
        let mut answer = answer_of_script("echo 42; exit 3");
        answer.has_waited = true;
        assert_eq!(answer.outcome(|_| true).unwrap().job, JobId(42));
    }

    #[test]
    fn a_banner_need_not_be_utf_8() {
        let answer = answer_of_script(r"printf 'f\374r\n42\n'; printf 'f\374r\n' >&2");
        let queued = answer.outcome(|_| true).unwrap();
        assert_eq!((queued.job, &*queued.remarks), (JobId(42), "f\u{fffd}r"));
    }

    #[test]
    fn an_sbatch_that_hangs_means_wait() {
        let message = format!("{} in 120 s", outage::SBATCH_HUNG);
        assert!(Refusal { message }.is_temporary());
    }

    #[test]
    fn the_command_can_be_read_back_from_the_script() {
        let words = ["continue", "/it's a\nrun", r#"{"a":"$b `c` \" é!"}"#];
        let job = Job {
            program: Path::new("/opt/my tools/hqt"),
            arguments: words.map(BString::from).to_vec(),
            defaults: Vec::new(),
            options: &SlurmOptions::default(),
            variables: &InputVariables::default(),
        };
        let script = io::read_to_string(job.script(&Submission::new().mark).unwrap()).unwrap();
        let command = command_in(&script).unwrap();
        assert_eq!(command[0], "/opt/my tools/hqt");
        assert_eq!(command[1..], words);
    }
}
