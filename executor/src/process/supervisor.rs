//! The executor's parent, whose only job is to clean up after it.
//!
//! Both adopt orphans, so whichever of the two is killed, the other finds every process that a task
//! left behind, even one in a session of its own, and ends it.
//!
//! The coordinator takes an orderly end of the connection to mean that no task process is left, and
//! reruns the tasks at once. So the supervisor holds the connection too, and it ends in an orderly
//! way only through [`hang_up`], after a sweep. If both processes are killed, or a task cannot be,
//! the kernel resets it.

use std::io::{self, IoSlice, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use nix::unistd::Pid;
use procfs::process::Process;
use socket2::Socket;

use super::{mpi_session, scratch, sweep};
use crate::sys::descriptors::receive_descriptors;
use crate::sys::inheritance;

/// The signals that the supervisor passes on, and that the executor acts on.
pub const SIGNALS: [Signal; 6] = [
    Signal::SIGTERM,
    Signal::SIGINT,
    Signal::SIGHUP,
    Signal::SIGQUIT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];

/// How often the supervisor looks whether the executor has ended with a thread stuck in the kernel.
const LOOK_INTERVAL_MILLIS: u16 = 1000;
/// If Slurm sends a signal to every process of the step, the executor is to see that first.
const RELAY_DELAY: Duration = Duration::from_millis(100);
/// How long the coordinator gets to read the last messages and close its end.
const HANG_UP_TIMEOUT: Duration = Duration::from_secs(2);

/// Makes this process adopt its descendants' orphans, and take [`SIGNALS`] only when it asks for
/// them. Call it before starting any thread that does not block all signals.
pub fn take_charge() -> io::Result<()> {
    // Blocked, these two turn into errors from `write`.
    let as_errors = [Signal::SIGPIPE, Signal::SIGXFSZ];
    let blocked: SigSet = SIGNALS.into_iter().chain(as_errors).collect();
    blocked.thread_set_mask()?;
    inheritance::restore_default_actions();
    Ok(prctl::set_child_subreaper(true)?)
}

/// Runs `executor`, passes signals on to it, and cleans up after it. Returns its exit status, as a
/// shell would give it.
pub fn guard(mut executor: Command) -> io::Result<u8> {
    take_charge()?;
    // Under another name, it survives `pkill -9 hqt` long enough to clean up.
    prctl::set_name(c"hq-guardian")?;
    let awaited: SigSet = SIGNALS.into_iter().chain([Signal::SIGCHLD]).collect();
    awaited.thread_block()?;
    let signals = SignalFd::with_flags(&awaited, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;

    let (from_executor, executors_end) = UnixDatagram::pair()?;
    executor.stdout(OwnedFd::from(executors_end));
    inheritance::detach_until_parent_dies(&mut executor);
    let mut executor = executor.spawn()?;
    let pid = pid_of(&executor);
    tracing::debug!(%pid, "started the executor");

    let status = wait_for(&mut executor, &signals)?;
    tracing::debug!(%status, "the executor has ended");
    match sweep::kill_descendants(Some(pid)) {
        Ok(()) => match receive_descriptors(from_executor.as_fd(), MsgFlags::MSG_DONTWAIT) {
            Ok(connections) => {
                for connection in connections {
                    hang_up(&Socket::from(connection));
                }
            }
            Err(error) => tracing::debug!(%error, "the executor shared no connection"),
        },
        Err(survivors) => tracing::warn!("the executor has ended, but {survivors}"),
    }

    let Some(signal) = status.signal() else {
        return Ok(status.code().map_or(u8::MAX, |code| code as u8));
    };
    scratch::remove_all_of(pid);
    mpi_session::release(pid);
    Ok(128 + signal as u8)
}

/// Passes signals on until the executor ends. No orphan falls to the supervisor before that.
fn wait_for(executor: &mut Child, signals: &SignalFd) -> io::Result<ExitStatus> {
    let pid = pid_of(executor);
    loop {
        if let Some(status) = executor.try_wait()? {
            return Ok(status);
        }
        let mut sources = [PollFd::new(signals.as_fd(), PollFlags::POLLIN)];
        let has_timed_out = poll(&mut sources, LOOK_INTERVAL_MILLIS) == Ok(0);
        if has_timed_out && let Some(status) = status_if_stuck_in_exit(pid) {
            return Ok(status);
        }

        while let Some(received) = signals.read_signal()? {
            let signal = Signal::try_from(received.ssi_signo.cast_signed())?;
            if matches!(signal, Signal::SIGUSR1 | Signal::SIGUSR2) {
                std::thread::sleep(RELAY_DELAY);
            }
            if signal != Signal::SIGCHLD {
                tracing::debug!(%signal, "passing a signal on to the executor");
                kill(pid, signal)?;
            }
        }
    }
}

fn pid_of(child: &Child) -> Pid {
    Pid::from_raw(child.id().cast_signed())
}

/// A process cannot be waited for while one of its threads hangs in a filesystem. But its main
/// thread is a zombie by then, and shows the status.
fn status_if_stuck_in_exit(pid: Pid) -> Option<ExitStatus> {
    let stat = Process::new(pid.as_raw()).ok()?.stat().ok()?;
    if stat.state != 'Z' || stat.num_threads <= 1 {
        return None;
    }
    stat.exit_code.map(ExitStatus::from_raw)
}

/// The executor's side: gives the supervisor a hold on the connection.
///
/// The executor's standard output is a socket to its supervisor, and is used for this alone. The
/// descriptor stays open while it waits in that socket, so the supervisor reads it only at the end.
pub fn share_connection(connection: &Socket) -> io::Result<()> {
    connection.set_linger(Some(Duration::ZERO))?;
    let descriptors = [connection.as_raw_fd()];
    sendmsg::<()>(
        io::stdout().as_raw_fd(),
        &[IoSlice::new(b"c")],
        &[ControlMessage::ScmRights(&descriptors)],
        MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL,
        None,
    )?;
    // Whatever a library prints must not fill that socket.
    Ok(nix::unistd::dup2_stdout(io::stderr())?)
}

/// Ends the connection in an orderly way, which tells the coordinator that no task process is left.
pub fn hang_up(connection: &Socket) {
    if let Err(error) = shut_down_and_drain(connection) {
        tracing::debug!(%error, "the connection did not end in an orderly way, or had ended before");
    }
}

/// Closing a socket with unread heartbeats in it would reset it, and lose the last messages.
fn shut_down_and_drain(mut connection: &Socket) -> io::Result<()> {
    connection.set_linger(None)?;
    connection.shutdown(Shutdown::Write)?;
    connection.set_read_timeout(Some(HANG_UP_TIMEOUT))?;
    let began = Instant::now();
    let mut unread = [0; 4096];
    while connection.read(&mut unread)? > 0 {
        if began.elapsed() >= HANG_UP_TIMEOUT {
            return Err(io::ErrorKind::TimedOut.into());
        }
    }
    Ok(())
}
