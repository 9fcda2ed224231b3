//! Turns the scheduler's picks into tasks, with their commands, and sends them to the nodes.
//!
//! Commands stay in the catalog, on disk. A few blocks of them are cached here. A pick whose line is
//! not cached waits while the runtime reads its block, and all later picks wait behind it. So they
//! leave in the scheduler's order, and a node that keeps asking for more cannot starve another.
//! Where the picks' lines follow each other, as they mostly do, one read brings many blocks.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

use hqt_core::environment::Environment;
use hqt_core::ids::{NodeId, TaskId};
use hqt_core::protocol::messages::ToExecutor;
use hqt_core::ranks::Part;
use hqt_core::task::{Attempt, Batch, NodeStep, Profile, StepKey, Task};
use hqt_core::workload::Workload;
use hqt_core::workload::group::{Line, LineBlock};

use super::action::Action;
use super::status::TaskLabel;
use super::turn::Turn;
use crate::scheduler::Pick;

const CACHE_BYTES: usize = 4 << 20;
/// How far ahead in the unsent picks one read looks.
const PICKS_PER_READ: usize = 16_384;
/// What a step takes in a message beside its text.
const STEP_OVERHEAD: usize = 64;
const TASKS_PER_MESSAGE: usize = 96;
/// Well below the channel's limit.
const BYTES_PER_MESSAGE: usize = 4 << 20;

pub struct Commands {
    /// The site's bound on every task's `--max-output`.
    max_output: Option<u64>,
    cache: LineCache,
    /// Oldest first. Unless it is empty, blocks are being read, or the catalog has failed.
    unsent: VecDeque<(NodeId, VecDeque<Pick>)>,
    steps_sent: BTreeMap<NodeId, BTreeSet<StepKey>>,
    labels: BTreeMap<TaskId, TaskLabel>,
    is_loading: bool,
    /// The catalog cannot be read, so no more is asked of it.
    has_failed: bool,
}

impl Commands {
    pub fn new(max_output: Option<u64>) -> Self {
        Self {
            max_output,
            cache: LineCache::default(),
            unsent: VecDeque::new(),
            steps_sent: BTreeMap::new(),
            labels: BTreeMap::new(),
            is_loading: false,
            has_failed: false,
        }
    }

    pub fn assign(&mut self, node: NodeId, picks: Vec<Pick>, workload: &Workload, turn: &mut Turn) {
        self.unsent.push_back((node, picks.into()));
        self.send_unsent(workload, turn);
    }

    /// Takes back those of `tasks` that have not been sent to the node, and returns them.
    pub fn withdraw(&mut self, node: NodeId, tasks: &[TaskId], workload: &Workload) -> Vec<TaskId> {
        let mut withdrawn = Vec::new();
        let unwanted = BTreeSet::from_iter(tasks);
        for (_, picks) in self.unsent.iter_mut().filter(|(to, _)| *to == node) {
            picks.retain(|pick| {
                let task = workload.ids.id(pick.position);
                if unwanted.contains(&task) {
                    withdrawn.push(task);
                }
                !unwanted.contains(&task)
            });
        }
        if !withdrawn.is_empty() {
            self.unsent.retain(|(_, picks)| !picks.is_empty());
        }
        withdrawn
    }

    pub fn forget_node(&mut self, node: NodeId) {
        self.unsent.retain(|(to, _)| *to != node);
        self.steps_sent.remove(&node);
    }

    pub fn loaded(&mut self, blocks: Vec<LineBlock>, workload: &Workload, turn: &mut Turn) {
        self.is_loading = false;
        for block in blocks {
            self.cache.insert(block);
        }
        self.send_unsent(workload, turn);
    }

