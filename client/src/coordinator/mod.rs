//! Pure: no clock, file, variable, thread, socket or process.
//!
//! Every decision about a run. The runtime calls [`Coordinator::turn`] with the time and with the
//! [`Input`](input::Input)s that have come, and carries out the [`Action`](action::Action)s that it
//! returns. An action that can block is answered by an input in a later turn. So no disk, terminal
//! or Slurm command holds up a decision, and the simulation can drive the very same code.
//!
//! | Part | Decides |
//! |---|---|
//! | `lifecycle` | when the run begins, and when and why it ends |
//! | `members` | which executors may be given tasks, and when a silent one is lost |
//! | `capacity` | when to submit a job, and when to give nodes back |
//! | `storage` | whether a node that cannot write pauses the run or is set aside |
//! | `disk_space` | how much each node may write |
//! | `submissions` | how added tasks reach the catalog and the scheduler |
//! | `commands` | how the scheduler's picks become messages |
//! | `records` | when the journal and the summary are written |
//! | `shutdown`, `launcher` | the steps from the end of the work to the last record |

// What goes in and what comes out
pub mod beginning;
pub mod clock;
pub mod input;
pub mod settings;
pub mod usage;

pub mod ending;

pub mod status;

pub mod notice;

pub mod action;

pub mod turn;

// The parts
mod commands;
mod disk_space;
mod launcher;
mod records;

mod members;
mod progress;
mod submissions;

mod capacity;
mod lifecycle;
mod storage;

mod shutdown;

// What joins them
mod run;

#[cfg(test)]
mod simulation;

pub use self::members::OWN_LAUNCH;
pub use self::run::Coordinator;
