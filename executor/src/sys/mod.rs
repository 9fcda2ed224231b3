//! The system calls that no library wraps safely, and with them all of this crate's `unsafe`.
#![allow(unsafe_code)]

pub mod binding;
mod clone;
pub mod descriptors;
pub mod exit;
pub mod heap;
pub mod inheritance;
pub mod quotactl;
pub mod tcp;
mod waiter;

pub mod spawn;