    pub fn load_failed(&mut self) {
        self.is_loading = false;
        self.has_failed = true;
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Whether a label that is missing may still come.
    pub fn is_loading(&self) -> bool {
        self.is_loading
    }

    /// The task's label, or `None` while its line is being read. It is kept until [`Self::keep_labels`].
    pub fn label(
        &mut self,
        task: TaskId,
        workload: &Workload,
        turn: &mut Turn,
    ) -> Option<TaskLabel> {
        if let Some(label) = self.labels.get(&task) {
            return Some(label.clone());
        }
        let origin = workload.origin_of(task)?;
        let group = &workload.groups[origin.group];
        let Some(line) = self.cache.get(origin.line) else {
            self.load(origin.line..=origin.line, turn);
            return None;
        };
        let attempt = Attempt { task, number: 0 };
        let label = TaskLabel {
            task: group.task(line, origin, attempt),
            line_number: (!group.added).then_some(line.number),
        };
        self.labels.insert(task, label.clone());
        Some(label)
    }

    /// The labels of `tasks`, as far as they can be had now. All others are forgotten.
    pub fn keep_labels(
        &mut self,
        tasks: &[TaskId],
        workload: &Workload,
        turn: &mut Turn,
    ) -> BTreeMap<TaskId, TaskLabel> {
        self.labels.retain(|task, _| tasks.contains(task));
        for &task in tasks {
            self.label(task, workload, turn);
        }
        self.labels.clone()
    }

    fn can_load(&self) -> bool {
        !self.is_loading && !self.has_failed
    }

    fn load(&mut self, lines: RangeInclusive<u32>, turn: &mut Turn) {
        if self.can_load() {
            self.is_loading = true;
            turn.act(Action::LoadCommands(lines));
        }
    }

    /// The lines of the first unsent picks, as far as those follow each other in the catalog.
    fn lines_awaited(&self, workload: &Workload) -> Option<RangeInclusive<u32>> {
        let picks = self.unsent.iter().flat_map(|(_, picks)| picks);
        let mut lines = picks.map(|pick| workload.origin(pick.position).line);
        let first = lines.next()?;
        let mut last = first;
        for line in lines.take(PICKS_PER_READ) {
            let follows = line == last || line == last + 1;
            if !follows || self.cache.get(line).is_some() {
                break;
            }
            last = line;
        }
        Some(first..=last)
    }

    /// Sends those of `steps` that the node lacks. It has all that come after one which it has.
    fn send_steps(&mut self, node: NodeId, steps: impl Iterator<Item = NodeStep>, turn: &mut Turn) {
        let mut new = Vec::new();
        let mut bytes = 0;
        for step in steps {
            let is_new = self.steps_sent.entry(node).or_default().insert(step.key);
            if !is_new {
                break;
            }
            bytes += step.setup.text.len() + STEP_OVERHEAD;
            new.push(step);
            if bytes >= BYTES_PER_MESSAGE {
                turn.send(node, ToExecutor::Steps(std::mem::take(&mut new)));
                bytes = 0;
            }
        }
        if !new.is_empty() {
            turn.send(node, ToExecutor::Steps(new));
        }
    }

    fn send_unsent(&mut self, workload: &Workload, turn: &mut Turn) {
        while let Some((node, mut picks)) = self.unsent.pop_front() {
            self.send_to(node, &mut picks, workload, turn);
            if !picks.is_empty() {
                self.unsent.push_front((node, picks));
                break;
            }
        }
        if self.can_load()
            && let Some(lines) = self.lines_awaited(workload)
        {
            self.load(lines, turn);
        }
    }

    /// Sends `picks` and removes them, up to the first whose line is not at hand.
    fn send_to(
        &mut self,
        node: NodeId,
        picks: &mut VecDeque<Pick>,
        workload: &Workload,
        turn: &mut Turn,
    ) {
        let mut message = RunMessage::new(self.max_output);
        while let Some(pick) = picks.front() {
            let origin = workload.origin(pick.position);
            let Some(line) = self.cache.get(origin.line) else {
                break;
            };
            let attempt = Attempt {
                task: workload.ids.id(pick.position),
                number: pick.attempt,
            };
            let group = &workload.groups[origin.group];
            let task = group.task(line, origin, attempt);
            let steps = group.prelude.node_steps_above(line.number);
            self.send_steps(node, steps, turn);
            let mut profile = group.spec.profile_of(&task, pick.need);
            if let Some(part) = &pick.part {
                Arc::make_mut(&mut profile).part = Some(Part::clone(part));
            }
            message.push(task, pick, profile);
            picks.pop_front();
            if message.is_full() {
                message.send(node, turn);
            }
        }
        message.send(node, turn);
    }
}

/// The batches of one `Run` message, while it is put together.
struct RunMessage {
    max_output: Option<u64>,
    batches: Vec<Batch>,
    /// That of the last batch, before the site's bound is applied.
    last_profile: Option<Arc<Profile>>,
    tasks: usize,
    bytes: usize,
}

impl RunMessage {
    fn new(max_output: Option<u64>) -> Self {
        Self {
            max_output,
            batches: Vec::new(),
            last_profile: None,
            tasks: 0,
            bytes: 0,
        }
    }

