//! The coordinator's loop: take the events that have come, decide, act, and see whether it is over.

use std::path::Path;
use std::time::{Duration, Instant};

use hqt_core::paths::path;
use hqt_core::protocol::messages::ToExecutor;
use hqt_core::rundir::summary::{Contact, State, Summary, now_millis};
use hqt_core::rundir::takeover::Owned;
use hqt_executor::sys::inheritance::raise_open_files;
use nix::sys::signal::Signal;
use tokio::sync::mpsc;

use super::event::Event;
use super::fleet::{Launcher, Logs, Plan};
use super::network::{self, Network};
use super::pool::Pool;
use super::room::Room;
use super::scribe::Scribe;
use super::settings::RunSettings;
use super::state::{Coordinator, Ending, OWN_LAUNCH, Stage, StartError};
use crate::scheduler::Scheduler;
use crate::slurm::commands as slurm;
use crate::slurm::step::{ExecutorArgs, srun};
use crate::view::console::Console;

const EVENTS_BOUND: usize = 1024;
const OPEN_IDLE: Duration = Duration::from_secs(600);
/// Beyond the grace period, how long executors get to store their last results.
const STORING: Duration = Duration::from_secs(60);
/// How long srun gets to end by itself once the executors have. After a node is lost it never does.
const SRUN_TIMEOUT: Duration = Duration::from_secs(10);

/// Conducts the run until it ends, and returns its last summary and why it ended. `program` is
/// this program's path, for other nodes.
pub fn coordinate(
    owned: Owned,
    settings: RunSettings,
    plan: Plan,
    program: &Path,
) -> Result<(Summary, Ending), StartError> {
    let (events, mut queue) = mpsc::channel(EVENTS_BOUND);
    let mut coordinator = Coordinator::new(owned, settings, plan, events)?;
    if let Err(error) = coordinator.launch(program) {
        coordinator.end(Ending::Refused(error.to_string()));
    }
    let (mut batch, mut idle_since_end) = (Vec::new(), None);
    loop {
        coordinator.act();
        if let Some(ending) = coordinator.is_over(&mut idle_since_end) {
            return Ok((coordinator.conclude(&ending), ending));
        }
        queue.blocking_recv_many(&mut batch, EVENTS_BOUND);
        batch.drain(..).for_each(|event| coordinator.on(event));
    }
}

impl Coordinator {
    fn new(
        owned: Owned,
        settings: RunSettings,
        plan: Plan,
        events: mpsc::Sender<Event>,
    ) -> Result<Self, StartError> {
        let Owned {
            run,
            claim,
            workload,
            catalog_writer,
            source,
            ledger,
            causes,
            journal,
            summary,
            spools,
            file_numbers,
            lines,
            ..
        } = owned;
        let system = |error| StartError::System("start the coordinator", error);
        raise_open_files().map_err(system)?;
        let network =
            Network::start(events.clone(), run.ensure_key()?, settings.lease).map_err(system)?;
        let host = nix::unistd::gethostname()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let mut watched: Vec<_> = workload
            .groups
            .first()
            .map(|group| &group.spec.profile.cwd)
            .into_iter()
            .chain(&settings.quota_paths)
            .map(|folder| path(folder).to_owned())
            .collect();
        watched.dedup();
        Ok(Self {
            contact: Contact {
                socket: network.listen_nearby().map_err(system)?,
                host,
                ..Contact::default()
            },
            room: Room::start(&spools, watched, events.clone()).map_err(system)?,
            console: Console::new(settings.is_quiet, settings.prints),
            scheduler: Scheduler::new(workload, ledger, causes, claim.epoch, &settings.limits),
            epoch: claim.epoch,
            scribe: Scribe::start(run.clone(), claim, journal, summary, events.clone())
                .map_err(system)?,
            stage: Stage::Gathering,
            began: Instant::now(),
            started_millis: 0,
            idle_since: None,
            launcher: None,
            pool: None,
            job: None,
            logs: None,
            last_loss: None,
            has_lost_a_node: false,
            published: None,
            settings,
            plan,
            run,
            source,
            catalog_writer,
            events,
            network,
            spools,
            file_numbers,
            lines,
            links: Default::default(),
            executors: Default::default(),
            allocations: Default::default(),
            waiters: Default::default(),
            released: Default::default(),
            departed: Default::default(),
            entries: Default::default(),
            accounts: Default::default(),
            said: Default::default(),
            pause_told: Default::default(),
            examples: Default::default(),
        })
    }

