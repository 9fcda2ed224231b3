//! Appends to an executor's file: output first, and only once that is safe the results that name it.

use std::io;
use std::ops::Range;
use std::path::Path;

use hqt_core::format::frames::Payload;
use hqt_core::ids::RunId;
use hqt_core::rundir::frame_file::{Appender, open_for_writing};
use hqt_core::rundir::results::reader::SpoolReader;
use hqt_core::rundir::results::record::{CLOSED, INDEX, OUTPUT, PAGE, Page, Record, Span};

use super::backlog::Chunk;

const MAX_SPANS: usize = 2048;
/// A span is read whole, and none is worth an entry in the index while it is smaller than this.
const SMALL_SPAN: u64 = 32 << 10;

/// Whose file it is.
#[derive(Clone, Debug)]
pub struct Author {
    pub run: RunId,
    pub epoch: u32,
    pub node: String,
}

/// A chunk with its output compressed.
pub struct Packed {
    output: Option<Payload>,
    pub records: Vec<Record>,
    /// What the chunk weighed in the backlog.
    pub weight: usize,
}

impl Packed {
    pub fn new(chunk: Chunk) -> io::Result<Self> {
        let output = (!chunk.output.is_empty())
            .then(|| Payload::of_bytes(OUTPUT, &chunk.output))
            .transpose()?;
        Ok(Self {
            output,
            weight: chunk.weight(),
            records: chunk.records,
        })
    }

    /// About how much of the file it will take.
    pub fn size(&self) -> u64 {
        self.output.as_ref().map_or(0, Payload::framed_size) + 64 + 32 * self.records.len() as u64
    }
}

pub struct SpoolWriter {
    appender: Appender,
    author: Author,
    index: Index,
}

impl SpoolWriter {
    /// Takes over the file at `path`, or creates it. Nobody else may be writing to it.
    pub fn open(path: &Path, author: Author) -> io::Result<Self> {
        let file = open_for_writing(path)?;
        let mut reader = SpoolReader::open(path, author.run)?;
        let size = reader.size()?;
        let (index, end) = match reader.index()? {
            Some(spans) => (Index(spans), size),
            None => {
                let mut index = Index::default();
                let end = reader.pages(0..size, |page, header| {
                    index.add(header.offset..header.end(), &page.records)
                })?;
                (index, end)
            }
        };
        let mut writer = Self {
            appender: Appender::at(file, author.run, end)?,
            author,
            index,
        };
        // An empty page shows that the file has a writer again, and that it can be written at all.
        writer.store(&[Packed::new(Chunk::default())?])?;
        Ok(writer)
    }

    /// Stores all of `chunks` durably, or none of them.
    pub fn store(&mut self, chunks: &[Packed]) -> io::Result<()> {
        let Author { epoch, node, .. } = &self.author;
        let offsets = self.appender.commit(|file| {
            let outputs = file.append(chunks.iter().filter_map(|chunk| chunk.output.as_ref()))?;
            let mut records = chunks.iter().flat_map(|chunk| &chunk.records);
            if !outputs.is_empty() && records.any(|record| matches!(record, Record::Ended(_))) {
                file.sync()?;
            }
            let mut outputs = outputs.into_iter();
            let page = |chunk: &Packed| {
                let output_at = chunk.output.as_ref().and_then(|_| outputs.next());
                Payload::of(
                    PAGE,
                    &Page {
                        epoch: *epoch,
                        node: node.clone(),
                        output_at,
                        records: chunk.records.clone(),
                    },
                )
            };
            file.append(&chunks.iter().map(page).collect::<io::Result<Vec<_>>>()?)
        })?;
        let ends = offsets.iter().skip(1).copied().chain([self.appender.end()]);
        for ((chunk, &start), end) in chunks.iter().zip(&offsets).zip(ends) {
            self.index.add(start..end, &chunk.records);
        }
        Ok(())
    }

    /// Ends the file with its index, which also frees it for the next run's executor.
    pub fn close(mut self) -> io::Result<()> {
        let index = Payload::of(INDEX, &self.index.0)?;
        let trailer = Payload::of(CLOSED, &self.appender.end())?;
        self.appender
            .commit(|file| file.append([&index, &trailer]).map(drop))
    }
}

#[derive(Default)]
struct Index(Vec<Span>);

impl Index {
    fn add(&mut self, bytes: Range<u64>, records: &[Record]) {
        let ids = || records.iter().map(|record| record.attempt().task);
        let Some((first, last)) = ids().min().zip(ids().max()) else {
            return;
        };
        let span = Span {
            bytes,
            tasks: first..=last,
        };
        let small = SMALL_SPAN.max(span.bytes.end / MAX_SPANS as u64);
        match self.0.last_mut() {
            Some(last) if span.bytes.end - last.bytes.start <= small => *last = joined(last, &span),
            _ => self.0.push(span),
        }
        if self.0.len() > MAX_SPANS {
            self.0 = self
                .0
                .chunks(2)
                .map(|pair| joined(&pair[0], &pair[pair.len() - 1]))
                .collect();
        }
    }
}

fn joined(first: &Span, second: &Span) -> Span {
    let (one, other) = (&first.tasks, &second.tasks);
    Span {
        bytes: first.bytes.start..second.bytes.end,
        tasks: *one.start().min(other.start())..=*one.end().max(other.end()),
    }
}
