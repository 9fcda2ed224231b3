//! One task as `hqt list` shows it. The JSON fields are an interface that scripts rely on.

use std::collections::BTreeMap;

use hqt_core::ids::TaskId;
use hqt_core::ledger::Phase;
use hqt_core::ledger::causes::describe;
use hqt_core::ledger::decision::Reason;
use hqt_core::rundir::catalog::Catalog;
use hqt_core::rundir::details::Details;
use hqt_core::rundir::layout::RunDirError;
use hqt_core::rundir::summary::{Summary, now_millis};
use hqt_core::task::{Failure, Interruption, Outcome, Task};
use serde::Serialize;

use super::words;
use crate::taskfile::diagnostic::printable;

#[derive(Debug, Default, Serialize)]
pub struct TaskRow {
    pub id: TaskId,
    pub name: Option<String>,
    pub line: u32,
    pub command: String,
    pub vars: BTreeMap<String, String>,
    pub state: &'static str,
    pub attempts: u32,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub cause: Option<String>,
    pub node: Option<String>,
    pub cpus: Vec<u32>,
    pub gpus: Vec<String>,
    pub numa: Vec<u32>,
    pub started: Option<String>,
    pub seconds: Option<f64>,
    pub cpu_seconds: Option<f64>,
    /// Bytes.
    pub max_rss: Option<u64>,
    /// The bytes of output that `--max-output` left out.
    pub dropped: u64,
    #[serde(skip)]
    pub brief: String,
}

/// A task's phase. One that was running in an epoch that is over is not running now.
pub fn phase_of(details: &Details, run: &Summary, task: TaskId) -> Phase {
    match details.status(task) {
        status
            if status.phase == Phase::Running
                && (run.state.has_ended() || status.epoch != run.epoch) =>
        {
            Phase::Interrupted
        }
        status => status.phase,
    }
}

fn reason_text(reason: &Reason) -> Option<String> {
    Some(match reason {
        Reason::Continued | Reason::Rerun => return None,
        Reason::Retry => "it failed, and has a retry left".to_owned(),
        Reason::NodeLost(node) | Reason::LostWhileRunning(node) => format!("node {node} was lost"),
        Reason::NodeSetAside(node) => format!("it failed on node {node}, which was set aside"),
        Reason::Because(task) => format!("it depends on task {task}, which did not succeed"),
        Reason::Cancelled => "cancelled".to_owned(),
        Reason::TooManyFailures => "cancelled by --max-fails".to_owned(),
        Reason::Impossible(cause) => cause.clone(),
    })
}

impl TaskRow {
    /// `None` if the task is not in the run.
    pub fn of(
        id: TaskId,
        catalog: &mut Catalog,
        details: &Details,
        run: &Summary,
    ) -> Result<Option<Self>, RunDirError> {
        let Some(position) = catalog.workload.ids.position(id) else {
            return Ok(None);
        };
        let (task, line) = catalog.lines.task(&catalog.workload, position, 0)?;
        let name = catalog.workload.groups[catalog.workload.origin(position).group]
            .name
            .clone();
        let (status, phase) = (details.status(id), phase_of(details, run, id));
        let mut row = Self {
            name,
            line,
            state: phase.name(),
            attempts: status.attempts(),
            ..Self::of_task(&task)
        };
        row.cause = details.reason(id).and_then(reason_text);

        let is_current = |last: &&hqt_core::rundir::details::LastAttempt| {
            status.began && (last.epoch, last.number) == (status.epoch, status.attempt)
        };
        let Some((last, start)) = details
            .attempts
            .get(&id)
            .filter(is_current)
            .and_then(|last| Some((last, last.start()?)))
        else {
            return Ok(Some(row));
        };
        (row.node, row.started) = (
            Some(last.node.to_string()),
            Some(words::moment(start.unix_millis)),
        );
        (row.cpus, row.gpus, row.numa) = (
            start.place.cpus.clone(),
            start.place.gpus.clone(),
            start.place.numa.clone(),
        );
        row.seconds = (phase == Phase::Running)
            .then(|| now_millis().saturating_sub(start.unix_millis) as f64 / 1e3);
        let Some(end) = &last.end else {
            return Ok(Some(row));
        };
        (row.seconds, row.cpu_seconds) = (
            Some(end.usage.wall_micros as f64 / 1e6),
            Some(end.usage.cpu_micros as f64 / 1e6),
        );
        (row.max_rss, row.dropped) = (
            Some(end.usage.max_rss_kib << 10),
            end.streams.iter().map(|tally| tally.dropped).sum(),
        );
        (row.exit_code, row.signal) = match end.outcome {
            Outcome::Succeeded => (Some(0), None),
            Outcome::Failed(Failure::Exit(code)) => (Some(code), None),
            Outcome::Failed(Failure::Signal(signal)) => (None, Some(signal)),
            Outcome::Failed(Failure::MemoryLimit(_) | Failure::OutOfMemory) => {
                (None, Some(nix::libc::SIGKILL))
            }
            _ => (None, None),
        };
        row.cause = match &end.outcome {
            Outcome::Succeeded => None,
            Outcome::Failed(failure @ Failure::CannotStart(_)) => Some(failure.to_string()),
            Outcome::Failed(failure) => Some(describe(failure, &end.stderr_tail)),
            Outcome::Interrupted(Interruption::Stopped) => {
                Some("interrupted when the run was stopped".to_owned())
            }
            Outcome::Interrupted(Interruption::Full(folder)) => {
                Some(format!("interrupted while {folder} was full"))
            }
            Outcome::Cancelled => Some("cancelled".to_owned()),
        };
        Ok(Some(row))
    }

    fn of_task(task: &Task) -> Self {
        let declared = task
            .variables
            .iter()
            .filter(|(name, _)| !name.starts_with("HQT_"));
        Self {
            id: task.attempt.task,
            command: words::command(&task.command),
            vars: declared
                .map(|(name, value)| (name.clone(), value.to_string()))
                .collect(),
            brief: words::brief(task),
            ..Self::default()
        }
    }

    pub const HEADING: &str = "     ID  STATE      NODE         SECONDS  COMMAND";

    pub fn line(&self) -> String {
        let seconds = self
            .seconds
            .map_or("-".to_owned(), |seconds| format!("{seconds:.2}"));
        let cause = self
            .cause
            .as_ref()
            .map(|cause| format!("  ({})", printable(cause.as_bytes())))
            .unwrap_or_default();
        format!(
            "{:>7}  {:<9}  {:<10}  {seconds:>8}  {}{cause}",
            self.id,
            self.state,
            self.node.as_deref().unwrap_or("-"),
            self.brief
        )
    }
}