    fn listen(&mut self) -> Result<u16, StartError> {
        let port = self
            .network
            .listen(slurm::port_range())
            .map_err(|error| StartError::System("listen for the nodes", error))?;
        (self.contact.port, self.contact.addresses) = (Some(port), network::addresses());
        Ok(port)
    }

    fn launch(&mut self, program: &Path) -> Result<(), StartError> {
        match self.plan.clone() {
            Plan::ThisMachine => {
                let launcher = Launcher::on_this_machine(
                    &self.run.path,
                    OWN_LAUNCH,
                    &self.network,
                    &self.events,
                );
                self.launcher = Some(
                    launcher.map_err(|error| StartError::System("start the executor", error))?,
                );
                // Whoever takes over after a crash must know to wait for it.
                self.publish(true);
            }
            Plan::Step {
                mut options,
                shape,
                owns_job,
            } => {
                self.logs = Some(Logs {
                    output: options.take("output"),
                    errors: options.take("error"),
                    job_name: options.value("job-name").cloned(),
                });
                let executor_args = ExecutorArgs {
                    port: Some(self.listen()?),
                    own_job: owns_job.then_some(crate::slurm::orphan::OwnJob::Main),
                    ..ExecutorArgs::to(&self.run.path, Some(OWN_LAUNCH))
                };
                let launcher =
                    Launcher::start(srun(program, &options, shape, executor_args), &self.events);
                self.launcher = Some(launcher.map_err(|error| {
                    StartError::System(
                        "run srun (--local runs the tasks here, without Slurm)",
                        error,
                    )
                })?);
            }
            Plan::Pool { options, limits } => {
                self.listen()?;
                self.pool = Some(Pool::new(
                    options,
                    limits,
                    program.to_owned(),
                    self.run.clone(),
                ));
                // The first job may start at once, and look for the way here.
                self.publish(true);
                self.provide();
            }
        }
        Ok(())
    }

    fn on(&mut self, event: Event) {
        match event {
            Event::Tick => {
                self.provide();
                self.watch_pause();
            }
            Event::Signal(signal) => self.on_signal(signal),
            Event::Connected(peer, link) => _ = self.links.insert(peer, link),
            Event::Message(peer, message) => self.on_message(peer, message),
            Event::Closed(peer, cause) => self.on_closed(peer, cause),
            Event::Salvaged(peer, reports) => self.on_salvaged(peer, &reports),
            Event::LauncherSaid(line) => self.on_launcher_line(&line),
            Event::LauncherEnded => {
                self.launcher
                    .iter_mut()
                    .for_each(|launcher| launcher.has_ended = true);
                if self.stage == Stage::Gathering {
                    self.end(Ending::Refused(
                        "the executors did not start; the lines above say why".to_owned(),
                    ));
                }
            }
            Event::Surveyed(headrooms) => {
                self.room
                    .surveyed(headrooms)
                    .into_iter()
                    .for_each(|warning| self.console.inform(warning));
                self.grant_allowances();
            }
            Event::Submitted(outcome) => self.on_submitted(outcome),
            Event::Listed(listing) => self.on_listed(listing),
            Event::Knocked if self.contact.port.is_none() => self
                .listen()
                .err()
                .into_iter()
                .for_each(|error| self.warn_once(error.to_string())),
            Event::Knocked => {}
            Event::Superseded => self.end(Ending::Halted(format!(
                "{} was deleted, or taken over by another command",
                self.run.path.display()
            ))),
            Event::Warning(warning) => self.warn_once(warning),
        }
    }

    fn on_signal(&mut self, signal: Signal) {
        match signal {
            Signal::SIGUSR1 | Signal::SIGUSR2 => self.broadcast(&ToExecutor::Signal(signal as i32)),
            Signal::SIGINT if matches!(self.stage, Stage::Gathering | Stage::Working) => {
                if self.stage == Stage::Working {
                    self.console.warn("draining: the running tasks finish, and no others start. Ctrl-C again stops them");
                }
                self.drain("it was interrupted");
            }
            Signal::SIGINT => self.end(Ending::Halted("it was interrupted".to_owned())),
            _ => self.end(Ending::Evicted {
                reason: format!("it got {signal}"),
                by_signal: true,
            }),
        }
    }

    fn on_launcher_line(&mut self, line: &str) {
        let is_exit_notice = line.starts_with("srun: error: ") && line.contains(": task");
        if is_exit_notice && self.stage == Stage::Gathering {
            self.console.relay(line);
            self.end(Ending::Refused("an executor could not start; the lines above say why. Every node must see hqt and the run directory".to_owned()));
        } else if !(is_exit_notice && line.contains("Exited with exit code")) {
            // Those statuses are the run's own, passed on so that Slurm records them.
            self.console.relay(line);
        }
    }

