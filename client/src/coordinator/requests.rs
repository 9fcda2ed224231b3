//! Serves the requests of the commands that steer a run, of `hqt api` and of the look-alikes.

use std::ops::Range;

use hqt_core::api::error::ApiError;
use hqt_core::api::request::{Addition, Reply, Request, RequestId, Response, other_version};
use hqt_core::api::validation;
use hqt_core::ids::{IdSet, TaskId};
use hqt_core::ledger::decision::Reason;
use hqt_core::protocol::messages::VERSION;
use hqt_core::task::Attempt;

use super::action::Action;
use super::caller::Caller;
use super::chronicle::Chronicle;
use super::ending::Halt;
use super::input::PeerId;
use super::job_table;
use super::lifecycle::Lifecycle;
use super::members::Members;
use super::notice::Notice;
use super::records::Records;
use super::submissions::Submissions;
use super::turn::Turn;
use crate::scheduler::{Limits, Prospect, Scheduler};

/// The parts that a request can change.
pub struct Requests<'a> {
    pub limits: &'a Limits,
    pub scheduler: &'a mut Scheduler,
    pub lifecycle: &'a mut Lifecycle,
    pub members: &'a mut Members,
    pub submissions: &'a mut Submissions,
    pub records: &'a mut Records,
    pub chronicle: &'a mut Chronicle,
    pub prospect: Option<&'a Prospect>,
}

impl Requests<'_> {
    pub fn receive(&mut self, peer: PeerId, version: &str, body: &[u8], turn: &mut Turn) {
        if version != VERSION {
            let response = Response::OtherVersion(other_version("this is", version));
            return turn.act(Action::Respond(peer, response));
        }
        let mut caller = Caller {
            peer,
            request: RequestId::default(),
        };
        let served = validation::decode(body).and_then(|call| {
            caller.request = call.id;
            self.serve(caller, call.request, body.len(), turn)
        });
        if let Err(error) = served {
            caller.refuse(error, turn);
        }
    }

    fn serve(
        &mut self,
        caller: Caller,
        request: Request,
        bytes: usize,
        turn: &mut Turn,
    ) -> Result<(), ApiError> {
        let reply = match request {
            Request::Ping => {
                caller.reply(Reply::Done, turn);
                return Ok(());
            }
            Request::Jobs(query) => {
                caller.reply(
                    Reply::Jobs(job_table::page(&query, self.scheduler, self.chronicle)),
                    turn,
                );
                return Ok(());
            }
            Request::Follow(from) => {
                caller.reply(
                    Reply::Events(self.chronicle.known_at(from, self.scheduler)),
                    turn,
                );
                return Ok(());
            }
            Request::Events(after) => {
                self.chronicle.follow(caller, after);
                return Ok(());
            }
            Request::Add(_) if !self.lifecycle.takes_tasks() => return Err(ApiError::RunIsEnding),
            _ if self.records.is_closed() => return Err(ApiError::RunHasEnded),
            _ if self.records.is_swamped() => return Err(ApiError::Busy),
            Request::Add(addition) => {
                if addition.must_fit {
                    self.check_fit(&addition, turn)?;
                }
                let mut specs = addition.submission.specs.iter();
                if specs.any(|spec| spec.time_needed().is_some()) {
                    self.members.want_deadlines();
                }
                return self
                    .submissions
                    .receive(caller, addition, bytes, self.limits);
            }
            Request::Cancel(tasks) => self.cancel(tasks, turn),
            Request::Requeue(task) => {
                let number = self
                    .chronicle
                    .run_of(task, self.scheduler)
                    .ok_or(ApiError::NotRunning)?
                    .attempt;
                if !self.scheduler.requeue(Attempt { task, number }) {
                    return Err(ApiError::NotRunning);
                }
                Reply::Done
            }
            Request::CommandEnded(status) => {
                self.lifecycle.note_command_end(status);
                Reply::Done
            }
            Request::Drain => {
                turn.notify(Notice::DrainRequested);
                self.lifecycle.drain(Halt::Drained, self.scheduler);
                Reply::Done
            }
            Request::Close => {
                turn.notify(Notice::Closed);
                self.lifecycle.close();
                Reply::Done
            }
        };
        caller.reply_when_written(reply, self.records);
        Ok(())
    }

    fn check_fit(&self, addition: &Addition, turn: &Turn) -> Result<(), ApiError> {
        // A node that is yet to come may be the one that a task fits.
        if self.lifecycle.is_gathering() || !self.members.are_settled() {
            return Ok(());
        }
        let mut specs = addition.submission.specs.iter();
        match specs.find_map(|spec| self.scheduler.misfit(spec, turn.now(), self.prospect)) {
            Some(cause) => Err(ApiError::TooLarge(cause)),
            None => Ok(()),
        }
    }

    fn cancel(&mut self, tasks: Vec<Range<TaskId>>, turn: &mut Turn) -> Reply {
        let tasks: IdSet = tasks
            .into_iter()
            .filter(|range| !range.is_empty())
            .collect();
        let count = self.scheduler.cancel(&tasks, &Reason::Cancelled);
        self.lifecycle
            .note_cancellation(&tasks, self.scheduler.ledger());
        // An engine cancels jobs as a matter of course.
        if !self.lifecycle.is_pack() {
            turn.notify(Notice::Cancelled(count));
        }
        Reply::Cancelled {
            count,
            is_recorded: true,
        }
    }
}
