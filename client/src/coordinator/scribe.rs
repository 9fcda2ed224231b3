//! The thread that writes the journal and the summary, so that a slow disk holds up no decision.

use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use hqt_core::rundir::epoch::Claim;
use hqt_core::rundir::journal::{Entry, Journal};
use hqt_core::rundir::layout::{LISTEN_REQUEST, RunDir};
use hqt_core::rundir::summary::{Summary, SummaryWriter};

use super::event::{Event, Events};

/// How often it wakes to write what has gathered.
const ROUND: Duration = Duration::from_millis(250);
/// An unchanged summary is written again this often, as the heartbeat.
const HEARTBEAT: Duration = Duration::from_secs(10);
/// Entries beyond this, gathered while the disk is full, are dropped. The next resume decides afresh.
const MAX_UNWRITTEN: usize = 200_000;
/// How long a caller waits for a disk that does not answer.
const TIMEOUT: Duration = Duration::from_secs(30);

enum Job {
    Entries(Vec<Entry>),
    /// With a way to tell the caller that it, and all before it, is written.
    Summary(Box<Summary>, Option<SyncSender<()>>),
}

pub struct Scribe(SyncSender<Job>);

struct Desk {
    run: RunDir,
    claim: Claim,
    journal: Journal,
    writer: SummaryWriter,
    unwritten: Vec<Entry>,
    summary: Option<Summary>,
    /// The last summary that was written, and when.
    written: Option<(Summary, Instant)>,
}

impl Scribe {
    pub fn start(
        run: RunDir,
        claim: Claim,
        journal: Journal,
        writer: SummaryWriter,
        events: Events,
    ) -> std::io::Result<Self> {
        let (sender, jobs) = sync_channel(256);
        let desk = Desk {
            run,
            claim,
            journal,
            writer,
            unwritten: Vec::new(),
            summary: None,
            written: None,
        };
        std::thread::Builder::new()
            .name("scribe".into())
            .spawn(move || desk.work(&jobs, &events))?;
        Ok(Self(sender))
    }

    pub fn record(&self, entries: Vec<Entry>) {
        // It is gone only once the run is another's.
        let _ = self.0.send(Job::Entries(entries));
    }

    /// If the scribe is behind, the next summary will do.
    pub fn publish(&self, summary: Summary) {
        let _ = self.0.try_send(Job::Summary(Box::new(summary), None));
    }

    /// Returns once readers can see `summary` and all that was recorded before it.
    pub fn publish_now(&self, summary: Summary) {
        let (done, wait) = sync_channel(1);
        let _ = self
            .0
            .send(Job::Summary(Box::new(summary), Some(done)))
            .map(|()| wait.recv_timeout(TIMEOUT));
    }
}

impl Desk {
    fn work(mut self, jobs: &Receiver<Job>, events: &Events) {
        let (mut last_round, mut has_reserve) = (Instant::now(), false);
        loop {
            let mut waiting = None;
            match jobs.recv_timeout(ROUND) {
                Ok(Job::Entries(entries)) => self.unwritten.extend(entries),
                Ok(Job::Summary(summary, done)) => (self.summary, waiting) = (Some(*summary), done),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            let is_news = self.summary.as_ref().map(|summary| summary.state)
                != self.written.as_ref().map(|(summary, _)| summary.state);
            if waiting.is_none()
                && !is_news
                && last_round.elapsed() < ROUND
                && self.unwritten.len() < MAX_UNWRITTEN / 2
            {
                continue;
            }
            last_round = Instant::now();
            if !self.claim.still_holds() {
                let _ = events.blocking_send(Event::Superseded);
                return;
            }
            self.write(is_news, waiting.is_some());
            drop(waiting);
            if self
                .summary
                .as_ref()
                .is_some_and(|summary| summary.state.has_ended())
            {
                return;
            }
            if !std::mem::replace(&mut has_reserve, true) {
                self.writer.make_reserve();
            }
            let is_local = self
                .summary
                .as_ref()
                .and_then(|summary| summary.contact.as_ref())
                .is_some_and(|contact| contact.port.is_none());
            if is_local
                && self.run.file(LISTEN_REQUEST).exists()
                && events.try_send(Event::Knocked).is_ok()
            {
                let _ = std::fs::remove_file(self.run.file(LISTEN_REQUEST));
            }
        }
    }

    fn write(&mut self, is_news: bool, is_awaited: bool) {
        let Some(summary) = &self.summary else { return };
        if summary.state.has_ended() {
            self.writer.release_reserve();
        }
        // A failure here means a full disk, which the executors report. Both are tried again next round.
        let kept = if self.journal.append(&self.unwritten).is_ok() {
            0
        } else {
            MAX_UNWRITTEN
        };
        self.unwritten.truncate(kept);
        let is_due = |(last, at): &(Summary, Instant)| {
            at.elapsed()
                >= if last == summary {
                    HEARTBEAT
                } else {
                    ROUND * 2
                }
        };
        if is_news || is_awaited || self.written.as_ref().is_none_or(is_due) {
            match self
                .writer
                .write(summary.clone(), is_news && summary.reason.is_some())
            {
                Ok(()) => self.written = Some((summary.clone(), Instant::now())),
                Err(error) => tracing::debug!("{error}"),
            }
        }
    }
}
