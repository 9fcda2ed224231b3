//! The first thread's loop: gather the events, give the coordinator a turn, carry out its actions.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hqt_core::protocol::channel::Encoded;
use hqt_core::rundir::summary::now_millis;
use serde::Serialize;
use tokio::sync::mpsc::Receiver;
use tokio::sync::mpsc::error::TrySendError;
use tokio::time::timeout;

use super::console::ConsoleThread;
use super::disk_calls::DiskCalls;
use super::events::{EVENTS_BOUND, Event, Events, Link, Outgoing};
use super::launcher::Launcher;
use super::network::Network;
use super::quota_probe::QuotaProbe;
use super::redirect::OutputFiles;
use super::slurm_calls::SlurmCalls;
use super::store::Store;
use super::trace;
use crate::coordinator::Coordinator;
use crate::coordinator::action::Action;
use crate::coordinator::clock::Now;
use crate::coordinator::input::{Closure, ErrorText, Input, PeerId};
use crate::coordinator::notice::Notice;
use crate::coordinator::status::Status;
use crate::logging;
use crate::slurm::commands as slurm;
use crate::view::notice::Narrator;

/// How long the last answers get to go out before the process exits.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// The threads and processes that carry out the actions.
pub struct Services {
    pub events: Events,
    pub network: Network,
    pub store: Store,
    pub console: ConsoleThread,
    pub quota_probe: QuotaProbe,
    pub launcher: Option<Launcher>,
    pub output_files: OutputFiles,
    pub disk: Arc<DiskCalls>,
    pub slurm: Arc<SlurmCalls>,
}

pub struct EventLoop {
    services: Services,
    narrator: Narrator,
    /// Only for waiting with a time-out.
    timer: tokio::runtime::Runtime,
    links: HashMap<PeerId, Link>,
    /// For the next turn.
    inputs: Vec<Input>,
    has_listen_request: bool,
}

impl EventLoop {
    pub fn new(services: Services, narrator: Narrator, timer: tokio::runtime::Runtime) -> Self {
        Self {
            services,
            narrator,
            timer,
            links: HashMap::new(),
            inputs: Vec::new(),
            has_listen_request: false,
        }
    }

    pub fn queue(&mut self, input: Input) {
        self.inputs.push(input);
    }

