//! The user's options for srun or sbatch.
//!
//! They go to Slurm as typed, and only the few that bear on a run are understood. So there is no
//! table of all of Slurm's options here: the words hold no command, and therefore a word without a
//! dash can only be the value of the option before it.

use std::ffi::OsStr;

use bstr::{BString, ByteSlice};
use hqt_core::paths::path;
use hqt_core::protocol::messages::StepShape;
use serde::{Deserialize, Serialize};

/// The short options that are understood, with their long names. The rest of the word is the value.
const SHORT_NAMES: [(u8, &str); 10] = [
    (b'n', "ntasks"),
    (b'N', "nodes"),
    (b'c', "cpus-per-task"),
    (b'G', "gpus"),
    (b'D', "chdir"),
    (b'o', "output"),
    (b'e', "error"),
    (b'a', "array"),
    (b'J', "job-name"),
    (b'W', "wait"),
];
/// Other short options that take a value. The rest of their word is not more options.
const SHORT_WITH_VALUE: &[u8] = b"ABbCdFIiKkLmpqrSTtwx";
/// With those of `SHORT_NAMES`, the long options that are recognised when abbreviated.
const LONG_NAMES: &str = "ntasks-per-node ntasks-per-gpu ntasks-per-socket ntasks-per-core \
    tasks-per-node gpus-per-task gpus-per-node gpus-per-socket gres tres-per-task hint \
    threads-per-core cpu-bind exact exclusive pty multi-prog het-group wrap parsable test-only \
    jobid quiet";
/// Options that cannot work with a task file, each with what to do instead.
const UNSUPPORTED: [(&str, &str); 4] = [
    ("pty", "tasks have no terminal; leave it out"),
    (
        "multi-prog",
        "the task file already says what to run; leave it out",
    ),
    (
        "test-only",
        "check the file with `hqt plan`, and ask Slurm without it",
    ),
    (
        "wrap",
        "the task file takes the place of the script; leave it out",
    ),
];
const INSTEAD_OF_ARRAY: &str = "each of its jobs would claim the same run. Use `#HQ --for i=1..N` \
    for the tasks, and --hq-join (`hqt join`) to add an array's jobs to a live run";

/// One option. Queued jobs have these fields in their scripts, as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct SlurmOption {
    /// The long name. It is empty for a short option that is not understood.
    name: String,
    value: Option<BString>,
    /// The option and its value as they go to Slurm.
    words: Vec<BString>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SlurmOptions(Vec<SlurmOption>);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum OptionError {
    #[error(
        "heterogeneous jobs are not supported. Start the run with one part, and add each other one with --hq-join or `hqt join`"
    )]
    Heterogeneous,
    #[error("--{0} cannot be used with a task file: {1}")]
    Unsupported(&'static str, &'static str),
    #[error("`{0}` among the Slurm options is not an option")]
    Stray(BString),
    #[error(
        "--hq-* options cannot be among the Slurm options or on #SBATCH lines. Put task options on #HQ lines, and run options on the command line"
    )]
    Ours,
}

/// What a job's options say about its tasks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobShape {
    pub cpus_per_task: Option<u32>,
    pub gpus_per_task: Option<u32>,
    pub has_gpus: bool,
    /// Slurm would give each rank only some of the step's GPUs.
    pub binds_gpus: bool,
    /// The options say how many ranks there are, so the step's share is that many times `-c`.
    pub has_rank_count: bool,
    pub one_thread_per_core: bool,
}

impl JobShape {
    pub fn for_step(&self) -> StepShape {
        StepShape {
            cpus_per_rank: self.has_rank_count.then(|| self.cpus_per_task.unwrap_or(1)),
            one_thread_per_core: self.one_thread_per_core,
        }
    }

    /// A step's shape, with what it leaves open taken from the `job` that it is in.
    #[must_use]
    pub fn within(self, job: Self) -> Self {
        Self {
            cpus_per_task: self.cpus_per_task.or(job.cpus_per_task),
            gpus_per_task: self.gpus_per_task.or(job.gpus_per_task),
            has_gpus: self.has_gpus || job.has_gpus,
            binds_gpus: self.binds_gpus || job.binds_gpus,
            has_rank_count: self.has_rank_count || job.has_rank_count,
            one_thread_per_core: self.one_thread_per_core || job.one_thread_per_core,
        }
    }

