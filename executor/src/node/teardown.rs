//! Runs the `--node-teardown`s of the tasks that this node has had.

use std::time::Duration;

use hqt_core::task::SetupLine;

use super::naming::name;
use super::shared::Shared;
use super::shells::Teardown;
use crate::clock;
use crate::process::setup::{SetupError, SetupRun};
use crate::process::start::StartingThread;

/// All must be done by `deadline`, in awake time. A failure is told, and keeps no other from running.
pub fn run(shared: &Shared, teardowns: Vec<Teardown>, deadline: Duration) {
    let mut thread = StartingThread::default();
    for Teardown {
        command,
        shell,
        directory,
    } in teardowns
    {
        let seconds_left = deadline.saturating_sub(clock::now()).as_secs();
        let run = SetupRun {
            shell: &shell,
            directory: &directory,
            lines: &[SetupLine {
                line: 0,
                text: command,
                is_guarded: false,
            }],
            time_limit: Some(Duration::from_secs(seconds_left.max(1))),
        };
        let cause = match run.perform(&shared.starter, &mut thread, &|| false) {
            Ok(_) => continue,
            Err(SetupError::Failed(failure)) if failure.has_exited_well => continue,
            Err(SetupError::Failed(failure)) => failure.cause,
            Err(SetupError::NotRun(_)) => "no process could be created for it".to_owned(),
        };
        tracing::warn!("the teardown of node {} failed: {cause}", name());
    }
}
