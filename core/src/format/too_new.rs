//! What a read gives for bytes that are intact, but that this version does not understand.

use std::io;

/// Only a newer hqt can have written this. It must never be taken for damage, or be skipped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TooNew {
    #[error("it has format {0}, and this hqt reads format 1 and format 2")]
    Format(u32),
    #[error("it needs the feature `{0}`")]
    Feature(String),
    #[error("it has a frame of kind {0}")]
    FrameKind(u8),
    /// With the decoder's complaint.
    #[error("it has a record that this hqt does not know ({0})")]
    Contents(String),
}

impl TooNew {
    pub(crate) fn contents(cause: impl ToString) -> Self {
        Self::Contents(cause.to_string())
    }

    /// The value that `error` was made from, if it was made from one.
    pub fn within(error: &io::Error) -> Option<&Self> {
        error.get_ref()?.downcast_ref()
    }
}

/// Lets a function that reads a file return both kinds of failure as one type.
impl From<TooNew> for io::Error {
    fn from(too_new: TooNew) -> Self {
        Self::new(io::ErrorKind::InvalidData, too_new)
    }
}
