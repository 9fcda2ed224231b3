//! The `--hq-*` options. Each is `hqt`'s option of the same name, and `hqt` checks its value.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use hqt_slurm_syntax::{Command, Syntax, Value};
use slurm_spank::{SpankHandle, SpankOption};

const PREFIX: &str = "--hq-";

struct OptionInfo {
    /// Without the prefix.
    name: &'static str,
    /// What its value is called; none for a switch.
    value: Option<&'static str>,
    help: &'static str,
}

const fn valued(name: &'static str, value: &'static str, help: &'static str) -> OptionInfo {
    OptionInfo {
        name,
        value: Some(value),
        help,
    }
}

const fn switch(name: &'static str, help: &'static str) -> OptionInfo {
    OptionInfo {
        name,
        value: None,
        help,
    }
}

const OPTIONS: &[OptionInfo] = &[
    valued(
        "tasks",
        "FILE",
        "Run each line of FILE as a task, or COMMAND for each line",
    ),
    valued("join", "RUN", "Add this job's nodes to a live run"),
    switch(
        "settings",
        "Show the site's settings for hq-tasks, and start nothing",
    ),
    valued("dir", "DIR", "Where the run is kept (default FILE.hq)"),
    switch("fresh", "Delete the old run, and start over"),
    valued("rerun", "IDS|NAME|all", "Run succeeded tasks again"),
    valued("jobs", "N", "Run at most N tasks at once"),
    valued("pool", "NAME=N", "Declare a run-wide pool"),
    valued("max-fails", "N", "Cancel the rest after N failures"),
    switch("trust-nodes", "Never blame a node for failed tasks"),
    valued("grace", "TIME", "Time between TERM and KILL"),
    switch("print", "Also print the tasks' output"),
    switch("quiet", "Say nothing unless something is wrong"),
    switch("verbose", "Show what hqt does; twice for each task too"),
    valued(
        "spool",
        "DIR",
        "Where output goes when the run directory is full",
    ),
    valued("quota-path", "DIR", "Another folder that tasks write to"),
    valued("quota-wait", "TIME", "How long to wait for room"),
    switch("open", "Wait for tasks from hqt add"),
    valued("idle", "TIME", "How long an open run may be idle"),
    valued(
        "node-timeout",
        "TIME",
        "Give up on a node that is silent for this long",
    ),
    switch("keep-nodes", "Do not give idle nodes back"),
    valued(
        "node-gpus",
        "LIST|all",
        "The GPUs of each node that are the run's",
    ),
    valued(
        "chain",
        "N",
        "With sbatch, continue in up to N further jobs",
    ),
    valued(
        "format",
        "FORMAT",
        "The task file's format: lines, jsonl, disbatch or hyperqueue",
    ),
    valued(
        "for",
        "NAME=LIST",
        "Repeat each command for 1..10, x,y,z or @FILE",
    ),
    valued(
        "table",
        "FILE",
        "Repeat each command for each row of a CSV file",
    ),
    valued(
        "glob",
        "NAME=PATTERN",
        "Repeat each command for each matching file",
    ),
    valued("cpus", "N", "CPUs for each task (default -c)"),
    valued("gpus", "N", "GPUs for each task (default --gpus-per-task)"),
    valued("mem", "SIZE", "Memory for each task"),
    valued("ranks", "N", "Ranks for each task's own srun"),
    valued("nodes", "N", "Spread each task's ranks over N nodes"),
    valued("mpi", "TYPE", "The MPI plugin for each task's srun"),
    valued("resource", "NAME=N", "Take N of a pool"),
    valued("affinity", "near|strict|none", "How tasks are bound"),
    valued("time-limit", "TIME", "End a task after this long"),
    valued(
        "time-request",
        "TIME",
        "Start a task only with this much time left",
    ),
    valued("retries", "N", "Further attempts after a failure"),
    valued("priority", "N", "Higher goes first"),
    valued(
        "max-output",
        "SIZE",
        "Keep only the start and end of longer output",
    ),
    valued("setup", "CMD", "Run this first in each task's shell"),
    valued(
        "node-setup",
        "CMD",
        "Run this once on each node, for the tasks' shells",
    ),
    valued(
        "node-teardown",
        "CMD",
        "Run this when a node leaves the run",
    ),
    valued("stdout", "PATH", "Write each task's output to this file"),
    valued("stderr", "PATH", "Write each task's errors to this file"),
    valued(
        "warn",
        "SIGNAL@TIME",
        "Signal tasks this long before time is up",
    ),
    valued(
        "again-on-exit",
        "N",
        "This exit status means: saved, go on later",
    ),
    valued("cwd", "DIR", "The tasks' working directory"),
    valued("env", "NAME=VALUE", "Set a variable"),
    switch("scratch", "Give each task a temporary folder"),
    valued("name", "NAME", "Name the first group"),
    valued("after", "A,B", "Wait for these groups to succeed"),
    valued("after-any", "A,B", "Wait for these groups to end"),
    valued(
        "after-each",
        "A",
        "Wait for A's tasks with the same variables",
    ),
    // These come last, so that an abbreviation keeps its meaning.
    switch(
        "tag",
        "Print the tasks' output, each line behind its task's values",
    ),
    switch("dry-run", "Say what would run and why, and change nothing"),
    switch("null", "The file's entries end in NUL"),
    valued("colsep", "SEP", "Split each entry into {1}, {2} and so on"),
    valued(
        "array",
        "INDICES",
        "FILE is a batch script, to run for each index",
    ),
    switch("pack", "Run COMMAND, and the jobs that it submits as tasks"),
    switch(
        "real-job-id",
        "Give such jobs the allocation's $SLURM_JOB_ID",
    ),
];

