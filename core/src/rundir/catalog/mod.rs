//! The catalog: each version of the task file and each added task. Commands stay here, on disk.
//!
//! A submission is stored as blocks of lines, then its groups and options cut into stretches, then
//! a record that says where all of those are. Until the record is written, the rest counts for
//! nothing. The record of an addition also names its environment, which many share.

mod lines;

mod environments;
mod record;

mod draft;

mod reader;
mod writer;

pub use draft::{CatalogDraft, DraftLines};
pub use lines::{Lines, StoredLines};
pub use reader::Catalog;
pub use writer::CatalogWriter;
pub(super) use writer::EncodedSubmission;
