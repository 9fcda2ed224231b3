//! Says which of a run's results are missing, and where they may have been.

use std::fmt::Write;

use hqt_core::ids::{IdRange, IdSet, size};
use hqt_core::rundir::loss::{Clue, Loss};

use super::console::tell;
use super::words::counted;

const RANGES_NAMED: usize = 10;

/// Whether a reader has shown all that the run once had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[must_use]
pub enum Completeness {
    Whole,
    /// What is missing has been named on stderr.
    Incomplete,
}

impl Completeness {
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Whole => 0,
            Self::Incomplete => 1,
        }
    }
}

/// Names the loss on stderr, if there is one.
pub fn announce(loss: Option<&Loss>) -> Completeness {
    match loss {
        Some(loss) => {
            tell(explanation(loss));
            Completeness::Incomplete
        }
        None => Completeness::Whole,
    }
}

/// `30 results are missing or damaged`.
pub fn brief(loss: &Loss) -> String {
    if loss.is_in_doubt {
        return format!(
            "the run's summary is missing or damaged, and so may be {}",
            counted(loss.results, "result")
        );
    }
    let results = match loss.results {
        1 => "1 result is missing or damaged".to_owned(),
        count => format!("{count} results are missing or damaged"),
    };
    let unlisted = format!(
        "the run's list of tasks is damaged, and lacks {}",
        counted(loss.unlisted, "task")
    );
    match (loss.results, loss.unlisted) {
        (_, 0) => results,
        (0, _) => unlisted,
        _ => format!("{unlisted}, and {results}"),
    }
}

fn explanation(loss: &Loss) -> String {
    let mut text = brief(loss);
    if !loss.tasks.is_empty() {
        let _ = write!(text, " ({})", named_tasks(&loss.tasks));
    }
    for clue in &loss.clues {
        let _ = match clue {
            Clue::SpoolGone(spool) => write!(text, "; the spool {} is gone", spool.display()),
            Clue::FileGone(file) => write!(text, "; {} is gone", file.display()),
            Clue::FileCut(file) => write!(text, "; {} is cut short", file.display()),
        };
    }
    text + ". Running the task file again replaces what is missing"
}

/// `task 7`, or `tasks 7,10-20` as IDS is typed.
pub fn named_tasks(tasks: &IdSet) -> String {
    let mut ranges = Vec::new();
    let mut unnamed = size(tasks);
    for range in tasks.iter().take(RANGES_NAMED) {
        unnamed -= range.size();
        ranges.push(match range.size() {
            1 => range.start.to_string(),
            count => format!("{}-{}", range.start, range.start + (count - 1)),
        });
    }

    let noun = if size(tasks) == 1 { "task" } else { "tasks" };
    let mut text = format!("{noun} {}", ranges.join(","));
    if unnamed > 0 {
        let _ = write!(text, " and {unnamed} more");
    }
    text
}

#[cfg(test)]
mod tests {
    use hqt_core::ids::{TaskId, only};

    use super::*;

    #[test]
    fn tasks_are_named_as_they_are_typed_and_not_without_end() {
        let mut tasks = only(TaskId(7));
        assert_eq!(named_tasks(&tasks), "task 7");
        tasks.insert(TaskId(10)..TaskId(21));
        assert_eq!(named_tasks(&tasks), "tasks 7,10-20");
        tasks.extend((30..130).step_by(10).map(|id| TaskId(id).alone()));
        assert!(named_tasks(&tasks).ends_with(",90,100 and 2 more"));
    }
}
