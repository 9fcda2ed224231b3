//! The records that say where each submission is, in either format.

use std::io;

use super::environments::EnvironmentUse;
use super::lines::Block;
use crate::format::frames::Payload;
use crate::format::too_new::TooNew;
use crate::format::{Format, v1, v2};
use crate::rundir::frame_file::FrameFile;
use crate::workload::group::Submission;

#[derive(Clone, Debug)]
pub(super) struct Record {
    /// Where the record itself is.
    pub offset: u64,
    /// How the submission is encoded. A catalog that has been migrated holds both formats.
    pub format: Format,
    /// The submission came from `hqt add`, and is not a version of the task file.
    pub added: bool,
    pub stretches: Vec<u64>,
    pub blocks: Vec<Block>,
    /// That of all its specs, which are then stored without one.
    pub environment: Option<EnvironmentUse>,
}

/// Each intact record of a catalog, oldest first.
pub(super) fn read_all(file: &mut FrameFile) -> io::Result<Vec<Record>> {
    let mut records = Vec::new();
    let size = file.size()?;
    file.walk(0..size, |file, header| {
        let decode = match header.kind {
            v1::catalog::LINES | v1::catalog::STRETCH | v2::catalog::ENVIRONMENT => return Ok(()),
            v1::catalog::RECORD => Record::decode_v1,
            v2::catalog::RECORD => Record::decode_v2,
            unknown => return Ok(unknown.check_skippable()?),
        };
        match file.payload(&header)? {
            Some(payload) => records.push(decode(header.offset, &payload.contents()?)?),
            None => tracing::debug!(offset = header.offset, "a record of the catalog is damaged"),
        }
        Ok(())
    })?;
    Ok(records)
}

impl Record {
    fn decode_v1(offset: u64, bytes: &[u8]) -> Result<Self, TooNew> {
        let record: v1::catalog::Record = v1::decode(bytes)?;
        let block = |v1::catalog::Block { offset, lines }| Block { offset, lines };
        Ok(Self {
            offset,
            format: Format::V1,
            added: record.added,
            stretches: record.stretches,
            blocks: record.blocks.into_iter().map(block).collect(),
            environment: None,
        })
    }

    fn decode_v2(offset: u64, bytes: &[u8]) -> Result<Self, TooNew> {
        let record: v2::catalog::Record = v2::decode_checked(bytes)?;
        let block = |v2::catalog::Block { offset, lines }| Block { offset, lines };
        Ok(Self {
            offset,
            format: Format::V2,
            added: record.added,
            stretches: record.stretches,
            blocks: record.blocks.into_iter().map(block).collect(),
            environment: record.environment,
        })
    }

    /// Records are written only in format 2.
    pub fn encode(&self) -> io::Result<Payload> {
        debug_assert_eq!(self.format, Format::V2);
        let block = |&Block { offset, lines }| v2::catalog::Block { offset, lines };
        let record = v2::catalog::Record {
            features: v2::Features::default(),
            added: self.added,
            stretches: self.stretches.clone(),
            blocks: self.blocks.iter().map(block).collect(),
            environment: self.environment.clone(),
        };
        Payload::of_bytes(v2::catalog::RECORD, &v2::encode(&record)?)
    }

    /// The offsets of all the frames that this names.
    pub fn frames(&self) -> impl Iterator<Item = u64> {
        let blocks = self.blocks.iter().map(|block| block.offset);
        let environment = self.environment.iter().map(|used| used.offset);
        blocks
            .chain(self.stretches.iter().copied())
            .chain(environment)
    }

    pub fn line_count(&self) -> u64 {
        self.blocks.iter().map(|block| u64::from(block.lines)).sum()
    }

    /// Decodes the contents of this record's stretches, put end to end.
    pub fn decode_submission(&self, bytes: &[u8]) -> Result<Submission, TooNew> {
        Ok(match self.format {
            Format::V1 => v1::decode::<v1::catalog::Submission>(bytes)?.into(),
            Format::V2 => v2::decode::<v2::catalog::Submission>(bytes)?.into(),
        })
    }
}
