//! Disk space: the limits on a folder, how executors share them, and what blocks a write.

pub mod headroom;

pub mod blockage;
pub mod budget;
pub mod pace;
