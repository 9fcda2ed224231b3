//! Has the node's executor run programs, and waits for them.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use bstr::BString;
use hqt_core::paths::path_bytes;
use hqt_executor::srun::line::Line;
use hqt_executor::srun::messages::{Event, Program, Refusal};
use hqt_executor::sys::inheritance::Bequest;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;

use super::error::SrunError;

/// What `--warn`, Slurm or a user may send to have a program save its state or end.
const PASSED_ON: [Signal; 9] = [
    Signal::SIGTERM,
    Signal::SIGINT,
    Signal::SIGHUP,
    Signal::SIGQUIT,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGXCPU,
    Signal::SIGURG,
];

/// From now on the signals wait to be passed on.
pub fn take_signals() -> io::Result<SignalFd> {
    let signals: SigSet = PASSED_ON.into_iter().collect();
    signals.thread_block()?;
    Ok(SignalFd::new(&signals)?)
}

/// `words`, to be run as a child of this process would be, but with these `variables`.
pub fn program(
    words: Vec<BString>,
    variables: impl Iterator<Item = (OsString, OsString)>,
) -> io::Result<Program> {
    let entry = |(name, value): (OsString, OsString)| {
        [name.as_bytes(), b"=", value.as_bytes()].concat().into()
    };
    Ok(Program {
        words,
        environment: variables.map(entry).collect(),
        directory: path_bytes(&std::env::current_dir()?),
        bequest: Bequest::of_this_process(),
    })
}

/// Passes `signals` on until the program on each of `lines` has ended. The first to fail gives the exit
/// status.
pub fn wait(
    mut lines: Vec<&mut Line>,
    signals: &SignalFd,
    failure_ends_others: bool,
) -> Result<u8, SrunError> {
    let mut outcome = Ok(0);
    while !lines.is_empty() {
        let descriptors = lines
            .iter()
            .map(|line| line.as_fd())
            .chain([signals.as_fd()]);
        let mut sources: Vec<PollFd<'_>> = descriptors
            .map(|it| PollFd::new(it, PollFlags::POLLIN))
            .collect();
        // An interrupted wait reports no events.
        let _ = poll(&mut sources, PollTimeout::NONE);
        let Some(index) = sources.iter().position(|it| it.any() == Some(true)) else {
            continue;
        };

        let mut signal = None;
        if index == lines.len() {
            signal = signals
                .read_signal()
                .map_err(io::Error::from)?
                .map(|it| it.ssi_signo.cast_signed());
        } else {
            let answer: Result<i32, Refusal> = lines.remove(index).receive()?;
            if matches!(outcome, Ok(0)) && !matches!(answer, Ok(0)) {
                outcome = answer;
                signal = failure_ends_others.then_some(Signal::SIGTERM as i32);
            }
        }
        if let Some(signal) = signal {
            for line in &mut lines {
                // Its program may have just ended.
                let _ = line.send(&Event::Signal(signal));
            }
        }
    }
    Ok(u8::try_from(outcome?).unwrap_or(u8::MAX))
}
