//! The command lines that start executors: as a child of this process, or as a Slurm step.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use hqt_core::ids::JobId;
use hqt_core::protocol::messages::StepShape;
use hqt_core::rundir::summary::REFUSED;
use hqt_executor::sys::inheritance::detach_until_parent_dies;
use hqt_slurm_syntax as syntax;

use super::commands as slurm;
use super::options::SlurmOptions;
use super::orphan::OwnJob;
use super::shape::JobShape;
use super::{login, programs, sbatch, variables};
use crate::logging;

/// These come after the user's options, and so override them. The step outlives a lost node, and
/// the ranks that are not needed and exit at once. All of its output comes to srun.
const REQUIRED_OPTIONS: [&str; 6] = [
    "--no-kill",
    "--wait=0",
    "--kill-on-bad-exit=0",
    "--output=all",
    "--error=all",
    "--input=none",
];
/// The variables by which a job's `-c` reaches an srun inside it.
const CPUS_PER_TASK_VARIABLES: [&str; 3] = [
    "SLURM_CPUS_PER_TASK",
    "SRUN_CPUS_PER_TASK",
    "SLURM_TRES_PER_TASK",
];
/// With any of these, the user has a say in which of the job's nodes a step takes.
const CHOICES_OF_NODES: [&str; 9] = [
    "nodes",
    "ntasks",
    "ntasks-per-node",
    "nodelist",
    "nodefile",
    "exclude",
    "relative",
    "constraint",
    "gpus",
];
const OOM_KILLS_STEP: &str = "SLURM_OOM_KILL_STEP";

/// The command line of an executor and of its supervisor.
#[derive(Clone, Debug, clap::Args)]
pub struct ExecutorArgs {
    /// The run directory
    #[arg(long)]
    pub run: PathBuf,
    /// The coordinator's port; without it, the standard input is the connection
    #[arg(long)]
    pub port: Option<u16>,
    /// The coordinator's address; without it, that of the srun that started this
    #[arg(long)]
    pub host: Option<String>,
    /// Which of the coordinator's launches this is part of
    #[arg(long)]
    pub launch: Option<u32>,
    /// It runs as a rank of a Slurm step
    #[arg(long)]
    pub step: bool,
    /// Tasks also get the variables of a fresh login
    #[arg(long)]
    pub login: bool,
    /// The step's share is this many CPUs for each rank on the node
    #[arg(long)]
    pub cpus_per_rank: Option<u32>,
    /// Use only one hardware thread of each core
    #[arg(long)]
    pub one_thread_per_core: bool,
    /// The job was made for this run alone, and may be requeued or cancelled for it
    #[arg(long)]
    pub own_job: Option<OwnJob>,
    /// Where the `hqt` that ran srun listens, if it is not the coordinator
    #[arg(long)]
    pub launcher_port: Option<u16>,
}

impl ExecutorArgs {
    pub fn to(run: &Path, launch: Option<u32>) -> Self {
        Self {
            run: run.to_owned(),
            port: None,
            host: None,
            launch,
            step: false,
            login: false,
            cpus_per_rank: None,
            one_thread_per_core: false,
            own_job: None,
            launcher_port: None,
        }
    }

    pub fn shape(&self) -> Option<StepShape> {
        self.step.then_some(StepShape {
            cpus_per_rank: self.cpus_per_rank,
            one_thread_per_core: self.one_thread_per_core,
        })
    }

    pub fn words(&self) -> Vec<OsString> {
        let mut words = vec!["--run".into(), self.run.clone().into()];
        if let Some(port) = self.port {
            words.push(format!("--port={port}").into());
        }
        if let Some(host) = &self.host {
            words.push(format!("--host={host}").into());
        }
        if let Some(launch) = self.launch {
            words.push(format!("--launch={launch}").into());
        }
        if let Some(cpus) = self.cpus_per_rank {
            words.push(format!("--cpus-per-rank={cpus}").into());
        }
        if self.step {
            words.push("--step".into());
        }
        if self.login {
            words.push("--login".into());
        }
        if self.one_thread_per_core {
            words.push("--one-thread-per-core".into());
        }
        if let Some(own_job) = self.own_job {
            words.push(format!("--own-job={}", own_job.name()).into());
        }
        if let Some(port) = self.launcher_port {
            words.push(format!("--launcher-port={port}").into());
        }
        words
    }
}

