//! The thread that writes the journal, the summary and the log, and sees that the run is still ours.

use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use hqt_core::rundir::epoch::Claim;
use hqt_core::rundir::journal::Journal;
use hqt_core::rundir::layout::{LISTEN_REQUEST, RunDir, RunDirError, exists_now};
use hqt_core::rundir::log::{self, LogEntry};
use hqt_core::rundir::replaced;
use hqt_core::rundir::rollback::Rollback;
use hqt_core::rundir::summary::{Contact, ProcessMark, Summary, SummaryWriter, now_millis};

use super::events::{Event, Events};
use super::network;
use super::sync_pace::SyncPace;
use crate::coordinator::action::Write;
use crate::coordinator::input::{ErrorText, Input, Unwritten, Written};
use crate::slurm::programs;
use crate::view::ending::log_entry;
use crate::view::record::{RunTitle, summary_of};

/// How often it looks whether the run is still ours, when nothing is written.
const ROUND: Duration = Duration::from_millis(250);
/// A summary that nobody waits for is written no more often than this.
const SUMMARY_INTERVAL: Duration = Duration::from_millis(500);
/// An unchanged summary is written again after this long, as the heartbeat.
const HEARTBEAT: Duration = Duration::from_secs(9);
/// One write and one port can be waiting.
const JOBS_BOUND: usize = 2;
/// While the disk does not answer, further entries of the log are dropped.
const LOG_BOUND: usize = 4096;

enum Job {
    Write(Box<Write>),
    /// The coordinator has begun to listen on this port.
    Listening(u16),
}

/// The first thread's end. None of its calls blocks.
#[derive(Clone)]
pub struct Store {
    jobs: SyncSender<Job>,
    log: SyncSender<LogEntry>,
}

/// What the store's thread is given.
pub struct RunFiles {
    pub run: RunDir,
    pub claim: Claim,
    pub journal: Journal,
    pub summary_writer: SummaryWriter,
    pub rollback: Rollback,
    pub title: RunTitle,
    pub contact: Contact,
    pub supervisor: Option<ProcessMark>,
}

impl Store {
    pub fn start(files: RunFiles, events: Events) -> io::Result<Self> {
        let (jobs, job_queue) = sync_channel(JOBS_BOUND);
        let (log, log_queue) = sync_channel(LOG_BOUND);
        let writer = RunWriter {
            journal_pace: SyncPace::of_journal(&files.run.path),
            files,
            events,
            log_queue,
            unwritten: None,
            written: None,
            has_begun: false,
        };
        std::thread::Builder::new()
            .name("store".into())
            .spawn(move || writer.work(&job_queue))?;
        Ok(Self { jobs, log })
    }

    pub fn write(&self, write: Box<Write>) {
        self.push(Job::Write(write));
    }

    pub fn announce_port(&self, port: u16) {
        self.push(Job::Listening(port));
    }

    fn push(&self, job: Job) {
        if self.jobs.try_send(job).is_err() {
            tracing::debug!("the store has stopped, since the run is no longer ours");
        }
    }

    pub fn log(&self, text: String) {
        let unix_millis = now_millis();
        if self.log.try_send(LogEntry { unix_millis, text }).is_err() {
            tracing::debug!("an entry of the run's log is dropped");
        }
    }
}

struct RunWriter {
    files: RunFiles,
    journal_pace: SyncPace,
    events: Events,
    log_queue: Receiver<LogEntry>,
    /// The latest summary, if it has been put off or could not be written.
    unwritten: Option<Summary>,
    /// The last summary that was written, and when.
    written: Option<(Summary, Instant)>,
    /// Tasks have begun to run.
    has_begun: bool,
}

