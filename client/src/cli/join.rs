//! `hqt join`, which is also what `--hq-join` becomes, and what each job of `--allocations` runs.

use std::io::Write;

use hqt_core::paths::path_bytes;
use hqt_core::rundir::epoch;
use hqt_core::rundir::status::read_summary;
use hqt_executor::process::supervisor;

use super::error::{Exit, STOPPED, trying, usage};
use super::slurm_args::{SlurmArgs, is_in_allocation, program, step_shape};
use super::task_args::RunArg;
use crate::coordinator::request::{Reply, Request, reach};
use crate::slurm::liveness;
use crate::slurm::sbatch::Job;
use crate::slurm::step::{ExecutorArgs, ourselves, srun};
use crate::view::console::tell;

/// The launch number of a pool's allocations.
const POOL_LAUNCH: u32 = 1;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunArg,
    /// Add this machine alone, even inside a Slurm allocation
    #[arg(long, conflicts_with = "slurm", help_heading = "Where to run")]
    local: bool,
    /// Queue a batch job that joins, and return
    #[arg(long, conflicts_with = "local", help_heading = "Where to run")]
    batch: bool,
    /// Join only the coordinator of this epoch, which submitted the job
    #[arg(long, hide = true)]
    epoch: Option<u32>,
    #[command(flatten)]
    slurm: SlurmArgs,
}

pub fn main(arguments: &Arguments) -> Exit {
    let (run, options) = (arguments.run.find()?, arguments.slurm.options()?);
    arguments.slurm.site()?;
    if arguments
        .epoch
        .is_some_and(|epoch| epoch::current(&run.path).is_ok_and(|current| current != epoch))
    {
        return usage("the coordinator that submitted this job is gone, so there is nothing to do");
    }
    if arguments.batch {
        let state = read_summary(&run, liveness::has_job)?.state;
        if state.has_ended() {
            return Err(crate::coordinator::request::ReachError::NotLive(state).into());
        }
        let job = Job {
            program: &program()?,
            arguments: vec!["join".into(), path_bytes(&run.path)],
            defaults: Vec::new(),
            options: &options,
            is_successor: false,
        };
        writeln!(
            std::io::stdout(),
            "{}{}",
            if options.has("parsable") {
                ""
            } else {
                "Submitted batch job "
            },
            job.submit()?.0
        )?;
        return Ok(0);
    }

    let mut call = reach(&run, true)?;
    if let Reply::Refused(reason) = call
        .ask(&Request::Ping)
        .map_err(trying("talk to the run's coordinator"))?
    {
        return usage(reason);
    }
    let (host, port) = (
        call.address.map(|address| address.ip().to_string()),
        call.address.map(|address| address.port()),
    );
    drop(call);
    let executor_args = ExecutorArgs {
        host,
        port,
        ..ExecutorArgs::to(&run.path, arguments.epoch.map(|_| POOL_LAUNCH))
    };
    tell(format_args!("joining {}", run.path.display()));
    if !arguments.slurm.is_given() && (!is_in_allocation() || arguments.local) {
        return supervisor::guard(ourselves("executor", &executor_args))
            .map_err(trying("start the executor"));
    }
    let mut srun = srun(&program()?, &options, step_shape(&options), executor_args);
    Ok(srun
        .status()
        .map_err(trying("run srun"))?
        .code()
        .map_or(STOPPED, |status| status as u8))
}
