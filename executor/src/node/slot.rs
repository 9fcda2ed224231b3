//! A slot: a thread that runs one task after another.
//!
//! The slot that frees a CPU places and starts the next task itself, so between two tasks there is
//! no other thread to wake, and the only shared work is one short lock.
//!
//! A task is killed if the thread that started it ends, so slots are never retired for being idle.
//! But threads count against `ulimit -u`. A slot that cannot create a process therefore puts its
//! task back and ends, which makes room for one. Only the last slot stays, and tries again.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::SyncSender;
use std::time::{Duration, SystemTime};

use hqt_core::rundir::results::record::{End, Record, Start};
use hqt_core::task::{Failure, Interruption, Outcome, Stream, Usage};
use nix::errno::Errno;
use parking_lot::MutexGuard;

use super::error::ExecutorError;
use super::failure_check::{self, CheckRequest, UncheckedResult};
use super::outbox::{Outbox, Urgency};
use super::shared::Shared;
use super::slot_table::{PlacedTask, SendRequest, SlotTable};
use super::state::{Launch, Queued};
use crate::clock;
use crate::process::control::Control;
use crate::process::start::{StartError, StartingThread};
use crate::process::watch::{Observer, Watch};
use crate::spool::capture::{Capture, Part};

/// How long a node without a lease goes on when it can run no task at all.
const STARVATION_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

pub struct Slot<'a> {
    shared: &'a Shared,
    failure_check: SyncSender<CheckRequest>,
    thread: StartingThread,
    read_buffer: Vec<u8>,
}

/// The node could not give a task a process.
struct Shortage(Errno);

impl<'a> Slot<'a> {
    pub fn new(shared: &'a Shared, failure_check: SyncSender<CheckRequest>) -> Self {
        Self {
            shared,
            failure_check,
            thread: StartingThread::default(),
            read_buffer: Vec::new(),
        }
    }

    /// The slot's thread. The table already counts it as an idle slot.
    pub fn run(mut self) {
        let shared = self.shared;
        let mut table = shared.table.lock();
        table.slots += 1;
        loop {
            let Some(task) = table.unclaimed.pop_front() else {
                shared.wake_slot.wait(&mut table);
                continue;
            };
            table.idle_slots -= 1;
            if table.state.is_running_low() {
                shared.request_send(&mut table, SendRequest::Now);
            }

            match MutexGuard::unlocked(&mut table, || self.run_task(&task)) {
                Ok(outcome) => {
                    table.idle_slots += 1;
                    self.finish(&mut table, task.launch, &outcome);
                }
                Err(Shortage(cause)) => {
                    table.unclaimed.push_front(task);
                    table.note_shortage(cause);
                    if table.slots > 1 {
                        table.slots -= 1;
                        shared.call_slots(&table, 1);
                        return;
                    }
                    table.idle_slots += 1;
                    let since = *table.starved_since.get_or_insert_with(clock::now);
                    MutexGuard::unlocked(&mut table, || self.starve(since, cause));
                }
            }
        }
    }

    /// Frees the task's place, and fills it.
    fn finish(&self, table: &mut SlotTable, launch: Launch, outcome: &Outcome) {
        table.controls.remove(&launch.queued.task.attempt);
        table.starved_since = None;
        table.state.finish(launch, outcome, clock::now());

        // This slot takes one of the new tasks itself.
        let launched = table.launch_all();
        self.shared.call_slots(table, launched.saturating_sub(1));
        if table.unclaimed.is_empty() {
            self.shared.request_send(table, SendRequest::Now);
        }
        if table.state.should_store_now() {
            self.shared.outbox.hurry();
        }
    }

    /// Waits before the next try. A node that can run nothing leaves in the end, so that its tasks
    /// go to other nodes.
    fn starve(&self, since: Duration, cause: Errno) {
        let timeout = self.shared.settings.lease.unwrap_or(STARVATION_TIMEOUT);
        if clock::since(since) >= timeout {
            self.shared.fail(ExecutorError::NoProcess {
                waited: timeout,
                cause,
            });
        }
        std::thread::sleep(RETRY_INTERVAL);
    }

    /// Runs a task to its end, and hands in its result.
    fn run_task(&mut self, task: &PlacedTask) -> Result<Outcome, Shortage> {
        let queued = &task.launch.queued;
        let mut recorder = Recorder::new(&self.shared.outbox, task);
        let (outcome, usage) = self.run_process(task, &mut recorder)?;
        tracing::trace!(task = %task.control.task, ?outcome, ?usage, "a task has ended");

        let end = recorder.into_result(queued.task.fingerprint, outcome.clone(), usage);
        self.hand_in(end, queued);
        Ok(outcome)
    }

