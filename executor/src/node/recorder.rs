//! Puts one attempt's start and output in the outbox, or in its own files, and makes its result.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use bstr::BString;
use hqt_core::job::JobIds;
use hqt_core::ledger::causes::IN_SETUP;
use hqt_core::rundir::results::record::{End, Record, Start};
use hqt_core::task::{Failure, Outcome, Stream};

use super::output_files::{FileError, OutputFiles};
use super::queue::Queued;
use super::shared::Shared;
use super::slot_table::PlacedTask;
use crate::clock;
use crate::process::control::Control;
use crate::process::pipes::Observer;
use crate::process::watch::Ended;
use crate::shell::environment::NodeFacts;
use crate::spool::capture::{Capture, Part};

/// A task whose file cannot be written ends as a program would that had written the file itself.
const CANNOT_WRITE: Outcome = Outcome::Failed(Failure::Exit(1));

pub struct Recorder<'a> {
    shared: &'a Shared,
    control: &'a Arc<Control>,
    start: Start,
    /// By stream.
    captures: [Capture; 2],
    value_bytes: u64,
    paths: [Option<BString>; 2],
    files: OutputFiles,
    file_error: Option<FileError>,
}

fn unix_millis() -> u64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.as_millis() as u64
}

fn paths_of(Queued { task, profile, .. }: &Queued, node: &NodeFacts) -> [Option<BString>; 2] {
    match &profile.job {
        Some(job) => job.files_of(
            JobIds::of(node.run_id).identity(task.attempt.task, &task.variables),
            &node.name,
        ),
        None => profile.files.clone(),
    }
}

impl<'a> Recorder<'a> {
    pub fn new(
        shared: &'a Shared,
        PlacedTask {
            launch, control, ..
        }: &'a PlacedTask,
    ) -> Self {
        Self {
            shared,
            control,
            start: Start {
                attempt: launch.queued.task.attempt,
                unix_millis: unix_millis(),
                place: control.place.clone(),
            },
            captures: Stream::BOTH.map(|_| Capture::new(launch.queued.profile.max_output)),
            paths: paths_of(&launch.queued, &shared.shells.node),
            value_bytes: 0,
            files: OutputFiles::default(),
            file_error: None,
        }
    }

    /// The attempt starts now, after any wait for its node's setup.
    pub fn begin(&mut self) -> Result<(), FileError> {
        self.start.unix_millis = unix_millis();
        let job = self.control.profile.job.as_deref();
        self.files = OutputFiles::create(&self.paths, job)?;
        Ok(())
    }

    /// To both streams, whether it was kept or not.
    pub fn written_bytes(&self) -> u64 {
        let tallies = self.captures.iter().map(Capture::tally);
        tallies.map(|tally| tally.kept + tally.dropped).sum()
    }

    fn has_file(&self, stream: Stream) -> bool {
        self.paths.get(stream as usize).is_some_and(Option::is_some)
    }

    /// Returns how long it waited for room.
    fn keep(&mut self, stream: Stream, Part { offset, bytes }: Part<'_>) -> Duration {
        if bytes.is_empty() {
            return Duration::ZERO;
        }
        self.control
            .output_bytes
            .fetch_add(bytes.len() as u64, Ordering::Relaxed);
        if !self.has_file(stream) {
            let attempt = self.start.attempt;
            return self
                .shared
                .outbox
                .add(|backlog| backlog.push_output(attempt, stream, offset, &bytes));
        }

        let began = clock::now();
        if self.file_error.is_none()
            && let Err(error) = self.files.write(stream, &bytes)
        {
            self.file_error = Some(error);
            self.shared
                .monitor
                .terminate(self.control, CANNOT_WRITE, self.shared.settings.grace);
        }
        clock::since(began)
    }

    pub fn into_result(mut self, fingerprint: u64, ended: Ended) -> End {
        for stream in Stream::BOTH {
            self.keep(stream, self.captures[stream as usize].held_back());
        }
        let mut streams = self.captures.each_ref().map(Capture::tally);
        for stream in Stream::BOTH {
            if self.has_file(stream) {
                streams[stream as usize].kept = 0;
            }
        }

        let mut outcome = ended.outcome;
        let mut stderr_tail: BString = match &outcome {
            Outcome::Succeeded => BString::default(),
            Outcome::Failed(Failure::CannotStart(cause)) => cause.as_str().into(),
            _ => self.captures[Stream::Stderr as usize].stderr_tail().into(),
        };
        if ended.is_in_setup && matches!(outcome, Outcome::Failed(_)) {
            stderr_tail.extend(IN_SETUP);
        }
        if let Some(error) = self.file_error.or(self.files.close().err()) {
            stderr_tail = format!("hqt: {error}\n").into();
            if outcome == Outcome::Succeeded {
                outcome = CANNOT_WRITE;
            }
        }
        End {
            stderr_tail,
            streams,
            start: self.start,
            fingerprint,
            outcome,
            usage: ended.usage,
            value_size: ended.value_size,
        }
    }
}

impl Observer for Recorder<'_> {
    fn record_start(&mut self) -> Duration {
        self.shared
            .outbox
            .add(|backlog| backlog.push(Record::Started(self.start.clone())))
    }

    fn record_output(&mut self, stream: Stream, bytes: &[u8]) -> Duration {
        if stream == Stream::Value {
            let offset = self.value_bytes;
            self.value_bytes += bytes.len() as u64;
            return self.keep(
                stream,
                Part {
                    offset,
                    bytes: bytes.into(),
                },
            );
        }
        let admitted = self.captures[stream as usize].admit(bytes);
        self.keep(stream, admitted)
    }
}
