//! Chooses the nodes for a task that takes several, or all of one.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use hqt_core::ids::NodeId;
use hqt_core::task::{Gpus, Resources};

use super::admission::Admission;
use super::claims::{self, Claimant};
use super::parts::Parts;
use crate::scheduler::class::{Class, ClassId, Lane};
use crate::scheduler::gatherings::Gathering;
use crate::scheduler::node::AllocationKey;
use crate::scheduler::ready::{Place, Seeker};

/// Nodes, each with its number of ranks. The first has the most.
pub type Lineup = Vec<(NodeId, u32)>;

/// The nodes that may be given tasks at this moment.
pub struct Survey {
    allocations: BTreeMap<AllocationKey, Allocation>,
}

#[derive(Default)]
struct Allocation {
    nodes: Vec<Seeker>,
    vacancies: Vec<Vacancy>,
}

/// A node that has something free.
struct Vacancy {
    seeker: Seeker,
    free: Resources,
    /// Each with its claimant, and how long that can do without its room.
    claims: Vec<(ClassId, Claimant, Duration)>,
}

/// How soon a node will have room for a part. Less is sooner.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Wait {
    /// [`Duration::MAX`] if time limits do not tell.
    until: Duration,
    lacking_gpus: Gpus,
    lacking_cpus: u32,
    /// Of two equal nodes, the one stays that has been claimed so far.
    is_new: bool,
}