/// This very program, even if its file has been replaced, about to run one of its commands.
pub fn ourselves(name: &str, executor_args: &ExecutorArgs) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("hqt").arg(name).args(executor_args.words());
    logging::pass_on(&mut command);
    command
}

/// The supervisor's last act, once its executor has ended with `status`. In a job of the run's own
/// it becomes `hqt survivor`, which exits with that status. Otherwise it returns the status.
pub fn stay_if_orphaned(executor_args: &ExecutorArgs, status: u8) -> u8 {
    match executor_args.own_job {
        None => return status,
        // The executor never connected, perhaps for a firewall, or its node is of no use. srun's exit
        // is to tell of that. One that connected and then lost the coordinator has another status.
        Some(_) if status == REFUSED => return status,
        // Only the coordinator gives these statuses, so it was alive a moment ago.
        Some(OwnJob::Main) if status <= 1 => return status,
        Some(OwnJob::Main | OwnJob::Joined) => {}
    }
    let mut survivor = ourselves("survivor", executor_args);
    survivor.arg(format!("--status={status}"));
    logging::flush();
    let error = survivor.exec();
    tracing::warn!("cannot check that the job will be ended: {error}");
    status
}

/// The job in which an srun with these options would make a step. `None` if it makes a job.
pub fn enclosing_job(options: &SlurmOptions) -> Option<JobId> {
    options
        .number("jobid")
        .map(JobId)
        .or_else(slurm::current_job)
}

/// Whether an srun with these options makes an allocation, as opposed to a step in one that exists.
pub fn makes_allocation(options: &SlurmOptions) -> bool {
    slurm::current_job().is_none() && !options.has("jobid")
}

/// The srun that starts a supervisor, and under it an executor, on each node.
pub fn srun(
    program: &Path,
    options: &SlurmOptions,
    shape: JobShape,
    executor_args: ExecutorArgs,
) -> Command {
    let mut command = Command::new(programs::find("srun"));
    let mut options = options.clone();
    let logs_in = if makes_allocation(&options) {
        let with_variables = variables::with_variables(&options, syntax::Command::Srun);
        if !with_variables.has("job-name") {
            command.arg("--job-name=hq-tasks");
        }
        login::is_wanted(&with_variables)
    } else {
        fit_into_job(&mut command, &mut options);
        if !shape.has_gpus {
            take_unasked_gpus(&mut command, &options);
        }
        login::is_wanted(&options)
    };
    keep_step_whole(&mut command, &mut options);
    options.take("gpu-bind");
    options.take("tres-bind");
    command.args(options.words());
    show_share_to_first_rank(&mut command, &options, shape);
    command.args(REQUIRED_OPTIONS);

    let step_shape = shape.for_step();
    let executor_args = ExecutorArgs {
        step: true,
        login: logs_in,
        cpus_per_rank: step_shape.cpus_per_rank,
        one_thread_per_core: step_shape.one_thread_per_core,
        ..executor_args
    };
    command.arg(program).arg("guardian");
    command.args(executor_args.words());

    // This tells the plugin that the step is ours. Names that start with SLURM survive any --export.
    command.env("SLURM_HQT_STEP", "1");
    keep_oom_to_the_task(&mut command);
    programs::pass_path_on(&mut command);
    logging::pass_on(&mut command);
    command.stdin(Stdio::null());
    // In the terminal's session, Ctrl-C would make srun kill the step without any grace.
    detach_until_parent_dies(&mut command);
    tracing::debug!(arguments = %logging::Arguments::of(command.get_args()), "srun's command line");
    command
}

