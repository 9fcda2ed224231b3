//! The system calls that no library wraps safely, and with them all of this crate's `unsafe`.
#![allow(unsafe_code)]

pub mod binding;
pub mod heap;
pub mod inheritance;
pub mod quotactl;
pub mod spawn;
