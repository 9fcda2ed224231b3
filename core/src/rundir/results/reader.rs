//! Reads an executor's file, during its run or after it.

use std::io;
use std::ops::{Range, RangeInclusive};
use std::path::Path;

use crate::format::frames::{Header, Kind, Payload};
use crate::ids::{RunId, TaskId};
use crate::rundir::frame_file::FrameFile;
use crate::rundir::results::record::{CLOSED, INDEX, OUTPUT, PAGE, Page, Span};

/// More than a [`CLOSED`] frame takes.
const TRAILER_SIZE: u64 = 64;

pub struct SpoolReader(FrameFile);

impl SpoolReader {
    pub fn open(path: &Path, run: RunId) -> io::Result<Self> {
        FrameFile::open(path, run).map(Self)
    }

    pub fn size(&mut self) -> io::Result<u64> {
        self.0.size()
    }

    /// The file's index, if its last writer closed it.
    pub fn index(&mut self) -> io::Result<Option<Vec<Span>>> {
        let size = self.size()?;
        let trailer = self.0.find(size.saturating_sub(TRAILER_SIZE)..size)?;
        let Some(trailer) =
            trailer.filter(|trailer| trailer.kind == CLOSED && trailer.end() == size)
        else {
            return Ok(None);
        };
        let Some(offset) = self
            .0
            .payload(&trailer)?
            .and_then(|payload| payload.value())
        else {
            return Ok(None);
        };
        Ok(self
            .payload_at(offset, INDEX)?
            .and_then(|payload| payload.value()))
    }

    /// Shows each intact page within `bytes` to `visit`, and returns where the next may appear.
    pub fn pages(
        &mut self,
        bytes: Range<u64>,
        mut visit: impl FnMut(Page, &Header),
    ) -> io::Result<u64> {
        self.0.walk(bytes, |file, header| {
            if header.kind == PAGE
                && let Some(page) = file.payload(&header)?.and_then(|payload| payload.value())
            {
                visit(page, &header);
            }
            Ok(())
        })
    }

    /// The parts of the file that may mention a `wanted` task: all of it, unless it has an index.
    pub fn parts_for(
        &mut self,
        wanted: impl Fn(&RangeInclusive<TaskId>) -> bool,
    ) -> io::Result<Vec<Range<u64>>> {
        Ok(match self.index()? {
            Some(spans) => spans
                .into_iter()
                .filter(|span| wanted(&span.tasks))
                .map(|span| span.bytes)
                .collect(),
            None => std::iter::once(0..self.size()?).collect(),
        })
    }

    /// A page's output, still compressed, or `None` if it is damaged.
    pub fn output(&mut self, offset: u64) -> io::Result<Option<Payload>> {
        self.payload_at(offset, OUTPUT)
    }

    fn payload_at(&mut self, offset: u64, kind: Kind) -> io::Result<Option<Payload>> {
        Ok(self
            .0
            .payload_at(offset)?
            .filter(|payload| payload.kind == kind))
    }
}
