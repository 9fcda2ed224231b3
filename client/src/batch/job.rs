//! Makes the options of a group of tasks from those of a batch job.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bstr::{BString, ByteSlice};
use hqt_core::job::{Job, Labels};
use hqt_core::paths::{path, path_bytes};
use hqt_core::task::{Command, Variable, Warning};

use super::array::Array;
use super::error::BatchError;
use super::export::Export;
use super::options::{self, text_of};
use super::script::BatchScript;
use super::size::{self, JobSize};
use crate::slurm::options::SlurmOptions;
use crate::taskfile::options::{Cpus, TaskOptions};
use crate::taskfile::patterns::OrPattern;
use crate::taskfile::values;

const DEFAULT_WARNING: Duration = Duration::from_secs(60);

/// Slurm tells a job of these options in these variables, if they were given.
const ECHOED: [(&str, &str); 11] = [
    ("account", "SLURM_JOB_ACCOUNT"),
    ("partition", "SLURM_JOB_PARTITION"),
    ("qos", "SLURM_JOB_QOS"),
    ("ntasks", "SLURM_NTASKS"),
    ("ntasks", "SLURM_NPROCS"),
    ("ntasks-per-node", "SLURM_NTASKS_PER_NODE"),
    ("ntasks-per-gpu", "SLURM_NTASKS_PER_GPU"),
    ("cpus-per-gpu", "SLURM_CPUS_PER_GPU"),
    ("gpus", "SLURM_GPUS"),
    ("gpus-per-node", "SLURM_GPUS_PER_NODE"),
    ("gpus-per-task", "SLURM_GPUS_PER_TASK"),
];
const ECHOED_IN_MEBIBYTES: [(&str, &str); 3] = [
    ("mem", "SLURM_MEM_PER_NODE"),
    ("mem-per-cpu", "SLURM_MEM_PER_CPU"),
    ("mem-per-gpu", "SLURM_MEM_PER_GPU"),
];

/// A batch job, before its maker has had its say.
pub struct JobDraft {
    pub job: Job,
    pub options: TaskOptions,
    pub size: JobSize,
}

impl JobDraft {
    /// `options` are all that count for `script`, which is submitted in the folder `here`.
    pub fn of(
        script: &BatchScript,
        options: &SlurmOptions,
        here: &Path,
    ) -> Result<Self, BatchError> {
        options::check(options)?;
        let size = JobSize::of(options)?;
        let time_limit = size::time_limit(options)?;
        let array = options.value("array").map(Array::parse).transpose()?;
        let export = Export::of(options.value("export"))?;
        let cwd: PathBuf = here
            .join(options.value("chdir").map_or(Path::new(""), |it| path(it)))
            .components()
            .collect();

        let labels = labels(script, options);
        let mut variables = export.variables;
        variables.extend(echoed(options, &size, here, &labels));
        variables.extend(array.iter().flat_map(|it| it.variables.clone()));
        let job = Job {
            labels,
            is_array: array.is_some(),
            throttle: array.as_ref().and_then(|it| it.throttle),
            files: files(options, &cwd),
            appends: text_of(options, "open-mode").starts_with(['a', 'A']),
            variables,
            is_packed: false,
            has_real_id: false,
        };

        let has_ranks = size.ranks > 1;
        let options = TaskOptions {
            sweep: Vec::from_iter(array.map(|it| it.indices)),
            cpus: Some(if size.is_exclusive {
                Cpus::All
            } else {
                Cpus::Count(OrPattern::Value(size.each.cpus))
            }),
            gpus: Some(size.each.gpus),
            memory: (size.each.memory > 0).then(|| OrPattern::Value(vec![size.each.memory])),
            ranks: has_ranks.then_some(OrPattern::Value(size.ranks)),
            nodes: if has_ranks { size.nodes } else { None },
            time_limit: time_limit.map(OrPattern::Value),
            warning: warning(options)?.map(|it| within(time_limit, it)),
            priority: priority(options)?,
            cwd: Some(path_bytes(&cwd)),
            environment: export.environment.map(Into::into),
            ..TaskOptions::default()
        };
        Ok(Self { job, options, size })
    }

