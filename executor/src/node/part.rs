//! A slot's steps for a task that has a crew: those before its line, and those after.
//! [`hqt_core::protocol::parts`] has the steps of a task on several nodes.

use std::io;

use hqt_core::ledger::causes::{CALLED_ABORT, OF_A_RANK};
use hqt_core::paths::path;
use hqt_core::protocol::messages::ToCoordinator;
use hqt_core::protocol::parts::{PartNews, RankReport};
use hqt_core::task::{Outcome, Stream};

use super::callers::nodes_of;
use super::crew::{Crew, STOPPED};
use super::shared::Shared;
use crate::process::pipes::Observer;
use crate::process::start_error::StartError;
use crate::process::watch::Ended;
use crate::shell::environment::local_host_file;

/// Returns once the line may start.
pub fn begin(shared: &Shared, crew: &Crew) -> Result<(), StartError> {
    write_host_file(shared, crew).map_err(StartError::of("its $HQT_HOSTFILE"))?;
    if crew.line.profile.part.is_some() {
        shared.send(ToCoordinator::Part(crew.attempt, PartNews::Ready));
        crew.wait_to_begin();
    }
    match crew.line.termination() {
        Some(_) => Err(StartError::Closed),
        None => Ok(()),
    }
}

fn write_host_file(shared: &Shared, crew: &Crew) -> io::Result<()> {
    let file = shared
        .shells
        .node
        .host_file(crew.attempt.task)
        .ok_or(io::ErrorKind::NotFound)?;
    let mut text = String::new();
    for node in nodes_of(&crew.line.profile) {
        text += &format!("{}\n", node.node).repeat(node.ranks as usize);
    }
    std::fs::write(path(&file), text)?;
    let ranks = crew.line.profile.shape.count();
    std::fs::write(
        path(&local_host_file(&file)),
        format!("localhost:{ranks}\n"),
    )
}

/// Holds a follower's places until its part is ended. `setup` is how the node's setup has failed.
pub fn follow(shared: &Shared, crew: &Crew, setup: Option<Outcome>) -> RankReport {
    if setup.is_none() {
        shared.send(ToCoordinator::Part(crew.attempt, PartNews::Ready));
        crew.wait_for_end();
    }
    let mut report = crew.close(&shared.monitor);
    report.verdict = setup.or(report.verdict);
    report
}

/// Waits for the task's ranks on every node, and makes how its line has `ended` the task's end.
pub fn conclude(shared: &Shared, crew: &Crew, ended: &mut Ended, output: &mut impl Observer) {
    let profile = &crew.line.profile;
    let mut report = crew.close(&shared.monitor);
    if profile.part.is_some() {
        shared.send(ToCoordinator::Part(
            crew.attempt,
            PartNews::Ended(report.clone()),
        ));
        report = loop {
            if let Some(conclusion) = crew.wait_for_conclusion() {
                break conclusion;
            }
            // Nothing can tell now whether the other nodes have done their share.
            if shared.stop_cause().is_some() {
                report.verdict = Some(STOPPED);
                break report;
            }
        };
    }
    crew.see_launchers_off(&shared.monitor);
    if let Some(file) = shared.shells.node.host_file(crew.attempt.task) {
        // Only a task with ranks has one.
        let _ = std::fs::remove_file(path(&file));
        let _ = std::fs::remove_file(path(&local_host_file(&file)));
    }

    ended.usage.cpu_micros = ended.usage.cpu_micros.saturating_add(report.cpu_micros);
    ended.usage.max_rss_kib = ended.usage.max_rss_kib.max(report.max_rss_kib);
    ended.outcome = report.outcome(
        ended.outcome.clone(),
        crew.last_srun_status(),
        profile.again_on_exit,
    );
    if let (Outcome::Failed(failure), Some(failed)) = (&ended.outcome, &report.failed_rank)
        && *failure == failed.failure
    {
        let what = if failed.has_aborted {
            CALLED_ABORT.to_owned()
        } else {
            format!("failed first: {failure}")
        };
        let line = format!("{OF_A_RANK}{} on {} {what}\n", failed.rank, failed.node);
        output.record_output(Stream::Stderr, line.as_bytes());
    }
}