    /// `value` looks an option up by its long name.
    pub fn from_options(value: impl Fn(&str) -> Option<String>) -> Self {
        let gpus_per_task = match value("gpus-per-task") {
            Some(list) => Some(count_in(&list)),
            None => value("tres-per-task").and_then(|list| gpus_in_tres(&list)),
        };
        let has_gpus_per_task = gpus_per_task.is_some_and(|gpus| gpus > 0);
        let has_gpu_option = ["gpus", "gpus-per-node", "gpus-per-socket"]
            .iter()
            .any(|name| value(name).is_some_and(|list| count_in(&list) > 0));
        let has_gpu_gres =
            value("gres").is_some_and(|list| list.contains("gpu") && count_in(&list) > 0);
        Self {
            cpus_per_task: value("cpus-per-task").and_then(|count| count.parse().ok()),
            gpus_per_task,
            has_gpus: has_gpus_per_task || has_gpu_option || has_gpu_gres,
            binds_gpus: has_gpus_per_task || value("ntasks-per-gpu").is_some(),
            has_rank_count: ["ntasks", "ntasks-per-node", "tasks-per-node"]
                .iter()
                .any(|name| value(name).is_some()),
            one_thread_per_core: value("hint").is_some_and(|hint| hint.contains("nomultithread"))
                || value("threads-per-core").as_deref() == Some("1"),
        }
    }
}

/// The sum of the counts in a list of resources. In `2`, `a100:2` and `gres/gpu=2` the count comes
/// last, and in `gpu` it is 1.
fn count_in(list: &str) -> u32 {
    let mut total = 0u32;
    for entry in list.split(',') {
        let last_field = entry.rsplit([':', '=']).next().unwrap_or(entry);
        total = total.saturating_add(last_field.parse().unwrap_or(1));
    }
    total
}

/// The GPUs in a value of `--tres-per-task`, such as `cpu=4,gres/gpu=2`.
fn gpus_in_tres(list: &str) -> Option<u32> {
    let entry = list.split([',', ';']).find(|entry| entry.contains("gpu"))?;
    Some(count_in(entry))
}

/// The long name that `given` is or abbreviates, or `given` itself if it is not understood.
fn long_name(given: &str) -> &str {
    let mut known: Vec<&str> = SHORT_NAMES.iter().map(|(_, name)| *name).collect();
    known.extend(LONG_NAMES.split_whitespace());
    if known.contains(&given) {
        return given;
    }
    known
        .into_iter()
        .find(|name| name.starts_with(given))
        .unwrap_or(given)
}

fn name_of_short(letter: u8) -> Option<&'static str> {
    let (_, name) = SHORT_NAMES.iter().find(|(short, _)| *short == letter)?;
    Some(name)
}

/// The option in a word that is `--` and then `text`.
fn long_option(text: &[u8]) -> SlurmOption {
    let (name, value) = match text.split_once_str("=") {
        Some((name, value)) => (name, Some(value.into())),
        None => (text, None),
    };
    SlurmOption {
        name: long_name(&name.to_str_lossy()).to_owned(),
        value,
        words: vec![[b"--", text].concat().into()],
    }
}

/// The options in a word that is `-` and then `letters`. `-vln8` holds `-v`, `-l` and `-n8`.
fn short_options(mut letters: &[u8]) -> Vec<SlurmOption> {
    let mut options = Vec::new();
    while let Some((&letter, rest)) = letters.split_first() {
        letters = rest;
        let mut name = name_of_short(letter);
        let mut value: &[u8] = b"";
        if name.is_some() || SHORT_WITH_VALUE.contains(&letter) {
            value = std::mem::take(&mut letters);
        } else if letter == b'Q' {
            name = Some("quiet");
        }
        options.push(SlurmOption {
            name: name.unwrap_or_default().to_owned(),
            value: (!value.is_empty()).then(|| value.into()),
            words: vec![[&[b'-', letter], value].concat().into()],
        });
    }
    options
}

impl SlurmOptions {
    /// `words` must hold options only, and no command.
    pub fn parse(words: Vec<BString>) -> Result<Self, OptionError> {
        let mut options: Vec<SlurmOption> = Vec::new();
        for word in words {
            match word.as_slice() {
                b"--" => {}
                b":" | b"hetjob" | b"packjob" => return Err(OptionError::Heterogeneous),
                [b'-', b'-', text @ ..] => options.push(long_option(text)),
                [b'-', letters @ ..] if !letters.is_empty() => {
                    options.extend(short_options(letters));
                }
                _ => match options.last_mut() {
                    Some(last) if last.value.is_none() => {
                        last.value = Some(word.clone());
                        last.words.push(word);
                    }
                    _ => return Err(OptionError::Stray(word)),
                },
            }
        }
        let options = Self(options);
        options.check()?;
        Ok(options)
    }