    pub fn into_options(self) -> TaskOptions {
        TaskOptions {
            job: Some(Arc::new(self.job)),
            ..self.options
        }
    }
}

/// The one line of a job's group.
pub fn line_of(script: &BatchScript, arguments: &[BString]) -> Command {
    Command::Words(
        [
            &[script.text.clone(), script.name.as_str().into()],
            arguments,
        ]
        .concat(),
    )
}

fn labels(script: &BatchScript, options: &SlurmOptions) -> Labels {
    let name = match (options.value("job-name"), script.name.rsplit('/').next()) {
        (Some(name), _) => name.to_string(),
        (None, None | Some("-")) => "sbatch".to_owned(),
        (None, Some(file)) => file.to_owned(),
    };
    Labels {
        name,
        user: user_name(),
        account: text_of(options, "account"),
        partition: text_of(options, "partition"),
        qos: text_of(options, "qos"),
        comment: text_of(options, "comment"),
        dependency: text_of(options, "dependency"),
        submitted_millis: 0,
    }
}

pub fn user_name() -> String {
    let id = nix::unistd::geteuid();
    let user = nix::unistd::User::from_uid(id).ok().flatten();
    user.map_or(id.to_string(), |user| user.name)
}

fn echoed(options: &SlurmOptions, size: &JobSize, here: &Path, labels: &Labels) -> Vec<Variable> {
    let host = nix::unistd::gethostname().unwrap_or_default();
    let mut variables = vec![
        ("SLURM_SUBMIT_DIR", path_bytes(here)),
        ("SLURM_SUBMIT_HOST", path_bytes(Path::new(&host))),
        ("SLURM_JOB_USER", labels.user.as_str().into()),
    ];
    if options.has("ntasks-per-node") {
        variables.push(("SLURM_NTASKS", size.ranks.to_string().into()));
    }
    for (option, name) in ECHOED {
        if let Some(value) = options.value(option) {
            variables.push((name, value.clone()));
        }
    }
    for (option, name) in ECHOED_IN_MEBIBYTES {
        if let Ok(bytes) = values::memory(&text_of(options, option)) {
            variables.push((name, (bytes >> 20).to_string().into()));
        }
    }
    variables
        .into_iter()
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}

/// Errors go where the output goes, unless they have a file of their own.
fn files(options: &SlurmOptions, cwd: &Path) -> [Option<BString>; 2] {
    let folder = path_bytes(cwd).replace("%", "%%");
    let absolute = |option| match options.value(option)?.as_slice() {
        b"none" => Some("/dev/null".into()),
        pattern => Some(path_bytes(&path(&folder).join(path(pattern)))),
    };
    [
        absolute("output"),
        absolute("error").or_else(|| absolute("output")),
    ]
}

/// `[B:]SIGNAL[@SECONDS]`.
fn warning(options: &SlurmOptions) -> Result<Option<Warning>, BatchError> {
    let Some(text) = options.value("signal").map(BString::to_string) else {
        return Ok(None);
    };
    let text = text.rsplit(':').next().unwrap_or_default();
    let warning = if text.contains('@') {
        values::warning(text)
    } else {
        values::signal(text).map(|signal| Warning {
            signal: signal as i32,
            before: DEFAULT_WARNING,
        })
    };
    warning
        .map(Some)
        .map_err(|error| BatchError::Value("signal", error))
}

/// Slurm sends a signal that is due before the job has started at some moment of its first minute.
fn within(time_limit: Option<Duration>, mut warning: Warning) -> Warning {
    if let Some(limit) = time_limit
        && warning.before >= limit
    {
        warning.before = limit / 2;
    }
    warning
}

fn priority(options: &SlurmOptions) -> Result<Option<i32>, BatchError> {
    if !options.has("nice") {
        return Ok(None);
    }
    let nice = options
        .value("nice")
        .map_or(Ok(100), |text| values::number::<i32>(&text.to_string()));
    Ok(Some(
        nice.map_err(|error| BatchError::Value("nice", error))?
            .saturating_neg(),
    ))
}
