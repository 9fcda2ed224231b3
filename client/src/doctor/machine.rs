//! What one machine has, and whether it can hold a run in a folder.

use std::path::Path;

use hqt_core::protocol::messages::StepShape;
use hqt_core::storage::headroom::{Scope, Unit};
use hqt_executor::quota::probe;
use hqt_executor::topology;

use super::{Finding, problem};
use crate::view::words::{counted, resources};

/// The filesystems whose quotas only a program of their own can read.
const QUOTA_TOOLS: [(&str, &str); 5] = [
    ("lustre", "lfs quota"),
    ("gpfs", "mmlsquota"),
    ("nfs", "quota"),
    ("nfs4", "quota"),
    ("beegfs", "beegfs-ctl --getquota"),
];

pub fn hardware(step: Option<StepShape>) -> Vec<Finding> {
    let node = match topology::discover(step, <_>::default()) {
        Ok(node) => node,
        Err(error) => {
            return vec![problem(
                error,
                "See whether `lstopo` works, and report this if it does",
            )];
        }
    };
    let (has, numa) = (
        resources(&node.share.capacity()),
        counted(node.layout.memory.len(), "NUMA node"),
    );
    let remedy = |note: &String| match note.contains("next to each GPU") {
        true => {
            "Tasks still run. For placement, the GPU driver's library (libnvidia-ml.so.1) or /sys/class/kfd must be there on compute nodes"
        }
        false => {
            "Tasks still run. Ask your administrator whether TaskPlugin has task/affinity or task/cgroup"
        }
    };
    let problems = node.notes.iter().map(|note| problem(note, remedy(note)));
    [Finding::Fine(format!("{has}; {numa}"))]
        .into_iter()
        .chain(problems)
        .collect()
}

pub fn room(folder: &Path) -> Vec<Finding> {
    if let Err(error) = tempfile::tempfile_in(folder) {
        let what = format!("cannot write in {}: {error}", folder.display());
        return vec![problem(what, "Put runs elsewhere, with --dir")];
    }
    let (headroom, kind) = (
        probe::headroom(folder),
        probe::filesystem(folder).unwrap_or_default(),
    );
    let limits = [Unit::Bytes, Unit::Files]
        .into_iter()
        .filter_map(|unit| headroom.tightest(unit));
    let mut findings: Vec<Finding> = limits
        .map(
            |limit| match format!("{} ({kind}): {limit}", folder.display()) {
                figures if limit.left() <= limit.margin() => {
                    problem(figures, "Free some room, or use --dir or --spool")
                }
                figures => Finding::Fine(figures),
            },
        )
        .collect();
    let remedy = "Runs here pause only once a write has failed, and lose nothing";
    match QUOTA_TOOLS.iter().find(|(name, _)| *name == kind) {
        _ if headroom.0.is_empty() => findings.push(problem(
            format!(
                "{} ({kind}) does not tell how much room it has",
                folder.display()
            ),
            remedy,
        )),
        Some((_, tool))
            if headroom
                .0
                .iter()
                .all(|limit| limit.scope == Scope::Filesystem) =>
        {
            findings.push(problem(
                format!("`{tool}` shows no quota of yours in {}", folder.display()),
                format!("If you have one, get that command to work. {remedy}"),
            ))
        }
        _ => {}
    }
    findings
}
