//! What every part of hq-tasks shares: tasks and their states, the run directory, and the messages
//! between a coordinator, its executors and the commands that steer it.
//!
//! A module imports only those declared above it.

pub mod environment;
pub mod ids;
pub mod pace;
pub mod paths;
pub mod ranks;

pub mod file_names;
pub mod job;

pub mod format;
pub mod shell;
pub mod task;

pub mod size;

pub mod storage;
pub mod workload;

pub mod ledger;

pub mod protocol;

pub mod rundir;

pub mod api;
