//! How much may still be written to a folder, and who may write it.

mod report;

mod beegfs;
mod ceph;
mod gpfs;
mod local;
mod lustre;
mod nfs;

pub mod probe;
pub mod trial;
