//! Turns tasks into processes, and sees to it that none outlives its welcome.

mod command;
mod environment;

mod scratch;
mod tree;

pub mod control;
pub mod monitor;
pub mod spawn;
pub mod supervisor;
pub mod watch;
