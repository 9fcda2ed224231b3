//! What a node looks like, and which part of it is ours.

pub mod layout;
pub mod share;

mod cgroup;
mod discover;
pub mod hwloc;
mod kfd;
mod nvml;

pub use discover::{Node, discover, recorded};