pub fn register(spank: &mut SpankHandle) -> crate::Outcome {
    for info in OPTIONS {
        let mut option = SpankOption::new(&format!("hq-{}", info.name)).usage(info.help);
        if let Some(value) = info.value {
            option = option.takes_value(value);
        }
        spank.register_option(option)?;
    }
    Ok(())
}

/// Whether Slurm has seen any of the options: typed, on an `#SBATCH` line or inherited.
pub fn any_is_set(spank: &SpankHandle) -> bool {
    OPTIONS
        .iter()
        .any(|info| spank.is_option_set(&format!("hq-{}", info.name)))
}

fn named(name: &[u8]) -> Option<&'static OptionInfo> {
    OPTIONS.iter().find(|info| info.name.as_bytes() == name)
}

/// As in getopt, the start of a name will do.
fn abbreviated(start: &[u8]) -> Option<&'static OptionInfo> {
    named(start).or_else(|| {
        OPTIONS
            .iter()
            .find(|info| info.name.as_bytes().starts_with(start))
    })
}

pub fn takes_value(name: &str) -> bool {
    named(name.as_bytes()).is_some_and(|info| info.value.is_some())
}

/// One of our options on a command line.
#[derive(Debug, PartialEq)]
pub struct Given {
    /// In full, and without the prefix.
    pub name: &'static str,
    pub value: Option<OsString>,
}

/// A command line's options, sorted into ours and the words that are Slurm's.
#[derive(Debug, Default, PartialEq)]
pub struct SortedOptions {
    pub ours: Vec<Given>,
    pub slurms: Vec<OsString>,
}

