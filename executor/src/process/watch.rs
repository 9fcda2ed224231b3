//! Follows one task's process until it ends: passes on its output, and holds it to its time limit.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use bstr::{BString, ByteVec};
use hqt_core::task::{Failure, Interruption, Outcome, Stream, Usage, Warning};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use parking_lot::Mutex;

use super::control::{Control, Termination};
use super::monitor::{Monitor, OomMark};
use super::oom_score;
use super::pipes::{Observer, Pipes, Setup, exits_within};
use super::start::{Process, failure_in};
use super::tiny;
use super::worker::{Answer, Worker};
use crate::clock;
use crate::shell::direct::as_bash_reports;
use crate::sys::spawn::{Child, describe_signal, reap};

/// A task that ends sooner than this is not worth recording as started.
const RECORD_START_AFTER: Duration = Duration::from_millis(100);
/// How often a task that is being ended is looked at.
const LOOK_INTERVAL: Duration = Duration::from_millis(10);
/// How often a task with a `--warn` looks whether the allocation's end has moved.
const WARNING_INTERVAL: Duration = Duration::from_secs(1);
/// How long the main thread may take to reap a task's orphans.
const ORPHAN_TIMEOUT: Duration = Duration::from_secs(1);
/// Slurm may send these to all of a task's processes. Its shell then dies, and its program may not.
const FROM_OUTSIDE: [Signal; 3] = [Signal::SIGTERM, Signal::SIGUSR1, Signal::SIGUSR2];

const NO_ANSWER: &[u8] = b"hqt: the worker has exited in the middle of this call\n";

pub struct Watch<'a> {
    pub control: &'a Arc<Control>,
    pub monitor: &'a Monitor,
    pub grace: Duration,
    /// In awake time, if it is known.
    pub allocation_end: &'a Mutex<Option<Duration>>,
    /// In awake time.
    pub began: Duration,
    pub oom_mark: OomMark,
}

pub struct Ended {
    pub outcome: Outcome,
    pub usage: Usage,
    /// Its shell never came to its command.
    pub is_in_setup: bool,
    /// For a call whose worker has answered.
    pub value_size: Option<u64>,
}

/// Whose time being up a task has been warned of.
#[derive(Clone, Copy, PartialEq)]
enum Warned {
    OwnLimit,
    AllocationsEnd,
}

impl From<Outcome> for Ended {
    fn from(outcome: Outcome) -> Self {
        Self {
            outcome,
            usage: Usage::default(),
            is_in_setup: false,
            value_size: None,
        }
    }
}

