//! The catalog: each version of the task file and each added task. Commands stay here, on disk.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::layout::{CATALOG, Doing, RunDir, RunDirError};
use crate::format::frames::{Kind, Payload};
use crate::ids::{Position, RunId};
use crate::rundir::frame_file::{Appender, FrameFile, open_for_writing};
use crate::task::{Attempt, Command, Task};
use crate::workload::Workload;
use crate::workload::group::{Line, LineBlock, Submission};

/// A list of [`Line`]s.
const LINES: Kind = Kind(16);
/// A stretch of an encoded [`Submission`], which can be larger than a frame.
const STRETCH: Kind = Kind(17);
/// A [`Record`], written after all that it names.
const RECORD: Kind = Kind(18);

const BLOCK_LINES: usize = 1024;
const BLOCK_BYTES: usize = 128 << 10;
const STRETCH_BYTES: usize = 4 << 20;
const CACHED_BLOCKS: usize = 48;

/// Where a part is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Record {
    added: bool,
    stretches: Vec<u64>,
    blocks: Vec<Block>,
    /// Tells whether the task file has changed.
    digest: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Block {
    offset: u64,
    lines: u32,
}

/// Where the lines of added submissions are.
#[derive(Clone, Debug)]
pub struct StoredLines(Vec<Block>);

/// Lines by their index, read a block at a time.
pub struct Lines {
    file: FrameFile,
    path: PathBuf,
    /// Each block's offset, after the number of lines up to its end.
    blocks: Vec<(u32, u64)>,
    cache: VecDeque<(usize, Vec<Line>)>,
}

impl Lines {
    fn new(file: FrameFile, path: PathBuf) -> Self {
        Self {
            file,
            path,
            blocks: Vec::new(),
            cache: VecDeque::new(),
        }
    }

    fn extend(&mut self, blocks: &[Block]) {
        for block in blocks {
            self.blocks.push((
                self.blocks.last().map_or(0, |last| last.0) + block.lines,
                block.offset,
            ));
        }
    }

    fn payload(&mut self, offset: u64) -> Result<Payload, RunDirError> {
        self.file
            .payload_at(offset)
            .doing("read", &self.path)?
            .ok_or_else(|| self.damaged())
    }

    fn damaged(&self) -> RunDirError {
        RunDirError::Damaged(self.path.clone())
    }

    /// The stored block that holds the line with this index. It is read anew each time.
    pub fn block_with(&mut self, line: u32) -> Result<LineBlock, RunDirError> {
        let block = self.blocks.partition_point(|&(end, _)| end <= line);
        let &(end, offset) = self.blocks.get(block).ok_or_else(|| self.damaged())?;
        let payload = self.payload(offset)?;
        let lines: Vec<Line> = payload.value().ok_or_else(|| self.damaged())?;
        let first = end.saturating_sub(lines.len() as u32);
        Ok(LineBlock { first, lines })
    }

    /// Makes lines that have been added readable, after those that are.
    pub fn append(&mut self, stored: StoredLines) {
        self.extend(&stored.0);
    }

    pub fn get(&mut self, index: u32) -> Result<&Line, RunDirError> {
        let block = self.blocks.partition_point(|&(end, _)| end <= index);
        let &(end, offset) = self.blocks.get(block).ok_or_else(|| self.damaged())?;
        let cached = self
            .cache
            .iter()
            .position(|(number, _)| *number == block)
            .and_then(|place| self.cache.remove(place));
        let lines = match cached {
            Some((_, lines)) => lines,
            None => self
                .payload(offset)?
                .value()
                .ok_or_else(|| self.damaged())?,
        };
        self.cache.truncate(CACHED_BLOCKS);
        self.cache.push_front((block, lines));
        self.cache[0]
            .1
            .iter()
            .nth_back((end - 1 - index) as usize)
            .ok_or_else(|| self.damaged())
    }

    /// The line_hash of each line of `workload`, whose lines these start with.
    pub fn line_hashes(&mut self, workload: &Workload) -> Result<Vec<u64>, RunDirError> {
        let lines = workload
            .groups
            .iter()
            .flat_map(|group| group.lines.clone().map(move |index| (&group.spec, index)));
        let line_hashes = lines
            .map(|(spec, index)| Ok(spec.line_hash(self.get(index)?)))
            .collect();
        self.cache.clear();
        line_hashes
    }

    /// Attempt number `attempt` at the task at `position`, and the number of its line in the file.
    pub fn task(
        &mut self,
        workload: &Workload,
        position: Position,
        attempt: u32,
    ) -> Result<(Task, u32), RunDirError> {
        let origin = workload.origin(position);
        let line = self.get(origin.line)?;
        let attempt = Attempt {
            task: workload.ids.id(position),
            number: attempt,
        };
        Ok((
            workload.groups[origin.group]
                .spec
                .task(line, origin.combination, attempt),
            line.number,
        ))
    }
}

