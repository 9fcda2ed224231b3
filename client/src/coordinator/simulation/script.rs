//! The tasks of a simulated run, and what each does when it is run.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use hqt_core::ids::{IdRange, TaskId};
use hqt_core::ledger::{Ledger, Phase};
use hqt_core::ranks::Shape;
use hqt_core::size::Size;
use hqt_core::task::{Command, Profile, Resources};
use hqt_core::workload::group::{Group, Line, Spec, Submission, Wait};

/// The run's one `--pool`.
pub const LICENCE: &str = "licence";
pub const LICENCES: u32 = 2;

#[derive(Clone, Copy, Debug)]
pub struct TaskScript {
    pub length: Duration,
    /// It fails wherever it runs.
    pub is_doomed: bool,
}

#[derive(Clone, Debug, Default)]
pub struct GroupScript {
    pub tasks: Vec<TaskScript>,
    pub need: Resources,
    pub shape: Shape,
    pub time_limit: Option<Duration>,
    pub priority: i32,
    pub retries: u32,
    pub takes_licence: bool,
    pub time_request: Option<Duration>,
    /// Groups of the task file, by their number.
    pub after: Vec<(Wait, usize)>,
}

impl GroupScript {
    /// Tasks of one CPU that succeed.
    pub fn of(count: usize, length: Duration) -> Self {
        let task = TaskScript {
            length,
            is_doomed: false,
        };
        Self {
            tasks: vec![task; count],
            need: Resources {
                cpus: 1,
                ..Resources::default()
            },
            ..Self::default()
        }
    }

    pub fn doomed(mut self) -> Self {
        for task in &mut self.tasks {
            task.is_doomed = true;
        }
        self
    }

    pub fn with_ranks(mut self, ranks: u32) -> Self {
        self.shape.ranks = Some(ranks);
        self
    }

    pub fn size(&self) -> Size {
        Size {
            each: self.need,
            shape: self.shape,
        }
    }

    fn spec(&self) -> Spec {
        let mut pools = Vec::new();
        if self.takes_licence {
            pools.push((LICENCE.to_owned(), 1));
        }
        Spec {
            profile: Arc::new(Profile {
                need: self.need,
                shape: self.shape,
                time_limit: self.time_limit,
                priority: self.priority,
                ..Profile::default()
            }),
            retries: self.retries,
            time_request: self.time_request,
            pools,
            ..Spec::default()
        }
    }
}

/// Every group that has been written, in the task file or for `hqt add`. A task's command is its
/// group's number and its place in the group.
#[derive(Default)]
pub struct Script {
    groups: Vec<GroupScript>,
    /// The ids of each group that has reached the catalog.
    ids: Vec<Option<Range<TaskId>>>,
    /// The group and the place of each task of the catalog.
    places: Vec<(usize, usize)>,
}

impl Script {
    /// Returns the groups as a user would submit them, and the number of the first.
    pub fn write(&mut self, groups: Vec<GroupScript>) -> (Submission, Vec<Line>, usize) {
        let first = self.groups.len();
        let mut submission = Submission::default();
        let mut lines = Vec::new();
        for group in groups {
            let number = self.groups.len();
            let after = group
                .after
                .iter()
                .map(|&(wait, input)| (wait, format!("g{input}")));
            submission.groups.push(Group {
                // Added groups mostly have no name, and can then be stored together.
                name: (first == 0).then(|| format!("g{number}")),
                line_number: 0,
                spec: submission.specs.len() as u32,
                lines: group.tasks.len() as u32,
                after: after.collect(),
                after_tasks: Vec::new(),
            });
            submission.specs.push(group.spec());
            for place in 0..group.tasks.len() {
                lines.push(Line {
                    number: lines.len() as u32 + 1,
                    command: command(number, place),
                });
            }
            self.groups.push(group);
            self.ids.push(None);
        }
        (submission, lines, first)
    }

    /// These lines have reached the catalog, and have the next ids.
    pub fn note_stored(&mut self, lines: &[Line]) {
        for line in lines {
            let Command::Shell(text) = &line.command else {
                panic!("{line:?}");
            };
            let (group, place) = std::str::from_utf8(text).unwrap().split_once(' ').unwrap();
            let group: usize = group.parse().unwrap();
            let task = self.all_ids().end;
            self.places.push((group, place.parse().unwrap()));
            self.ids[group].get_or_insert(task..task).end = task + 1;
        }
    }

    pub fn all_ids(&self) -> Range<TaskId> {
        TaskId::FIRST..TaskId::FIRST + self.places.len() as u32
    }

    pub fn ids_of(&self, group: usize) -> Option<Range<TaskId>> {
        self.ids[group].clone()
    }

    pub fn has_doomed_tasks(&self) -> bool {
        let mut tasks = self.groups.iter().flat_map(|group| &group.tasks);
        tasks.any(|task| task.is_doomed)
    }

    fn place(&self, task: TaskId) -> (usize, usize) {
        self.places[(task - TaskId::FIRST) as usize]
    }

    pub fn group_of(&self, task: TaskId) -> &GroupScript {
        &self.groups[self.place(task).0]
    }

    pub fn task(&self, task: TaskId) -> TaskScript {
        self.group_of(task).tasks[self.place(task).1]
    }

    pub fn command_of(&self, task: TaskId) -> Command {
        let (group, place) = self.place(task);
        command(group, place)
    }

    /// Each task that `task` waits for, with what is asked of it.
    pub fn input_ids(&self, task: TaskId) -> impl Iterator<Item = (Wait, TaskId)> {
        self.group_of(task)
            .after
            .iter()
            .flat_map(move |&(wait, group)| {
                self.ids_of(group)
                    .unwrap()
                    .iter()
                    .map(move |input| (wait, input))
            })
    }

    /// The same, with each one's phase.
    pub fn inputs<'a>(
        &'a self,
        task: TaskId,
        ledger: &'a Ledger,
    ) -> impl Iterator<Item = (Wait, Phase)> {
        self.input_ids(task)
            .map(|(wait, input)| (wait, ledger.status(input).phase))
    }
}

fn command(group: usize, place: usize) -> Command {
    Command::Shell(format!("{group} {place}").into())
}
