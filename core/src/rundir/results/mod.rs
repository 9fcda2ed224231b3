//! An executor's file of output and results.

pub mod record;

pub mod encode;
pub mod index;
pub mod reader;
