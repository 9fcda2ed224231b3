//! What can befall a run, or be asked of it. Nodes are named by their number, as in `n2`.

use std::ops::Range;
use std::time::Duration;

use hqt_core::ids::{JobId, TaskId};
use hqt_core::storage::blockage::BlockageKind;
use nix::sys::signal::Signal;

use super::script::GroupScript;

#[derive(Clone, Debug)]
pub enum Trouble {
    // One node
    /// Every task fails there from now on.
    Broken(usize),
    Hang(usize, Duration),
    CutOff(usize, Duration),
    CannotWrite(usize, BlockageKind, Duration),
    /// Its executor and its tasks are killed.
    Killed(usize),
    /// These three take effect only before the node is ready.
    Unusable(usize),
    CannotStart(usize),
    SlowToProbe(usize, Duration),

    // The filesystem
    DiskStalls(Duration),
    DiskFull(Duration),
    QuotaAtMargin(Duration),
    SummaryUnwritable(Duration),

    // Slurm
    Suspend(JobId, Duration),
    Scancel(JobId),
    SlurmOutage(Duration),
    SrunKilled,

    // The coordinator
    CtrlZ(Duration),
    /// Nothing that it prints is read.
    TerminalStalls(Duration),
    ClockJumps(Duration),
    Signal(Signal),
    CoordinatorKilled,
    HostDies,
    /// From now on a second coordinator waits for the run, on the first one's host or on another.
    Rival {
        is_nearby: bool,
    },

    // Users
    Add(GroupScript),
    Cancel(Range<TaskId>),
    Drain,
    Close,
    /// `hqt join` on a machine without Slurm, and in a job.
    JoinMachine,
    JoinJob,
}
