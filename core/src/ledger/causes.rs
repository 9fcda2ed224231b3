//! Groups failures by what they have in common, so that one fault is told once.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use bstr::ByteSlice;

use crate::ids::{IdRange, TaskId};
use crate::task::Failure;

/// Failures of further kinds are counted together.
const MAX_CAUSES: usize = 100;
const OTHER_CAUSES: &str = "other causes";
/// In characters.
const MAX_PATTERN: usize = 160;
/// In a line with one of these, the name of what is missing is the cause, not a detail of one task.
const NAME_IS_THE_CAUSE: [&str; 5] = [
    "command not found",
    "No module named",
    "no package called",
    "module(s)",
    "modulefile",
];
/// An executor ends the tail of a task's errors with this if the task's shell ended in its setup.
pub const IN_SETUP: &[u8] = b"\n(in its setup)\n";
/// Lmod says what is wrong in the paragraph that starts so, and then gives advice.
const LMOD_ERROR: &str = "Lmod has detected the following error:";
/// An executor names the rank that has failed first in a line that starts so.
pub const OF_A_RANK: &str = "hqt: rank ";
/// That line ends so if the rank has aborted.
pub const CALLED_ABORT: &str = "called MPI_Abort";
/// Open MPI says this, and then explains it at length.
const OPEN_MPI_ABORT: &str = "MPI_ABORT was invoked";
const PUNCTUATION: [char; 6] = [':', ',', ';', '.', ')', ']'];
const OPENING_QUOTES: [char; 4] = ['\'', '"', '‘', '`'];
const CLOSING_QUOTES: [char; 4] = ['\'', '"', '’', '`'];

#[derive(Clone, Debug, PartialEq)]
pub struct Cause {
    pub text: String,
    pub count: u32,
    pub example: Example,
}

/// The earliest failure with a cause.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Example {
    pub task: TaskId,
    pub unix_millis: u64,
    pub node: Option<String>,
    pub stderr_tail: String,
}

#[derive(Clone, Debug, Default)]
pub struct Causes {
    causes: Vec<Cause>,
    index_by_text: HashMap<String, usize>,
    /// For a cause, an example from another node than its own example's. It takes over if the first
    /// node's failures are taken back.
    spare_examples: HashMap<usize, Example>,
    /// The causes whose example has been taken back. Their next failure replaces it.
    without_example: HashSet<usize>,
}

impl Causes {
    /// Counts failures, and returns their cause's index and whether it is new.
    pub fn add(&mut self, text: &str, count: u32, example: Example) -> (usize, bool) {
        let has_own_entry = self.causes.len() < MAX_CAUSES || self.index_by_text.contains_key(text);
        let text = if has_own_entry { text } else { OTHER_CAUSES };

        let Some(&index) = self.index_by_text.get(text) else {
            let index = self.causes.len();
            self.index_by_text.insert(text.to_owned(), index);
            self.causes.push(Cause {
                text: text.to_owned(),
                count,
                example,
            });
            return (index, true);
        };

        let cause = &mut self.causes[index];
        if self.without_example.remove(&index) {
            cause.example = example;
            self.spare_examples.remove(&index);
        } else {
            let mut later = example;
            if later.unix_millis < cause.example.unix_millis {
                std::mem::swap(&mut later, &mut cause.example);
            }
            if later.node != cause.example.node {
                self.spare_examples.insert(index, later);
            }
        }
        cause.count += count;
        (index, false)
    }

    /// The failures of these `tasks` no longer count, since the tasks run again.
    pub fn retract(&mut self, index: usize, tasks: &Range<TaskId>) {
        let cause = &mut self.causes[index];
        cause.count = cause.count.saturating_sub(tasks.size());

        if self
            .spare_examples
            .get(&index)
            .is_some_and(|spare| tasks.contains(&spare.task))
        {
            self.spare_examples.remove(&index);
        }
        if tasks.contains(&cause.example.task) {
            match self.spare_examples.remove(&index) {
                Some(spare) => cause.example = spare,
                None => {
                    self.without_example.insert(index);
                }
            }
        }
    }

    pub fn get(&self, index: usize) -> &Cause {
        &self.causes[index]
    }

    pub fn earliest_first(&self) -> Vec<&Cause> {
        let mut causes: Vec<&Cause> = self.causes.iter().filter(|cause| cause.count > 0).collect();
        causes.sort_by_key(|cause| (cause.example.unix_millis, cause.example.task));
        causes
    }
}

/// The cause of a failure, without what is particular to its task.
pub fn describe(failure: &Failure, stderr_tail: &[u8]) -> String {
    if let Some(before) = stderr_tail.strip_suffix(IN_SETUP) {
        return format!("its setup failed: {}", describe(failure, before));
    }
    match failure {
        Failure::Exit(_) | Failure::Signal(_) => match last_line(stderr_tail) {
            Some(line) => format!("{failure}: {}", pattern(&line)),
            None => failure.to_string(),
        },
        Failure::CannotStart(cause) => Failure::CannotStart(pattern(cause)).to_string(),
        Failure::TimeLimit(_)
        | Failure::MemoryLimit(_)
        | Failure::OutOfMemory
        | Failure::NodeSetup(_) => failure.to_string(),
    }
}

