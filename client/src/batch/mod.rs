//! Reads batch scripts and sbatch's options, for job arrays and for the look-alike `sbatch`.

pub mod error;

pub mod array;
pub mod dependency;
mod export;
pub mod options;
pub mod script;
mod size;

pub mod job;

pub mod array_file;
