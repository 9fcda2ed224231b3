//! Follows a rank, or the launcher of ranks, until it ends. Its output is its caller's business.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use hqt_core::task::Failure;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::control::{Control, Termination};
use super::relay::Relay;
use super::start::failure_in;
use crate::srun::line::Line;
use crate::srun::messages::Event;
use crate::sys::spawn::{Child, reap};

/// How often one that is being ended is looked at.
const LOOK_INTERVAL: Duration = Duration::from_millis(10);

pub struct MemberEnd {
    pub failure: Option<Failure>,
    /// The status that it has given to `MPI_Abort`.
    pub abort: Option<i32>,
    pub termination: Option<Termination>,
    pub cpu_micros: u64,
    pub max_rss_kib: u64,
}

impl MemberEnd {
    /// As a shell would give it.
    pub fn status(&self) -> i32 {
        match self.failure {
            None => 0,
            Some(Failure::Exit(status)) => status,
            Some(Failure::Signal(signal)) => 128 + signal,
            Some(_) => 1,
        }
    }
}

/// Says which of the `sources` can be read. If a signal interrupts the wait, that is none.
fn wait_for_input<const N: usize>(sources: [Option<BorrowedFd<'_>>; N]) -> [bool; N] {
    let open = sources.iter().flatten();
    let mut polled = Vec::from_iter(open.map(|&it| PollFd::new(it, PollFlags::POLLIN)));
    let _ = poll(&mut polled, PollTimeout::NONE);
    let mut answers = polled.iter().map(PollFd::any);
    sources.map(|source| source.is_some() && answers.next() == Some(Some(true)))
}

fn pass_on(relays: &mut [Option<Relay>; 2]) {
    for relay in relays.iter_mut().flatten() {
        relay.pass_on();
    }
}

/// `hear` is given what the caller says meanwhile, and `None` when it has gone.
pub fn until_exit(
    child: &Child,
    control: &Control,
    caller: &mut Line,
    mut relays: [Option<Relay>; 2],
    mut hear: impl FnMut(Option<Event>),
) -> io::Result<MemberEnd> {
    control.attach(child.pid);
    let mut has_caller = true;

    loop {
        let [has_exited, has_spoken, has_output, has_errors] = wait_for_input([
            Some(child.exited.as_fd()),
            has_caller.then(|| caller.as_fd()),
            relays[0].as_ref().and_then(Relay::source),
            relays[1].as_ref().and_then(Relay::source),
        ]);
        if has_output || has_errors {
            pass_on(&mut relays);
        }
        if has_exited {
            break;
        }
        if has_spoken {
            let event = caller.receive().ok();
            has_caller = event.is_some();
            hear(event);
        }
    }

    // A wrapper script dies of TERM at once, but the program under it is owed the grace period too.
    let termination = control.termination();
    while !control.is_gone()
        && termination
            .as_ref()
            .is_some_and(|it| it.grace_left().is_some())
    {
        std::thread::sleep(LOOK_INTERVAL);
        pass_on(&mut relays);
    }
    control.detach();
    let reaped = reap(child.pid)?;
    Ok(MemberEnd {
        failure: failure_in(reaped.wait_status),
        abort: relays[1].as_ref().and_then(Relay::abort_status),
        termination,
        cpu_micros: reaped.cpu_micros(),
        max_rss_kib: control.max_rss_kib(&reaped),
    })
}
