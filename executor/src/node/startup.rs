//! The main thread's side of the conversation from `Hello` to `Ready`.
//!
//! The coordinator may ask Slurm before it answers, and a GPU driver may take minutes to load. All
//! the while the executor sends heartbeats, and can be stopped.

use std::mem::discriminant;
use std::os::fd::AsFd;
use std::sync::mpsc::{RecvTimeoutError, sync_channel};

use hqt_core::protocol::messages::{ExecutorOrigin, Progress, Settings, ToCoordinator, ToExecutor};
use nix::poll::{PollFd, PollFlags, ppoll};

use super::error::{ExecutorError, LinkError};
use super::link::Link;
use super::prepare::{self, Prepared};
use super::sender::Sender;
use super::signals::Signals;
use super::state::STOPPED;
use crate::clock;

/// The exit status of an executor whose node cannot take part.
const UNUSABLE: u8 = 2;

/// The executor ends before it has taken any task.
pub enum EarlyExit {
    Status(u8),
    Error(ExecutorError),
}

impl From<LinkError> for EarlyExit {
    fn from(error: LinkError) -> Self {
        Self::Error(error.into())
    }
}

pub struct Startup<'a> {
    link: &'a mut Link,
    sender: Sender,
    signals: &'a Signals,
    settings: Option<Settings>,
    /// The latest message of each kind that is for the node's state, which does not exist yet.
    early_messages: Vec<ToExecutor>,
}

/// What is left of the start once `Ready` has been sent.
pub struct Started {
    pub sender: Sender,
    pub early_messages: Vec<ToExecutor>,
}

impl<'a> Startup<'a> {
    pub fn new(link: &'a mut Link, sender: Sender, signals: &'a Signals) -> Self {
        Self {
            link,
            sender,
            signals,
            settings: None,
            early_messages: Vec::new(),
        }
    }

    /// Says `Hello`, and waits to be welcomed.
    pub fn introduce(&mut self, origin: ExecutorOrigin) -> Result<Settings, EarlyExit> {
        self.send(&ToCoordinator::Hello(prepare::hello(origin)))?;
        loop {
            self.wait_for_input();
            self.keep_in_touch()?;
            if let Some(settings) = self.settings.take() {
                if let Some(length) = settings.lease {
                    self.link.set_lease(length);
                }
                return Ok(settings);
            }
        }
    }

    /// Prepares the node on another thread, and waits for that.
    pub fn prepare(
        &mut self,
        settings: Settings,
        origin: ExecutorOrigin,
    ) -> Result<Prepared, EarlyExit> {
        let (result_sender, result) = sync_channel(1);
        let work = move || {
            if result_sender
                .send(prepare::prepare(&settings, origin))
                .is_err()
            {
                tracing::debug!("the node was prepared too late");
            }
        };
        let thread = std::thread::Builder::new()
            .name("prepare".into())
            .spawn(work)
            .map_err(|error| self.report_unusable(ExecutorError::NoThread(error)))?;

        loop {
            match result.recv_timeout(clock::TICK) {
                Ok(prepared) => {
                    // Under a tight `ulimit -u`, the next thread needs this one's room.
                    let _ = thread.join();
                    return prepared.map_err(|error| self.report_unusable(error));
                }
                Err(RecvTimeoutError::Timeout) => self.keep_in_touch()?,
                // The thread has panicked, and has said so.
                Err(RecvTimeoutError::Disconnected) => return Err(EarlyExit::Status(UNUSABLE)),
            }
        }
    }

    /// Tells the coordinator why the node cannot take part, and waits to be dismissed.
    pub fn report_unusable(&mut self, error: ExecutorError) -> EarlyExit {
        if self
            .send(&ToCoordinator::Unusable(error.to_string()))
            .is_err()
        {
            return EarlyExit::Error(error);
        }
        while self.keep_in_touch().is_ok() {
            self.wait_for_input();
        }
        EarlyExit::Status(UNUSABLE)
    }

    pub fn send(&mut self, message: &ToCoordinator) -> Result<(), LinkError> {
        Ok(self.sender.send(message)?)
    }

    pub fn finish(self) -> Started {
        Started {
            sender: self.sender,
            early_messages: self.early_messages,
        }
    }

    fn wait_for_input(&self) {
        let sources = [self.signals.as_fd(), self.link.socket().as_fd()];
        let mut sources = sources.map(|source| PollFd::new(source, PollFlags::POLLIN));
        // An interruption is as good as a tick.
        let _ = ppoll(&mut sources, Some(clock::TICK.into()), None);
    }

    /// Takes the messages and signals that have come, checks the lease and sends a heartbeat.
    fn keep_in_touch(&mut self) -> Result<(), EarlyExit> {
        while let Some(message) = self.link.receive()? {
            match message {
                ToExecutor::Welcome(settings) => self.settings = Some(*settings),
                ToExecutor::Refused(reason) => {
                    return Err(EarlyExit::Error(ExecutorError::Refused(reason)));
                }
                ToExecutor::Finish(status) => return Err(EarlyExit::Status(status)),
                ToExecutor::Heartbeat => {}
                message => {
                    self.early_messages
                        .retain(|earlier| discriminant(earlier) != discriminant(&message));
                    self.early_messages.push(message);
                }
            }
        }

        if let Some(stop) = self.signals.first_stop() {
            self.send(&ToCoordinator::Leaving(stop.signal as i32))?;
            return Err(EarlyExit::Status(STOPPED));
        }
        // There is no task to pass them on to.
        self.signals.take_for_tasks();

        self.link.check_lease()?;
        if self.sender.is_heartbeat_due() && self.link.needs_heartbeats() {
            self.send(&ToCoordinator::Progress(Progress::default()))?;
        }
        Ok(())
    }
}
