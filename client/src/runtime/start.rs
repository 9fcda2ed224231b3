//! Sets a coordinator and its runtime up for a run that this process owns.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hqt_core::paths::path;
use hqt_core::protocol::messages::VERSION;
use hqt_core::rundir::epoch::mark_of;
use hqt_core::rundir::history;
use hqt_core::rundir::layout::RunDirError;
use hqt_core::rundir::summary::{Contact, Summary};
use hqt_core::rundir::takeover::Owned;
use hqt_executor::sys::inheritance::{detach_until_parent_dies, raise_open_files};
use parking_lot::Mutex;

use super::console::ConsoleThread;
use super::disk_calls::DiskCalls;
use super::event_loop::{EventLoop, Services};
use super::events::Events;
use super::launcher::Launcher;
use super::network::{self, Network};
use super::plan::Plan;
use super::quota_probe::QuotaProbe;
use super::redirect::OutputFiles;
use super::slurm_calls::SlurmCalls;
use super::store::{RunFiles, Store};
use super::sync_pace::SyncPace;
use crate::coordinator::input::{ErrorText, Input, LauncherEvent};
use crate::coordinator::settings::{JobOwner, RunFacts, RunSettings};
use crate::coordinator::status::{Activity, Outcome};
use crate::coordinator::{Coordinator, OWN_LAUNCH};
use crate::logging;
use crate::scheduler::Scheduler;
use crate::slurm::commands as slurm;
use crate::slurm::options::SlurmOptions;
use crate::slurm::orphan::OwnJob;
use crate::slurm::sbatch::Submission;
use crate::slurm::step::{ExecutorArgs, ourselves, srun};
use crate::view::console::{Console, ProgressDisplay};
use crate::view::notice::Narrator;
use crate::view::record::{RunTitle, summary_of};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Run(#[from] RunDirError),
    #[error("cannot {0}: {1}{advice}", advice = advice(.1))]
    System(&'static str, io::Error),
}

/// `EAGAIN` is how the kernel refuses a new thread or process.
fn advice(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::WouldBlock => ". Raise ulimit -u, or end some of your other processes",
        _ => "",
    }
}

fn cannot(what: &'static str) -> impl Fn(io::Error) -> StartError {
    move |error| StartError::System(what, error)
}

/// Conducts the run until it ends, and returns its last summary and why it ended. `program` is
/// this program's path, for other nodes.
pub fn coordinate(
    owned: Owned,
    settings: &RunSettings,
    plan: Plan,
    program: &Path,
) -> Result<(Summary, Outcome), StartError> {
    let system = cannot("start the coordinator");
    let facts = facts_of(&owned, settings);
    let title = RunTitle {
        source: owned.source,
        may_be_continued: settings.may_be_continued,
        earlier_cost: owned
            .previous
            .as_ref()
            .map(|it| it.cost)
            .unwrap_or_default(),
        earlier_nodes: history::nodes(&owned.run, &owned.ledger)?,
    };
    let epoch = owned.claim.epoch;
    let mut scheduler = Scheduler::new(
        owned.workload,
        owned.ledger,
        owned.causes,
        epoch,
        &settings.limits,
    );
    scheduler.restore(owned.setbacks);
    let coordinator = Coordinator::new(scheduler, settings, &facts, &plan.supply());

    raise_open_files().map_err(&system)?;
    let timer = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .map_err(&system)?;
    let (events, queue) = Events::channel();
    let network = Network::start(events.clone(), owned.run.ensure_key()?).map_err(&system)?;
    let mut launch = Launch::new(&network, &events).map_err(&system)?;
    let launched = launch.follow(plan, &owned.run.path, program);

    let console = Console::new(progress_display(settings));
    let console = ConsoleThread::start(console).map_err(&system)?;
    let folders = [facts.spools.as_slice(), facts.watched.as_slice()].concat();
    let quota_probe = QuotaProbe::start(folders, events.clone()).map_err(&system)?;

    // The store comes last, since an error undoes the takeover only until the store has started.
    let first_entry = first_log_entry(&launch.contact.host);
    let files = RunFiles {
        run: owned.run.clone(),
        claim: owned.claim,
        journal: owned.journal,
        summary_writer: owned.summary,
        rollback: owned.rollback,
        title: title.clone(),
        contact: launch.contact,
        supervisor: launch.supervisor.and_then(mark_of),
    };
    let store = Store::start(files, events.clone()).map_err(&system)?;
    store.log(first_entry);

    let services = Services {
        store,
        console,
        quota_probe,
        launcher: launch.launcher,
        output_files: launch.output_files,
        disk: Arc::new(DiskCalls {
            run: facts.id,
            epoch,
            spools: facts.spools,
            lines: Mutex::new(owned.lines),
            catalog_writer: Mutex::new(owned.catalog_writer),
            catalog_pace: Mutex::new(SyncPace::of_additions(&owned.run.path)),
        }),
        slurm: Arc::new(SlurmCalls {
            run: owned.run,
            epoch,
            program: program.to_owned(),
            pool_options: launch.pool_options,
            submission: Mutex::new(Submission::new()),
        }),
        network,
        events,
    };

    let narrator = Narrator::new(settings, &title);
    let mut event_loop = EventLoop::new(services, narrator, timer);
    if let Err(error) = launched {
        event_loop.queue(Input::Launcher(LauncherEvent::CannotStart(ErrorText::of(
            error,
        ))));
    }
    let status = event_loop.run(coordinator, queue);
    let summary = summary_of(&status, &title);
    match status.activity {
        Activity::Ended(outcome) => Ok((summary, outcome)),
        _ => Err(system(io::Error::other("it has exited without an ending"))),
    }
}

