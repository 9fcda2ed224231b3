//! Format 2: definitions and journal entries as MessagePack, with named fields and variants.
//!
//! Fields and variants may be added, and none may be renamed or change its meaning. A field that is
//! missing has its default, and one that is unknown is ignored. Where ignoring a field would be
//! wrong, the writer also names a *feature*, and a reader that does not know it goes no further.

pub mod setup;
pub mod varying;

pub mod catalog;
pub mod journal;

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::too_new::TooNew;

/// The features that this version understands.
const KNOWN_FEATURES: &[&str] = &[];

/// What a reader must understand in order to use the value that holds this.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Features(pub Vec<String>);

/// A value that fills a frame, and so has a field `features`.
pub trait HasFeatures: DeserializeOwned {
    fn features(&self) -> &Features;
}

/// Reads the features of a value whose other fields cannot be decoded.
#[derive(Deserialize)]
struct FeaturesAlone {
    features: Features,
}

impl Features {
    fn check(&self) -> Result<(), TooNew> {
        let is_known = |name: &str| KNOWN_FEATURES.contains(&name);
        match self.0.iter().find(|name| !is_known(name)) {
            Some(name) => Err(TooNew::Feature(name.clone())),
            None => Ok(()),
        }
    }
}

pub fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    rmp_serde::to_vec_named(value).map_err(io::Error::other)
}

/// Decodes `bytes`, which must be intact.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, TooNew> {
    rmp_serde::from_slice(bytes).map_err(TooNew::contents)
}

/// As [`decode`], and refuses a value that needs an unknown feature.
pub fn decode_checked<T: HasFeatures>(bytes: &[u8]) -> Result<T, TooNew> {
    match decode::<T>(bytes) {
        Ok(value) => {
            value.features().check()?;
            Ok(value)
        }
        Err(error) => {
            // A feature's name tells the user more than the decoder's complaint does.
            if let Ok(alone) = decode::<FeaturesAlone>(bytes) {
                alone.features.check()?;
            }
            Err(error)
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::journal::{Entries, Entry};
    use super::*;

    fn read(frame: &Value) -> Result<Vec<Entry>, TooNew> {
        decode_checked::<Entries>(&encode(frame).unwrap()).map(|frame| frame.entries)
    }

    #[test]
    fn an_unknown_field_is_ignored_unless_a_feature_goes_with_it() {
        let left = json!({"left": {"node": "n1", "unix_millis": 5, "cause": ["drained"]}});
        let known = Entry::Left {
            node: "n1".into(),
            unix_millis: 5,
        };
        let frame = json!({"features": [], "entries": [left], "writer": "0.9"});
        assert_eq!(read(&frame), Ok(vec![known]));
        let frame = json!({"features": ["ranks"], "entries": [left]});
        assert_eq!(read(&frame), Err(TooNew::Feature("ranks".into())));
    }

    #[test]
    fn an_unknown_variant_is_too_new_and_is_named_by_its_feature() {
        let frame = json!({"features": [], "entries": [{"reserved": {}}]});
        assert!(matches!(read(&frame), Err(TooNew::Contents(_))));
        let frame = json!({"entries": [{"reserved": {}}], "features": ["ranks"]});
        assert_eq!(read(&frame), Err(TooNew::Feature("ranks".into())));
    }
}
