//! Makes a group's spec from its options, by filling in all that was not given.

use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::{BString, ByteSlice, ByteVec};
use hqt_core::environment::Environment;
use hqt_core::ids::TaskId;
use hqt_core::paths::{path, path_bytes};
use hqt_core::ranks::{AllOf, Shape};
use hqt_core::shell::{mentions, quoted};
use hqt_core::task::{Gpus, Profile, Resources};
use hqt_core::workload::group::{Group, Spec};
use hqt_core::workload::sweep::Sweep;
use hqt_core::workload::template::Template;
use hqt_core::workload::varying::{Choice, PathPattern, Pattern, Varying};
use xxhash_rust::xxh3::xxh3_64;

use super::options::{Cpus, TaskOptions};
use super::patterns::{self, Declared, OrPattern, PatternError};
use super::values::{self, ValueError};

/// What a task gets for each option that is not given.
#[derive(Clone, Debug, Default)]
pub struct Defaults {
    pub cpus: Option<u32>,
    /// For a task with GPUs, if nothing else says how many CPUs it has.
    pub cpus_per_gpu: Option<u32>,
    pub gpus: Option<Gpus>,
    /// GPUs were asked of Slurm, so if no task names a number, each gets one.
    pub has_gpus: bool,
    /// Absolute.
    pub cwd: PathBuf,
    /// The whole environment, if it is not the executors'.
    pub environment: Option<Environment>,
}

impl Defaults {
    /// For added tasks, which get this process's variables, or those of them whose name `is_wanted`.
    pub fn of_caller(cwd: PathBuf, is_wanted: impl Fn(&str) -> bool) -> Self {
        let variables = std::env::vars_os().filter(|(name, _)| is_wanted(&name.to_string_lossy()));
        let entries = variables
            .map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat().into());
        Self {
            cwd,
            environment: Some(Vec::from_iter(entries).into()),
            ..Self::default()
        }
    }
}

/// What all the groups of a file have in common.
pub struct FileFacts<'a> {
    pub defaults: &'a Defaults,
    pub default_gpus: Gpus,
    pub template: Option<Template>,
    /// The folder in which the file's steps and the nodes' setups start.
    pub setup_dir: BString,
    pub has_steps: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum SpecError {
    #[error("--{0}: {1}")]
    Pattern(&'static str, PatternError),
    #[error(
        "--warn would come before the task has started. Make its time shorter than --time-limit"
    )]
    WarningTooEarly,
    #[error(
        "a node's setup and teardown run once for all its tasks, so they have no ${0}. Use --setup, which runs for each"
    )]
    SweptInNodeSetup(String),
    #[error("--cwd: no shell reads this, so ${0} stays text. Write {{{0}}}")]
    VariableInFolder(String),
    #[error("--ranks={ranks} leaves some of --nodes={nodes} without a rank")]
    FewerRanksThanNodes { ranks: u32, nodes: u32 },
    #[error(
        "with --cpus=all each rank has a node of its own, so --ranks={ranks} cannot go with --nodes={nodes}"
    )]
    SeveralRanksOnWholeNode { ranks: u32, nodes: u32 },
}

/// `folder` as seen from `base`, without each `.` and any last slash.
fn absolute(base: &Path, folder: &[u8]) -> BString {
    path_bytes(&base.join(path(folder)).components().collect::<PathBuf>())
}

/// The folder of the tasks that have only the command line's options, `base`, as far as they share one.
pub fn setup_dir(defaults: &Defaults, base: &TaskOptions) -> BString {
    let folder = absolute(
        &defaults.cwd,
        base.cwd.as_deref().map_or(b"", Vec::as_slice),
    );
    let own = base
        .cwd
        .as_ref()
        .map(|text| patterns::parse(text, |_| true));
    if own.is_some_and(|it| !it.is_constant()) && !path(&folder).is_dir() {
        return absolute(&defaults.cwd, b"");
    }
    folder
}

