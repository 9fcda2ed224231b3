//! All that hq-tasks does on a node: learn its layout, place tasks on it, run them and store what
//! they produce.
//!
//! A module imports only those declared above it.

pub mod sys;

pub mod clock;

pub mod topology;

pub mod placement;

pub mod shell;

pub mod srun;

pub mod process;

pub mod spool;

pub mod quota;

pub mod node;
