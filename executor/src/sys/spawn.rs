//! Starts a process without copying this one.
//!
//! This is what `posix_spawn` does, `clone(CLONE_VM | CLONE_VFORK)` and `execve`, with the steps
//! that it lacks: a pidfd from the same call, the user's own descriptor limit, a parent-death
//! signal and an out-of-memory score.
//!
//! Until `execve` the child runs in this process's memory, where a signal handler could corrupt
//! anything, and libraries such as a GPU driver may install handlers at any time. So, as in glibc,
//! all signals are blocked around `clone`, and every handler is reset before the child unblocks them.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::clone::{Stack, vfork_without_handlers};
use super::inheritance::{Bequest, OpenFilesLimit, restore_default_actions, swap_signal_mask};
use super::waiter::{Waiter, wait_for_exit};

/// When memory runs out, the kernel is to kill a task and not the executor.
pub const OOM_SCORE: &CStr = c"800";
const FIRST_UNUSED: c_int = 20;

pub struct Request<'a> {
    pub program: &'a CStr,
    pub arguments: &'a [&'a CStr],
    pub environment: &'a [&'a CStr],
    pub directory: &'a CStr,
    /// Input, output and error. None may be a descriptor below 3.
    pub streams: [BorrowedFd<'a>; 3],
    /// Further descriptors, each with the number that it gets, which must be below [`FIRST_UNUSED`].
    pub extras: [Option<(BorrowedFd<'a>, c_int)>; 3],
    /// Made in their order, in `directory`.
    pub redirections: &'a [Redirection],
    pub open_files: OpenFilesLimit,
    /// The child reads this, and gives up if it is set. So whoever sets it and then kills every
    /// child knows that no program can start afterwards.
    pub is_called_off: &'a AtomicBool,
    pub exit_watch: ExitWatch,
    pub sets_oom_score: bool,
    pub bequest: Option<&'a Bequest>,
}

#[derive(Debug, PartialEq)]
pub enum Redirection {
    /// Opens the file with these flags, as the descriptor with this number.
    Open(CString, OFlag, c_int),
    /// Makes the second descriptor a copy of the first.
    Duplicate(c_int, c_int),
}

/// How a child's exit is noticed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitWatch {
    Pidfd,
    /// For the kernels of RHEL 8 that have no pidfd, or one that is always readable.
    Thread,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpawnError {
    Create(Errno),
    EnterDirectory(Errno),
    Redirect(Errno),
    Execute(Errno),
    CalledOff,
}

/// A running process that leads a process group of its own.
pub struct Child {
    pub pid: Pid,
    /// Readable once the process has exited.
    pub exited: OwnedFd,
}

/// Starts one process after another, on the same stack.
#[derive(Default)]
pub struct Spawner {
    stack: Option<Stack>,
    waiter: Option<Waiter>,
}

/// What the parent prepares for the child, and where the child leaves its error.
struct Handover<'a> {
    request: &'a Request<'a>,
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    parent: Pid,
    has_parents_handlers: bool,
    error: Option<SpawnError>,
}

fn null_terminated(strings: &[&CStr]) -> Vec<*const c_char> {
    strings
        .iter()
        .map(|string| string.as_ptr())
        .chain([std::ptr::null()])
        .collect()
}

impl Spawner {
    /// The child is killed if the calling thread ends first. It may inherit an ignored signal, so
    /// this process must have called [`restore_default_actions`] at its start.
    pub fn spawn(&mut self, request: &Request<'_>) -> Result<Child, SpawnError> {
        let stack = match &mut self.stack {
            Some(stack) => stack,
            none => none.insert(Stack::map().map_err(SpawnError::Create)?),
        };
        let mut handover = Handover {
            request,
            arguments: null_terminated(request.arguments),
            environment: null_terminated(request.environment),
            parent: Pid::this(),
            has_parents_handlers: false,
            error: None,
        };
        let mut pidfd: c_int = -1;
        let mut stand_in = None;
        if request.exit_watch == ExitWatch::Thread {
            let waiter = match &mut self.waiter {
                Some(waiter) => waiter,
                none => none.insert(Waiter::start().map_err(SpawnError::Create)?),
            };
            stand_in = Some(waiter.prepare().map_err(SpawnError::Create)?);
        }

        let callers_mask = swap_signal_mask(u64::MAX);
        let cloned = vfork(stack, &mut handover, &mut pidfd);
        swap_signal_mask(callers_mask);

        let pid = Pid::from_raw(cloned.map_err(SpawnError::Create)?);
        let exited = match stand_in {
            Some(stand_in) if handover.error.is_none() => Some(stand_in.watch(pid)),
            Some(_) => None,
            // SAFETY: if the kernel stored a descriptor, it is new and nothing else owns it.
            None => (pidfd >= 0).then(|| unsafe { OwnedFd::from_raw_fd(pidfd) }),
        };
        let error = match (handover.error, exited) {
            (None, Some(exited)) => return Ok(Child { pid, exited }),
            (Some(error), _) => error,
            (None, None) => SpawnError::Create(Errno::ENOSYS),
        };
        if let Err(error) = kill(pid, Signal::SIGKILL)
            .map_err(io::Error::from)
            .and(reap(pid))
        {
            tracing::debug!(%pid, %error, "cannot reap a child that failed to start");
        }
        Err(error)
    }
}

/// Returns the child's pid once that has executed its program or exited. All signals must be blocked.
///
/// The kernel resets the handlers if it can: the child's 64 calls are a thirtieth of a tiny task.
fn vfork(stack: &Stack, handover: &mut Handover<'_>, pidfd: &mut c_int) -> Result<c_int, Errno> {
    let mut flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    if handover.request.exit_watch == ExitWatch::Pidfd {
        flags |= libc::CLONE_PIDFD;
        let argument = std::ptr::from_mut(handover).cast();
        // SAFETY: as below.
        if let Some(pid) = unsafe { vfork_without_handlers(stack, child_main, argument, pidfd) } {
            return Ok(pid);
        }
    }
    handover.has_parents_handlers = true;
    let argument = std::ptr::from_mut(handover).cast();
    // SAFETY: CLONE_VFORK suspends this thread until the child has exec'd or exited, so the child is
    // the only user of `handover` and of the stack, whose top is page-aligned. With all signals
    // blocked, no handler runs in the child.
    Errno::result(unsafe {
        libc::clone(
            child_main,
            stack.top(),
            flags,
            argument,
            std::ptr::from_mut(pidfd),
        )
    })
}

/// Tries a pidfd on a child that does nothing: it must be readable after the child's end, and only then.
pub fn find_exit_watch() -> Result<ExitWatch, Errno> {
    let stack = Stack::map()?;
    let mut pidfd: c_int = -1;
    let mut parent = Pid::this();
    let flags = libc::CLONE_VM | libc::CLONE_PIDFD | libc::SIGCHLD;

    let callers_mask = swap_signal_mask(u64::MAX);
    // SAFETY: the child only reads `parent` and sleeps, with all signals blocked. It is dead before
    // the stack and `parent` go.
    let cloned = Errno::result(unsafe {
        libc::clone(
            sleep_until_killed,
            stack.top(),
            flags,
            (&raw mut parent).cast(),
            &raw mut pidfd,
        )
    });
    swap_signal_mask(callers_mask);
    let pid = match cloned {
        Err(Errno::EINVAL | Errno::ENOSYS) => return Ok(ExitWatch::Thread),
        cloned => Pid::from_raw(cloned?),
    };

    // SAFETY: if the kernel stored a descriptor, it is new and nothing else owns it. A kernel that
    // does not know the flag ignores it.
    let pidfd = (pidfd >= 0).then(|| unsafe { OwnedFd::from_raw_fd(pidfd) });
    let is_readable = || {
        pidfd.as_ref().is_some_and(|pidfd| {
            let mut sources = [PollFd::new(pidfd.as_fd(), PollFlags::POLLIN)];
            poll(&mut sources, PollTimeout::ZERO) == Ok(1)
        })
    };
    let was_readable_early = is_readable();
    // It is our own child, and has not been reaped.
    let _ = kill(pid, Signal::SIGKILL);
    wait_for_exit(pid);
    let works = !was_readable_early && is_readable();
    let _ = reap(pid);
    Ok(if works {
        ExitWatch::Pidfd
    } else {
        ExitWatch::Thread
    })
}

extern "C" fn sleep_until_killed(parent: *mut c_void) -> c_int {
    // SAFETY: `find_exit_watch` passes a `Pid` that outlives this child. These plain system calls
    // touch none of the memory that it shares with its parent.
    unsafe {
        libc::syscall(
            libc::SYS_prctl,
            libc::PR_SET_PDEATHSIG,
            libc::SIGKILL,
            0,
            0,
            0,
        );
        while libc::getppid() == (*parent.cast::<Pid>()).as_raw() {
            libc::syscall(libc::SYS_ppoll, 0usize, 0usize, 0usize, 0usize, 0usize);
        }
    }
    0
}

extern "C" fn child_main(handover: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes its own `Handover`, and does not run until this child is done with it.
    let handover = unsafe { &mut *handover.cast::<Handover<'_>>() };
    handover.error = Some(execute(handover));
    127
}

/// Runs in the child, and returns only on failure. It must not allocate, lock or unwind.
fn execute(handover: &Handover<'_>) -> SpawnError {
    let request = handover.request;
    let open_files = libc::rlimit {
        rlim_cur: request.open_files.soft,
        rlim_max: request.open_files.hard,
    };
    if handover.has_parents_handlers {
        restore_default_actions();
    }
    // SAFETY: these are async-signal-safe calls on descriptors, C strings and null-terminated
    // arrays that outlive them.
    unsafe {
        // An ignored signal stays ignored, and libraries tend to ignore this one.
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        // A parent that died before the request was made sends no signal.
        let is_orphan = libc::getppid() != handover.parent.as_raw();
        if is_orphan || request.is_called_off.load(Ordering::SeqCst) {
            return SpawnError::CalledOff;
        }

        if libc::setpgid(0, 0) != 0 {
            return SpawnError::Create(Errno::last());
        }
        for (target, stream) in (0..).zip(request.streams) {
            if libc::dup2(stream.as_raw_fd(), target) < 0 {
                return SpawnError::Create(Errno::last());
            }
        }
        if let Err(cause) = place_extras(request) {
            return SpawnError::Create(cause);
        }
        if libc::chdir(request.directory.as_ptr()) != 0 {
            return SpawnError::EnterDirectory(Errno::last());
        }
        if let Err(cause) = request.redirections.iter().try_for_each(redirect) {
            return SpawnError::Redirect(cause);
        }

        // A task can run without either of these.
        if request.sets_oom_score {
            let score_file = c"/proc/self/oom_score_adj";
            let score = libc::open(score_file.as_ptr(), libc::O_WRONLY | libc::O_CLOEXEC);
            libc::write(score, OOM_SCORE.as_ptr().cast(), OOM_SCORE.count_bytes());
        }
        libc::setrlimit(libc::RLIMIT_NOFILE, &raw const open_files);

        if let Some(bequest) = request.bequest {
            bequest.take_up();
        }
        swap_signal_mask(0);
        libc::execve(
            request.program.as_ptr(),
            handover.arguments.as_ptr(),
            handover.environment.as_ptr(),
        );
    }
    SpawnError::Execute(Errno::last())
}

/// Runs in the child. One descriptor may have the number that another is to get, so all move aside
/// first.
fn place_extras(request: &Request<'_>) -> Result<(), Errno> {
    let aside = request.extras.map(|extra| {
        let (source, target) = extra?;
        // SAFETY: this is async-signal-safe, and makes a descriptor in the child's own table.
        let copy = unsafe { libc::fcntl(source.as_raw_fd(), libc::F_DUPFD_CLOEXEC, FIRST_UNUSED) };
        Some((Errno::result(copy), target))
    });
    for (copy, target) in aside.into_iter().flatten() {
        // SAFETY: as above.
        Errno::result(unsafe { libc::dup2(copy?, target) })?;
    }
    Ok(())
}

/// Runs in the child, whose first three descriptors are open.
fn redirect(redirection: &Redirection) -> Result<(), Errno> {
    // SAFETY: these are async-signal-safe calls on a C string and the child's own descriptors.
    unsafe {
        let (source, target) = match redirection {
            Redirection::Open(path, flags, target) => {
                let opened = libc::open(path.as_ptr(), flags.bits() | libc::O_CLOEXEC, 0o666);
                (Errno::result(opened)?, *target)
            }
            Redirection::Duplicate(source, target) => (*source, *target),
        };
        Errno::result(libc::dup2(source, target)).map(drop)
    }
}

/// What a shell calls a signal, such as "Segmentation fault".
pub fn describe_signal(number: c_int) -> String {
    // SAFETY: glibc returns a string that is static or this thread's own, and it is copied at once.
    let text = unsafe { CStr::from_ptr(libc::strsignal(number)) };
    text.to_string_lossy().into_owned()
}

/// How a child ended, and what it and its own children used.
pub struct Reaped {
    pub wait_status: c_int,
    pub usage: libc::rusage,
}

impl Reaped {
    pub fn cpu_micros(&self) -> u64 {
        let micros = |time: libc::timeval| {
            time.tv_sec.unsigned_abs() * 1_000_000 + time.tv_usec.unsigned_abs()
        };
        micros(self.usage.ru_utime) + micros(self.usage.ru_stime)
    }
}

/// Waits for a child to end.
pub fn reap(pid: Pid) -> io::Result<Reaped> {
    let mut wait_status = 0;
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: both pointers are valid for writing, and all zeros is a valid `rusage`.
    unsafe {
        while libc::wait4(pid.as_raw(), &raw mut wait_status, 0, usage.as_mut_ptr()) < 0 {
            if Errno::last() != Errno::EINTR {
                return Err(io::Error::last_os_error());
            }
        }
        let usage = usage.assume_init();
        Ok(Reaped { wait_status, usage })
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::sync::atomic::AtomicI32;

    use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, sigaction};
    use nix::unistd::gettid;

    use super::*;
    use crate::sys::inheritance::raise_open_files;

    fn spawn_true(is_called_off: &AtomicBool, exit_watch: ExitWatch) -> Result<Child, SpawnError> {
        let null = File::open("/dev/null").unwrap();
        Spawner::default().spawn(&Request {
            program: c"/bin/true",
            arguments: &[c"true"],
            environment: &[],
            directory: c"/",
            streams: [null.as_fd(); 3],
            extras: [None; 3],
            redirections: &[],
            open_files: raise_open_files().unwrap(),
            is_called_off,
            exit_watch,
            sets_oom_score: true,
            bequest: None,
        })
    }

    #[test]
    fn a_start_that_is_called_off_runs_no_program() {
        let started = spawn_true(&AtomicBool::new(true), ExitWatch::Pidfd);
        assert_eq!(started.err(), Some(SpawnError::CalledOff));
    }

    /// The last process in which the handler ran.
    static HANDLED_IN: AtomicI32 = AtomicI32::new(0);

    extern "C" fn note_process(_signal: c_int) {
        HANDLED_IN.store(Pid::this().as_raw(), Ordering::SeqCst);
    }

    /// WINCH is ignored by default, so it harms no child that has reset its handlers.
    #[test]
    fn a_handler_of_this_process_never_runs_in_a_child() {
        let handler = SigHandler::Handler(note_process);
        let action = SigAction::new(handler, SaFlags::SA_RESTART, SigSet::empty());
        // SAFETY: the handler makes one async-signal-safe call and one atomic store.
        unsafe { sigaction(Signal::SIGWINCH, &action) }.unwrap();
        let children = format!("/proc/self/task/{}/children", gettid());
        let mask_before = SigSet::thread_get_mask().unwrap();

        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Ordering::SeqCst) {
                    let listed = std::fs::read_to_string(&children).unwrap();
                    for pid in listed.split_whitespace() {
                        // It may have been reaped by now.
                        let _ = kill(Pid::from_raw(pid.parse().unwrap()), Signal::SIGWINCH);
                    }
                }
            });
            for exit_watch in [ExitWatch::Pidfd, ExitWatch::Thread].repeat(300) {
                let child = spawn_true(&AtomicBool::new(false), exit_watch).unwrap();
                reap(child.pid).unwrap();
            }
            is_done.store(true, Ordering::SeqCst);
        });
        assert_eq!(HANDLED_IN.load(Ordering::SeqCst), 0);
        assert_eq!(SigSet::thread_get_mask().unwrap(), mask_before);
    }
}
