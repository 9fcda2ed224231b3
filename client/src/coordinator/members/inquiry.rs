//! Asks Slurm why all the nodes of a job are silent.
//!
//! A suspended job is as silent as a dead one. So a node of a job is given up only when something
//! shows that the job still ran after the node's lease had lapsed: another of its nodes, or Slurm.
//! The lease starts anew whenever Slurm says that the job is suspended, or does not answer.

use std::time::Duration;

use hqt_core::ids::JobId;

use crate::coordinator::action::SlurmCall;
use crate::coordinator::input::{ErrorText, JobState};
use crate::coordinator::notice::Notice;
use crate::coordinator::turn::Turn;

/// The questions get rarer as the silence goes on.
const SHORTEST_INTERVAL: Duration = Duration::from_secs(2);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);
/// A job that runs may have been resumed just now. Its nodes are heard within this.
const TIME_TO_SPEAK: Duration = Duration::from_secs(2);
/// If Slurm gives no answer for this long, it may be out of this host's reach for good.
const LONGEST_OUTAGE: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Explanation {
    Suspended,
    NoAnswer { since: Duration },
}

pub struct Inquiry {
    job: JobId,
    /// Since when all of the job's nodes have been silent.
    began: Option<Duration>,
    asked_at: Duration,
    is_asking: bool,
    /// When Slurm has answered "running". The answer counts once the nodes have had time to speak.
    answered_at: Option<Duration>,
    /// The job is known to have been running, with all its nodes silent, at this time.
    running_at: Duration,
    explanation: Option<Explanation>,
    explained_until: Duration,
}

impl Inquiry {
    pub fn new(job: JobId) -> Self {
        Self {
            job,
            began: None,
            asked_at: Duration::ZERO,
            is_asking: false,
            answered_at: None,
            running_at: Duration::ZERO,
            explanation: None,
            explained_until: Duration::ZERO,
        }
    }

    /// Silence before this counts against no node.
    pub fn explained_until(&self) -> Duration {
        self.explained_until
    }

    pub fn is_suspended(&self) -> bool {
        self.explanation == Some(Explanation::Suspended)
    }

    /// Whether all of the job's nodes were silent at the last look.
    pub fn is_open(&self) -> bool {
        self.began.is_some()
    }

    /// No node of the job is heard.
    pub fn note_job_silent(&mut self, turn: &mut Turn) {
        if self
            .answered_at
            .take_if(|time| turn.now() >= *time + TIME_TO_SPEAK)
            .is_some()
        {
            self.running_at = self.asked_at;
        }
        let began = *self.began.get_or_insert(turn.now());
        let interval = ((turn.now() - began) / 2).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        if turn.now() >= self.asked_at + interval {
            self.ask(turn);
        }
    }

    /// A node of the job is heard. The others may be just about to continue too.
    pub fn note_job_heard(&mut self, turn: &mut Turn) {
        if self.began.take().is_some() {
            self.answered_at = None;
            self.explained_until = turn.now();
            self.withdraw_explanation(turn);
        }
    }

    /// Whether Slurm has said that the job ran at `time` or later. If it has not, it is asked.
    pub fn shows_running_since(&mut self, time: Duration, turn: &mut Turn) -> bool {
        if self.began.is_some() && self.asked_at < time {
            self.ask(turn);
        }
        self.running_at >= time
    }

    fn ask(&mut self, turn: &mut Turn) {
        if !self.is_asking && self.answered_at.is_none() {
            self.is_asking = true;
            self.asked_at = turn.now();
            turn.ask_slurm(SlurmCall::State(self.job));
        }
    }

    pub fn answered(&mut self, answer: &Result<JobState, ErrorText>, turn: &mut Turn) {
        if !std::mem::take(&mut self.is_asking) || self.began.is_none() {
            return;
        }
        match (answer, self.explanation) {
            (Ok(JobState::Running | JobState::Over), _) => {
                self.answered_at = Some(turn.now());
                self.withdraw_explanation(turn);
            }
            (Ok(JobState::Suspended), explanation) => {
                if explanation != Some(Explanation::Suspended) {
                    turn.notify(Notice::JobSuspended(self.job));
                }
                self.explanation = Some(Explanation::Suspended);
                self.explained_until = turn.now();
            }
            (Err(_), Some(Explanation::NoAnswer { since }))
                if turn.now() > since + LONGEST_OUTAGE =>
            {
                self.running_at = self.asked_at;
            }
            (Err(_), Some(_)) => self.explained_until = turn.now(),
            (Err(cause), None) => {
                turn.notify(Notice::JobStateUnknown(self.job, cause.clone()));
                self.explanation = Some(Explanation::NoAnswer { since: turn.now() });
                self.explained_until = turn.now();
            }
        }
    }

    fn withdraw_explanation(&mut self, turn: &mut Turn) {
        let Some(explanation) = self.explanation.take() else {
            return;
        };
        self.explained_until = turn.now();
        if explanation == Explanation::Suspended {
            turn.notify(Notice::JobResumed(self.job));
        }
    }
}
