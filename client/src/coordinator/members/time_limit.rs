//! When a job ends by its time limit, on the coordinator's clock. `--time-request` and `--warn` need this.

use std::time::Duration;

use hqt_core::ids::JobId;

use crate::coordinator::action::SlurmCall;
use crate::coordinator::input::ErrorText;
use crate::coordinator::turn::Turn;

/// After Slurm has failed to answer.
const RETRY_INTERVAL: Duration = Duration::from_secs(30);

pub struct TimeLimit {
    job: JobId,
    deadline: Option<Duration>,
    /// Slurm has answered once, or has failed to.
    is_settled: bool,
    is_asking: bool,
    next_question: Option<Duration>,
}

impl TimeLimit {
    pub fn new(job: JobId) -> Self {
        Self {
            job,
            deadline: None,
            is_settled: false,
            is_asking: false,
            next_question: Some(Duration::ZERO),
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.deadline
    }

    pub fn is_settled(&self) -> bool {
        self.is_settled
    }

    /// Whether Slurm is about to correct the deadline.
    pub fn is_in_doubt(&self) -> bool {
        self.is_asking || self.next_question == Some(Duration::ZERO)
    }

    /// The coordinator's clock has stood still for `time`. Until Slurm says that the job's has too,
    /// the job is taken to have gone on.
    pub fn bring_forward(&mut self, time: Duration) {
        self.deadline = self.deadline.map(|deadline| deadline.saturating_sub(time));
        self.mistrust();
    }

    /// The job or the coordinator has been suspended, so their clocks have drifted apart.
    pub fn mistrust(&mut self) {
        self.next_question = Some(Duration::ZERO);
    }

    pub fn review(&mut self, turn: &mut Turn) {
        if !self.is_asking && self.next_question.is_some_and(|time| turn.now() >= time) {
            self.is_asking = true;
            self.next_question = None;
            turn.ask_slurm(SlurmCall::TimeLeft(self.job));
        }
    }

    pub fn answered(&mut self, answer: &Result<Option<Duration>, ErrorText>, now: Duration) {
        self.is_settled = true;
        self.is_asking = false;
        match answer {
            Ok(time_left) => self.deadline = time_left.map(|left| now.saturating_add(left)),
            Err(_) => self.next_question = Some(now + RETRY_INTERVAL),
        }
    }
}
