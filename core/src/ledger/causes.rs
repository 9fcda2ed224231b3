//! Groups failures by what they have in common, so that one fault is told once.

use std::collections::HashMap;

use bstr::ByteSlice;

use crate::ids::TaskId;
use crate::task::Failure;

/// Failures of further kinds are counted together.
const MAX_CAUSES: usize = 100;
const OTHER_CAUSES: &str = "other causes";
const MAX_SHAPE: usize = 160;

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
    by_text: HashMap<String, usize>,
}

impl Causes {
    /// Counts failures, and returns their cause's index and whether it is new.
    pub fn add(&mut self, text: &str, count: u32, example: Example) -> (usize, bool) {
        let text = if self.causes.len() < MAX_CAUSES || self.by_text.contains_key(text) {
            text
        } else {
            OTHER_CAUSES
        };
        let Some(&index) = self.by_text.get(text) else {
            self.by_text.insert(text.to_owned(), self.causes.len());
            self.causes.push(Cause {
                text: text.to_owned(),
                count,
                example,
            });
            return (self.causes.len() - 1, true);
        };
        let cause = &mut self.causes[index];
        if cause.count == 0 || example.unix_millis < cause.example.unix_millis {
            cause.example = example;
        }
        cause.count += count;
        (index, false)
    }

    /// One failure no longer counts, since its task runs again.
    pub fn retract(&mut self, index: usize) {
        self.causes[index].count = self.causes[index].count.saturating_sub(1);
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
    match failure {
        Failure::Exit(_) | Failure::Signal(_) => match last_line(stderr_tail) {
            Some(line) => format!("{failure}: {}", shape(&line)),
            None => failure.to_string(),
        },
        Failure::CannotStart(cause) => Failure::CannotStart(shape(cause)).to_string(),
        Failure::TimeLimit(_) | Failure::MemoryLimit(_) | Failure::OutOfMemory => {
            failure.to_string()
        }
    }
}

/// The last line that says something: not a progress bar's leavings, a stack frame or R's farewell.
pub fn last_line(stderr_tail: &[u8]) -> Option<String> {
    let text = stderr_tail.to_str_lossy();
    let says_something = |line: &&str| {
        line.chars().any(char::is_alphanumeric)
            && !line.starts_with("at ")
            && !line.starts_with("Try '")
            && *line != "Execution halted"
    };
    console::strip_ansi_codes(&text)
        .rsplit(['\n', '\r'])
        .map(str::trim)
        .find(says_something)
        .map(str::to_owned)
}

/// Replaces numbers, paths and quoted names by `*`.
fn shape(line: &str) -> String {
    // What is missing here is the cause itself, not a detail of one task.
    let names_the_cause = ["command not found", "No module named", "no package called"]
        .iter()
        .any(|phrase| line.contains(phrase));
    let mut words: Vec<&str> = line.split_whitespace().collect();
    // Every task is line 1 of its own bash.
    if let ["bash:", "line", _, _, ..] = words[..] {
        words.drain(1..3);
    }
    let mut shaped: Vec<String> = Vec::new();
    let mut in_quotes = false;
    for (index, word) in words.iter().enumerate() {
        let core = word.trim_end_matches([':', ',', ';', '.', ')', ']']);
        let was_in_quotes = in_quotes;
        in_quotes = (in_quotes || core.starts_with(['\'', '"', '‘', '`']))
            && !core.ends_with(['\'', '"', '’', '`']);
        let is_quoted = was_in_quotes || core.starts_with(['\'', '"', '‘', '`']);
        // The subject in "program: subject: what went wrong".
        let is_subject = index == 1
            && words[0].ends_with(':')
            && word.ends_with(':')
            && !core.to_lowercase().contains("error");
        let is_name =
            is_quoted || is_subject || core.contains('/') || (core.contains('.') && index > 0);
        if core.contains(|c: char| c.is_ascii_digit()) || (is_name && !names_the_cause) {
            shaped.truncate(
                shaped.len() - usize::from(shaped.last().is_some_and(|last| last == "*")),
            );
            shaped.push(format!("*{}", &word[core.len()..]));
        } else {
            shaped.push((*word).to_owned());
        }
    }
    shaped.join(" ").chars().take(MAX_SHAPE).collect()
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
    fn the_number_of_causes_is_bounded() {
        let mut causes = Causes::default();
        (0..1000).for_each(|number| _ = causes.add(&number.to_string(), 1, Example::default()));
        assert_eq!(causes.earliest_first().len(), MAX_CAUSES + 1);
        assert_eq!(causes.get(MAX_CAUSES).count, 900);
    }
}
