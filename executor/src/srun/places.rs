//! Pure: no clock, file, variable, thread, socket or process.
//!
//! Divides what a task has on a node among the ranks of one `srun`.

use hqt_core::task::Place;
use serde::{Deserialize, Serialize};

/// What each rank of an `srun` gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Portion {
    /// Without this, each has one of the task's places.
    pub cpus: Option<u32>,
    /// Without this, each has the GPUs that were placed with its CPUs.
    pub gpus: Option<u32>,
}

impl Portion {
    /// As [`Self::place_of`], but with other CPUs or GPUs where those are `taken` and others are free.
    pub fn free_place(
        &self,
        index: u32,
        places: &[Place],
        taken: &[Place],
    ) -> Option<(Place, u32)> {
        let own = self.place_of(index, places)?;
        let of_cpus = Self {
            gpus: None,
            ..*self
        };
        let is_cpu_taken = |cpu: &u32| taken.iter().any(|it| it.cpus.contains(cpu));
        let (mut place, touched) = if own.0.cpus.iter().any(is_cpu_taken) {
            let cpus: usize = places.iter().map(|it| it.cpus.len()).sum();
            let mut others = (0..cpus as u32).filter_map(|other| of_cpus.place_of(other, places));
            others
                .find(|(place, _)| !place.cpus.iter().any(is_cpu_taken))
                .unwrap_or(own.clone())
        } else {
            own.clone()
        };

        if let Some(count) = self.gpus.map(|count| count as usize) {
            // Those beside its CPUs come first.
            let mut free = place.clone();
            for other in places {
                free.add(other);
            }
            free.gpus
                .retain(|gpu| !taken.iter().any(|it| it.gpus.contains(gpu)));
            place.gpus = free
                .gpus
                .get(..count)
                .map_or(own.0.gpus, <[String]>::to_vec);
        }
        Some((place, touched))
    }

    /// The place of the node's rank with this `index`, and how many of `places` it touches. Those are
    /// the places of the task's own ranks, or the one of a task that has none.
    fn place_of(&self, index: u32, places: &[Place]) -> Option<(Place, u32)> {
        let index = index as usize;
        let mut place = Place::default();
        let mut touched = Vec::new();
        let all_cpus = places.iter().enumerate();
        let all_cpus =
            all_cpus.flat_map(|(origin, it)| it.cpus.iter().map(move |&cpu| (origin, cpu)));
        match self.cpus.map(|count| count as usize) {
            Some(count) => {
                let cpus: Vec<(usize, u32)> = all_cpus.skip(index * count).take(count).collect();
                if cpus.len() < count {
                    return None;
                }
                touched.extend(cpus.iter().map(|&(origin, _)| origin));
                touched.dedup();
                for &origin in &touched {
                    place.add(&places[origin]);
                }
                place.cpus = cpus.into_iter().map(|(_, cpu)| cpu).collect();
            }
            None => {
                let origin = index.checked_rem(places.len())?;
                touched.push(origin);
                place.add(&places[origin]);
            }
        }
        if let Some(count) = self.gpus.map(|count| count as usize) {
            let mut all = Place::default();
            for place in places {
                all.add(place);
            }
            place.gpus = all.gpus.get(index * count..(index + 1) * count)?.to_vec();
        }
        Some((place, touched.len() as u32))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(cpus: &[u32], gpus: &[&str], numa: &[u32]) -> Place {
        Place {
            cpus: cpus.to_vec(),
            gpus: gpus.iter().map(|&id| id.to_owned()).collect(),
            numa: numa.to_vec(),
        }
    }

    #[test]
    fn a_rank_has_the_gpus_and_the_memory_that_go_with_its_cpus() {
        let places = [place(&[6, 7], &["0"], &[3]), place(&[2, 3], &["1"], &[1])];
        let of = |cpus, gpus, index| Portion { cpus, gpus }.place_of(index, &places);
        assert_eq!(of(None, None, 1), Some((places[1].clone(), 1)));
        assert_eq!(of(Some(1), None, 2), Some((place(&[2], &["1"], &[1]), 1)));
        assert_eq!(
            of(Some(4), None, 0),
            Some((place(&[6, 7, 2, 3], &["0", "1"], &[1, 3]), 2))
        );
        assert_eq!(
            of(Some(1), Some(1), 1),
            Some((place(&[7], &["1"], &[3]), 1))
        );
        assert_eq!(of(Some(2), None, 2), None);
    }

    #[test]
    fn free_cpus_and_free_gpus_are_found_apart() {
        let places = [place(&[0, 1, 2], &["0", "1"], &[0])];
        let portion = Portion {
            cpus: Some(1),
            gpus: Some(1),
        };
        let beside = |taken: Place| portion.free_place(0, &places, &[taken]).unwrap().0;
        assert_eq!(beside(place(&[0], &[], &[0])), place(&[1], &["0"], &[0]));
        assert_eq!(
            beside(place(&[0, 1], &["0"], &[0])),
            place(&[2], &["1"], &[0])
        );
    }
}
