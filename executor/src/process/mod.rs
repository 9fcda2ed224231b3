//! Turns tasks into processes, and makes sure that no process outlives its run.
//!
//! | Module | Job |
//! |---|---|
//! | `command`, `environment` | what is executed, and with which variables |
//! | `kernel` | whether the kernel has what is needed |
//! | `scratch` | a task's private folder |
//! | `tree`, `limits`, `step_daemon` | what `/proc` shows: descendants, room for more, slurmstepd |
//! | `start` | creates a task's process |
//! | `control`, `monitor`, `memory_limit` | signal and end a task from other threads; memory limits |
//! | `watch` | follows one process to its end |
//! | `sweep`, `supervisor` | kill all that is left, also when the executor itself is killed |

mod command;
mod environment;

pub mod kernel;
pub mod limits;
mod scratch;
pub mod step_daemon;
mod tree;

mod memory_limit;

pub mod control;
pub mod start;

pub mod monitor;

pub mod sweep;
pub mod watch;

pub mod supervisor;
