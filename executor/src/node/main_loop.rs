//! The main thread's loop: it takes messages and signals, and checks the lease and the disk calls.
//!
//! It waits for nothing else, so the executor can always be stopped, and always notices a lapsed
//! lease. The loop goes on while the executor stops.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use hqt_core::protocol::messages::ToExecutor;
use nix::poll::{PollFd, PollFlags, ppoll};

use super::callers;
use super::error::LinkError;
use super::link::Link;
use super::naming::name;
use super::shared::Shared;
use super::state::{BlockageSource, StopCause};
use crate::clock;
use crate::process::sweep;
use crate::srun::line::Listener;

/// So that a flood of messages cannot keep the loop from its other work.
const MAX_MESSAGES_PER_TURN: usize = 256;
const SHORTEST_WAIT: Duration = Duration::from_micros(200);

pub struct MainLoop<'a> {
    shared: &'a Arc<Shared>,
    link: &'a mut Link,
    listener: Option<Listener>,
    has_lost_coordinator: bool,
    /// Messages may be left in the link's buffer, where `poll` does not see them.
    may_have_messages: bool,
    last_tick: Instant,
}

impl<'a> MainLoop<'a> {
    pub fn new(shared: &'a Arc<Shared>, link: &'a mut Link, listener: Option<Listener>) -> Self {
        Self {
            shared,
            link,
            listener,
            has_lost_coordinator: false,
            may_have_messages: true,
            last_tick: Instant::now(),
        }
    }

    pub fn run_until_stopping(&mut self) -> StopCause {
        loop {
            if let Some(cause) = self.shared.stop_cause() {
                return cause;
            }
            self.turn(clock::TICK);
        }
    }

    /// Runs until `is_done`, which is given the awake time so far. Most such waits are short, so
    /// it is asked often at first.
    pub fn run_until(&mut self, mut is_done: impl FnMut(Duration) -> bool) {
        let began = clock::now();
        let began_in_real_time = Instant::now();
        while !is_done(clock::since(began)) {
            let timeout = began_in_real_time.elapsed() / 10;
            self.turn(timeout.clamp(SHORTEST_WAIT, clock::TICK));
        }
    }

    pub fn has_lost_coordinator(&self) -> bool {
        self.has_lost_coordinator
    }

    fn turn(&mut self, timeout: Duration) {
        if !self.may_have_messages {
            self.wait_for_input(timeout);
        }
        self.take_signals();
        while let Some(Ok(line)) = self.listener.as_ref().map(Listener::accept) {
            callers::serve(self.shared, line);
        }
        if !self.has_lost_coordinator
            && let Err(error) = self.take_messages()
        {
            self.lose_coordinator(&error);
        }
        if self.last_tick.elapsed() >= clock::TICK {
            self.last_tick = Instant::now();
            self.tick();
        }
    }

    fn wait_for_input(&self, timeout: Duration) {
        let mut sources = vec![PollFd::new(self.shared.signals.as_fd(), PollFlags::POLLIN)];
        if !self.has_lost_coordinator {
            sources.push(PollFd::new(self.link.socket().as_fd(), PollFlags::POLLIN));
        }
        if let Some(listener) = &self.listener {
            sources.push(PollFd::new(listener.as_fd(), PollFlags::POLLIN));
        }
        let until_tick = clock::TICK.saturating_sub(self.last_tick.elapsed());
        // An interruption is as good as a timeout.
        let _ = ppoll(&mut sources, Some(timeout.min(until_tick).into()), None);
    }

    fn take_signals(&self) {
        let shared = self.shared;
        let stop = shared.signals.first_stop();
        for signal in shared.signals.take_for_tasks() {
            shared.act(|state| state.signal_all(signal as i32));
        }
        if let Some(stop) = stop {
            let is_orphaned = shared.signals.is_orphaned();
            shared.act(|state| {
                if is_orphaned {
                    state.note_orphaned();
                }
                state.stop(StopCause::Signal(stop.signal as i32))
            });
        }
    }

    fn take_messages(&mut self) -> Result<(), LinkError> {
        self.may_have_messages = false;
        for _ in 0..MAX_MESSAGES_PER_TURN {
            let Some(message) = self.link.receive()? else {
                return Ok(());
            };
            self.receive(message);
        }
        self.may_have_messages = true;
        Ok(())
    }

    fn receive(&self, message: ToExecutor) {
        let shared = self.shared;
        let values = &shared.shells.values;
        match message {
            ToExecutor::Steps(steps) => shared.shells.learn(steps),
            ToExecutor::Value(key, script) => values.receive_stored(key, script),
            ToExecutor::WorkOut(key) => values.receive_grant(key, &|reply| shared.send(reply)),
            ToExecutor::TimeLeft(time) => {
                *shared.allocation_end.lock() = clock::now().checked_add(time)
            }
            ToExecutor::Signal(signal) if shared.signals.is_echo_from_coordinator(signal) => {}
            message => shared.act(|state| state.receive(message)),
        }
    }

    fn tick(&mut self) {
        let shared = self.shared;
        // Without this reading, an executor with nothing to time would seem to be suspended.
        clock::now();
        sweep::reap_orphans(|group, status| {
            for control in shared.running_tasks() {
                control.note_orphan(group, status);
            }
        });
        shared.set_blockage(BlockageSource::HungCall, shared.stalled_call());

        let needs_heartbeats = self.link.needs_heartbeats();
        shared
            .needs_heartbeats
            .store(needs_heartbeats, Ordering::Relaxed);
        if !self.has_lost_coordinator
            && let Err(error) = self.link.check_lease()
        {
            self.lose_coordinator(&error);
        }
    }

    fn lose_coordinator(&mut self, error: &LinkError) {
        self.has_lost_coordinator = true;
        self.may_have_messages = false;
        if self.shared.stop_cause().is_some() {
            tracing::debug!(%error, "lost the coordinator while stopping");
            return;
        }
        let node = name();
        tracing::warn!("node {node} stops its tasks, having lost the coordinator: {error}");
        self.shared
            .act(|state| state.stop(StopCause::CoordinatorLost));
    }
}
