//! Takes a run over, and brings it up to date with its task file.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::carryover::Carryover;
use super::catalog::{Catalog, CatalogWriter, DraftLines, Lines};
use super::epoch::{self, Claim, Claimant, JobCheck};
use super::file_numbers::FileNumbers;
use super::history::{self, Audit};
use super::journal::{self, Entry, Journal};
use super::layout::{self, RunDir, RunDirError};
use super::rollback::Rollback;
use super::summary::{self, Summary, SummaryWriter};
use crate::ids::{IdRange, IdSet, TaskId, size};
use crate::ledger::causes::Causes;
use crate::ledger::decision::Setbacks;
use crate::ledger::reopen::Reopening;
use crate::ledger::{Ledger, Phase};
use crate::paths::path_bytes;
use crate::workload::group::Submission;
use crate::workload::identity::{Version, recognise};
use crate::workload::{Workload, edits};

/// Which succeeded tasks are to run again.
#[derive(Clone, Debug, Default)]
pub struct Rerun {
    pub ids: IdSet,
    pub groups: Vec<String>,
}

pub struct Takeover<'a> {
    pub folder: &'a Path,
    pub claimant: Claimant,
    pub has_job: JobCheck,
    /// The task file as it is now. Without it, the run goes on with the tasks that it has.
    pub tasks: Option<(Submission, DraftLines)>,
    pub fresh: bool,
    pub rerun: Rerun,
    pub spools: &'a [bstr::BString],
}

/// A run that this process owns.
pub struct Owned {
    pub run: RunDir,
    pub claim: Claim,
    pub workload: Workload,
    pub catalog_writer: CatalogWriter,
    pub lines: Lines,
    /// Of the tasks that have not ended, since a user last started or continued the run.
    pub setbacks: HashMap<TaskId, Setbacks>,
    pub file_numbers: FileNumbers,
    pub rollback: Rollback,
    pub source: String,
    pub ledger: Ledger,
    pub causes: Causes,
    pub journal: Journal,
    pub summary: SummaryWriter,
    /// The last owner's last word.
    pub previous: Option<Summary>,
    /// The run directory, and then this run's folder in each fallback spool.
    pub spools: Vec<PathBuf>,
    /// The executors' files that may be written again, and the first unused number.
    pub free_files: (Vec<u32>, u32),
    /// How the tasks differ from those of the last time, if there was one.
    pub changes: Option<Changes>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Changes {
    pub kept: u32,
    pub new: u32,
    pub removed: u32,
    pub damaged: u32,
    /// A part of the catalog could not be read.
    pub has_lost_tasks: bool,
}

impl Takeover<'_> {
    pub fn perform(self) -> Result<Owned, RunDirError> {
        let (path, existing) = layout::create_dir(self.folder)?;
        let claim = epoch::claim(&path, existing.as_ref(), self.claimant, self.has_job)?;
        // What a submission asked for was done then. A requeue must not do it again.
        let is_submission = self.claimant == Claimant::Anyone && !claim.is_requeue;
        let run = match layout::create_dir(&path)?.1 {
            Some(run) if self.fresh && is_submission => run
                .clone()
                .delete(&journal::spools(&run)?)
                .and_then(|()| RunDir::create(path))?,
            Some(run) => run,
            None => RunDir::create(path)?,
        };
        let previous = summary::read(&run);
        let summary = SummaryWriter::open(&run)?;

        CatalogWriter::ensure(&run)?;
        let has_lost_tasks = self.tasks.is_some() && Catalog::strike_damaged(&run)?;
        let mut catalog = Catalog::load(&run)?;
        let before = catalog.workload.all_ids();
        let mut retired = Vec::new();
        let (history, mut damaged) = Audit::replay(&run, |task, fingerprint| {
            retired.extend((!before.contains(&task)).then_some((fingerprint, task)))
        })?;
        let had_tasks = !before.is_empty() || history.ledger.next_id() > TaskId::FIRST;
        let intact = before
            .iter()
            .flat_map(|tasks| history.ledger.statuses(tasks.clone()));
        let intact: u32 = intact
            .filter(|(_, status)| status.phase == Phase::Succeeded)
            .map(|(tasks, _)| tasks.size())
            .sum();
        let missing = previous.as_ref().map_or(0, |previous| {
            previous.tasks.succeeded.saturating_sub(intact)
        });
        let counts_before = had_tasks.then(|| {
            let mut ledger = history.ledger.clone();
            ledger.admit(&before);
            ledger.counts().with_running(0)
        });
        let mut journal = Journal::open(&run)?;
        let rollback = Rollback::to_present(&run, counts_before)?;
        let mut outdated = IdSet::new();
        if let Some(tasks) = self.tasks {
            let had_version = catalog.source.is_some();
            let (members, next_id) = (edits::members(&catalog.workload), history.ledger.next_id());
            catalog = update(&run, catalog, tasks, retired, next_id, &mut damaged)?;
            if had_version {
                outdated = edits::outdated(&catalog.workload, &before, &members, next_id);
            }
        }
        let free_files = history.free_files();
        let (now, mut ledger) = (catalog.workload.all_ids(), history.ledger);
        ledger.admit(&now);
        let named = self
            .rerun
            .groups
            .iter()
            .filter_map(|name| catalog.workload.named(name));
        let rerun = named
            .flat_map(|group| catalog.workload.ids_of(group))
            .chain(self.rerun.ids)
            .filter(|_| is_submission)
            .chain(outdated)
            .collect();
        let reopening = Reopening {
            epoch: claim.epoch,
            keeps_failures: !is_submission,
            damaged: &damaged,
            rerun: &rerun,
        };
        let mut entries = Vec::new();
        let mut carryover = Carryover::default();
        journal::read(&run, 0, |entry| carryover.note(&entry))?;
        if is_submission && !carryover.is_empty() {
            entries.push(Entry::Resubmitted);
            carryover = Carryover::default();
        }
        let mut decisions = carryover.finish_cancelling(&mut ledger, claim.epoch);
        decisions.extend(reopening.apply(&catalog.workload, &mut ledger));
        entries.extend(decisions.into_iter().map(Entry::Decided));

        let fallbacks = self
            .spools
            .iter()
            .map(|spool| run.make_spool(crate::paths::path(spool)))
            .collect::<Result<Vec<_>, _>>()?;
        entries.extend(
            fallbacks
                .iter()
                .filter(|spool| !history.spools.contains(spool))
                .map(|spool| Entry::Spool(path_bytes(spool))),
        );
        journal.append(&entries)?;

        let common = size(&now.intersection(&before).collect());
        let changes = Changes {
            kept: ledger.counts().succeeded,
            new: size(&now) - common,
            removed: size(&before) - common,
            damaged: size(&damaged) + if has_lost_tasks { 0 } else { missing },
            has_lost_tasks,
        };
        let source = catalog
            .source
            .clone()
            .map(|(name, _)| name)
            .unwrap_or_default();
        let (workload, catalog_writer) = catalog.into_parts();
        Ok(Owned {
            lines: catalog_writer.reader()?,
            setbacks: carryover.setbacks(&ledger),
            file_numbers: FileNumbers::new(free_files.0.clone(), free_files.1),
            rollback,
            causes: history::causes(&run, &ledger)?,
            spools: [vec![run.path.clone()], fallbacks].concat(),
            changes: had_tasks.then_some(changes),
            run,
            claim,
            workload,
            catalog_writer,
            source,
            ledger,
            journal,
            summary,
            previous,
            free_files,
        })
    }
}