/// Takes the lines of a task file while it is checked, before anything of the run is touched.
pub struct CatalogDraft {
    file: File,
    appender: Appender,
    open_block: Vec<Line>,
    open_bytes: usize,
    blocks: Vec<Block>,
    digest: u64,
}

/// Lines that are not in a catalog yet.
pub struct DraftLines {
    pub lines: Lines,
    blocks: Vec<Block>,
    digest: u64,
}

impl CatalogDraft {
    pub fn new() -> Result<Self, RunDirError> {
        let create = || {
            let file = tempfile::tempfile()?;
            let appender = Appender::at(file.try_clone()?, RunId(0), 0)?;
            Ok(Self {
                file,
                appender,
                open_block: Vec::new(),
                open_bytes: 0,
                blocks: Vec::new(),
                digest: 0,
            })
        };
        create().doing(
            "write a temporary file (set $TMPDIR to choose where) in",
            &std::env::temp_dir(),
        )
    }

    pub fn push(&mut self, line: Line) -> Result<(), RunDirError> {
        self.open_bytes += match &line.command {
            Command::Shell(text) => text.len(),
            Command::Words(words) => words.iter().map(|word| word.len()).sum(),
        };
        self.open_block.push(line);
        if self.open_block.len() >= BLOCK_LINES || self.open_bytes >= BLOCK_BYTES {
            self.close_block()
        } else {
            Ok(())
        }
    }

    fn close_block(&mut self) -> Result<(), RunDirError> {
        let lines = std::mem::take(&mut self.open_block);
        self.open_bytes = 0;
        self.blocks.push(Block {
            offset: self.appender.end(),
            lines: lines.len() as u32,
        });
        let mut write = || {
            let bytes = postcard::to_stdvec(&lines).map_err(io::Error::other)?;
            self.digest = xxh3_64_with_seed(&bytes, self.digest);
            self.appender
                .append([&Payload::of_bytes(LINES, &bytes)?])
                .map(drop)
        };
        write().doing(
            "write a temporary file (set $TMPDIR to choose where) in",
            &std::env::temp_dir(),
        )
    }

    pub fn finish(mut self) -> Result<DraftLines, RunDirError> {
        self.close_block()?;
        let mut lines = Lines::new(FrameFile::new(self.file, RunId(0)), std::env::temp_dir());
        lines.extend(&self.blocks);
        Ok(DraftLines {
            lines,
            blocks: self.blocks,
            digest: self.digest,
        })
    }
}

impl DraftLines {
    /// A hash of these lines together with `part`, whatever its ids.
    pub fn digest_with(&self, submission: &Submission) -> u64 {
        crate::workload::group::digest(&(self.digest, &submission.specs, &submission.groups))
    }
}

/// Each intact record, after its offset.
fn records(file: &mut FrameFile) -> io::Result<Vec<(u64, Record)>> {
    let (size, mut records) = (file.size()?, Vec::new());
    file.walk(0..size, |file, header| {
        if header.kind == RECORD {
            records.extend(
                file.payload(&header)?
                    .and_then(|payload| Some((header.offset, payload.value()?))),
            );
        }
        Ok(())
    })?;
    Ok(records)
}

/// What a catalog holds now: the last version of the task file, and all that was added.
pub struct Catalog {
    pub workload: Workload,
    pub lines: Lines,
    /// The task file as the user named it, and its digest.
    pub source: Option<(String, u64)>,
    run: RunDir,
}