    fn check(&self) -> Result<(), OptionError> {
        if self.0.iter().any(|option| option.name.starts_with("hq-")) {
            return Err(OptionError::Ours);
        }
        if self.has("het-group") {
            return Err(OptionError::Heterogeneous);
        }
        for (name, advice) in UNSUPPORTED {
            if self.has(name) {
                return Err(OptionError::Unsupported(name, advice));
            }
        }
        Ok(())
    }

    /// These options, unless they ask for an array: a run has one coordinator, and so one job.
    pub fn for_one_job(self) -> Result<Self, OptionError> {
        if self.has("array") {
            return Err(OptionError::Unsupported("array", INSTEAD_OF_ARRAY));
        }
        Ok(self)
    }

    /// Whether `-c` says more than the size of a task: Slurm multiplies it by a number of ranks,
    /// or `--exact` limits the step to it.
    pub fn sizes_the_step(&self) -> bool {
        let counts_ranks = self.0.iter().any(|option| option.name.contains("tasks"));
        let ranks_follow_gpus = self.has("gpus-per-task")
            && (self.has("gpus") || self.has("gpus-per-node") || self.has("gres"));
        self.has("exact") || counts_ranks || ranks_follow_gpus
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|option| option.name == name)
    }

    /// An option's value. If it is given twice the last counts, as with Slurm.
    pub fn value(&self, name: &str) -> Option<&BString> {
        let option = self.0.iter().rfind(|option| option.name == name)?;
        option.value.as_ref()
    }

    /// The number that an option's value starts with, as in `--nodes=2-4`.
    pub fn number(&self, name: &str) -> Option<u32> {
        let value = self.value(name)?;
        let digits = value.split(|byte| !byte.is_ascii_digit()).next()?;
        digits.to_str().ok()?.parse().ok()
    }

    /// Removes an option, and returns its value.
    pub fn take(&mut self, name: &str) -> Option<BString> {
        let value = self.value(name).cloned();
        self.0.retain(|option| option.name != name);
        value
    }

    /// Adds `--NAME=VALUE` at the end, where it overrides any earlier value.
    pub fn push(&mut self, name: &str, value: &str) {
        self.0
            .push(long_option(format!("{name}={value}").as_bytes()));
    }

    /// These options and then `later`, which win.
    #[must_use]
    pub fn then(&self, later: &Self) -> Self {
        Self([self.0.clone(), later.0.clone()].concat())
    }

    pub fn words(&self) -> impl Iterator<Item = &OsStr> {
        self.0
            .iter()
            .flat_map(|option| &option.words)
            .map(|word| path(word).as_os_str())
    }

    pub fn shape(&self) -> JobShape {
        JobShape::from_options(|name| self.value(name).map(ToString::to_string))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<SlurmOptions, OptionError> {
        SlurmOptions::parse(line.split(' ').map(BString::from).collect())
    }

    #[test]
    fn options_are_understood_in_every_spelling() {
        let expected = JobShape {
            cpus_per_task: Some(16),
            gpus_per_task: Some(2),
            has_gpus: true,
            binds_gpus: true,
            has_rank_count: true,
            one_thread_per_core: false,
        };
        for line in [
            "-n8 -c16 --gpus-per-task=2",
            "-vln 8 -c 16 --gpus-per-t a100:2",
            "--ntasks-per-node 8 --cpus-per-ta=16 --tres-per-task=gres/gpu=2",
        ] {
            assert_eq!(parse(line).unwrap().shape(), expected, "{line}");
        }
        assert_eq!(
            parse("-Jn8 -pc --gres=tmp:9 --mem 5 --gpus=0")
                .unwrap()
                .shape(),
            JobShape::default()
        );
        assert!(parse("--gres gpu").unwrap().shape().has_gpus);
    }

    #[test]
    fn what_is_not_taken_reaches_slurm_as_it_was_typed() {
        let mut options = parse("-t 5 -o out.%j --exclusive --comment=a=b -Dwork").unwrap();
        assert_eq!(options.take("output"), Some("out.%j".into()));
        assert_eq!(options.take("chdir"), Some("work".into()));
        assert_eq!(
            options.words().collect::<Vec<_>>(),
            ["-t", "5", "--exclusive", "--comment=a=b"]
        );
    }

    #[test]
    fn what_cannot_work_is_refused() {
        assert_eq!(parse("-n1 : -n2"), Err(OptionError::Heterogeneous));
        for line in ["--pty", "--multi", "--hq-cpus=1", "-n1 prog"] {
            assert!(parse(line).is_err(), "{line}");
        }
    }
}
