//! How results and output get from a running task into a file.
//!
//! The format is described in `docs/run-directory.md`.

pub mod backlog;
pub mod capture;

pub mod writer;
