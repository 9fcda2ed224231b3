//! `hqt guardian`, the supervisor that srun or a coordinator starts on each node, and the
//! `hqt executor` under it.

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;

use hqt_core::protocol::channel::Key;
use hqt_core::protocol::connection::Connection;
use hqt_core::protocol::messages::ExecutorOrigin;
use hqt_core::rundir::layout::{RunDir, RunDirError};
use hqt_executor::node::{self, ExecutorError};
use hqt_executor::process::supervisor;
use hqt_executor::sys::exit::exit_now;

use super::error::{CliError, Exit, STOPPED};
use crate::logging;
use crate::slurm::login;
use crate::slurm::step::{ExecutorArgs, ourselves, stay_if_orphaned};
use crate::view::console::tell;

#[derive(Debug, thiserror::Error)]
enum NodeError {
    #[error("cannot start the executor: {0}")]
    Start(#[from] io::Error),
    #[error("cannot see {}. Put the run where every node can read and write, with --dir", .0.display())]
    RunNotVisible(PathBuf),
    #[error(transparent)]
    Key(#[from] RunDirError),
    #[error("tasks lack a login's environment, which --export asks for: {0}")]
    Login(io::Error),
    #[error("Slurm does not say where srun is")]
    NoAddress,
    #[error(transparent)]
    Executor(#[from] ExecutorError),
}

impl From<NodeError> for CliError {
    fn from(error: NodeError) -> Self {
        Self::OnNode(error.into())
    }
}

pub fn guard(executor_args: &ExecutorArgs) -> Exit {
    // Slurm starts as many ranks as the user's options say, and one on each node is enough.
    if executor_args.step && std::env::var("SLURM_LOCALID").is_ok_and(|rank| rank != "0") {
        return Ok(0);
    }
    let mut executor = ourselves("executor", executor_args);
    if executor_args.login
        && let Err(error) = login::fill_in(&mut executor)
    {
        tell(CliError::from(NodeError::Login(error)));
    }
    let status = supervisor::guard(executor).map_err(NodeError::Start)?;
    Ok(stay_if_orphaned(executor_args, status))
}

pub fn execute(executor_args: &ExecutorArgs) -> Exit {
    let status = match serve(executor_args) {
        Ok(status) => status,
        // The coordinator may have died during the start. After a refusal, no survivor would stay.
        Err(error @ NodeError::Executor(ExecutorError::Connection(_)))
            if executor_args.own_job.is_some() =>
        {
            tell(CliError::from(error));
            STOPPED
        }
        Err(error) => return Err(error.into()),
    };
    logging::flush();
    exit_now(status)
}

fn serve(executor_args: &ExecutorArgs) -> Result<u8, NodeError> {
    let run = RunDir::find(&executor_args.run).map_err(|error| {
        tracing::debug!(%error, "cannot open the run directory");
        NodeError::RunNotVisible(executor_args.run.clone())
    })?;
    let connection = connect(executor_args, &run.key()?)?;
    supervisor::take_charge()?;
    let origin = ExecutorOrigin {
        launch: executor_args.launch,
        shape: executor_args.shape(),
    };
    Ok(node::run(connection, origin)?)
}

fn connect(executor_args: &ExecutorArgs, key: &Key) -> Result<Connection, NodeError> {
    let Some(port) = executor_args.port else {
        let socket = io::stdin().as_fd().try_clone_to_owned()?;
        return Ok(node::connect_over(socket, key)?);
    };
    let host = match &executor_args.host {
        Some(host) => host.clone(),
        None => std::env::var("SLURM_LAUNCH_NODE_IPADDR").map_err(|_| NodeError::NoAddress)?,
    };
    Ok(node::connect(&host, port, key)?)
}
