//! The executor: what it decides, and the threads that act on it.
//!
//! The decisions are pure: [`state`] (with `queue`, `pace` and `allowances`) and [`lease`].
//!
//! # Threads
//!
//! | Thread | Job | May wait for |
//! |---|---|---|
//! | main (`main_loop`) | messages from the coordinator, signals, the lease, hung disk calls, the stop | nothing |
//! | `sender` | messages to the coordinator, and heartbeats | the network |
//! | `slot`, one for each running task | prepares its shell, starts the task or calls a worker, reads its output, and takes the next | a setup, the outbox, `failure_check` |
//! | `callers`, one for each rank and each `srun` of a task | starts the rank or the launcher, and follows it | that process |
//! | `dispatcher` | creates slots | nothing |
//! | `monitor` | memory limits, and KILL after the grace period | `/proc` |
//! | `failure_check` | excuses the results that a full folder or a stop signal caused | a task's folder, the outbox |
//! | `compressor` | compresses what the outbox holds | `spool_writer` |
//! | `spool_writer` | stores it in the first spool with room | the disk, an allowance |
//!
//! A result goes from its slot (through `failure_check`, if in doubt) to the outbox, `compressor`,
//! `spool_writer` and `sender`. Each stage is bounded, so a slow disk holds up the tasks that write,
//! and never the main thread or the heartbeats.
//!
//! # Locks
//!
//! The slot table's lock may be held while the outbox's is taken, and the lock of the `values` while
//! the table's is. A crew's lock may be taken under the table's, and the monitor's under a crew's.
//! Under any other lock, only the clock and a task's control are read.
//! No lock is held across a write, a send on a channel or the start of a process.
//! Messages for the coordinator wait in the [`state`], so no thread but `sender` waits to send one.

mod allowances;
mod batch_scripts;
pub mod lease;
mod pace;
mod queue;

pub mod state;

mod crew;
mod error;
mod full_claim;
mod naming;
mod outbox;
mod output_files;
mod recipe;
mod signals;
pub mod stall;
mod values;
mod workers;

mod shells;

mod slot_table;

mod link;
mod shared;

mod callers;
mod compressor;
mod failure_check;
mod recorder;
mod sender;
mod spool_writer;
mod teardown;

mod part;

mod slot;

mod dispatcher;
mod prepare;

mod main_loop;
mod startup;
mod threads;

mod driver;

pub use driver::run;
pub use error::ExecutorError;
pub use link::{connect, connect_over};
pub use naming::name;