/// The first group of which a task would write to the `--stdout` or `--stderr` of another.
pub fn group_that_shares_a_file<'a>(groups: &'a [Group], specs: &[Spec]) -> Option<&'a Group> {
    let spec_of = |group: &Group| &specs[group.spec as usize];
    let mut uses: HashMap<BString, u32> = HashMap::new();
    for file in groups.iter().flat_map(|group| own_files(spec_of(group))) {
        *uses.entry(file.text()).or_default() += 1;
    }
    // Only where groups have the same pattern is each path worked out.
    let mut taken = HashSet::new();
    let mut meets_another_group = |spec: &Spec, file: &PathPattern| {
        let paths = (0..spec.sweep.count()).map(|it| file.fill(TaskId(0), &spec.variables_of(it)));
        uses[&file.text()] > 1 && paths.into_iter().any(|path| !taken.insert(xxh3_64(&path)))
    };
    groups.iter().find(|group| {
        let spec = spec_of(group);
        own_files(spec).into_iter().any(|file| {
            group.lines > 1
                || !patterns::tells_apart(&file.pattern, &spec.sweep)
                || meets_another_group(spec, file)
        })
    })
}

/// The files of `--stdout` and `--stderr` that two tasks could have in common.
fn own_files(spec: &Spec) -> Vec<&PathPattern> {
    let mut files: Vec<&PathPattern> = spec.varying.files.iter().flatten().collect();
    files.dedup();
    files.retain(|file| !file.pattern.has_task_id() && file.text() != "/dev/null");
    files
}

/// Bash that exports the variables of `--env` which a node's `command` reads.
fn exports_for(command: &[u8], declared: &Declared<'_>) -> Result<BString, SpecError> {
    let mut exports = BString::default();
    for name in mentions::variables(&mentions::expanded_part(command)) {
        let name = name.to_str_lossy();
        if let Some((_, value)) = declared.fixed.iter().find(|(it, _)| *it == name) {
            exports.push_str([b"export ", name.as_bytes(), b"=", &quoted(value), b"; "].concat());
        } else if declared.has(&name)
            && !command.contains_str(format!("{name}="))
            && !command.contains_str(format!("for {name} "))
        {
            return Err(SpecError::SweptInNodeSetup(name.into_owned()));
        }
    }
    Ok(exports)
}

/// The option's value, or the least of its values together with them all.
fn resolve<T: Clone + Ord>(
    name: &'static str,
    option: Option<OrPattern<T>>,
    read: fn(&str) -> Result<T, ValueError>,
    declared: &Declared<'_>,
) -> Result<(Option<T>, Option<Choice<T>>), SpecError> {
    match option {
        None => Ok((None, None)),
        Some(OrPattern::Value(value)) => Ok((Some(value), None)),
        Some(OrPattern::Pattern(text)) => {
            let choice = declared
                .choice(&text, read)
                .map_err(|error| SpecError::Pattern(name, error))?;
            Ok((choice.values.values().min().cloned(), Some(choice)))
        }
    }
}

/// `shape` has the fewest ranks of any task.
fn check_shape(shape: Shape, most_ranks: Option<u32>) -> Result<(), SpecError> {
    let Some(nodes) = shape.nodes else {
        return Ok(());
    };
    let ranks = shape.count();
    if ranks < nodes {
        return Err(SpecError::FewerRanksThanNodes { ranks, nodes });
    }
    let ranks = most_ranks.unwrap_or(ranks);
    if ranks > nodes && shape.takes_all.is_some() {
        return Err(SpecError::SeveralRanksOnWholeNode { ranks, nodes });
    }
    Ok(())
}

