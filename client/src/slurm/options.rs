//! The user's options for srun or sbatch. They go to Slurm as typed, other plugins' too.

use std::collections::VecDeque;
use std::ffi::OsStr;

use bstr::{BString, ByteSlice};
use hqt_core::paths::path;
use hqt_slurm_syntax::{Command, Syntax, Value};
use serde::{Deserialize, Serialize};

/// Slurm's older names for options, each with the one that is used here.
const ALIASES: [(&str, &str); 5] = [
    ("cluster", "clusters"),
    ("cpu_bind", "cpu-bind"),
    ("ntasks-per-tres", "ntasks-per-gpu"),
    ("pack-group", "het-group"),
    ("tasks-per-node", "ntasks-per-node"),
];
const COUNTS_OF_RANKS: [&str; 5] = [
    "ntasks",
    "ntasks-per-core",
    "ntasks-per-gpu",
    "ntasks-per-node",
    "ntasks-per-socket",
];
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
const INSTEAD_OF_ARRAY: &str = "each of its jobs would claim the same run. For a batch script, give --hq-array. For a task file, use `#HQ --for i=1..N`, \
    or --hq-join (`hqt join`) to add an array's jobs to a live run";

/// One option. Queued jobs have these fields in their scripts, as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct SlurmOption {
    /// The long name. It is empty for a letter that is not known.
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
    #[error(
        "--clusters={0} leaves the choice of a cluster to Slurm, which only `sbatch --hq-tasks` and `hqt submit` can follow. Name one cluster"
    )]
    SeveralClusters(BString),
}

pub fn usual_name(name: &str) -> &str {
    let alias = ALIASES.iter().find(|(alias, _)| *alias == name);
    alias.map_or(name, |(_, usual)| usual)
}

impl SlurmOption {
    fn new(name: &str, value: Option<&[u8]>, word: impl Into<BString>) -> Self {
        Self {
            name: usual_name(name).to_owned(),
            value: value.map(BString::from),
            words: vec![word.into()],
        }
    }

    /// Takes the first of the `rest` of the words if that is this option's value. Another plugin's
    /// option has no `syntax`. No command follows, so a word without a dash can only be its value.
    fn take_value(&mut self, syntax: Option<Syntax>, rest: &mut VecDeque<BString>) {
        let is_value = |next: &BString| match syntax {
            Some(syntax) => syntax.value == Value::Required,
            None => !next.starts_with(b"-") && next != ":",
        };
        if self.value.is_none() && rest.front().is_some_and(is_value) {
            self.value = rest.pop_front();
            self.words.extend(self.value.clone());
        }
    }
}

impl SlurmOptions {
    /// `words` must hold options only, and no command.
    pub fn parse(words: Vec<BString>, command: Command) -> Result<Self, OptionError> {
        let mut options = Self::default();
        let mut words = VecDeque::from(words);
        while let Some(word) = words.pop_front() {
            match word.as_slice() {
                b"--" => {}
                b":" | b"hetjob" | b"packjob" => return Err(OptionError::Heterogeneous),
                [b'-', b'-', text @ ..] => options.add_long(text, &mut words, command),
                [b'-', letters @ ..] if !letters.is_empty() => {
                    options.add_short(letters, &mut words, command);
                }
                _ => return Err(OptionError::Stray(word)),
            }
        }
        options.check()?;
        Ok(options)
    }

