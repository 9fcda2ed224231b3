//! An executor's life: it introduces itself, starts its threads, and ends them in order.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::sync_channel;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use bstr::BString;
use hqt_core::ids::JobId;
use hqt_core::paths::path;
use hqt_core::protocol::connection::Connection;
use hqt_core::protocol::messages::{
    Description, Hello, Origin, Settings, Step, ToCoordinator, ToExecutor, VERSION,
};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use parking_lot::{Condvar, Mutex};

use super::link::{LinkReceiver, Sender};
use super::outbox::Outbox;
use super::shared::{STOPPED, SendRequest, Shared, SlotTable, UncheckedResult};
use super::spool_writer::Spools;
use super::state::NodeState;
use super::{failure_check, slot};
use crate::placement::Placer;
use crate::process::monitor::Monitor;
use crate::process::spawn::{Launcher, Surroundings};
use crate::process::supervisor;
use crate::spool::writer::Author;
use crate::sys::spawn::hide_inherited_descriptors;
use crate::topology;
use crate::topology::hwloc::HwlocError;
use crate::topology::share::CUDA;

const TICK_MILLIS: u8 = 200;
/// Slurm may send one signal both to the executor and to its guardian, which passes it on.
const SIGNAL_ECHO: Duration = Duration::from_millis(100);
/// How long after the grace period a task that cannot be killed may keep the results from being stored.
const UNKILLABLE_AFTER: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum ExecutorError {
    #[error("{0}")]
    Refused(String),
    #[error("the connection to the coordinator failed: {0}")]
    Connection(io::Error),
    #[error(transparent)]
    Layout(#[from] HwlocError),
    #[error("cannot write {file}: {cause}. Put the run where every node can write, with --dir")]
    Unwritable { file: BString, cause: io::Error },
    #[error("cannot prepare to start tasks: {0}")]
    System(#[from] io::Error),
}

/// Serves the coordinator at the other end of `connection`, and returns the status to exit with.
/// [`guardian::take_charge`] must have been called.
pub fn run(mut connection: Connection, origin: Origin) -> Result<u8, ExecutorError> {
    crate::sys::heap::reuse_buffers();
    let hello = hello(origin);
    let node = hello.node.clone();
    connection
        .send(&ToCoordinator::Hello(hello))
        .map_err(ExecutorError::Connection)?;
    let settings = match connection.receive().map_err(ExecutorError::Connection)? {
        ToExecutor::Welcome(settings) => *settings,
        ToExecutor::Finish(status) => return Ok(status),
        ToExecutor::Refused(reason) => return Err(ExecutorError::Refused(reason)),
        _ => return Err(ExecutorError::Connection(io::ErrorKind::InvalidData.into())),
    };
    match prepare(&settings, origin, node) {
        Ok(prepared) => {
            connection
                .send(&ToCoordinator::Ready(prepared.description.clone()))
                .map_err(ExecutorError::Connection)?;
            Ok(serve(
                connection,
                settings,
                prepared,
                origin.shape.is_some(),
            )?)
        }
        Err(error) => {
            connection
                .send(&ToCoordinator::Unusable(error.to_string()))
                .map_err(|_| error)?;
            while connection
                .receive()
                .is_ok_and(|message| !matches!(message, ToExecutor::Finish(_)))
            {}
            Ok(2)
        }
    }
}

/// This node's name: Slurm's, if Slurm started this process.
pub fn name() -> String {
    let host = || {
        nix::unistd::gethostname()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    };
    std::env::var("SLURMD_NODENAME").unwrap_or_else(|_| host())
}

fn hello(origin: Origin) -> Hello {
    let number = |name| std::env::var(name).ok()?.parse().ok();
    let step = || {
        Some(Step {
            job: JobId(number("SLURM_JOB_ID")?),
            number: number("SLURM_STEP_ID")?,
            nodes: number("SLURM_STEP_NUM_NODES")?,
            is_first: number("SLURM_NODEID")? == 0,
            has_plugin: std::env::var_os(topology::share::STEP_MEMORY).is_some(),
        })
    };
    Hello {
        version: VERSION.to_owned(),
        node: name(),
        launch: origin.launch,
        step: origin.shape.and_then(|_| step()),
    }
}

struct Prepared {
    state: NodeState,
    launcher: Launcher,
    spool_writer: Spools,
    description: Description,
}

fn prepare(settings: &Settings, origin: Origin, name: String) -> Result<Prepared, ExecutorError> {
    let author = Author {
        run: settings.run,
        epoch: settings.epoch,
        node: name.clone(),
    };
    let files = settings
        .files
        .iter()
        .map(|file| path(file).to_owned())
        .collect();
    let unwritable = |cause| ExecutorError::Unwritable {
        file: settings.files.first().cloned().unwrap_or_default(),
        cause,
    };
    let spool_writer = Spools::open(files, author).map_err(unwritable)?;

    let node = topology::discover(origin.shape, settings.allotment.clone())?;
    let is_numbered = node
        .share
        .gpus
        .iter()
        .any(|gpu| gpu.location.is_some() && gpu.id.parse::<u32>().is_ok());
    let surroundings = Surroundings {
        run: settings.run_dir.to_vec(),
        node: name,
        submit_dir: settings.submit_dir.to_vec(),
        gpus_in_bus_order: is_numbered && node.gpu_variables == [CUDA],
        gpu_variables: node.gpu_variables,
    };
    let all_cpus = node.share.cpus.iter().copied().collect();
    let launcher = Launcher::new(
        surroundings,
        all_cpus,
        node.share.pinned,
        node.layout.memory.len() > 1,
    )?;
    // GPU drivers leave descriptors open too.
    hide_inherited_descriptors()?;

    let state = NodeState::new(
        Placer::new(&node.layout, &node.share),
        launcher.max_running(),
    );
    let description = Description {
        capacity: state.capacity(),
        max_running: launcher.max_running(),
        notes: node.notes,
    };
    Ok(Prepared {
        state,
        launcher,
        spool_writer,
        description,
    })
}

fn start<T: Send + 'static>(
    name: &str,
    shared: &Arc<Shared>,
    work: impl FnOnce(&Arc<Shared>) -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    let shared = Arc::clone(shared);
    std::thread::Builder::new()
        .name(name.into())
        .spawn(move || work(&shared))
}

fn serve(
    connection: Connection,
    settings: Settings,
    prepared: Prepared,
    under_slurm: bool,
) -> io::Result<u8> {
    let Prepared {
        state,
        launcher,
        spool_writer,
        ..
    } = prepared;
    let ((sender, requests), (failure_check, results)) = (sync_channel(256), sync_channel(4096));
    let (stop_alarm, alarm_end) = io::pipe()?;
    let shared = Arc::new(Shared {
        settings,
        launcher,
        monitor: Monitor::default(),
        outbox: Outbox::default(),
        table: Mutex::new(SlotTable {
            state,
            running: <_>::default(),
            unclaimed: <_>::default(),
            idle_slots: 0,
            blockages: <_>::default(),
        }),
        has_launch: Condvar::new(),
        needs_slot: Condvar::new(),
        allowances: Mutex::default(),
        has_allowances: Condvar::new(),
        sender,
        failure_check,
        exit_status: OnceLock::new(),
        stop_alarm: Mutex::new(Some(alarm_end)),
        signalled: OnceLock::new(),
        under_slurm,
        began: Instant::now(),
        progress_is_requested: false.into(),
    });
    let (sender, receiver) = connection.split();
    let sender = Sender(sender);
    let receiver = LinkReceiver(receiver);
    start("dispatcher", &shared, slot::dispatch)?;
    start("monitor", &shared, |shared| {
        shared.monitor.run(|| shared.running())
    })?;
    let failure_check = start("failure_check", &shared, move |shared| {
        failure_check::examine(shared, &results)
    })?;
    let (packed, batches) = sync_channel(0);
    start("compressor", &shared, move |shared| {
        super::spool_writer::pack(shared, &packed)
    })?;
    let spool_writer = start("spool_writer", &shared, move |shared| {
        spool_writer.run(shared, &batches)
    })?;
    let sender = start("sender", &shared, |shared| sender.run(shared, requests))?;
    let receiver = start("receiver", &shared, |shared| receiver.run(shared))?;

    await_stop(&shared, &stop_alarm.into())?;
    let deadline = Instant::now() + shared.settings.grace + UNKILLABLE_AFTER;
    while !shared.table.lock().state.is_idle() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(2));
    }
    // Each of these feeds the next. One that has died has nothing left to hand over.
    let _ = (
        shared.failure_check.send(UncheckedResult::NoMore),
        failure_check.join(),
    );
    shared.outbox.close();
    let _ = spool_writer.join();
    supervisor::kill_descendants();
    let _ = (shared.sender.send(SendRequest::HangUp), sender.join());
    // Closing a socket with unread heartbeats in it would reset it, and take the last reports along.
    let deadline = Instant::now() + Duration::from_secs(2);
    while !receiver.is_finished() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_micros(200));
    }
    Ok(shared.exit_status.get().copied().unwrap_or(STOPPED))
}

