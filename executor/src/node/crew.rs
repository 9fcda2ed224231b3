//! What a running task has on this node beside its line: its ranks, and the launchers of its `srun`s.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use hqt_core::protocol::parts::{PartOrder, RankReport, RankSignal};
use hqt_core::task::{Attempt, Interruption, Outcome, Place, Resources};
use nix::sys::signal::Signal;
use parking_lot::{Condvar, Mutex};

use crate::clock;
use crate::process::control::Control;
use crate::process::monitor::Monitor;
use crate::srun::claims::Claims;
use crate::srun::messages::Claim;
use crate::srun::places::Portion;

pub const STOPPED: Outcome = Outcome::Interrupted(Interruption::Stopped);
/// How long a launcher gets to end by itself once its ranks have. If it is ended instead, Slurm
/// counts the step as cancelled.
const LAUNCHER_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Crew {
    pub attempt: Attempt,
    pub line: Arc<Control>,
    /// Of its ranks on this node. A task without ranks has one.
    pub places: Vec<Place>,
    grace: Duration,
    state: Mutex<State>,
    has_changed: Condvar,
}

#[derive(Default)]
struct State {
    members: Vec<Member>,
    members_ever: u32,
    /// What the ranks that run hold.
    seated: Vec<Place>,
    /// From the first `srun` on.
    claims: Option<Claims>,
    sruns: u32,
    /// The `srun`s whose ranks have had TERM. None of theirs starts any more.
    ended_sruns: BTreeSet<u32>,
    is_closed: bool,
    report: RankReport,
    last_srun_status: i32,
    may_begin: bool,
    /// It was the coordinator's `End` that ended the part, and nothing on this node.
    was_told_to_end: bool,
    conclusion: Option<RankReport>,
}

struct Member {
    srun: u32,
    kind: Kind,
    control: Arc<Control>,
}

/// A rank's place, which other `srun`s of the task avoid until this is dropped.
pub struct Seat<'a> {
    crew: &'a Crew,
    /// Its place, without the GPUs that it has not asked for.
    held: Place,
    pub place: Place,
    /// How many of the task's places it touches.
    pub places: u32,
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let seated = &mut self.crew.state.lock().seated;
        if let Some(index) = seated.iter().position(|it| *it == self.held) {
            seated.swap_remove(index);
        }
    }
}

/// The nodes of an `srun`, on which others find less room until this is dropped.
pub struct Claimed<'a> {
    crew: &'a Crew,
    needs: Vec<Resources>,
    pub nodes: Vec<usize>,
}

impl Drop for Claimed<'_> {
    fn drop(&mut self) {
        if let Some(claims) = &mut self.crew.state.lock().claims {
            claims.give_back(&self.nodes, &self.needs);
        }
        self.crew.has_changed.notify_all();
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Rank,
    Launcher,
}

/// Whether a signal asks a program to end.
pub fn is_for_ending(signal: Signal) -> bool {
    matches!(signal, Signal::SIGTERM | Signal::SIGINT | Signal::SIGHUP)
}

impl Crew {
    pub fn new(
        attempt: Attempt,
        line: Arc<Control>,
        mut places: Vec<Place>,
        grace: Duration,
    ) -> Self {
        if places.is_empty() {
            places.push(line.place.clone());
        }
        Self {
            attempt,
            line,
            places,
            grace,
            state: Mutex::default(),
            has_changed: Condvar::new(),
        }
    }

    pub fn controls(&self) -> Vec<Arc<Control>> {
        let state = self.state.lock();
        state
            .members
            .iter()
            .map(|member| Arc::clone(&member.control))
            .collect()
    }

    pub fn next_srun(&self) -> u32 {
        let mut state = self.state.lock();
        state.sruns += 1;
        state.sruns
    }

