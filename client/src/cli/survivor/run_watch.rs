//! What a survivor sees of the run directory. A thread of its own reads it, so that a filesystem
//! that hangs cannot keep the survivor from requeueing its job.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use hqt_core::ids::JobId;
use hqt_core::rundir::epoch::judgement::{
    Evidence, HEARTBEAT_OVERDUE, LONG_SILENCE, PortState, ProcessState,
};
use hqt_core::rundir::epoch::{EpochFile, Observer, SlurmState};
use hqt_core::rundir::journal;
use hqt_core::rundir::layout::{RunDir, results_file, results_numbers};
use hqt_core::rundir::results::reader::SpoolReader;
use hqt_core::rundir::summary::{Executors, Summary};

use crate::slurm::orphan::Run;

/// Enough to try the port of a dead host, and well within Slurm's default `KillWait`.
const LOOK_TIMEOUT: Duration = Duration::from_secs(10);

pub struct RunWatch {
    requests: SyncSender<()>,
    answers: Receiver<Run>,
}

impl RunWatch {
    pub fn start(folder: &Path, job: JobId) -> io::Result<Self> {
        let mut reader = Reader {
            folder: folder.to_owned(),
            job,
            found: None,
        };
        Self::of(move || reader.look())
    }

    fn of(mut look: impl FnMut() -> Run + Send + 'static) -> io::Result<Self> {
        let (requests, requests_of_thread) = sync_channel(1);
        let (answers_of_thread, answers) = sync_channel(1);
        let work = move || {
            for () in requests_of_thread {
                if answers_of_thread.send(look()).is_err() {
                    return;
                }
            }
        };
        std::thread::Builder::new()
            .name("run_watch".into())
            .spawn(work)?;
        Ok(Self { requests, answers })
    }

    /// Has the run read, and does not wait for that.
    pub fn refresh(&self) {
        while let Ok(run) = self.answers.try_recv() {
            tracing::trace!(?run, "an earlier look at the run");
        }
        if self.requests.try_send(()).is_err() {
            tracing::debug!("the run directory has not answered the last look");
        }
    }

    pub fn look(&self) -> Run {
        self.look_within(LOOK_TIMEOUT)
    }

    fn look_within(&self, time: Duration) -> Run {
        self.refresh();
        self.answers.recv_timeout(time).unwrap_or(Run::Unknown)
    }
}

struct Reader {
    folder: PathBuf,
    job: JobId,
    /// `None` until this node has found the run directory.
    found: Option<(RunDir, Observer)>,
}

impl Reader {
    fn look(&mut self) -> Run {
        if self.found.is_none()
            && let Ok(run) = RunDir::find(&self.folder)
        {
            // Slurm is asked in turns, and not by the observers of all the nodes at once.
            let observer = Observer::for_reader(&run, |_| SlurmState::Unknown);
            self.found = Some((run, observer));
        }
        let Some((run, observer)) = &mut self.found else {
            return Run::Unknown;
        };
        let seen = match observer.look() {
            Ok(seen) => seen,
            Err(error) => {
                tracing::debug!(%error, "cannot read the run");
                return Run::Unknown;
            }
        };
        let evidence = seen.evidence;
        match evidence.owners_summary() {
            // The run may have been deleted, but this node may as well have lost the filesystem.
            _ if evidence.epoch_file == EpochFile::Missing => Run::Unknown,
            _ if seen.state.is_gone() && !may_be_cut_off(run, evidence) => Run::Over,
            _ if evidence.heartbeat.silent_for >= HEARTBEAT_OVERDUE => Run::Overdue,
            Some(summary) if uses_job(summary, self.job) => Run::UsesJob,
            _ => Run::IgnoresJob,
        }
    }
}

/// A closed port and a short silence are also what a firewall and a Ctrl-Z look like. But a
/// coordinator that dies on a sound host closes every connection, and so ends every executor.
fn may_be_cut_off(run: &RunDir, evidence: &Evidence) -> bool {
    let rests_on_the_port = evidence.coordinator == ProcessState::Unknown
        && evidence.port == PortState::Closed
        && evidence.heartbeat.silent_for < LONG_SILENCE;
    match evidence.owners_summary() {
        Some(summary) if rests_on_the_port => has_executors(run, summary).unwrap_or_else(|error| {
            tracing::debug!(%error, "cannot tell if the other executors have ended");
            true
        }),
        _ => false,
    }
}

/// Whether a node that is not known to be lost has yet to close a results file of this epoch.
fn has_executors(run: &RunDir, summary: &Summary) -> io::Result<bool> {
    let is_lost = |name: &str| {
        let mut entries = summary.nodes.iter().filter(|node| node.name == name);
        entries.clone().next().is_some() && entries.all(|node| node.state == "lost")
    };
    let mut folders = journal::spools(run).map_err(io::Error::other)?;
    folders.push(run.path.clone());
    for folder in folders {
        for number in results_numbers(&folder)? {
            let mut file = SpoolReader::open(&results_file(&folder, number), run.id)?;
            if file.index()?.is_some() {
                continue;
            }
            let size = file.size()?;
            let mut last_page = None;
            file.pages(0..size, |page, _| last_page = Some(page))?;
            if last_page.is_some_and(|page| page.epoch == summary.epoch && !is_lost(&page.node)) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn uses_job(summary: &Summary, our_job: JobId) -> bool {
    let is_ours =
        |executors: &Executors| matches!(executors, Executors::Step { job, .. } if *job == our_job);
    summary.job == Some(our_job) || summary.executors.iter().any(is_ours)
}

#[cfg(test)]
mod tests {
    use hqt_core::rundir::summary::NodeSummary;
    use hqt_executor::spool::writer::{Author, SpoolWriter};

    use super::*;

    #[test]
    fn a_filesystem_that_hangs_holds_up_no_look() {
        let (release, hang) = sync_channel(0);
        let watch = RunWatch::of(move || hang.recv().unwrap_or(Run::Unknown)).unwrap();
        for _ in 0..3 {
            assert_eq!(watch.look_within(Duration::ZERO), Run::Unknown);
        }
        release.send(Run::Over).unwrap();
    }

    #[test]
    fn a_closed_port_is_no_proof_while_another_executor_works() {
        let folder = tempfile::tempdir().unwrap();
        let run = RunDir::create(folder.path().to_owned()).unwrap();
        let open = |number, epoch, node: &str| {
            let author = Author {
                run: run.id,
                epoch,
                node: node.into(),
            };
            SpoolWriter::open(&results_file(&run.path, number), author).unwrap()
        };
        let _of_a_killed_run = open(0, 1, "n1");
        let _of_a_lost_node = open(1, 2, "n2");
        let working = open(2, 2, "n3");
        let lost = NodeSummary {
            name: "n2".into(),
            state: "lost".into(),
            ..NodeSummary::default()
        };
        let mut evidence = Evidence {
            port: PortState::Closed,
            summary: Some(Summary {
                epoch: 2,
                nodes: vec![lost],
                ..Summary::default()
            }),
            ..Evidence::default()
        };
        assert!(may_be_cut_off(&run, &evidence));
        evidence.heartbeat.silent_for = LONG_SILENCE;
        assert!(!may_be_cut_off(&run, &evidence));

        evidence.heartbeat.silent_for = HEARTBEAT_OVERDUE;
        working.close().unwrap();
        assert!(!may_be_cut_off(&run, &evidence));
    }
}
