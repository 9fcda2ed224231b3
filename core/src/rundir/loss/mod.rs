//! Finds out whether results that a run once had are missing from its files.
//!
//! A task whose result is lost looks as if it had never run, and a file that was cut looks as if its
//! writer had been killed. But the summary counts only results that have been stored. So results are
//! missing where the records add up to less than the summary; and in a finished run, they are those
//! of the tasks that seem not to have ended.
//!
//! The summary must be read before the records, which only grow while its writer owns the run. A
//! later owner may let tasks run again, so nothing is concluded if one is at work, or has changed
//! the run. One that was interrupted before that has left the summary true.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::catalog::Catalog;
use super::entry::Entry;
use super::epoch::{Observer, OwnerState, SlurmState};
use super::history::History;
use super::inventory::list_results;
use super::layout::{RunDir, RunDirError, results_file};
use super::results::reader::SpoolReader;
use super::summary::{self, State, Summary};
use super::{epoch, journal};
use crate::ids::{IdRange, IdSet, everything, size};
use crate::ledger::{Ledger, Phase};

const MAX_CLUES: usize = 3;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Loss {
    /// How many results are missing, at least.
    pub results: u32,
    /// The tasks that they are of, where that can be told.
    pub tasks: IdSet,
    /// How many tasks are missing from the catalog itself.
    pub unlisted: u32,
    pub clues: Vec<Clue>,
    /// The summary is lost, so `tasks` may as well not have run.
    pub is_in_doubt: bool,
}

/// Where the missing results may have been.
#[derive(Clone, Debug, PartialEq)]
pub enum Clue {
    SpoolGone(PathBuf),
    FileGone(PathBuf),
    /// The run has ended, and this file does not end as its writer ends it.
    FileCut(PathBuf),
}

/// Checks the statuses that a reader comes by anyway, so that nothing is read twice.
pub struct LossCheck {
    run: RunDir,
    summary: Option<Summary>,
    noted: IdSet,
    unended: IdSet,
    succeeded: u32,
    skipped: u32,
}

impl LossCheck {
    /// Call this before the catalog and the records are read.
    pub fn begin(run: &RunDir) -> Result<Self, RunDirError> {
        Ok(Self {
            run: run.clone(),
            summary: summary::try_read(run)?,
            noted: IdSet::new(),
            unended: IdSet::new(),
            succeeded: 0,
            skipped: 0,
        })
    }

    /// Notes the statuses of those of `tasks` that are among `all_tasks`, the catalog's.
    pub fn note(&mut self, ledger: &Ledger, tasks: &IdSet, all_tasks: &IdSet) {
        for range in tasks.intersection(all_tasks) {
            for (part, status) in ledger.statuses(range.clone()) {
                match status.phase {
                    Phase::Succeeded => self.succeeded += part.size(),
                    Phase::Skipped => self.skipped += part.size(),
                    phase if !phase.has_ended() => self.unended.insert(part),
                    _ => {}
                }
            }
            self.noted.insert(range);
        }
    }

    /// What is missing, if it may be missing from the tasks that were noted.
    pub fn finish(self, all_tasks: &IdSet) -> Result<Option<Loss>, RunDirError> {
        let Some(summary) = &self.summary else {
            return self.without_summary();
        };
        if is_superseded(&self.run, summary, all_tasks)? {
            return Ok(None);
        }

        let mut loss = Loss {
            unlisted: summary.tasks.total.saturating_sub(size(all_tasks)),
            ..Loss::default()
        };
        let is_finished = summary.state == State::Finished && summary.tasks.left() == 0;
        if is_finished {
            loss.results = size(&self.unended);
            loss.tasks = self.unended.clone();
        }
        if self.noted == *all_tasks {
            let shortfall = self.shortfall(summary).saturating_sub(loss.unlisted);
            loss.results = loss.results.max(shortfall);
        } else if !is_finished && !self.unended.is_empty() && may_have_loss(&self.run, summary)? {
            // These tasks may simply not have run. Only the count of all can tell.
            return Ok(Recount::of(&self.run)?.loss);
        }

        if loss.results == 0 && loss.unlisted == 0 {
            return Ok(None);
        }
        if loss.results > 0 {
            loss.clues = clues(&self.run, summary)?;
        }
        Ok(Some(loss))
    }

    /// No executor makes a results file before a summary has told it where the coordinator is.
    fn without_summary(&self) -> Result<Option<Loss>, RunDirError> {
        let is_lost = !self.unended.is_empty()
            && !list_results(&self.run, &[])?.is_empty()
            && !has_live_owner(&self.run)?
            && summary::try_read(&self.run)?.is_none();
        Ok(is_lost.then(|| Loss {
            results: size(&self.unended),
            tasks: self.unended.clone(),
            is_in_doubt: true,
            ..Loss::default()
        }))
    }

    /// By how much all of a run's records fall short of its summary.
    fn shortfall(&self, summary: &Summary) -> u32 {
        let told = summary.tasks;
        let mut shortfall = told.succeeded.saturating_sub(self.succeeded);
        // While a run goes on, a failure can be retracted, and with it the skips that it caused.
        if summary.exit_status.is_some() {
            let ended = size(&self.noted) - size(&self.unended);
            let told_ended = told.total.saturating_sub(told.left());
            shortfall = shortfall.max(told_ended.saturating_sub(ended));
            // Without the journal, a skipped task shows an earlier success.
            shortfall = shortfall.max(told.skipped.saturating_sub(self.skipped));
        }
        shortfall
    }
}

