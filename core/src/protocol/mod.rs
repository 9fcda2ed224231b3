//! What an executor and its coordinator say to each other, and how.

pub mod channel;
pub mod parts;

pub mod messages;

pub mod connection;
