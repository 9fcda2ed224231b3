//! A task's own `srun`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use bstr::{BString, ByteSlice};
use hqt_core::job::OWN_ID;
use hqt_core::paths::path;
use hqt_core::task::Resources;
use hqt_executor::shell::environment::STARTED_IN;
use hqt_executor::srun::line::Line;
use hqt_executor::srun::messages::{Claim, Event, Grant, Greeting, Refusal};
use hqt_slurm_syntax as syntax;

use super::error::SrunError;
use super::executor;
use super::launcher::{self, Launcher, THREADS, has_our_thread_count};
use super::proxy::Proxy;
use super::request::{self, Request};
use super::streams::{self, Streams};
use crate::slurm::options::SlurmOptions;
use crate::slurm::{programs, variables};

/// Slurm's words for a job that has made `MaxStepCount` steps, and how early srun prints them.
const STEP_LIMIT: &str = "Step limit reached for this job";
const FIRST_WORDS_BYTES: usize = 8 << 10;

pub fn main(words: Vec<BString>) -> Result<u8, SrunError> {
    let (mut options, program) = SlurmOptions::before_command(words.clone(), syntax::Command::Srun);
    let variable = |name| std::env::var(name).ok();
    let task = variable("HQT_TASK_ID")
        .or(variable("HQ_TASK_ID"))
        .and_then(|id| id.parse().ok());
    let (Some(allocation), Some(node), Some(task)) =
        (variable("HQT_ALLOCATION"), variable("HQT_NODE"), task)
    else {
        return Err(become_slurms(&words));
    };
    let is_in_other_job =
        variable("SLURM_JOB_ID").unwrap_or_default() != variable(STARTED_IN).unwrap_or_default();
    // A job's `--overlap` and `--jobid` mean the job, and not the allocation.
    let is_in_job = variable(OWN_ID).is_some() && !is_in_other_job;
    let overlaps = options.has("overlap") || variable("SLURM_OVERLAP").is_some();
    if is_in_job {
        keep_to_the_job(&mut options);
    }
    if is_in_other_job
        || request::is_for_slurm(&options)
        || (variable("SLURM_OVERLAP").is_some() && !is_in_job)
    {
        return Err(become_slurms(&words));
    }
    if program.is_empty() {
        return Err(SrunError::NoProgram);
    }
    if program.iter().any(|word| word == ":") {
        return Err(SrunError::Unsupported("`:`".to_owned()));
    }

    let mut line = Line::to_executor(&allocation, &node)?;
    line.send(&Greeting::Srun(task))?;
    let grant = line.receive::<Result<Grant, Refusal>>()??;
    let mut request = Request::of(&options, &grant)?;
    let mut needs = request.needs(&grant);
    if overlaps {
        needs.fill(Resources::default());
    }
    // A job's steps wait for each other, as they do under Slurm.
    line.send(&Claim {
        needs,
        waits: is_in_job,
    })?;
    for (node, index) in request.nodes.iter_mut().zip(line.receive::<Vec<usize>>()?) {
        node.node
            .clone_from(&grant.nodes.get(index).ok_or(Refusal::NoPlace)?.node);
    }
    let is_elsewhere = request.nodes.iter().any(|it| it.node != node);
    let named = options.value("mpi").map(ToString::to_string);
    let mut mpi = named.or(variable("SLURM_MPI_TYPE")).or(grant.mpi.clone());
    if is_in_job && mpi.is_none() && request.ranks() > 1 {
        mpi = launcher::plugin_for_a_job(&grant)?;
    }
    let proxy = Proxy {
        allocation,
        task,
        attempt: grant.srun.attempt.number,
        srun: grant.srun.number,
        step: false,
        all: None,
        may_save: grant.ranks_may_save,
        cpus: request.portion.cpus,
        gpus: request.portion.gpus,
        program: program.iter().map(|word| path(word).into()).collect(),
    };

    match (grant.job, request.option_for_a_step().map(str::to_owned)) {
        (Some(job), option) if option.is_some() || request.ranks() > 1 || is_elsewhere => {
            if is_in_job {
                streams::fill_in_the_jobs_part(&mut request.others, &grant);
            }
            return run_step(line, Launcher::step(job, &request, &grant, mpi, proxy)?);
        }
        (_, Some(option)) => return Err(SrunError::NeedsStep(option)),
        (_, None) => {}
    }
    if let Some(folder) = options.value("chdir").map(|it| path(it)) {
        std::env::set_current_dir(folder)
            .map_err(|error| SrunError::File(folder.to_owned(), error))?;
    }
    let streams = streams::open(&options, &grant)?;
    if request.is_the_whole_task(&grant) {
        return Err(become_program(&program, &request, streams));
    }
    let launcher = if request.ranks() == 1 || mpi.as_deref() == Some("none") {
        Launcher::none(&request, proxy)?
    } else {
        Launcher::mpiexec(&request, mpi.as_deref(), proxy)?
    };
    let signals = executor::take_signals()?;
    launch(&mut line, &launcher, streams)?;
    executor::wait(vec![&mut line], &signals, false)
}

