//! A slot: a thread that runs one task after another.
//!
//! The slot that frees a CPU places and starts the next task itself, so between two tasks there is
//! no other thread to wake, and the only shared work is one short lock.
//!
//! A task is killed if the thread that started it ends, so slots are never retired for being idle.
//! But threads count against `ulimit -u`. A slot that cannot create a process therefore puts its
//! task back and ends, which makes room for one. Only the last slot stays, and tries again.

use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use bstr::BString;
use hqt_core::protocol::parts::RankReport;
use hqt_core::rundir::results::record::End;
use hqt_core::task::{Failure, Interruption, Outcome, Stream, Task};
use nix::errno::Errno;
use parking_lot::MutexGuard;

use super::crew::STOPPED;
use super::error::ExecutorError;
use super::failure_check::{self, CheckRequest, UncheckedResult};
use super::outbox::Urgency;
use super::part;
use super::recorder::Recorder;
use super::shared::Shared;
use super::shells::Preparer;
use super::slot_table::{PlacedTask, SendRequest, SlotTable};
use super::state::{Launch, Queued};
use super::workers::{self, Origin};
use crate::clock;
use crate::process::pipes::Observer;
use crate::process::setup::SetupError;
use crate::process::start::{StartingThread, TaskStart};
use crate::process::start_error::StartError;
use crate::process::tiny::is_tiny;
use crate::process::watch::{Ended, Watch};
use crate::shell::task_shell::TaskShell;

/// How long a node without a lease goes on when it can run no task at all.
const STARVATION_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);

pub struct Slot<'a> {
    shared: &'a Shared,
    failure_check: SyncSender<CheckRequest>,
    thread: StartingThread,
    read_buffer: Vec<u8>,
    has_started_workers: bool,
}

