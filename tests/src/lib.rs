//! What the whole-system tests share: a private machine to run in, and ways to check what happened.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test fails so"
)]

pub mod faults;
mod job;
mod lab;
mod outcome;
pub mod parity;

pub use job::{Job, until};
pub use lab::{Cluster, Lab, checkout};
pub use outcome::Outcome;