impl Catalog {
    /// Reads the groups; lines are read as they are needed. A damaged part is left out.
    pub fn load(run: &RunDir) -> Result<Self, RunDirError> {
        let path = run.file(CATALOG);
        let mut file = FrameFile::open(&path, run.id).doing("open", &path)?;
        let records = records(&mut file)
            .doing("read", &path)?
            .into_iter()
            .map(|(_, record)| record);
        let (additions, mut versions): (Vec<Record>, Vec<Record>) =
            records.partition(|record| record.added);
        let last_version = versions.pop();
        let mut catalog = Self {
            workload: Workload::default(),
            lines: Lines::new(file, path),
            source: None,
            run: run.clone(),
        };
        for record in last_version.into_iter().chain(additions) {
            match catalog.submission(&record) {
                Ok(submission) => {
                    catalog.source =
                        catalog
                            .source
                            .or((!record.added)
                                .then(|| (submission.source.to_string(), record.digest)));
                    catalog.lines.extend(&record.blocks);
                    catalog.workload.append(submission, record.added);
                }
                Err(RunDirError::Damaged(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(catalog)
    }

    fn submission(&mut self, record: &Record) -> Result<Submission, RunDirError> {
        let mut bytes = Vec::new();
        for &offset in &record.stretches {
            bytes.extend(
                self.lines
                    .payload(offset)?
                    .bytes()
                    .ok_or_else(|| self.lines.damaged())?,
            );
        }
        postcard::from_bytes(&bytes).map_err(|_| self.lines.damaged())
    }

    /// Strikes out the parts of which some line cannot be read, so that only they are lost. Only the
    /// owner of the epoch may. Returns whether there were any.
    pub fn strike_damaged(run: &RunDir) -> Result<bool, RunDirError> {
        let (path, mut has_struck) = (run.file(CATALOG), false);
        let mut strike = || {
            let (mut file, writable) = (FrameFile::open(&path, run.id)?, open_for_writing(&path)?);
            for (offset, record) in records(&mut file)? {
                let mut is_whole = true;
                for frame in record
                    .blocks
                    .iter()
                    .map(|block| block.offset)
                    .chain(record.stretches)
                {
                    is_whole &= file.payload_at(frame)?.is_some();
                }
                if !is_whole {
                    writable.write_all_at(&[0], offset)?;
                    has_struck = true;
                }
            }
            Ok(has_struck)
        };
        strike().doing("check", &path)
    }

    pub fn into_parts(self) -> (Workload, CatalogWriter) {
        (
            self.workload,
            CatalogWriter {
                lines: self.lines,
                run: self.run,
                appender: None,
            },
        )
    }
}

/// A catalog's lines, and the means to add to it. Only the owner of the epoch may.
pub struct CatalogWriter {
    pub lines: Lines,
    run: RunDir,
    appender: Option<Appender>,
}

impl CatalogWriter {
    /// Creates the catalog's file if there is none.
    pub fn ensure(run: &RunDir) -> Result<(), RunDirError> {
        let path = run.file(CATALOG);
        open_for_writing(&path).map(drop).doing("create", &path)
    }

    /// Stores all of `additions` durably, with one sync, or none of them.
    pub fn add(
        &mut self,
        additions: &[(Submission, Vec<Line>)],
    ) -> Result<StoredLines, RunDirError> {
        let path = self.run.file(CATALOG);
        let mut specs = additions
            .iter()
            .flat_map(|(submission, _)| &submission.specs);
        if specs.any(|spec| spec.profile.environment.is_some()) {
            std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600))
                .doing("protect", &path)?;
        }
        let mut appender = Appender::open(&path, self.run.id).doing("open", &path)?;
        let write = |file: &mut Appender| {
            let mut stored = Vec::new();
            for (submission, lines) in additions {
                let mut record = Record {
                    added: true,
                    stretches: Vec::new(),
                    blocks: Vec::new(),
                    digest: 0,
                };
                for lines in lines.chunks(BLOCK_LINES) {
                    record.blocks.push(Block {
                        offset: file.end(),
                        lines: lines.len() as u32,
                    });
                    file.append([&Payload::of(LINES, &lines)?])?;
                }
                let bytes = postcard::to_stdvec(submission).map_err(io::Error::other)?;
                for stretch in bytes.chunks(STRETCH_BYTES) {
                    record
                        .stretches
                        .extend(file.append([&Payload::of_bytes(STRETCH, stretch)?])?);
                }
                file.append([&Payload::of(RECORD, &record)?])?;
                stored.extend(record.blocks);
            }
            Ok(StoredLines(stored))
        };
        appender.commit(write).doing("write", &path)
    }

    /// A reader of the lines that are stored now.
    pub fn reader(&self) -> Result<Lines, RunDirError> {
        let path = self.run.file(CATALOG);
        let file = FrameFile::open(&path, self.run.id).doing("open", &path)?;
        let mut lines = Lines::new(file, path);
        lines.blocks.clone_from(&self.lines.blocks);
        Ok(lines)
    }

    /// Stores a part with its lines durably, and makes the lines readable after those that are.
    pub fn store(
        &mut self,
        submission: &Submission,
        draft: &mut DraftLines,
        added: bool,
    ) -> Result<(), RunDirError> {
        let path = self.run.file(CATALOG);
        if submission
            .specs
            .iter()
            .any(|spec| spec.profile.environment.is_some())
        {
            // A whole environment often holds tokens and passwords.
            std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600))
                .doing("protect", &path)?;
        }
        let appender = match &mut self.appender {
            Some(appender) => appender,
            None => self
                .appender
                .insert(Appender::open(&path, self.run.id).doing("open", &path)?),
        };
        let mut record = Record {
            added,
            stretches: Vec::new(),
            blocks: Vec::new(),
            digest: draft.digest_with(submission),
        };
        let write = |file: &mut Appender| {
            for block in &draft.blocks {
                record.blocks.push(Block {
                    offset: file.end(),
                    ..*block
                });
                file.append([&draft
                    .lines
                    .payload(block.offset)
                    .map_err(io::Error::other)?])?;
            }
            for stretch in postcard::to_stdvec(submission)
                .map_err(io::Error::other)?
                .chunks(STRETCH_BYTES)
            {
                record
                    .stretches
                    .extend(file.append([&Payload::of_bytes(STRETCH, stretch)?])?);
            }
            file.append([&Payload::of(RECORD, &record)?])
        };
        appender.commit(write).doing("write", &path)?;
        self.lines.extend(&record.blocks);
        self.lines.file.size().map(drop).doing("read", &path)
    }
}
