//! Pure: no clock, file, variable, thread, socket or process.
//!
//! The environments of added tasks, with what they have in common held once.
//!
//! Each `hqt add` brings its caller's environment. Those of one workflow are equal, or differ in a
//! few values such as `$PWD` or a job's number. So the first environment with some list of names
//! becomes a *base*, and the later ones with these names keep only the entries that differ from it.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Entries of the form `NAME=VALUE`.
pub type Base = Arc<[BString]>;

/// A place in the base, and the entry that stands there instead.
pub type Change = (u32, BString);

/// Two are equal if their entries are, however those are held.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    base: Base,
    /// In the order of their places.
    changes: Arc<[Change]>,
}

impl Environment {
    /// `None` if the changes are out of order, or have no place in the base.
    pub fn changed(base: Base, changes: Vec<Change>) -> Option<Self> {
        let is_in_order = changes.is_sorted_by(|(one, _), (next, _)| one < next);
        let has_place = |&(place, _): &Change| (place as usize) < base.len();
        (is_in_order && changes.iter().all(has_place)).then(|| Self {
            base,
            changes: changes.into(),
        })
    }

    pub fn base(&self) -> &Base {
        &self.base
    }

    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    pub fn iter(&self) -> impl Iterator<Item = &BString> {
        let mut changes = self.changes.iter().peekable();
        (0..).zip(self.base.iter()).map(move |(place, entry)| {
            let change = changes.next_if(|(changed, _)| *changed == place);
            change.map_or(entry, |(_, entry)| entry)
        })
    }

    fn hash_of_names(&self) -> u64 {
        let mut hash = 0;
        for entry in self.iter() {
            let name = entry
                .split_once_str("=")
                .map_or(&entry[..], |(name, _)| name);
            hash = xxh3_64_with_seed(name, hash);
        }
        hash
    }
}

/// The bases that have been seen, by their names and how many those are.
#[derive(Clone, Debug, Default)]
pub struct Bases(HashMap<(u64, usize), Base>);

impl Bases {
    /// The same entries, on a base that is here already if one has the same names.
    pub fn share(&mut self, environment: &Environment) -> Environment {
        let names = (environment.hash_of_names(), environment.base.len());
        let base = self.0.entry(names);
        let base = base.or_insert_with(|| Arc::clone(&environment.base));
        if Arc::ptr_eq(base, &environment.base) {
            return environment.clone();
        }

        let mut changes = Vec::new();
        for (place, (ours, usual)) in (0..).zip(environment.iter().zip(base.iter())) {
            if ours != usual {
                changes.push((place, ours.clone()));
            }
        }
        Environment {
            base: Arc::clone(base),
            changes: changes.into(),
        }
    }
}

impl From<Vec<BString>> for Environment {
    fn from(entries: Vec<BString>) -> Self {
        Self {
            base: entries.into(),
            changes: Arc::default(),
        }
    }
}

impl PartialEq for Environment {
    fn eq(&self, other: &Self) -> bool {
        let is_clone = Arc::ptr_eq(&self.base, &other.base) && self.changes == other.changes;
        is_clone || self.iter().eq(other.iter())
    }
}

impl Eq for Environment {}

impl Hash for Environment {
    fn hash<H: Hasher>(&self, state: &mut H) {
        for entry in self.iter() {
            entry.hash(state);
        }
    }
}

impl Serialize for Environment {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Vec::from_iter(self.iter()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Environment {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::<BString>::deserialize(deserializer).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(entries: &[&str]) -> Environment {
        Vec::from_iter(entries.iter().map(|&entry| BString::from(entry))).into()
    }

    #[test]
    fn only_what_differs_from_the_first_with_the_same_names_is_kept() {
        let mut bases = Bases::default();
        let first = bases.share(&of(&["A=1", "JOB=1", "B=2"]));
        let other_names = bases.share(&of(&["A=1", "C=1", "B=2"]));
        let second = bases.share(&of(&["A=1", "JOB=2", "B=2"]));

        assert!(Arc::ptr_eq(first.base(), second.base()));
        assert_eq!(second.changes(), [(1, "JOB=2".into())]);
        assert_eq!(second, of(&["A=1", "JOB=2", "B=2"]));
        assert_ne!(second, first);
        assert_eq!(other_names.changes(), []);
    }

    #[test]
    fn changes_must_be_in_order_and_within_the_base() {
        let base = of(&["A=1", "B=2"]).base;
        for places in [[1, 0], [0, 0], [0, 2]] {
            let changes = places.map(|place| (place, "A=3".into())).to_vec();
            assert_eq!(Environment::changed(base.clone(), changes), None);
        }
    }
}