enum Finished {
    Task(Outcome),
    /// This node has only held ranks of it.
    Follower(RankReport),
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
            has_started_workers: false,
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
                Ok(finished) => {
                    table.idle_slots += 1;
                    self.finish(&mut table, task.launch, finished);
                }
                Err(Shortage(cause)) => {
                    MutexGuard::unlocked(&mut table, || shared.workers.dismiss(|_| true));
                    table.unclaimed.push_front(task);
                    table.note_shortage(cause);
                    if table.slots > 1 {
                        table.slots -= 1;
                        shared.call_slots(&table, 1);
                        drop(table);
                        return self.retire();
                    }
                    table.idle_slots += 1;
                    let since = *table.starved_since.get_or_insert_with(clock::now);
                    MutexGuard::unlocked(&mut table, || self.starve(since, cause));
                }
            }
        }
    }

    /// The workers that this thread has started would die with it, and may be serving other slots.
    fn retire(self) {
        if self.has_started_workers {
            loop {
                std::thread::park();
            }
        }
    }

    /// Frees the task's place, and fills it.
    fn finish(&self, table: &mut SlotTable, launch: Launch, finished: Finished) {
        table.controls.remove(&launch.queued.task.attempt);
        table.crews.remove(&launch.queued.task.attempt);
        table.starved_since = None;
        match finished {
            Finished::Task(outcome) => table.state.finish(launch, &outcome, clock::now()),
            Finished::Follower(report) => table.state.finish_follower(launch, report),
        }

        // This slot takes one of the new tasks itself.
        let launched = table.launch_all(self.shared.settings.grace);
        self.shared.call_slots(table, launched.saturating_sub(1));
        if table.unclaimed.is_empty() || table.state.has_urgent_messages() {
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
    fn run_task(&mut self, task: &PlacedTask) -> Result<Finished, Shortage> {
        let queued = &task.launch.queued;
        if let Some(crew) = task
            .crew
            .as_ref()
            .filter(|it| it.line.profile.is_follower())
        {
            let setup = match self.prepare_shell(task) {
                Ok(_) => None,
                // A setup that is called off has not failed.
                _ if crew.line.termination().is_some() => None,
                Err(SetupError::Failed(failure)) => {
                    Some(Outcome::Failed(Failure::NodeSetup(failure.cause)))
                }
                Err(SetupError::NotRun(StartError::Shortage(cause))) => {
                    return Err(Shortage(cause));
                }
                Err(SetupError::NotRun(StartError::Closed)) => Some(STOPPED),
                Err(SetupError::NotRun(error)) => {
                    Some(Outcome::Failed(Failure::CannotStart(error.to_string())))
                }
            };
            return Ok(Finished::Follower(part::follow(self.shared, crew, setup)));
        }
        let mut recorder = Recorder::new(self.shared, task);
        let mut ended = match self.run_process(task, &mut recorder) {
            Ok(ended) => ended,
            Err(StartError::Shortage(cause)) => return Err(Shortage(cause)),
            Err(StartError::Closed) => match task.control.termination() {
                Some(termination) => termination.outcome.into(),
                None => Outcome::Interrupted(Interruption::Stopped).into(),
            },
            Err(StartError::Failed(failure)) => {
                tracing::debug!(attempt = ?queued.task.attempt, %failure, "cannot start a task");
                Outcome::Failed(Failure::CannotStart(failure.to_string())).into()
            }
        };

        let crew = self
            .shared
            .table
            .lock()
            .crews
            .get(&queued.task.attempt)
            .cloned();
        if let Some(crew) = crew {
            part::conclude(self.shared, &crew, &mut ended, &mut recorder);
        }
        let end = recorder.into_result(queued.task.fingerprint, ended);
        let outcome = end.outcome.clone();
        tracing::trace!(task = %task.control.task, ?outcome, usage = ?end.usage, "a task has ended");
        self.hand_in(end, queued);
        Ok(Finished::Task(outcome))
    }

    fn prepare_shell(&mut self, placed: &PlacedTask) -> Result<Arc<TaskShell>, SetupError> {
        let shared = self.shared;
        let Queued { task, profile, .. } = &placed.launch.queued;
        let mut preparer = Preparer {
            starter: &shared.starter,
            thread: &mut self.thread,
            send: &|message| shared.send(message),
            is_called_off: &|| placed.control.termination().is_some(),
        };
        shared.shells.for_task(task, profile, &mut preparer)
    }

    fn run_process(
        &mut self,
        placed: &PlacedTask,
        recorder: &mut Recorder<'_>,
    ) -> Result<Ended, StartError> {
        let shared = self.shared;
        let PlacedTask {
            launch,
            control,
            crew,
        } = placed;
        let Queued { task, profile, .. } = &launch.queued;
        let shell = match self.prepare_shell(placed) {
            _ if control.termination().is_some() => return Err(StartError::Closed),
            Ok(shell) => shell,
            Err(SetupError::NotRun(error)) => return Err(error),
            Err(SetupError::Failed(failure)) => {
                recorder.record_output(Stream::Stderr, &failure.output);
                return Ok(Outcome::Failed(Failure::NodeSetup(failure.cause)).into());
            }
        };

        if let Some(crew) = crew {
            part::begin(shared, crew)?;
        }
        let watch = Watch {
            control,
            monitor: &shared.monitor,
            grace: shared.settings.grace,
            allocation_end: &shared.allocation_end,
            began: clock::now(),
            oom_mark: shared.monitor.oom_mark(),
        };
        if let Err(error) = control.during_start(watch.began, || recorder.begin()) {
            return Ok(Outcome::Failed(Failure::CannotStart(error.to_string())).into());
        }
        if let Some(command) = &profile.worker {
            let origin = Origin {
                profile: Arc::clone(profile),
                shell,
                variables: task.variables.clone(),
                place: control.place.clone(),
            };
            return self.run_call(command, task, origin, &watch, recorder);
        }
        shared.workers.clear_gpus(&control.place);
        let scripted = shared
            .shells
            .scripts
            .prepare(task, profile, &shared.shells.node);
        let scripted = scripted.map_err(StartError::of("a file for its script"))?;
        let place = &control.place;
        let start = TaskStart {
            task: scripted.as_ref().map_or(task, |it| &it.task),
            profile,
            place,
            shell: &shell,
            input: None,
        };
        let process = control.during_start(watch.began, || {
            shared.starter.start(&mut self.thread, &start)
        })?;
        tracing::trace!(task = %control.task, pid = %process.child.pid, ?place, "started a task");
        let ended = watch.until_exit(process, &mut self.read_buffer, recorder);
        let time = Duration::from_micros(ended.usage.wall_micros);
        self.thread.follows_tiny_task = is_tiny(time, recorder.written_bytes());
        Ok(ended)
    }

    /// `command` starts a worker, if none is idle that has this `origin`.
    fn run_call(
        &mut self,
        command: &[BString],
        call: &Task,
        origin: Origin,
        watch: &Watch<'_>,
        recorder: &mut Recorder<'_>,
    ) -> Result<Ended, StartError> {
        let Shared {
            starter, workers, ..
        } = self.shared;
        let worker = match workers.take(&origin) {
            Some(worker) => worker,
            None => {
                workers.clear_gpus(&origin.place);
                self.has_started_workers = true;
                let start = || workers::start(starter, &mut self.thread, command, call, &origin);
                watch.control.during_start(watch.began, start)?
            }
        };
        let is_pinned = starter.pins(origin.profile.affinity, &origin.place);
        let text = call.script.as_deref().map_or(&[][..], Vec::as_slice);
        worker.call(call.attempt, &origin.place.cpus, is_pinned, text);
        let (ended, worker) = watch.until_answer(worker, &mut self.read_buffer, recorder);
        if let Some(worker) = worker {
            workers.keep(origin, worker);
        }
        Ok(ended)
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
