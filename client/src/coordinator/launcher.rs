//! The process that starts the run's own executors: how it stands, and how it is brought to an end.

use std::time::Duration;

use nix::sys::signal::Signal;

use super::action::Action;
use super::settings::{JobOwner, Supply};
use super::turn::Turn;

const TERM_TO_KILL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Running,
    /// It has been sent TERM. A second one would make srun abandon its step and its job.
    Terminated {
        at: Duration,
    },
    /// Or there never was one.
    Exited,
    Killed,
}

pub struct Launcher {
    state: State,
    /// It is an srun that has made a job, and gives that back only if it exits in good order.
    holds_job: bool,
}

impl Launcher {
    pub fn new(supply: &Supply) -> Self {
        let state = match supply {
            Supply::Pool { .. } => State::Exited,
            Supply::ThisMachine | Supply::Step { .. } => State::Running,
        };
        Self {
            state,
            holds_job: matches!(
                supply,
                Supply::Step {
                    job: JobOwner::Srun,
                    ..
                }
            ),
        }
    }

    pub fn exited(&mut self) {
        if self.state != State::Killed {
            self.state = State::Exited;
        }
    }

    pub fn killed(&mut self) {
        self.state = State::Killed;
    }

    pub fn has_abandoned_job(&self) -> bool {
        self.holds_job && self.state == State::Killed
    }

    /// Lets it exit by itself until `deadline`, and then makes it. Returns whether it has ended.
    pub fn stop(&mut self, deadline: Duration, turn: &mut Turn) -> bool {
        if self.state == State::Running && turn.has_reached(deadline) {
            turn.act(Action::SignalLauncher(Signal::SIGTERM));
            self.state = State::Terminated { at: turn.now() };
        }
        if let State::Terminated { at } = self.state
            && turn.has_waited(at, TERM_TO_KILL)
        {
            turn.act(Action::SignalLauncher(Signal::SIGKILL));
            self.state = State::Killed;
        }
        matches!(self.state, State::Exited | State::Killed)
    }
}
