//! What Slurm's commands say of a job, field by field.

use std::time::Duration;

use hqt_core::api::events::{TaskEnd, TaskRun};
use hqt_core::api::jobs::{Element, JobEntry, Obstacle, Standing};
use hqt_core::job::{Identity, Job, JobIds};
use hqt_core::ledger::Phase;
use hqt_core::task::{Failure, Mebibytes};
use nix::libc::SIGTERM;
use rangemap::RangeSet;

use super::error::LookalikeError;
use super::run::PARTITION;
use super::times::{self, Clock};
use crate::taskfile::values::number_list;

/// What Slurm gives in place of a signal's number for a job that has run out of memory.
const OUT_OF_MEMORY: i32 = 125;

/// Slurm's other states, in which no job of ours ever is.
const OTHER_STATES: &str = "BF BOOT_FAIL CF CONFIGURING DL DEADLINE NF NODE_FAIL PR PREEMPTED \
    RD RESV_DEL_HOLD RF REQUEUE_FED RH REQUEUE_HOLD RQ REQUEUED RS RESIZING RV REVOKED S SUSPENDED SE SPECIAL_EXIT \
    SI SIGNALING SO STAGE_OUT ST STOPPED";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Pending,
    Running,
    Completing,
    Completed,
    Failed,
    Cancelled,
    Timeout,
    OutOfMemory,
}

impl State {
    pub const ACTIVE: [Self; 3] = [Self::Pending, Self::Running, Self::Completing];
    pub const ALL: [Self; 8] = [
        Self::Pending,
        Self::Running,
        Self::Completing,
        Self::Completed,
        Self::Failed,
        Self::Cancelled,
        Self::Timeout,
        Self::OutOfMemory,
    ];

    /// Its code, and its name.
    fn names(self) -> [&'static str; 2] {
        match self {
            Self::Pending => ["PD", "PENDING"],
            Self::Running => ["R", "RUNNING"],
            Self::Completing => ["CG", "COMPLETING"],
            Self::Completed => ["CD", "COMPLETED"],
            Self::Failed => ["F", "FAILED"],
            Self::Cancelled => ["CA", "CANCELLED"],
            Self::Timeout => ["TO", "TIMEOUT"],
            Self::OutOfMemory => ["OOM", "OUT_OF_MEMORY"],
        }
    }

    /// The states that a filter names, or `default` if it is not given.
    pub fn among(words: &[String], default: &[Self]) -> Result<Vec<Self>, LookalikeError> {
        let mut states = if words.is_empty() {
            default.to_vec()
        } else {
            Vec::new()
        };
        for word in words.iter().map(|word| word.to_uppercase()) {
            match Self::ALL
                .into_iter()
                .find(|state| state.names().contains(&word.as_str()))
            {
                Some(state) => states.push(state),
                None if word == "ALL" => states.extend(Self::ALL),
                None if OTHER_STATES.split(' ').any(|other| other == word) => {}
                None => return Err(LookalikeError::Invalid("job state specified", word)),
            }
        }
        Ok(states)
    }

    pub fn of(element: &Element) -> Self {
        match &element.standing {
            Standing::Waiting(_) => Self::Pending,
            Standing::Running(_) => Self::Running,
            Standing::Completing(_) => Self::Completing,
            Standing::Ended(end) => match (end.phase, &end.failure) {
                (Phase::Succeeded, _) => Self::Completed,
                (Phase::Cancelled | Phase::Skipped, _) => Self::Cancelled,
                (_, Some(Failure::TimeLimit(_))) => Self::Timeout,
                (_, Some(Failure::MemoryLimit(_) | Failure::OutOfMemory)) => Self::OutOfMemory,
                _ => Self::Failed,
            },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field {
    Id,
    RawId,
    ArrayId,
    Index,
    Name,
    State,
    StateCode,
    Reason,
    ExitCode,
    WaitStatus,
    Nodes,
    NodesOrReason,
    BatchHost,
    NodeCount,
    Ranks,
    Cpus,
    CpusPerRank,
    Memory,
    Elapsed,
    ElapsedSeconds,
    TimeLimit,
    TimeLeft,
    Submit,
    Start,
    End,
    CpuTime,
    HeldCpuTime,
    MaxRss,
    Restarts,
    Partition,
    Cluster,
    Account,
    Qos,
    User,
    Comment,
    Dependency,
    WorkDir,
    Stdout,
    Stderr,
}

impl Field {
    pub fn is_id(self) -> bool {
        matches!(self, Self::Id | Self::RawId | Self::ArrayId)
    }
}

/// The commands write times, and what is not known, each in its own way.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Squeue,
    Scontrol,
    Sacct,
}

/// One job or element, or all the waiting elements of an array.
pub struct Row<'a> {
    pub job: &'a JobEntry,
    pub element: &'a Element,
    /// The indices, if it stands for the waiting elements.
    waiting: Option<RangeSet<u32>>,
}

/// What all rows of one listing are written with.
pub struct Writer {
    pub ids: JobIds,
    pub clock: Clock,
    pub dialect: Dialect,
}

/// With `folds`, an array's waiting elements share a row.
pub fn rows_of(job: &JobEntry, folds: bool) -> Vec<Row<'_>> {
    let mut rows = Vec::new();
    let mut folded: Option<Row<'_>> = None;
    for element in &job.elements {
        let row = Row {
            job,
            element,
            waiting: None,
        };
        match element.index {
            Some(index) if folds && State::of(element) == State::Pending => {
                folded
                    .get_or_insert(row)
                    .waiting
                    .get_or_insert_default()
                    .insert(index..index.saturating_add(1));
            }
            _ => rows.push(row),
        }
    }
    rows.extend(folded);
    rows
}

