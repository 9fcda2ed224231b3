//! An executor's life: it introduces itself, runs tasks until it is stopped, and ends in order.
//!
//! The stop has three steps, and no disk can hold up any of them for ever:
//!
//! 1. The tasks get their grace period, the teardowns run, every process that is left is killed, and
//!    the coordinator is told so. It may now run those tasks elsewhere.
//! 2. The results are stored, unless the disk refuses them or hangs.
//! 3. The last messages are sent, and the connection is ended.

use std::sync::Arc;
use std::sync::mpsc::TrySendError;
use std::time::Duration;

use hqt_core::protocol::connection::Connection;
use hqt_core::protocol::messages::{ExecutorOrigin, ToCoordinator};

use super::error::ExecutorError;
use super::failure_check::CheckRequest;
use super::link::Link;
use super::main_loop::MainLoop;
use super::naming::name;
use super::prepare::Belongings;
use super::sender::Sender;
use super::shared::Shared;
use super::signals::Signals;
use super::slot_table::SendRequest;
use super::startup::{EarlyExit, Startup};
use super::state::{NodeState, StopCause};
use super::teardown;
use super::threads::Threads;
use crate::clock;
use crate::process::supervisor;
use crate::process::sweep::{self, Survivors};

/// Beyond the grace period, how long `--node-teardown` may take. The coordinator waits for a minute.
const TEARDOWN_TIME: Duration = Duration::from_secs(45);
/// How long a process that is being killed is waited for.
const KILL_TIME: Duration = Duration::from_secs(2);
/// How long a slot may take over a killed task, as when it removes a large scratch folder.
const SLOT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a stalled disk is waited for by an executor that was told to leave. The coordinator
/// knows which results it lacks.
const DISK_TIMEOUT_IF_TOLD: Duration = Duration::from_secs(2);
/// The same for any other stop. With the default grace, it is about Slurm's default `KillWait`.
const DISK_TIMEOUT: Duration = Duration::from_secs(25);
/// How long the last messages may wait for a coordinator that does not read.
const SEND_TIMEOUT: Duration = Duration::from_secs(10);

/// Serves the coordinator at the other end of `connection`, and returns the status to exit with.
/// Threads may still be running then. [`supervisor::take_charge`] must have been called.
pub fn run(connection: Connection, origin: ExecutorOrigin) -> Result<u8, ExecutorError> {
    crate::sys::heap::reuse_buffers();
    let signals = Arc::new(Signals::block()?);
    let (sender, receiver) = connection.split();
    let mut link = Link::new(receiver);
    if let Err(error) = supervisor::share_connection(link.socket()) {
        tracing::debug!(%error, "cannot share the connection with a supervisor");
    }

    let startup = Startup::new(&mut link, Sender::new(sender), &signals);
    match start(startup, &signals, origin) {
        Ok((shared, threads, belongings)) => serve(&shared, &threads, belongings, &mut link),
        Err(early_exit) => {
            supervisor::hang_up(link.socket());
            match early_exit {
                EarlyExit::Status(status) => Ok(status),
                EarlyExit::Error(error) => Err(error),
            }
        }
    }
}

/// Every thread exists before `Ready` is sent, so a node that is ready can make progress.
fn start(
    mut startup: Startup<'_>,
    signals: &Arc<Signals>,
    origin: ExecutorOrigin,
) -> Result<(Arc<Shared>, Threads, Belongings), EarlyExit> {
    let settings = startup.introduce(origin)?;
    let prepared = startup.prepare(settings.clone(), origin)?;
    let shared = Arc::new(Shared::new(
        settings,
        prepared.slurm,
        prepared.starter,
        prepared.shells,
        Arc::clone(signals),
        prepared.state,
        prepared.spool_sharing,
    ));
    let threads =
        Threads::start(&shared, prepared.spools).map_err(|error| startup.report_unusable(error))?;
    startup.send(&ToCoordinator::Ready(prepared.description))?;

    let started = startup.finish();
    if threads.sender_handover.send(started.sender).is_err() {
        tracing::error!("the sender's thread has ended before it began");
    }
    for message in started.early_messages {
        shared.act(|state| state.receive(message));
    }
    Ok((shared, threads, prepared.belongings))
}

