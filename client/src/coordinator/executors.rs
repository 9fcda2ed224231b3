//! An executor's life as the coordinator sees it: its arrival, its reports and its going.

use std::collections::HashMap;
use std::time::Instant;

use hqt_core::ids::TaskId;
use hqt_core::paths::path_bytes;
use hqt_core::protocol::messages::{
    Description, Hello, Report, Settings, ToCoordinator, ToExecutor, VERSION,
};
use hqt_core::rundir::journal::Entry;
use hqt_core::rundir::layout::results_file;
use hqt_core::rundir::results::reader::SpoolReader;
use hqt_core::rundir::results::record::Record;
use hqt_core::rundir::summary::now_millis;
use hqt_core::task::Outcome;
use nix::sys::signal::Signal;

use super::event::{Event, PeerId};
use super::fleet::Plan;
use super::state::{Coordinator, Ending, Executor, OWN_LAUNCH, Stage};
use crate::slurm::commands as slurm;
use crate::view::words::counted;

impl Coordinator {
    pub fn on_message(&mut self, peer: PeerId, message: ToCoordinator) {
        match message {
            ToCoordinator::Request { version, body } => self.on_request(peer, &version, &body),
            ToCoordinator::Hello(hello) => self.on_hello(peer, hello),
            _ if !self.executors.contains_key(&peer) => {}
            ToCoordinator::Ready(description) => self.on_ready(peer, description),
            ToCoordinator::Unusable(cause) => self.turn_away(
                peer,
                &format!("node {}: {cause}", self.executors[&peer].hello.node),
            ),
            ToCoordinator::Progress(progress) => self.scheduler.progress(peer, &progress),
            ToCoordinator::Stored(reports) => self.on_stored(peer, &reports),
            ToCoordinator::Returned(tasks) => self.scheduler.returned(peer, &tasks),
            ToCoordinator::NeedsRoom { spool, bytes } => self.room.needs(peer, spool, bytes),
            ToCoordinator::Blocked { by, largest } => {
                largest
                    .into_iter()
                    .for_each(|(bytes, task)| self.room.note_output(bytes, task));
                self.set_blocked(peer, by);
            }
            ToCoordinator::TasksEnded => {}
            ToCoordinator::Leaving(signal) => {
                let (signal, executor) = (
                    Signal::try_from(signal).map_or("a signal", Signal::as_str),
                    &self.executors[&peer],
                );
                let cause = if executor.hello.step.is_some() {
                    ": the job was cancelled or reached its time limit"
                } else {
                    ""
                };
                self.last_loss = Some(Ending::Evicted {
                    reason: format!("{} got {signal}{cause}", executor.hello.node),
                    by_signal: true,
                });
                self.executors
                    .entry(peer)
                    .and_modify(|executor| executor.is_leaving = true);
                self.scheduler.leaving(peer);
            }
        }
    }

