//! Gathers the evidence of what has become of a run's owner.
//!
//! Files and processes are looked at each time. Slurm and the port are asked only when those leave a
//! doubt, and less and less often while nothing changes.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::judgement::{
    Evidence, HEARTBEAT_OVERDUE, OwnerState, PortState, SlurmId, SlurmState, is_final, judge,
    judge_coordinator,
};
use super::owner::{EpochFile, Owner, current, epoch_path};
use super::port;
use super::processes::{self, ProcessState};
use crate::ids::JobId;
use crate::rundir::journal;
use crate::rundir::layout::{Doing, RunDir, RunDirError, results_file};
use crate::rundir::results::reader::SpoolReader;
use crate::rundir::summary::{self, Executors, State, now_millis};

/// Asks Slurm about a job or a step.
pub type JobCheck = fn(&SlurmId) -> SlurmState;

/// The pause between two rounds of questions grows from this.
const FIRST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Purpose {
    Reading,
    /// A claimant asks whether or not the summary looks fresh, and asks after the executors too.
    Claiming,
}

impl Purpose {
    fn longest_pause(self) -> Duration {
        match self {
            Self::Reading => Duration::from_secs(60),
            Self::Claiming => Duration::from_secs(5),
        }
    }
}

/// Follows one run's owner. Only an observer that is kept can tell how long a silence has lasted.
pub struct Observer {
    folder: PathBuf,
    run: Option<RunDir>,
    has_job: JobCheck,
    purpose: Purpose,
    us: Owner,
    evidence: Evidence,
    last_read: Option<Instant>,
    gone_since: Option<Instant>,
    /// When Slurm and the port may be asked again, and the pause after that.
    next_questions: Option<Instant>,
    pause: Duration,
}

pub struct Observation<'a> {
    pub state: OwnerState,
    pub evidence: &'a Evidence,
    /// The summary is recent enough for its writer to be presumed alive.
    pub looks_fresh: bool,
}

impl Observer {
    pub fn for_reader(run: &RunDir, has_job: JobCheck) -> Self {
        Self::new(&run.path, Some(run), has_job, Purpose::Reading)
    }

    pub(crate) fn for_claimant(folder: &Path, has_job: JobCheck) -> Self {
        Self::new(folder, None, has_job, Purpose::Claiming)
    }

    fn new(folder: &Path, run: Option<&RunDir>, has_job: JobCheck, purpose: Purpose) -> Self {
        Self {
            folder: folder.to_owned(),
            run: run.cloned(),
            has_job,
            purpose,
            us: Owner::this_process(),
            evidence: Evidence::default(),
            last_read: None,
            gone_since: None,
            next_questions: None,
            pause: FIRST_PAUSE,
        }
    }

