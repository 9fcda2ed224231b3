//! Format 1, as version 0.1.0 wrote it. Frozen.
//!
//! Values are encoded with postcard, which goes by position. So no field and no variant may ever be
//! added, moved or taken out. Format 2 still stores lines and results in this way.

pub mod catalog;
pub mod journal;
pub mod results;

use serde::de::DeserializeOwned;

use super::too_new::TooNew;

/// Decodes a value that takes up all of `bytes`, which must be intact.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, TooNew> {
    let (value, rest) = postcard::take_from_bytes(bytes).map_err(TooNew::contents)?;
    if rest.is_empty() {
        Ok(value)
    } else {
        Err(TooNew::contents("it is longer than expected"))
    }
}
