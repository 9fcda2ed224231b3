//! A workload for the simulation: its groups, how their tasks behave, and what should become of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use hqt_core::ids::{IdRange, TaskId};
use hqt_core::ledger::Phase;
use hqt_core::task::{Gpus, Profile, Resources};
use hqt_core::workload::group::{Group, Spec, Submission, Wait};
use hqt_core::workload::sweep::{Dimension, Sweep};

use crate::scheduler::Limits;

pub const GIB: u64 = 1 << 30;
/// The one `--pool` that a plan may declare.
pub const LICENCE: &str = "db";
/// How long a failure takes, unless a group says otherwise.
const QUICK: Duration = Duration::from_millis(5);

pub fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

/// One line, swept over `count` values.
#[derive(Clone, Debug)]
pub struct Tasks {
    pub count: u32,
    pub need: Resources,
    pub priority: i32,
    pub retries: u32,
    pub licences: u32,
    pub time_request: Option<Duration>,
    /// Groups by their index in the plan.
    pub after: Vec<(Wait, usize)>,
    /// The tasks take these in turn.
    pub durations: Vec<Duration>,
    /// If present, the tasks fail on every node, after this long.
    pub fail_after: Option<Duration>,
}

/// Tasks of one CPU that succeed after a second.
pub fn tasks(count: u32) -> Tasks {
    Tasks {
        count,
        need: Resources {
            cpus: 1,
            ..Resources::default()
        },
        priority: 0,
        retries: 0,
        licences: 0,
        time_request: None,
        after: Vec::new(),
        durations: vec![Duration::from_secs(1)],
        fail_after: None,
    }
}

impl Tasks {
    pub fn cpus(mut self, cpus: u32) -> Self {
        self.need.cpus = cpus;
        self
    }

    pub fn gpus(mut self, gpus: u32) -> Self {
        self.need.gpus = Gpus::whole(gpus);
        self
    }

    pub fn memory(mut self, bytes: u64) -> Self {
        self.need.memory = bytes;
        self
    }

    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    pub fn retries(self, retries: u32) -> Self {
        Self { retries, ..self }
    }

    pub fn licences(self, licences: u32) -> Self {
        Self { licences, ..self }
    }

    pub fn time_request(self, time: f64) -> Self {
        Self {
            time_request: Some(seconds(time)),
            ..self
        }
    }

    pub fn after(mut self, wait: Wait, group: usize) -> Self {
        self.after.push((wait, group));
        self
    }

    pub fn taking(self, time: f64) -> Self {
        self.taking_in_turn(&[time])
    }

    pub fn taking_in_turn(self, times: &[f64]) -> Self {
        Self {
            durations: times.iter().copied().map(seconds).collect(),
            ..self
        }
    }

    pub fn failing(self) -> Self {
        Self {
            fail_after: Some(QUICK),
            ..self
        }
    }

    pub fn failing_after(self, time: f64) -> Self {
        Self {
            fail_after: Some(seconds(time)),
            ..self
        }
    }

    fn spec(&self) -> Spec {
        let profile = Profile {
            need: self.need,
            priority: self.priority,
            ..Profile::default()
        };
        let values = Dimension::Numbers {
            name: "i".into(),
            first: 0,
            step: 1,
            count: self.count,
            width: 0,
        };
        let mut pools = Vec::new();
        if self.licences > 0 {
            pools.push((LICENCE.to_owned(), self.licences));
        }
        Spec {
            profile: Arc::new(profile),
            sweep: Sweep(vec![values]),
            retries: self.retries,
            time_request: self.time_request,
            pools,
            ..Spec::default()
        }
    }
}

/// How one attempt goes.
pub struct Behaviour {
    pub duration: Duration,
    pub fails: bool,
}

impl Behaviour {
    pub const ON_A_BROKEN_NODE: Self = Self {
        duration: QUICK,
        fails: true,
    };
}

