//! Checks, for tests, that the parts of the scheduler agree with each other.

use std::collections::BTreeMap;

use hqt_core::ids::{IdRange, NodeId, TaskId};
use hqt_core::ledger::Phase;
use hqt_core::task::Attempt;

use super::Scheduler;
use super::licences::Licences;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Whereabouts {
    Ready,
    Reserved(NodeId),
    Gathering,
    Held(NodeId),
    FailedProvisionally,
}

impl Scheduler {
    pub fn reservation_count(&self) -> u32 {
        (self.reservations.iter().count() + self.gatherings.iter().count()) as u32
    }

    /// The tasks for which a node is being emptied.
    pub fn reserved(&self, node: NodeId) -> Vec<TaskId> {
        let reservations = self.reservations.on(node).iter();
        reservations
            .map(|reservation| self.tasks.id_of(&reservation.ticket))
            .collect()
    }

    pub fn wide_tasks_waiting(&self) -> u32 {
        self.gatherings.iter().count() as u32
    }

    /// Whether the node is being emptied for a task together with others.
    pub fn is_gathering_on(&self, node: NodeId) -> bool {
        self.gatherings.on(node).is_some()
    }

    /// Whether the node holds this attempt as a trial.
    pub fn is_trial(&self, node: NodeId, attempt: &Attempt) -> bool {
        let node = self.node(node).filter(|node| node.holds(attempt));
        let held = node.and_then(|node| node.held(attempt.task));
        held.is_some_and(|held| self.tasks.classes()[held.ticket.class].trial_of.is_some())
    }

    /// Panics if a count, an index or a set is not what a full recount gives, if a task is in two
    /// places, or if a task is lost. It takes time in proportion to the number of tasks.
    pub fn check_invariants(&self) {
        let classes = self.tasks.classes();
        self.tasks.ready().check_invariants();
        self.nodes.check_invariants();
        self.reservations.check_invariants(classes);
        self.health.check_invariants(&self.nodes);
        for (_, node) in self.nodes() {
            node.check_invariants(classes);
        }

        self.check_licences();
        let whereabouts = self.whereabouts();
        self.check_statuses(&whereabouts);
        self.check_groups(&whereabouts);
    }

    fn check_licences(&self) {
        let classes = self.tasks.classes();
        let mut recount = Licences::new(&self.limits);
        for (_, node) in self.nodes() {
            for held in node
                .attempts()
                .filter_map(|attempt| node.held(attempt.task))
            {
                if held.state.lifetime().is_none() {
                    recount.take(&classes[held.ticket.class].licences, 1);
                }
            }
        }
        for reservation in self.reservations.iter() {
            recount.take(&classes[reservation.ticket.class].licences, 1);
        }

        for gathering in self.gatherings.iter() {
            recount.take(&classes[gathering.ticket.class].licences, 1);
        }
        assert_eq!(self.licences.all(), recount.all());
        assert!(
            recount
                .all()
                .iter()
                .all(|licence| licence.in_use <= licence.size)
        );
    }

    fn whereabouts(&self) -> BTreeMap<TaskId, Whereabouts> {
        let mut all = BTreeMap::new();
        let mut note = |task: TaskId, whereabouts: Whereabouts| {
            let other = all.insert(task, whereabouts);
            assert_eq!(other, None, "task {task} is also {whereabouts:?}");
        };

        for position in self.tasks.ready().positions(self.workload()) {
            let task = self.workload().ids.id(position);
            if !self.tasks.has_ended(task) {
                note(task, Whereabouts::Ready);
            }
        }
        for reservation in self.reservations.iter() {
            assert!(
                self.node(reservation.node).is_some(),
                "a node that is gone has a reservation"
            );
            note(
                self.tasks.id_of(&reservation.ticket),
                Whereabouts::Reserved(reservation.node),
            );
        }
        for (id, node) in self.nodes() {
            for attempt in node.attempts() {
                assert_eq!(
                    attempt.number,
                    self.ledger().status(attempt.task).attempts()
                );
                if self.teams.get(attempt.task).is_none() {
                    note(attempt.task, Whereabouts::Held(id));
                }
            }
        }
        for gathering in self.gatherings.iter() {
            assert!(gathering.nodes.keys().all(|&id| self.node(id).is_some()));
            note(self.tasks.id_of(&gathering.ticket), Whereabouts::Gathering);
        }
        for (task, lead) in self.teams.checked(&self.nodes) {
            note(task, Whereabouts::Held(lead));
        }
        for task in self
            .health
            .provisional_failures()
            .flat_map(|failures| failures.tasks.iter())
        {
            note(task, Whereabouts::FailedProvisionally);
        }
        all
    }

    fn check_statuses(&self, whereabouts: &BTreeMap<TaskId, Whereabouts>) {
        let unannounced: Vec<TaskId> = self.tasks.unannounced_failures().collect();
        let mut provisional = 0;
        for (&task, &place) in whereabouts {
            let phase = self.ledger().status(task).phase;
            if place == Whereabouts::FailedProvisionally {
                provisional += 1;
                let expected = if unannounced.contains(&task) {
                    Phase::Interrupted
                } else {
                    Phase::Failed
                };
                assert_eq!(phase, expected, "task {task}");
            } else {
                assert!(!phase.has_ended(), "task {task} is {place:?} after its end");
            }
        }

        for task in self
            .workload()
            .group_ids()
            .iter()
            .flat_map(|group| self.workload().ids_of(group))
            .flat_map(|tasks| tasks.iter())
        {
            let is_stale = self.tasks.has_been_tried(task) && !whereabouts.contains_key(&task);
            assert!(!is_stale, "task {task} is still marked as tried");
        }

        assert_eq!(provisional, self.tasks.provisional_failures());
        for task in unannounced {
            assert_eq!(
                whereabouts.get(&task),
                Some(&Whereabouts::FailedProvisionally)
            );
        }
    }

    /// The graph counts what is left of each group, and a task with no input left is somewhere.
    fn check_groups(&self, whereabouts: &BTreeMap<TaskId, Whereabouts>) {
        let workload = self.workload();
        let graph = self.tasks.graph();
        for group in workload.group_ids().iter() {
            let tasks = workload.ids_of(group).flat_map(|tasks| tasks.iter());
            let left: Vec<TaskId> = tasks
                .filter(|task| !self.tasks.has_ended(*task) || whereabouts.contains_key(task))
                .collect();
            assert_eq!(left.len() as u32, graph.left(group), "in group {group}");

            let mut inputs = workload.groups[group].after.iter();
            if inputs.all(|&(_, input)| graph.left(input) == 0) {
                for task in left {
                    assert!(whereabouts.contains_key(&task), "task {task} is lost");
                }
            }
        }
    }
}