/// Stores the task file's new version, if it is one, and returns the catalog with it.
fn update(
    run: &RunDir,
    mut catalog: Catalog,
    (mut submission, mut draft): (Submission, DraftLines),
    retired: Vec<(u64, TaskId)>,
    next_id: TaskId,
    damaged: &mut IdSet,
) -> Result<Catalog, RunDirError> {
    if catalog
        .source
        .as_ref()
        .is_some_and(|(_, digest)| *digest == draft.digest_with(&submission))
    {
        return Ok(catalog);
    }
    submission.number_from(TaskId::FIRST);
    if next_id > TaskId::FIRST || catalog.workload.count() > 0 {
        let mut new = Workload::default();
        new.append(submission.clone(), false);
        if catalog.source.is_none() {
            // If there was an earlier version, it is lost. So a result counts only if it is of the task
            // that now has its id.
            submission.number_around(&catalog.workload.all_ids());
            new = Workload::default();
            new.append(submission.clone(), false);
            for (fingerprint, task) in retired {
                if let Some(position) = new.ids.position(task)
                    && draft.lines.task(&new, position, 0)?.0.fingerprint != fingerprint
                {
                    damaged.insert(task.alone());
                }
            }
        } else {
            let next_id = next_id.max(catalog.workload.ids.next_id());
            catalog.workload.groups.retain(|group| !group.added);
            let (old_hashes, new_hashes) = (
                catalog.lines.line_hashes(&catalog.workload)?,
                draft.lines.line_hashes(&new)?,
            );
            let (old, new) = (
                Version {
                    workload: &catalog.workload,
                    line_hashes: &old_hashes,
                },
                Version {
                    workload: &new,
                    line_hashes: &new_hashes,
                },
            );
            submission.ids = recognise(&old, &new, retired, next_id);
        }
    }
    catalog
        .into_parts()
        .1
        .store(&submission, &mut draft, false)?;
    Catalog::load(run)
}
