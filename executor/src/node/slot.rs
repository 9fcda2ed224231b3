//! A thread that runs one task after another.
//!
//! The slot that frees a CPU places and starts the next task itself, so between two tasks there is
//! no other thread to wake, and the only shared work is one short lock.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use hqt_core::rundir::results::record::{End, Record, Start};
use hqt_core::task::{Failure, Outcome, Stream, Usage};
use parking_lot::MutexGuard;

use super::outbox::Outbox;
use super::shared::{Shared, UncheckedResult};
use super::state::Launch;
use crate::process::control::Control;
use crate::process::spawn::Starter;
use crate::process::watch::{Observer, Watch};
use crate::spool::capture::Capture;

const STACK_SIZE: usize = 256 << 10;
/// A success this slow loses little by waiting to see whether Slurm was stopping the job.
const SLOW_MICROS: u64 = 1_000_000;

/// Creates slots whenever placed tasks outnumber the idle ones. Never returns.
pub fn dispatch(shared: &Arc<Shared>) {
    let mut table = shared.table.lock();
    loop {
        if table.unclaimed.len() <= table.idle_slots {
            shared.needs_slot.wait(&mut table);
            continue;
        }
        table.idle_slots += 1;
        let create = || {
            let shared = Arc::clone(shared);
            let created = std::thread::Builder::new()
                .name("slot".into())
                .stack_size(STACK_SIZE)
                .spawn(move || serve(&shared));
            // At the limit on processes, the tasks wait for the slots that exist.
            created
                .inspect_err(|_| std::thread::sleep(Duration::from_millis(200)))
                .is_ok()
        };
        if !MutexGuard::unlocked(&mut table, create) {
            table.idle_slots -= 1;
        }
    }
}

/// Never returns: a task is killed if the thread that started it ends.
fn serve(shared: &Shared) {
    let (mut starter, mut buffer) = (Starter::default(), Vec::new());
    let mut table = shared.table.lock();
    loop {
        let Some((launch, control)) = table.unclaimed.pop_front() else {
            shared.has_launch.wait(&mut table);
            continue;
        };
        table.idle_slots -= 1;
        let running_low = table.state.is_running_low();
        let failed = MutexGuard::unlocked(&mut table, || {
            if running_low {
                shared.request_progress();
            }
            let end = run(shared, &mut starter, &mut buffer, &launch, &control);
            let failed = matches!(end.outcome, Outcome::Failed(_));
            hand_in(shared, end, &launch);
            failed
        });
        table.running.remove(&launch.queued.task.attempt);
        table.state.finish(
            launch.queued.task.attempt,
            launch.placement,
            failed,
            shared.began.elapsed(),
        );
        shared.place_waiting(&mut table, 1);
        table.idle_slots += 1;
        if table.unclaimed.is_empty() {
            shared.request_progress();
        }
        // With nothing left to wait for, there is no larger batch to be had.
        if table.state.is_idle() {
            shared.outbox.hurry();
        }
    }
}

struct Recorder<'a> {
    outbox: &'a Outbox,
    control: &'a Control,
    start: Start,
    captures: [Capture; 2],
}

impl Recorder<'_> {
    fn keep(&self, stream: Stream, (offset, bytes): (u64, &[u8])) -> Duration {
        if bytes.is_empty() {
            return Duration::ZERO;
        }
        self.control
            .output_bytes
            .fetch_add(bytes.len() as u64, Ordering::Relaxed);
        self.outbox
            .add(|backlog| backlog.push_output(self.start.attempt, stream, offset, bytes))
    }
}

impl Observer for Recorder<'_> {
    fn is_running(&mut self) -> Duration {
        self.outbox
            .add(|backlog| backlog.push(Record::Started(self.start.clone())))
    }

    fn output(&mut self, stream: Stream, bytes: &[u8]) -> Duration {
        let admitted = self.captures[stream as usize].admit(bytes);
        self.keep(stream, admitted)
    }
}

fn run(
    shared: &Shared,
    starter: &mut Starter,
    buffer: &mut Vec<u8>,
    launch: &Launch,
    control: &Arc<Control>,
) -> End {
    let (task, profile, place) = (
        &launch.queued.task,
        &launch.queued.profile,
        &launch.placement.place,
    );
    let unix_millis = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_millis() as u64;
    let mut recorder = Recorder {
        outbox: &shared.outbox,
        control,
        start: Start {
            attempt: task.attempt,
            unix_millis,
            place: place.clone(),
        },
        captures: Stream::BOTH.map(|_| Capture::new(profile.max_output)),
    };
    let watch = Watch {
        control,
        monitor: &shared.monitor,
        time_limit: profile.time_limit,
        grace: shared.settings.grace,
        began: Instant::now(),
        oom_mark: shared.monitor.oom_mark(),
    };
    let (outcome, usage) = match shared.launcher.start(starter, task, profile, place) {
        Ok(process) => watch.until_exit(process, buffer, &mut recorder),
        Err(error) => (
            Outcome::Failed(Failure::CannotStart(error.to_string())),
            Usage::default(),
        ),
    };
    for stream in Stream::BOTH {
        let (offset, bytes) = recorder.captures[stream as usize].end();
        recorder.keep(stream, (offset, &bytes));
    }
    let errors = &recorder.captures[Stream::Stderr as usize];
    End {
        stderr_tail: match &outcome {
            Outcome::Succeeded => <_>::default(),
            Outcome::Failed(Failure::CannotStart(cause)) => cause.as_str().into(),
            _ => errors.stderr_tail().into(),
        },
        streams: recorder.captures.each_ref().map(Capture::tally),
        start: recorder.start,
        fingerprint: task.fingerprint,
        outcome,
        usage,
    }
}

fn hand_in(shared: &Shared, end: End, launch: &Launch) {
    let awaited = launch.queued.awaited;
    let is_doubtful = match end.outcome {
        Outcome::Failed(_) => true,
        Outcome::Succeeded => shared.under_slurm && end.usage.wall_micros >= SLOW_MICROS,
        Outcome::Interrupted(_) | Outcome::Cancelled => false,
    };
    if is_doubtful {
        let profile = Arc::clone(&launch.queued.profile);
        // The failure_check leaves only after the last task has.
        let _ = shared.failure_check.send(UncheckedResult::Doubtful {
            end: Box::new(end),
            profile,
            awaited,
            at: Instant::now(),
        });
    } else {
        let at_once = awaited || end.outcome != Outcome::Succeeded;
        shared.record(end, at_once);
    }
}
