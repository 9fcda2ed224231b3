//! What users see of a run, on a terminal, as JSON and as a page.

pub mod words;

mod reasons;
pub mod usage;

pub mod ending;

pub mod record;

pub mod notice;

pub mod console;
pub mod loss;
pub mod output;
pub mod summary;
pub mod task;

pub mod csv;
pub mod plan;
pub mod preview;
pub mod status;
pub mod why;

pub mod report;
