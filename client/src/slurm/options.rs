//! The user's Slurm options. They go to Slurm as typed; only the few that bear on a run are understood.

use bstr::{BString, ByteSlice};
use hqt_core::protocol::messages::StepShape;
use serde::{Deserialize, Serialize};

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
const LONG_NAMES: &str = "ntasks-per-node ntasks-per-gpu ntasks-per-socket ntasks-per-core tasks-per-node gpus-per-task \
    gpus-per-node gpus-per-socket gres tres-per-task hint threads-per-core cpu-bind exact exclusive pty multi-prog \
    het-group wrap parsable test-only";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct SlurmOption {
    name: String,
    value: Option<BString>,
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

    /// This, with what it leaves open taken from `job`.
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

    /// Reads the options that `value` knows by their long names.
    pub fn from_options(value: impl Fn(&str) -> Option<String>) -> Self {
        let per_task = value("tres-per-task").and_then(|list| {
            list.split([',', ';'])
                .find(|entry| entry.contains("gpu"))
                .map(str::to_owned)
        });
        // In "2", "a100:2" and "gres/gpu=2" the count comes last, and in "gpu" it is 1.
        let count = |list: String| {
            list.split(',')
                .map(|entry| {
                    entry
                        .rsplit([':', '='])
                        .next()
                        .and_then(|count| count.parse().ok())
                        .unwrap_or(1)
                })
                .sum::<u32>()
        };
        let gpus_per_task = value("gpus-per-task").or(per_task).map(count);
        let asks = |name: &&str| {
            value(name)
                .filter(|list| *name != "gres" || list.contains("gpu"))
                .is_some_and(|list| count(list) > 0)
        };
        Self {
            cpus_per_task: value("cpus-per-task").and_then(|count| count.parse().ok()),
            gpus_per_task,
            has_gpus: gpus_per_task > Some(0)
                || ["gpus", "gpus-per-node", "gpus-per-socket", "gres"]
                    .iter()
                    .any(asks),
            binds_gpus: gpus_per_task > Some(0) || value("ntasks-per-gpu").is_some(),
            has_rank_count: ["ntasks", "ntasks-per-node", "tasks-per-node"]
                .iter()
                .any(|name| value(name).is_some()),
            one_thread_per_core: value("hint").is_some_and(|hint| hint.contains("nomultithread"))
                || value("threads-per-core").as_deref() == Some("1"),
        }
    }
}

fn long_name(given: &str) -> String {
    let known = || {
        SHORT_NAMES
            .iter()
            .map(|(_, name)| *name)
            .chain(LONG_NAMES.split_whitespace())
    };
    known()
        .find(|name| *name == given)
        .or_else(|| known().find(|name| name.starts_with(given)))
        .unwrap_or(given)
        .to_owned()
}

impl SlurmOptions {
    /// `words` holds no command, so a word that is not an option is the last option's value.
    pub fn parse(words: Vec<BString>) -> Result<Self, OptionError> {
        let mut options: Vec<SlurmOption> = Vec::new();
        for word in words.into_iter().filter(|word| word != "--") {
            match (word.as_slice(), options.last_mut()) {
                (b":" | b"hetjob" | b"packjob", _) => return Err(OptionError::Heterogeneous),
                ([b'-', b'-', long @ ..], _) => {
                    let (name, value) = long
                        .split_once_str("=")
                        .map_or((long, None), |(name, value)| (name, Some(value.into())));
                    options.push(SlurmOption {
                        name: long_name(&name.to_str_lossy()),
                        value,
                        words: vec![word.clone()],
                    });
                }
                ([b'-', letters @ ..], _) if !letters.is_empty() => {
                    for (index, letter) in letters.iter().enumerate() {
                        let name = SHORT_NAMES
                            .iter()
                            .find(|(short, _)| short == letter)
                            .map(|(_, name)| *name);
                        let takes_value = name.is_some() || SHORT_WITH_VALUE.contains(letter);
                        let rest = if takes_value {
                            &letters[index + 1..]
                        } else {
                            b""
                        };
                        let words = vec![[b"-", &[*letter][..], rest].concat().into()];
                        options.push(SlurmOption {
                            name: name.unwrap_or_default().to_owned(),
                            value: (!rest.is_empty()).then(|| rest.into()),
                            words,
                        });
                        if takes_value {
                            break;
                        }
                    }
                }
                (_, Some(last)) if last.value.is_none() => {
                    last.value = Some(word.clone());
                    last.words.push(word);
                }
                _ => return Err(OptionError::Stray(word)),
            }
        }
        Self(options).checked()
    }

