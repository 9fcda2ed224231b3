//! How many tasks the user's resource limits let run at once.

use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::getuid;
use procfs::process::all_processes;

use crate::sys::spawn::ExitWatch;

/// Two pipes with both their ends, and a pidfd.
const DESCRIPTORS_PER_TASK: u64 = 5;
const DESCRIPTORS_FOR_EXECUTOR: u64 = 48;
/// `ulimit -u` counts threads too. A task takes its slot, a shell and a pipeline of two programs.
const PROCESSES_PER_TASK: u64 = 4;
const THREADS_FOR_EXECUTOR: u64 = 7;
/// Under a higher limit, it is not worth reading all of `/proc` to count the user's processes.
const AMPLE_PROCESSES: u64 = 16_384;

fn tasks_within(spare: u64, per_task: u64) -> u32 {
    u32::try_from(spare / per_task).unwrap_or(u32::MAX).max(1)
}

/// Without a pidfd, a task takes one more thread and one more descriptor.
fn extra_for(exit_watch: ExitWatch) -> u64 {
    u64::from(exit_watch == ExitWatch::Thread)
}

pub fn tasks_within_open_files(limit: u64, exit_watch: ExitWatch) -> u32 {
    let spare = limit.saturating_sub(DESCRIPTORS_FOR_EXECUTOR);
    tasks_within(spare, DESCRIPTORS_PER_TASK + extra_for(exit_watch))
}

/// The user's limit on processes and threads, unless there is none.
pub fn process_limit() -> Option<u64> {
    let (soft, _hard) = getrlimit(Resource::RLIMIT_NPROC).ok()?;
    let applies = soft != libc::RLIM_INFINITY && !getuid().is_root();
    applies.then_some(soft)
}

/// The executor can wait for a process, but a task that cannot fork fails. So tasks are left room.
pub fn tasks_within_processes(limit: u64, exit_watch: ExitWatch) -> u32 {
    let in_use = if limit < AMPLE_PROCESSES {
        users_threads()
    } else {
        0
    };
    let spare = limit.saturating_sub(in_use + THREADS_FOR_EXECUTOR);
    tasks_within(spare, PROCESSES_PER_TASK + extra_for(exit_watch))
}

fn users_threads() -> u64 {
    let user = getuid().as_raw();
    let mut threads = 0;
    for process in all_processes().into_iter().flatten().flatten() {
        if process.uid().is_ok_and(|owner| owner == user)
            && let Ok(stat) = process.stat()
        {
            threads += stat.num_threads.unsigned_abs();
        }
    }
    threads
}
