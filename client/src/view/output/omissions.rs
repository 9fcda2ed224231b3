//! Names the output that a reader has left out: damaged, stale, missing or dropped by a limit.

use std::io;

use bytesize::ByteSize;
use hqt_core::ids::{IdSet, TaskId};
use hqt_core::rundir::details::{Details, Output};
use hqt_core::rundir::loss::Loss;

use super::sink::Sink;
use crate::view::console::tell;
use crate::view::loss::{self, Completeness, named_tasks};

#[derive(Default)]
pub struct Omissions {
    has_met_damage: bool,
    stale: IdSet,
}

impl Omissions {
    /// Call this once all that there is of the task's output has been copied to `sink`.
    pub fn check(
        &mut self,
        details: &Details,
        task: TaskId,
        sink: &mut Sink<'_>,
    ) -> io::Result<()> {
        let attempt = match details.output(task) {
            Output::Of(attempt) => attempt,
            Output::Absent => return Ok(()),
            Output::Stale => {
                self.note_stale(task);
                return Ok(());
            }
        };
        sink.end_line()?;
        let end = attempt.end.as_ref();
        let dropped = end.map_or(0, |end| end.streams[sink.stream() as usize].dropped);

        // Flushing puts the message in its place, where both go to one terminal.
        if let Some((file, cause)) = sink.unreadable() {
            let message =
                format!("the output of task {task} went to {file}, which cannot be read: {cause}");
            self.has_met_damage = true;
            sink.flush()?;
            tell(message);
        } else if !sink.has_all_of(attempt) {
            self.has_met_damage = true;
            sink.flush()?;
            tell(format_args!(
                "the output of task {task} is damaged after byte {}. Running the task file again \
                 replaces it",
                sink.written()
            ));
        } else if dropped > 0 {
            sink.flush()?;
            tell(format_args!(
                "--max-output dropped {} from the middle of task {task}'s output",
                ByteSize(dropped)
            ));
        }
        Ok(())
    }

    pub fn note_stale(&mut self, task: TaskId) {
        self.stale.insert(task.alone());
    }

    /// The task has new output after all.
    pub fn forget_stale(&mut self, task: TaskId) {
        self.stale.remove(task.alone());
    }

    /// Names what has not been named yet. What `--max-output` dropped was asked for, and is no fault.
    pub fn conclude(self, loss: Option<&Loss>) -> Completeness {
        if !self.stale.is_empty() {
            tell(format_args!(
                "the output of {} is stale, and is left out: it is from an earlier attempt that \
                 no longer counts, after --rerun or a change in what it waits for",
                named_tasks(&self.stale)
            ));
        }
        let results = loss::announce(loss);
        if self.has_met_damage || !self.stale.is_empty() {
            Completeness::Incomplete
        } else {
            results
        }
    }
}