/// What all of a run's records add up to.
pub struct Recount {
    /// With the catalog's tasks admitted.
    pub ledger: Ledger,
    pub loss: Option<Loss>,
}

impl Recount {
    pub fn of(run: &RunDir) -> Result<Self, RunDirError> {
        let mut check = LossCheck::begin(run)?;
        let has_had_tasks = check
            .summary
            .as_ref()
            .is_some_and(|last| last.tasks.total > 0);
        let all_tasks = match Catalog::load(run) {
            // A new run's marker is written before its catalog.
            Err(RunDirError::Io { cause, .. })
                if cause.kind() == io::ErrorKind::NotFound && !has_had_tasks =>
            {
                IdSet::new()
            }
            catalog => catalog?.workload.all_ids(),
        };
        let mut history = History::new(run, everything());
        history.catch_up(|_| {})?;

        let mut ledger = history.ledger;
        ledger.admit(&all_tasks);
        check.note(&ledger, &all_tasks, &all_tasks);
        let loss = check.finish(&all_tasks)?;
        Ok(Self { ledger, loss })
    }
}

/// Whether a later owner may have made `summary` untrue. Call this after the records are read.
fn is_superseded(run: &RunDir, summary: &Summary, all_tasks: &IdSet) -> Result<bool, RunDirError> {
    if epoch::current(&run.path)? <= summary.epoch {
        return Ok(false);
    }
    // An edit that only adds or removes tasks needs no decision.
    if size(all_tasks) != summary.tasks.total || has_live_owner(run)? {
        return Ok(true);
    }

    let mut has_later_decision = false;
    journal::read(run, 0, |entry| {
        if let Entry::Decided(decision) = entry {
            has_later_decision |= decision.status.epoch > summary.epoch;
        }
    })?;
    let has_later_summary = summary::try_read(run)?.is_some_and(|now| now.epoch > summary.epoch);
    Ok(has_later_decision || has_later_summary)
}

/// Whether the run's last owner shows signs of life. Slurm is not asked, since a doubt only means
/// that the records are checked.
fn has_live_owner(run: &RunDir) -> Result<bool, RunDirError> {
    let mut observer = Observer::for_reader(run, |_| SlurmState::Unknown);
    let seen = observer.look()?;
    Ok(match seen.state {
        OwnerState::Silent { .. } => seen.looks_fresh,
        state => !state.is_gone(),
    })
}

/// A crash leaves no inventory, so nothing but the records can show that a file was cut after it.
fn may_have_loss(run: &RunDir, summary: &Summary) -> Result<bool, RunDirError> {
    if is_suspected(run, summary)? {
        return Ok(true);
    }
    Ok(summary.inventory.is_none() && !has_live_owner(run)?)
}

/// Whether the names and sizes of the results files give reason for a [`Recount`].
pub fn is_suspected(run: &RunDir, summary: &Summary) -> Result<bool, RunDirError> {
    // Numbers are given out from 0, and each executor begins with a file in the run directory.
    // One that failed before that leaves a gap too, which only the records can tell from a loss.
    let files = list_results(run, &[])?;
    let has_gap = files.iter().zip(0..).any(|(file, n)| file.number != n);
    let nodes = summary.nodes.iter();
    let nodes_with_results = nodes.filter(|node| node.succeeded > 0 || node.failed > 0);
    if has_gap || files.len() < nodes_with_results.count() {
        return Ok(true);
    }

    match &summary.inventory {
        Some(inventory) => Ok(inventory.retake(run)? != *inventory),
        // Version 0.1 took no inventory.
        None if summary.state.has_ended() => Ok(true),
        None => Ok(journal::spools(run)?.iter().any(|spool| is_gone(spool))),
    }
}

/// A spool that this user may not look into is not gone.
fn is_gone(spool: &Path) -> bool {
    matches!(spool.try_exists(), Ok(false))
}

fn clues(run: &RunDir, summary: &Summary) -> Result<Vec<Clue>, RunDirError> {
    let spools = journal::spools(run)?;
    let mut clues = Vec::new();
    for spool in &spools {
        if is_gone(spool) {
            clues.push(Clue::SpoolGone(spool.clone()));
        }
    }

    let files = list_results(run, &spools)?;
    let numbers: BTreeSet<u32> = files.iter().map(|file| file.number).collect();
    let highest_then = summary.inventory.as_ref().and_then(|then| then.highest);
    if let Some(highest) = numbers.last().copied().max(highest_then) {
        let gone = (0..=highest).filter(|number| !numbers.contains(number));
        for number in gone.take(MAX_CLUES) {
            clues.push(Clue::FileGone(results_file(&run.path, number)));
        }
    }

    for file in files {
        if clues.len() < MAX_CLUES && summary.state.has_ended() && !is_closed(run, &file.path) {
            clues.push(Clue::FileCut(file.path));
        }
    }
    clues.truncate(MAX_CLUES);
    Ok(clues)
}

fn is_closed(run: &RunDir, file: &Path) -> bool {
    let index = SpoolReader::open(file, run.id).and_then(|mut reader| reader.index());
    index.is_ok_and(|index| index.is_some())
}
