//! Reads an executor's file, during its run or after it.
//!
//! What is damaged reads as absent. What a newer hqt wrote is an error that carries
//! [`TooNew`].

use std::io;
use std::ops::Range;
use std::path::Path;

use super::record::{Page, Record, Span};
use crate::format::frames::{Header, Kind, Payload};
use crate::format::too_new::TooNew;
use crate::format::v1;
use crate::format::v1::results::{CLOSED, INDEX, OUTPUT, PAGE};
use crate::ids::RunId;
use crate::rundir::frame_file::FrameFile;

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
        let Some(offset) = self.index_offset()? else {
            return Ok(None);
        };
        let Some(payload) = self.payload_at(offset, INDEX)? else {
            return Ok(None);
        };
        let spans: Vec<v1::results::Span> = v1::decode(&payload.contents()?)?;
        Ok(Some(spans.into_iter().map(Span::from).collect()))
    }

    fn index_offset(&mut self) -> io::Result<Option<u64>> {
        let size = self.size()?;
        // The index of a file without results is so small that it lies in this stretch too.
        let mut last = None;
        self.0
            .walk(size.saturating_sub(TRAILER_SIZE)..size, |_, header| {
                last = Some(header);
                Ok(())
            })?;
        let Some(trailer) = last else {
            return Ok(None);
        };
        if trailer.kind != CLOSED || trailer.end() != size {
            return Ok(None);
        }
        match self.0.payload(&trailer)? {
            Some(payload) => Ok(Some(v1::decode(&payload.contents()?)?)),
            None => Ok(None),
        }
    }

    /// Shows each intact page within `bytes` to `visit`, and returns where the next may appear.
    pub fn pages(
        &mut self,
        bytes: Range<u64>,
        mut visit: impl FnMut(Page, &Header),
    ) -> io::Result<u64> {
        self.0.walk(bytes, |file, header| {
            match header.kind {
                PAGE => match file.payload(&header)? {
                    Some(payload) => {
                        let page: v1::results::Page<Record> = v1::decode(&payload.contents()?)?;
                        visit(page.into(), &header);
                    }
                    None => tracing::debug!(offset = header.offset, "a page of results is damaged"),
                },
                OUTPUT | INDEX | CLOSED => {}
                unknown => unknown.check_skippable()?,
            }
            Ok(())
        })
    }

    /// A page's output, still compressed, or `None` if it is damaged.
    pub fn output(&mut self, offset: u64) -> io::Result<Option<Payload>> {
        self.payload_at(offset, OUTPUT)
    }

    fn payload_at(&mut self, offset: u64, kind: Kind) -> io::Result<Option<Payload>> {
        let Some(payload) = self.0.payload_at(offset)? else {
            return Ok(None);
        };
        match payload.kind {
            found if found == kind => Ok(Some(payload)),
            // The writer has taken frames back after a failed write, and put others in their place.
            OUTPUT | PAGE | INDEX | CLOSED => Ok(None),
            unknown => Err(TooNew::FrameKind(unknown.0).into()),
        }
    }
}
