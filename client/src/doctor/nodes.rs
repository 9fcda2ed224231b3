//! Starts a step, and asks each of its nodes whether it could take part in a run.
//!
//! The asking host creates a file and listens on a port, as a coordinator would. Each node runs
//! `hqt checkup`, which looks for both and prints its findings as one line of JSON.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use hqt_core::rundir::layout::exists_now;
use serde::{Deserialize, Serialize};

use super::{Finding, machine, problem};
use crate::logging;
use crate::slurm::commands as slurm;
use crate::slurm::options::SlurmOptions;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Runs `hqt`, which is `$0`, in the first rank of each node. A node that does not have it prints
/// only its own name.
const SCRIPT: &str = r#"[ "$SLURM_LOCALID" = 0 ] || exit 0; [ -x "$0" ] && exec "$0" "$@"; echo "hqt-checkup $SLURMD_NODENAME""#;
/// Begins our own lines. A site's TaskProlog or the user's shell may print others.
const MARK: &str = "hqt-checkup ";

#[derive(Serialize, Deserialize)]
pub struct NodeReport {
    pub node: String,
    pub findings: Vec<Finding>,
}

/// The asking host's side. `program` is the path of `hqt`, and `folder` is where runs are to be.
pub fn examine(
    program: &Path,
    options: &SlurmOptions,
    folder: &Path,
) -> io::Result<Vec<NodeReport>> {
    let marker = tempfile::Builder::new()
        .prefix(".hqt-doctor-")
        .tempfile_in(folder)?;
    // The kernel completes a connection without its being accepted.
    let listener = listen()?;
    let port = listener.local_addr()?.port();

    let mut srun = Command::new("srun");
    srun.args(options.words());
    if slurm::is_in_step() {
        srun.arg("--overlap");
    }
    srun.args(["/bin/sh", "-c", SCRIPT]).arg(program);
    srun.arg("checkup").arg(marker.path()).arg(port.to_string());
    srun.stdin(Stdio::null()).stderr(Stdio::inherit());
    logging::pass_on(&mut srun);
    let output = srun.output()?;
    tracing::debug!(port, status = %output.status, "the nodes have been examined");

    let mut reports = Vec::new();
    for line in String::from_utf8_lossy(&output.stdout).lines() {
        if let Some((_, line)) = line.split_once(MARK) {
            reports.push(read_report(line, program));
        }
    }
    reports.sort_by(|one, other| one.node.cmp(&other.node));
    if !output.status.success() {
        let remedy = "See its messages above, and check --slurm";
        reports.push(NodeReport {
            node: "srun".to_owned(),
            findings: vec![problem("the step failed", remedy)],
        });
    }
    Ok(reports)
}

/// Listens within `SrunPortRange` if that is set, and otherwise on any port.
fn listen() -> io::Result<TcpListener> {
    for port in slurm::port_range().unwrap_or(0..=0) {
        if let Ok(listener) = TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)) {
            return Ok(listener);
        }
    }
    Err(io::ErrorKind::AddrInUse.into())
}

/// `line` is what [`SCRIPT`] has printed on one node.
fn read_report(line: &str, program: &Path) -> NodeReport {
    if let Ok(report) = serde_json::from_str(line) {
        return report;
    }
    let what = format!("cannot see {}", program.display());
    let remedy = "Install it at the same path on every node, or on a shared filesystem";
    NodeReport {
        node: line.to_owned(),
        findings: vec![problem(what, remedy)],
    }
}

/// What a node is asked to look for.
#[derive(clap::Args)]
pub struct Checkup {
    /// A file that the asking host has just created
    marker: PathBuf,
    /// The port on which the asking host listens
    port: u16,
}

impl Checkup {
    /// The node's side.
    pub fn perform(&self) -> io::Result<()> {
        let mut findings = machine::hardware(Some(Default::default()));
        findings.extend(machine::kernel_and_tools());
        findings.extend(self.check_folder());
        findings.push(self.check_network());
        let report = NodeReport {
            node: hqt_executor::node::name(),
            findings,
        };
        writeln!(io::stdout(), "{MARK}{}", serde_json::to_string(&report)?)
    }

    fn check_folder(&self) -> Vec<Finding> {
        let folder = self.marker.parent().unwrap_or(&self.marker);
        if exists_now(&self.marker) {
            return machine::disk_space(folder);
        }
        let what = format!("cannot see {}", folder.display());
        vec![problem(what, "Put runs on a shared filesystem, with --dir")]
    }

    fn check_network(&self) -> Finding {
        let host = std::env::var("SLURM_LAUNCH_NODE_IPADDR").unwrap_or_default();
        let port = self.port;
        match connect(&host, port) {
            Ok(_) => Finding::Fine(format!("reaches a coordinator at {host}")),
            Err(error) => problem(
                format!("cannot reach a coordinator at {host}, port {port}: {error}"),
                "Submit runs as batch jobs, or ask your administrator to open SrunPortRange to \
                 the nodes",
            ),
        }
    }
}

fn connect(host: &str, port: u16) -> io::Result<TcpStream> {
    let address: IpAddr = host.parse().map_err(io::Error::other)?;
    TcpStream::connect_timeout(&SocketAddr::new(address, port), CONNECT_TIMEOUT)
}