impl Row<'_> {
    pub fn state(&self) -> State {
        State::of(self.element)
    }

    pub fn end(&self) -> Option<&TaskEnd> {
        match &self.element.standing {
            Standing::Ended(end) => Some(end),
            Standing::Waiting(_) | Standing::Running(_) | Standing::Completing(_) => None,
        }
    }

    pub fn run(&self) -> Option<&TaskRun> {
        match &self.element.standing {
            Standing::Running(run) | Standing::Completing(run) => Some(run),
            _ => self.end()?.run.as_ref(),
        }
    }

    fn nodes(&self) -> &str {
        self.run().map_or("", |run| &run.nodes)
    }

    fn indices(&self) -> Option<String> {
        let Some(waiting) = &self.waiting else {
            return self.element.index.map(|index| index.to_string());
        };
        let throttle = self
            .job
            .throttle
            .map_or(String::new(), |most| format!("%{most}"));
        Some(number_list(waiting) + &throttle)
    }

    fn reason(&self) -> &'static str {
        let end = match &self.element.standing {
            Standing::Waiting(Obstacle::Dependency) => return "Dependency",
            Standing::Waiting(Obstacle::Throttle) => return "JobArrayTaskLimit",
            Standing::Waiting(Obstacle::Resources) => return "Resources",
            Standing::Running(_) | Standing::Completing(_) => return "None",
            Standing::Ended(end) => end,
        };
        match (self.state(), &end.failure) {
            _ if end.phase == Phase::Skipped => "DependencyNeverSatisfied",
            (State::Timeout, _) => "TimeLimit",
            (State::OutOfMemory, _) => "OutOfMemory",
            (State::Failed, Some(Failure::Exit(_) | Failure::Signal(_))) => "NonZeroExitCode",
            (State::Failed, _) => "JobLaunchFailure",
            _ => "None",
        }
    }

    /// The script's exit status, and the signal that has ended it.
    pub fn exit_code(&self) -> (i32, i32) {
        match (
            self.state(),
            self.end().and_then(|end| end.failure.as_ref()),
        ) {
            (_, Some(Failure::Exit(status))) => (*status, 0),
            (_, Some(Failure::Signal(signal))) => (0, *signal),
            (State::OutOfMemory, _) => (0, OUT_OF_MEMORY),
            (State::Timeout | State::Cancelled, _) if self.run().is_some() => (0, SIGTERM),
            (State::Failed, _) => (1, 0),
            _ => (0, 0),
        }
    }
}

