//! `sbatch`, and an `srun` that is in no job, which submits one and waits for it.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::BString;
use hqt_core::api::client::CallError;
use hqt_core::api::error::ApiError;
use hqt_core::api::jobs::{JobName, JobQuery};
use hqt_core::api::request::{Addition, Event, Reply, Request};
use hqt_core::ids::TaskId;
use hqt_core::job::{UMASK, WANTS_REAL_ID};
use hqt_core::paths::path;
use hqt_core::rundir::summary::{self, now_millis};
use hqt_core::task::{Stream, Variable};
use hqt_core::workload::group::{TaskInput, Wait};
use hqt_executor::sys::inheritance::Bequest;
use hqt_slurm_syntax::Command;

use super::error::{Exit, LookalikeError};
use super::fields::{State, rows_of};
use super::run::{PARTITION, PackedRun};
use crate::batch::dependency::Dependencies;
use crate::batch::error::BatchError;
use crate::batch::job::{JobDraft, line_of};
use crate::batch::options;
use crate::batch::script::BatchScript;
use crate::slurm::options::SlurmOptions;
use crate::slurm::variables::{describes_a_job, with_variables};
use crate::taskfile::builder::Builder;
use crate::taskfile::options::TaskOptions;
use crate::taskfile::spec::Defaults;

/// These say something to the srun inside the job, and nothing to sbatch.
const ONLY_SRUNS: [&str; 13] = [
    "cpu-bind",
    "error",
    "exact",
    "export",
    "input",
    "kill-on-bad-exit",
    "label",
    "mpi",
    "open-mode",
    "output",
    "overlap",
    "unbuffered",
    "wait",
];

fn bytes(words: &[OsString]) -> Vec<BString> {
    words.iter().map(|word| word.as_bytes().into()).collect()
}

pub fn main(words: &[OsString]) -> Exit {
    let (typed, operands) = SlurmOptions::before_command(bytes(words), Command::Sbatch);
    options::check(&typed)?;
    let script = match (typed.value("wrap"), operands.first()) {
        (Some(_), Some(word)) => {
            return Err(LookalikeError::Invalid(
                "argument beside --wrap",
                word.to_string(),
            ));
        }
        (Some(line), None) => BatchScript::of(
            line.to_string(),
            [b"#!/bin/sh\n".as_slice(), line, b"\n"].concat().into(),
        )?,
        (None, Some(file)) => BatchScript::read(path(file))?,
        (None, None) => BatchScript::read(Path::new("-"))?,
    };
    let mut options = script
        .options
        .then(&with_variables(&typed, Command::Sbatch));
    if options.has("wrap") && !options.has("job-name") {
        options.push("job-name", "wrap");
    }
    if !options.has("output") {
        options.push(
            "output",
            if options.has("array") {
                "slurm-%A_%a.out"
            } else {
                "slurm-%j.out"
            },
        );
    }

    let mut run = PackedRun::reach()?;
    let mut addition = addition(
        &mut run,
        &script,
        &options,
        operands.get(1..).unwrap_or_default(),
    )?;
    addition.wants_end = options.has("wait");
    let first = submit(&mut run, addition)?;
    let job = run.ids.job(first);
    if options.has("parsable") {
        writeln!(io::stdout(), "{job}")?;
    } else if !options.has("quiet") {
        writeln!(io::stdout(), "Submitted batch job {job}")?;
    }
    if options.has("wait") {
        wait(&mut run, first)
    } else {
        Ok(0)
    }
}

pub fn srun(words: &[OsString]) -> Exit {
    let (typed, program) = SlurmOptions::before_command(bytes(words), Command::Srun);
    if program.is_empty() {
        return Err(LookalikeError::Invalid(
            "command",
            "none is given".to_owned(),
        ));
    }
    let script = BatchScript::of("srun".to_owned(), "#!/bin/bash\nexec srun \"$@\"\n".into())?;
    let for_srun = typed.only(|name| ONLY_SRUNS.contains(&name));
    let arguments: Vec<BString> = for_srun
        .words()
        .map(|word| word.as_bytes().into())
        .chain(program)
        .collect();

    let mut run = PackedRun::reach()?;
    let options = typed.only(|name| !ONLY_SRUNS.contains(&name));
    let addition = Addition {
        wants_end: true,
        is_tied: true,
        ..addition(&mut run, &script, &options, &arguments)?
    };
    let task = submit(&mut run, addition)?;
    let status = wait(&mut run, task)?;
    for stream in Stream::BOTH {
        let mut cat = std::process::Command::new(std::env::current_exe()?);
        cat.arg("cat").arg(&run.folder.path).arg(task.to_string());
        if stream == Stream::Stderr {
            cat.arg("--stderr").stdout(io::stderr());
        }
        if !cat.status()?.success() {
            return Ok(status.max(1));
        }
    }
    Ok(status)
}

