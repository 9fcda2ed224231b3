//! Starts a step, and asks each of its nodes whether it could take part in a run.

use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use super::{Finding, machine, problem};
use crate::slurm::commands as slurm;
use crate::slurm::options::SlurmOptions;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Runs where `hqt` may not be. A line that is only a node's name says that it is not.
const SCRIPT: &str =
    r#"[ "$SLURM_LOCALID" = 0 ] || exit 0; [ -x "$0" ] && exec "$0" "$@"; echo "$SLURMD_NODENAME""#;

/// What a node is asked to look for.
#[derive(clap::Args)]
pub struct Checkup {
    /// A file that the asking host has just created
    marker: PathBuf,
    port: u16,
}

/// The findings by node.
pub fn examine(
    program: &Path,
    options: &SlurmOptions,
    folder: &Path,
) -> io::Result<Vec<(String, Vec<Finding>)>> {
    let marker = tempfile::Builder::new()
        .prefix(".hqt-doctor-")
        .tempfile_in(folder)?;
    // The kernel completes a connection without its being accepted.
    let mut ports = slurm::port_range().unwrap_or(0..=0);
    let listener = ports
        .find_map(|port| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).ok())
        .ok_or(io::ErrorKind::AddrInUse)?;
    let mut srun = Command::new("srun");
    srun.args(options.words())
        .args(slurm::is_in_step().then_some("--overlap"))
        .args(["/bin/sh", "-c", SCRIPT]);
    srun.arg(program)
        .arg("checkup")
        .arg(marker.path())
        .arg(listener.local_addr()?.port().to_string());
    let output = srun
        .stdin(Stdio::null())
        .stderr(Stdio::inherit())
        .output()?;
    let unseen = || {
        let remedy = "Install it at the same path on every node, or on a shared filesystem";
        vec![problem(format!("cannot see {}", program.display()), remedy)]
    };
    let report =
        |line: &str| serde_json::from_str(line).unwrap_or_else(|_| (line.to_owned(), unseen()));
    let mut reports: Vec<(String, Vec<Finding>)> = String::from_utf8_lossy(&output.stdout)
        .lines()
        .map(report)
        .collect();
    reports.sort_by(|one, other| one.0.cmp(&other.0));
    if !output.status.success() {
        reports.push((
            "srun".into(),
            vec![problem(
                "the step failed",
                "See its messages above, and check --slurm",
            )],
        ));
    }
    Ok(reports)
}

impl Checkup {
    /// The node's side.
    pub fn perform(&self) -> io::Result<()> {
        let folder = self.marker.parent().unwrap_or(&self.marker);
        let mut findings = machine::hardware(Some(<_>::default()));
        findings.extend(match self.marker.exists() {
            true => machine::room(folder),
            false => vec![problem(
                format!("cannot see {}", folder.display()),
                "Put runs on a shared filesystem, with --dir",
            )],
        });
        let host = std::env::var("SLURM_LAUNCH_NODE_IPADDR").unwrap_or_default();
        let connect = || {
            TcpStream::connect_timeout(
                &(
                    host.parse::<std::net::IpAddr>().map_err(io::Error::other)?,
                    self.port,
                )
                    .into(),
                CONNECT_TIMEOUT,
            )
        };
        findings.push(match connect() {
            Ok(_) => Finding::Fine(format!("reaches a coordinator at {host}")),
            Err(error) => problem(
                format!("cannot reach a coordinator at {host}, port {}: {error}", self.port),
                "Submit runs as batch jobs, or ask your administrator to open SrunPortRange to the nodes",
            ),
        });
        writeln!(
            io::stdout(),
            "{}",
            serde_json::to_string(&(hqt_executor::node::name(), findings))?
        )
    }
}
