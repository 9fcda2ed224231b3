//! Serves the requests of `hqt add`, `cancel`, `drain` and `close`.

use std::ops::Range;

use hqt_core::api::error::ApiError;
use hqt_core::api::request::{Reply, Request, RequestId, Response, other_version};
use hqt_core::api::validation;
use hqt_core::ids::{IdSet, TaskId};
use hqt_core::ledger::decision::Reason;
use hqt_core::protocol::messages::VERSION;

use super::action::Action;
use super::ending::Halt;
use super::input::PeerId;
use super::lifecycle::Lifecycle;
use super::members::Members;
use super::notice::Notice;
use super::records::Records;
use super::submissions::{Caller, Submissions};
use super::turn::Turn;
use crate::scheduler::{Limits, Scheduler};

/// The parts that a request can change.
pub struct Requests<'a> {
    pub limits: &'a Limits,
    pub scheduler: &'a mut Scheduler,
    pub lifecycle: &'a mut Lifecycle,
    pub members: &'a mut Members,
    pub submissions: &'a mut Submissions,
    pub records: &'a mut Records,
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
            Request::Add(_) if !self.lifecycle.takes_tasks() => return Err(ApiError::RunIsEnding),
            _ if self.records.is_closed() => return Err(ApiError::RunHasEnded),
            _ if self.records.is_swamped() => return Err(ApiError::Busy),
            Request::Add(addition) => {
                let mut specs = addition.submission.specs.iter();
                if specs.any(|spec| spec.time_needed().is_some()) {
                    self.members.want_deadlines();
                }
                return self
                    .submissions
                    .receive(caller, addition, bytes, self.limits);
            }
            Request::Cancel(tasks) => self.cancel(tasks, turn),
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

    fn cancel(&mut self, tasks: Vec<Range<TaskId>>, turn: &mut Turn) -> Reply {
        let tasks: IdSet = tasks
            .into_iter()
            .filter(|range| !range.is_empty())
            .collect();
        let count = self.scheduler.cancel(&tasks, &Reason::Cancelled);
        self.lifecycle
            .note_cancellation(&tasks, self.scheduler.ledger());
        turn.notify(Notice::Cancelled(count));
        Reply::Cancelled {
            count,
            is_recorded: true,
        }
    }
}
