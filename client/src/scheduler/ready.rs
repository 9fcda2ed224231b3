//! The tasks that may run, in order.
//!
//! A whole group is one entry, however many tasks it has. Each class has a line of such entries.
//! Classes that differ only in priority, memory and time form a family, which keeps the heads of its
//! lines in a [`SizeIndex`]. So the work of finding the first task that fits a node grows with the
//! number of families, which is small, and hardly with the number of classes.
//!
//! Where the tasks of a group differ in size, the group waits in the class of the smallest. A larger
//! task moves to its own class when its turn comes, and keeps its place in the order.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::time::Duration;

use hqt_core::ids::{GroupId, IdRange, NodeId, Position};
use hqt_core::ledger::Ledger;
use hqt_core::ranks::Shape;
use hqt_core::size::Size;
use hqt_core::task::{Gpus, Resources};
use hqt_core::workload::Workload;

use super::class::{Class, ClassId, Classes, Lane};
use super::dependencies::Graph;
use super::fit::{Demand, Supply};
use super::licences::{Licences, Request};
use super::size_index::SizeIndex;

/// Of the classes of one family that have ranks, only so many are looked at for a free place.
const HEADS_CONSIDERED: usize = 32;

/// Which tasks go first, among those of one priority and lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precedence {
    Trial,
    /// Tasks that waited for another. Those of the latest release go first, so that intermediate
    /// results are used up early.
    Released(Reverse<u64>),
    Ordinary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Order {
    precedence: Precedence,
    /// See [`Graph::rank`].
    rank: u32,
    /// The entry's last position, which no other entry can have. A whole group has the greatest of
    /// all, so a task that is put back goes ahead of the rest of its group.
    last: Position,
}

/// A place in the run-wide order of tasks. Less is earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    priority: Reverse<i32>,
    lane: Lane,
    order: Order,
    class: ClassId,
}

impl Place {
    fn new(id: ClassId, class: &Class, order: Order) -> Self {
        Self {
            priority: Reverse(class.priority),
            lane: class.lane(),
            order,
            class: id,
        }
    }

    pub fn priority(&self) -> i32 {
        self.priority.0
    }

    pub fn class(&self) -> ClassId {
        self.class
    }
}

/// A task that has been taken, with what is needed to put it back in its place.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub group: GroupId,
    pub class: ClassId,
    order: Order,
}

impl Ticket {
    pub fn position(&self) -> Position {
        self.order.last
    }

    pub fn place(&self, classes: &Classes) -> Place {
        Place::new(self.class, &classes[self.class], self.order)
    }

    pub fn in_class(self, class: ClassId) -> Self {
        Self { class, ..self }
    }

    pub fn goes_ahead(&self) -> bool {
        self.order.precedence != Precedence::Ordinary
    }
}

/// A node that looks for tasks.
#[derive(Clone, Copy, Debug)]
pub struct Seeker {
    pub id: NodeId,
    /// What it would have if it were empty.
    pub capacity: Supply,
    /// Its own tasks keep failing, so a failure there would show nothing about another node.
    pub is_failing: bool,
}

impl Seeker {
    fn takes_trials_of(&self, suspect: Option<NodeId>) -> bool {
        suspect.is_none_or(|suspect| suspect != self.id && !self.is_failing)
    }

    /// Whether the node could run a task of this class once it has emptied.
    pub fn could_run(&self, class: &Class) -> bool {
        self.capacity.meets(&class.demand) && self.takes_trials_of(class.trial_of)
    }

    /// Whether it could run some of the ranks of such a task.
    pub fn could_join(&self, class: &Class) -> bool {
        self.capacity.resources.covers(&class.size.each)
            && self.capacity.time_left >= class.demand.time
            && self.takes_trials_of(class.trial_of)
    }
}

/// Tasks of one group that have not been taken.
struct Entry {
    group: GroupId,
    positions: Range<Position>,
    /// If present, they go combination by combination, with the sweep nested like this.
    nesting: Option<Vec<usize>>,
}