/// Acts on signals and reaps orphans until the executor is stopping.
fn await_stop(shared: &Shared, alarm: &OwnedFd) -> io::Result<()> {
    let awaited: SigSet = supervisor::SIGNALS.into_iter().collect();
    let signals = SignalFd::with_flags(&awaited, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let mut last_passed: Option<(Signal, Instant)> = None;
    while !shared.is_stopping() {
        let mut sources =
            [signals.as_fd(), alarm.as_fd()].map(|source| PollFd::new(source, PollFlags::POLLIN));
        // Being interrupted is as good as a tick.
        let _ = poll(&mut sources, TICK_MILLIS);
        supervisor::reap_orphans();
        match signals
            .read_signal()?
            .and_then(|info| Signal::try_from(info.ssi_signo.cast_signed()).ok())
        {
            Some(signal @ (Signal::SIGUSR1 | Signal::SIGUSR2)) => {
                let is_echo = last_passed
                    .is_some_and(|(last, at)| last == signal && at.elapsed() < SIGNAL_ECHO);
                if !is_echo {
                    shared
                        .running()
                        .iter()
                        .for_each(|control| control.signal(signal));
                    last_passed = Some((signal, Instant::now()));
                }
            }
            Some(signal) => {
                shared.signalled.get_or_init(Instant::now);
                // A dead connection must not hold up the stop.
                let _ = shared
                    .sender
                    .try_send(SendRequest::Say(ToCoordinator::Leaving(signal as i32)));
                shared.stop(STOPPED);
            }
            None => {}
        }
    }
    Ok(())
}
