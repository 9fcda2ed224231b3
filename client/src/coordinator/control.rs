//! Answers the commands that steer a run.

use hqt_core::ids::TaskId;
use hqt_core::ledger::Phase;
use hqt_core::ledger::decision::Reason;
use hqt_core::protocol::messages::VERSION;
use hqt_core::task::{Failure, Outcome};
use hqt_core::workload::MAX_TASKS;
use hqt_core::workload::check::check;
use hqt_core::workload::group::{Line, Submission};

use super::event::PeerId;
use super::request::{Reply, Request};
use super::state::{Coordinator, Stage, Waiter};
use crate::scheduler::check_pools;

impl Coordinator {
    pub fn on_request(&mut self, peer: PeerId, version: &str, body: &[u8]) {
        let reply = match postcard::from_bytes(body) {
            _ if version != VERSION => Reply::Refused(format!(
                "this is hqt {version}, and the run's coordinator is hqt {VERSION}. Use the same version for both"
            )),
            Err(error) => Reply::Refused(format!("the request cannot be read: {error}")),
            Ok(Request::Ping) => Reply::Done,
            Ok(Request::Add {
                submission,
                lines,
                wait,
            }) => self
                .add(peer, submission, lines, wait)
                .unwrap_or_else(Reply::Refused),
            Ok(Request::Cancel(tasks)) => Reply::Cancelled(
                self.scheduler.cancel(
                    &tasks
                        .into_iter()
                        .filter(|tasks| !tasks.is_empty())
                        .collect(),
                    &Reason::Cancelled,
                ),
            ),
            Ok(Request::Drain) => {
                self.console
                    .inform("draining: the running tasks finish, and no others start");
                self.drain("it was drained");
                Reply::Done
            }
            Ok(Request::Close) => {
                self.settings.is_open = false;
                Reply::Done
            }
        };
        // Whoever reads the run after the command has returned must see what it did.
        self.carry_out_effects();
        self.publish(true);
        self.links
            .get(&peer)
            .into_iter()
            .for_each(|link| link.reply(reply.clone()));
    }

    fn add(
        &mut self,
        peer: PeerId,
        mut submission: Submission,
        lines: Vec<Line>,
        wait: bool,
    ) -> Result<Reply, String> {
        if !matches!(self.stage, Stage::Gathering | Stage::Working) {
            return Err("the run is coming to its end, and takes no more tasks".to_owned());
        }
        let workload = &self.scheduler.workload;
        submission
            .specs
            .iter()
            .try_for_each(|spec| check_pools(spec, &self.settings.limits))?;
        check(&submission, workload).map_err(|flaw| flaw.to_string())?;
        if workload.count().saturating_add(submission.count()) > MAX_TASKS {
            return Err("the run would have more than the limit of 100 million tasks".to_owned());
        }
        let first = workload.ids.next_id().max(self.scheduler.ledger.next_id());
        let tasks = first..first + submission.count();
        submission.number_from(first);

        let stored = self.catalog_writer.add(&[(submission.clone(), lines)]);
        self.lines
            .append(stored.map_err(|error| error.to_string())?);
        self.scheduler.append(submission);
        self.waiters.extend(wait.then(|| Waiter {
            peer,
            tasks: tasks.clone(),
            status: 0,
        }));
        Ok(Reply::Added(tasks))
    }

    pub fn note_added_outcome(&mut self, task: TaskId, outcome: &Outcome) {
        let status = match outcome {
            Outcome::Failed(Failure::Exit(status)) => *status as u8,
            Outcome::Failed(Failure::Signal(signal)) => 128u8.saturating_add(*signal as u8),
            _ => return,
        };
        self.waiters
            .iter_mut()
            .filter(|waiter| waiter.tasks.contains(&task) && waiter.status <= 1)
            .for_each(|waiter| waiter.status = status);
    }

    /// Answers those whose tasks have all ended, and everyone if the run `is_over`.
    pub fn answer_waiters(&mut self, is_over: bool) {
        let ledger = &self.scheduler.ledger;
        self.waiters.retain_mut(|waiter| {
            while !waiter.tasks.is_empty() && ledger.status(waiter.tasks.start).phase.has_ended() {
                waiter.status = waiter.status.max(u8::from(
                    ledger.status(waiter.tasks.start).phase != Phase::Succeeded,
                ));
                waiter.tasks.start += 1;
            }
            let reply = match waiter.tasks.is_empty() {
                true => Reply::Ended(waiter.status),
                false if is_over => Reply::Refused("the run has stopped".to_owned()),
                false => return true,
            };
            self.links
                .get(&waiter.peer)
                .into_iter()
                .for_each(|link| link.reply(reply.clone()));
            false
        });
    }
}
