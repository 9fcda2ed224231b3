//! Starts a process without copying this one.
//!
//! This is what `posix_spawn` does, `clone(CLONE_VM | CLONE_VFORK)` and `execve`, with the steps
//! that it lacks: a pidfd from the same call, the user's own descriptor limit, a parent-death
//! signal and an out-of-memory score. The caller must have no signal handlers installed, since the
//! child shares its memory until `execve`.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::unistd::Pid;

const STACK_WORDS: usize = 4096;

pub struct Request<'a> {
    pub program: &'a CStr,
    pub arguments: &'a [&'a CStr],
    pub environment: &'a [&'a CStr],
    pub directory: &'a CStr,
    /// Input, output and error. None may be a descriptor below 3.
    pub streams: [BorrowedFd<'a>; 3],
    /// The soft and hard limit on open files.
    pub open_files: (u64, u64),
}

/// The step at which a start failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Create,
    Enter,
    Execute,
}

/// A running process that leads a process group of its own.
pub struct Child {
    pub pid: Pid,
    /// Readable once the process has exited.
    pub exited: OwnedFd,
}

/// Owns the stack that a child runs on until it has called `execve`.
pub struct Spawner {
    stack: Box<[MaybeUninit<u128>]>,
}

struct Shared<'a> {
    request: &'a Request<'a>,
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    failure: Option<(Step, Errno)>,
}

fn null_terminated(strings: &[&CStr]) -> Vec<*const c_char> {
    strings
        .iter()
        .map(|string| string.as_ptr())
        .chain([std::ptr::null()])
        .collect()
}

impl Default for Spawner {
    fn default() -> Self {
        Self {
            stack: Box::new_uninit_slice(STACK_WORDS),
        }
    }
}

impl Spawner {
    /// The child is killed if the calling thread ends first.
    pub fn spawn(&mut self, request: &Request<'_>) -> Result<Child, (Step, Errno)> {
        let mut shared = Shared {
            request,
            arguments: null_terminated(request.arguments),
            environment: null_terminated(request.environment),
            failure: None,
        };
        let mut pidfd: c_int = -1;
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PIDFD | libc::SIGCHLD;
        let stack_top = self.stack.as_mut_ptr_range().end.cast();
        // SAFETY: CLONE_VFORK suspends this thread until the child has exec'd or exited, so the
        // child is the only user of `shared` and of the stack, whose top is 16-byte aligned.
        let pid = unsafe {
            libc::clone(
                child,
                stack_top,
                flags,
                (&raw mut shared).cast(),
                &raw mut pidfd,
            )
        };
        if pid < 0 {
            return Err((Step::Create, Errno::last()));
        }
        let pid = Pid::from_raw(pid);
        // SAFETY: if the kernel stored a descriptor, it is new and nothing else owns it.
        let exited = (pidfd >= 0).then(|| unsafe { OwnedFd::from_raw_fd(pidfd) });
        match (shared.failure, exited) {
            (None, Some(exited)) => Ok(Child { pid, exited }),
            // Kernels that know no pidfd ignore the flag.
            (failure, _) => {
                let _ = nix::sys::signal::kill(pid, nix::sys::signal::Signal::SIGKILL);
                let _ = reap(pid);
                Err(failure.unwrap_or((Step::Create, Errno::ENOSYS)))
            }
        }
    }
}

extern "C" fn child(shared: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes its own `Shared`, and does not run until this child is done with it.
    let shared = unsafe { &mut *shared.cast::<Shared<'_>>() };
    let step = become_task(shared);
    shared.failure = Some((step, Errno::last()));
    127
}

/// Returns only on failure. It must not allocate, lock or unwind.
fn become_task(shared: &Shared<'_>) -> Step {
    let request = shared.request;
    let limit = libc::rlimit {
        rlim_cur: request.open_files.0,
        rlim_max: request.open_files.1,
    };
    // SAFETY: these are async-signal-safe calls on descriptors, C strings and null-terminated
    // arrays that outlive them. All zeros is the empty signal set.
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        if libc::setpgid(0, 0) != 0 {
            return Step::Create;
        }
        for (target, stream) in (0..).zip(request.streams) {
            if libc::dup2(stream.as_raw_fd(), target) < 0 {
                return Step::Create;
            }
        }
        if libc::chdir(request.directory.as_ptr()) != 0 {
            return Step::Enter;
        }
        // When memory runs out, the kernel is to take a task and not the executor.
        let score = libc::open(
            c"/proc/self/oom_score_adj".as_ptr(),
            libc::O_WRONLY | libc::O_CLOEXEC,
        );
        libc::write(score, c"800".as_ptr().cast(), 3);
        libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit);
        let none: libc::sigset_t = std::mem::zeroed();
        libc::sigprocmask(libc::SIG_SETMASK, &raw const none, std::ptr::null_mut());
        libc::execve(
            request.program.as_ptr(),
            shared.arguments.as_ptr(),
            shared.environment.as_ptr(),
        );
    }
    Step::Execute
}

/// Waits for a child, and returns its wait status and what it and its own children used.
pub fn reap(pid: Pid) -> io::Result<(c_int, libc::rusage)> {
    let mut status = 0;
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: both pointers are valid for writing, and all zeros is a valid `rusage`.
    unsafe {
        while libc::wait4(pid.as_raw(), &raw mut status, 0, usage.as_mut_ptr()) < 0 {
            if Errno::last() != Errno::EINTR {
                return Err(io::Error::last_os_error());
            }
        }
        Ok((status, usage.assume_init()))
    }
}

/// Keeps the descriptors that this process inherited, other than the first three, from its children.
pub fn hide_inherited_descriptors() -> io::Result<()> {
    for entry in std::fs::read_dir("/proc/self/fd")? {
        if let Ok(descriptor @ 3..) = entry?.file_name().to_string_lossy().parse::<c_int>() {
            // SAFETY: setting this flag affects no use of the descriptor within this process.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}
