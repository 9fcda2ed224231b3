//! What a takeover would decide, for `--dry-run`. It claims nothing, and writes nothing.

use super::past::{DamagedLines, Past};
use super::plan::{Occasion, Plan, Rerun};
use super::version::Tasks;
use crate::ids::{IdSet, TaskId};
use crate::ledger::{Ledger, Phase};
use crate::rundir::catalog::{Catalog, DraftLines};
use crate::rundir::layout::{RunDir, RunDirError};
use crate::task::Task;
use crate::workload::Workload;
use crate::workload::group::Submission;

/// Why a task would run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Why {
    New,
    Unfinished,
    Failed,
    Skipped,
    Cancelled,
    /// `--rerun` names it.
    Asked,
    Damaged,
    /// The edit has put its result in doubt.
    Outdated,
    /// It depends on a task that would run.
    Dependent,
}

#[derive(Default)]
pub struct Preview {
    pub kept: IdSet,
    pub new: IdSet,
    pub removed: IdSet,
    /// No task is in two of these, and none of them is empty.
    pub to_run: Vec<(Why, IdSet)>,
    workload: Workload,
    /// The lines of the task file, unless the catalog has them already.
    draft: Option<DraftLines>,
    catalog: Option<Catalog>,
}

fn tasks_in(ledger: &Ledger, tasks: &IdSet, phases: &[Phase]) -> IdSet {
    let statuses = tasks
        .iter()
        .flat_map(|range| ledger.statuses(range.clone()));
    statuses
        .filter(|(_, status)| phases.contains(&status.phase))
        .map(|(tasks, _)| tasks)
        .collect()
}

fn without(tasks: &IdSet, others: &IdSet) -> IdSet {
    tasks.iter().flat_map(|range| others.gaps(range)).collect()
}

impl Preview {
    /// For a run that does not exist yet, or starts over.
    pub fn of_new_run(task_file: Option<(Submission, DraftLines)>) -> Self {
        let mut preview = Self::default();
        if let Some((submission, draft)) = task_file {
            preview.workload.append_file(submission);
            preview.draft = Some(draft);
            preview.new = preview.workload.all_ids();
            preview.to_run.push((Why::New, preview.new.clone()));
        }
        preview.to_run.retain(|(_, tasks)| !tasks.is_empty());
        preview
    }

    pub fn of(
        run: &RunDir,
        task_file: Option<(Submission, DraftLines)>,
        rerun: &Rerun,
    ) -> Result<Self, RunDirError> {
        let mut past = Past::read(run, DamagedLines::LeaveOut)?;
        let before = past.ledger.clone();
        let tasks = Tasks::work_out(run, &mut past, task_file)?;
        let plan = Plan::new(
            &mut past,
            &tasks,
            &Occasion::Submission(rerun.clone()),
            u32::MAX,
        );

        let all = tasks.workload.all_ids();
        let kept = tasks_in(&plan.ledger, &all, &[Phase::Succeeded]);
        let new = without(&all, &past.tasks);
        let mut left = without(&all, &kept);
        let unfinished = tasks_in(
            &before,
            &left,
            &[Phase::Waiting, Phase::Running, Phase::Interrupted],
        );
        let mut to_run = Vec::new();
        for (why, candidates) in [
            (Why::New, unfinished.intersection(&new).collect()),
            (Why::Failed, tasks_in(&before, &left, &[Phase::Failed])),
            (Why::Skipped, tasks_in(&before, &left, &[Phase::Skipped])),
            (
                Why::Cancelled,
                tasks_in(&before, &left, &[Phase::Cancelled]),
            ),
            (Why::Unfinished, unfinished),
            (Why::Asked, rerun.among(&tasks.workload)),
            (
                Why::Damaged,
                past.damaged_output.union(&tasks.mismatched).collect(),
            ),
            (Why::Outdated, tasks.outdated),
            (Why::Dependent, all.clone()),
        ] {
            let found: IdSet = candidates.intersection(&left).collect();
            left = without(&left, &found);
            if !found.is_empty() {
                to_run.push((why, found));
            }
        }
        Ok(Self {
            removed: without(&past.tasks, &all),
            kept,
            new,
            to_run,
            workload: tasks.workload,
            draft: tasks.new_version.map(|version| version.draft),
            catalog: Catalog::load(run).ok(),
        })
    }

    /// A task of the file as it is now, or else of the run as it was.
    pub fn task(&mut self, id: TaskId) -> Result<Option<Task>, RunDirError> {
        if let Some(draft) = &mut self.draft
            && let Some(position) = self.workload.ids.position(id)
            && !self.workload.groups[self.workload.origin(position).group].added
        {
            return Ok(Some(draft.lines.task(&self.workload, position, 0)?.0));
        }
        match &mut self.catalog {
            Some(catalog) => catalog.task(id),
            None => Ok(None),
        }
    }
}