/// Under a site's OOMKillStep, one task that runs out of memory would end every executor. In a job
/// the variable is Slurm's own, and shows the site's choice too.
fn keep_oom_to_the_task(srun: &mut Command) {
    let users_choice = match slurm::current_job() {
        Some(_) => sbatch::WANTS_OOM_KILL,
        None => OOM_KILLS_STEP,
    };
    if std::env::var_os(users_choice).is_none() {
        srun.env(OOM_KILLS_STEP, "0");
    }
}

/// For a step in a job that exists.
fn fit_into_job(srun: &mut Command, options: &mut SlurmOptions) {
    let is_in_that_job = enclosing_job(options) == slurm::current_job();
    if !is_in_that_job {
        return variables::drop_this_jobs(srun);
    }

    // The job's --export has made this environment, and must not be applied to it again.
    variables::set_aside("SLURM_EXPORT_ENV", srun);
    variables::set_aside("SRUN_EXPORT_ENV", srun);

    // Under CR_Pack_Nodes, srun takes the number of nodes in its variable for a mere upper bound.
    let chooses_nodes = CHOICES_OF_NODES.iter().any(|name| options.has(name));
    if !chooses_nodes && let Ok(nodes) = std::env::var("SLURM_JOB_NUM_NODES") {
        srun.arg(format!("--nodes={nodes}"));
    }

    // Otherwise the new step would wait for the end of the one that this process is in.
    if slurm::is_in_step() {
        srun.arg("--overlap");
        variables::set_aside("SLURM_EXCLUSIVE", srun);
        // srun refuses the two together. What is left of --exclusive is the step's size.
        if options.has("exclusive") {
            options.take("exclusive");
            options.push_switch("exact");
        }
    }
}

/// Whole nodes come with their GPUs. A batch script sees those, but a step has to ask for them.
fn take_unasked_gpus(srun: &mut Command, options: &SlurmOptions) {
    let is_in_script = std::env::var_os("SLURM_JOB_GPUS").is_some() && !slurm::is_in_step();
    let declines_gpus = ["gres", "gpus", "gpus-per-node", "gpus-per-task", "jobid"]
        .iter()
        .any(|name| options.has(name));
    if is_in_script
        && !declines_gpus
        && let Some(job) = slurm::current_job()
        && let Some(count @ 1..) = slurm::allotments(job)
            .values()
            .map(|it| it.gpus.len())
            .min()
    {
        srun.arg(format!("--gpus-per-node={count}"));
    }
}

/// -c shrinks a step to its ranks' CPUs, whatever the job was given and even with --whole. So where
/// it gives only the size of a task, srun must not see it.
fn keep_step_whole(srun: &mut Command, options: &mut SlurmOptions) {
    if makes_allocation(options) {
        let asked = variables::with_variables(options, syntax::Command::Srun);
        if asked.sizes_the_step() || asked.has("tres-per-task") {
            return;
        }
        srun.args(
            asked
                .value("cpus-per-task")
                .map(|cpus| format!("--mincpus={cpus}")),
        );
    } else {
        // Here --exclusive asks for just such a small step, so that others can run beside it.
        if options.sizes_the_step() || options.has("exclusive") {
            return;
        }
        variables::set_aside("SLURM_CPUS_PER_GPU", srun);
    }
    options.take("cpus-per-task");
    for name in CPUS_PER_TASK_VARIABLES {
        srun.env_remove(name);
    }
}

/// The first rank on a node must start with all of the step's CPUs, and see all of its GPUs.
fn show_share_to_first_rank(srun: &mut Command, options: &SlurmOptions, shape: JobShape) {
    let user_chooses_binding =
        options.has("cpu-bind") || options.has("hint") || std::env::var_os("SLURM_HINT").is_some();
    if !user_chooses_binding {
        srun.arg("--cpu-bind=none");
    }
    srun.env_remove("SLURM_GPU_BIND");
    srun.env_remove("SLURM_TRES_BIND");
    if shape.binds_gpus {
        srun.arg("--gpu-bind=none");
    }
}