impl Entry {
    fn next(&mut self, workload: &Workload) -> Option<Position> {
        let next = self.positions.iter().next()?;
        self.positions.start += 1;
        let Some(nesting) = &self.nesting else {
            return Some(next);
        };

        let group = &workload.groups[self.group];
        let sweep = &group.spec.sweep;
        let taken = next - group.positions.start;
        let line = taken % group.lines.len() as u32;
        let combination = sweep.reordered(nesting, taken / group.lines.len() as u32);
        Some(group.positions.start + line * sweep.count() + combination)
    }
}

/// The waiting tasks of one class.
struct Line {
    family: usize,
    entries: BTreeMap<Order, Entry>,
}

/// What the classes of a family have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Traits {
    cpus: u32,
    gpus: Gpus,
    shape: Shape,
    licences: Vec<Request>,
    trial_of: Option<NodeId>,
}

struct Family {
    traits: Traits,
    heads: SizeIndex<Place>,
}

#[derive(Default)]
pub struct Ready {
    classes: Classes,
    /// By class.
    lines: Vec<Line>,
    class_of_group: Vec<ClassId>,
    /// How often a task has run out of memory, and has been given more.
    shortages: HashMap<Position, u32>,
    families: Vec<Family>,
    family_by_traits: HashMap<Traits, usize>,
    /// The families that have tasks.
    waiting: BTreeSet<usize>,
    releases: u64,
    /// The highest priority that has arrived since the last [`Self::take_arrivals`].
    arrivals: Option<i32>,
    has_class_without_cpus: bool,
    has_time_limits: bool,
    has_licence_request_with_time: bool,
}

impl Ready {
    /// Learns the classes of new groups.
    pub fn classify(
        &mut self,
        workload: &Workload,
        groups: Range<GroupId>,
        licences: &mut Licences,
    ) {
        for group in groups.iter() {
            let spec = &workload.groups[group].spec;
            let size = spec.smallest_size();
            let class = self.intern(Class {
                priority: spec.profile.priority,
                size,
                role: None,
                demand: Demand {
                    resources: size.total(),
                    time: spec.time_needed().unwrap_or_default(),
                    limit: spec.profile.time_limit.unwrap_or(Duration::MAX),
                },
                licences: licences.admit(spec),
                trial_of: None,
            });
            self.class_of_group.push(class);
        }
    }

    pub fn intern(&mut self, class: Class) -> ClassId {
        let id = self.classes.intern(class);
        if id.index() < self.lines.len() {
            return id;
        }

        let class = &self.classes[id];
        self.has_class_without_cpus |= class.need().cpus == 0;
        self.has_licence_request_with_time |= class.demand.time > Duration::ZERO
            && class.licences.iter().any(Request::is_for_several);

        self.has_time_limits |= class.demand.limit < Duration::MAX;
        let traits = Traits {
            shape: class.size.shape,
            cpus: class.need().cpus,
            gpus: class.need().gpus,
            licences: class.licences.clone(),
            trial_of: class.trial_of,
        };
        let family = *self
            .family_by_traits
            .entry(traits)
            .or_insert_with_key(|traits| {
                self.families.push(Family {
                    traits: traits.clone(),
                    heads: SizeIndex::default(),
                });
                self.families.len() - 1
            });
        self.lines.push(Line {
            family,
            entries: BTreeMap::new(),
        });
        id
    }

    pub fn classes(&self) -> &Classes {
        &self.classes
    }

    pub fn class_of(&self, group: GroupId) -> &Class {
        &self.classes[self.class_of_group[group]]
    }

    /// What a task would need after `more` further times that it runs out of memory.
    pub fn need_of(&self, position: Position, more: u32, workload: &Workload) -> Option<Resources> {
        let origin = workload.origin(position);
        let shortages = self.shortages.get(&position).copied().unwrap_or(0);
        workload.groups[origin.group]
            .spec
            .need_after(origin.combination, shortages + more)
    }

    /// The class that is like `class`, and has the size and the time limit of one task.
    pub fn resized(&self, class: &Class, position: Position, workload: &Workload) -> Option<Class> {
        let origin = workload.origin(position);
        let spec = &workload.groups[origin.group].spec;
        let size = Size {
            each: self.need_of(position, 0, workload)?,
            ..spec.size_of(origin.combination)
        };
        Some(class.resized(size, spec.time_limit_of(origin.combination)))
    }

