//! What a run's batch job is to do, and how that job is queued.
//!
//! The submitting command takes the run over, queues the job, and *parks* the run: the summary
//! names the job, and only that job may take the run over next. A job of `--chain` parks the run
//! for its successor in the same way.

use std::io::Write;
use std::path::PathBuf;

use bstr::BString;
use hqt_core::ids::JobId;
use hqt_core::ledger::groups::groups_of;
use hqt_core::paths::path_bytes;
use hqt_core::rundir::epoch::Claim;
use hqt_core::rundir::layout::RunDir;
use hqt_core::rundir::summary::{State, Summary};
use hqt_core::rundir::takeover::{Owned, open_summary};
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use super::error::{CliError, REFUSED, STOPPED, usage};
use super::run_log::note;
use crate::coordinator::settings::RunSettings;
use crate::slurm::commands as slurm;
use crate::slurm::liveness;
use crate::slurm::options::SlurmOptions;
use crate::slurm::outage;
use crate::slurm::sbatch::{self, Job, Queued, Refusal, Submission};
use crate::slurm::variables::InputVariables;
use crate::taskfile::values;
use crate::view::console::tell;
use hqt_slurm_syntax::Command;

/// All that a batch job needs to know. It travels in the job's script, out of reach of later edits.
///
/// A job may wait in the queue while `hqt` is upgraded, so a field can only be added, with a default.
#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    pub settings: RunSettings,
    pub options: SlurmOptions,
    /// Those of the first submission, which `--export` may keep from the job.
    #[serde(default = "sbatchs_variables")]
    pub variables: InputVariables,
    /// The job's working directory.
    pub directory: BString,
    /// How many more jobs may follow this one.
    pub chain: u32,
    pub program: PathBuf,
}

/// Version 0.1 stored none, and left them to be inherited.
fn sbatchs_variables() -> InputVariables {
    InputVariables::of_this_process(Command::Sbatch)
}

impl Order {
    pub fn from_json(json: &str) -> Result<Self, CliError> {
        serde_json::from_str(json).or_else(|error| {
            usage(format!(
                "this job was submitted by another version of hqt ({error}). Submit it again"
            ))
        })
    }

    /// All that was asked of Slurm, by options and by variables.
    pub fn asked(&self) -> SlurmOptions {
        self.variables
            .as_options(Command::Sbatch)
            .then(&self.options)
    }

    /// The order for a job that follows `predecessor`, on the same cluster and without any delay.
    fn after(&self, predecessor: JobId) -> Self {
        let mut next = self.clone();
        for name in ["hold", "begin", "clusters"] {
            next.options.take(name);
        }
        next.variables = next
            .variables
            .without("SLURM_CLUSTERS")
            .without("SBATCH_CLUSTERS");
        next.options.take("dependency");
        next.options
            .push("dependency", format!("afterany:{predecessor}"));
        next.options.take("open-mode");
        next.options.push("open-mode", "append");
        next
    }

    /// Reads the order back from a job's script.
    pub fn of_job(job: JobId) -> Result<Self, CliError> {
        let script = slurm::script_of(job)
            .or_else(|error| usage(format!("cannot get the script of job {job}: {error}")))?;
        match sbatch::command_in(&script).as_deref() {
            Some([_program, _command, _run, json]) => Self::from_json(json),
            _ => usage(format!("job {job} was not submitted by hqt")),
        }
    }

    /// Queues a user's submission, and parks the run for it. If Slurm refuses, the run's tasks and
    /// results are put back as they were.
    pub fn queue_first_job(&self, mut owned: Owned) -> Result<Queued, CliError> {
        let summary = Summary {
            epoch: owned.claim.epoch,
            tasks: owned.ledger.counts(),
            groups: groups_of(&owned.workload, &owned.ledger),
            ..Summary::default()
        };
        match self.submit(&owned.run, &mut Submission::new()) {
            Ok(queued) => {
                owned.accept();
                note(&owned.run, format!("Slurm job {} is queued", queued.job));
                owned.summary.write_durably(parked(summary, &queued))?;
                Ok(queued)
            }
            Err(refusal) => {
                let mut summary = refused(summary, &refusal);
                // A job that exists after all must find the tasks that it was submitted for.
                if refusal.job_may_exist() {
                    if owned.replaced.is_some() {
                        tell("--fresh deletes the old run, since the job may be queued after all");
                    }
                    owned.accept();
                } else {
                    summary = owned.rollback.perform(summary);
                }
                note(&owned.run, format!("Slurm did not take the job: {refusal}"));
                owned.summary.write_durably(summary)?;
                Err(refusal.into())
            }
        }
    }

