//! The files of a task's `--stdout` and `--stderr`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;

use bstr::BString;
use hqt_core::job::Job;
use hqt_core::paths::path;
use hqt_core::task::Stream;
use nix::libc;

#[derive(Default)]
pub struct OutputFiles {
    /// By stream.
    files: [Option<(BString, File)>; 2],
}

#[derive(Debug, thiserror::Error)]
#[error("cannot write {path}: {cause}")]
pub struct FileError {
    path: BString,
    cause: io::Error,
}

fn at(path: &BString) -> impl Fn(io::Error) -> FileError {
    move |cause| FileError {
        path: path.clone(),
        cause,
    }
}

fn create(file: &BString, job: Option<&Job>) -> io::Result<File> {
    if let Some(folder) = path(file).parent() {
        fs::create_dir_all(folder)?;
    }
    // As Slurm does, so that jobs which share a file do not write over each other.
    let appends = job.is_some_and(|job| job.appends);
    let flags = if appends { 0 } else { libc::O_TRUNC };
    File::options()
        .create(true)
        .append(true)
        .mode(0o666 & !job.and_then(Job::umask).unwrap_or(0))
        .custom_flags(flags)
        .open(path(file))
}

impl OutputFiles {
    /// Makes the files and their folders. Unless the `job` appends, an earlier attempt's are emptied.
    pub fn create(paths: &[Option<BString>; 2], job: Option<&Job>) -> Result<Self, FileError> {
        let mut files = [None, None];
        for (index, path) in paths.iter().enumerate() {
            let Some(path) = path else {
                continue;
            };
            let file = match &files[0] {
                Some((stdout, file)) if stdout == path => File::try_clone(file),
                _ => create(path, job),
            };
            files[index] = Some((path.clone(), file.map_err(at(path))?));
        }
        Ok(Self { files })
    }

    pub fn write(&mut self, stream: Stream, bytes: &[u8]) -> Result<(), FileError> {
        match &mut self.files[stream as usize] {
            Some((path, file)) => file.write_all(bytes).map_err(at(path)),
            None => Ok(()),
        }
    }

    /// NFS reports a full quota only now.
    pub fn close(self) -> Result<(), FileError> {
        for (path, file) in self.files.into_iter().flatten() {
            nix::unistd::close(file)
                .map_err(io::Error::from)
                .map_err(at(&path))?;
        }
        Ok(())
    }
}
