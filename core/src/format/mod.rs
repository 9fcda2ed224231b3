//! The bytes of a run directory.
//!
//! `docs/run-directory.md` describes the format.

pub mod frames;
