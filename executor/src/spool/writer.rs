//! Appends to an executor's file: output first, and only once that is safe the results that name
//! it.

use std::io;
use std::path::Path;

use hqt_core::format::frames::Payload;
use hqt_core::ids::RunId;
use hqt_core::rundir::frame_file::{Appender, open_for_writing};
use hqt_core::rundir::layout::RunDir;
use hqt_core::rundir::results::encode;
use hqt_core::rundir::results::index::Index;
use hqt_core::rundir::results::reader::SpoolReader;
use hqt_core::rundir::results::record::{Page, Record};

use super::backlog::Chunk;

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
        let weight = chunk.weight();
        let output = if chunk.output.is_empty() {
            None
        } else {
            Some(encode::output(&chunk.output)?)
        };
        Ok(Self {
            output,
            weight,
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
        let size = reader.size()?;
        let mut end = size;
        let mut index = Index::default();
        match reader.index()? {
            Some(spans) => index = Index::from(spans),
            None => {
                end = reader.pages(0..end, |page, header| {
                    index.add(header.offset..header.end(), &page.records);
                })?;
            }
        }

        if end < size && is_in_other_run(path, author.run) {
            return Err(io::Error::other("another run has taken this one's place"));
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
        let index = encode::index(self.index.into_spans())?;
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

/// An executor can hang for longer than its run lasts. To it, the file of the run that has the
/// directory by then looks torn from its first byte on.
fn is_in_other_run(file: &Path, run: RunId) -> bool {
    let found = file.parent().map(RunDir::find);
    matches!(found, Some(Ok(other)) if other.id != run)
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
    fn the_file_of_a_run_that_has_taken_the_directory_is_not_cut() {
        let folder = tempfile::tempdir().unwrap();
        let other = RunDir::create(folder.path().to_owned()).unwrap();
        let path = other.file("results.0");
        let author = |run| Author {
            run,
            epoch: 1,
            node: "n1".into(),
        };
        drop(SpoolWriter::open(&path, author(other.id)).unwrap());
        let before = std::fs::read(&path).unwrap();
        assert!(SpoolWriter::open(&path, author(RUN)).is_err());
        assert_eq!(std::fs::read(&path).unwrap(), before);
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
}
