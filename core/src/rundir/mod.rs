//! The run directory: its files, who may write them, and how they add up to the state of a run.
//!
//! `docs/run-directory.md` describes the format.

pub mod entry;
pub mod error;
pub mod file_numbers;
pub mod reading;

pub mod frame_file;

pub mod carryover;
pub mod layout;
pub mod results;

mod convert;
mod owned_file;

pub mod catalog;
pub mod journal;
pub mod log;

pub mod inventory;
pub mod summary;

#[cfg(test)]
mod sample;

pub mod epoch;
pub mod history;

mod overflow;

mod output;

pub mod details;
pub mod loss;
pub mod outage;

pub mod replaced;
pub mod rollback;
pub mod status;
pub mod takeover;
