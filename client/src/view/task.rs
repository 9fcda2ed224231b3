//! One task as `hqt list` shows it. The JSON fields are an interface that scripts rely on.

use std::collections::BTreeMap;
use std::fmt::Write;

use hqt_core::ids::{JobId, TaskId};
use hqt_core::job::JobIds;
use hqt_core::ledger::Phase;
use hqt_core::ledger::causes::describe;
use hqt_core::ledger::decision::Reason;
use hqt_core::rundir::catalog::Catalog;
use hqt_core::rundir::details::Details;
use hqt_core::rundir::layout::RunDirError;
use hqt_core::rundir::results::record::{End, Start};
use hqt_core::rundir::summary::{State, Summary, now_millis};
use hqt_core::task::{Failure, Interruption, Outcome, Task};
use serde::Serialize;

use super::words;
use crate::taskfile::diagnostic::printable;

const SAVED: &str = "it has saved its state, and is not finished";

#[derive(Debug, Default, Serialize)]
pub struct TaskRow {
    pub id: TaskId,
    pub name: Option<String>,
    /// These two only for a task that stands for a batch job.
    pub job_id: Option<JobId>,
    pub job_name: Option<String>,
    pub line: u32,
    pub ranks: Option<u32>,
    pub command: String,
    pub vars: BTreeMap<String, String>,
    pub state: &'static str,
    pub attempts: u32,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub cause: Option<String>,
    pub node: Option<String>,
    /// All of its nodes. The first is `node`, and the next three fields are of that one.
    pub nodes: Vec<String>,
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
    /// Only with `--last-line`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_line: Option<Option<String>>,
    #[serde(skip)]
    pub task: Option<Task>,
}

/// A task's phase. One that was running in an epoch that is over is not running now.
pub fn phase_of(details: &Details, run: &Summary, task: TaskId) -> Phase {
    let status = details.status(task);
    let is_epoch_over = run.state.has_ended() || status.epoch != run.epoch;
    if status.phase == Phase::Running && is_epoch_over {
        Phase::Interrupted
    } else {
        status.phase
    }
}

/// Every task of a finished run has ended, whatever its files now say.
pub fn has_lost_result(details: &Details, run: &Summary, task: TaskId) -> bool {
    let status = details.status(task);
    run.state == State::Finished && status.epoch <= run.epoch && !status.phase.has_ended()
}

impl TaskRow {
    pub const HEADING: &str = "     ID  STATE      NODE         SECONDS  COMMAND";

    /// `None` if the task is not in the run.
    pub fn of(
        id: TaskId,
        catalog: &mut Catalog,
        details: &Details,
        run: &Summary,
    ) -> Result<Option<Self>, RunDirError> {
        let workload = &catalog.workload;
        let Some(position) = workload.ids.position(id) else {
            return Ok(None);
        };
        let (task, line) = catalog.lines.task(workload, position, 0)?;
        let group = &workload.groups[workload.origin(position).group];
        let job = group.spec.profile.job.as_ref();
        let phase = phase_of(details, run, id);
        let mut row = Self {
            name: group.name.clone(),
            job_id: job.and(Some(JobIds::of(details.run_id()).job(id))),
            job_name: job.map(|job| job.labels.name.clone()),
            line,
            ranks: group
                .spec
                .size_of(workload.origin(position).combination)
                .shape
                .ranks,
            state: phase.name(),
            attempts: details.status(id).attempts(),
            cause: details.reason(id).and_then(reason_text),
            ..Self::of_task(task)
        };

        if let Some(attempt) = details.current_attempt(id)
            && let Some(start) = attempt.start()
        {
            row.node = Some(attempt.node.to_string());
            let others = details
                .holdings(id)
                .iter()
                .skip(1)
                .map(|it| it.node.clone());
            row.nodes = row.node.iter().cloned().chain(others).collect();
            row.fill_in_start(start);
            if let Some(end) = &attempt.end {
                row.fill_in_end(end);
            } else if phase == Phase::Running {
                row.seconds = Some(now_millis().saturating_sub(start.unix_millis) as f64 / 1e3);
            }
        }
        if has_lost_result(details, run, id) {
            row.cause = Some("its result is missing or damaged".to_owned());
        }
        Ok(Some(row))
    }

    fn of_task(task: Task) -> Self {
        let mut vars = BTreeMap::new();
        for (name, value) in task.listed_variables() {
            vars.insert(name.clone(), value.to_string());
        }
        Self {
            id: task.attempt.task,
            command: words::command(&task.command),
            vars,
            task: Some(task),
            ..Self::default()
        }
    }