    pub fn add_shortages(&mut self, position: Position, count: u32) {
        *self.shortages.entry(position).or_default() += count;
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Whether some task could run on a node whose CPUs are all taken.
    pub fn has_class_without_cpus(&self) -> bool {
        self.has_class_without_cpus
    }

    pub fn has_time_limits(&self) -> bool {
        self.has_time_limits
    }

    pub fn lowest_priority(&self) -> Option<i32> {
        let last = self
            .waiting_families()
            .filter_map(|family| family.heads.last());
        last.map(|place| place.priority()).min()
    }

    /// The first tasks, in order, of the classes that have ranks and can have their licences.
    pub fn heads_with_ranks(&self, licences: &Licences) -> Vec<Place> {
        let mut heads = Vec::new();
        for Family { traits, heads: all } in self.waiting_families() {
            if !traits.shape.is_plain() && licences.how_many_fit(&traits.licences) > 0 {
                heads.extend(all.keys().take(HEADS_CONSIDERED));
            }
        }
        heads.sort_unstable();
        heads
    }

    /// The highest priority among the tasks that have arrived since the last call.
    pub fn take_arrivals(&mut self) -> Option<i32> {
        self.arrivals.take()
    }

    /// The precedence of tasks that are released now, which is above that of all earlier releases.
    pub fn next_release(&mut self) -> Precedence {
        self.releases += 1;
        Precedence::Released(Reverse(self.releases))
    }

    pub fn add_group(
        &mut self,
        group: GroupId,
        precedence: Precedence,
        workload: &Workload,
        graph: &Graph,
    ) {
        let order = Order {
            precedence,
            rank: graph.rank(group),
            last: Position::MAX,
        };
        let entry = Entry {
            group,
            positions: workload.groups[group].positions.clone(),
            nesting: graph.nesting(group),
        };
        self.insert(self.class_of_group[group], order, entry);
    }

    /// Adds some tasks of one group.
    pub fn add(
        &mut self,
        group: GroupId,
        positions: Range<Position>,
        precedence: Precedence,
        graph: &Graph,
    ) {
        let Some(last) = positions.iter().next_back() else {
            return;
        };
        let order = Order {
            precedence,
            rank: graph.rank(group),
            last,
        };
        self.insert(
            self.class_of_group[group],
            order,
            Entry {
                group,
                positions,
                nesting: None,
            },
        );
    }

    /// Adds a task that has failed on the node `suspect`, for a sound node to try.
    pub fn add_trial(
        &mut self,
        group: GroupId,
        position: Position,
        suspect: NodeId,
        graph: &Graph,
    ) {
        let class = self.intern(Class {
            trial_of: Some(suspect),
            ..self.class_of(group).clone()
        });
        let order = Order {
            precedence: Precedence::Trial,
            rank: graph.rank(group),
            last: position,
        };
        self.put_back(Ticket {
            group,
            class,
            order,
        });
    }

    pub fn has_trials(&self) -> bool {
        self.waiting_families()
            .any(|family| family.traits.trial_of.is_some())
    }

    /// Whether some waiting task could have its licences now.
    pub fn has_licensed_task(&self, licences: &Licences) -> bool {
        self.waiting_families()
            .any(|family| licences.how_many_fit(&family.traits.licences) > 0)
    }

    /// The classes of the trials that wait.
    pub fn trial_classes(&self) -> Vec<ClassId> {
        let families = self
            .waiting_families()
            .filter(|family| family.traits.trial_of.is_some());
        families
            .flat_map(|family| family.heads.keys())
            .map(|head| head.class)
            .collect()
    }

    /// Lets any node run the waiting trials of this class, and returns their positions.
    pub fn open_trials_to_all(&mut self, class: ClassId) -> Vec<Position> {
        let mut positions = Vec::new();
        for (order, entry) in self.change_line(class, std::mem::take) {
            positions.push(order.last);
            self.insert(self.class_of_group[entry.group], order, entry);
        }
        positions
    }

    pub fn put_back(&mut self, ticket: Ticket) {
        let entry = Entry {
            group: ticket.group,
            positions: ticket.position().alone(),
            nesting: None,
        };
        self.insert(ticket.class, ticket.order, entry);
    }

    fn insert(&mut self, class: ClassId, order: Order, entry: Entry) {
        self.arrivals = self.arrivals.max(Some(self.classes[class].priority));
        self.change_line(class, |entries| entries.insert(order, entry));
    }

    /// Takes up to `most` tasks from the first entry of a class. It passes over tasks that have
    /// ended or are of another size, so it may find none. Either way the line gets shorter.
    pub fn take(
        &mut self,
        class: ClassId,
        most: u32,
        workload: &Workload,
        graph: &Graph,
        ledger: &Ledger,
    ) -> Vec<Ticket> {
        let mut tickets = Vec::new();
        self.change_line(class, |entries| {
            let Some(mut first) = entries.first_entry() else {
                return;
            };
            let order = *first.key();
            let entry = first.get_mut();

            while tickets.len() < most as usize
                && graph.left(entry.group) > 0
                && let Some(position) = entry.next(workload)
            {
                if !ledger.status(workload.ids.id(position)).phase.has_ended() {
                    let order = Order {
                        last: position,
                        ..order
                    };
                    tickets.push(Ticket {
                        group: entry.group,
                        class,
                        order,
                    });
                }
            }
            if entry.positions.is_empty() {
                first.remove();
            }
            drop_ended_groups(entries, graph);
        });
        tickets.retain(|&ticket| self.stays_in_its_class(ticket, workload));
        tickets
    }

    /// Has a task wait in the class of its own size, unless it has been taken from that.
    fn stays_in_its_class(&mut self, ticket: Ticket, workload: &Workload) -> bool {
        if workload.groups[ticket.group].spec.varying.is_empty() {
            return true;
        }
        let class = &self.classes[ticket.class];
        let own = self.resized(class, ticket.position(), workload);
        let Some(own) = own.filter(|own| own != class) else {
            return true;
        };
        let class = self.intern(own);
        self.put_back(ticket.in_class(class));
        false
    }

    /// Tasks of `group` have ended without running. If its class has no others, it stops waiting.
    pub fn prune(&mut self, group: GroupId, graph: &Graph) {
        let class = self.class_of_group[group];
        self.change_line(class, |entries| drop_ended_groups(entries, graph));
    }

    /// Changes the line of a class, and keeps its family's index true.
    fn change_line<T>(
        &mut self,
        id: ClassId,
        change: impl FnOnce(&mut BTreeMap<Order, Entry>) -> T,
    ) -> T {
        let line = &mut self.lines[id.index()];
        let head_before = line.entries.keys().next().copied();
        let result = change(&mut line.entries);
        let head_after = line.entries.keys().next().copied();
        if head_after == head_before {
            return result;
        }

        let class = &self.classes[id];
        let heads = &mut self.families[line.family].heads;
        if let Some(order) = head_after {
            heads.insert(Place::new(id, class, order), class.demand);
        }
        if let Some(order) = head_before {
            heads.remove(Place::new(id, class, order));
        }

        if heads.is_empty() {
            self.waiting.remove(&line.family);
        } else {
            self.waiting.insert(line.family);
        }
        result
    }

    fn waiting_families(&self) -> impl Iterator<Item = &Family> {
        self.waiting.iter().map(|&family| &self.families[family])
    }

    /// The first task in one of these `lanes` that fits `supply` and can have its licences.
    pub fn first(
        &self,
        seeker: &Seeker,
        supply: Supply,
        lanes: &[Lane],
        licences: &Licences,
    ) -> Option<Place> {
        let mut first: Option<Place> = None;
        for Family { traits, heads } in self.waiting_families() {
            let is_eligible = !traits.shape.needs_chosen_nodes()
                && traits.cpus <= supply.resources.cpus
                && traits.gpus <= supply.resources.gpus
                && lanes.contains(&Lane::of(traits.gpus))
                && seeker.takes_trials_of(traits.trial_of)
                && licences.how_many_fit(&traits.licences) > 0;

            if is_eligible
                && let Some(head) = heads.fitting(supply).next()
                && first.is_none_or(|first| head < first)
                && !self.would_starve_another(head, seeker, licences)
            {
                first = Some(head);
            }
        }
        first
    }

    /// Whether the task at `place` would take some of a licence that an earlier task is short of.
    pub fn would_starve_another(&self, place: Place, seeker: &Seeker, licences: &Licences) -> bool {
        let takes_from = |earlier: Place, request: &Request| {
            let mut lacking = self.classes[earlier.class]
                .licences
                .iter()
                .filter(|other| licences.is_short_of(other));
            lacking.any(|other| other.is_for_same_licence(request))
        };
        self.classes[place.class].licences.iter().any(|request| {
            self.short_of_licences(seeker, licences)
                .any(|other| other < place && takes_from(other, request))
        })
    }

    /// Of each family that waits for a licence, the first task that the node could run.
    fn short_of_licences(
        &self,
        seeker: &Seeker,
        licences: &Licences,
    ) -> impl Iterator<Item = Place> {
        self.waiting_families()
            .filter(|family| seeker.takes_trials_of(family.traits.trial_of))
            .filter(|family| licences.how_many_fit(&family.traits.licences) == 0)
            .filter(|family| licences.could_ever_grant(&family.traits.licences))
            .filter_map(|family| {
                if family.traits.shape.is_plain() {
                    family.heads.fitting(seeker.capacity).next()
                } else {
                    family.heads.keys().next()
                }
            })
    }

    /// The longest time request among the tasks for which the node saves up a licence. Once the
    /// node has less time left than that, it may give the licence to later tasks.
    pub fn time_request_holding_licence(
        &self,
        seeker: &Seeker,
        licences: &Licences,
    ) -> Option<Duration> {
        if !self.has_licence_request_with_time {
            return None;
        }
        self.short_of_licences(seeker, licences)
            .map(|place| self.classes[place.class].demand.time)
            .max()
    }

    /// The classes that wait, in order, each with about how many tasks it has.
    pub fn sizes(&self, graph: &Graph) -> Vec<(&Class, u32)> {
        let mut heads: Vec<Place> = self
            .waiting_families()
            .flat_map(|family| family.heads.keys())
            .collect();
        heads.sort_unstable();

        let size = |entry: &Entry| entry.positions.size().min(graph.left(entry.group));
        let with_size = |head: Place| {
            let entries = self.lines[head.class.index()].entries.values();
            (&self.classes[head.class], entries.map(size).sum())
        };
        heads.into_iter().map(with_size).collect()
    }

    /// Every position that waits, including those of tasks that have ended since they were added.
    #[cfg(test)]
    pub fn positions(&self, workload: &Workload) -> Vec<Position> {
        let mut positions = Vec::new();
        for entry in self.lines.iter().flat_map(|line| line.entries.values()) {
            let mut rest = Entry {
                group: entry.group,
                positions: entry.positions.clone(),
                nesting: entry.nesting.clone(),
            };
            positions.extend(std::iter::from_fn(|| rest.next(workload)));
        }
        positions
    }

    #[cfg(test)]
    pub fn check_invariants(&self) {
        let mut indexed = 0;
        for (index, family) in self.families.iter().enumerate() {
            assert_eq!(self.waiting.contains(&index), !family.heads.is_empty());
            for head in family.heads.keys() {
                let line = &self.lines[head.class.index()];
                assert_eq!(line.family, index);
                assert_eq!(line.entries.keys().next(), Some(&head.order));
                indexed += 1;
            }
        }
        let lines_with_tasks = self.lines.iter().filter(|line| !line.entries.is_empty());
        assert_eq!(lines_with_tasks.count(), indexed);
    }
}

/// Removes entries from the front of a line while their groups have no task left.
fn drop_ended_groups(entries: &mut BTreeMap<Order, Entry>, graph: &Graph) {
    while let Some(first) = entries.first_entry()
        && graph.left(first.get().group) == 0
    {
        first.remove();
    }
}
