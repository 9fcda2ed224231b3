//! Follows a rank, or the launcher of ranks, until it ends. Its output is its caller's business.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use hqt_core::task::Failure;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::control::{Control, Termination};
use super::start::failure_in;
use crate::srun::line::Line;
use crate::srun::messages::Event;
use crate::sys::spawn::{Child, reap};

/// How often one that is being ended is looked at.
const LOOK_INTERVAL: Duration = Duration::from_millis(10);

pub struct MemberEnd {
    pub failure: Option<Failure>,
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

/// `hear` is given what the caller says meanwhile, and `None` when it has gone.
pub fn until_exit(
    child: &Child,
    control: &Control,
    caller: &mut Line,
    mut hear: impl FnMut(Option<Event>),
) -> io::Result<MemberEnd> {
    control.attach(child.pid);
    let mut has_caller = true;
    loop {
        let mut sources = vec![PollFd::new(child.exited.as_fd(), PollFlags::POLLIN)];
        if has_caller {
            sources.push(PollFd::new(caller.as_fd(), PollFlags::POLLIN));
        }
        // An interrupted wait reports no events.
        let _ = poll(&mut sources, PollTimeout::NONE);
        let is_ready = |index: usize| sources.get(index).and_then(PollFd::any) == Some(true);
        if is_ready(0) {
            break;
        }
        if is_ready(1) {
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
    }
    control.detach();
    let reaped = reap(child.pid)?;
    Ok(MemberEnd {
        failure: failure_in(reaped.wait_status),
        termination,
        cpu_micros: reaped.cpu_micros(),
        max_rss_kib: control.max_rss_kib(&reaped),
    })
}
