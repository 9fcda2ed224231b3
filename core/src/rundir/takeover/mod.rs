//! Takes a run over, and brings it up to date with its task file.
//!
//! 1. Claim the next epoch.
//! 2. Make the fallback spools. `--fresh` sets the old run aside only after that.
//! 3. If the last owner went without a last word, shut it out of the files ([`fence`]).
//! 4. Read the run ([`past`]), match the task file to it ([`version`]), and decide which tasks wait
//!    again ([`plan`]). None of this writes.
//! 5. Write: the marker of a run of format 1, then the journal, then the catalog ([`store`]).
//!
//! A takeover that fails leaves the tasks and their results as they were. So does one that succeeds
//! and whose start is then refused, by way of [`Owned::rollback`] and [`Owned::replaced`].

mod fence;
mod past;
mod provisional;
mod relocation;

mod version;

mod plan;

mod preview;
mod store;

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use self::past::{DamagedLines, Past};
pub use self::plan::{Changes, Rerun};
use self::plan::{Occasion, Plan};
pub use self::preview::{Preview, Why};
use self::provisional::ProvisionalClaim;
pub use self::relocation::Relocation;
use self::store::Writers;
use self::version::Tasks;
use super::catalog::{CatalogWriter, DraftLines, Lines};
use super::entry::{Entry, Invocation};
use super::epoch::{self, Claim, Claimant, JobCheck};
use super::error::RunDirError;
use super::file_numbers::FileNumbers;
use super::history;
use super::journal::{self, Journal};
use super::layout::{self, RunDir};
use super::owned_file::Ownership;
use super::replaced::{self, Replaced};
use super::rollback::Rollback;
use super::summary::{self, Summary, SummaryWriter};
use crate::format::Format;
use crate::ids::TaskId;
use crate::ledger::Ledger;
use crate::ledger::causes::Causes;
use crate::ledger::decision::Setbacks;
use crate::paths::{path, path_bytes};
use crate::task::ValueKey;
use crate::workload::Workload;
use crate::workload::group::Submission;

pub struct Takeover<'a> {
    pub folder: &'a Path,
    pub claimant: Claimant,
    pub has_job: JobCheck,
    /// The task file as it is now. Without it, the run goes on with the tasks that it has.
    pub tasks: Option<(Submission, DraftLines)>,
    pub fresh: bool,
    pub rerun: Rerun,
    pub spools: &'a [bstr::BString],
    /// What the user has typed. Its `run` is filled in here.
    pub invocation: Option<Invocation>,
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
    /// What the steps that run once for the whole run have set.
    pub values: BTreeMap<ValueKey, bstr::BString>,
    pub file_numbers: FileNumbers,
    /// Undoes the takeover when it is dropped, unless it has been disarmed.
    pub rollback: Rollback,
    /// The task file as the user named it, or nothing if the run has none.
    pub source: String,
    pub ledger: Ledger,
    pub causes: Causes,
    pub journal: Journal,
    pub summary: SummaryWriter,
    /// The last owner's last summary.
    pub previous: Option<Summary>,
    /// The run directory, and then this run's folder in each fallback spool.
    pub spools: Vec<PathBuf>,
    /// How the tasks differ from those of the last time, if there was one.
    pub changes: Option<Changes>,
    /// The run that was here before `--fresh`. It comes last, to be dropped after the new run's files.
    pub replaced: Option<Replaced>,
}

impl Owned {
    /// From now on the takeover stands.
    pub fn accept(&mut self) {
        self.rollback.disarm();
        if let Some(replaced) = self.replaced.take() {
            replaced.accept();
        }
    }
}

/// A run that exists, and that nobody else can write to any more.
struct Secured {
    ownership: Ownership,
    previous: Option<Summary>,
    fallback_spools: Vec<PathBuf>,
    replaced: Option<Replaced>,
}