    /// `held` is what the task has on each of its nodes.
    pub fn claim(&self, Claim { needs, waits }: Claim, held: &[Resources]) -> Claimed<'_> {
        let waits = waits && Claims::new(held.to_vec()).take(&needs).is_some();
        let mut state = self.state.lock();
        loop {
            let claims = state
                .claims
                .get_or_insert_with(|| Claims::new(held.to_vec()));
            if let Some(nodes) = claims.take(&needs) {
                return Claimed {
                    crew: self,
                    needs,
                    nodes,
                };
            }
            if !waits || state.is_closed || self.line.termination().is_some() {
                return Claimed {
                    crew: self,
                    nodes: (0..needs.len()).collect(),
                    needs: Vec::new(),
                };
            }
            self.has_changed.wait_for(&mut state, clock::TICK);
        }
    }

    /// The place of the node's rank with this `index`, or else one that no other rank has.
    pub fn seat(&self, portion: Portion, index: u32) -> Option<Seat<'_>> {
        let seated = &mut self.state.lock().seated;
        let (place, places) = portion.free_place(index, &self.places, seated)?;
        let mut held = place.clone();
        if portion.gpus.is_none() {
            held.gpus.clear();
        }
        seated.push(held.clone());
        Some(Seat {
            crew: self,
            held,
            place,
            places,
        })
    }

    /// `None` if it comes too late.
    pub fn enlist(&self, srun: u32, kind: Kind, place: Place, memory: u64) -> Option<Arc<Control>> {
        let mut state = self.state.lock();
        if state.is_closed || state.ended_sruns.contains(&srun) || self.line.termination().is_some()
        {
            return None;
        }
        state.members_ever += 1;
        let control = Arc::new(self.line.for_member(state.members_ever, place, memory));
        state.members.push(Member {
            srun,
            kind,
            control: Arc::clone(&control),
        });
        Some(control)
    }

    pub fn discharge(&self, control: &Control, report: RankReport) {
        let mut state = self.state.lock();
        state
            .members
            .retain(|member| member.control.number != control.number);
        state.report.add(report);
        self.has_changed.notify_all();
    }

    pub fn note_srun_status(&self, status: i32) {
        self.state.lock().last_srun_status = status;
    }

    pub fn last_srun_status(&self) -> i32 {
        self.state.lock().last_srun_status
    }

    pub fn signal_ranks(&self, RankSignal { srun, signal }: RankSignal, monitor: &Monitor) {
        let Ok(signal) = Signal::try_from(signal) else {
            return;
        };
        let mut state = self.state.lock();
        if is_for_ending(signal) {
            state.ended_sruns.insert(srun);
        }
        for member in state
            .members
            .iter()
            .filter(|it| it.srun == srun && it.kind == Kind::Rank)
        {
            if is_for_ending(signal) {
                monitor.terminate(&member.control, STOPPED, self.grace);
            } else {
                monitor.pass_on(&member.control, signal);
            }
        }
    }

    fn end_members(&self, kind: Kind, monitor: &Monitor) {
        let state = self.state.lock();
        for member in state.members.iter().filter(|member| member.kind == kind) {
            monitor.terminate(&member.control, STOPPED, self.grace);
        }
    }

    /// Ends the line and the ranks, each with the grace period.
    pub fn terminate(&self, outcome: Outcome, monitor: &Monitor) {
        monitor.terminate(&self.line, outcome, self.grace);
        self.end_members(Kind::Rank, monitor);
        self.has_changed.notify_all();
    }

    pub fn obey(&self, order: PartOrder, monitor: &Monitor) {
        match order {
            PartOrder::Begin => self.state.lock().may_begin = true,
            PartOrder::Signal(signal) => self.signal_ranks(signal, monitor),
            PartOrder::End => {
                self.state.lock().was_told_to_end = self.line.termination().is_none();
                self.terminate(STOPPED, monitor);
            }
            PartOrder::Conclude(report) => self.state.lock().conclusion = Some(report),
        }
        self.has_changed.notify_all();
    }

    /// `is_done` is also asked now and then, for what does not go through here.
    fn wait(&self, is_done: impl Fn(&State) -> bool) {
        let mut state = self.state.lock();
        while !is_done(&state) {
            self.has_changed.wait_for(&mut state, clock::TICK);
        }
    }

    pub fn wait_to_begin(&self) {
        self.wait(|state| state.may_begin || self.line.termination().is_some());
    }

    pub fn wait_for_end(&self) {
        self.wait(|_| self.line.termination().is_some());
    }

    /// `None` if it has not come within a moment.
    pub fn wait_for_conclusion(&self) -> Option<RankReport> {
        let mut state = self.state.lock();
        if state.conclusion.is_none() {
            self.has_changed.wait_for(&mut state, clock::TICK);
        }
        state.conclusion.take()
    }

    /// Ends the ranks that are left, and waits for them.
    pub fn close(&self, monitor: &Monitor) -> RankReport {
        self.state.lock().is_closed = true;
        self.end_members(Kind::Rank, monitor);
        self.wait(|state| state.members.iter().all(|member| member.kind != Kind::Rank));

        let state = self.state.lock();
        let mut report = state.report.clone();
        if let Some(termination) = self.line.termination()
            && !state.was_told_to_end
            && !termination.is_signalled
        {
            report.verdict.get_or_insert(termination.outcome);
        }
        report
    }

    /// Waits for the launchers, whose ranks are gone, and ends those that stay.
    pub fn see_launchers_off(&self, monitor: &Monitor) {
        let began = clock::now();
        self.wait(|state| state.members.is_empty() || clock::since(began) >= LAUNCHER_TIMEOUT);
        self.end_members(Kind::Launcher, monitor);
        self.wait(|state| state.members.is_empty());
    }
}
