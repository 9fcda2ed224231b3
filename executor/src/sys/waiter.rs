//! Stands in for a pidfd where the kernel has none that works: a thread waits for the child, and
//! then writes to a pipe.

use std::os::fd::OwnedFd;
use std::sync::mpsc::{SyncSender, sync_channel};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, pipe2, write};

const STACK_BYTES: usize = 64 << 10;

/// It waits for one child at a time. Its thread ends when it is dropped.
pub(super) struct Waiter(SyncSender<(Pid, OwnedFd)>);

/// All that can fail has been done, so a child that is started now will be watched.
pub(super) struct StandIn<'a> {
    waiter: &'a Waiter,
    reader: OwnedFd,
    writer: OwnedFd,
}

impl Waiter {
    pub fn start() -> Result<Self, Errno> {
        let (sender, children) = sync_channel::<(Pid, OwnedFd)>(1);
        let work = move || {
            for (pid, writer) in children {
                wait_for_exit(pid);
                // Closing it would not do: a child of another thread may hold a copy until `execve`.
                let _ = write(writer, b"x");
            }
        };
        let thread = std::thread::Builder::new().name("waiter".into());
        let started = thread.stack_size(STACK_BYTES).spawn(work);
        started.map(|_| Self(sender)).map_err(|_| Errno::EAGAIN)
    }

    pub fn prepare(&self) -> Result<StandIn<'_>, Errno> {
        let (reader, writer) = pipe2(OFlag::O_CLOEXEC)?;
        Ok(StandIn {
            waiter: self,
            reader,
            writer,
        })
    }
}

impl StandIn<'_> {
    /// Returns a descriptor for which `poll` has an event once the child has exited.
    pub fn watch(self, pid: Pid) -> OwnedFd {
        // The thread lives for as long as its sender.
        let _ = self.waiter.0.send((pid, self.writer));
        self.reader
    }
}

/// Leaves the child unreaped, so that its number stays its own.
pub(super) fn wait_for_exit(pid: Pid) {
    let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
    while waitid(Id::Pid(pid), flags) == Err(Errno::EINTR) {}
}
