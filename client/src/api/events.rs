//! Writes the events of added tasks: those that the coordinator tells of, and those that only the run's
//! files still know.

use std::io;

use hqt_core::api::events::{Cursor, TaskEnd, TaskEvent};
use hqt_core::ids::{IdRange, IdSet, TaskId};
use hqt_core::ledger::Phase;
use hqt_core::rundir::catalog::Catalog;
use hqt_core::rundir::details::{Details, windows};
use hqt_core::rundir::error::RunDirError;
use hqt_core::rundir::layout::RunDir;
use hqt_core::rundir::status::read_summary;
use serde::Serialize;
use serde_json::json;

use super::answers::{Lines, print};
use super::calls;
use super::lag::until_files_show;
use crate::slurm::liveness;
use crate::view::task::{TaskRow, exit_code_and_signal, reason_text};

#[derive(Debug, thiserror::Error)]
pub enum EventError {
    #[error(
        "the connection to the run is lost, and the run has not ended. Follow it again, from the last cursor"
    )]
    CutOff,
    #[error("the run's files lack the ends of some tasks. Check them with `hqt list`")]
    EndsMissing,
    #[error(transparent)]
    Run(#[from] RunDirError),
    #[error(transparent)]
    Output(#[from] io::Error),
}

#[derive(Serialize)]
struct Ended<'a> {
    event: &'static str,
    cursor: String,
    task: TaskId,
    state: &'static str,
    exit_code: Option<i32>,
    signal: Option<i32>,
    cause: Option<&'a str>,
    node: Option<&'a str>,
    seconds: Option<f64>,
    /// Only for a call that has returned one, and null if that is damaged.
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Option<String>>,
}

pub struct Follower<'a> {
    run: &'a RunDir,
    pub cursor: Cursor,
    /// The tasks whose end has been written, now or to an earlier follower.
    pub told: IdSet,
    /// Has the values of the calls that are being told of.
    details: Option<Details>,
    lines: Lines,
}

impl<'a> Follower<'a> {
    pub fn new(run: &'a RunDir, cursor: Cursor) -> Self {
        Self {
            run,
            cursor,
            told: IdSet::new(),
            details: None,
            lines: Lines::default(),
        }
    }

    pub fn tell_all(&mut self, events: &[TaskEvent]) -> Result<(), EventError> {
        let mut calls = IdSet::new();
        for event in events {
            if let TaskEvent::Ended(tasks, end) = event
                && end.has_value
            {
                calls.insert(tasks.clone());
            }
        }
        if !calls.is_empty() {
            let details = match &mut self.details {
                Some(details) => details,
                none => none.insert(Details::load(self.run, IdSet::new())?),
            };
            calls::turn_to_values(details, &calls)?;
        }
        for event in events {
            self.tell(event)?;
        }
        Ok(self.lines.flush()?)
    }

    fn tell(&mut self, event: &TaskEvent) -> Result<(), EventError> {
        let before = self.cursor;
        self.cursor.count += 1;
        match event {
            TaskEvent::Started(task, nodes) => {
                let node = nodes.split(',').next();
                let cursor = self.cursor.to_string();
                let line =
                    json!({"event": "started", "cursor": cursor, "task": task, "node": node});
                Ok(self.lines.add(line)?)
            }
            TaskEvent::Ended(tasks, end) => {
                self.told.insert(tasks.clone());
                for task in tasks.iter() {
                    // Whoever goes on from the middle of such a range is told all of it again.
                    self.tell_end(
                        task,
                        end,
                        if task + 1 == tasks.end {
                            self.cursor
                        } else {
                            before
                        },
                    )?;
                }
                Ok(())
            }
        }
    }

    fn tell_end(&mut self, task: TaskId, end: &TaskEnd, cursor: Cursor) -> Result<(), EventError> {
        let value = match &mut self.details {
            Some(details) if end.has_value => Some(calls::encoded_value(details, task)?.flatten()),
            _ => None,
        };
        let (exit_code, signal) =
            exit_code_and_signal(end.phase == Phase::Succeeded, end.failure.as_ref());
        let cancelled = (end.phase == Phase::Cancelled).then(|| "cancelled".to_owned());
        let cause = end
            .cause
            .clone()
            .or_else(|| reason_text(end.reason.as_ref()?))
            .or(cancelled);
        self.lines.add(Ended {
            event: "ended",
            cursor: cursor.to_string(),
            task,
            state: end.phase.name(),
            exit_code,
            signal,
            cause: cause.as_deref(),
            node: end.run.as_ref().and_then(|run| run.nodes.split(',').next()),
            seconds: end
                .run
                .as_ref()
                .map(|run| run.usage.wall_micros as f64 / 1e6),
            value,
        })?;
        Ok(())
    }

    /// Tells how all these tasks have ended, which brings it to the cursor `next`.
    pub fn close_gap(&mut self, ended: &IdSet, next: Cursor) -> Result<(), EventError> {
        let is_closed = until_files_show(|| {
            self.catch_up(Some(ended.clone()), next)?;
            Ok::<_, EventError>(
                ended
                    .iter()
                    .all(|tasks| self.told.gaps(tasks).next().is_none()),
            )
        })?;
        if is_closed {
            Ok(())
        } else {
            Err(EventError::EndsMissing)
        }
    }

    /// Tells from the files how `tasks` have ended, or all added tasks, as far as that has not been told.
    /// That brings it to the cursor `next`.
    pub fn catch_up(&mut self, tasks: Option<IdSet>, next: Cursor) -> Result<(), EventError> {
        let mut catalog = None;
        let mut tasks = match tasks {
            Some(tasks) => tasks,
            None => catalog
                .insert(Catalog::load(self.run)?)
                .workload
                .added_ids(),
        };
        for told in self.told.iter() {
            tasks.remove(told.clone());
        }
        let Some(end) = tasks.last().map(|last| last.end) else {
            self.cursor = next;
            return Ok(());
        };

        let mut catalog = catalog.map_or_else(|| Catalog::load(self.run), Ok)?;
        let summary = read_summary(self.run, liveness::has_job)?;
        let mut details = Details::load(self.run, IdSet::new())?;
        for window in windows(&tasks) {
            details.turn_to(window.clone())?;
            for task in window.iter().flat_map(IdRange::iter) {
                if task + 1 == end {
                    self.cursor = next;
                }
                if details.status(task).phase.has_ended()
                    && let Some(row) = TaskRow::of(task, &mut catalog, &details, &summary)?
                {
                    self.told.insert(task.alone());
                    self.tell_row(&row, calls::encoded_value(&mut details, task)?)?;
                }
            }
        }
        Ok(self.lines.flush()?)
    }

    fn tell_row(&mut self, row: &TaskRow, value: Option<Option<String>>) -> io::Result<()> {
        self.lines.add(Ended {
            event: "ended",
            cursor: self.cursor.to_string(),
            task: row.id,
            state: row.state,
            exit_code: row.exit_code,
            signal: row.signal,
            cause: row.cause.as_deref(),
            node: row.node.as_deref(),
            seconds: row.seconds,
            value,
        })
    }

    pub fn conclude(&mut self) -> Result<(), EventError> {
        let summary = read_summary(self.run, liveness::has_job)?;
        if !summary.state.has_ended() {
            return Err(EventError::CutOff);
        }
        if self.cursor != Cursor::NOW {
            self.catch_up(None, self.cursor)?;
        }
        Ok(print(
            json!({"event": "run_ended", "state": summary.state.name(), "reason": summary.reason}),
        )?)
    }
}