    /// Queues a job to start once `predecessor` has ended, and parks the run for it. `summary` is the
    /// run's last.
    pub fn queue_successor(
        &self,
        run: &RunDir,
        claim: &Claim,
        summary: Summary,
        predecessor: JobId,
    ) -> Result<JobId, CliError> {
        let mut writer = open_summary(run, claim)?;
        let summary = Summary {
            nodes: Vec::new(),
            exit_status: Some(STOPPED),
            ..summary
        };
        match self.after(predecessor).submit_patiently(run) {
            Ok(queued) => {
                let job = queued.job;
                note(
                    run,
                    format!("Slurm job {job} is queued to follow job {predecessor}"),
                );
                writer.write_durably(parked(summary, &queued))?;
                Ok(job)
            }
            Err(refusal) => {
                note(run, format!("Slurm did not take the next job: {refusal}"));
                writer.write_durably(refused(summary, &refusal))?;
                Err(refusal.into())
            }
        }
    }

    /// Nobody is there to submit a successor again by hand, so this waits out an outage of the
    /// controller.
    fn submit_patiently(&self, run: &RunDir) -> Result<Queued, Refusal> {
        let mut submission = Submission::new();
        let mut is_told = false;
        let submit = || {
            let outcome = self.submit(run, &mut submission);
            if let Err(refusal) = &outcome
                && refusal.is_outage()
                && !is_told
            {
                let message = format!("waiting to queue the next job after: {refusal}");
                tell(&message);
                note(run, message);
                is_told = true;
            }
            outcome
        };
        outage::retry(submit, Refusal::is_outage)
    }

    /// Runs sbatch, and passes its remarks on to the user.
    fn submit(&self, run: &RunDir, submission: &mut Submission) -> Result<Queued, Refusal> {
        let json = serde_json::to_string(self).map_err(|error| Refusal {
            message: format!("cannot put the run's options into a job: {error}"),
        })?;
        let mut defaults = vec![[b"--chdir=", self.directory.as_slice()].concat().into()];
        // If the only node of a job dies, nobody is left to queue a successor. A requeue keeps the
        // chain going, also at a site where jobs are not requeued unless they ask for it.
        if self.chain > 0 && !self.asked().has("no-requeue") {
            defaults.push("--requeue".into());
        }
        let job = Job {
            program: &self.program,
            arguments: vec!["continue".into(), path_bytes(&run.path), json.into()],
            defaults,
            options: &with_signal_to_coordinator(&self.options, &self.asked()),
            variables: &self.variables,
        };
        let queued = job.submit(submission)?;
        let remarks = &queued.remarks;
        if !remarks.is_empty()
            && let Err(error) = writeln!(std::io::stderr(), "{remarks}")
        {
            tracing::debug!(%error, "cannot pass sbatch's remarks on");
        }
        Ok(queued)
    }
}

/// Without `B:`, some sites' Slurm sends the USR1 or USR2 of `--signal` to every process of the job,
/// and so kills the shell around a program that would save its state. With it, only the coordinator
/// gets it, and passes it on to the programs.
fn with_signal_to_coordinator(options: &SlurmOptions, asked: &SlurmOptions) -> SlurmOptions {
    let mut options = options.clone();
    if let Some(value) = asked.value("signal")
        && let Ok(Signal::SIGUSR1 | Signal::SIGUSR2) =
            values::signal(value.to_string().split('@').next().unwrap_or_default())
    {
        options.take("signal");
        options.push("signal", format!("B:{value}"));
    }
    options
}

fn parked(summary: Summary, queued: &Queued) -> Summary {
    let job = queued.job;
    Summary {
        state: State::Starting,
        reason: Some(format!("Slurm job {job} is queued")),
        job: Some(job),
        parked: true,
        cluster: queued
            .cluster
            .clone()
            .or_else(|| liveness::our_cluster().cloned()),
        exit_status: None,
        ..summary
    }
}

fn refused(summary: Summary, refusal: &Refusal) -> Summary {
    Summary {
        state: State::Stopped,
        reason: Some(format!("Slurm did not take the job: {refusal}")),
        exit_status: summary.exit_status.or(Some(REFUSED)),
        ..summary
    }
}
