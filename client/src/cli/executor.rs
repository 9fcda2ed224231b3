//! `hqt guardian`, which srun or a coordinator starts on each node, and the `hqt executor` under it.

use std::error::Error;
use std::io;
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::time::Duration;

use hqt_core::protocol::channel::Key;
use hqt_core::protocol::messages::Origin;
use hqt_core::rundir::layout::RunDir;
use hqt_executor::node::{self, Connection};
use hqt_executor::process::supervisor;

use super::error::{CliError, Exit};
use crate::slurm::step::{ExecutorArgs, ourselves, stay_if_orphaned};

/// Thousands of nodes connect at once, and the coordinator may drop some of them.
const CONNECT_TRIES: u32 = 4;

pub fn guard(executor_args: &ExecutorArgs) -> Exit {
    // Slurm starts as many ranks as the user's options say, and one on each node is enough.
    if executor_args.step && std::env::var("SLURM_LOCALID").is_ok_and(|rank| rank != "0") {
        return Ok(0);
    }
    let status = supervisor::guard(ourselves("executor", executor_args))
        .map_err(|error| CliError::OnNode(format!("cannot start the executor: {error}").into()))?;
    Ok(stay_if_orphaned(executor_args, status))
}

pub fn execute(executor_args: &ExecutorArgs) -> Exit {
    let serve = || -> Result<u8, Box<dyn Error>> {
        let run = RunDir::find(&executor_args.run).map_err(|_| {
            format!(
                "cannot see {}. Put the run where every node can read and write, with --dir",
                executor_args.run.display()
            )
        })?;
        let connection = connect(executor_args, &run.key()?)?;
        supervisor::take_charge()?;
        Ok(node::run(
            connection,
            Origin {
                launch: executor_args.launch,
                shape: executor_args.shape(),
            },
        )?)
    };
    serve().map_err(CliError::OnNode)
}

fn connect(executor_args: &ExecutorArgs, key: &Key) -> Result<Connection, Box<dyn Error>> {
    let Some(port) = executor_args.port else {
        return Ok(Connection::over(
            io::stdin().as_fd().try_clone_to_owned()?,
            key,
        )?);
    };
    let host = executor_args
        .host
        .clone()
        .or_else(|| std::env::var("SLURM_LAUNCH_NODE_IPADDR").ok())
        .ok_or("Slurm does not say where srun is")?;
    let mut tries = 0;
    loop {
        tries += 1;
        match TcpStream::connect((host.as_str(), port))
            .and_then(|stream| Connection::over_tcp(stream, key))
        {
            Ok(connection) => return Ok(connection),
            Err(error)
                if tries < CONNECT_TRIES
                    && matches!(
                        error.kind(),
                        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset
                    ) =>
            {
                std::thread::sleep(Duration::from_millis(200 << tries));
            }
            Err(error) => {
                return Err(format!("cannot reach the coordinator at {host}, port {port}: {error}. If a firewall is in the way, submit the run as a batch job, or have SrunPortRange set").into());
            }
        }
    }
}
