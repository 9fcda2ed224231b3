//! `hqt join`, which is also what `--hq-join` becomes, and what each job of `--allocations` runs.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::time::Duration;

use hqt_core::api::request::Request;
use hqt_core::paths::path_bytes;
use hqt_core::rundir::epoch;
use hqt_core::rundir::layout::RunDir;
use hqt_core::rundir::status::read_summary;
use hqt_executor::process::supervisor;
use hqt_slurm_syntax::Command;

use super::error::{CliError, Exit, STOPPED, trying, usage};
use super::slurm_args::{SlurmArgs, is_in_allocation, print_job_id, program, shape_step};
use super::task_args::RunArg;
use crate::runtime::reach::{ReachError, Route, reach};
use crate::slurm::commands as slurm;
use crate::slurm::liveness;
use crate::slurm::options::SlurmOptions;
use crate::slurm::orphan::OwnJob;
use crate::slurm::sbatch::{Job, Submission};
use crate::slurm::step::{ExecutorArgs, makes_allocation, ourselves, srun};
use crate::slurm::variables::InputVariables;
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
    /// This is the script of the job that --batch has queued
    #[arg(long, hide = true)]
    queued: bool,
    #[command(flatten)]
    slurm: SlurmArgs,
}

pub fn main(arguments: &Arguments) -> Exit {
    let run = arguments.run.find()?;
    let options = arguments.slurm.options(if arguments.batch {
        Command::Sbatch
    } else {
        Command::Srun
    })?;
    let is_our_script = arguments.queued || arguments.epoch.is_some();
    // No site setting bears on a join, but a user is told of a wrong one.
    if !is_our_script {
        arguments.slurm.site()?;
    }
    if let Some(submitter) = arguments.epoch
        && epoch::current(&run.path).is_ok_and(|current| current != submitter)
    {
        return usage("the coordinator that submitted this job is gone, so there is nothing to do");
    }
    if arguments.batch {
        return queue_job(&run, &options);
    }

    let address = coordinators_address(&run)?;
    let launch = arguments.epoch.map(|_| POOL_LAUNCH);
    let mut executor_args = ExecutorArgs {
        host: address.map(|address| address.ip().to_string()),
        port: address.map(|address| address.port()),
        ..ExecutorArgs::to(&run.path, launch)
    };
    tell(format_args!("joining {}", run.path.display()));
    let uses_slurm = arguments.slurm.is_given() || (is_in_allocation() && !arguments.local);
    if uses_slurm {
        if is_our_script || makes_allocation(&options) {
            let port = answer_nodes().map_err(trying("open a port for the job's nodes"))?;
            executor_args.launcher_port = Some(port);
            executor_args.own_job = Some(OwnJob::Joined);
        }
        join_as_step(options, executor_args)
    } else {
        supervisor::guard(ourselves("executor", &executor_args))
            .map_err(trying("start the executor"))
    }
}

/// Queues a batch job that runs `hqt join`.
fn queue_job(run: &RunDir, options: &SlurmOptions) -> Exit {
    let state = read_summary(run, liveness::has_job)?.state;
    if state.has_ended() {
        return Err(ReachError::NotLive(state).into());
    }
    let job = Job {
        program: &program()?,
        arguments: vec!["join".into(), path_bytes(&run.path), "--queued".into()],
        defaults: Vec::new(),
        options,
        variables: &InputVariables::of_this_process(Command::Sbatch),
    };
    print_job_id(&job.submit(&mut Submission::new())?, options)?;
    Ok(0)
}

/// An address at which the coordinator has just answered.
fn coordinators_address(run: &RunDir) -> Result<Option<SocketAddr>, CliError> {
    let mut reached = reach(run, Route::Network)?;
    reached.client.ask(Request::Ping)?;
    Ok(reached.address)
}

/// Opens a port for the life of this process, by which a node that is done can tell that someone
/// is left to end the job. Nothing is read or written on its connections.
fn answer_nodes() -> io::Result<u16> {
    let mut addresses = Vec::new();
    for port in slurm::port_range().unwrap_or(0..=0) {
        addresses.push(SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)));
        addresses.push(SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)));
    }
    let listener = TcpListener::bind(addresses.as_slice())?;
    let port = listener.local_addr()?.port();
    std::thread::Builder::new()
        .name("launcher-port".into())
        .spawn(move || {
            for call in listener.incoming() {
                if let Err(error) = call {
                    tracing::debug!(%error, "cannot take a node's call");
                    std::thread::sleep(Duration::from_secs(1));
                }
            }
        })?;
    Ok(port)
}

fn join_as_step(mut options: SlurmOptions, executor_args: ExecutorArgs) -> Exit {
    let shape = shape_step(&mut options);
    let mut srun = srun(&program()?, &options, shape, executor_args);
    let status = srun.status().map_err(trying("run srun"))?;
    tracing::debug!(%status, "srun ended");
    Ok(status.code().map_or(STOPPED, |code| code as u8))
}