/// Tasks are numbered in the order of their groups, from 1.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub limits: Limits,
    /// Single tasks that fail on every node.
    pub doomed: BTreeSet<TaskId>,
    groups: Vec<Tasks>,
    ids: Vec<Range<TaskId>>,
    /// The groups from this one on were added to the live run.
    first_added: usize,
}

impl Plan {
    pub fn new(groups: impl IntoIterator<Item = Tasks>) -> Self {
        let mut plan = Self::default();
        for group in groups {
            plan.push(group);
        }
        plan.first_added = plan.groups.len();
        plan
    }

    pub fn jobs(mut self, jobs: u32) -> Self {
        self.limits.jobs = Some(jobs);
        self
    }

    pub fn licences(mut self, size: u32) -> Self {
        self.limits.pools = vec![(LICENCE.to_owned(), size)];
        self
    }

    pub fn max_fails(mut self, most: u32) -> Self {
        self.limits.max_fails = Some(most);
        self
    }

    /// Returns the new group's index.
    pub fn push(&mut self, group: Tasks) -> usize {
        let first = self.all().end;
        self.ids.push(first..first + group.count);
        self.groups.push(group);
        self.groups.len() - 1
    }

    pub fn groups(&self) -> &[Tasks] {
        &self.groups
    }

    pub fn file_groups(&self) -> Range<usize> {
        0..self.first_added
    }

    pub fn added_groups(&self) -> Range<usize> {
        self.first_added..self.groups.len()
    }

    pub fn all(&self) -> Range<TaskId> {
        TaskId::FIRST..self.ids.last().map_or(TaskId::FIRST, |ids| ids.end)
    }

    pub fn submission(&self, groups: Range<usize>) -> Submission {
        let mut submission = Submission::default();
        for index in groups.clone() {
            let group = &self.groups[index];
            submission.groups.push(Group {
                name: Some(index.to_string()),
                line_number: 0,
                spec: submission.specs.len() as u32,
                lines: 1,
                after: group
                    .after
                    .iter()
                    .map(|(wait, input)| (*wait, input.to_string()))
                    .collect(),
                after_tasks: Vec::new(),
            });
            submission.specs.push(group.spec());
        }
        submission.number_from(
            self.ids
                .get(groups.start)
                .map_or(TaskId::FIRST, |ids| ids.start),
        );
        submission
    }

    fn index_of(&self, task: TaskId) -> usize {
        self.ids.partition_point(|ids| ids.end <= task)
    }

    pub fn group_of(&self, task: TaskId) -> &Tasks {
        &self.groups[self.index_of(task)]
    }

    fn value_of(&self, task: TaskId) -> u32 {
        task - self.ids[self.index_of(task)].start
    }

    pub fn behaviour(&self, task: TaskId) -> Behaviour {
        let group = self.group_of(task);
        let duration = group.durations[self.value_of(task) as usize % group.durations.len()];
        Behaviour {
            duration: group.fail_after.unwrap_or(duration),
            fails: group.fail_after.is_some() || self.doomed.contains(&task),
        }
    }

    /// Whether all that a task waits for is done, if tasks are in these phases.
    pub fn may_start(&self, task: TaskId, phase: impl Fn(TaskId) -> Phase) -> bool {
        self.group_of(task).after.iter().all(|&(wait, input)| {
            let inputs = &self.ids[input];
            match wait {
                Wait::Success => inputs.iter().all(|input| phase(input) == Phase::Succeeded),
                Wait::End => inputs.iter().all(|input| phase(input).has_ended()),
                Wait::Each => phase(inputs.start + self.value_of(task)) == Phase::Succeeded,
                Wait::Failure => unreachable!("no plan has one"),
            }
        })
    }

    /// How each task ends if they run one after another on a sound machine.
    pub fn undisturbed(&self) -> BTreeMap<TaskId, Phase> {
        let mut phases = BTreeMap::new();
        for task in self.all().iter() {
            let phase = if !self.may_start(task, |input| phases[&input]) {
                Phase::Skipped
            } else if self.behaviour(task).fails {
                Phase::Failed
            } else {
                Phase::Succeeded
            };
            phases.insert(task, phase);
        }
        phases
    }
}