fn addition(
    run: &mut PackedRun,
    script: &BatchScript,
    options: &SlurmOptions,
    arguments: &[BString],
) -> Result<Addition, LookalikeError> {
    let here = std::env::current_dir()?;
    let mut draft = JobDraft::of(script, options, &here)?;
    if let Some(list) = options.value("exclude").filter(|list| !list.is_empty()) {
        refuse_to_exclude(&list.to_string(), run)?;
    }
    draft.job.variables.splice(..0, variables_of_submitter());
    draft.job.is_packed = true;
    draft.job.has_real_id = std::env::var_os(WANTS_REAL_ID).is_some();
    draft.job.labels.submitted_millis = now_millis();
    let inputs = match options.value("dependency") {
        Some(text) => inputs(run, &Dependencies::parse(text)?, &draft.job.labels.name)?,
        None => Vec::new(),
    };

    let mut builder = Builder::new(Path::new("sbatch"), draft.into_options(), None)?;
    let spec = builder.spec(TaskOptions::default(), 1);
    builder.open_group_after_tasks(spec, None, Vec::new(), inputs, 1);
    builder.push(1, line_of(script, arguments))?;
    // What describes a job that submits this one would be taken for this one's.
    let defaults = Defaults::of_caller(here, |name| !describes_a_job(name));
    Ok(Addition {
        must_fit: true,
        ..builder.into_addition(&defaults, drop)?
    })
}

/// What the allocation gives an array's elements, and an engine's jobs do not inherit.
fn variables_of_submitter() -> [Variable; 5] {
    let umask = Bequest::of_this_process().umask();
    [
        ("SLURM_CLUSTER_NAME", PARTITION.to_owned()),
        ("SLURM_JOB_PARTITION", PARTITION.to_owned()),
        ("SLURM_JOB_UID", nix::unistd::geteuid().to_string()),
        ("SLURM_JOB_GID", nix::unistd::getegid().to_string()),
        (UMASK, format!("{umask:04o}")),
    ]
    .map(|(name, value)| (name.to_owned(), value.into()))
}

/// A job may run on any of the run's nodes, so only others can be excluded.
fn refuse_to_exclude(list: &str, run: &PackedRun) -> Result<(), LookalikeError> {
    let excluded = hostlist_parser::parse(list)
        .map_err(|_| LookalikeError::Invalid("hostlist", list.to_owned()))?;
    let nodes = summary::read(&run.folder).unwrap_or_default().nodes;
    match nodes.iter().find(|node| excluded.contains(&node.name)) {
        Some(node) => {
            let what = format!("--exclude with {}, a node of the run,", node.name);
            Err(BatchError::Unsupported(what).into())
        }
        None => Ok(()),
    }
}

fn inputs(
    run: &mut PackedRun,
    dependencies: &Dependencies,
    name: &str,
) -> Result<Vec<TaskInput>, LookalikeError> {
    let mut inputs = Vec::new();
    for (wait, text) in &dependencies.jobs {
        let job = run
            .name(text)
            .map_err(|_| LookalikeError::UnknownDependency(text.clone()))?;
        let is_whole = job.indices.is_empty();
        let entries = run.named_jobs(vec![job.clone()])?;
        let entry = entries
            .first()
            .ok_or_else(|| LookalikeError::UnknownDependency(text.clone()))?;
        let is_for_group = is_whole && job.task == entry.first;
        let wait = if *wait == Wait::Each && !is_for_group {
            Wait::Success
        } else {
            *wait
        };
        let elements = entry
            .elements
            .iter()
            .take(if is_for_group { 1 } else { usize::MAX });
        inputs.extend(elements.map(|it| TaskInput {
            wait,
            task: it.task,
            is_for_group,
        }));
    }
    if dependencies.is_singleton {
        let namesakes = run.jobs(JobQuery {
            names: vec![name.to_owned()],
            ..JobQuery::default()
        })?;
        // The last singleton among them waits for all before it.
        let first = namesakes
            .iter()
            .rposition(|it| it.labels.dependency == "singleton")
            .unwrap_or(0);
        inputs.extend(namesakes[first..].iter().map(|it| TaskInput {
            wait: Wait::End,
            task: it.first,
            is_for_group: true,
        }));
    }
    Ok(inputs)
}

/// Returns its first task.
fn submit(run: &mut PackedRun, addition: Addition) -> Result<TaskId, LookalikeError> {
    match run.client.ask(Request::Add(addition)) {
        Ok(Reply::Added(tasks)) => Ok(tasks.start),
        Ok(_) => Err(LookalikeError::UnexpectedAnswer),
        Err(CallError::Refused(ApiError::TooLarge(cause))) => Err(LookalikeError::TooLarge(cause)),
        Err(error) => Err(error.into()),
    }
}

/// The status is the highest of the elements', and 1 for any that has not exited by itself.
fn wait(run: &mut PackedRun, first: TaskId) -> Exit {
    let Ok(Event::TasksEnded { exit_status }) = run.client.next_event() else {
        return Err(LookalikeError::RunStopped);
    };
    // The run may have ended with this job.
    let Ok(jobs) = run.named_jobs(vec![JobName {
        task: first,
        indices: Vec::new(),
    }]) else {
        return Ok(exit_status);
    };
    let mut highest = 0;
    for row in jobs.iter().flat_map(|job| rows_of(job, false)) {
        if row.state() != State::Completed {
            highest = highest.max(row.exit_code().0.max(1));
        }
    }
    Ok(u8::try_from(highest).unwrap_or(1))
}