    fn fill_in_start(&mut self, start: &Start) {
        self.started = Some(words::moment(start.unix_millis));
        self.cpus.clone_from(&start.place.cpus);
        self.gpus.clone_from(&start.place.gpus);
        self.numa.clone_from(&start.place.numa);
    }

    fn fill_in_end(&mut self, end: &End) {
        self.seconds = Some(end.usage.wall_micros as f64 / 1e6);
        self.cpu_seconds = Some(end.usage.cpu_micros as f64 / 1e6);
        self.max_rss = Some(end.usage.max_rss_kib.saturating_mul(1024));
        let [stdout, stderr] = end.streams;
        self.dropped = stdout.dropped.saturating_add(stderr.dropped);
        self.cause = outcome_text(end);
        let failure = match &end.outcome {
            Outcome::Failed(failure) => Some(failure),
            _ => None,
        };
        (self.exit_code, self.signal) =
            exit_code_and_signal(end.outcome == Outcome::Succeeded, failure);
    }

    /// The command and the variables, in `width` characters if that can be done.
    pub fn brief(&self, width: usize) -> String {
        self.task
            .as_ref()
            .map(|task| words::brief_within(task, width))
            .unwrap_or_default()
    }

    /// The task's line below [`Self::HEADING`], for a terminal of this `width`.
    pub fn line(&self, width: usize) -> String {
        let node = match &self.nodes[..] {
            [] => "-".to_owned(),
            [only] => only.clone(),
            [first, others @ ..] => format!("{first}+{}", others.len()),
        };
        let seconds = match self.seconds {
            Some(seconds) => format!("{seconds:.2}"),
            None => "-".to_owned(),
        };
        let mut line = format!(
            "{:>7}  {:<9}  {node:<10}  {seconds:>8}  ",
            self.id, self.state
        );
        line += &self.brief(width.saturating_sub(line.len()));
        if let Some(Some(last_line)) = &self.last_line {
            let _ = write!(line, "  | {}", printable(last_line.as_bytes()));
        }
        if let Some(cause) = &self.cause {
            let _ = write!(line, "  ({})", printable(cause.as_bytes()));
        }
        line
    }
}

pub fn exit_code_and_signal(
    has_succeeded: bool,
    failure: Option<&Failure>,
) -> (Option<i32>, Option<i32>) {
    match failure {
        Some(Failure::Exit(code)) => (Some(*code), None),
        Some(Failure::Signal(signal)) => (None, Some(*signal)),
        Some(Failure::MemoryLimit(_) | Failure::OutOfMemory) => (None, Some(nix::libc::SIGKILL)),
        _ => (has_succeeded.then_some(0), None),
    }
}

pub fn reason_text(reason: &Reason) -> Option<String> {
    Some(match reason {
        Reason::Continued | Reason::Rerun => return None,
        Reason::Retry => "it failed, and has a retry left".to_owned(),
        Reason::Saved => SAVED.to_owned(),
        Reason::MoreMemory => {
            "it ran out of memory, and gets the next size of its --mem".to_owned()
        }
        Reason::NodeLost(node) => format!("node {node} left the run"),
        Reason::LostWhileRunning(node) => format!("node {node} was lost"),
        Reason::NodeSetAside(node) => format!("it failed on node {node}, which was set aside"),
        Reason::NodeSuspected(node) => {
            format!("it failed on node {node}, where task after task had failed")
        }
        Reason::Because(task) => format!("it depends on task {task}, which did not succeed"),
        Reason::Cancelled => "cancelled".to_owned(),
        Reason::TooManyFailures => "cancelled by --max-fails".to_owned(),
        Reason::Impossible(cause) => cause.clone(),
    })
}

fn outcome_text(end: &End) -> Option<String> {
    Some(match &end.outcome {
        Outcome::Succeeded => return None,
        Outcome::Failed(failure @ Failure::CannotStart(_)) => failure.to_string(),
        Outcome::Failed(failure) => describe(failure, &end.stderr_tail),
        Outcome::Interrupted(Interruption::Stopped) => {
            "interrupted when the run was stopped".to_owned()
        }
        Outcome::Interrupted(Interruption::Full(folder)) => {
            format!("interrupted while {folder} was full")
        }
        Outcome::Interrupted(Interruption::Saved) => SAVED.to_owned(),
        Outcome::Cancelled => "cancelled".to_owned(),
    })
}
