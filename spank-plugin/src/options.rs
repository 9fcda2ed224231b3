//! The `--hq-*` options. Each is `hqt`'s option of the same name, and `hqt` checks its value.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use slurm_spank::{SpankHandle, SpankOption};

const PREFIX: &str = "--hq-";

/// Each option's name, what its value is called if it takes one, and its help.
const OPTIONS: [(&str, &str, &str); 40] = [
    (
        "tasks",
        "FILE",
        "Run each line of FILE as a task, or COMMAND for each line",
    ),
    ("join", "RUN", "Add this job's nodes to a live run"),
    ("dir", "DIR", "Where the run is kept (default FILE.hq)"),
    ("fresh", "", "Delete the old run, and start over"),
    ("rerun", "IDS|NAME|all", "Run succeeded tasks again"),
    ("jobs", "N", "Run at most N tasks at once"),
    ("pool", "NAME=N", "Declare a run-wide pool"),
    ("max-fails", "N", "Cancel the rest after N failures"),
    ("grace", "TIME", "Time between TERM and KILL"),
    ("print", "", "Also print the tasks' output"),
    ("quiet", "", "Say nothing unless something is wrong"),
    (
        "spool",
        "DIR",
        "Where output goes when the run directory is full",
    ),
    ("quota-path", "DIR", "Another folder that tasks write to"),
    ("quota-wait", "TIME", "How long to wait for room"),
    ("open", "", "Wait for tasks from hqt add"),
    ("idle", "TIME", "How long an open run may be idle"),
    (
        "node-timeout",
        "TIME",
        "Give up on a node that is silent for this long",
    ),
    ("keep-nodes", "", "Do not give idle nodes back"),
    (
        "chain",
        "N",
        "With sbatch, continue in up to N further jobs",
    ),
    ("format", "lines|jsonl", "The task file's format"),
    (
        "for",
        "NAME=LIST",
        "Repeat each command for 1..10, x,y,z or @FILE",
    ),
    (
        "table",
        "FILE",
        "Repeat each command for each row of a CSV file",
    ),
    ("cpus", "N", "CPUs for each task (default -c)"),
    ("gpus", "N", "GPUs for each task (default --gpus-per-task)"),
    ("mem", "SIZE", "Memory for each task"),
    ("resource", "NAME=N", "Take N of a pool"),
    ("affinity", "near|strict|none", "How tasks are bound"),
    ("time-limit", "TIME", "End a task after this long"),
    (
        "time-request",
        "TIME",
        "Start a task only with this much time left",
    ),
    ("retries", "N", "Further attempts after a failure"),
    ("priority", "N", "Higher goes first"),
    (
        "max-output",
        "SIZE",
        "Keep only the start and end of longer output",
    ),
    ("setup", "CMD", "Run this first in each task's shell"),
    ("cwd", "DIR", "The tasks' working directory"),
    ("env", "NAME=VALUE", "Set a variable"),
    ("scratch", "", "Give each task a temporary folder"),
    ("name", "NAME", "Name the first group"),
    ("after", "A,B", "Wait for these groups to succeed"),
    ("after-any", "A,B", "Wait for these groups to end"),
    (
        "after-each",
        "A",
        "Wait for A's tasks with the same variables",
    ),
];

pub fn register(spank: &mut SpankHandle) -> crate::Outcome {
    for (name, value, help) in OPTIONS {
        let option = SpankOption::new(&format!("hq-{name}")).usage(help);
        spank.register_option(if value.is_empty() {
            option
        } else {
            option.takes_value(value)
        })?;
    }
    Ok(())
}

/// Whether Slurm has seen any of the options: typed, on an `#SBATCH` line or inherited.
pub fn any_is_set(spank: &SpankHandle) -> bool {
    OPTIONS
        .iter()
        .any(|(name, ..)| spank.is_option_set(&format!("hq-{name}")))
}

pub fn takes_value(name: &str) -> bool {
    OPTIONS
        .iter()
        .any(|(other, value, _)| *other == name && !value.is_empty())
}

/// Our options by their full names, and the other words.
#[derive(Debug, Default, PartialEq)]
pub struct Sorted {
    pub ours: Vec<(&'static str, Option<OsString>)>,
    pub slurms: Vec<OsString>,
}

/// Sorts options that getopt has accepted. The library keeps only the last value of each.
pub fn sort(words: &[OsString]) -> Sorted {
    let (mut sorted, mut words) = (Sorted::default(), words.iter());
    while let Some(word) = words.next() {
        let mut parts = word
            .as_bytes()
            .strip_prefix(PREFIX.as_bytes())
            .into_iter()
            .flat_map(|rest| rest.splitn(2, |&byte| byte == b'='));
        let named = |given: &[u8]| {
            let exact = OPTIONS.iter().find(|(name, ..)| name.as_bytes() == given);
            exact.or_else(|| {
                OPTIONS
                    .iter()
                    .find(|(name, ..)| name.as_bytes().starts_with(given))
            })
        };
        match parts.next().and_then(named) {
            Some((name, "", _)) => sorted.ours.push((name, None)),
            Some((name, ..)) => sorted.ours.push((
                name,
                parts
                    .next()
                    .map(|value| OsString::from_vec(value.to_vec()))
                    .or_else(|| words.next().cloned()),
            )),
            None => sorted.slurms.push(word.clone()),
        }
    }
    sorted
}

/// sbatch's options that take no value, or only an attached one.
const SBATCH_SWITCHES: &str = "contiguous exclusive get-user-env hold ignore-pbs nice no-kill no-requeue overcommit oversubscribe \
    parsable propagate quiet reboot requeue spread-job test-only use-min-nodes verbose";

/// Where the options of a command line end, before getopt has seen it. After an option that is not
/// known to be a switch, a word counts as its value, so the true end may be earlier but not later.
pub fn end_of(words: &[OsString]) -> usize {
    let mut may_be_value = false;
    for (index, word) in words.iter().map(|word| word.to_string_lossy()).enumerate() {
        may_be_value = match (
            word.strip_prefix(PREFIX),
            word.strip_prefix("--"),
            word.strip_prefix('-'),
        ) {
            (_, Some(""), _) => return index + 1,
            (Some(ours), ..) => {
                !ours.contains('=')
                    && !OPTIONS
                        .iter()
                        .any(|&(name, value, _)| name == ours && value.is_empty())
            }
            (_, Some(long), _) => {
                !long.contains('=') && !SBATCH_SWITCHES.split(' ').any(|switch| switch == long)
            }
            (.., Some(short)) if !short.is_empty() => {
                short
                    .trim_start_matches(['H', 'k', 'l', 'O', 'Q', 's', 'u', 'v'])
                    .len()
                    == 1
            }
            // A colon starts the next part of a heterogeneous job.
            _ if may_be_value || word == ":" => false,
            _ => return index,
        };
    }
    words.len()
}

pub fn may_be_among(words: &[OsString]) -> bool {
    words[..end_of(words)]
        .iter()
        .any(|word| word.as_bytes().starts_with(PREFIX.as_bytes()))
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
        let expected = Sorted {
            ours: ours
                .map(|(name, value)| (name, value.map(OsString::from)))
                .to_vec(),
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
            .all(|line| may_be_among(&words(line)))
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
            .any(|line| may_be_among(&words(line)))
        );
    }
}