impl RunWriter {
    fn work(mut self, jobs: &Receiver<Job>) {
        self.files.rollback.disarm();
        let mut has_reserve = false;
        loop {
            let job = jobs.recv_timeout(ROUND);
            if !self.files.claim.still_holds() {
                return self
                    .events
                    .send_input(Input::Superseded(self.files.run.path));
            }
            match job {
                Ok(Job::Write(write)) if write.status.has_ended() => {
                    return self.write_last(*write);
                }
                Ok(Job::Write(write)) => self.write(*write),
                Ok(Job::Listening(port)) => self.announce_port(port),
                Err(RecvTimeoutError::Timeout) if self.is_summary_due() => self.try_summary(),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            self.write_log(None);
            if !has_reserve {
                has_reserve = true;
                self.files.summary_writer.make_reserve();
            }
            self.look_for_listen_request();
        }
    }

    fn write(&mut self, write: Write) {
        // The start can no longer be refused, and the tasks may need the old run's room.
        if !self.has_begun && write.status.started_millis.is_some() {
            self.has_begun = true;
            replaced::discard(&self.files.run.path);
        }

        let mut summary = summary_of(&write.status, &self.files.title);
        summary.contact = Some(self.files.contact.clone());
        summary.supervisor = self.files.supervisor;
        summary.cluster = programs::chosen_cluster().cloned();
        self.unwritten = Some(summary);

        let is_awaited = write.is_awaited;
        let journal = self.append_to_journal(write);
        let mut summary = Ok(());
        if is_awaited || self.is_summary_due() {
            summary = self.write_summary();
        }
        self.events
            .send_input(Input::Written(Written { journal, summary }));
    }

    fn write_last(mut self, write: Write) {
        self.files.summary_writer.release_reserve();
        let mut summary = summary_of(&write.status, &self.files.title);
        let last_entry = log_entry(&summary);
        if write.status.rolls_back() {
            summary = self.files.rollback.perform(summary);
        }
        self.unwritten = Some(summary);

        let journal = self.append_to_journal(write);
        // Whoever sees that the run has ended finds the reason in its log.
        self.write_log(Some(last_entry));
        let summary = self.write_summary();
        self.events
            .send_input(Input::Written(Written { journal, summary }));
    }

    fn append_to_journal(&mut self, write: Write) -> Result<(), Unwritten> {
        if !write.entries.is_empty() {
            self.journal_pace.wait();
        }
        self.files.journal.append(&write.entries).map_err(|error| {
            if let RunDirError::Superseded(run) = &error {
                self.events.send_input(Input::Superseded(run.clone()));
            }
            Unwritten {
                entries: write.entries,
                cause: ErrorText::of(error),
            }
        })
    }

    fn is_summary_due(&self) -> bool {
        let (Some(summary), Some((last, written_at))) = (&self.unwritten, &self.written) else {
            return true;
        };
        let interval = if summary == last {
            HEARTBEAT
        } else {
            SUMMARY_INTERVAL
        };
        summary.state != last.state || written_at.elapsed() >= interval
    }

    /// If it fails, the coordinator's next write will too, and the coordinator hears of that.
    fn try_summary(&mut self) {
        if let Err(ErrorText(error)) = self.write_summary() {
            tracing::debug!(error, "cannot write the summary");
        }
    }

    fn write_summary(&mut self) -> Result<(), ErrorText> {
        let Some(summary) = self.unwritten.take() else {
            return Ok(());
        };
        // Others act on why the run has paused or stopped, and on whom a later owner must wait for.
        let last = self.written.as_ref().map(|(last, _)| last);
        let is_new_state = last.is_none_or(|last| last.state != summary.state);
        let is_listed = |executors| last.is_some_and(|last| last.executors.contains(executors));
        let is_durable =
            (is_new_state && summary.reason.is_some()) || !summary.executors.iter().all(is_listed);
        let writer = &mut self.files.summary_writer;
        let written = if is_durable {
            writer.write_durably(summary.clone())
        } else {
            writer.write(summary.clone())
        };
        if written.is_ok() {
            self.written = Some((summary, Instant::now()));
        } else {
            self.unwritten = Some(summary);
        }
        written.map_err(ErrorText::of)
    }

    fn write_log(&self, last_entry: Option<String>) {
        let mut entries: Vec<LogEntry> = self.log_queue.try_iter().take(LOG_BOUND).collect();
        if let Some(text) = last_entry {
            let unix_millis = now_millis();
            entries.push(LogEntry { unix_millis, text });
        }
        if let Err(error) = log::append(&self.files.run, &entries) {
            tracing::debug!(%error, "cannot add to the run's log");
        }
    }

    fn look_for_listen_request(&self) {
        let request = self.files.run.file(LISTEN_REQUEST);
        if self.files.contact.port.is_none() && exists_now(&request) {
            if let Err(error) = std::fs::remove_file(request) {
                tracing::debug!(%error, "cannot remove the request to listen");
            }
            self.events.send(Event::ListenRequested);
        }
    }

    fn announce_port(&mut self, port: u16) {
        self.files.contact.port = Some(port);
        self.files.contact.addresses = network::addresses();
        let last = self.written.as_ref().map(|(last, _)| last);
        if let Some(mut summary) = self.unwritten.take().or_else(|| last.cloned()) {
            summary.contact = Some(self.files.contact.clone());
            self.unwritten = Some(summary);
            self.try_summary();
        }
    }
}
