//! How much may still be written to a folder: by the filesystem's figures (`probe`), and by trying
//! (`trial`).

mod tool;

mod beegfs;
mod ceph;
mod gpfs;
mod local;
mod lustre;
mod nfs;

pub mod probe;
pub mod trial;