fn facts_of(owned: &Owned, settings: &RunSettings) -> RunFacts {
    let mut watched: Vec<PathBuf> = Vec::new();
    if let Some(first_group) = owned.workload.groups.first() {
        let spec = &first_group.spec;
        let cwd = spec
            .varying
            .cwd
            .as_ref()
            .map_or(&spec.profile.cwd, |it| &it.base);
        watched.push(path(cwd).to_owned());
    }
    watched.extend(
        settings
            .quota_paths
            .iter()
            .map(|folder| path(folder).to_owned()),
    );
    watched.dedup();
    RunFacts {
        id: owned.run.id,
        values: owned.values.clone(),
        epoch: owned.claim.epoch,
        path: owned.run.path.clone(),
        spools: owned.spools.clone(),
        watched,
        file_numbers: owned.file_numbers.clone(),
    }
}

fn progress_display(settings: &RunSettings) -> ProgressDisplay {
    // An engine shows its own progress.
    if settings.is_quiet || settings.pack.is_some() {
        ProgressDisplay::None
    } else if settings.prints || logging::is_verbose() {
        // Tasks' output and events would garble a bar.
        ProgressDisplay::Lines
    } else {
        ProgressDisplay::Bar
    }
}

fn first_log_entry(host: &str) -> String {
    let process = std::process::id();
    let job = match slurm::current_job() {
        Some(job) => format!(", in job {job}"),
        None => String::new(),
    };
    format!("started by hqt {VERSION} on {host}, as process {process}{job}")
}

/// The first steps of a [`Plan`], and what they have come to.
struct Launch<'a> {
    network: &'a Network,
    events: &'a Events,
    contact: Contact,
    launcher: Option<Launcher>,
    /// The process id of the local executor's supervisor.
    supervisor: Option<u32>,
    output_files: OutputFiles,
    pool_options: SlurmOptions,
}

impl<'a> Launch<'a> {
    fn new(network: &'a Network, events: &'a Events) -> io::Result<Self> {
        let host = nix::unistd::gethostname().unwrap_or_default();
        Ok(Self {
            network,
            events,
            contact: Contact {
                socket: network.listen_nearby()?,
                host: host.to_string_lossy().into_owned(),
                ..Contact::default()
            },
            launcher: None,
            supervisor: None,
            output_files: OutputFiles::default(),
            pool_options: SlurmOptions::default(),
        })
    }

    fn follow(&mut self, plan: Plan, run: &Path, program: &Path) -> Result<(), StartError> {
        let mut executor_args = ExecutorArgs::to(run, Some(OWN_LAUNCH));
        match plan {
            Plan::ThisMachine => self
                .start_local_executor(&executor_args)
                .map_err(cannot("start the executor")),
            Plan::Step {
                mut options,
                shape,
                job,
            } => {
                self.output_files = OutputFiles::take_from(&mut options);
                executor_args.port = Some(self.listen()?);
                if job != JobOwner::User {
                    executor_args.own_job = Some(OwnJob::Main);
                }
                let command = srun(program, &options, shape, executor_args);
                let launcher = Launcher::start(command, self.events).map_err(cannot(
                    "run srun (--local runs the tasks here, without Slurm)",
                ))?;
                self.launcher = Some(launcher);
                Ok(())
            }
            Plan::Pool { options, .. } => {
                self.pool_options = options;
                self.listen().map(drop)
            }
        }
    }

    fn start_local_executor(&mut self, executor_args: &ExecutorArgs) -> io::Result<()> {
        let (ours, theirs) = UnixStream::pair()?;
        self.network.adopt(ours)?;
        let mut command = ourselves("guardian", executor_args);
        command.stdin(OwnedFd::from(theirs));
        detach_until_parent_dies(&mut command);
        let launcher = Launcher::start(command, self.events)?;
        self.supervisor = Some(launcher.id());
        self.launcher = Some(launcher);
        Ok(())
    }

    fn listen(&mut self) -> Result<u16, StartError> {
        let listening = self.network.listen(slurm::port_range());
        let port = listening.map_err(cannot("listen for the nodes"))?;
        self.contact.port = Some(port);
        self.contact.addresses = network::addresses();
        Ok(port)
    }
}
