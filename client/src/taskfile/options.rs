//! The options of a task, which are the same on the command line, on `#HQ` lines and in JSON.

use std::sync::Arc;
use std::time::Duration;

use bstr::{BString, ByteSlice};
use hqt_core::paths::path;
use hqt_core::task::{Affinity, Gpus, Variable};
use hqt_core::workload::check::nearest;
use hqt_core::workload::group::Wait;
use hqt_core::workload::sweep::Dimension;

use super::{lists, tables, values};

pub struct OptionInfo {
    pub name: &'static str,
    /// What its value is called; none for a switch.
    pub value: Option<&'static str>,
    pub repeats: bool,
    pub help: &'static str,
}

const fn once(name: &'static str, value: &'static str, help: &'static str) -> OptionInfo {
    OptionInfo {
        name,
        value: Some(value),
        repeats: false,
        help,
    }
}

const fn many(name: &'static str, value: &'static str, help: &'static str) -> OptionInfo {
    OptionInfo {
        repeats: true,
        ..once(name, value, help)
    }
}

pub const TASK_OPTIONS: [OptionInfo; 20] = [
    many(
        "for",
        "NAME=LIST",
        "Repeat each command with $NAME set to each of 1..10[:STEP], x,y,z or the lines of @FILE",
    ),
    many(
        "table",
        "FILE",
        "Repeat each command for each row of a CSV or TSV file whose header names the variables",
    ),
    once(
        "cpus",
        "N",
        "CPUs for each task; 0 for tasks that only wait, with --jobs",
    ),
    once(
        "gpus",
        "N",
        "GPUs for each task; 0.25 shares one among four",
    ),
    once(
        "mem",
        "SIZE",
        "Memory for each task, which is killed if it takes more",
    ),
    many(
        "resource",
        "NAME=N",
        "Take N of a pool declared with --pool",
    ),
    once(
        "affinity",
        "near|strict|none",
        "Take the best CPUs that are free, wait for the best there are, or do not bind",
    ),
    once("time-limit", "TIME", "End a task after this long"),
    once(
        "time-request",
        "TIME",
        "Start a task only where the allocation has this much time left",
    ),
    once("retries", "N", "Further attempts after a failure"),
    once("priority", "N", "Higher goes first"),
    once(
        "max-output",
        "SIZE",
        "Keep only the start and the end of a longer output stream",
    ),
    many(
        "setup",
        "CMD",
        "Run this first in each task's shell, such as 'module load gcc'",
    ),
    once("cwd", "DIR", "The tasks' working directory"),
    many("env", "NAME=VALUE", "Set a variable"),
    OptionInfo {
        name: "scratch",
        value: None,
        repeats: false,
        help: "Give each task a folder on its node, $HQ_TASK_DIR, removed afterwards",
    },
    once("name", "NAME", "Name the group, for --after and --rerun"),
    many("after", "A,B", "Wait for these groups to succeed"),
    many(
        "after-any",
        "A,B",
        "Wait for these groups to end, well or not",
    ),
    many(
        "after-each",
        "A",
        "Wait only for this group's tasks with the same variables",
    ),
];

/// Names that people bring from Slurm and HyperQueue.
const SYNONYMS: [(&str, &str); 9] = [
    ("cpus-per-task", "cpus"),
    ("gpus-per-task", "gpus"),
    ("gres", "gpus"),
    ("memory", "mem"),
    ("time", "time-limit"),
    ("array", "for"),
    ("dependency", "after"),
    ("chdir", "cwd"),
    ("job-name", "name"),
];
const RUN_OPTIONS: &str = "dir fresh rerun jobs print quiet max-fails grace pool format spool quota-wait quota-path open idle chain slurm";

/// The option called `name`, or what to write instead.
pub fn lookup(name: &str) -> Result<&'static OptionInfo, String> {
    TASK_OPTIONS
        .iter()
        .find(|option| option.name == name)
        .ok_or_else(|| {
            let bare = name.strip_prefix("hq-").unwrap_or(name).replace('_', "-");
            let synonym = SYNONYMS
                .iter()
                .find(|(synonym, _)| *synonym == bare)
                .map(|(_, ours)| *ours);
            match synonym.or_else(|| nearest(&bare, TASK_OPTIONS.iter().map(|option| option.name)))
            {
                _ if RUN_OPTIONS.split(' ').any(|option| option == bare) => {
                    format!("--{bare} is for the whole run, so it goes on the command line")
                }
                Some(other) => format!("there is no option --{name}; did you mean --{other}?"),
                None => {
                    format!("there is no option --{name}; `hqt run --help` lists the task options")
                }
            }
        })
}

/// What was said; the rest has defaults.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskOptions {
    pub sweep: Vec<Arc<Dimension>>,
    pub cpus: Option<u32>,
    pub gpus: Option<Gpus>,
    pub memory: Option<u64>,
    pub pools: Vec<(String, u32)>,
    pub affinity: Option<Affinity>,
    pub time_limit: Option<Duration>,
    pub time_request: Option<Duration>,
    pub retries: Option<u32>,
    pub priority: Option<i32>,
    pub max_output: Option<u64>,
    pub setup: Vec<BString>,
    pub cwd: Option<BString>,
    pub variables: Vec<Variable>,
    pub scratch: Option<bool>,
    pub name: Option<String>,
    pub after: Vec<(Wait, String)>,
}

fn put<V>(entries: &mut Vec<(String, V)>, entry: (String, V)) {
    entries.retain(|(name, _)| *name != entry.0);
    entries.push(entry);
}

