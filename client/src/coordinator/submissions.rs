//! Tasks from `hqt add`: their way into the catalog and the scheduler, and those who wait for them.
//!
//! An addition joins the scheduler only once it is durable. Those that arrive while the catalog is
//! being synced are stored together afterwards, with one sync.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use hqt_core::api::error::ApiError;
use hqt_core::api::request::{Addition, Event, Reply};
use hqt_core::api::validation::check_addition;
use hqt_core::ids::{IdSet, TaskId};
use hqt_core::ledger::{Counts, Ledger, Phase};
use hqt_core::task::{Failure, Outcome};
use hqt_core::workload::MAX_TASKS;
use hqt_core::workload::check::check;
use hqt_core::workload::group::Submission;

use super::action::Action;
use super::caller::Caller;
use super::chronicle::Chronicle;
use super::input::{ErrorText, PeerId};
use super::records::Records;
use super::turn::Turn;
use crate::scheduler::{Limits, Scheduler, check_pools};

/// Of requests that wait for the disk.
const MAX_QUEUED_BYTES: usize = 128 << 20;

struct Queued {
    caller: Caller,
    addition: Addition,
    tasks: u32,
    bytes: usize,
}

struct Committing {
    caller: Caller,
    submission: Submission,
    ids: Range<TaskId>,
    wants_end: bool,
    is_tied: bool,
}

/// An `hqt add --wait`.
struct Waiter {
    caller: Caller,
    /// From the first of its tasks that has not ended.
    tasks: Range<TaskId>,
    exit_status: u8,
    is_tied: bool,
}

#[derive(Default)]
pub struct Submissions {
    queued: VecDeque<Queued>,
    queued_bytes: usize,
    committing: Vec<Committing>,
    waiters: Vec<Waiter>,
    /// The ledger's counts when the waiters were last looked at.
    counts_seen: Counts,
}

impl Submissions {
    /// `bytes` is the size of the request.
    pub fn receive(
        &mut self,
        caller: Caller,
        addition: Addition,
        bytes: usize,
        limits: &Limits,
    ) -> Result<(), ApiError> {
        let tasks = check_addition(&addition)?;
        for spec in &addition.submission.specs {
            check_pools(spec, limits).map_err(|error| ApiError::Pool(error.to_string()))?;
        }
        if self.queued_bytes + bytes > MAX_QUEUED_BYTES {
            return Err(ApiError::Busy);
        }
        self.queued_bytes += bytes;
        self.queued.push_back(Queued {
            caller,
            addition,
            tasks,
            bytes,
        });
        Ok(())
    }

    /// Whether tasks are on their way to the scheduler.
    pub fn is_busy(&self) -> bool {
        !self.queued.is_empty() || !self.committing.is_empty()
    }

    /// Numbers the additions that wait and has them stored, unless a commit is under way.
    pub fn commit(&mut self, scheduler: &Scheduler, turn: &mut Turn) {
        if self.queued.is_empty() || !self.committing.is_empty() {
            return;
        }
        let workload = scheduler.workload();
        let mut next_id = workload.ids.next_id().max(scheduler.ledger().next_id());
        let mut total = workload.count();
        let mut additions = Vec::new();
        let mut new_names = HashSet::new();
        let mut new_requests = HashSet::new();
        while let Some(mut queued) = self.queued.pop_front() {
            // Names are checked against the workload, which lacks the earlier additions of this commit.
            let request = &queued.addition.submission.request;
            let is_repeat = request
                .as_ref()
                .is_some_and(|it| !new_requests.insert(it.name.clone()));
            if is_repeat || mentions_any(&queued.addition.submission, &new_names) {
                self.queued.push_front(queued);
                break;
            }
            self.queued_bytes -= queued.bytes;
            if let Some(request) = request
                && let Some((hash, ids)) = workload.request(&request.name)
            {
                if *hash == request.hash {
                    queued.caller.reply(Reply::Added(ids.clone()), turn);
                } else {
                    queued
                        .caller
                        .refuse(ApiError::IdTaken(request.name.clone()), turn);
                }
                continue;
            }
            if let Err(flaw) = check(&queued.addition.submission, workload) {
                queued
                    .caller
                    .refuse(ApiError::Dependency(flaw.to_string()), turn);
                continue;
            }
            if total + queued.tasks > MAX_TASKS {
                queued.caller.refuse(ApiError::TooManyTasks, turn);
                continue;
            }
            let groups = queued.addition.submission.groups.iter();
            new_names.extend(groups.filter_map(|group| group.name.clone()));
            queued.addition.submission.number_from(next_id);
            self.committing.push(Committing {
                caller: queued.caller,
                submission: queued.addition.submission.clone(),
                ids: next_id..next_id + queued.tasks,
                wants_end: queued.addition.wants_end,
                is_tied: queued.addition.is_tied,
            });
            additions.push((queued.addition.submission, queued.addition.lines));
            next_id += queued.tasks;
            total += queued.tasks;
        }
        if additions.is_empty() && !self.queued.is_empty() {
            // Nothing is stored, so no input will follow for those that are left.
            turn.has_waited(turn.now(), Duration::from_millis(1));
        } else if !additions.is_empty() {
            turn.act(Action::Commit(additions));
        }
    }

    pub fn committed(
        &mut self,
        scheduler: &mut Scheduler,
        chronicle: &mut Chronicle,
        records: &mut Records,
    ) {
        for added in self.committing.drain(..) {
            chronicle.note_added(added.ids.clone());
            scheduler.append(added.submission);
            let reply = Reply::Added(added.ids.clone());
            added.caller.reply_when_written(reply, records);
            if added.ids.is_empty() && added.wants_end {
                let event = Event::TasksEnded { exit_status: 0 };
                added.caller.tell_when_written(event, records);
            } else if added.wants_end {
                self.waiters.push(Waiter {
                    caller: added.caller,
                    tasks: added.ids,
                    exit_status: 0,
                    is_tied: added.is_tied,
                });
            }
        }
    }

