//! Tells whether slurmstepd may be in the middle of signalling the step.
//!
//! Some of Slurm's process trackers signal every process of a step, one after another. A task can
//! catch its TERM and exit with status 0 before the executor has had its own, and that is no
//! success. The daemon does not sleep between those signals. So if all its threads are seen asleep
//! after a task has ended, the executor already has any signal that reached the task.

use nix::unistd::getppid;
use procfs::process::Process;

pub struct StepDaemon {
    pid: i32,
}

impl StepDaemon {
    /// The nearest ancestor called slurmstepd, or else whatever started the supervisor.
    pub fn find() -> Option<Self> {
        let stat_of = |pid| Process::new(pid).and_then(|process| process.stat()).ok();
        let supervisors_parent = stat_of(getppid().as_raw())?.ppid;

        let mut ancestor = supervisors_parent;
        while ancestor > 1 {
            // With `hidepid`, root's processes cannot be seen.
            let stat = stat_of(ancestor)?;
            if stat.comm.starts_with("slurmstepd") {
                return Some(Self { pid: ancestor });
            }
            ancestor = stat.ppid;
        }
        let pid = supervisors_parent;
        (pid > 1).then_some(Self { pid })
    }

    /// Also false if it cannot be told.
    pub fn is_asleep(&self) -> bool {
        let Ok(mut threads) = Process::new(self.pid).and_then(|daemon| daemon.tasks()) else {
            return false;
        };
        threads.all(|thread| {
            let stat = thread.and_then(|thread| thread.stat());
            stat.is_ok_and(|stat| stat.state == 'S')
        })
    }
}