impl Takeover<'_> {
    pub fn perform(self) -> Result<Owned, RunDirError> {
        let is_new_folder = !self.folder.exists();
        let folder = layout::create_dir(self.folder)?;
        // A folder of the user's own is refused by the name that it was given.
        RunDir::within(self.folder)?;
        let seen_epoch = epoch::current(&folder)?;
        let claim = epoch::claim(&folder, self.claimant, self.has_job)?;

        let mut provisional = ProvisionalClaim::new(&claim);
        if is_new_folder {
            provisional.add_folder(folder.clone());
        }
        replaced::discard(&folder);
        // The folder may have changed while the claim waited.
        let starts_over = self.fresh && self.is_submission(&claim);
        let secured = match RunDir::within(&folder)? {
            Some(run) if !starts_over => {
                self.secure_existing(&run, seen_epoch, &claim, &mut provisional)?
            }
            old => self.start_new(folder, old, &claim, &mut provisional)?,
        };
        let owned = self.bring_up_to_date(secured, claim)?;
        provisional.confirm();
        Ok(owned)
    }

    /// What a user asked for was done the first time. A requeue must not do it again.
    fn is_submission(&self, claim: &Claim) -> bool {
        self.claimant == Claimant::Anyone && !claim.is_requeue
    }

    /// Steps 2 and 3, for a run that goes on.
    fn secure_existing(
        &self,
        run: &RunDir,
        seen_epoch: u32,
        claim: &Claim,
        provisional: &mut ProvisionalClaim,
    ) -> Result<Secured, RunDirError> {
        let ownership = ownership(run, claim);
        let previous = summary::read(run);
        let fallback_spools = self.make_spools(run, &journal::spools(run)?, provisional)?;

        if fence::is_needed(previous.as_ref(), seen_epoch, claim.epoch) {
            past::check_not_too_new(run)?;
            provisional.confirm();
            fence::replace_files(&ownership, claim.epoch)?;
        }
        let previous = previous.map(|last| claim.inherit(last));
        Ok(Secured {
            ownership,
            previous,
            fallback_spools,
            replaced: None,
        })
    }

    /// Step 2, for a new run, which may take the place of an `old` one.
    fn start_new(
        &self,
        folder: PathBuf,
        old: Option<RunDir>,
        claim: &Claim,
        provisional: &mut ProvisionalClaim,
    ) -> Result<Secured, RunDirError> {
        let run = RunDir::with_new_id(folder)?;
        let ownership = ownership(&run, claim);
        let fallback_spools = self.make_spools(&run, &[], provisional)?;

        let mut replaced = None;
        if let Some(old) = old {
            past::check_not_too_new(&old)?;
            let size_of_lines = self.tasks.as_ref().map_or(0, |(_, draft)| draft.size);
            let has_room = replaced::has_room_beside(&old, size_of_lines)?;
            ownership.check()?;
            if has_room {
                replaced = Some(Replaced::set_aside(old, claim)?);
            } else {
                tracing::warn!("--fresh deletes the old run at once, for lack of room for both");
                let spools = journal::spools(&old)?;
                provisional.confirm();
                old.delete(&spools)?;
            }
        }
        run.write_marker()?;
        provisional.confirm();
        Ok(Secured {
            ownership,
            previous: None,
            fallback_spools,
            replaced,
        })
    }

    fn make_spools(
        &self,
        run: &RunDir,
        known: &[PathBuf],
        provisional: &mut ProvisionalClaim,
    ) -> Result<Vec<PathBuf>, RunDirError> {
        let mut folders = Vec::new();
        for spool in self.spools {
            let folder = run.make_spool(path(spool), known)?;
            provisional.add_folder(folder.clone());
            folders.push(folder);
        }
        Ok(folders)
    }

    /// Steps 4 and 5.
    fn bring_up_to_date(self, secured: Secured, claim: Claim) -> Result<Owned, RunDirError> {
        let Secured {
            ownership,
            previous,
            fallback_spools,
            replaced,
        } = secured;
        let run = ownership.run.clone();
        let damaged_lines = match self.tasks {
            Some(_) => DamagedLines::LeaveOut,
            None => DamagedLines::Keep,
        };
        let mut past = Past::read(&run, damaged_lines)?;

        // A queued job runs the hqt that submitted it, which may know no other format.
        let is_queued = previous.as_ref().is_some_and(|last| last.parked);
        let format = if self.claimant == Claimant::Visitor && is_queued {
            past.format
        } else {
            Format::CURRENT
        };
        let occasion = if self.is_submission(&claim) {
            Occasion::Submission(self.rerun)
        } else {
            Occasion::Continuation
        };

        let mut tasks = Tasks::work_out(&run, &mut past, self.tasks)?;
        let mut plan = Plan::new(&mut past, &tasks, &occasion, claim.epoch);
        if let Some(mut invocation) = self.invocation {
            invocation.run = path_bytes(&run.path);
            // A command that finds nothing to do, as one that only prints, has not run it.
            let is_idle = plan.ledger.counts().left() == 0
                && past
                    .invocation
                    .as_ref()
                    .is_some_and(|last| last.run == invocation.run);
            if !is_idle && past.invocation.as_ref() != Some(&invocation) {
                plan.entries.push(Entry::Invoked(invocation));
            }
        }
        for spool in &fallback_spools {
            if !past.spools.contains(spool) {
                plan.entries.push(Entry::Spool(path_bytes(spool)));
            }
        }
        let causes = history::causes(&run, &plan.ledger)?;

        let mut writers = Writers::open(&ownership, format)?;
        let mut rollback = writers.rollback(&past, &plan, previous.clone(), claim.epoch)?;
        let lines = match writers.store(&past, &plan, &mut tasks) {
            Ok(lines) => lines,
            Err(error) => {
                // No summary is written, since the claim may yet be withdrawn.
                if let Err(error) = rollback.restore_files() {
                    tracing::warn!("the run could not be put back as it was: {error}");
                }
                return Err(error);
            }
        };
        tracing::debug!(epoch = claim.epoch, changes = ?plan.changes, "took the run over");

        let mut spools = vec![run.path.clone()];
        spools.extend(fallback_spools);
        Ok(Owned {
            run,
            claim,
            workload: tasks.workload,
            catalog_writer: writers.catalog,
            lines,
            setbacks: plan.setbacks,
            values: past.values,
            file_numbers: past.file_numbers,
            rollback,
            replaced,
            source: tasks.task_file,
            ledger: plan.ledger,
            causes,
            journal: writers.journal,
            summary: writers.summary,
            previous,
            spools,
            changes: plan.changes,
        })
    }
}

/// Takes the run from the owner of `epoch`, which the caller knows to have lost its node, in order
/// to write the summary alone. `None` if anyone else has claimed the run since.
pub fn take_from_lost_owner(run: &RunDir, epoch: u32) -> Result<Option<Claim>, RunDirError> {
    let Some(claim) = epoch::claim_after(&run.path, epoch)? else {
        return Ok(None);
    };
    // The next owner will read that this one has let go, and replace no file.
    fence::replace_files(&ownership(run, &claim), claim.epoch)?;
    Ok(Some(claim))
}

/// Opens the summary for the holder of `claim`. Fails if that has been superseded.
pub fn open_summary(run: &RunDir, claim: &Claim) -> Result<SummaryWriter, RunDirError> {
    SummaryWriter::open_as_owner(&ownership(run, claim))
}

fn ownership(run: &RunDir, claim: &Claim) -> Ownership {
    let claim = claim.clone();
    Ownership::new(run, move || claim.still_holds())
}