    fn push(&mut self, task: Task, pick: &Pick, profile: Arc<Profile>) {
        self.tasks += 1;
        self.bytes += task.command.text_size() + task.script.as_ref().map_or(0, |it| it.len());
        for (name, value) in &task.variables {
            self.bytes += name.len() + value.len();
        }
        for step in &task.own_steps {
            self.bytes += step.text.len();
        }
        if let Some(batch) = self.batches.last_mut()
            && self
                .last_profile
                .as_ref()
                .is_some_and(|last| Arc::ptr_eq(last, &profile))
            && batch.awaited == pick.awaited
            && batch.released == pick.released
        {
            batch.tasks.push(task);
            return;
        }

        let environment = profile.environment.iter().flat_map(Environment::iter);
        let node_setup = profile.node_setup.iter().map(|setup| &setup.text);
        for text in environment
            .chain(node_setup)
            .chain(&profile.setup)
            .chain(&profile.node_teardown)
        {
            self.bytes += text.len();
        }
        self.batches.push(Batch {
            profile: with_output_capped(&profile, self.max_output),
            awaited: pick.awaited,
            released: pick.released,
            tasks: vec![task],
        });
        self.last_profile = Some(profile);
    }

    fn is_full(&self) -> bool {
        self.tasks >= TASKS_PER_MESSAGE || self.bytes >= BYTES_PER_MESSAGE
    }

    /// Sends what there is, and starts anew.
    fn send(&mut self, node: NodeId, turn: &mut Turn) {
        let full = std::mem::replace(self, Self::new(self.max_output));
        if !full.batches.is_empty() {
            turn.send(node, ToExecutor::Run(full.batches));
        }
    }
}

fn with_output_capped(profile: &Arc<Profile>, cap: Option<u64>) -> Arc<Profile> {
    match cap {
        Some(cap) if profile.max_output.is_none_or(|own| own > cap) => Arc::new(Profile {
            max_output: Some(cap),
            ..Profile::clone(profile)
        }),
        _ => Arc::clone(profile),
    }
}

/// The blocks that were read last.
#[derive(Default)]
struct LineCache {
    /// By the index of their first line.
    blocks: BTreeMap<u32, Vec<Line>>,
    /// Each block's first line and size in bytes.
    oldest_first: VecDeque<(u32, usize)>,
    bytes: usize,
}

impl LineCache {
    fn get(&self, index: u32) -> Option<&Line> {
        let (first, lines) = self.blocks.range(..=index).next_back()?;
        lines.get((index - first) as usize)
    }

    fn insert(&mut self, block: LineBlock) {
        while self.bytes > CACHE_BYTES
            && let Some((first, bytes)) = self.oldest_first.pop_front()
        {
            self.blocks.remove(&first);
            self.bytes -= bytes;
        }
        let bytes = block.memory_size();
        self.bytes += bytes;
        self.oldest_first.push_back((block.first, bytes));
        self.blocks.insert(block.first, block.lines);
    }
}