impl FileFacts<'_> {
    pub fn complete(
        &self,
        mut options: TaskOptions,
        notes: &mut Vec<String>,
    ) -> Result<Spec, SpecError> {
        let defaults = self.defaults;
        let sweep = Sweep(options.sweep);
        let declared = Declared {
            sweep: &sweep,
            fixed: &options.variables,
        };
        for (name, _) in &options.variables {
            if sweep.names().any(|swept| swept == name) {
                notes.push(format!(
                    "tasks get ${name} from --for, --glob or --table, and not from --env"
                ));
            }
        }
        let setups = options.node_setup.iter_mut().map(|setup| &mut setup.text);
        for command in setups.chain(&mut options.node_teardown) {
            let exports = exports_for(command, &declared)?;
            command.insert_str(0, exports);
        }
        let (count, takes_all) = match options.cpus {
            None => (None, None),
            Some(Cpus::Count(count)) => (Some(count), None),
            Some(Cpus::All) if options.gpus.is_some() => {
                (Some(OrPattern::Value(1)), Some(AllOf::Cpus))
            }
            Some(Cpus::All) => (Some(OrPattern::Value(1)), Some(AllOf::CpusAndGpus)),
        };
        let (cpus, cpu_choice) = resolve("cpus", count, values::number, &declared)?;
        let (ranks, rank_choice) = resolve("ranks", options.ranks, values::width, &declared)?;
        let shape = Shape {
            ranks: ranks.or(options.nodes),
            nodes: options.nodes,
            takes_all,
        };
        let most_ranks = rank_choice.iter().flat_map(|it| it.values.values()).max();
        check_shape(shape, most_ranks.copied())?;
        let (sizes, memory_choice) =
            resolve("mem", options.memory, values::memory_sizes, &declared)?;
        let (time_limit, time_choice) = resolve(
            "time-limit",
            options.time_limit,
            values::positive_time,
            &declared,
        )?;
        if options
            .warning
            .zip(time_limit)
            .is_some_and(|(warning, limit)| warning.before >= limit)
        {
            return Err(SpecError::WarningTooEarly);
        }
        let sizes = sizes.unwrap_or_default();
        let same_sizes = || Choice {
            pattern: Pattern(Vec::new()),
            values: [(BString::default(), sizes.clone())].into(),
        };
        let cwd = options.cwd.unwrap_or_default();
        if let Some(name) = mentions::variables(&cwd)
            .into_iter()
            .map(|it| it.to_str_lossy())
            .find(|it| declared.has(it))
            && !defaults.cwd.join(path(&cwd)).is_dir()
        {
            return Err(SpecError::VariableInFolder(name.into_owned()));
        }
        let varying = Varying {
            cpus: cpu_choice,
            ranks: rank_choice,
            memory: memory_choice.or_else(|| (sizes.len() > 1).then(same_sizes)),
            time_limit: time_choice,
            cwd: self.varying_folder(&cwd, &declared, notes),
            files: [
                self.file("stdout", options.stdout, &declared)?,
                self.file("stderr", options.stderr, &declared)?,
            ],
        };

        let gpus = options.gpus.unwrap_or(self.default_gpus);
        let cpus_of_gpus = defaults
            .cpus_per_gpu
            .map(|each| (each.saturating_mul(gpus.0) / Gpus::ONE.0).max(1));
        let has_setup =
            self.has_steps || !options.node_setup.is_empty() || !options.node_teardown.is_empty();
        let profile = Profile {
            need: Resources {
                cpus: cpus.or(defaults.cpus).or(cpus_of_gpus).unwrap_or(1),
                gpus,
                memory: sizes.first().copied().unwrap_or(0),
            },
            shape,
            mpi: options.mpi,
            part: None,
            affinity: options.affinity.unwrap_or_default(),
            priority: options.priority.unwrap_or(0),
            time_limit,
            max_output: options.max_output,
            setup: options.setup,
            cwd: absolute(&defaults.cwd, &cwd),
            scratch: options.scratch.unwrap_or(false),
            warning: options.warning,
            again_on_exit: options.again_on_exit,
            files: [None, None],
            setup_dir: has_setup.then(|| self.setup_dir.clone()),
            node_setup: options.node_setup,
            node_teardown: options.node_teardown,
            environment: options.environment.or_else(|| defaults.environment.clone()),
            job: options.job,
            worker: None,
        };
        Ok(Spec {
            profile: Arc::new(profile),
            varying,
            sweep,
            variables: options.variables,
            template: self.template.clone(),
            retries: options.retries.unwrap_or(0),
            time_request: options.time_request,
            pools: options.pools,
            disbatch: options.disbatch,
        })
    }

    fn file(
        &self,
        name: &'static str,
        text: Option<BString>,
        declared: &Declared<'_>,
    ) -> Result<Option<PathPattern>, SpecError> {
        let Some(text) = text else {
            return Ok(None);
        };
        Ok(Some(PathPattern {
            base: path_bytes(&self.defaults.cwd),
            pattern: declared
                .file_pattern(&text, &self.defaults.cwd)
                .map_err(|error| SpecError::Pattern(name, error))?,
        }))
    }

    /// A folder may have braces in its own name, and is then meant as it is written.
    fn varying_folder(
        &self,
        text: &[u8],
        declared: &Declared<'_>,
        notes: &mut Vec<String>,
    ) -> Option<PathPattern> {
        let pattern = patterns::parse(text, |name| declared.has(name));
        if pattern.is_constant() {
            return None;
        }
        if self.defaults.cwd.join(path(text)).is_dir() {
            notes.push(format!(
                "--cwd: there is a folder called {}, so nothing is filled in",
                text.as_bstr()
            ));
            return None;
        }
        let base = path_bytes(&self.defaults.cwd);
        Some(PathPattern { base, pattern })
    }
}