    fn on_hello(&mut self, peer: PeerId, hello: Hello) {
        if let Stage::Ending { ending, .. } = &self.stage {
            return self.send(peer, ToExecutor::Finish(self.exit_status(ending)));
        }
        if hello.version != VERSION {
            let cause = format!(
                "node {} runs hqt {}, and this run's coordinator is hqt {VERSION}. Use the same version for both",
                hello.node, hello.version
            );
            self.send(peer, ToExecutor::Refused(cause.clone()));
            return self.turn_away(peer, &cause);
        }
        if let Some(step) = hello
            .step
            .as_ref()
            .filter(|_| hello.launch == Some(OWN_LAUNCH))
        {
            self.job = Some(step.job);
            if let Err(cause) = self
                .logs
                .take()
                .map_or(Ok(()), |logs| logs.redirect(step, &hello.node))
            {
                return self.turn_away(peer, &cause);
            }
        }

        let (job, now) = (hello.step.as_ref().map(|step| step.job), self.now());
        let needs_deadline = || {
            self.settings.is_open
                || self
                    .scheduler
                    .workload
                    .groups
                    .iter()
                    .any(|group| group.spec.time_request.is_some())
        };
        let allocation = self
            .allocations
            .entry(job)
            .or_insert_with(|| super::state::Allocation {
                expected: hello.step.as_ref().map_or(1, |step| step.nodes),
                deadline: job
                    .filter(|_| needs_deadline())
                    .and_then(slurm::time_left)
                    .map(|left| now + left),
                allotments: hello
                    .step
                    .as_ref()
                    .filter(|step| !step.has_plugin)
                    .map(|step| slurm::allotments(step.job))
                    .unwrap_or_default(),
                ..Default::default()
            });
        allocation.arrived += 1;
        let allotment = allocation
            .allotments
            .remove(&hello.node)
            .unwrap_or_default();

        let file = self.file_numbers.take();
        let is_our_child =
            matches!(self.plan, Plan::ThisMachine) && hello.launch == Some(OWN_LAUNCH);
        let settings = Settings {
            run: self.run.id,
            epoch: self.epoch,
            run_dir: path_bytes(&self.run.path),
            submit_dir: self.settings.submit_dir.clone(),
            files: self
                .spools
                .iter()
                .map(|spool| path_bytes(&results_file(spool, file)))
                .collect(),
            watched: self.settings.quota_paths.clone(),
            grace: self.settings.grace,
            sync_interval: self.settings.sync_interval,
            allotment,
            lease: (!is_our_child).then_some(self.settings.lease),
        };
        self.executors.insert(
            peer,
            Executor {
                hello,
                file,
                description: None,
                joined: Instant::now(),
                idle_since: None,
                is_leaving: false,
            },
        );
        self.send(peer, ToExecutor::Welcome(Box::new(settings)));
    }

    /// A node that cannot take part refuses a run that has not begun, and is left out of one that has.
    fn turn_away(&mut self, peer: PeerId, cause: &str) {
        self.send(peer, ToExecutor::Finish(2));
        self.executors
            .entry(peer)
            .and_modify(|executor| executor.is_leaving = true);
        match self.stage {
            Stage::Gathering => self.end(Ending::Refused(cause.to_owned())),
            _ if self.is_ending() => {}
            _ => self.warn_once(format!("{cause}. The run goes on without it")),
        }
    }

    fn on_ready(&mut self, peer: PeerId, description: Description) {
        description
            .notes
            .iter()
            .for_each(|note| self.warn_once(note.clone()));
        let Some(executor) = self
            .executors
            .get_mut(&peer)
            .filter(|executor| !executor.is_leaving && executor.description.is_none())
        else {
            return;
        };
        let (name, job) = (
            executor.hello.node.clone(),
            executor.hello.step.as_ref().map(|step| step.job),
        );
        self.entries.push(Entry::Joined {
            node: name.clone(),
            capacity: description.capacity,
            unix_millis: now_millis(),
        });
        self.scheduler.add_node(
            peer,
            name,
            &description,
            self.allocations
                .get(&job)
                .and_then(|allocation| allocation.deadline),
        );
        let is_lone_machine = job.is_none() && executor.hello.launch.is_none();
        let capacity = executor.description.insert(description).capacity;
        if self.room.paused_since.is_some() {
            self.send(peer, ToExecutor::Pause(true));
        }
        if is_lone_machine && self.stage != Stage::Gathering {
            self.allocations
                .entry(job)
                .and_modify(|machines| machines.is_complete = true);
            self.welcome(1, job, &capacity);
        } else {
            self.check_allocation(job, false);
        }
    }