fn serve(
    shared: &Arc<Shared>,
    threads: &Threads,
    belongings: Belongings,
    link: &mut Link,
) -> Result<u8, ExecutorError> {
    let mut main_loop = MainLoop::new(shared, link, belongings.listener);
    let cause = main_loop.run_until_stopping();
    tracing::info!(?cause, "stopping");

    let swept = end_tasks(shared, &mut main_loop);
    match &swept {
        Ok(()) => shared.update(NodeState::tasks_ended),
        Err(survivors) => tracing::warn!("node {} leaves, but {survivors}", name()),
    }
    store_results(shared, threads, &mut main_loop, cause);
    let folders = (belongings.folders, belongings.mpi_session);
    let removal = std::thread::Builder::new().spawn(move || drop(folders));
    if let Ok(removal) = removal {
        main_loop.run_until(|waited| removal.is_finished() || waited >= SLOT_TIMEOUT);
    }
    send_last_messages(shared, threads, &mut main_loop);
    if swept.is_ok() {
        supervisor::hang_up(link.socket());
    }

    match shared.fault.lock().take() {
        Some(error) => Err(error),
        None => Ok(cause.exit_status()),
    }
}

/// The tasks have had their TERM. A start that hangs either has a child, which is killed or is a
/// survivor, or has none yet, and then the closed starter lets no program run.
fn end_tasks(shared: &Arc<Shared>, main_loop: &mut MainLoop<'_>) -> Result<(), Survivors> {
    let deadline = clock::now() + shared.settings.grace + TEARDOWN_TIME;
    shared.starter.close();
    main_loop.run_until(|waited| {
        let table = shared.table.lock();
        if table.state.is_idle() || waited >= shared.settings.grace {
            return true;
        }
        // A slot that waits for the disk does not notice that its task has ended.
        let is_blocked = table.state.blockage().is_some();
        drop(table);
        shared.workers.dismiss(|_| true);
        is_blocked && !sweep::has_living_descendants()
    });
    tear_down(shared, main_loop, deadline);
    sweep::kill_descendants(None)
}

/// The servers that the node's setup has started are still there.
fn tear_down(shared: &Arc<Shared>, main_loop: &mut MainLoop<'_>, deadline: Duration) {
    let teardowns = shared.shells.take_teardowns();
    if teardowns.is_empty() {
        return;
    }
    // The monitor is killing the tasks that have outlasted their grace period.
    main_loop.run_until(|waited| shared.table.lock().state.is_idle() || waited >= KILL_TIME);
    let shared = Arc::clone(shared);
    let work = move || teardown::run(&shared, teardowns, deadline);
    match std::thread::Builder::new()
        .name("teardown".into())
        .spawn(work)
    {
        Ok(thread) => {
            main_loop.run_until(|_| thread.is_finished() || clock::now() >= deadline + KILL_TIME)
        }
        Err(error) => tracing::warn!("the teardown of node {} cannot start: {error}", name()),
    }
}

/// Ends the threads that a result passes through, each before the one that it feeds.
fn store_results(
    shared: &Shared,
    threads: &Threads,
    main_loop: &mut MainLoop<'_>,
    cause: StopCause,
) {
    let timeout = match cause {
        StopCause::Told(_) => DISK_TIMEOUT_IF_TOLD,
        StopCause::Signal(_) | StopCause::CoordinatorLost | StopCause::Fault => DISK_TIMEOUT,
    };
    let began = clock::now();
    let is_late = || clock::since(began) >= timeout;
    let any_call_hangs = || is_late() && shared.stalled_call().is_some();
    let spool_hangs = || is_late() && shared.spool_calls.blockage().is_some();

    main_loop.run_until(|waited| {
        let is_idle = shared.table.lock().state.is_idle();
        is_idle || waited >= SLOT_TIMEOUT || any_call_hangs()
    });
    main_loop.run_until(|_| {
        let sent = threads.check_requests.try_send(CheckRequest::Finish);
        !matches!(sent, Err(TrySendError::Full(_))) || any_call_hangs()
    });
    main_loop.run_until(|_| threads.failure_check.is_finished() || any_call_hangs());
    shared.outbox.close();
    main_loop.run_until(|_| threads.spool_writer.is_finished() || spool_hangs());

    if let Some(blockage) = shared.stalled_call() {
        tracing::warn!(
            "node {} leaves without waiting for {}: {}",
            name(),
            blockage.folder,
            blockage.cause
        );
    }
}

fn send_last_messages(shared: &Shared, threads: &Threads, main_loop: &mut MainLoop<'_>) {
    shared.request_send(&mut shared.table.lock(), SendRequest::Last);
    let timeout = if main_loop.has_lost_coordinator() {
        clock::TICK
    } else {
        SEND_TIMEOUT
    };
    main_loop.run_until(|waited| threads.sender.is_finished() || waited >= timeout);
}