    fn run_process(
        &mut self,
        PlacedTask { launch, control }: &PlacedTask,
        recorder: &mut Recorder<'_>,
    ) -> Result<(Outcome, Usage), Shortage> {
        if let Some(termination) = control.termination() {
            return Ok((termination.outcome, Usage::default()));
        }

        let shared = self.shared;
        let Queued { task, profile, .. } = &launch.queued;
        let place = &launch.placement.place;
        let watch = Watch {
            control,
            monitor: &shared.monitor,
            time_limit: profile.time_limit,
            grace: shared.settings.grace,
            began: clock::now(),
            oom_mark: shared.monitor.oom_mark(),
        };
        let started = control.during_start(watch.began, || {
            shared.starter.start(&mut self.thread, task, profile, place)
        });
        let outcome = match started {
            Ok(process) => {
                let pid = process.child.pid;
                tracing::trace!(task = %control.task, %pid, ?place, "started a task");
                return Ok(watch.until_exit(process, &mut self.read_buffer, recorder));
            }
            Err(StartError::Shortage(cause)) => return Err(Shortage(cause)),
            Err(StartError::Closed) => Outcome::Interrupted(Interruption::Stopped),
            Err(StartError::Failed(failure)) => {
                tracing::debug!(attempt = ?task.attempt, %failure, "cannot start a task");
                Outcome::Failed(Failure::CannotStart(failure.to_string()))
            }
        };
        Ok((outcome, Usage::default()))
    }

    fn hand_in(&self, end: End, queued: &Queued) {
        let urgency = if queued.awaited || end.outcome != Outcome::Succeeded {
            Urgency::AtOnce
        } else {
            Urgency::WithNextBatch
        };
        if !failure_check::is_needed(self.shared, &end) {
            self.shared.outbox.add_result(end, urgency);
            return;
        }

        let result = Box::new(UncheckedResult {
            end,
            profile: Arc::clone(&queued.profile),
            urgency,
            ended_at: clock::now(),
        });
        if self
            .failure_check
            .send(CheckRequest::Check(result))
            .is_err()
        {
            tracing::debug!("a task ended too late for its result to be stored");
        }
    }
}

/// Puts one task's start and output in the outbox.
struct Recorder<'a> {
    outbox: &'a Outbox,
    control: &'a Control,
    start: Start,
    /// By stream.
    captures: [Capture; 2],
}

impl<'a> Recorder<'a> {
    fn new(outbox: &'a Outbox, PlacedTask { launch, control }: &'a PlacedTask) -> Self {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            outbox,
            control,
            start: Start {
                attempt: launch.queued.task.attempt,
                unix_millis: since_epoch.as_millis() as u64,
                place: launch.placement.place.clone(),
            },
            captures: Stream::BOTH.map(|_| Capture::new(launch.queued.profile.max_output)),
        }
    }

    /// Returns how long it waited for room.
    fn keep(&self, stream: Stream, Part { offset, bytes }: Part<'_>) -> Duration {
        if bytes.is_empty() {
            return Duration::ZERO;
        }
        self.control
            .output_bytes
            .fetch_add(bytes.len() as u64, Ordering::Relaxed);
        self.outbox
            .add(|backlog| backlog.push_output(self.start.attempt, stream, offset, &bytes))
    }

    fn into_result(self, fingerprint: u64, outcome: Outcome, usage: Usage) -> End {
        for stream in Stream::BOTH {
            self.keep(stream, self.captures[stream as usize].held_back());
        }
        let stderr_tail = match &outcome {
            Outcome::Succeeded => Vec::new(),
            Outcome::Failed(Failure::CannotStart(cause)) => cause.clone().into_bytes(),
            _ => self.captures[Stream::Stderr as usize].stderr_tail(),
        };
        End {
            stderr_tail: stderr_tail.into(),
            streams: self.captures.each_ref().map(Capture::tally),
            start: self.start,
            fingerprint,
            outcome,
            usage,
        }
    }
}

impl Observer for Recorder<'_> {
    fn record_start(&mut self) -> Duration {
        self.outbox
            .add(|backlog| backlog.push(Record::Started(self.start.clone())))
    }

    fn record_output(&mut self, stream: Stream, bytes: &[u8]) -> Duration {
        let admitted = self.captures[stream as usize].admit(bytes);
        self.keep(stream, admitted)
    }
}