fn keep_to_the_job(options: &mut SlurmOptions) {
    options.take("overlap");
    if options.value("jobid").map(ToString::to_string) == std::env::var("SLURM_JOB_ID").ok() {
        options.take("jobid");
    }
}

/// Returns only on failure.
fn become_slurms(words: &[BString]) -> SrunError {
    let srun = programs::find("srun");
    // A bare name would be this program again.
    if srun == Path::new("srun") {
        return SrunError::Execute(srun, io::ErrorKind::NotFound.into());
    }
    let mut command = Command::new(&srun);
    variables::hide_own_job_id(&mut command);
    let error = command.args(words.iter().map(|word| path(word))).exec();
    SrunError::Execute(srun, error)
}

/// One rank of a task that has no others is the task. Returns only on failure.
fn become_program(
    words: &[BString],
    request: &Request,
    [input, output, errors]: Streams,
) -> SrunError {
    let name = path(&words[0]);
    // As Slurm does, it looks in the working directory last.
    let is_only_here = which::which(name).is_err() && name.is_file();
    let mut command = Command::new(if is_only_here {
        Path::new(".").join(name)
    } else {
        name.to_owned()
    });
    command.args(words[1..].iter().map(|word| path(word)));
    command.stdin(input).stdout(output).stderr(errors);
    command.envs([
        ("SLURM_NTASKS", "1"),
        ("SLURM_PROCID", "0"),
        ("SLURM_LOCALID", "0"),
    ]);
    if let Some(cpus) = request.portion.cpus {
        command.env("SLURM_CPUS_PER_TASK", cpus.to_string());
        if has_our_thread_count() {
            command.env(THREADS, cpus.to_string());
        }
    }
    SrunError::Execute(name.to_owned(), command.exec())
}

fn launch(line: &mut Line, launcher: &Launcher, streams: Streams) -> io::Result<()> {
    let variables = launcher.variables.clone().into_iter();
    line.send(&executor::program(launcher.words.clone(), variables)?)?;
    line.send_descriptors(&streams.each_ref().map(AsFd::as_fd))
}

fn run_step(mut line: Line, launcher: Launcher) -> Result<u8, SrunError> {
    let signals = executor::take_signals()?;
    let [input, output, errors] = streams::own()?;
    let (from_srun, sruns_errors) = io::pipe()?;
    launch(&mut line, &launcher, [input, output, sruns_errors.into()])?;
    let copier = std::thread::Builder::new().spawn(move || pass_on(from_srun, errors))?;
    let status = executor::wait(vec![&mut line], &signals, false)?;

    let first_words = copier.join().unwrap_or_default();
    if status != 0 && first_words.contains_str(STEP_LIMIT) {
        line.send(&Event::StepLimit)?;
        line.receive::<Result<i32, Refusal>>()??;
    }
    Ok(status)
}

/// Copies all of `source`, and returns its start.
fn pass_on(source: impl Read, destination: OwnedFd) -> Vec<u8> {
    let mut source = BufReader::new(source);
    let mut destination = File::from(destination);
    let mut start = Vec::new();
    while let Ok(bytes @ [_, ..]) = source.fill_buf() {
        if start.len() < FIRST_WORDS_BYTES {
            start.extend_from_slice(bytes);
        }
        // srun must be able to go on writing, even if nobody reads it.
        let _ = destination.write_all(bytes);
        let length = bytes.len();
        source.consume(length);
    }
    start
}