impl Watch<'_> {
    pub fn until_exit(
        &self,
        process: Process,
        buffer: &mut Vec<u8>,
        observer: &mut impl Observer,
    ) -> Ended {
        let Process {
            child,
            pipes,
            setup,
            line_without_bash,
            follows_tiny_task,
            scratch: _removed_at_the_end,
        } = process;
        let mut pipes = Pipes {
            open: pipes,
            setup: setup.map_or(Setup::None, Setup::Running),
            answer: None,
            buffer,
            observer,
            held_up: Duration::ZERO,
        };
        self.control.attach(child.pid);
        if follows_tiny_task && !exits_within(child.exited.as_fd(), tiny::TIME) {
            oom_score::give_to_family_of(child.pid);
        }
        let warned = self.pump_until_end(&mut pipes, &child);
        self.conclude(&mut pipes, &child, line_without_bash, warned)
    }

    /// Follows a call that `worker` has been sent. Returns the worker too, if that can serve another.
    pub fn until_answer(
        &self,
        mut worker: Worker,
        buffer: &mut Vec<u8>,
        observer: &mut impl Observer,
    ) -> (Ended, Option<Worker>) {
        let process = &mut worker.process;
        let mut pipes = Pipes {
            open: std::mem::take(&mut process.pipes),
            setup: process.setup.take().map_or(Setup::None, Setup::Running),
            answer: Some(Answer::new(&worker.socket)),
            buffer,
            observer,
            held_up: Duration::ZERO,
        };
        self.control.attach(process.child.pid);
        let warned = self.pump_until_end(&mut pipes, &process.child);
        pipes.drain_answer();
        let head = pipes.whole_answer();
        if let Some(head) = head
            && self.control.release()
        {
            pipes.answer = None;
            pipes.drain();
            process.pipes = pipes.open;
            worker.cpu_micros = worker.cpu_micros.saturating_add(head.usage.cpu_micros);
            let ended = Ended {
                outcome: match head.status {
                    0 => Outcome::Succeeded,
                    status => Outcome::Failed(Failure::Exit(status.into())),
                },
                usage: Usage {
                    wall_micros: clock::since(self.began).as_micros() as u64,
                    ..head.usage
                },
                is_in_setup: false,
                value_size: Some(head.value_size),
            };
            return (ended, Some(worker));
        }

        if let Some(answer) = pipes.answer.take() {
            answer.hang_up();
        }
        if head.is_some() {
            // It has answered while it was being ended.
            self.pump_until_end(&mut pipes, &process.child);
        }
        let mut ended = self.conclude(&mut pipes, &process.child, None, warned);
        ended.usage.cpu_micros = ended.usage.cpu_micros.saturating_sub(worker.cpu_micros);
        if ended.outcome == Outcome::Succeeded {
            pipes.observer.record_output(Stream::Stderr, NO_ANSWER);
            ended.outcome = Outcome::Failed(Failure::Exit(1));
        }
        (ended, None)
    }

    /// The task's first process has exited.
    fn conclude(
        &self,
        pipes: &mut Pipes<'_, impl Observer>,
        child: &Child,
        line_without_bash: Option<BString>,
        warned: Option<Warned>,
    ) -> Ended {
        let wall = clock::since(self.began);

        self.spare_survivors(child.pid);
        let termination = self.control.termination();
        if let Some(termination) = &termination {
            self.pump_through_grace(pipes, termination);
        }
        self.control.detach();
        pipes.drain();

        let reaped = match reap(child.pid) {
            Ok(reaped) => reaped,
            Err(error) => {
                let failure = Failure::CannotStart(format!("its exit status is lost: {error}"));
                return Outcome::Failed(failure).into();
            }
        };
        let mut failure = failure_in(reaped.wait_status);
        let is_ended_by_us = termination.as_ref().is_some_and(|it| !it.is_signalled);
        if let (Some(line), Some(Failure::Signal(signal)), false) =
            (&line_without_bash, &failure, is_ended_by_us)
        {
            let notice = death_notice(line, child.pid, reaped.wait_status);
            pipes.observer.record_output(Stream::Stderr, &notice);
            failure = Some(Failure::Exit(128 + signal));
        }

        let mut usage = Usage {
            wall_micros: wall.as_micros() as u64,
            cpu_micros: reaped.cpu_micros(),
            max_rss_kib: self.control.max_rss_kib(&reaped),
            setup_micros: 0,
        };
        if let Setup::SucceededAt(moment) = pipes.setup
            && !self.control.profile.setup.is_empty()
        {
            usage.setup_micros = moment.saturating_sub(self.began).as_micros() as u64;
        }
        Ended {
            outcome: self.outcome(child.pid, failure, termination, warned),
            usage,
            is_in_setup: matches!(pipes.setup, Setup::Running(_) | Setup::Failed),
            value_size: None,
        }
    }

    /// Until the process exits or has answered. A timeout of `poll` runs on through a suspension, so the
    /// task's age is read after each.
    fn pump_until_end(
        &self,
        pipes: &mut Pipes<'_, impl Observer>,
        child: &Child,
    ) -> Option<Warned> {
        // Each is the age at which something is due, until it has been done.
        let mut record_start_at = Some(RECORD_START_AFTER);
        let mut terminate_at = self.control.profile.time_limit;
        let mut warned = None;
        loop {
            let age = clock::since(self.began).saturating_sub(pipes.held_up);
            if record_start_at.is_some_and(|due| due <= age) {
                record_start_at = None;
                pipes.held_up += pipes.observer.record_start();
            }
            if let Some(limit) = terminate_at
                && limit <= age
            {
                terminate_at = None;
                let outcome = Outcome::Failed(Failure::TimeLimit(limit));
                self.monitor.terminate(self.control, outcome, self.grace);
            }

            let mut warn_at = None;
            if let (Some(warning), None) = (self.control.profile.warning, warned) {
                let (left, cause) = self.time_to_warning(warning, age);
                warn_at = Some(age + left.min(WARNING_INTERVAL));
                if let (Duration::ZERO, Ok(signal)) = (left, Signal::try_from(warning.signal)) {
                    self.monitor.pass_on(self.control, signal);
                    warned = Some(cause);
                }
            }

            let next_due = [record_start_at, terminate_at, warn_at]
                .into_iter()
                .flatten()
                .min();
            let timeout = next_due.map(|due| due.saturating_sub(age));
            if pipes.pump(Some(child.exited.as_fd()), timeout).has_exited
                || pipes.whole_answer().is_some()
            {
                return warned;
            }
        }
    }

    fn time_to_warning(&self, warning: Warning, age: Duration) -> (Duration, Warned) {
        let left = |end: Option<Duration>, now: Duration| {
            end.map_or(Duration::MAX, |end| {
                end.saturating_sub(now + warning.before)
            })
        };
        let of_allocation = left(*self.allocation_end.lock(), clock::now());
        let of_own = left(self.control.profile.time_limit, age);
        if of_allocation <= of_own {
            (of_allocation, Warned::AllocationsEnd)
        } else {
            (of_own, Warned::OwnLimit)
        }
    }

    /// Gives the grace period to what is left of a task whose first process a signal has killed.
    fn spare_survivors(&self, leader: Pid) {
        let failure = match waitid(Id::Pid(leader), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT) {
            Ok(WaitStatus::Signaled(_, signal, _)) => Failure::Signal(signal as i32),
            Ok(WaitStatus::Exited(_, status)) => Failure::Exit(status),
            _ => return,
        };
        if FROM_OUTSIDE
            .iter()
            .any(|&signal| is_death_by(&failure, signal as i32))
        {
            self.monitor
                .let_end(self.control, Outcome::Failed(failure), self.grace);
        }
    }

    /// A shell dies of TERM at once, but the program under it is owed the grace period too.
    fn pump_through_grace(&self, pipes: &mut Pipes<'_, impl Observer>, termination: &Termination) {
        while (pipes.are_open() || !self.control.is_gone())
            && let Some(left) = termination.grace_left()
        {
            pipes.pump(None, Some(left.min(LOOK_INTERVAL)));
        }
    }

    /// `failure` is how the task's first process has ended.
    fn outcome(
        &self,
        group: Pid,
        failure: Option<Failure>,
        termination: Option<Termination>,
        warned: Option<Warned>,
    ) -> Outcome {
        let profile = &self.control.profile;
        let is_saved =
            profile.again_on_exit.is_some() && failure == profile.again_on_exit.map(Failure::Exit);
        let outcome = match (termination, failure) {
            (Some(termination), failure) => {
                let may_go_on = termination.is_signalled
                    || matches!(
                        termination.outcome,
                        Outcome::Interrupted(_) | Outcome::Failed(Failure::TimeLimit(_))
                    );
                if may_go_on && (is_saved || self.has_orphan_saved(group)) {
                    return Outcome::Interrupted(Interruption::Saved);
                }
                match failure {
                    Some(failure) if termination.is_signalled => Outcome::Failed(failure),
                    _ => termination.outcome,
                }
            }
            (None, _) if is_saved => return Outcome::Interrupted(Interruption::Saved),
            (None, None) => return Outcome::Succeeded,
            (None, Some(failure))
                if is_death_by(&failure, libc::SIGKILL)
                    && self.monitor.has_oom_kill_since(self.oom_mark) =>
            {
                Outcome::Failed(Failure::OutOfMemory)
            }
            (None, Some(failure)) => Outcome::Failed(failure),
        };

        // It may have started so late that it had no handler yet.
        match (&outcome, profile.warning) {
            (Outcome::Failed(failure), Some(warning))
                if warned == Some(Warned::AllocationsEnd)
                    && is_death_by(failure, warning.signal) =>
            {
                Outcome::Interrupted(Interruption::Stopped)
            }
            _ => outcome,
        }
    }

    /// The main thread notes an orphan's status, and the group lasts until it has.
    fn has_orphan_saved(&self, group: Pid) -> bool {
        let began = clock::now();
        while self.control.profile.again_on_exit.is_some()
            && killpg(group, None).is_ok()
            && clock::since(began) < ORPHAN_TIMEOUT
        {
            std::thread::sleep(LOOK_INTERVAL);
        }
        self.control.has_saved()
    }
}

/// A shell reports a killed child as 128 and the signal's number.
fn is_death_by(failure: &Failure, signal: i32) -> bool {
    *failure == Failure::Signal(signal) || *failure == Failure::Exit(128 + signal)
}

/// What bash would have printed on the death of the program of `line`.
fn death_notice(line: &[u8], pid: Pid, wait_status: i32) -> BString {
    let signal = libc::WTERMSIG(wait_status);
    let name = describe_signal(signal);
    let core = if libc::WCOREDUMP(wait_status) {
        "(core dumped) "
    } else {
        ""
    };
    match signal {
        libc::SIGINT | libc::SIGPIPE => BString::default(),
        libc::SIGTERM => format!("{name}\n").into(),
        _ => {
            let mut notice =
                BString::from(format!("bash: line 1: {:5} {name:24}{core}", pid.as_raw()));
            notice.push_str(as_bash_reports(line));
            notice.push(b'\n');
            notice
        }
    }
}
