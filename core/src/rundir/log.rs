//! The log: what has happened to a run, over all its continuations.
//!
//! It is plain text, so that `tail` and `grep` work on it. An entry starts with the time, in
//! RFC 3339 form and in UTC, and its later lines are indented. Nothing is decided from the log, so
//! it is never synced, and a crash may cost its last entries.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::time::{Duration, UNIX_EPOCH};

use bstr::ByteSlice;

use crate::rundir::layout::{self, Doing, RunDir, RunDirError, TRIMMED_LOG};
use crate::rundir::reading::open_for_reading;

const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_TEXT_BYTES: usize = 8 << 10;
/// The end of the year 9999, after which RFC 3339 has no dates.
const MAX_UNIX_MILLIS: u64 = 253_402_300_799_999;

const INDENT: &str = "    ";
/// Ends an entry that was too long, or whose writing was interrupted.
const CUT_SHORT: &str = " [cut short]";
const OLDER_ENTRIES_DROPPED: &str = "older entries were dropped, to keep the log within 1 MiB";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogEntry {
    pub unix_millis: u64,
    pub text: String,
}

/// What could be read of a log.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Log {
    /// In the order in which they were written.
    pub entries: Vec<LogEntry>,
    /// Lines that belong to no entry, as a crash of the machine can leave them.
    pub damaged_lines: usize,
}

impl LogEntry {
    /// The entry as the file has it, with a newline at its end.
    pub fn to_lines(&self) -> String {
        let time = UNIX_EPOCH + Duration::from_millis(self.unix_millis.min(MAX_UNIX_MILLIS));
        let mut text = String::new();
        for character in self.text.trim_end().chars() {
            if text.len() >= MAX_TEXT_BYTES {
                text.push_str(CUT_SHORT);
                break;
            }
            if character == '\n' {
                text.push('\n');
                text.push_str(INDENT);
            } else {
                push_harmless(&mut text, character);
            }
        }
        format!("{} {text}\n", humantime::format_rfc3339_millis(time))
    }
}

/// Entries quote what tasks and Slurm have printed, which must not act on the reader's terminal.
fn push_harmless(text: &mut String, character: char) {
    if character.is_control() && character != '\t' {
        text.extend(character.escape_default());
    } else {
        text.push(character);
    }
}

/// Adds entries to the run's log. Only the run's owner may call this.
///
/// After an error, such as a full disk, the log is still readable and may be appended to again.
pub fn append(run: &RunDir, entries: &[LogEntry]) -> Result<(), RunDirError> {
    if entries.is_empty() {
        return Ok(());
    }
    let lines: String = entries.iter().map(LogEntry::to_lines).collect();
    append_lines(run, &lines).doing("write", &run.file(layout::LOG))
}

fn append_lines(run: &RunDir, lines: &str) -> io::Result<()> {
    let mut file = OpenOptions::new()
        .read(true)
        .append(true)
        .create(true)
        .open(run.file(layout::LOG))?;
    let length = file.metadata()?.len();

    let mut addition = String::new();
    if has_torn_end(&file, length)? {
        addition.push_str(CUT_SHORT);
        addition.push('\n');
    }
    addition.push_str(lines);

    if length + addition.len() as u64 > MAX_FILE_BYTES as u64 {
        let mut whole = read_end(&mut file)?;
        whole.extend_from_slice(addition.as_bytes());
        return replace(run, &newer_half(&whole));
    }
    let written = file.write_all(addition.as_bytes());
    if written.is_err()
        && let Err(error) = file.set_len(length)
    {
        // The next append marks the torn end.
        tracing::debug!(%error, "cannot take back a part of an entry");
    }
    written
}

fn has_torn_end(file: &File, length: u64) -> io::Result<bool> {
    let Some(last) = length.checked_sub(1) else {
        return Ok(false);
    };
    let mut byte = [0];
    file.read_exact_at(&mut byte, last)?;
    Ok(byte != *b"\n")
}