    pub fn look(&mut self) -> Result<Observation<'_>, RunDirError> {
        self.read_files()?;
        loop {
            self.look_at_processes();
            self.ask_if_due();
            // The owner may have ended, or been succeeded, while we asked.
            if !judge_coordinator(&self.evidence).is_gone() || !self.read_files()? {
                break;
            }
        }
        let coordinator = judge_coordinator(&self.evidence);
        if let OwnerState::Suspended(_) = coordinator {
            self.evidence.heartbeat.excuse();
        }
        if coordinator.is_gone() {
            self.evidence.gone_for = self.gone_since.get_or_insert_with(Instant::now).elapsed();
        } else {
            self.gone_since = None;
        }
        Ok(Observation {
            state: judge(&self.evidence),
            evidence: &self.evidence,
            looks_fresh: self.looks_fresh(),
        })
    }

    /// Reads the epoch file and the summary, and returns whether they have changed.
    fn read_files(&mut self) -> Result<bool, RunDirError> {
        // While a claimant waits, another may start a run in the folder, or replace the one there.
        if self.purpose == Purpose::Claiming {
            self.run = RunDir::within(&self.folder)?;
        }
        let epoch = current(&self.folder)?;
        let epoch_file = EpochFile::read(&epoch_path(&self.folder, epoch));
        // Failing to read the summary is an error, and no evidence.
        let summary = match &self.run {
            Some(run) => summary::try_read(run)?,
            None => None,
        };
        let now = Instant::now();
        let last_read = self.last_read.replace(now);

        let known = &self.evidence;
        if let Some(last_read) = last_read
            && epoch == known.epoch
            && epoch_file == known.epoch_file
            && summary == known.summary
        {
            self.evidence.heartbeat.note_silence(now - last_read);
            return Ok(false);
        }
        let mut heartbeat = known.heartbeat;
        heartbeat.excuse();
        if last_read.is_some() && summary.is_some() && summary != known.summary {
            heartbeat.note_change();
        }
        let is_copy = epoch_file
            .owner()
            .is_some_and(|owner| owner.claimed_another_folder(&self.folder, &self.us));
        self.evidence = Evidence {
            epoch,
            epoch_file,
            summary,
            is_copy,
            heartbeat,
            ..Evidence::default()
        };
        self.gone_since = None;
        self.allow_questions();
        Ok(true)
    }

    fn look_at_processes(&mut self) {
        let summary = self.evidence.owners_summary();
        let owner = self.evidence.epoch_file.owner();
        let coordinator = match owner {
            Some(owner) => owner.state_of(owner.process, &self.us),
            None => ProcessState::Unknown,
        };
        let contact = summary.and_then(|summary| summary.contact.as_ref());
        let is_on_this_host = contact.is_some_and(|contact| contact.host == self.us.host);
        let supervisor = match (summary.and_then(|summary| summary.supervisor), owner) {
            (Some(mark), Some(owner)) => owner.state_of(mark, &self.us),
            (Some(mark), None) if is_on_this_host => processes::state_of(mark),
            _ => ProcessState::Unknown,
        };
        if coordinator != self.evidence.coordinator {
            self.allow_questions();
        }
        self.evidence.coordinator = coordinator;
        self.evidence.supervisor = supervisor;
    }

    /// The time in the summary can put a question off for [`HEARTBEAT_OVERDUE`], and does no more.
    fn looks_fresh(&self) -> bool {
        let heartbeat = self.evidence.heartbeat;
        let is_recently_stamped = self.evidence.owners_summary().is_some_and(|summary| {
            Duration::from_millis(now_millis().abs_diff(summary.updated_millis)) < HEARTBEAT_OVERDUE
        });
        heartbeat.is_recent() || (is_recently_stamped && heartbeat.silent_for < HEARTBEAT_OVERDUE)
    }

    fn allow_questions(&mut self) {
        self.next_questions = None;
        self.pause = FIRST_PAUSE;
    }

    fn ask_if_due(&mut self) {
        if self.evidence.is_copy || self.next_questions.is_some_and(|at| Instant::now() < at) {
            return;
        }
        let has_asked_about_coordinator = self.ask_about_coordinator();
        let awaits_executors =
            self.purpose == Purpose::Claiming && judge_coordinator(&self.evidence).is_gone();
        if awaits_executors {
            self.ask_about_executors();
        }
        if has_asked_about_coordinator || awaits_executors {
            self.next_questions = Some(Instant::now() + self.pause);
            self.pause = (self.pause * 3 / 2).min(self.purpose.longest_pause());
        }
    }

    /// Asks whatever could change the judgement of the coordinator, and returns whether anything could.
    fn ask_about_coordinator(&mut self) -> bool {
        let summary = self.evidence.owners_summary();
        let is_parked = summary.is_some_and(|summary| summary.parked);
        let final_summary = summary.filter(|summary| is_final(summary));
        match (
            final_summary.map(|summary| summary.state),
            self.evidence.coordinator,
        ) {
            (Some(State::Stopped), _) => self.ask_about_owners_job(),
            (Some(_), _) => return false,
            (None, _) if is_parked => self.ask_about_summarys_job(),
            (None, ProcessState::Running) => return false,
            (None, ProcessState::Stopped | ProcessState::Gone) => self.ask_about_owners_job(),
            (None, ProcessState::Unknown) => {
                if self.purpose == Purpose::Reading && self.looks_fresh() {
                    return false;
                }
                self.ask_from_afar();
            }
        }
        true
    }

    /// Tries the port, and then Slurm, until one of them can tell.
    fn ask_from_afar(&mut self) {
        let summary = self.evidence.owners_summary();
        if let Some(contact) = summary.and_then(|summary| summary.contact.as_ref()) {
            let key = self.run.as_ref().and_then(|run| run.key().ok());
            self.evidence.port = port::probe(contact, key.as_ref());
        }
        if self.evidence.port == PortState::Answers {
            return;
        }
        self.ask_about_owners_job();
        self.ask_about_summarys_job();
        if let OwnerState::Silent { .. } = judge_coordinator(&self.evidence) {
            self.ask_about_executors();
        }
    }

    fn ask_slurm(&self, job: JobId, step: Option<u32>) -> SlurmState {
        // The executors' jobs may be on another cluster than their coordinator.
        let of_executors = step
            .and(self.evidence.summary.as_ref())
            .and_then(|it| it.cluster.clone());
        let cluster = of_executors.or_else(|| self.evidence.cluster());
        let id = SlurmId { job, step, cluster };
        let state = (self.has_job)(&id);
        tracing::debug!(?id, ?state, "asked Slurm");
        state
    }

    fn ask_about_owners_job(&mut self) {
        let Some(owner) = self.evidence.epoch_file.owner() else {
            return;
        };
        let answer = match (owner.job, self.us.job) {
            (_, Some((_, restarts))) if owner.was_requeued_as(&self.us) => {
                SlurmState::Present { restarts }
            }
            (Some((job, _)), _) => self.ask_slurm(job, None),
            (None, _) => return,
        };
        note_answer(&mut self.evidence.owners_job, answer);
    }

    fn ask_about_summarys_job(&mut self) {
        let Some(summary) = self.evidence.owners_summary() else {
            return;
        };
        let Some(job) = summary.job else {
            return;
        };
        let owners_job = self.evidence.epoch_file.owner().and_then(|owner| owner.job);
        let answer = if !summary.parked && owners_job.is_some_and(|(owners, _)| owners == job) {
            self.evidence.owners_job
        } else {
            self.ask_slurm(job, None)
        };
        note_answer(&mut self.evidence.summarys_job, answer);
    }

    /// Goes through the listed executors, as far as the first step that is not gone.
    fn ask_about_executors(&mut self) {
        let (Some(run), Some(summary)) = (&self.run, self.evidence.owners_summary()) else {
            return;
        };
        let mut gone = self.evidence.executors_gone.clone();
        let mut has_live_step = false;
        for &executors in &summary.executors {
            if gone.contains(&executors) {
                continue;
            }
            match executors {
                Executors::Step { job, step } => match self.ask_slurm(job, Some(step)) {
                    SlurmState::Gone => gone.push(executors),
                    SlurmState::Unknown => {
                        has_live_step = self.evidence.has_live_step;
                        break;
                    }
                    SlurmState::Present { .. } | SlurmState::Suspended { .. } => {
                        has_live_step = true;
                        break;
                    }
                },
                Executors::Machine { file } => match was_closed_in(run, file, summary.epoch) {
                    Ok(true) => gone.push(executors),
                    Ok(false) => {}
                    Err(error) => tracing::debug!(file, %error, "cannot tell if it is closed"),
                },
            }
        }
        self.evidence.executors_gone = gone;
        self.evidence.has_live_step = has_live_step;
    }
}

/// While the controller is down, its last answer stands.
fn note_answer(known: &mut SlurmState, answer: SlurmState) {
    if answer != SlurmState::Unknown {
        *known = answer;
    }
}

/// Whether the executor that wrote the results files with this `number` in `epoch` has closed them.
fn was_closed_in(run: &RunDir, number: u32, epoch: u32) -> Result<bool, RunDirError> {
    let mut folders = journal::spools(run)?;
    folders.push(run.path.clone());
    let mut was_written = false;
    for folder in folders {
        let path = results_file(&folder, number);
        let mut reader = match SpoolReader::open(&path, run.id) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            opened => opened.doing("read", &path)?,
        };
        if reader.index().doing("read", &path)?.is_none() {
            return Ok(false);
        }
        // A file that an earlier epoch closed says nothing of this one's executor.
        let size = reader.size().doing("read", &path)?;
        let pages = reader.pages(0..size, |page, _| was_written |= page.epoch == epoch);
        pages.doing("read", &path)?;
    }
    Ok(was_written)
}
