//! What a command may ask of a live run, and what it hears back.
//!
//! A client sends a `Call` inside `ToCoordinator::Request`, and reads `Response`s until one
//! answers that call's id. Both ends must be the same version of `hqt`. Even so, the coordinator
//! trusts nothing about a request until [`validation`] has passed it.

pub mod error;
pub mod events;

pub mod jobs;

pub mod request;

pub mod validation;

pub mod client;
