//! Appends to a catalog. Only the run's owner may.

use std::io;
use std::os::unix::fs::FileExt;

use super::draft::DraftLines;
use super::environments::{EnvironmentWriter, keep_private};
use super::lines::{Block, OpenBlock, StoredLines};
use super::record::Record;
use crate::format::frames::Payload;
use crate::format::{Format, v1, v2};
use crate::rundir::frame_file::Appender;
use crate::rundir::layout::{CATALOG, RunDirError};
use crate::rundir::owned_file::{OwnedFile, Ownership};
use crate::workload::group::{Line, Submission};
use crate::workload::sharing::take_environment;

const STRETCH_BYTES: usize = 4 << 20;

/// A submission's groups and options, compressed and ready to be stored.
pub struct EncodedSubmission {
    stretches: Vec<Payload>,
    has_environment: bool,
}

impl EncodedSubmission {
    pub fn new(submission: &Submission) -> io::Result<Self> {
        let bytes = v2::encode(&v2::catalog::Submission::from(submission.clone()))?;
        let mut stretches = Vec::new();
        for stretch in bytes.chunks(STRETCH_BYTES) {
            stretches.push(Payload::of_bytes(v1::catalog::STRETCH, stretch)?);
        }
        let mut specs = submission.specs.iter();
        let has_environment = specs.any(|spec| spec.profile.environment.is_some());
        Ok(Self {
            stretches,
            has_environment,
        })
    }

    /// Writes the stretches, and returns the record that is to follow them.
    fn write(&self, file: &mut Appender, blocks: Vec<Block>) -> io::Result<Record> {
        if self.has_environment {
            keep_private(file)?;
        }
        let stretches = file.append(&self.stretches)?;
        Ok(Record {
            offset: file.end(),
            format: Format::V2,
            added: false,
            stretches,
            blocks,
            environment: None,
        })
    }
}

pub struct CatalogWriter {
    file: OwnedFile,
    environments: EnvironmentWriter,
}

impl CatalogWriter {
    pub(in crate::rundir) fn open(ownership: &Ownership) -> Result<Self, RunDirError> {
        Ok(Self {
            file: OwnedFile::open(CATALOG, ownership)?,
            environments: EnvironmentWriter::default(),
        })
    }

    pub(in crate::rundir) fn file(&self) -> &OwnedFile {
        &self.file
    }

    /// Spoils the first byte of the records at these offsets, so that no reader uses them again.
    pub(in crate::rundir) fn strike(&mut self, records: &[u64]) -> Result<(), RunDirError> {
        for &offset in records {
            self.file
                .commit(|appender| appender.file().write_all_at(&[0], offset))?;
        }
        Ok(())
    }

    /// Stores a version of the task file durably, or nothing.
    pub(in crate::rundir) fn store_version(
        &mut self,
        submission: &EncodedSubmission,
        draft: &mut DraftLines,
    ) -> Result<StoredLines, RunDirError> {
        let write = |file: &mut Appender| {
            let mut blocks = Vec::new();
            for block in draft.lines.stored().0 {
                let payload = draft.lines.payload(block.offset);
                blocks.push(Block {
                    offset: file.end(),
                    ..block
                });
                file.append([&payload.map_err(io::Error::other)?])?;
            }
            let record = submission.write(file, blocks)?;
            file.append([&record.encode()?])?;
            Ok(StoredLines(record.blocks))
        };
        self.file.commit(write)
    }

    /// Stores all of `additions` durably, with one sync, or none of them.
    pub fn add(
        &mut self,
        additions: &[(Submission, Vec<Line>)],
    ) -> Result<StoredLines, RunDirError> {
        let write = |file: &mut Appender| {
            let mut stored = StoredLines::default();
            for (submission, lines) in additions {
                let mut submission = submission.clone();
                let environment = take_environment(&mut submission.specs)
                    .map(|environment| self.environments.store(&environment, file))
                    .transpose()?;
                let blocks = write_lines(file, lines)?;
                let record = Record {
                    added: true,
                    environment,
                    ..EncodedSubmission::new(&submission)?.write(file, blocks)?
                };
                file.append([&record.encode()?])?;
                stored.0.extend(record.blocks);
            }
            Ok(stored)
        };
        let committed = self.file.commit(write);
        if committed.is_err() {
            // Some of the environments may have been taken back with the rest.
            self.environments = EnvironmentWriter::default();
        }
        committed
    }
}

fn write_lines(file: &mut Appender, lines: &[Line]) -> io::Result<Vec<Block>> {
    let mut blocks = Vec::new();
    let mut open_block = OpenBlock::default();
    for line in lines {
        open_block.push(line.clone())?;
        if open_block.is_full() {
            blocks.extend(open_block.close(file)?);
        }
    }
    blocks.extend(open_block.close(file)?);
    Ok(blocks)
}
