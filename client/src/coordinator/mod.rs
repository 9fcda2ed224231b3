//! The coordinator: carries events to the scheduler and its decisions to the nodes.
//!
//! | Thread | Job |
//! |---|---|
//! | first | all decisions, one event at a time (`driver`) |
//! | network | connections, heartbeats, signals and ticks, and no disk (`network`) |
//! | scribe | the journal and the summary (`scribe`) |
//! | surveyor | asks the filesystems how much room is left (`room`) |
//! | others, short-lived | Slurm's commands and their output (`fleet`, `pool`) |

pub mod request;
pub mod settings;

mod event;

mod network;
mod room;
mod scribe;

mod fleet;
mod pool;

mod state;

mod control;
mod effects;
mod executors;
mod provision;
mod publish;

mod driver;

pub use driver::coordinate;
pub use fleet::Plan;
pub use state::{Ending, StartError};