    fn act(&mut self) {
        let is_working = self.stage != Stage::Gathering && self.room.paused_since.is_none();
        if self.stage == Stage::Working
            && self
                .allocations
                .values()
                .all(|allocation| allocation.is_complete)
        {
            let prospect = self
                .pool
                .as_ref()
                .and_then(|pool| Some((pool.node_shape?, pool.length)));
            self.scheduler.refuse_unfit(self.now(), prospect);
        }
        if is_working {
            self.scheduler.dispatch(self.now());
        }
        self.carry_out_effects();
        self.answer_waiters(false);
        if let Some(ending) = self.reason_to_end() {
            self.end(ending);
        }
        self.publish(false);
    }

    fn reason_to_end(&mut self) -> Option<Ending> {
        let has_work = self.scheduler.ledger.counts().left() > 0;
        self.idle_since = (!has_work && self.stage == Stage::Working)
            .then(|| self.idle_since.unwrap_or_else(Instant::now));
        if self.scheduler.is_busy() || self.is_ending() {
            return None;
        }
        let has_nodes = self.executors.values().any(|executor| !executor.is_leaving);
        let is_idle_too_long = || {
            self.idle_since.unwrap_or(self.began).elapsed()
                >= self.settings.idle.unwrap_or(OPEN_IDLE)
        };
        match &self.stage {
            Stage::Draining(reason) => Some(Ending::Halted(reason.clone())),
            _ if !has_work && !self.settings.is_open => Some(Ending::Finished),
            Stage::Gathering if self.pool.is_none() => None,
            _ if !has_work && is_idle_too_long() => Some(Ending::Finished),
            _ if self.pool.is_some() => None,
            _ if !has_nodes => self.last_loss.clone(),
            _ if !has_work || self.room.paused_since.is_some() || self.settings.is_open => None,
            _ => Some(Ending::Evicted {
                reason:
                    "none of the nodes that the run can still use has the size or the time for the tasks that are left"
                        .to_owned(),
                by_signal: false,
            }),
        }
    }

    /// Once the run is ending, waits for its executors and then for srun, and for neither for ever.
    fn is_over(&self, executors_gone_since: &mut Option<Instant>) -> Option<Ending> {
        let Stage::Ending { ending, since } = &self.stage else {
            return None;
        };
        if (!self.executors.is_empty() || self.pool.as_ref().is_some_and(|pool| pool.is_busy))
            && since.elapsed() < self.settings.grace + STORING
        {
            return None;
        }
        let waited = executors_gone_since
            .get_or_insert_with(Instant::now)
            .elapsed();
        let patience = if self.has_lost_a_node || self.started_millis == 0 {
            SRUN_TIMEOUT / 10
        } else {
            SRUN_TIMEOUT
        };
        match self
            .launcher
            .as_ref()
            .filter(|launcher| !launcher.has_ended)
        {
            Some(launcher) if waited > patience + SRUN_TIMEOUT / 2 => {
                launcher.signal(Signal::SIGKILL)
            }
            Some(launcher) if waited > patience => {
                launcher.signal(Signal::SIGTERM);
                return None;
            }
            Some(_) => return None,
            None => {}
        }
        Some(ending.clone())
    }

    fn conclude(mut self, ending: &Ending) -> Summary {
        if let Err(error) = self
            .pool
            .as_ref()
            .map_or(Ok(()), |pool| slurm::cancel(&pool.planner.pending()))
        {
            self.console.warn(format_args!("cannot cancel the queued allocations, which will exit as soon as they start: {error}"));
        }
        self.carry_out_effects();
        self.scribe.record(std::mem::take(&mut self.entries));
        let (status, mut summary) = (self.exit_status(ending), self.summary());
        summary.reason = match ending {
            Ending::Refused(reason) | Ending::Halted(reason) | Ending::Evicted { reason, .. }
                if status > 1 =>
            {
                Some(reason.clone())
            }
            _ => None,
        };
        summary.state = if status > 1 {
            State::Stopped
        } else {
            State::Finished
        };
        (summary.exit_status, summary.contact, summary.tasks) =
            (Some(status), None, summary.tasks.with_running(0));
        (summary.advice, summary.finished_millis) = (self.accounts.advice(), Some(now_millis()));
        summary.is_provisional = self.settings.may_be_continued
            && status == 3
            && matches!(ending, Ending::Evicted { .. });
        self.scribe.publish_now(summary.clone());
        self.console.clear();
        self.answer_waiters(true);
        self.network.flush(self.links.values());
        summary
    }
}
