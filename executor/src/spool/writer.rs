//! Appends to an executor's file: output first, and only once that is safe the results that name
//! it.

use std::io;
use std::ops::Range;
use std::path::Path;

use hqt_core::format::frames::Payload;
use hqt_core::ids::RunId;
use hqt_core::rundir::frame_file::{Appender, open_for_writing};
use hqt_core::rundir::results::encode;
use hqt_core::rundir::results::reader::SpoolReader;
use hqt_core::rundir::results::record::{Page, Record, Span};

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
        let output = if chunk.output.is_empty() {
            None
        } else {
            Some(encode::output(&chunk.output)?)
        };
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

    fn has_result(&self) -> bool {
        self.records
            .iter()
            .any(|record| matches!(record, Record::Ended(_)))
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
        let mut end = reader.size()?;
        let mut index = Index::default();
        match reader.index()? {
            Some(spans) => index.spans = spans,
            None => {
                end = reader.pages(0..end, |page, header| {
                    index.add(header.offset..header.end(), &page.records);
                })?;
            }
        }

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
        let mut bounds = self
            .appender
            .commit(|file| write(file, chunks, &self.author))?;
        bounds.push(self.appender.end());
        for (chunk, page) in chunks.iter().zip(bounds.windows(2)) {
            self.index.add(page[0]..page[1], &chunk.records);
        }
        Ok(())
    }

    /// Ends the file with its index, which also frees it for the next run's executor.
    pub fn close(mut self) -> io::Result<()> {
        let index = encode::index(self.index.spans)?;
        let trailer = encode::trailer(self.appender.end())?;
        self.appender
            .commit(|file| file.append([&index, &trailer]))?;
        Ok(())
    }
}

/// Writes the output of all `chunks`, and then a page for each. Returns the pages' offsets.
fn write(file: &mut Appender, chunks: &[Packed], author: &Author) -> io::Result<Vec<u64>> {
    let outputs = file.append(chunks.iter().filter_map(|chunk| chunk.output.as_ref()))?;
    if !outputs.is_empty() && chunks.iter().any(Packed::has_result) {
        file.sync()?;
    }

    let mut outputs = outputs.into_iter();
    let mut pages = Vec::with_capacity(chunks.len());
    for chunk in chunks {
        let output_at = match chunk.output {
            Some(_) => outputs.next(),
            None => None,
        };
        pages.push(encode::page(Page {
            epoch: author.epoch,
            node: author.node.clone(),
            output_at,
            records: chunk.records.clone(),
        })?);
    }
    file.append(&pages)
}

/// Which stretch of the file mentions which tasks. Neighbouring spans merge as the file grows, so
/// that there are never more than [`MAX_SPANS`].
#[derive(Default)]
struct Index {
    spans: Vec<Span>,
}

impl Index {
    /// Notes the page that takes up `bytes` of the file.
    fn add(&mut self, bytes: Range<u64>, records: &[Record]) {
        let tasks = records.iter().map(|record| record.attempt().task);
        let Some((lowest, highest)) = tasks.clone().min().zip(tasks.max()) else {
            return;
        };
        let span = Span {
            bytes,
            tasks: lowest..=highest,
        };

        let small = SMALL_SPAN.max(span.bytes.end / MAX_SPANS as u64);
        match self.spans.last_mut() {
            Some(last) if span.bytes.end.saturating_sub(last.bytes.start) <= small => {
                *last = joined(last, &span)
            }
            _ => self.spans.push(span),
        }

        if self.spans.len() > MAX_SPANS {
            let pairs = self.spans.chunks(2);
            self.spans = pairs
                .map(|pair| joined(&pair[0], &pair[pair.len() - 1]))
                .collect();
        }
    }
}

fn joined(first: &Span, second: &Span) -> Span {
    let lowest = first.tasks.start().min(second.tasks.start());
    let highest = first.tasks.end().max(second.tasks.end());
    Span {
        bytes: first.bytes.start..second.bytes.end,
        tasks: *lowest..=*highest,
    }
}

