//! Works out what the task file, as it is now, makes of the run's tasks. Nothing is written.

use super::past::Past;
use super::relocation::Relocation;
use crate::ids::{IdSet, TaskId};
use crate::rundir::catalog::{Catalog, DraftLines, EncodedSubmission, StoredLines};
use crate::rundir::layout::{CATALOG, Doing, RunDir, RunDirError};
use crate::workload::Workload;
use crate::workload::edits::Before;
use crate::workload::group::Submission;
use crate::workload::identity::{Retired, Version, recognise};

/// The tasks that the run has from now on.
#[derive(Default)]
pub struct Tasks {
    pub workload: Workload,
    pub task_file: String,
    /// Its lines come first.
    pub new_version: Option<NewVersion>,
    /// The other lines, which are in the catalog already.
    pub stored_lines: StoredLines,
    /// Tasks whose results the edit puts in doubt.
    pub outdated: IdSet,
    /// Tasks whose id has the result of some other task.
    pub mismatched: IdSet,
}

/// A version of the task file that has yet to be stored.
pub struct NewVersion {
    pub submission: EncodedSubmission,
    pub draft: DraftLines,
}

impl Tasks {
    /// Takes the catalog out of `past`. Without a `task_file`, the run keeps the tasks that it has.
    pub fn work_out(
        run: &RunDir,
        past: &mut Past,
        task_file: Option<(Submission, DraftLines)>,
    ) -> Result<Self, RunDirError> {
        let mut catalog = past.catalog.take();
        if let Some((submission, mut draft)) = task_file {
            let is_unchanged = match &mut catalog {
                Some(catalog) => catalog.has_version(&submission, &mut draft)?,
                None => false,
            };
            if !is_unchanged {
                return Self::with_new_version(run, past, catalog, submission, draft);
            }
        }
        let Some(catalog) = catalog else {
            return Ok(Self::default());
        };
        Ok(Self {
            stored_lines: catalog.lines.stored(),
            task_file: catalog.task_file.unwrap_or_default(),
            workload: catalog.workload,
            ..Self::default()
        })
    }

    fn with_new_version(
        run: &RunDir,
        past: &mut Past,
        mut catalog: Option<Catalog>,
        mut submission: Submission,
        mut draft: DraftLines,
    ) -> Result<Self, RunDirError> {
        let mut tasks = Self {
            task_file: submission.source.to_string(),
            ..Self::default()
        };
        let mut before = None;
        match &mut catalog {
            Some(catalog) if catalog.task_file.is_some() => {
                let last = past.invocation.as_ref();
                if let Some(moved) = Relocation::of(run, last, &catalog.workload, &submission) {
                    moved.apply(&mut catalog.workload);
                }
                // What has run in another folder meanwhile casts no doubt on the results of this one.
                let earlier = match submission.first_folder() {
                    Some(folder) if catalog.workload.first_folder() != Some(folder) => {
                        catalog.earlier_version_in(folder)
                    }
                    _ => None,
                };
                before = Some(Before::new(
                    earlier.as_ref().unwrap_or(&catalog.workload),
                    past.ledger.next_id(),
                ));
                keep_ids(&mut submission, &mut draft, catalog, past)?;
            }
            _ => submission.number_around(&past.tasks),
        }

        let encoded = EncodedSubmission::new(&submission).doing("write", &run.file(CATALOG))?;
        tasks.workload.append_file(submission);
        if before.is_none() {
            tasks.mismatched = mismatched(&tasks.workload, &mut draft, &past.retired)?;
        }
        if let Some(catalog) = &mut catalog {
            tasks.stored_lines = catalog.append_additions_to(&mut tasks.workload)?;
        }
        if let Some(before) = before {
            tasks.outdated = before.outdated_in(&tasks.workload);
        }
        tasks.new_version = Some(NewVersion {
            submission: encoded,
            draft,
        });
        Ok(tasks)
    }
}

/// Gives each task of `submission` the id that it had, or else one that no task has ever had.
fn keep_ids(
    submission: &mut Submission,
    draft: &mut DraftLines,
    catalog: &mut Catalog,
    past: &mut Past,
) -> Result<(), RunDirError> {
    let next_id = past.ledger.next_id().max(catalog.workload.ids.next_id());
    let mut old = std::mem::take(&mut catalog.workload);
    old.groups.retain(|group| !group.added);
    submission.number_from(TaskId::FIRST);
    let mut new = Workload::default();
    new.append_file(submission.clone());

    let old = Version {
        workload: &old,
        line_hashes: &catalog.lines.line_hashes(&old)?,
    };
    let new = Version {
        workload: &new,
        line_hashes: &draft.lines.line_hashes(&new)?,
    };
    (submission.ids, submission.weaves) =
        recognise(&old, &new, std::mem::take(&mut past.retired), next_id);
    Ok(())
}

/// When the catalog has lost the last version, tasks are simply numbered in order. A result then
/// counts only if it has the fingerprint of the task that has its id now.
fn mismatched(
    workload: &Workload,
    draft: &mut DraftLines,
    results: &[Retired],
) -> Result<IdSet, RunDirError> {
    let mut mismatched = IdSet::new();
    for &Retired { fingerprint, id } in results {
        if let Some(position) = workload.ids.position(id) {
            let (task, _) = draft.lines.task(workload, position, 0)?;
            if task.fingerprint != fingerprint {
                mismatched.insert(id.alone());
            }
        }
    }
    Ok(mismatched)
}
