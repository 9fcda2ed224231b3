//! The reads and writes that a coordinator asks for one at a time. Each may block for ever.

use std::collections::BTreeSet;
use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use hqt_core::ids::{NodeId, RunId, TaskId};
use hqt_core::protocol::messages::Report;
use hqt_core::rundir::catalog::{CatalogWriter, Lines};
use hqt_core::rundir::layout::results_file;
use hqt_core::rundir::results::reader::SpoolReader;
use hqt_core::rundir::results::record::Record;
use hqt_core::task::Attempt;
use hqt_core::workload::group::{Line, Submission};
use hqt_executor::quota::trial;
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use parking_lot::Mutex;

use super::sync_pace::SyncPace;
use crate::coordinator::input::{ErrorText, Input, TrialResult};

pub struct DiskCalls {
    pub run: RunId,
    pub epoch: u32,
    pub spools: Vec<PathBuf>,
    /// Apart from the writer, so that a slow sync does not keep commands from being read.
    pub lines: Mutex<Lines>,
    pub catalog_writer: Mutex<CatalogWriter>,
    pub catalog_pace: Mutex<SyncPace>,
}

impl DiskCalls {
    pub fn load_commands(&self, lines: RangeInclusive<u32>) -> Input {
        let blocks = self.lines.lock().blocks_with(lines);
        Input::CommandsLoaded(blocks.map_err(ErrorText::of))
    }

    pub fn commit(&self, additions: &[(Submission, Vec<Line>)]) -> Input {
        self.catalog_pace.lock().wait();
        let stored = self.catalog_writer.lock().add(additions);
        let readable = stored.map(|stored| self.lines.lock().append(stored));
        Input::Committed(readable.map_err(ErrorText::of))
    }

    pub fn try_write(folder: &Path, bytes: usize) -> Input {
        let access = access(folder, AccessFlags::W_OK | AccessFlags::X_OK);
        if let Err(Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES | Errno::EROFS) = access {
            return Input::WriteTried(TrialResult::OutOfReach);
        }
        match trial::try_write(folder, bytes) {
            Ok(()) => Input::WriteTried(TrialResult::Succeeded),
            Err(blockage) => {
                tracing::debug!(?blockage, "a trial write has failed");
                Input::WriteTried(TrialResult::Failed)
            }
        }
    }

    /// The results of `attempts` in the files of the executor with the number `file`.
    pub fn salvage(&self, node: NodeId, file: u32, attempts: &[Attempt]) -> Input {
        let wanted = attempts.iter().map(|it| (it.task, it.number)).collect();
        let mut reports = Vec::new();
        for spool in &self.spools {
            let path = results_file(spool, file);
            // A task whose result cannot be read just runs again.
            if let Err(error) = self.search(&path, &wanted, &mut reports) {
                tracing::debug!(%error, path = %path.display(), "cannot salvage results");
            }
        }
        Input::Salvaged(node, reports)
    }

    fn search(
        &self,
        path: &Path,
        wanted: &BTreeSet<(TaskId, u32)>,
        reports: &mut Vec<Report>,
    ) -> io::Result<()> {
        let mut reader = SpoolReader::open(path, self.run)?;
        let size = reader.size()?;
        reader.pages(0..size, |page, _| {
            if page.epoch != self.epoch {
                return;
            }
            for record in page.records {
                if let Record::Ended(end) = record
                    && wanted.contains(&(end.start.attempt.task, end.start.attempt.number))
                {
                    reports.push(Report::from(end));
                }
            }
        })?;
        Ok(())
    }
}