    pub fn on_stored(&mut self, peer: PeerId, reports: &[Report]) {
        let workload = &self.scheduler.workload;
        for report in reports {
            self.room
                .note_output(report.output_bytes, report.attempt.task);
            if let Some(origin) = workload.origin_of(report.attempt.task) {
                self.accounts.note(
                    &workload.groups[origin.group].spec.profile.need,
                    &report.usage,
                    report.outcome == Outcome::Succeeded,
                );
            }
        }
        if let Some(executor) = self.executors.get(&peer)
            && reports
                .iter()
                .any(|report| !matches!(report.outcome, Outcome::Interrupted(_)))
        {
            self.allocations
                .entry(executor.hello.step.as_ref().map(|step| step.job))
                .and_modify(|allocation| allocation.has_achieved = true);
        }
        self.scheduler.stored(peer, reports, self.now());
    }

    pub fn on_closed(&mut self, peer: PeerId, cause: Option<String>) {
        self.links.remove(&peer);
        self.waiters.retain(|waiter| waiter.peer != peer);
        let Some(executor) = self.executors.get(&peer) else {
            return;
        };
        let held: HashMap<TaskId, u32> = self
            .scheduler
            .nodes
            .get(&peer)
            .into_iter()
            .flat_map(|node| &node.held)
            .map(|(&task, held)| (task, held.attempt))
            .collect();
        let files: Vec<_> = self
            .spools
            .iter()
            .map(|spool| results_file(spool, executor.file))
            .collect();
        if !executor.is_leaving {
            let reason = format!(
                "node {} was lost: {}",
                executor.hello.node,
                cause.as_deref().unwrap_or("its executor ended")
            );
            let running = self
                .scheduler
                .nodes
                .get(&peer)
                .map_or(0, |node| node.running);
            if self.stage == Stage::Gathering {
                self.end(Ending::Refused(reason.clone()));
            } else if self.executors.len() > 1 || self.pool.is_some() {
                self.console.warn(format_args!(
                    "{reason}. Its {} will run elsewhere",
                    counted(running, "running task")
                ));
            }
            (self.last_loss, self.has_lost_a_node) = (
                Some(Ending::Evicted {
                    reason,
                    by_signal: false,
                }),
                true,
            );
        }
        if held.is_empty() {
            return self.on_salvaged(peer, &[]);
        }

        // It may have stored results that it never got to report. Reading them can take a while.
        self.scheduler.leaving(peer);
        let (run, epoch, events) = (self.run.id, self.epoch, self.events.clone());
        let salvage = move || {
            let mut reports = Vec::new();
            for mut reader in files
                .iter()
                .filter_map(|file| SpoolReader::open(file, run).ok())
            {
                // What cannot be read just runs again.
                let _ = reader.size().and_then(|size| {
                    reader.pages(0..size, |page, _| {
                        let ends = page.records.into_iter().filter_map(|record| {
                            if let Record::Ended(end) = record {
                                Some(end)
                            } else {
                                None
                            }
                        });
                        reports.extend(
                            ends.filter(|end| {
                                page.epoch == epoch
                                    && held.get(&end.start.attempt.task)
                                        == Some(&end.start.attempt.number)
                            })
                            .map(Report::from),
                        );
                    })
                });
            }
            events.blocking_send(Event::Salvaged(peer, reports)).is_ok()
        };
        if std::thread::Builder::new()
            .name("salvage".into())
            .spawn(salvage)
            .is_err()
        {
            self.on_salvaged(peer, &[]);
        }
    }

    pub fn on_salvaged(&mut self, peer: PeerId, reports: &[Report]) {
        self.on_stored(peer, reports);
        let Some(executor) = self.executors.remove(&peer) else {
            return;
        };
        self.remember(peer, executor.is_leaving);
        self.scheduler.lost(peer, executor.is_leaving);
        self.set_blocked(peer, None);
        if let Some(description) = &executor.description {
            self.accounts
                .offer(&description.capacity, executor.joined.elapsed());
            self.entries.push(Entry::Left {
                node: executor.hello.node.clone(),
                unix_millis: now_millis(),
            });
        }
        self.after_departure(&executor);
    }
}
