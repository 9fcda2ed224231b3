//! The tasks that may run, in order. A whole group is one entry, however many tasks it has.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::time::Duration;

use hqt_core::ids::{GroupId, IdRange, Position};
use hqt_core::ledger::Ledger;
use hqt_core::task::{Gpus, Resources};
use hqt_core::workload::Workload;

use super::dependencies::Graph;
use super::pools::{Pools, Share};

/// Tasks that any node treats alike.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Class {
    pub priority: i32,
    pub need: Resources,
    pub time_request: Option<Duration>,
    pub pools: Vec<Share>,
}

pub type ClassId = usize;

/// A place in line: those released most recently first, then by rank, then by position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Order {
    release: Reverse<u64>,
    rank: u32,
    /// A single task's position. What is left of its group comes after it.
    first: Position,
}

/// A task that has been taken, with what is needed to put it back in its place.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub position: Position,
    pub group: GroupId,
    pub class: ClassId,
    order: Order,
}

/// Tasks of one group that have not been taken.
struct Span {
    group: GroupId,
    next: Range<Position>,
    /// If present, they go combination by combination, with the sweep nested like this.
    nesting: Option<Vec<usize>>,
}

type Head = (Reverse<(i32, bool)>, Order, ClassId);

#[derive(Default)]
pub struct Ready {
    classes: Vec<(Class, BTreeMap<Order, Span>)>,
    by_class: HashMap<Class, ClassId>,
    of_group: Vec<ClassId>,
    /// The classes with tasks: by priority, GPU tasks first, and then by their first tasks.
    heads: BTreeSet<Head>,
    releases: u64,
    has_priorities: bool,
    /// The highest priority that has been added since this was last cleared.
    pub news: Option<i32>,
}

impl Class {
    pub fn uses_gpus(&self) -> bool {
        self.need.gpus > Gpus::NONE
    }

    /// What it takes of a pool, or the time that it was promised, would go to waste in a queue.
    pub fn may_queue_ahead(&self) -> bool {
        self.pools.is_empty() && self.time_request.is_none()
    }
}

impl Ticket {
    pub fn was_released(&self) -> bool {
        self.order.release.0 > 0
    }
}

impl Ready {
    pub fn classify(&mut self, workload: &Workload, groups: Range<GroupId>, pools: &Pools) {
        for group in groups.iter() {
            let group = &workload.groups[group];
            let (spec, profile) = (&group.spec, &group.spec.profile);
            let class = Class {
                priority: profile.priority,
                need: profile.need,
                time_request: spec.time_request,
                pools: pools.shares_of(spec),
            };
            let id = *self.by_class.entry(class).or_insert_with_key(|class| {
                self.classes.push((class.clone(), BTreeMap::new()));
                self.classes.len() - 1
            });
            self.of_group.push(id);
            self.has_priorities |= profile.priority != 0;
        }
    }

    pub fn class(&self, id: ClassId) -> &Class {
        &self.classes[id].0
    }

    pub fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    pub fn has_priorities(&self) -> bool {
        self.has_priorities
    }

    pub fn classes_in_order(&self) -> impl Iterator<Item = ClassId> {
        self.heads.iter().map(|&(_, _, class)| class)
    }

    /// Each class with about how many of its tasks wait.
    pub fn sizes<'a>(&'a self, graph: &'a Graph) -> impl Iterator<Item = (&'a Class, u32)> {
        self.classes_in_order().map(|id| {
            let (class, spans) = &self.classes[id];
            (
                class,
                spans
                    .values()
                    .map(|span| (span.next.size()).min(graph.left(span.group)))
                    .sum(),
            )
        })
    }

    /// What is added from now on goes ahead of all that is here.
    pub fn begin_release(&mut self) {
        self.releases += 1;
    }

    /// Adds one task of a group, or with `None` all of them.
    pub fn add(
        &mut self,
        workload: &Workload,
        graph: &Graph,
        group: GroupId,
        task: Option<Position>,
        released: bool,
    ) {
        let positions = &workload.groups[group].positions;
        let first = task.unwrap_or(Position::MAX);
        let order = Order {
            release: Reverse(if released { self.releases } else { 0 }),
            rank: graph.rank(group),
            first,
        };
        let span = match task {
            Some(position) => Span {
                group,
                next: position.alone(),
                nesting: None,
            },
            None => Span {
                group,
                next: positions.clone(),
                nesting: graph.nesting(workload, group),
            },
        };
        self.insert(self.of_group[group], order, span);
    }

    pub fn put_back(
        &mut self,
        Ticket {
            position,
            group,
            class,
            order,
        }: Ticket,
    ) {
        self.insert(
            class,
            Order {
                first: position,
                ..order
            },
            Span {
                group,
                next: position.alone(),
                nesting: None,
            },
        );
    }

    fn insert(&mut self, class: ClassId, order: Order, span: Span) {
        self.news = self.news.max(Some(self.class(class).priority));
        self.change(class, |spans| spans.insert(order, span));
    }

    /// Changes a class's spans, and keeps `heads` true.
    fn change<T>(
        &mut self,
        id: ClassId,
        change: impl FnOnce(&mut BTreeMap<Order, Span>) -> T,
    ) -> T {
        let (class, spans) = &mut self.classes[id];
        let head = |spans: &BTreeMap<Order, Span>| {
            spans
                .keys()
                .next()
                .map(|&order| (Reverse((class.priority, class.uses_gpus())), order, id))
        };
        let before = head(spans);
        let result = change(spans);
        if head(spans) != before {
            before
                .iter()
                .for_each(|before| _ = self.heads.remove(before));
            self.heads.extend(head(spans));
        }
        result
    }

    /// Takes up to `most` tasks from the first span of a class, passing over those that have ended.
    pub fn take(
        &mut self,
        class: ClassId,
        most: u32,
        workload: &Workload,
        graph: &Graph,
        ledger: &Ledger,
    ) -> Vec<Ticket> {
        self.change(class, |spans| {
            let Some(mut first) = spans.first_entry() else {
                return Vec::new();
            };
            let (order, mut tickets) = (*first.key(), Vec::new());
            let Span {
                group,
                next,
                nesting,
            } = first.get_mut();
            let placed = &workload.groups[*group];
            while (tickets.len() as u32) < most && graph.left(*group) > 0 {
                let Some(nth) = next.iter().next() else { break };
                next.start += 1;
                let position = nesting.as_ref().map_or(nth, |nesting| {
                    let (nth, lines, sweep) = (
                        nth - placed.positions.start,
                        placed.lines.len() as u32,
                        &placed.spec.sweep,
                    );
                    placed.positions.start
                        + nth % lines * sweep.count()
                        + sweep.reordered(nesting, nth / lines)
                });
                if !ledger.status(workload.ids.id(position)).phase.has_ended() {
                    tickets.push(Ticket {
                        position,
                        group: *group,
                        class,
                        order,
                    });
                }
            }
            if next.start == next.end || graph.left(*group) == 0 {
                first.remove();
            }
            tickets
        })
    }
}
