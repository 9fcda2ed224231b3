//! Keeps the large parts of options, tables and environments, once for all groups that have them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::cells::Cells;
use super::group::Spec;
use super::sweep::Dimension;
use crate::environment::{Bases, Environment};

/// The tables and environments that a workload has.
#[derive(Debug, Default)]
pub struct Shared {
    tables: HashSet<Cells>,
    environments: Bases,
}

impl Shared {
    /// Has `spec` use what is here already, in place of its own copies.
    pub fn adopt(&mut self, spec: &mut Spec) {
        for cells in tables_of(spec) {
            match self.tables.get(cells) {
                Some(known) => *cells = known.clone(),
                None => drop(self.tables.insert(cells.clone())),
            }
        }
        if let Some(environment) = &spec.profile.environment {
            let shared = self.environments.share(environment);
            Arc::make_mut(&mut spec.profile).environment = Some(shared);
        }
    }
}

/// Numbers the distinct tables of a submission, so that each is stored or sent once.
#[derive(Default)]
pub struct TableNumbers {
    numbers: HashMap<Cells, u32>,
    pub tables: Vec<Cells>,
}

impl TableNumbers {
    pub fn of(&mut self, cells: Cells) -> u32 {
        *self.numbers.entry(cells).or_insert_with_key(|cells| {
            self.tables.push(cells.clone());
            self.tables.len() as u32 - 1
        })
    }
}

fn tables_of(spec: &mut Spec) -> impl Iterator<Item = &mut Cells> {
    let dimensions = spec.sweep.0.iter_mut();
    dimensions.filter_map(|dimension| match dimension {
        Dimension::Rows { cells, .. } => Some(cells),
        Dimension::Numbers { .. } => None,
    })
}

/// Takes their environment out of `specs`, if all have the same one, as those of an `hqt add` do.
pub fn take_environment(specs: &mut [Spec]) -> Option<Environment> {
    let common = specs.first()?.profile.environment.clone();
    if common.is_none() || specs.iter().any(|spec| spec.profile.environment != common) {
        return None;
    }
    for spec in specs {
        Arc::make_mut(&mut spec.profile).environment = None;
    }
    common
}

/// Undoes [`take_environment`].
pub fn restore_environment(specs: &mut [Spec], environment: &Environment) {
    for spec in specs {
        Arc::make_mut(&mut spec.profile).environment = Some(environment.clone());
    }
}

/// Specs as a message carries them.
#[derive(Serialize, Deserialize)]
struct Packed {
    /// With empty tables, and without the common environment.
    specs: Vec<Spec>,
    environment: Option<Environment>,
    tables: Vec<Cells>,
    /// For each table of each spec, which of `tables` it is.
    uses: Vec<u32>,
}

/// For `#[serde(with)]` on a list of specs.
pub fn serialize<S: Serializer>(specs: &[Spec], serializer: S) -> Result<S::Ok, S::Error> {
    let mut specs = specs.to_vec();
    let mut numbers = TableNumbers::default();
    let tables = specs.iter_mut().flat_map(tables_of);
    let uses = tables.map(|cells| numbers.of(std::mem::take(cells)));
    let packed = Packed {
        uses: uses.collect(),
        environment: take_environment(&mut specs),
        tables: numbers.tables,
        specs,
    };
    packed.serialize(serializer)
}

/// For `#[serde(with)]` on a list of specs.
pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Spec>, D::Error> {
    let mut packed = Packed::deserialize(deserializer)?;
    let mut uses = packed.uses.iter();
    for cells in packed.specs.iter_mut().flat_map(tables_of) {
        let table = uses.next().and_then(|&at| packed.tables.get(at as usize));
        *cells = table
            .cloned()
            .ok_or_else(|| D::Error::custom("a table is missing"))?;
    }
    if let Some(environment) = &packed.environment {
        restore_environment(&mut packed.specs, environment);
    }
    Ok(packed.specs)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::Profile;
    use crate::workload::sweep::Sweep;

    const LARGE: usize = 10_000;

    /// Each has a table and an environment of its own, with the same contents.
    fn specs(count: u32) -> Vec<Spec> {
        let spec = |retries| Spec {
            profile: Arc::new(Profile {
                environment: Some(vec![format!("A={}", "e".repeat(LARGE)).into()].into()),
                ..Profile::default()
            }),
            sweep: Sweep(vec![Dimension::list("n".into(), ["t".repeat(LARGE)])]),
            retries,
            ..Spec::default()
        };
        (0..count).map(spec).collect()
    }

    #[test]
    fn equal_tables_and_environments_are_held_once() {
        let mut specs = specs(2);
        let mut shared = Shared::default();
        for spec in &mut specs {
            shared.adopt(spec);
        }
        let tables: Vec<_> = specs.iter_mut().flat_map(tables_of).collect();
        assert!(tables[0].is_shared_with(tables[1]));
        let base = |at: usize| specs[at].profile.environment.as_ref().unwrap().base();
        assert!(Arc::ptr_eq(base(0), base(1)));
    }

    #[test]
    fn a_message_carries_each_once() {
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        struct Message(#[serde(with = "super")] Vec<Spec>);

        let message = Message(specs(50));
        let bytes = postcard::to_stdvec(&message).unwrap();
        assert!(bytes.len() < 3 * LARGE, "{}", bytes.len());
        assert_eq!(postcard::from_bytes(&bytes), Ok(message));
    }
}