    fn checked(self) -> Result<Self, OptionError> {
        let refusals = [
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
        match refusals.into_iter().find(|(name, _)| self.has(name)) {
            _ if self.0.iter().any(|option| option.name.starts_with("hq-")) => {
                Err(OptionError::Ours)
            }
            _ if self.has("het-group") => Err(OptionError::Heterogeneous),
            Some((name, advice)) => Err(OptionError::Unsupported(name, advice)),
            None => Ok(self),
        }
    }

    /// These options, if they ask for one job, as a run needs.
    pub fn for_one_job(self) -> Result<Self, OptionError> {
        let advice = "each of its jobs would claim the same run. Use `#HQ --for i=1..N` for the tasks, and --hq-join (`hqt join`) to add an array's jobs to a live run";
        if self.has("array") {
            Err(OptionError::Unsupported("array", advice))
        } else {
            Ok(self)
        }
    }

    /// Whether `-c` is more than the size of a task: it is multiplied by a number of ranks, or
    /// carves a step out of a job so that others can run beside it.
    pub fn sizes_the_step(&self, is_in_job: bool) -> bool {
        let counts_ranks = self.0.iter().any(|option| option.name.contains("tasks"));
        let follows_gpus = self.has("gpus-per-task")
            && ["gpus", "gpus-per-node", "gres"]
                .iter()
                .any(|name| self.has(name));
        self.has("exact") || counts_ranks || follows_gpus || (is_in_job && self.has("exclusive"))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|option| option.name == name)
    }

    pub fn value(&self, name: &str) -> Option<&BString> {
        self.0
            .iter()
            .rfind(|option| option.name == name)?
            .value
            .as_ref()
    }

    /// The number that an option's value starts with, as in `--nodes=2-4`.
    pub fn number(&self, name: &str) -> Option<u32> {
        self.value(name)?
            .split(|byte| !byte.is_ascii_digit())
            .next()?
            .to_str()
            .ok()?
            .parse()
            .ok()
    }

    /// Removes an option, and returns its value.
    pub fn take(&mut self, name: &str) -> Option<BString> {
        let value = self.value(name).cloned();
        self.0.retain(|option| option.name != name);
        value
    }

    /// These options and then `later`, which win.
    #[must_use]
    pub fn then(&self, later: &Self) -> Self {
        Self([self.0.clone(), later.0.clone()].concat())
    }

    pub fn words(&self) -> impl Iterator<Item = &std::ffi::OsStr> {
        self.0
            .iter()
            .flat_map(|option| &option.words)
            .map(|word| hqt_core::paths::path(word).as_os_str())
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
        assert_eq!(
            (options.take("output"), options.take("chdir")),
            (Some("out.%j".into()), Some("work".into()))
        );
        assert_eq!(
            options.words().collect::<Vec<_>>(),
            ["-t", "5", "--exclusive", "--comment=a=b"]
        );
    }

    #[test]
    fn what_cannot_work_is_refused() {
        assert_eq!(parse("-n1 : -n2"), Err(OptionError::Heterogeneous));
        assert!(
            ["--pty", "--multi", "--hq-cpus=1", "-n1 prog"]
                .iter()
                .all(|line| parse(line).is_err())
        );
    }
}
