//! How much may still be written to a folder, and who may write it.

pub mod budget;
pub mod headroom;

mod beegfs;
mod ceph;
mod gpfs;
mod local;
mod lustre;
mod nfs;
mod report;

pub mod probe;
pub mod trial;
