//! Turns tasks into processes, and makes sure that no process outlives its run.
//!
//! | Module | Job |
//! |---|---|
//! | `kernel` | whether the kernel has what is needed |
//! | `scratch` | a task's private folder |
//! | `mpi_session` | keeps the folder that Open MPI's launchers share |
//! | `tree`, `limits`, `step_daemon` | what `/proc` shows: descendants, room for more, slurmstepd |
//! | `start`, `binding`, `paths` | create a task's process |
//! | `oom_score`, `tiny` | whom the kernel kills when memory runs out; what tiny tasks are spared |
//! | `setup` | runs bash for the whole node |
//! | `control`, `monitor`, `recipients`, `memory_limit` | signal and end a task from other threads; memory limits |
//! | `worker` | a process that lasts, and serves calls |
//! | `watch`, `pipes`, `member` | follow one process to its end |
//! | `sweep`, `supervisor` | kill all that is left, also when the executor itself is killed |

pub mod kernel;
pub mod limits;
pub mod mpi_session;
pub mod scratch;
pub mod step_daemon;
pub mod tiny;
pub mod tree;

mod memory_limit;
mod oom_score;
mod paths;
mod recipients;
pub mod start_error;

pub mod binding;

pub mod control;
pub mod start;

pub mod relay;
pub mod worker;

pub mod pipes;

pub mod member;
pub mod monitor;
pub mod setup;

pub mod sweep;
pub mod watch;

pub mod supervisor;
