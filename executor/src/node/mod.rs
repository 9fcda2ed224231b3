//! The executor: what it decides (`queue`, `state`), and the threads that act on it.
//!
//! | Thread | Job |
//! |---|---|
//! | first | signals, adopted orphans, and the orderly end (`driver`) |
//! | receiver, sender | the connection, and nothing that can wait for a disk (`link`) |
//! | a slot per running task | starts it, reads its output, and takes the next (`slot`) |
//! | dispatcher | creates slots (`slot`) |
//! | failure_check | excuses failures that a full folder or a stop signal caused (`failure_check`) |
//! | compressor, spool_writer | compress the backlog, and store it in the first spool with room (`spool_writer`) |
//! | monitor | memory limits and stray processes |

pub mod lease;
mod queue;
pub mod state;

mod outbox;
mod shared;

mod failure_check;
mod link;
mod slot;
mod spool_writer;

mod driver;

pub use driver::{ExecutorError, name, run};
pub use hqt_core::protocol::connection::Connection;
