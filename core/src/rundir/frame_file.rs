//! A file of frames: found again after damage, and appended to by its one writer.

use std::fs::{File, OpenOptions};
use std::io::{self, IoSlice, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bstr::ByteSlice;

use crate::format::frames::{HEADER_SIZE, Header, MAGIC, Payload};
use crate::ids::RunId;

/// Small frames come many to a read, and a large one is stepped over at little cost.
const WINDOW: usize = 4 << 10;
/// How much is searched at a time for the next frame after damage.
const SEARCH_WINDOW: usize = 256 << 10;

pub struct FrameFile {
    file: File,
    run: RunId,
    window: Vec<u8>,
    window_at: u64,
}

impl FrameFile {
    pub fn new(file: File, run: RunId) -> Self {
        Self {
            file,
            run,
            window: Vec::new(),
            window_at: 0,
        }
    }

    pub fn open(path: &Path, run: RunId) -> io::Result<Self> {
        Ok(Self::new(File::open(path)?, run))
    }

    /// The file's size now. It may have been written to since the last call, so nothing is remembered.
    pub fn size(&mut self) -> io::Result<u64> {
        self.window.clear();
        Ok(self.file.metadata()?.len())
    }

    /// The bytes from `offset`: `needed` of them if the file has that many, and perhaps more.
    fn read(&mut self, offset: u64, needed: usize) -> io::Result<&[u8]> {
        if offset < self.window_at
            || offset + needed as u64 > self.window_at + self.window.len() as u64
        {
            let mut window = std::mem::take(&mut self.window);
            window.resize(needed.max(WINDOW), 0);
            let mut filled = 0;
            while filled < needed {
                match self
                    .file
                    .read_at(&mut window[filled..], offset + filled as u64)?
                {
                    0 => break,
                    length => filled += length,
                }
            }
            window.truncate(filled);
            (self.window, self.window_at) = (window, offset);
        }
        Ok(&self.window[(offset - self.window_at) as usize..])
    }

    /// The first whole frame within `range`. One that reaches past its end is not yet written.
    pub fn find(&mut self, range: Range<u64>) -> io::Result<Option<Header>> {
        let (run, mut offset) = (self.run, range.start);
        while offset + HEADER_SIZE as u64 <= range.end {
            if let Some(header) = Header::parse(run, offset, self.read(offset, HEADER_SIZE)?) {
                return Ok((header.end() <= range.end).then_some(header));
            }
            let nearby = self.read(offset + 1, HEADER_SIZE)?.find(MAGIC);
            let bytes = self.read(
                offset + 1,
                if nearby.is_some() {
                    HEADER_SIZE
                } else {
                    SEARCH_WINDOW
                },
            )?;
            if bytes.len() < HEADER_SIZE {
                break;
            }
            offset += 1 + bytes.find(MAGIC).unwrap_or(bytes.len() - MAGIC.len()) as u64;
        }
        Ok(None)
    }

    /// The frame's payload, or `None` if it is damaged.
    pub fn payload(&mut self, header: &Header) -> io::Result<Option<Payload>> {
        let length = header.length as usize;
        let bytes = self.read(header.offset + HEADER_SIZE as u64, length)?;
        Ok(bytes
            .get(..length)
            .and_then(|bytes| header.payload(bytes.to_vec())))
    }

    /// The payload of the frame that starts exactly at `offset`, or `None` if it is damaged.
    pub fn payload_at(&mut self, offset: u64) -> io::Result<Option<Payload>> {
        match Header::parse(self.run, offset, self.read(offset, HEADER_SIZE)?) {
            Some(header) => self.payload(&header),
            None => Ok(None),
        }
    }

    /// Shows each whole frame within `range` to `visit`, and returns where the last one ends.
    pub fn walk(
        &mut self,
        mut range: Range<u64>,
        mut visit: impl FnMut(&mut Self, Header) -> io::Result<()>,
    ) -> io::Result<u64> {
        while let Some(header) = self.find(range.clone())? {
            visit(self, header)?;
            range.start = header.end();
        }
        Ok(range.start)
    }
}

/// Opens a file for its writer, and makes its name last.
pub fn open_for_writing(path: &Path) -> io::Result<File> {
    let file = OpenOptions::new()
        .read(true)
        .write(true)
        .create(true)
        .truncate(false)
        .open(path)?;
    if file.metadata()?.len() == 0 {
        // Some filesystems cannot sync a folder, and need not.
        let _ = path.parent().map(|folder| File::open(folder)?.sync_all());
    }
    Ok(file)
}

/// Waits until what was written is safe. Network filesystems report a full quota only here: some
/// when the file is synced, and some when a descriptor for it is closed.
pub fn make_durable(file: &File) -> io::Result<()> {
    file.sync_data()?;
    Ok(nix::unistd::close(file.try_clone()?)?)
}

pub struct Appender {
    file: File,
    run: RunId,
    end: u64,
}

impl Appender {
    /// Goes on after the last whole frame of the file, which is created if need be.
    pub fn open(path: &Path, run: RunId) -> io::Result<Self> {
        let mut frames = FrameFile::new(open_for_writing(path)?, run);
        let size = frames.size()?;
        let end = frames.walk(0..size, |_, _| Ok(()))?;
        Self::at(frames.file, run, end)
    }

    /// Goes on at `end`. A torn frame there must go, or it would claim the next ones as its payload.
    pub fn at(file: File, run: RunId, end: u64) -> io::Result<Self> {
        if file.metadata()?.len() > end {
            file.set_len(end)?;
        }
        Ok(Self { file, run, end })
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    /// Writes the frames with one call, and returns their offsets.
    pub fn append<'a>(
        &mut self,
        payloads: impl IntoIterator<Item = &'a Payload>,
    ) -> io::Result<Vec<u64>> {
        let (mut offsets, mut frames, mut end) = (Vec::new(), Vec::new(), self.end);
        for payload in payloads {
            offsets.push(end);
            frames.push((payload.header(self.run, end), payload));
            end += payload.framed_size();
        }
        let mut parts: Vec<IoSlice<'_>> = frames
            .iter()
            .flat_map(|(header, payload)| [header, &payload.compressed])
            .map(|part| IoSlice::new(part))
            .collect();
        let mut left = parts.as_mut_slice();
        self.file.seek(SeekFrom::Start(self.end))?;
        while !left.is_empty() {
            match self.file.write_vectored(left)? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                length => IoSlice::advance_slices(&mut left, length),
            }
        }
        self.end = end;
        Ok(offsets)
    }

    pub fn sync(&self) -> io::Result<()> {
        make_durable(&self.file)
    }

    /// Runs `write` and syncs. If either fails, the file is as it was before.
    pub fn commit<T>(&mut self, write: impl FnOnce(&mut Self) -> io::Result<T>) -> io::Result<T> {
        let before = self.end;
        write(self)
            .and_then(|done| self.sync().map(|()| done))
            .inspect_err(|_| {
                self.end = before;
                // If even this fails, the next commit writes over the remains.
                let _ = self.file.set_len(before);
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::frames::Kind;

    const RUN: RunId = RunId(9);

    /// A file of numbered frames, and where each starts and the last one ends.
    fn sample() -> (Vec<u8>, Vec<usize>) {
        let (mut bytes, mut bounds) = (Vec::new(), vec![0]);
        for number in 0..12u32 {
            Payload::of(Kind(1), &(number, [MAGIC; 3])).unwrap().frame(
                RUN,
                bytes.len() as u64,
                &mut bytes,
            );
            bounds.push(bytes.len());
        }
        (bytes, bounds)
    }

    fn survivors(bytes: &[u8]) -> Vec<usize> {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(bytes, 0).unwrap();
        let mut found = Vec::new();
        let visit = |file: &mut FrameFile, header| {
            found.extend(
                file.payload(&header)?
                    .and_then(|payload| payload.value::<u32>())
                    .map(|number| number as usize),
            );
            Ok(())
        };
        FrameFile::new(file, RUN)
            .walk(0..bytes.len() as u64, visit)
            .unwrap();
        found
    }

    #[test]
    fn a_cut_at_any_offset_keeps_every_frame_before_it() {
        let (bytes, bounds) = sample();
        for cut in 0..=bytes.len() {
            assert_eq!(
                survivors(&bytes[..cut]),
                (0..12)
                    .filter(|&frame| bounds[frame + 1] <= cut)
                    .collect::<Vec<_>>()
            );
        }
    }

    #[test]
    fn a_flipped_byte_or_a_block_of_zeros_costs_only_the_frames_that_it_touches() {
        let (bytes, bounds) = sample();
        for at in 0..bytes.len() {
            let (mut flipped, mut zeroed) = (bytes.clone(), bytes.clone());
            flipped[at] ^= 0x10;
            zeroed[at..bytes.len().min(at + 100)].fill(0);
            for damaged in [flipped, zeroed] {
                let is_intact = |&frame: &usize| {
                    damaged[bounds[frame]..bounds[frame + 1]]
                        == bytes[bounds[frame]..bounds[frame + 1]]
                };
                assert_eq!(
                    survivors(&damaged),
                    (0..12).filter(is_intact).collect::<Vec<_>>(),
                    "at {at}"
                );
            }
        }
    }

    #[test]
    fn appending_after_a_torn_frame_hides_nothing() {
        let (bytes, bounds) = sample();
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &bytes[..bounds[3] + HEADER_SIZE + 1]).unwrap();
        Appender::open(file.path(), RUN)
            .unwrap()
            .append([&Payload::of(Kind(1), &77u32).unwrap()])
            .unwrap();
        assert_eq!(survivors(&std::fs::read(&file).unwrap()), [0, 1, 2, 77]);
    }
}
