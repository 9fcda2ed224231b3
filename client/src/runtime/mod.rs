//! All of a coordinator's I/O: it turns the world into inputs, and carries out the actions.
//!
//! | Thread | Job |
//! |---|---|
//! | first | the coordinator's turns (`event_loop`). It waits for nothing but the next event, as long as threads can be had |
//! | network | connections, heartbeats and signals (`network`) |
//! | store | the journal, the summary and the log (`store`) |
//! | console | messages and progress (`console`) |
//! | quota-probe | asks the filesystems how much room is left (`quota_probe`) |
//! | launcher | the output and the end of srun, or of the local executor (`launcher`) |
//! | others, short-lived | one call each to Slurm or to a disk (`slurm_calls`, `disk_calls`) |

pub mod plan;
pub mod reach;

mod events;
mod sync_pace;
mod trace;

mod console;
mod disk_calls;
mod launcher;
mod network;
mod quota_probe;
mod redirect;
mod slurm_calls;
mod store;

mod event_loop;

mod start;

pub use self::start::{StartError, coordinate};
