//! The command lines that the plugin refuses, each with what to type instead.

use std::io::{self, Write};

use nix::errno::Errno;

/// `hqt`'s own exit status for a refusal.
const REFUSED: i32 = 2;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(
        "heterogeneous jobs are not supported. Start the run with one part, and add each other one with --hq-join=RUN"
    )]
    Heterogeneous,
    #[error(
        "--hq-* options would reach every srun in this allocation. Leave them out here, and then type: srun --hq-tasks=FILE"
    )]
    WithSalloc,
    #[error(
        "--hq-* options cannot go with a batch script or on its #SBATCH lines, where every srun in the job would inherit them. \
         Either put `srun --hq-tasks=FILE` in the script, or type: sbatch --hq-tasks=FILE. To run a command for each \
         line of FILE, say where the line goes: sbatch --hq-tasks=FILE COMMAND {{}}"
    )]
    WithBatchScript,
    #[error(
        "--hq-* options were inherited from the job. Type them after srun itself: srun --hq-tasks=FILE"
    )]
    Inherited,
    #[error("--hq-join takes no command and no other --hq-* option; the run has its own")]
    JoinWithMore,
    #[error("--hq-* options need --hq-tasks=FILE, or --hq-open, or --hq-for and a COMMAND")]
    NoTasks,
    #[error("--hq-chain queues further batch jobs, so use it with sbatch")]
    ChainWithSrun,
    #[error(
        "cannot run {program}: {}. Ask your administrator to install hqt, or to set hqt=PATH in plugstack.conf",
        .cause.desc()
    )]
    CannotRun { program: String, cause: Errno },
}

impl Refusal {
    /// Ends this srun or sbatch, since an optional plugin cannot stop a job by returning an error.
    pub fn exit(&self) -> ! {
        // Without a stderr, the status still tells.
        let _ = writeln!(io::stderr(), "hqt: {self}");
        std::process::exit(REFUSED)
    }
}