impl Writer {
    pub fn value(&self, row: &Row<'_>, field: Field) -> String {
        let Row { job, element, .. } = row;
        let labels = &job.labels;
        let cpus = job.each.times(job.shape.count()).cpus;
        let usage = row.run().map(|run| run.usage).unwrap_or_default();
        let (status, signal) = row.exit_code();
        match field {
            Field::Id => self.id(row),
            Field::RawId => self.ids.job(element.task).to_string(),
            Field::ArrayId => self.ids.job(job.first).to_string(),
            Field::Index => row.indices().unwrap_or_else(|| "N/A".to_owned()),
            Field::Name => labels.name.clone(),
            Field::StateCode => row.state().names()[0].to_owned(),
            Field::State => row.state().names()[1].to_owned(),
            Field::Reason => row.reason().to_owned(),
            Field::ExitCode => format!("{status}:{signal}"),
            Field::WaitStatus => (status << 8 | signal).to_string(),
            Field::NodesOrReason
                if matches!(row.state(), State::Pending | State::Failed | State::Timeout) =>
            {
                format!("({})", row.reason())
            }
            Field::Nodes if row.run().is_none() && self.dialect == Dialect::Sacct => {
                "None assigned".to_owned()
            }
            Field::Nodes | Field::NodesOrReason => row.nodes().to_owned(),
            Field::BatchHost => row
                .run()
                .and_then(|run| run.nodes.split(',').next())
                .unwrap_or("n/a")
                .to_owned(),
            Field::NodeCount => (row.nodes().split(',').count() as u32)
                .max(job.shape.nodes.unwrap_or(1))
                .to_string(),
            Field::Ranks => job.shape.count().to_string(),
            Field::Cpus => cpus.to_string(),
            Field::CpusPerRank => job.each.cpus.to_string(),
            Field::Memory => Mebibytes(
                job.each
                    .times(job.shape.count().div_ceil(job.shape.nodes.unwrap_or(1)))
                    .memory,
            )
            .to_string(),
            Field::Elapsed => self.length(Some(self.elapsed(row))),
            Field::ElapsedSeconds => self.elapsed(row).as_secs().to_string(),
            Field::TimeLimit => self.length(job.time_limit),
            Field::TimeLeft => self.length(
                job.time_limit
                    .map(|limit| limit.saturating_sub(self.elapsed(row))),
            ),
            Field::Submit => self.moment(Some(labels.submitted_millis)),
            Field::Start => self.moment(row.run().map(|run| run.started_millis)),
            Field::End => self.moment(row.end().map(|end| end.unix_millis)),
            Field::CpuTime => times::long(Duration::from_micros(usage.cpu_micros)),
            Field::HeldCpuTime => times::long(self.elapsed(row).saturating_mul(cpus)),
            Field::MaxRss => format!("{}K", usage.max_rss_kib),
            Field::Restarts => row.run().map_or(0, |run| run.attempt).to_string(),
            Field::Partition if !labels.partition.is_empty() => labels.partition.clone(),
            Field::Partition | Field::Cluster => PARTITION.to_owned(),
            Field::Account => self.text(&labels.account),
            Field::Qos => self.text(&labels.qos),
            Field::User => labels.user.clone(),
            Field::Comment => self.text(&labels.comment),
            Field::Dependency => self.text(&labels.dependency),
            Field::WorkDir => job.cwd.to_string(),
            Field::Stdout => self.file(row, 0),
            Field::Stderr => self.file(row, 1),
        }
    }

    fn id(&self, row: &Row<'_>) -> String {
        let first = self.ids.job(row.job.first);
        match row.indices() {
            Some(indices) if row.waiting.is_some() => format!("{first}_[{indices}]"),
            Some(index) => format!("{first}_{index}"),
            None => first.to_string(),
        }
    }

    fn elapsed(&self, row: &Row<'_>) -> Duration {
        let until = row.end().map_or(self.clock.millis(), |end| end.unix_millis);
        Duration::from_millis(
            row.run()
                .map_or(0, |run| until.saturating_sub(run.started_millis)),
        )
    }

    fn length(&self, time: Option<Duration>) -> String {
        match (time, self.dialect) {
            (None, _) => "UNLIMITED".to_owned(),
            (Some(time), Dialect::Squeue) => times::short(time),
            (Some(time), _) => times::long(time),
        }
    }

    fn moment(&self, unix_millis: Option<u64>) -> String {
        match (unix_millis, self.dialect) {
            (Some(millis @ 1..), _) => self.clock.moment(millis),
            (_, Dialect::Squeue) => "N/A".to_owned(),
            _ => "Unknown".to_owned(),
        }
    }

    fn text(&self, label: &str) -> String {
        if label.is_empty() && self.dialect != Dialect::Sacct {
            "(null)"
        } else {
            label
        }
        .to_owned()
    }

    fn file(&self, row: &Row<'_>, stream: usize) -> String {
        let job = Job {
            labels: row.job.labels.clone(),
            files: row.job.files.clone(),
            ..Job::default()
        };
        let identity = Identity {
            job: self.ids.job(row.element.task),
            element: row
                .element
                .index
                .map(|index| (self.ids.job(row.job.first), index)),
        };
        let files = job.files_of(identity, &self.value(row, Field::BatchHost));
        files[stream]
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default()
    }
}
