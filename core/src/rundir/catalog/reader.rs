//! Reads what a catalog holds now: the last version of the task file, and all that was added.

use std::io;
use std::path::{Path, PathBuf};

use bstr::BString;

use super::draft::DraftLines;
use super::environments::EnvironmentReader;
use super::lines::{Lines, StoredLines};
use super::record::{self, Record};
use crate::ids::TaskId;
use crate::rundir::frame_file::FrameFile;
use crate::rundir::layout::{CATALOG, Doing, RunDir, RunDirError};
use crate::task::Task;
use crate::workload::Workload;
use crate::workload::group::Submission;
use crate::workload::sharing::restore_environment;

const EARLIER_VERSIONS: usize = 16;

pub struct Catalog {
    pub workload: Workload,
    pub lines: Lines,
    /// The task file as the user named it, if the run has one.
    pub task_file: Option<String>,
    path: PathBuf,
    environments: EnvironmentReader,
    version: Option<Record>,
    /// The last few that it has replaced, oldest first.
    earlier_versions: Vec<Record>,
    additions: Vec<Record>,
    damaged_records: Vec<u64>,
}

impl Catalog {
    /// Reads the groups; lines are read as they are needed. A submission whose groups are damaged
    /// is left out.
    pub fn load(run: &RunDir) -> Result<Self, RunDirError> {
        let path = run.file(CATALOG);
        let mut file = FrameFile::open(&path, run.id).doing("open", &path)?;
        let records = record::read_all(&mut file).doing("read", &path)?;
        Self::of_records(file, path, records)
    }

    /// As [`load`](Self::load), but also leaves out each submission of which a line is damaged.
    pub(in crate::rundir) fn load_verified(run: &RunDir) -> Result<Self, RunDirError> {
        let path = run.file(CATALOG);
        let mut file = FrameFile::open(&path, run.id).doing("open", &path)?;
        let mut whole = Vec::new();
        let mut damaged = Vec::new();
        for record in record::read_all(&mut file).doing("read", &path)? {
            if is_whole(&mut file, &record).doing("check", &path)? {
                whole.push(record);
            } else {
                damaged.push(record.offset);
            }
        }
        let mut catalog = Self::of_records(file, path, whole)?;
        catalog.damaged_records = damaged;
        Ok(catalog)
    }

    /// `None` if the task is not in the run now.
    pub fn task(&mut self, id: TaskId) -> Result<Option<Task>, RunDirError> {
        let Some(position) = self.workload.ids.position(id) else {
            return Ok(None);
        };
        Ok(Some(self.lines.task(&self.workload, position, 0)?.0))
    }

    /// The offsets of the records that [`load_verified`](Self::load_verified) has left out.
    pub(in crate::rundir) fn damaged_records(&self) -> &[u64] {
        &self.damaged_records
    }

    fn of_records(
        file: FrameFile,
        path: PathBuf,
        records: Vec<Record>,
    ) -> Result<Self, RunDirError> {
        let mut catalog = Self {
            workload: Workload::default(),
            lines: Lines::new(file, path.clone()),
            task_file: None,
            path,
            environments: EnvironmentReader::default(),
            version: None,
            earlier_versions: Vec::new(),
            additions: Vec::new(),
            damaged_records: Vec::new(),
        };
        let (additions, mut versions): (Vec<Record>, Vec<Record>) =
            records.into_iter().partition(|record| record.added);
        for record in versions.pop().into_iter().chain(additions) {
            match catalog.read_submission(&record) {
                Ok(submission) => catalog.append(submission, record),
                Err(RunDirError::Damaged(_)) => {
                    tracing::debug!(offset = record.offset, "a damaged submission is left out");
                }
                Err(error) => return Err(error),
            }
        }
        catalog.earlier_versions =
            versions.split_off(versions.len().saturating_sub(EARLIER_VERSIONS));
        Ok(catalog)
    }

    /// The last of the earlier versions of the task file whose tasks ran in `folder`.
    pub fn earlier_version_in(&mut self, folder: &BString) -> Option<Workload> {
        let records = self.earlier_versions.clone();
        let mut submissions = records
            .iter()
            .rev()
            .filter_map(|it| self.read_submission(it).ok());
        let mut workload = Workload::default();
        workload.append_file(submissions.find(|it| it.first_folder() == Some(folder))?);
        Some(workload)
    }

    fn append(&mut self, submission: Submission, record: Record) {
        self.lines.append(StoredLines(record.blocks.clone()));
        if record.added {
            self.workload.append_added(submission);
            self.additions.push(record);
        } else {
            self.task_file = Some(submission.source.to_string());
            self.workload.append_file(submission);
            self.version = Some(record);
        }
    }

    /// Whether the last version of the task file has exactly these options, groups and lines.
    pub(in crate::rundir) fn has_version(
        &mut self,
        submission: &Submission,
        draft: &mut DraftLines,
    ) -> Result<bool, RunDirError> {
        let Some(version) = self.version.clone() else {
            return Ok(false);
        };
        let stored_blocks = version.blocks.iter().filter(|block| block.lines > 0);
        let draft_blocks = draft.lines.stored().0;
        if stored_blocks.clone().count() != draft_blocks.len() {
            return Ok(false);
        }
        for (stored, drafted) in stored_blocks.zip(draft_blocks) {
            let stored = self.lines.payload(stored.offset)?;
            if !stored.has_contents_of(&draft.lines.payload(drafted.offset)?) {
                return Ok(false);
            }
        }
        let stored = self.read_submission(&version)?;
        Ok(stored.specs == submission.specs
            && stored.groups == submission.groups
            && stored.prelude == submission.prelude)
    }

    /// Puts the added tasks after those of `workload`, and returns where their lines are.
    pub(in crate::rundir) fn append_additions_to(
        &mut self,
        workload: &mut Workload,
    ) -> Result<StoredLines, RunDirError> {
        let mut stored = StoredLines::default();
        for record in self.additions.clone() {
            workload.append_added(self.read_submission(&record)?);
            stored.0.extend(&record.blocks);
        }
        Ok(stored)
    }

    fn read_submission(&mut self, record: &Record) -> Result<Submission, RunDirError> {
        let mut submission = read_stretches(&mut self.lines, &self.path, record)?;
        if let Some(used) = &record.environment {
            let environment = self.environments.read(used, &mut self.lines, &self.path)?;
            restore_environment(&mut submission.specs, &environment);
        }
        Ok(submission)
    }
}

fn is_whole(file: &mut FrameFile, record: &Record) -> io::Result<bool> {
    for offset in record.frames() {
        if file.payload_at(offset)?.is_none() {
            return Ok(false);
        }
    }
    Ok(true)
}

fn read_stretches(
    lines: &mut Lines,
    path: &Path,
    record: &Record,
) -> Result<Submission, RunDirError> {
    let too_new = |cause| RunDirError::TooNew {
        path: path.to_owned(),
        cause,
    };
    let mut bytes = Vec::new();
    for &offset in &record.stretches {
        let contents = lines.payload(offset)?.contents();
        bytes.extend(contents.map_err(too_new)?);
    }
    let submission = record.decode_submission(&bytes).map_err(too_new)?;
    if submission.is_consistent(record.line_count()) {
        Ok(submission)
    } else {
        Err(RunDirError::Damaged(path.to_owned()))
    }
}