fn group_name(name: &str) -> Result<String, String> {
    let is_fine =
        !name.trim().is_empty() && !name.contains(',') && !name.contains(char::is_control);
    if is_fine {
        Ok(name.trim().to_owned())
    } else {
        Err(format!(
            "`{}` cannot be a name: it must not be empty or hold a comma",
            name.escape_debug()
        ))
    }
}

impl TaskOptions {
    /// Applies one of [`TASK_OPTIONS`]. An error does not repeat the option's name.
    pub fn set(&mut self, option: &OptionInfo, value: &[u8]) -> Result<(), String> {
        let text = &*value.to_str_lossy();
        if value.contains(&0) {
            return Err("a value cannot hold a NUL".to_owned());
        }
        match option.name {
            "for" => self.sweep_over(lists::dimension(value)?)?,
            "table" => {
                self.sweep_over(tables::read(path(value)).map_err(|error| error.to_string())?)?
            }
            "cpus" => self.cpus = Some(values::number(text)?),
            "gpus" => self.gpus = Some(values::gpus(text)?),
            "mem" => self.memory = Some(values::memory(text)?),
            "resource" => put(&mut self.pools, values::amount_of(text)?),
            "affinity" => {
                let choices = [
                    ("near", Affinity::Near),
                    ("strict", Affinity::Strict),
                    ("none", Affinity::None),
                ];
                self.affinity = Some(
                    choices
                        .iter()
                        .find(|(name, _)| name.eq_ignore_ascii_case(text))
                        .ok_or(format!("`{text}` is not near, strict or none"))?
                        .1,
                );
            }
            "time-limit" => self.time_limit = Some(values::positive_time(text)?),
            "time-request" => self.time_request = Some(values::time(text)?),
            "retries" => self.retries = Some(values::number(text)?),
            "priority" => self.priority = Some(values::number(text)?),
            "max-output" => self.max_output = Some(values::size(text)?),
            "setup" => self
                .setup
                .extend((!value.trim().is_empty()).then(|| value.into())),
            "cwd" => self.cwd = Some(value.into()),
            "env" => {
                let (name, value) = value
                    .split_once_str("=")
                    .ok_or(format!("`{text}` is not NAME=VALUE"))?;
                put(
                    &mut self.variables,
                    (values::variable_name(&name.to_str_lossy())?, value.into()),
                );
            }
            "scratch" => {
                self.scratch = Some(
                    text.parse()
                        .map_err(|_| format!("`{text}` is neither true nor false"))?,
                )
            }
            "name" => self.name = Some(group_name(text)?),
            waiting => {
                let wait = [("after-any", Wait::End), ("after-each", Wait::Each)]
                    .iter()
                    .find(|(name, _)| *name == waiting)
                    .map_or(Wait::Success, |found| found.1);
                text.split(',').try_for_each(|name| {
                    group_name(name).map(|name| self.after.push((wait, name)))
                })?;
            }
        }
        Ok(())
    }

    pub fn sweep_over(&mut self, dimension: Dimension) -> Result<(), String> {
        let mut names: Vec<&String> = self
            .sweep
            .iter()
            .flat_map(|earlier| earlier.names())
            .chain(dimension.names())
            .collect();
        names.sort();
        if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(format!("the variable `{}` is given twice", pair[0]));
        }
        self.sweep.push(Arc::new(dimension));
        Ok(())
    }

    /// These options on top of `base`. The options of `base` that they change are added to `overridden`.
    pub fn over(self, base: &Self, overridden: &mut Vec<&'static str>) -> Self {
        fn pick<T: PartialEq + Clone>(
            name: &'static str,
            own: Option<T>,
            base: &Option<T>,
            overridden: &mut Vec<&'static str>,
        ) -> Option<T> {
            overridden.extend((own.is_some() && base.is_some() && own != *base).then_some(name));
            own.or_else(|| base.clone())
        }
        fn join<T: Clone>(
            name: &'static str,
            own: Vec<T>,
            base: &[T],
            clash: fn(&T, &T) -> bool,
            overridden: &mut Vec<&'static str>,
        ) -> Vec<T> {
            let kept: Vec<T> = base
                .iter()
                .filter(|old| !own.iter().any(|new| clash(old, new)))
                .cloned()
                .collect();
            overridden.extend((kept.len() < base.len()).then_some(name));
            [kept, own].concat()
        }
        Self {
            sweep: join(
                "for",
                self.sweep,
                &base.sweep,
                |old, new| old.names().iter().any(|name| new.names().contains(name)),
                overridden,
            ),
            cpus: pick("cpus", self.cpus, &base.cpus, overridden),
            gpus: pick("gpus", self.gpus, &base.gpus, overridden),
            memory: pick("mem", self.memory, &base.memory, overridden),
            pools: join(
                "resource",
                self.pools,
                &base.pools,
                |old, new| old.0 == new.0,
                overridden,
            ),
            affinity: pick("affinity", self.affinity, &base.affinity, overridden),
            time_limit: pick("time-limit", self.time_limit, &base.time_limit, overridden),
            time_request: pick(
                "time-request",
                self.time_request,
                &base.time_request,
                overridden,
            ),
            retries: pick("retries", self.retries, &base.retries, overridden),
            priority: pick("priority", self.priority, &base.priority, overridden),
            max_output: pick("max-output", self.max_output, &base.max_output, overridden),
            setup: [base.setup.clone(), self.setup].concat(),
            cwd: pick("cwd", self.cwd, &base.cwd, overridden),
            variables: join(
                "env",
                self.variables,
                &base.variables,
                |old, new| old.0 == new.0,
                overridden,
            ),
            scratch: pick("scratch", self.scratch, &base.scratch, overridden),
            name: self.name,
            after: [base.after.clone(), self.after].concat(),
        }
    }
}