impl Survey {
    pub fn new(parts: &Parts<'_>, admission: &Admission<'_>) -> Self {
        let mut allocations: BTreeMap<AllocationKey, Allocation> = BTreeMap::new();
        for (id, node) in parts.nodes.iter() {
            let Some(seeker) = admission.admit(id, node) else {
                continue;
            };
            let allocation = allocations.entry(node.allocation()).or_default();
            allocation.nodes.push(seeker);
            if !parts.nodes.may_have_room(id) {
                continue;
            }
            let outlook = node.outlook(parts.tasks.classes());
            let mut claims = Vec::new();
            for claim in claims::on(id, &outlook, parts) {
                claims.push((
                    claim.class,
                    claim.claimant,
                    claim.window(id, parts, admission.now),
                ));
            }
            if outlook.has_slot() {
                allocation.vacancies.push(Vacancy {
                    seeker,
                    free: outlook.free(),
                    claims,
                });
            }
        }
        Self { allocations }
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Seeker> {
        self.allocations
            .values()
            .flat_map(|allocation| &allocation.nodes)
    }

    /// Whether no node would take a task of this class as an ordinary one.
    pub fn is_wide(&self, class: &Class) -> bool {
        class.size.shape.needs_chosen_nodes() || !self.nodes().any(|node| node.could_run(class))
    }

    /// Whether some node that could join the task at `place` has no earlier task to run.
    pub fn is_next(&self, place: Place, parts: &Parts<'_>) -> bool {
        let class = &parts.tasks.classes()[place.class()];
        let mut nodes: Vec<&Seeker> = self.nodes().filter(|node| node.could_join(class)).collect();
        nodes.dedup_by_key(|node| node.capacity);
        // Tasks that wait for a GPU hold up no task that takes none.
        let lanes = match class.lane() {
            Lane::Gpu => &Lane::BOTH[..],
            Lane::Cpu => &[Lane::Cpu],
        };
        nodes.into_iter().any(|node| {
            let first = parts
                .tasks
                .ready()
                .first(node, node.capacity, lanes, parts.licences);
            first.is_none_or(|first| place < first)
        })
    }

    /// The nodes on which the task at `place` can start at once.
    pub fn free_nodes(&self, place: Place, parts: &Parts<'_>) -> Option<Lineup> {
        let class = &parts.tasks.classes()[place.class()];
        self.allocations.values().find_map(|allocation| {
            let mut rooms = Vec::new();
            for vacancy in allocation
                .vacancies
                .iter()
                .filter(|it| it.seeker.could_join(class))
            {
                let available = vacancy.available_to(place, parts);
                let room = class
                    .size
                    .ranks_within(&available, &vacancy.seeker.capacity.resources);
                rooms.push((room, vacancy));
            }
            let total: u64 = rooms.iter().map(|&(room, _)| u64::from(room)).sum();
            if total < class.size.shape.count().into() {
                return None;
            }
            // The fullest node that will do leaves the emptier ones whole.
            choose(&allocation.split(class)?, |ranks| {
                let able = rooms.iter().filter(|(room, _)| *room >= ranks);
                able.map(|(_, it)| (it.free.cpus, it.seeker.id)).collect()
            })
            .map(|(lineup, _)| lineup)
        })
    }

    /// The nodes that will soonest have room for the task at `place`, and when that will be, if time
    /// limits tell. It does not take those that another such task claims, unless its priority is higher.
    pub fn soonest_nodes(
        &self,
        place: Place,
        before: Option<&Gathering>,
        parts: &Parts<'_>,
    ) -> Option<(Lineup, Option<Duration>)> {
        let classes = parts.tasks.classes();
        let class = &classes[place.class()];
        let is_open = |seeker: &&Seeker| {
            let other = parts.gatherings.on(seeker.id);
            seeker.could_join(class)
                && other.is_none_or(|it| it.place.priority() < place.priority())
        };
        let wait_for = |seeker: &Seeker, ranks: u32| {
            let node = parts.nodes.get(seeker.id)?;
            let need = class.size.each_on(&node.capacity()).for_ranks(ranks);
            let mut lacking = need.minus(&node.capacity().minus(&node.in_use()));
            let mut until = node.has_free_by(&need, classes);
            for reservation in parts.reservations.on(seeker.id) {
                lacking = lacking.plus(classes[reservation.ticket.class].need());
                until = None;
            }
            let wait = Wait {
                until: until.unwrap_or(Duration::MAX),
                lacking_gpus: lacking.gpus,
                lacking_cpus: lacking.cpus,
                is_new: before.is_none_or(|it| !it.nodes.contains_key(&seeker.id)),
            };
            node.capacity().covers(&need).then_some((wait, seeker.id))
        };
        let lineups = self.allocations.values().filter_map(|allocation| {
            let split = allocation.split(class)?;
            let open: Vec<&Seeker> = allocation.nodes.iter().filter(is_open).collect();
            if open.len() < split.len() {
                return None;
            }
            choose(&split, |ranks| {
                open.iter().filter_map(|it| wait_for(it, ranks)).collect()
            })
        });
        let (lineup, longest) = lineups.min_by_key(|(_, longest)| *longest)?;
        Some((
            lineup,
            (longest.until < Duration::MAX).then_some(longest.until),
        ))
    }
}

impl Allocation {
    fn split(&self, class: &Class) -> Option<Vec<u32>> {
        let able = self.nodes.iter().filter(|node| node.could_join(class));
        class
            .size
            .split_over(able.map(|node| node.capacity.resources))
    }
}

impl Vacancy {
    fn available_to(&self, place: Place, parts: &Parts<'_>) -> Resources {
        let classes = parts.tasks.classes();
        let class = &classes[place.class()];
        let mut available = self.free;
        for &(claim, claimant, window) in &self.claims {
            let may_pass = match claimant {
                Claimant::Gathering(own) if own == place => true,
                Claimant::Queued => false,
                _ => class.priority > classes[claim].priority || class.demand.limit <= window,
            };
            if !may_pass {
                available = classes[claim].leaves(available);
            }
        }
        available
    }
}

/// Gives each number of `split` the best node that is left. `rate` has the nodes that would do for so
/// many ranks, and less is better. Also returns the worst rating among the chosen.
fn choose<T: Ord + Copy>(
    split: &[u32],
    rate: impl Fn(u32) -> Vec<(T, NodeId)>,
) -> Option<(Lineup, T)> {
    let mut chosen: BTreeMap<NodeId, u32> = BTreeMap::new();
    let mut worst = None;
    for alike in split.chunk_by(|one, next| one == next) {
        let mut candidates = rate(alike[0]);
        candidates.retain(|(_, node)| !chosen.contains_key(node));
        candidates.sort_unstable();
        for &(rating, node) in candidates.get(..alike.len())? {
            chosen.insert(node, alike[0]);
            worst = worst.max(Some(rating));
        }
    }
    let mut lineup = Lineup::from_iter(chosen);
    lineup.sort_by_key(|&(_, ranks)| Reverse(ranks));
    Some((lineup, worst?))
}
