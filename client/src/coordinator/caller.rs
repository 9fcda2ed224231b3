//! Whom to answer, at once or when readers can see what the request has done.

use hqt_core::api::error::ApiError;
use hqt_core::api::request::{Event, Reply, RequestId, Response};

use super::action::Action;
use super::input::PeerId;
use super::records::Records;
use super::turn::Turn;

#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub peer: PeerId,
    pub request: RequestId,
}

impl Caller {
    pub fn reply(self, reply: Reply, turn: &mut Turn) {
        let response = Response::Answer(self.request, Ok(reply));
        turn.act(Action::Respond(self.peer, response));
    }

    pub fn refuse(self, error: ApiError, turn: &mut Turn) {
        let response = Response::Answer(self.request, Err(error));
        turn.act(Action::Respond(self.peer, response));
    }

    pub fn reply_when_written(self, reply: Reply, records: &mut Records) {
        records.respond_when_written(self.peer, Response::Answer(self.request, Ok(reply)));
    }

    pub fn tell_when_written(self, event: Event, records: &mut Records) {
        records.respond_when_written(self.peer, Response::Event(self.request, event));
    }
}
