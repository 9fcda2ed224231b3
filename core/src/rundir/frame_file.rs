//! A file of frames: found again after damage, and appended to by its one writer.

use std::fs::{File, OpenOptions};
use std::io::{self, IoSlice, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bstr::ByteSlice;
use nix::errno::Errno;

use crate::format::frames::{HEADER_SIZE, Header, MAGIC, Payload};
use crate::ids::RunId;
use crate::rundir::reading::open_for_reading;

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
        Ok(Self::new(open_for_reading(path)?, run))
    }

    /// Goes on with the file that has this name now.
    pub fn reopen(&mut self, path: &Path) -> io::Result<()> {
        *self = Self::open(path, self.run)?;
        Ok(())
    }

    /// Call this when the file may have been written to since the last read.
    pub fn forget_what_was_read(&mut self) {
        self.window.clear();
    }

    /// The file's size now. Later reads see all that was written up to it.
    pub fn size(&mut self) -> io::Result<u64> {
        self.forget_what_was_read();
        Ok(self.file.metadata()?.len())
    }

    /// The bytes from `offset`: `needed` of them if the file has that many, and perhaps more.
    fn read(&mut self, offset: u64, needed: usize) -> io::Result<&[u8]> {
        let window_end = self.window_at + self.window.len() as u64;
        if offset < self.window_at || offset.saturating_add(needed as u64) > window_end {
            self.move_window(offset, needed)?;
        }
        Ok(&self.window[(offset - self.window_at) as usize..])
    }

    fn move_window(&mut self, offset: u64, needed: usize) -> io::Result<()> {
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
        self.window = window;
        self.window_at = offset;
        Ok(())
    }

    /// The first whole frame within `range`. One that reaches past its end is not yet written.
    pub fn find(&mut self, range: Range<u64>) -> io::Result<Option<Header>> {
        let mut offset = range.start;
        while offset.saturating_add(HEADER_SIZE as u64) <= range.end {
            if let Some(header) = Header::parse(self.run, offset, self.read(offset, HEADER_SIZE)?) {
                return Ok((header.end() <= range.end).then_some(header));
            }
            match self.next_candidate(offset + 1)? {
                Some(candidate) => offset = candidate,
                None => break,
            }
        }
        Ok(None)
    }

    /// The first place from `offset` on where a frame may start, or `None` at the end of the file.
    fn next_candidate(&mut self, offset: u64) -> io::Result<Option<u64>> {
        if let Some(distance) = self.read(offset, HEADER_SIZE)?.find(MAGIC) {
            return Ok(Some(offset + distance as u64));
        }
        let bytes = self.read(offset, SEARCH_WINDOW)?;
        if bytes.len() < HEADER_SIZE {
            return Ok(None);
        }
        // The magic may lie across the end of what was read.
        let distance = bytes.find(MAGIC).unwrap_or(bytes.len() - MAGIC.len());
        Ok(Some(offset + distance as u64))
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
    if file.metadata()?.len() == 0
        && let Some(folder) = path.parent()
        && let Err(error) = sync_folder(folder)
    {
        tracing::debug!(folder = %folder.display(), %error, "cannot sync a folder");
    }
    Ok(file)
}

/// Waits until the names in `folder` are safe. Some filesystems cannot sync a folder, and need not.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    let cannot_sync = |error: &io::Error| {
        let errno = error.raw_os_error().map(Errno::from_raw);
        matches!(
            errno,
            Some(Errno::EINVAL | Errno::EBADF | Errno::ENOSYS | Errno::EOPNOTSUPP)
        )
    };
    match File::open(folder)?.sync_all() {
        Err(error) if cannot_sync(&error) => Ok(()),
        synced => synced,
    }
}

/// Waits until what was written is safe. Network filesystems report a full quota only here: some
/// when the file is synced, and some when a descriptor for it is closed.
pub fn make_durable(file: &File) -> io::Result<()> {
    file.sync_data()?;
    Ok(nix::unistd::close(file.try_clone()?)?)
}

/// The one writer of a file of frames.
pub struct Appender {
    file: File,
    run: RunId,
    end: u64,
}

impl Appender {
    /// Goes on after the last whole frame of `file`.
    pub fn after_last_frame(file: File, run: RunId) -> io::Result<Self> {
        let mut frames = FrameFile::new(file, run);
        let size = frames.size()?;
        let end = frames.walk(0..size, |_, _| Ok(()))?;
        Self::at(frames.file, run, end)
    }

    /// Goes on at `end`. A torn frame there must go, or it would claim the next ones as its
    /// payload.
    pub fn at(file: File, run: RunId, end: u64) -> io::Result<Self> {
        if file.metadata()?.len() > end {
            file.set_len(end)?;
        }
        Ok(Self { file, run, end })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    /// Writes the frames with one call, and returns their offsets.
    pub fn append<'a>(
        &mut self,
        payloads: impl IntoIterator<Item = &'a Payload>,
    ) -> io::Result<Vec<u64>> {
        let mut offsets = Vec::new();
        let mut frames = Vec::new();
        let mut end = self.end;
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
        let committed = write(self).and_then(|written| {
            self.sync()?;
            Ok(written)
        });
        if committed.is_err() {
            self.end = before;
            if let Err(error) = self.file.set_len(before) {
                tracing::debug!(%error, "cannot take a failed write back; the next goes over it");
            }
        }
        committed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::frames::Kind;

    const RUN: RunId = RunId(9);

    /// A file of numbered frames, and where each starts and the last one ends.
    fn sample() -> (Vec<u8>, Vec<usize>) {
        let mut bytes = Vec::new();
        let mut bounds = vec![0];
        for number in 0..12u32 {
            let payload = Payload::of(Kind(1), &(number, [MAGIC; 3])).unwrap();
            payload.frame(RUN, bytes.len() as u64, &mut bytes);
            bounds.push(bytes.len());
        }
        (bytes, bounds)
    }

    fn survivors(bytes: &[u8]) -> Vec<usize> {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(bytes, 0).unwrap();
        let mut found = Vec::new();
        let visit = |file: &mut FrameFile, header| {
            if let Some(payload) = file.payload(&header)? {
                found.push(postcard::from_bytes(&payload.contents()?).unwrap());
            }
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
            let mut flipped = bytes.clone();
            let mut zeroed = bytes.clone();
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
        Appender::after_last_frame(file.reopen().unwrap(), RUN)
            .unwrap()
            .append([&Payload::of(Kind(1), &77u32).unwrap()])
            .unwrap();
        assert_eq!(survivors(&std::fs::read(&file).unwrap()), [0, 1, 2, 77]);
    }
}