    /// Returns the run's last status.
    pub fn run(mut self, mut coordinator: Coordinator, mut queue: Receiver<Event>) -> Box<Status> {
        let start = Instant::now();
        let mut events = Vec::new();
        loop {
            let now = Now {
                monotonic: start.elapsed(),
                unix_millis: now_millis(),
            };
            let decisions = coordinator.turn(now, self.inputs.drain(..).inspect(trace::input));
            for action in decisions.actions {
                trace::action(&action);
                if let Some(status) = self.carry_out(action) {
                    drop(queue);
                    self.finish();
                    return status;
                }
            }

            let mut wait = (now.monotonic + decisions.wake_after).saturating_sub(start.elapsed());
            if !self.inputs.is_empty() {
                wait = Duration::ZERO;
            }
            self.timer.block_on(async {
                // A time-out is a reason for a turn too.
                let _ = timeout(wait, queue.recv_many(&mut events, EVENTS_BOUND)).await;
            });
            for event in events.drain(..) {
                self.take(event);
            }
        }
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::Input(input) => {
                if let Input::Closed(peer, _) = &input {
                    self.links.remove(peer);
                }
                self.queue(input);
            }
            Event::Connected(peer, link) => {
                self.links.insert(peer, link);
            }
            Event::LauncherLine(line) => self.relay(line),
            Event::ListenRequested => self.listen(),
        }
    }

    /// Returns the last status if the action is the last.
    fn carry_out(&mut self, action: Action) -> Option<Box<Status>> {
        let disk = || Arc::clone(&self.services.disk);
        match action {
            Action::Send(node, message) => self.send(PeerId::of(node), &message),
            Action::Respond(peer, response) => self.send(peer, &response),
            Action::Disconnect(peer) => self.disconnect(peer),
            Action::SignalLauncher(signal) => {
                if let Some(launcher) = &self.services.launcher {
                    launcher.signal(signal);
                }
            }
            Action::AskSlurm(call) => {
                let slurm = Arc::clone(&self.services.slurm);
                self.in_background("slurm", move || Input::Slurm(slurm.make(call)));
            }
            Action::Notify(Notice::FromLauncher(line)) => self.relay(line),
            Action::Notify(notice) => self.tell(&notice),
            Action::ShowProgress { tasks, is_paused } => {
                self.services.console.show_progress(tasks, is_paused);
            }
            Action::LoadCommands(lines) => {
                let disk = disk();
                self.in_background("catalog", move || disk.load_commands(lines));
            }
            Action::Commit(additions) => {
                let disk = disk();
                self.in_background("commit", move || disk.commit(&additions));
            }
            Action::Write(write) => self.services.store.write(write),
            Action::Salvage {
                node,
                file,
                attempts,
            } => {
                let disk = disk();
                self.in_background("salvage", move || disk.salvage(node, file, &attempts));
            }
            Action::TryWrite(folder, bytes) => {
                self.in_background("trial", move || DiskCalls::try_write(&folder, bytes));
            }
            Action::RedirectOutput(step, node) => {
                let files = self.services.output_files.clone();
                self.in_background("redirect", move || {
                    Input::OutputRedirected(files.redirect(&step, &node).map_err(ErrorText::of))
                });
            }
            Action::ProbeQuotas => self.services.quota_probe.probe_soon(),
            Action::Exit(status) => return Some(status),
        }
        None
    }

    fn in_background(&mut self, name: &str, work: impl FnOnce() -> Input + Send + 'static) {
        if let Some(input) = self.services.events.in_background(name, work) {
            self.queue(input);
        }
    }

    /// A peer that is so far behind that its queue is full is as good as gone, and is cut off.
    fn send(&mut self, peer: PeerId, message: &impl Serialize) {
        let Some(link) = self.links.get(&peer) else {
            return;
        };
        let cause = match Encoded::new(message) {
            Ok(encoded) => match link.messages.try_send(Outgoing::Message(encoded)) {
                Ok(()) | Err(TrySendError::Closed(_)) => return,
                Err(TrySendError::Full(_)) => ErrorText::of("it does not read its messages"),
            },
            Err(error) => ErrorText::of(error),
        };
        self.disconnect(peer);
        self.queue(Input::Closed(peer, Closure::Broken(cause)));
    }

    fn disconnect(&mut self, peer: PeerId) {
        if let Some(link) = self.links.remove(&peer) {
            link.cut.notify_one();
        }
    }

    fn tell(&mut self, notice: &Notice) {
        let Some(telling) = self.narrator.tell(notice) else {
            return;
        };
        if telling.is_shown {
            self.services.console.tell(telling.text.clone());
        } else {
            tracing::info!("{}", telling.text);
        }
        self.services.store.log(telling.text);
    }

    fn relay(&mut self, line: String) {
        if !logging::is_event(&line) {
            self.services.store.log(line.clone());
        }
        self.services.console.relay(line);
    }

    /// Opens a port for a local run. Slurm, if there is one, is asked which ports are allowed.
    fn listen(&mut self) {
        if std::mem::replace(&mut self.has_listen_request, true) {
            return;
        }
        let network = self.services.network.clone();
        let store = self.services.store.clone();
        let listen = move || match network.listen(slurm::port_range()) {
            Ok(port) => store.announce_port(port),
            Err(error) => tracing::warn!("cannot listen for other hosts: {error}"),
        };
        if let Err(error) = std::thread::Builder::new()
            .name("listen".into())
            .spawn(listen)
        {
            tracing::warn!("cannot listen for other hosts: {error}");
            self.has_listen_request = false;
        }
    }

    fn finish(self) {
        let flush = async {
            for link in self.links.values() {
                if link.messages.try_send(Outgoing::End).is_ok() {
                    link.messages.closed().await;
                }
            }
        };
        self.timer.block_on(async {
            // A peer that does not read gets no longer.
            let _ = timeout(FLUSH_TIMEOUT, flush).await;
        });
        self.services.console.finish();
    }
}