#[cfg(test)]
mod tests {
    use hqt_core::ids::TaskId;
    use hqt_core::rundir::results::record::Piece;
    use hqt_core::task::{Attempt, Stream};
    use tempfile::NamedTempFile;

    use super::*;

    const RUN: RunId = RunId(7);

    fn open(file: &NamedTempFile) -> SpoolWriter {
        let author = Author {
            run: RUN,
            epoch: 1,
            node: "n1".into(),
        };
        SpoolWriter::open(file.path(), author).unwrap()
    }

    fn piece(task: u32, length: usize) -> Record {
        let attempt = Attempt {
            task: TaskId(task),
            number: 0,
        };
        Record::Piece(Piece {
            attempt,
            stream: Stream::Stdout,
            offset: 0,
            length: length as u32,
        })
    }

    fn printed(task: u32, output: &str) -> Packed {
        let mut chunk = Chunk::default();
        chunk.output.extend(output.bytes());
        chunk.records.push(piece(task, output.len()));
        Packed::new(chunk).unwrap()
    }

    /// Each task that a reader finds by way of the index, with its output.
    fn read_back(file: &NamedTempFile) -> Vec<String> {
        let mut reader = SpoolReader::open(file.path(), RUN).unwrap();
        let mut pages = Vec::new();
        for span in reader.index().unwrap().unwrap() {
            reader
                .pages(span.bytes, |page, _| pages.push(page))
                .unwrap();
        }

        let mut found = Vec::new();
        for page in pages {
            let output = match page.output_at {
                Some(offset) => reader.output(offset).unwrap().unwrap().contents().unwrap(),
                None => Vec::new(),
            };
            for record in page.records {
                found.push(format!(
                    "{}:{}",
                    record.attempt().task,
                    String::from_utf8_lossy(&output)
                ));
            }
        }
        found
    }

    #[test]
    fn each_page_names_its_own_output() {
        let file = NamedTempFile::new().unwrap();
        let mut writer = open(&file);
        writer
            .store(&[printed(1, "one"), printed(2, ""), printed(3, "three")])
            .unwrap();
        writer.close().unwrap();
        assert_eq!(read_back(&file), ["1:one", "2:", "3:three"]);
    }

    #[test]
    fn a_file_is_continued_whether_it_was_closed_or_torn() {
        let file = NamedTempFile::new().unwrap();
        let mut writer = open(&file);
        writer.store(&[printed(1, "closed")]).unwrap();
        writer.close().unwrap();

        let mut writer = open(&file);
        let mut reader = SpoolReader::open(file.path(), RUN).unwrap();
        assert_eq!(reader.index().unwrap(), None, "it has a writer again");
        writer.store(&[printed(2, "whole")]).unwrap();
        writer.store(&[printed(3, "torn")]).unwrap();
        file.as_file().set_len(reader.size().unwrap() - 1).unwrap();

        let mut writer = open(&file);
        writer.store(&[printed(4, "after")]).unwrap();
        writer.close().unwrap();
        assert_eq!(read_back(&file), ["1:closed", "2:whole", "4:after"]);
    }

    #[test]
    fn the_index_stays_bounded_and_covers_every_page() {
        let page_of = |task: u32| u64::from(task) * SMALL_SPAN..u64::from(task + 1) * SMALL_SPAN;
        let mut index = Index::default();
        for task in 1..20_000 {
            index.add(page_of(task), &[piece(task, 0)]);
            assert!(index.spans.len() <= MAX_SPANS);
        }
        for task in 1..20_000 {
            let page = page_of(task);
            let span = &index.spans[index
                .spans
                .partition_point(|span| span.bytes.end < page.end)];
            assert!(span.bytes.start <= page.start && span.tasks.contains(&TaskId(task)));
        }
    }
}
