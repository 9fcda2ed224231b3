//! The tasks that a reader of the report looks for: the slowest, the largest, and what failures share.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use hqt_core::ids::TaskId;
use hqt_core::ledger::causes::describe;
use hqt_core::rundir::results::record::End;
use hqt_core::task::{Outcome, Variable};
use hqt_core::workload::Workload;

const TOP_COUNT: usize = 5;
/// Further causes are not looked into.
const MAX_CAUSES: usize = 1000;

#[derive(Default)]
pub struct Standouts {
    /// By microseconds, and by KiB.
    pub slowest: Top,
    pub largest: Top,
    pub all_failures: Shared,
    pub failures_by_cause: HashMap<String, Shared>,
}

/// The tasks with the greatest values.
#[derive(Default)]
pub struct Top(BinaryHeap<Reverse<(u64, TaskId)>>);

/// The variables that some tasks all have, with one value.
#[derive(Default)]
pub struct Shared {
    pub count: u32,
    variables: Vec<Variable>,
}

impl Top {
    fn add(&mut self, value: u64, task: TaskId) {
        self.0.push(Reverse((value, task)));
        if self.0.len() > TOP_COUNT {
            self.0.pop();
        }
    }

    pub fn greatest_first(&self) -> impl Iterator<Item = (u64, TaskId)> {
        self.0
            .clone()
            .into_sorted_vec()
            .into_iter()
            .map(|Reverse(it)| it)
    }
}

impl Shared {
    fn add(&mut self, variables: &[Variable]) {
        if self.count == 0 {
            self.variables = variables.to_vec();
        }
        self.variables.retain(|it| variables.contains(it));
        self.count += 1;
    }

    /// Leaves out the values that every task has anyway. One task alone shares nothing.
    pub fn telling(&self, workload: &Workload) -> Vec<&Variable> {
        self.variables
            .iter()
            .filter(|it| self.count > 1 && has_other_value(workload, it))
            .collect()
    }
}

fn has_other_value(workload: &Workload, (name, value): &Variable) -> bool {
    let differs =
        |variables: &[Variable]| variables.iter().any(|it| it.0 == *name && it.1 != *value);
    workload.groups.iter().any(|group| {
        let mut dimensions = group
            .spec
            .sweep
            .0
            .iter()
            .filter(|it| it.names().contains(name));
        differs(&group.spec.variables)
            || dimensions.any(|it| (0..it.count()).any(|row| differs(&it.row(row))))
    })
}

impl Standouts {
    /// `end` is the result that counts for its task.
    pub fn add(&mut self, end: &End, workload: &Workload) {
        let task = end.start.attempt.task;
        self.slowest.add(end.usage.wall_micros, task);
        self.largest.add(end.usage.max_rss_kib, task);
        let (Outcome::Failed(failure), Some(origin)) = (&end.outcome, workload.origin_of(task))
        else {
            return;
        };
        let variables = workload.groups[origin.group]
            .spec
            .variables_of(origin.combination);
        self.all_failures.add(&variables);
        let cause = describe(failure, &end.stderr_tail);
        if self.failures_by_cause.len() < MAX_CAUSES || self.failures_by_cause.contains_key(&cause)
        {
            self.failures_by_cause
                .entry(cause)
                .or_default()
                .add(&variables);
        }
    }
}