/// The last line that says something: not the rest of a progress bar, a stack frame, a pointer to
/// `--help`, the line with which R ends every error, or Lmod's advice.
pub fn last_line(stderr_tail: &[u8]) -> Option<String> {
    let text = stderr_tail
        .strip_suffix(IN_SETUP)
        .unwrap_or(stderr_tail)
        .to_str_lossy();
    let text = console::strip_ansi_codes(&text);
    if let Some((_, error)) = text.rsplit_once(LMOD_ERROR) {
        let paragraph = error.trim_start().split("\n\n").next().unwrap_or_default();
        return Some(Vec::from_iter(paragraph.split_whitespace()).join(" "));
    }
    let says_something = |line: &&str| {
        line.chars().any(char::is_alphanumeric)
            && !line.starts_with("at ")
            && !line.starts_with("Try '")
            && *line != "Execution halted"
    };
    let lines = text.rsplit(['\n', '\r']).map(str::trim);
    let mut lines = lines.filter(says_something);
    let abort = lines
        .clone()
        .find(|line| line.starts_with(OPEN_MPI_ABORT) || line.ends_with(CALLED_ABORT));
    let own = lines
        .clone()
        .find(|line| !is_slurms_aftermath(line) && !line.starts_with(OF_A_RANK));
    abort.or(own).or(lines.next()).map(str::to_owned)
}

/// Whether it is one of the lines with which Slurm ends a step of which a rank has failed.
pub fn is_slurms_aftermath(line: &str) -> bool {
    let is_sruns = [
        "Job step aborted",
        "Terminating StepId",
        ": task ",
        ": tasks ",
    ]
    .iter()
    .any(|words| line.contains(words));
    (is_sruns && line.starts_with("srun: ")) || line.contains("error: *** STEP ")
}

/// Replaces what is likely to differ from task to task by `*`: numbers, paths and quoted names.
/// Neighbouring words that are replaced become one `*`.
fn pattern(line: &str) -> String {
    let keeps_names = NAME_IS_THE_CAUSE.iter().any(|phrase| line.contains(phrase));
    let mut words: Vec<&str> = line.split_whitespace().collect();
    // Every task is line 1 of its own bash.
    if let ["bash:", "line", _, _, ..] = words[..] {
        words.drain(1..3);
    }

    let mut pattern: Vec<String> = Vec::new();
    let mut is_quote_open = false;
    for (index, word) in words.iter().enumerate() {
        let bare = word.trim_end_matches(PUNCTUATION);
        let is_quoted = is_quote_open || bare.starts_with(OPENING_QUOTES);
        is_quote_open = is_quoted && !bare.ends_with(CLOSING_QUOTES);

        // The subject in "program: subject: what went wrong".
        let is_subject = index == 1
            && words[0].ends_with(':')
            && word.ends_with(':')
            && !bare.to_lowercase().contains("error");
        let is_path = bare.contains('/') || (bare.contains('.') && index > 0);
        let is_name = is_quoted || is_subject || is_path;
        let has_digit = bare.contains(|c: char| c.is_ascii_digit());

        if has_digit || (is_name && !keeps_names) {
            if pattern.last().is_some_and(|last| last == "*") {
                pattern.pop();
            }
            let punctuation = &word[bare.len()..];
            pattern.push(format!("*{punctuation}"));
        } else {
            pattern.push((*word).to_owned());
        }
    }
    pattern.join(" ").chars().take(MAX_PATTERN).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cause(stderr_tail: &str) -> String {
        describe(&Failure::Exit(1), stderr_tail.as_bytes())
    }

    #[test]
    fn tasks_that_miss_different_files_share_a_cause() {
        for name in ["in/17.dat", "alpha", "beta.txt", "'two words'"] {
            assert_eq!(
                cause(&format!(
                    "reading\ncat: {name}: No such file or directory\n\n"
                )),
                "exit status 1: cat: *: No such file or directory"
            );
        }
        let python = |name: &str| {
            cause(&format!(
                "FileNotFoundError: [Errno 2] No such file or directory: '{name}'"
            ))
        };
        assert_eq!(python("a b c"), python("d"));
    }

    #[test]
    fn different_faults_stay_apart() {
        assert_ne!(
            cause("cat: a: Permission denied"),
            cause("cat: a: Is a directory")
        );
        assert_ne!(
            cause("bash: line 1: blast: command not found"),
            cause("bash: line 1: bwa: command not found")
        );
        assert_eq!(cause(""), "exit status 1");
    }

    #[test]
    fn a_task_that_runs_again_is_no_longer_the_example() {
        let on = |node: &str, task: u32| Example {
            task: TaskId(task),
            unix_millis: task.into(),
            node: Some(node.to_owned()),
            ..Example::default()
        };
        let mut causes = Causes::default();
        for example in [on("broken", 1), on("sound", 2), on("broken", 3)] {
            causes.add("exit status 1", 1, example);
        }

        causes.retract(0, &TaskId(1).alone());
        causes.retract(0, &TaskId(3).alone());
        assert_eq!(
            (causes.get(0).count, &causes.get(0).example),
            (1, &on("sound", 2))
        );

        causes.retract(0, &TaskId(2).alone());
        assert!(causes.earliest_first().is_empty());
        causes.add("exit status 1", 1, on("sound", 4));
        assert_eq!(causes.get(0).example, on("sound", 4));
    }

    #[test]
    fn the_number_of_causes_is_bounded() {
        let mut causes = Causes::default();
        for number in 0..1000 {
            causes.add(&number.to_string(), 1, Example::default());
        }
        assert_eq!(causes.earliest_first().len(), MAX_CAUSES + 1);
        assert_eq!(causes.get(MAX_CAUSES).count, 900);
    }
}
