//! The command lines that start executors.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use hqt_core::protocol::messages::StepShape;
use hqt_executor::sys::inheritance::detach_until_parent_dies;

use super::commands as slurm;
use super::options::{JobShape, SlurmOptions};

/// How an executor is told where it belongs.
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
    #[arg(long)]
    pub cpus_per_rank: Option<u32>,
    #[arg(long)]
    pub one_thread_per_core: bool,
}

impl ExecutorArgs {
    pub fn to(run: &Path, launch: Option<u32>) -> Self {
        Self {
            run: run.to_owned(),
            port: None,
            host: None,
            launch,
            step: false,
            cpus_per_rank: None,
            one_thread_per_core: false,
        }
    }

    pub fn shape(&self) -> Option<StepShape> {
        self.step.then_some(StepShape {
            cpus_per_rank: self.cpus_per_rank,
            one_thread_per_core: self.one_thread_per_core,
        })
    }

    pub fn words(&self) -> Vec<OsString> {
        let valued =
            |name: &str, value: Option<String>| value.map(|value| format!("--{name}={value}"));
        let options = [
            valued("port", self.port.map(|port| port.to_string())),
            valued("host", self.host.clone()),
            valued("launch", self.launch.map(|launch| launch.to_string())),
            valued(
                "cpus-per-rank",
                self.cpus_per_rank.map(|cpus| cpus.to_string()),
            ),
            self.step.then(|| "--step".to_owned()),
            self.one_thread_per_core
                .then(|| "--one-thread-per-core".to_owned()),
        ];
        ["--run".into(), self.run.clone().into()]
            .into_iter()
            .chain(options.into_iter().flatten().map(OsString::from))
            .collect()
    }
}

/// This very program, even if its file has been replaced, about to run one of its commands.
pub fn ourselves(name: &str, executor_args: &ExecutorArgs) -> Command {
    let mut command = Command::new("/proc/self/exe");
    std::os::unix::process::CommandExt::arg0(&mut command, "hqt")
        .arg(name)
        .args(executor_args.words());
    command
}

/// The srun that starts an executor on each node.
pub fn srun(
    program: &Path,
    options: &SlurmOptions,
    shape: JobShape,

    executor_args: ExecutorArgs,
) -> Command {
    let mut command = Command::new("srun");
    let is_in_job = slurm::current_job().is_some();
    // Within a job, a step's name would take the place of the job's in SLURM_JOB_NAME.
    command.args((!is_in_job).then_some("--job-name=hq-tasks"));
    // -c shrinks a step to its ranks' CPUs, whatever the job was given and even with --whole.
    let mut options = options.clone();
    if !options.sizes_the_step(is_in_job) {
        let cpus = options.take("cpus-per-task").filter(|_| !is_in_job);
        command.args(cpus.map(|cpus| format!("--mincpus={cpus}")));
        for name in [
            "SLURM_CPUS_PER_TASK",
            "SRUN_CPUS_PER_TASK",
            "SLURM_TRES_PER_TASK",
        ] {
            command.env_remove(name);
        }
    }
    command.args(options.words());
    let chooses_binding =
        options.has("cpu-bind") || options.has("hint") || std::env::var_os("SLURM_HINT").is_some();
    let extras = [
        // The first rank then starts with all of the step's CPUs, and may open all of its GPUs.
        (!chooses_binding, "--cpu-bind=none"),
        (shape.binds_gpus, "--gpu-bind=none"),
        // A step cannot start beside the one that we are in.
        (slurm::is_in_step(), "--overlap"),
    ];
    command.args(
        extras
            .into_iter()
            .filter_map(|(applies, option)| applies.then_some(option)),
    );
    // The step outlives lost nodes, and the ranks that are not needed and exit at once.
    command.args([
        "--no-kill",
        "--wait=0",
        "--kill-on-bad-exit=0",
        "--output=all",
        "--error=all",
        "--input=none",
    ]);

    let StepShape {
        cpus_per_rank,
        one_thread_per_core,
    } = shape.for_step();
    command.arg(program).arg("guardian").args(
        ExecutorArgs {
            step: true,
            cpus_per_rank,
            one_thread_per_core,
            ..executor_args
        }
        .words(),
    );
    // This tells the plugin that the step is ours. Names that start so survive any --export.
    command.env("SLURM_HQT_STEP", "1").stdin(Stdio::null());
    // In our session, Ctrl-C would make srun kill the step without any grace.
    detach_until_parent_dies(&mut command);
    command
}
