//! Carries out what the scheduler has decided, and what the lack of room requires.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hqt_core::protocol::messages::ToExecutor;
use hqt_core::rundir::journal::Entry;
use hqt_core::rundir::layout::RunDirError;
use hqt_core::storage::blockage::Blockage;
use hqt_core::task::{Batch, Profile};

use super::event::PeerId;
use super::state::{Coordinator, Ending};
use crate::scheduler::{Effect, Pick};
use crate::taskfile::diagnostic::printable;
use crate::view::words::{self, counted};

const TASKS_PER_MESSAGE: usize = 96;
/// Well below the channel's limit.
const BYTES_PER_MESSAGE: usize = 4 << 20;
/// Further causes are left to the summary.
const CAUSES_ANNOUNCED: usize = 20;
/// A pause is explained once there are fresh figures, or without them after this long.
const FIGURES_TIMEOUT: Duration = Duration::from_millis(300);
/// A run that goes on and pauses again within this long does not say so again.
const PAUSE_ECHO: Duration = Duration::from_secs(60);

impl Coordinator {
    pub fn carry_out_effects(&mut self) {
        for effect in self.scheduler.take_effects() {
            match effect {
                Effect::Assign(node, picks) => {
                    picks
                        .chunks(TASKS_PER_MESSAGE)
                        .for_each(|picks| self.assign(node, picks));
                }
                Effect::Recall(node, tasks) => self.send(node, ToExecutor::Recall(tasks)),
                Effect::Cancel(node, tasks) => self.send(node, ToExecutor::Cancel(tasks)),
                Effect::Record(decision) => self.entries.push(Entry::Decided(decision)),
                Effect::NewCause(index) if index < CAUSES_ANNOUNCED => {
                    let cause = self.scheduler.causes.get(index).clone();
                    let (example, quote) = (
                        self.describe(&cause.example),
                        words::quoted(&cause.example.stderr_tail, 1, "    "),
                    );
                    self.console.warn(format_args!(
                        "new failure: {}\n    {example}{quote}",
                        printable(cause.text.as_bytes())
                    ));
                }
                Effect::NewCause(_) => {}
                Effect::AddedTaskEnded(task, outcome) => self.note_added_outcome(task, &outcome),
                Effect::SetAside(node, failures) => {
                    let (name, failures) = (self.name_of(node), counted(failures, "failed task"));
                    self.console.warn(format_args!("node {name} is set aside: tasks keep failing there and succeed elsewhere. Its {failures} will run again on other nodes"));
                }
                Effect::Reinstated(node) => self.console.warn(format_args!(
                    "node {} is used again: its tasks fail elsewhere too",
                    self.name_of(node)
                )),
                Effect::KeepsFilling(task, folder) => {
                    let example = self.describe(&hqt_core::ledger::causes::Example {
                        task,
                        ..Default::default()
                    });
                    self.end(Ending::Halted(format!("{folder} is full each time that this runs: {example}. Make more room for it, or have it write elsewhere")));
                }
                Effect::TooManyFailures => {
                    self.settings.is_open = false;
                    self.console
                        .warn("--max-fails is reached, so the other tasks are cancelled");
                }
            }
        }
    }

    fn assign(&mut self, node: PeerId, picks: &[Pick]) {
        let is_large = |batches: &[Batch]| {
            postcard::experimental::serialized_size(batches)
                .is_ok_and(|size| size > BYTES_PER_MESSAGE)
        };
        match self.batches(picks) {
            Ok(batches) if picks.len() > 1 && is_large(&batches) => {
                picks.chunks(1).for_each(|pick| self.assign(node, pick))
            }
            Ok(batches) => self.send(node, ToExecutor::Run(batches)),
            Err(error) => self.end(Ending::Halted(error.to_string())),
        }
    }

    fn name_of(&self, node: PeerId) -> &str {
        self.executors
            .get(&node)
            .map_or("", |executor| &executor.hello.node)
    }

    fn batches(&mut self, picks: &[Pick]) -> Result<Vec<Batch>, RunDirError> {
        let workload = &self.scheduler.workload;
        let are_alike = |one: &Pick, other: &Pick| {
            (one.awaited, one.released) == (other.awaited, other.released)
                && Arc::ptr_eq(
                    &workload.groups[one.group].spec,
                    &workload.groups[other.group].spec,
                )
        };
        let batch = |picks: &[Pick]| {
            let Pick {
                group,
                awaited,
                released,
                ..
            } = picks[0];
            let mut profile = Arc::clone(&workload.groups[group].spec.profile);
            if let Some(cap) = self
                .settings
                .max_output
                .filter(|&cap| profile.max_output.is_none_or(|own| own > cap))
            {
                profile = Arc::new(Profile {
                    max_output: Some(cap),
                    ..(*profile).clone()
                });
            }
            let tasks = picks
                .iter()
                .map(|pick| Ok(self.lines.task(workload, pick.position, pick.attempt)?.0));
            Ok(Batch {
                profile,
                awaited,
                released,
                tasks: tasks.collect::<Result<_, RunDirError>>()?,
            })
        };
        picks.chunk_by(are_alike).map(batch).collect()
    }

    pub fn grant_allowances(&mut self) {
        let peers: Vec<PeerId> = self.scheduler.nodes.keys().copied().collect();
        for (peer, allowances) in peers
            .iter()
            .zip(self.room.allowances(&peers).into_iter().flatten())
        {
            self.send(*peer, ToExecutor::Allowances(allowances));
        }
    }

    pub fn set_blocked(&mut self, peer: PeerId, blockage: Option<Blockage>) {
        let Some(is_paused) = self.room.set_blocked(peer, blockage) else {
            return;
        };
        self.broadcast(&ToExecutor::Pause(is_paused));
        if std::mem::take(&mut self.pause_told.0) && !self.is_ending() {
            self.console
                .warn("there is room again, and the run goes on");
        }
    }

    /// Called on every tick.
    pub fn watch_pause(&mut self) {
        let Some(since) = self.room.paused_since.filter(|_| !self.is_ending()) else {
            return;
        };
        let is_over = since.elapsed() >= self.settings.quota_wait;
        let is_echo = self
            .pause_told
            .1
            .is_some_and(|told| told.elapsed() < PAUSE_ECHO)
            && since.elapsed() < PAUSE_ECHO / 12;
        if !self.pause_told.0 && ((since.elapsed() >= FIGURES_TIMEOUT && !is_echo) || is_over) {
            self.console
                .warn(self.room.explain_pause(self.settings.quota_wait));
            self.pause_told = (true, Some(Instant::now()));
        }
        if is_over {
            self.end(Ending::Halted(format!(
                "{}. It waited {} for room",
                self.room.shortage().unwrap_or_default(),
                words::duration(self.settings.quota_wait)
            )));
        }
    }
}