    /// The options at the start of `words`, unchecked, and the command that follows them.
    pub fn before_command(words: Vec<BString>, command: Command) -> (Self, Vec<BString>) {
        let mut options = Self::default();
        let mut words = VecDeque::from(words);
        while let Some(word) = words.pop_front() {
            match word.as_slice() {
                b"--" => break,
                // Another plugin's option cannot be told from a switch, unless it has its value.
                [b'-', b'-', text @ ..] if command.long_option(&text.to_str_lossy()).is_none() => {
                    options.add_long(text, &mut VecDeque::new(), command);
                }
                [b'-', b'-', text @ ..] => options.add_long(text, &mut words, command),
                [b'-', letters @ ..] if !letters.is_empty() => {
                    options.add_short(letters, &mut words, command)
                }
                _ => {
                    words.push_front(word);
                    break;
                }
            }
        }
        (options, words.into())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|option| option.name.as_str())
    }

    /// Adds the option in a word that is `--` and then `text`.
    fn add_long(&mut self, text: &[u8], rest: &mut VecDeque<BString>, command: Command) {
        let (given, value) = match text.split_once_str("=") {
            Some((given, value)) => (given, Some(value)),
            None => (text, None),
        };
        let given = given.to_str_lossy();
        let syntax = command.long_option(&given);
        let name = syntax.map_or(&*given, |syntax| syntax.name);
        let mut option = SlurmOption::new(name, value, [b"--", text].concat());
        option.take_value(syntax, rest);
        self.0.push(option);
    }

    /// Adds the options in a word that is `-` and then `letters`. `-vln8` holds `-v`, `-l` and `-n8`.
    fn add_short(&mut self, mut letters: &[u8], rest: &mut VecDeque<BString>, command: Command) {
        while let Some((&letter, others)) = letters.split_first() {
            letters = others;
            let syntax = command.short_option(letter);
            let mut value: &[u8] = b"";
            if syntax.is_none_or(|syntax| syntax.value != Value::None) {
                value = std::mem::take(&mut letters);
            }

            let name = syntax.map_or("", |syntax| syntax.name);
            let word = [&[b'-', letter], value].concat();
            let mut option = SlurmOption::new(name, (!value.is_empty()).then_some(value), word);
            option.take_value(syntax, rest);
            self.0.push(option);
        }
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

    /// Refuses an array: a run has one coordinator, and so one job.
    pub fn require_one_job(&self) -> Result<(), OptionError> {
        if self.has("array") {
            return Err(OptionError::Unsupported("array", INSTEAD_OF_ARRAY));
        }
        Ok(())
    }

    /// The cluster that the options name, if they do. It is an error if they name several.
    pub fn one_cluster(&self) -> Result<Option<String>, OptionError> {
        match self.value("clusters") {
            Some(list) if list.contains(&b',') || list == "all" => {
                Err(OptionError::SeveralClusters(list.clone()))
            }
            Some(name) if !name.is_empty() => Ok(Some(name.to_string())),
            _ => Ok(None),
        }
    }

    /// Whether `-c` says more than the size of a task: Slurm multiplies it by a number of ranks,
    /// or `--exact` limits the step to it.
    pub fn sizes_the_step(&self) -> bool {
        let counts_ranks = COUNTS_OF_RANKS.iter().any(|name| self.has(name));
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
    pub fn push(&mut self, name: &str, value: impl AsRef<[u8]>) {
        let value = value.as_ref();
        let word = [b"--", name.as_bytes(), b"=", value].concat();
        self.0.push(SlurmOption::new(name, Some(value), word));
    }

    pub fn push_switch(&mut self, name: &str) {
        self.0
            .push(SlurmOption::new(name, None, format!("--{name}")));
    }

    /// These options, less those that `others` have too, or have the opposite of.
    #[must_use]
    pub fn without_those_of(mut self, others: &Self) -> Self {
        self.0.retain(|option| !others.has(&option.name));
        if others.has("requeue") || others.has("no-requeue") {
            self.take("requeue");
            self.take("no-requeue");
        }
        self
    }

    /// Those whose name `is_wanted`.
    #[must_use]
    pub fn only(&self, is_wanted: impl Fn(&str) -> bool) -> Self {
        Self(
            self.0
                .iter()
                .filter(|option| is_wanted(&option.name))
                .cloned()
                .collect(),
        )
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
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn parse(line: &str) -> Result<SlurmOptions, OptionError> {
        SlurmOptions::parse(line.split(' ').map(BString::from).collect(), Command::Srun)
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
        for line in [
            "--pty",
            "--multi",
            "--hq-cpus=1",
            "-n1 prog",
            "--exclusive prog",
        ] {
            assert!(parse(line).is_err(), "{line}");
        }
    }

    #[test]
    fn a_value_is_never_split_or_read_as_an_option() {
        let options = parse("-Mname --comment -c4 --image x.sqsh --remap -n2").unwrap();
        let words = [
            "-Mname",
            "--comment",
            "-c4",
            "--image",
            "x.sqsh",
            "--remap",
            "-n2",
        ];
        assert_eq!(options.words().collect::<Vec<_>>(), words);
        assert_eq!(options.one_cluster(), Ok(Some("name".to_owned())));
        assert!(options.has("ntasks") && !options.has("cpus-per-task"));
        assert!(parse("-M a,b").unwrap().one_cluster().is_err());
    }

    #[test]
    fn sbatchs_w_is_a_switch() {
        let options = SlurmOptions::parse(vec!["-WN2".into()], Command::Sbatch).unwrap();
        assert_eq!(options.words().collect::<Vec<_>>(), ["-W", "-N2"]);
    }
}
