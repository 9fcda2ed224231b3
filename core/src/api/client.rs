//! A command's end of the connection to a coordinator.

use std::io;

use super::error::ApiError;
use super::request::{Call, Event, Reply, Request, RequestId, Response};
use crate::protocol::connection::Connection;
use crate::protocol::messages::{ToCoordinator, VERSION};

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Refused(#[from] ApiError),
    #[error("{0}")]
    OtherVersion(String),
    #[error("cannot get an answer from the run, which may just have ended: {0}")]
    Connection(#[from] io::Error),
}

pub struct Client {
    connection: Connection,
    last_id: RequestId,
}

pub fn message_for(id: RequestId, request: Request) -> io::Result<ToCoordinator> {
    let body = postcard::to_stdvec(&Call { id, request }).map_err(io::Error::other)?;
    Ok(ToCoordinator::Request {
        version: VERSION.to_owned(),
        body: body.into(),
    })
}

impl Client {
    pub fn new(connection: Connection) -> Self {
        Self {
            connection,
            last_id: RequestId::default(),
        }
    }

    /// Sends a request, and waits for its answer for as long as the coordinator shows that it lives.
    pub fn ask(&mut self, request: Request) -> Result<Reply, CallError> {
        self.last_id.0 += 1;
        self.connection.send(&message_for(self.last_id, request)?)?;
        loop {
            match self.connection.receive()? {
                Response::OtherVersion(message) => return Err(CallError::OtherVersion(message)),
                Response::Answer(id, Ok(reply)) if id == self.last_id => return Ok(reply),
                // A request that cannot be decoded has no id to be answered by.
                Response::Answer(_, Err(error)) => return Err(error.into()),
                Response::Answer(..) | Response::Event(..) | Response::Heartbeat => {}
            }
        }
    }

    /// For a caller that has several requests under way at once.
    pub fn into_connection(self) -> Connection {
        self.connection
    }

    /// Waits for the next event, however long that takes: the run may be suspended for hours.
    pub fn next_event(&mut self) -> io::Result<Event> {
        self.connection.wait_without_limit()?;
        loop {
            if let Response::Event(_, event) = self.connection.receive()? {
                return Ok(event);
            }
        }
    }
}
