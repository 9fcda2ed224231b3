//! What one machine has, and whether it can hold a run in a folder.

use std::path::Path;

use hqt_core::protocol::messages::StepShape;
use hqt_core::storage::headroom::{Headroom, Scope, Unit};
use hqt_executor::process::kernel;
use hqt_executor::quota::{probe, trial};
use hqt_executor::sys::spawn::ExitWatch;
use hqt_executor::topology;

use super::{Finding, problem};
use crate::view::words::{counted, resources};

const TRIAL_BYTES: usize = 64 << 10;
const GPU_REMEDY: &str = "Tasks still run. For placement, the GPU driver's library \
    (libnvidia-ml.so.1) or /sys/class/kfd must be there on compute nodes";
const BINDING_REMEDY: &str =
    "Tasks still run. Ask your administrator whether TaskPlugin has task/affinity or task/cgroup";
const WITHOUT_FIGURES: &str = "Runs here pause only once a write has failed, and lose nothing";

/// `step` is given on a compute node, where only the step's share counts.
pub fn hardware(step: Option<StepShape>) -> Vec<Finding> {
    let node = match topology::discover(step, Default::default(), None) {
        Ok(node) => node,
        Err(error) => {
            let remedy = "See whether `lstopo` works, and report this if it does";
            return vec![problem(error, remedy)];
        }
    };
    let capacity = resources(&node.share.capacity());
    let numa_nodes = counted(node.layout.memory.len(), "NUMA node");
    let mut findings = vec![Finding::Fine(format!("{capacity}; {numa_nodes}"))];
    for note in &node.notes {
        let remedy = if matches!(note, topology::note::Note::UnknownGpuLocation(_)) {
            GPU_REMEDY
        } else {
            BINDING_REMEDY
        };
        findings.push(problem(note, remedy));
    }
    findings
}

/// What an executor needs of the kernel, and the programs that it and `hqt` start.
pub fn kernel_and_tools() -> Vec<Finding> {
    let mut findings = Vec::new();
    match kernel::probe() {
        Ok(ExitWatch::Pidfd) => {}
        Ok(ExitWatch::Thread) => findings.push(Finding::Note(
            "this kernel has no working pidfd, so each running task takes one more thread".into(),
        )),
        Err(error) => findings.push(problem(
            error,
            "No task can run here. Ask your administrator",
        )),
    }
    for name in ["bash", "timeout"] {
        if which::which(name).is_err() && !Path::new("/bin").join(name).exists() {
            findings.push(problem(
                format!("cannot find `{name}`"),
                "Install it, or put it on PATH",
            ));
        }
    }
    findings
}

/// Whether `folder` can be written to, and how much more it takes.
pub fn disk_space(folder: &Path) -> Vec<Finding> {
    if let Err(error) = tempfile::tempfile_in(folder) {
        let what = format!("cannot write in {}: {error}", folder.display());
        return vec![problem(what, "Put runs elsewhere, with --dir")];
    }
    let headroom = probe::headroom(folder);
    let filesystem = probe::filesystem(folder).unwrap_or_default();
    let takes_no_more = trial::blockage(folder, TRIAL_BYTES).is_some();
    let folder = folder.display();
    if headroom.0.is_empty() {
        let what = format!("{folder} ({filesystem}) does not tell how much room it has");
        return vec![problem(what, WITHOUT_FIGURES)];
    }

    let mut findings = Vec::new();
    for unit in [Unit::Bytes, Unit::Files] {
        let Some(limit) = headroom.tightest(unit) else {
            continue;
        };
        let figures = format!("{folder} ({filesystem}): {limit}");
        if limit.left() > limit.margin() {
            findings.push(Finding::Fine(figures));
        } else if limit.is_hard || takes_no_more {
            findings.push(problem(figures, "Free some room, or use --dir or --spool"));
        } else {
            findings.push(Finding::Note(format!(
                "{figures}, but it still takes writes"
            )));
        }
    }
    if let Some(tool) = quota_tool(&filesystem)
        && !has_quota(&headroom)
    {
        findings.push(problem(
            format!("`{tool}` shows no quota of yours in {folder}"),
            format!("If you have one, get that command to work. {WITHOUT_FIGURES}"),
        ));
    }
    findings
}

/// The command that shows quotas, on the filesystems where nothing else can.
fn quota_tool(filesystem: &str) -> Option<&'static str> {
    match filesystem {
        "lustre" => Some("lfs quota"),
        "gpfs" => Some("mmlsquota"),
        "nfs" | "nfs4" => Some("quota"),
        "beegfs" => Some("beegfs quota"),
        _ => None,
    }
}

fn has_quota(headroom: &Headroom) -> bool {
    let mut limits = headroom.0.iter();
    limits.any(|limit| limit.scope != Scope::Filesystem)
}