impl SortedOptions {
    pub fn last(&self, name: &str) -> Option<&Given> {
        self.ours.iter().rfind(|option| option.name == name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.last(name).is_some()
    }
}

/// Sorts options that getopt has accepted. The SPANK library cannot do this for us, since it keeps
/// only the last value of each.
pub fn sort(words: &[OsString]) -> SortedOptions {
    let mut sorted = SortedOptions::default();
    let mut words = words.iter();
    while let Some(word) = words.next() {
        let Some(rest) = word.as_bytes().strip_prefix(PREFIX.as_bytes()) else {
            sorted.slurms.push(word.clone());
            continue;
        };
        let mut parts = rest.splitn(2, |&byte| byte == b'=');
        let Some(info) = parts.next().and_then(abbreviated) else {
            sorted.slurms.push(word.clone());
            continue;
        };
        let value = if info.value.is_none() {
            None
        } else if let Some(attached) = parts.next() {
            Some(OsString::from_vec(attached.to_vec()))
        } else {
            words.next().cloned()
        };
        sorted.ours.push(Given {
            name: info.name,
            value,
        });
    }
    sorted
}

/// Where the options of a command line end, before getopt has seen it. After an option that is not
/// known to be a switch, a word counts as its value, so the true end may be earlier but not later.
pub fn end_of(words: &[OsString], command: Command) -> usize {
    let mut may_be_value = false;
    for (index, word) in words.iter().enumerate() {
        let word = word.to_string_lossy();
        if word == "--" {
            return index + 1;
        }
        if word.starts_with('-') && word != "-" {
            may_be_value = may_take_next_word(&word, command);
        } else if may_be_value || word == ":" {
            // A colon starts the next part of a heterogeneous job.
            may_be_value = false;
        } else {
            return index;
        }
    }
    words.len()
}

fn may_take_next_word(option: &str, command: Command) -> bool {
    // An option that is not known may be another plugin's.
    let may_need_value =
        |syntax: Option<Syntax>| syntax.is_none_or(|it| it.value == Value::Required);
    if let Some(ours) = option.strip_prefix(PREFIX) {
        let is_switch = abbreviated(ours.as_bytes()).is_some_and(|info| info.value.is_none());
        return !ours.contains('=') && !is_switch;
    }
    if let Some(long) = option.strip_prefix("--") {
        return !long.contains('=') && may_need_value(command.long_option(long));
    }

    // After any switches there is one letter, with no value attached to it.
    let is_switch = |letter: &u8| {
        let syntax = command.short_option(*letter);
        syntax.is_some_and(|it| it.value == Value::None)
    };
    let rest: Vec<u8> = option.bytes().skip(1).skip_while(is_switch).collect();
    matches!(rest[..], [letter] if may_need_value(command.short_option(letter)))
}

/// Whether any of the words looks like one of our options.
pub fn any_looks_like_ours(words: &[OsString]) -> bool {
    words
        .iter()
        .any(|word| word.as_bytes().starts_with(PREFIX.as_bytes()))
}

/// Whether one of our options may be among the options of this command line.
pub fn may_be_among(words: &[OsString], command: Command) -> bool {
    any_looks_like_ours(&words[..end_of(words, command)])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(OsString::from).collect()
    }

    #[test]
    fn every_value_is_kept_in_every_spelling() {
        let ours = [
            ("tasks", Some("f")),
            ("for", Some("a=1")),
            ("for", Some("b=2")),
            ("fresh", None),
            ("after", Some("x")),
        ];
        let expected = SortedOptions {
            ours: ours
                .map(|(name, value)| Given {
                    name,
                    value: value.map(OsString::from),
                })
                .into(),
            slurms: words("-N 2"),
        };
        assert_eq!(
            sort(&words(
                "--hq-ta f -N 2 --hq-for=a=1 --hq-for b=2 --hq-fresh --hq-after=x"
            )),
            expected
        );
    }

    #[test]
    fn a_programs_own_argument_is_told_apart_where_that_needs_no_getopt() {
        assert!(
            [
                "--hq-tasks=f",
                "-N 2 -l --hq-tasks=f",
                "--unknown prog --hq-tasks=f"
            ]
            .iter()
            .all(|line| may_be_among(&words(line), Command::Srun))
        );
        assert!(
            ![
                "prog --hq-tasks=f",
                "-N2 prog --hq-x",
                "-N 2 prog --hq-x",
                "-- --hq-x",
                "--exclusive -v prog --hq-x",
                "-n 1"
            ]
            .iter()
            .any(|line| may_be_among(&words(line), Command::Srun))
        );
    }
}
