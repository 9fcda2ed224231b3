//! A task, or a node's part of one, on a virtual node.

use std::time::Duration;

use hqt_core::protocol::messages::{Report, ToCoordinator};
use hqt_core::protocol::parts::{PartNews, PartOrder, RankReport};
use hqt_core::task::{Failure, Interruption, Outcome, Profile, Task, Usage};
use hqt_executor::node::state::{Launch, NodeState};

use super::script::TaskScript;
use super::time::millis;

const TIME_TO_FAIL_WHEN_BROKEN: Duration = millis(100);
const STOPPED: Outcome = Outcome::Interrupted(Interruption::Stopped);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// A lead whose followers are not all ready.
    Waiting,
    MayBegin,
    Running,
    /// A lead whose line has ended.
    Concluding,
    Concluded,
}

pub struct Process {
    launch: Launch,
    stage: Stage,
    /// On the node's clock.
    started_at: Option<Duration>,
    ends_at: Duration,
    outcome: Outcome,
    was_told_to_end: bool,
}

impl Process {
    pub fn new(launch: Launch, state: &mut NodeState) -> Self {
        let mut stage = Stage::MayBegin;
        if let Some(part) = &launch.queued.profile.part {
            state.send(ToCoordinator::Part(
                launch.queued.task.attempt,
                PartNews::Ready,
            ));
            if part.is_lead() {
                stage = Stage::Waiting;
            }
        }
        Self {
            launch,
            stage,
            started_at: None,
            ends_at: Duration::MAX,
            outcome: Outcome::Succeeded,
            was_told_to_end: false,
        }
    }

    pub fn task(&self) -> &Task {
        &self.launch.queued.task
    }

    pub fn profile(&self) -> &Profile {
        &self.launch.queued.profile
    }

    pub fn is_awaited(&self) -> bool {
        self.launch.queued.awaited
    }

    pub fn may_begin(&self) -> bool {
        self.stage == Stage::MayBegin && self.ends_at == Duration::MAX
    }

    pub fn begin(&mut self, script: TaskScript, is_broken: bool, clock: Duration) {
        self.stage = Stage::Running;
        self.started_at = Some(clock);
        if is_broken {
            self.ends_at = clock + TIME_TO_FAIL_WHEN_BROKEN;
            self.outcome = Outcome::Failed(Failure::Exit(127));
        } else if !self.profile().is_follower() {
            self.ends_at = clock + script.length;
            if script.is_doomed {
                self.outcome = Outcome::Failed(Failure::Exit(1));
            }
        }
    }

    pub fn obey(&mut self, order: PartOrder) {
        match (order, self.stage) {
            (PartOrder::Begin, Stage::Waiting) => self.stage = Stage::MayBegin,
            (PartOrder::Conclude(report), Stage::Concluding) => self.conclude(&report),
            // A node that is stopping has not waited for it.
            (_, Stage::Concluding | Stage::Concluded) => {}
            (order, _) => panic!("{order:?} has come for {:?}", self.task().attempt),
        }
    }

    fn conclude(&mut self, report: &RankReport) {
        self.outcome = report.outcome(self.outcome.clone(), 0, None);
        self.stage = Stage::Concluded;
    }

    /// Without an `outcome`, it is the coordinator that has the part end.
    pub fn terminate(&mut self, outcome: Option<Outcome>, last_moment: Duration) {
        if matches!(self.stage, Stage::Concluding | Stage::Concluded) {
            return;
        }
        self.ends_at = self.ends_at.min(last_moment);
        if matches!(self.outcome, Outcome::Succeeded | Outcome::Failed(_)) {
            self.was_told_to_end = outcome.is_none();
            self.outcome = outcome.unwrap_or(STOPPED);
        }
    }

    fn report(&self) -> RankReport {
        let is_own_end = self.profile().is_follower()
            || !matches!(self.outcome, Outcome::Succeeded | Outcome::Failed(_));
        RankReport {
            verdict: (is_own_end && !self.was_told_to_end).then(|| self.outcome.clone()),
            ..RankReport::default()
        }
    }

    fn is_lead(&self) -> bool {
        self.profile()
            .part
            .as_ref()
            .is_some_and(|part| part.is_lead())
    }

    pub fn end_part_if_due(&mut self, clock: Duration, state: &mut NodeState) {
        if !self.is_lead() || self.ends_at > clock || self.stage == Stage::Concluded {
            return;
        }
        if self.stage != Stage::Concluding {
            self.stage = Stage::Concluding;
            state.send(ToCoordinator::Part(
                self.task().attempt,
                PartNews::Ended(self.report()),
            ));
        }
        if state.is_stopping() {
            self.conclude(&RankReport::interrupted());
        }
    }

    pub fn is_over(&self, clock: Duration) -> bool {
        self.ends_at <= clock && (!self.is_lead() || self.stage == Stage::Concluded)
    }

    /// Returns its result, unless it is a follower.
    pub fn finish(self, clock: Duration, state: &mut NodeState) -> Option<Report> {
        if self.profile().is_follower() {
            let report = self.report();
            state.finish_follower(self.launch, report);
            return None;
        }
        let attempt = self.task().attempt;
        state.finish(self.launch, &self.outcome, clock);
        Some(Report {
            attempt,
            outcome: self.outcome,
            unix_millis: 0,
            usage: Usage {
                wall_micros: (clock - self.started_at.unwrap_or(clock)).as_micros() as u64,
                ..Usage::default()
            },
            output_bytes: 0,
            stderr_tail: "".into(),
            has_value: false,
        })
    }
}
