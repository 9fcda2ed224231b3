//! What a node looks like, and which part of it is ours.

pub mod layout;
pub mod note;

pub mod hwloc;
pub mod share;
pub mod slurm_node;

mod cgroup;
mod kfd;
mod nvml;

mod discover;

pub use discover::{Node, discover, made_up, recorded};