    pub fn commit_failed(&mut self, ErrorText(cause): &ErrorText, turn: &mut Turn) {
        for added in self.committing.drain(..) {
            added
                .caller
                .refuse(ApiError::NotStored(cause.clone()), turn);
        }
    }

    /// The run is ending. A commit that is under way still counts.
    pub fn refuse_queued(&mut self, turn: &mut Turn) {
        self.queued_bytes = 0;
        for queued in self.queued.drain(..) {
            queued.caller.refuse(ApiError::RunIsEnding, turn);
        }
    }

    /// Returns the tasks that were tied to it.
    pub fn forget_peer(&mut self, peer: PeerId) -> IdSet {
        let gone = self
            .waiters
            .extract_if(.., |waiter| waiter.caller.peer == peer);
        gone.filter(|waiter| waiter.is_tied)
            .map(|waiter| waiter.tasks)
            .collect()
    }

    /// Keeps the exit status of the first of a waiter's tasks to fail with one.
    pub fn note_outcome(&mut self, task: TaskId, outcome: &Outcome) {
        let exit_status = match outcome {
            Outcome::Failed(Failure::Exit(status)) => *status as u8,
            Outcome::Failed(Failure::Signal(signal)) => 128u8.saturating_add(*signal as u8),
            _ => return,
        };
        for waiter in &mut self.waiters {
            if waiter.tasks.contains(&task) && waiter.exit_status <= 1 {
                waiter.exit_status = exit_status;
            }
        }
    }

    /// Tells those whose tasks have all ended.
    pub fn tell_waiters(&mut self, ledger: &Ledger, records: &mut Records) {
        if self.counts_seen == ledger.counts() {
            return;
        }
        self.counts_seen = ledger.counts();
        for waiter in &mut self.waiters {
            waiter.pass_ended_tasks(ledger);
        }
        for waiter in self
            .waiters
            .extract_if(.., |waiter| waiter.tasks.is_empty())
        {
            let exit_status = waiter.exit_status;
            let event = Event::TasksEnded { exit_status };
            waiter.caller.tell_when_written(event, records);
        }
    }

    pub fn tell_waiters_of_stop(&mut self, records: &mut Records) {
        for waiter in self.waiters.drain(..) {
            waiter.caller.tell_when_written(Event::RunStopped, records);
        }
    }
}

impl Waiter {
    fn pass_ended_tasks(&mut self, ledger: &Ledger) {
        while !self.tasks.is_empty() {
            let phase = ledger.status(self.tasks.start).phase;
            if !phase.has_ended() {
                return;
            }
            if phase != Phase::Succeeded {
                self.exit_status = self.exit_status.max(1);
            }
            self.tasks.start += 1;
        }
    }
}

/// Whether it gives a group one of these names, or waits for a group that has one.
fn mentions_any(submission: &Submission, names: &HashSet<String>) -> bool {
    submission.groups.iter().any(|group| {
        let inputs = group.after.iter().map(|(_, input)| input);
        inputs.chain(&group.name).any(|name| names.contains(name))
    })
}

#[cfg(test)]
mod tests {
    use hqt_core::api::request::{RequestId, Response};
    use std::time::Duration;

    use hqt_core::ledger::causes::Causes;
    use hqt_core::task::Command;
    use hqt_core::workload::Workload;
    use hqt_core::workload::group::{Group, Line, Spec, Wait};

    use super::*;
    use crate::coordinator::settings::RunSettings;

    fn addition(name: &str, input: Option<&str>) -> Addition {
        let group = Group {
            name: Some(name.to_owned()),
            line_number: 1,
            spec: 0,
            lines: 1,
            after: Vec::from_iter(input.map(|input| (Wait::Success, input.to_owned()))),
            after_tasks: Vec::new(),
        };
        Addition {
            submission: Submission {
                specs: vec![Spec::default()],
                groups: vec![group],
                ..Submission::default()
            },
            lines: vec![Line {
                number: 1,
                command: Command::Shell("true".into()),
            }],
            wants_end: false,
            is_tied: false,
            must_fit: false,
        }
    }

    #[test]
    fn additions_share_a_sync_unless_one_mentions_the_name_of_another() {
        let limits = Limits {
            jobs: Some(1),
            ..RunSettings::default().limits
        };
        let workload = Workload::default();
        let mut scheduler =
            Scheduler::new(workload, Ledger::default(), Causes::default(), 1, &limits);
        let mut submissions = Submissions::default();
        let caller = Caller {
            peer: PeerId(1),
            request: RequestId::default(),
        };
        for (name, input) in [
            ("a", None),
            ("b", None),
            ("c", Some("a")),
            ("d", Some("b")),
            ("d", None),
        ] {
            submissions
                .receive(caller, addition(name, input), 1, &limits)
                .unwrap();
        }

        let mut turn = Turn::new(Duration::ZERO, 0);
        while submissions.is_busy() {
            submissions.commit(&scheduler, &mut turn);
            let mut chronicle = Chronicle::new(1, scheduler.workload());
            submissions.committed(&mut scheduler, &mut chronicle, &mut Records::default());
        }
        let actions = turn.into_decisions().actions;
        let [
            Action::Commit(first),
            Action::Commit(second),
            Action::Respond(_, twin),
        ] = &actions[..]
        else {
            panic!("{actions:?}");
        };
        assert_eq!((first.len(), second.len()), (2, 2));
        assert!(matches!(
            twin,
            Response::Answer(_, Err(ApiError::Dependency(_)))
        ));
    }
}