/// All of a log that has kept to its bound, and the end of any other.
fn read_end(file: &mut File) -> io::Result<Vec<u8>> {
    let start = file.metadata()?.len().saturating_sub(MAX_FILE_BYTES as u64);
    file.seek(SeekFrom::Start(start))?;
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The newest entries that fit in half of the bound, after one that says that others are gone.
fn newer_half(log: &[u8]) -> Vec<u8> {
    let cut = log.len().saturating_sub(MAX_FILE_BYTES / 2);
    let mut start = 0;
    for line in log.lines_with_terminator() {
        if start >= cut
            && let Some(first_kept) = parse_first_line(line)
        {
            let notice = LogEntry {
                unix_millis: first_kept.unix_millis,
                text: OLDER_ENTRIES_DROPPED.to_owned(),
            };
            return [notice.to_lines().as_bytes(), &log[start..]].concat();
        }
        start += line.len();
    }
    Vec::new()
}

/// Renames a new file over the log, so that a reader sees all of the old one or all of the new.
fn replace(run: &RunDir, contents: &[u8]) -> io::Result<()> {
    let trimmed = run.file(TRIMMED_LOG);
    let replaced =
        fs::write(&trimmed, contents).and_then(|()| fs::rename(&trimmed, run.file(layout::LOG)));
    if replaced.is_err() {
        // The first error is the one to report.
        let _ = fs::remove_file(&trimmed);
    }
    replaced
}

/// The run's log, or `None` if it has none, as with a run that only hqt 0.1 has worked on.
pub fn read(run: &RunDir) -> Result<Option<Log>, RunDirError> {
    let path = run.file(layout::LOG);
    let mut file = match open_for_reading(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened.doing("read", &path)?,
    };
    let bytes = read_end(&mut file).doing("read", &path)?;
    Ok(Some(parse(&bytes)))
}

fn parse(bytes: &[u8]) -> Log {
    let mut log = Log::default();
    let mut is_in_entry = false;
    for line in bytes.lines() {
        if let Some(entry) = parse_first_line(line) {
            log.entries.push(entry);
            is_in_entry = true;
        } else if is_in_entry
            && let Some(later_line) = line.strip_prefix(INDENT.as_bytes())
            && let Some(entry) = log.entries.last_mut()
        {
            entry.text.push('\n');
            entry.text.push_str(&harmless(later_line));
        } else {
            log.damaged_lines += 1;
            is_in_entry = false;
        }
    }
    if is_in_entry
        && !bytes.ends_with(b"\n")
        && let Some(entry) = log.entries.last_mut()
    {
        entry.text.push_str(CUT_SHORT);
    }
    log
}

fn parse_first_line(line: &[u8]) -> Option<LogEntry> {
    let (time, text) = line.split_once_str(" ")?;
    let time = humantime::parse_rfc3339(time.to_str().ok()?).ok()?;
    let since_epoch = time.duration_since(UNIX_EPOCH).ok()?;
    Some(LogEntry {
        unix_millis: u64::try_from(since_epoch.as_millis()).ok()?,
        text: harmless(text),
    })
}

fn harmless(line: &[u8]) -> String {
    let mut text = String::new();
    for character in line.chars() {
        push_harmless(&mut text, character);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run_in(folder: &tempfile::TempDir) -> RunDir {
        RunDir::create(folder.path().to_owned()).unwrap()
    }

    fn entry(unix_millis: u64, text: &str) -> LogEntry {
        LogEntry {
            unix_millis,
            text: text.to_owned(),
        }
    }

    #[test]
    fn entries_are_plain_lines_and_read_back_as_written() {
        let folder = tempfile::tempdir().unwrap();
        let run = run_in(&folder);
        assert_eq!(read(&run).unwrap(), None);
        let entries = [
            entry(1_500, "job 7 started"),
            entry(61_000, "srun said:\n1970-01-01T00:00:00.000Z no entry\n\né"),
        ];
        append(&run, &entries[..1]).unwrap();
        append(&run, &entries[1..]).unwrap();
        assert_eq!(
            fs::read_to_string(run.file(layout::LOG)).unwrap(),
            "1970-01-01T00:00:01.500Z job 7 started\n\
             1970-01-01T00:01:01.000Z srun said:\n    1970-01-01T00:00:00.000Z no entry\n    \n    é\n"
        );
        let log = read(&run).unwrap().unwrap();
        assert_eq!(log.entries, entries);
        assert_eq!(log.damaged_lines, 0);
    }

    #[test]
    fn no_entry_can_act_on_a_terminal_or_be_too_long_or_too_late() {
        assert_eq!(
            entry(u64::MAX, "a\x1b[2J\r\0\u{9b}b").to_lines(),
            "9999-12-31T23:59:59.999Z a\\u{1b}[2J\\r\\u{0}\\u{9b}b\n"
        );
        let long = entry(0, &"é\n".repeat(1 << 20)).to_lines();
        assert!(long.len() < MAX_TEXT_BYTES + 100);
        assert!(long.ends_with(" [cut short]\n"));
    }

    #[test]
    fn a_log_torn_anywhere_keeps_its_earlier_entries_and_takes_more() {
        let folder = tempfile::tempdir().unwrap();
        let run = run_in(&folder);
        let first = entry(1, "first");
        let torn = entry(2, "second\nof two lines").to_lines();
        let last = entry(3, "last");
        for cut in 1..torn.len() {
            fs::write(run.file(layout::LOG), first.to_lines() + &torn[..cut]).unwrap();
            assert_eq!(read(&run).unwrap().unwrap().entries[0], first);
            append(&run, std::slice::from_ref(&last)).unwrap();
            let log = read(&run).unwrap().unwrap();
            assert_eq!(log.entries.first(), Some(&first), "{cut}");
            assert_eq!(log.entries.last(), Some(&last), "{cut}");
            let is_marked = log.damaged_lines == 1 || log.entries[1].text.ends_with("[cut short]");
            assert_eq!(is_marked, !torn[..cut].ends_with('\n'), "{cut}: {log:?}");
        }
    }

    #[test]
    fn a_full_log_drops_its_older_half_and_says_so() {
        let folder = tempfile::tempdir().unwrap();
        let run = run_in(&folder);
        let text = format!("{0}\n{0}", "x".repeat(2000));
        for time in 0..700 {
            append(&run, &[entry(time, &text)]).unwrap();
            assert!(run.file(layout::LOG).metadata().unwrap().len() <= 1 << 20);
        }
        let log = read(&run).unwrap().unwrap();
        let (notice, kept) = log.entries.split_first().unwrap();
        assert_eq!(notice.text, OLDER_ENTRIES_DROPPED);
        assert!(kept.len() > 120);
        let newest: Vec<_> = (notice.unix_millis..700)
            .map(|time| entry(time, &text))
            .collect();
        assert!(kept == newest);
        assert_eq!(log.damaged_lines, 0);

        append(&run, &vec![entry(700, &text); 1000]).unwrap();
        assert!(run.file(layout::LOG).metadata().unwrap().len() <= 1 << 20);
        assert!(!run.file(TRIMMED_LOG).exists());
    }

    #[test]
    fn a_full_disk_is_an_error_that_names_the_log() {
        let folder = tempfile::tempdir().unwrap();
        let run = run_in(&folder);
        std::os::unix::fs::symlink("/dev/full", run.file(layout::LOG)).unwrap();
        let error = append(&run, &[entry(0, "lost")]).unwrap_err().to_string();
        assert!(error.contains("/log: No space left on device"), "{error}");
    }
}
