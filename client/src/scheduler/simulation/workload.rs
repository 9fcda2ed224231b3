//! A random workload, and what should become of it, worked out task by task.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use hqt_core::ids::TaskId;
use hqt_core::ledger::Phase;
use hqt_core::task::{Profile, Resources};
use hqt_core::workload::Workload;
use hqt_core::workload::group::{Group, Spec, Submission, Wait};
use hqt_core::workload::sweep::{Dimension, Sweep};

use crate::scheduler::Limits;

pub const POOL_SIZE: u32 = 2;

/// Every group has one line and the same sweep, so a task's id gives its group and its value.
pub struct Scenario {
    pub limits: Limits,
    /// The tasks that fail wherever they run.
    pub doomed: BTreeSet<TaskId>,
    pub allows_cancelling: bool,
    submission: Submission,
    width: u32,
}

impl Scenario {
    pub fn random(random: &mut Rng) -> Self {
        let (mut submission, width) = (Submission::default(), random.u32(1..=12));
        for group in 0..random.u32(1..=5) {
            let need = Resources {
                cpus: random.u32(1..=2),
                ..Resources::default()
            };
            submission.specs.push(Spec {
                profile: Arc::new(Profile {
                    need,
                    priority: random.i32(0..=1),
                    ..Profile::default()
                }),
                sweep: Sweep(vec![Dimension::Numbers {
                    name: "i".into(),
                    first: 0,
                    step: 1,
                    count: width,
                    width: 0,
                }]),
                retries: random.u32(0..=1),
                pools: Vec::from_iter((random.u8(..4) == 0).then(|| ("db".to_owned(), 1))),
                ..Spec::default()
            });
            let waits = [
                Some(Wait::Success),
                Some(Wait::End),
                Some(Wait::Each),
                None,
                None,
                None,
            ];
            let after = (0..group)
                .filter_map(|input| Some((random.choice(waits)??, input.to_string())))
                .collect();
            submission.groups.push(Group {
                name: Some(group.to_string()),
                line_number: 0,
                spec: group,
                lines: 1,
                after,
            });
        }
        submission.number_from(TaskId::FIRST);
        let odds = random.choice([0.0, 0.05, 0.7]).unwrap();
        let doomed = (1..=submission.count())
            .filter(|_| random.f64() < odds)
            .map(TaskId)
            .collect();
        let jobs = (random.u8(..5) == 0).then(|| random.u32(1..=3));
        let limits = Limits {
            jobs,
            pools: vec![("db".to_owned(), POOL_SIZE)],
            max_fails: None,
        };
        Self {
            limits,
            doomed,
            allows_cancelling: random.bool(),
            submission,
            width,
        }
    }

    pub fn workload(&self) -> Workload {
        let mut workload = Workload::default();
        workload.append_file(self.submission.clone());
        workload
    }

    fn group_of(&self, task: TaskId) -> usize {
        ((task - TaskId::FIRST) / self.width) as usize
    }

    pub fn uses_pool(&self, task: TaskId) -> bool {
        !self.submission.specs[self.group_of(task)].pools.is_empty()
    }

    pub fn may_start(&self, task: TaskId, phase: impl Fn(TaskId) -> Phase) -> bool {
        self.submission.groups[self.group_of(task)]
            .after
            .iter()
            .all(|(wait, input)| {
                let first = input.parse::<u32>().unwrap() * self.width + 1;
                match wait {
                    Wait::Success => (first..first + self.width)
                        .map(TaskId)
                        .all(|input| phase(input) == Phase::Succeeded),
                    Wait::End => (first..first + self.width)
                        .map(TaskId)
                        .all(|input| phase(input).has_ended()),
                    Wait::Each => {
                        phase(TaskId(first) + (task - TaskId::FIRST) % self.width)
                            == Phase::Succeeded
                    }
                }
            })
    }

    /// How each task ends if they run one after another on a sound machine.
    pub fn undisturbed(&self) -> BTreeMap<TaskId, Phase> {
        let mut phases = BTreeMap::new();
        for task in (1..=self.submission.count()).map(TaskId) {
            let phase = match self.may_start(task, |input| phases[&input]) {
                false => Phase::Skipped,
                true if self.doomed.contains(&task) => Phase::Failed,
                true => Phase::Succeeded,
            };
            phases.insert(task, phase);
        }
        phases
    }
}
