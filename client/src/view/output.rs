//! Writes tasks' output in the order of their ids: what there is now, or as it comes.

use std::io::{self, Write};
use std::time::Duration;

use bytesize::ByteSize;
use hqt_core::ids::{IdRange, IdSet, TaskId, all_in, everything};
use hqt_core::ledger::Phase;
use hqt_core::rundir::catalog::Catalog;
use hqt_core::rundir::details::{Details, WINDOW, windows};
use hqt_core::rundir::layout::{CATALOG, RunDir, RunDirError};
use hqt_core::rundir::output::OutputReader;
use hqt_core::task::Stream;

use super::console::tell;

/// A follower looks for more at first this often, and less and less often while there is none.
const EAGER: Duration = Duration::from_millis(20);
const PATIENT: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub enum OutputError {
    #[error(transparent)]
    Run(#[from] RunDirError),
    #[error("cannot write the output: {0}")]
    Write(#[from] io::Error),
}

/// Each stream that is wanted, with where it goes.
pub type Sinks<'a> = [(Stream, &'a mut dyn Write)];

#[derive(Default)]
pub struct Printer {
    reader: OutputReader,
    /// Whether some output could not be read back.
    pub met_damage: bool,
    /// The run was over when the details were last brought up to date.
    has_read_all: bool,
}

impl Printer {
    /// Writes what there is of a task's last attempt beyond `offsets`, and moves them on.
    pub fn print(
        &mut self,
        details: &Details,
        task: TaskId,
        sinks: &mut Sinks<'_>,
        offsets: &mut [u64; 2],
    ) -> io::Result<()> {
        let Some(last) = details.attempts.get(&task) else {
            return Ok(());
        };
        for (stream, sink) in sinks {
            let offset = &mut offsets[*stream as usize];
            *offset = self
                .reader
                .copy(&details.history, last, *stream, *offset, sink)?;
        }
        Ok(())
    }

    /// Says what is missing from a task's output, once all that there is has been written.
    pub fn account(
        &mut self,
        details: &Details,
        task: TaskId,
        sinks: &mut Sinks<'_>,
        offsets: &[u64; 2],
    ) -> io::Result<()> {
        let Some(end) = details
            .attempts
            .get(&task)
            .and_then(|last| last.end.as_ref())
        else {
            return Ok(());
        };
        for (stream, sink) in sinks {
            let tally = end.streams[*stream as usize];
            if offsets[*stream as usize] < tally.kept {
                self.met_damage = true;
                sink.flush()?;
                tell(format_args!(
                    "the output of task {task} is damaged after byte {}. Running the task file again replaces it",
                    offsets[*stream as usize]
                ));
            } else if tally.dropped > 0 {
                sink.flush()?;
                tell(format_args!(
                    "--max-output dropped {} from the middle of task {task}'s output",
                    ByteSize(tally.dropped)
                ));
            }
        }
        Ok(())
    }

    /// Says so, once, if results of `tasks` may have been in a spool that is gone.
    pub fn check_spools(&mut self, details: &Details, tasks: &IdSet) {
        let lacks_results = || {
            tasks
                .iter()
                .flat_map(IdRange::iter)
                .any(|task| !details.status(task).phase.has_ended())
        };
        if let Some(spool) = details.history.spools.iter().find(|spool| !spool.exists())
            && !self.met_damage
            && lacks_results()
        {
            self.met_damage = true;
            tell(format_args!(
                "the spool {} is gone, with any output that was in it. Running the task file again replaces that",
                spool.display()
            ));
        }
    }

    pub fn print_all(
        &mut self,
        run: &RunDir,
        tasks: &IdSet,
        sinks: &mut Sinks<'_>,
    ) -> Result<(), OutputError> {
        for window in windows(tasks) {
            let details = Details::load(run, window.clone())?;
            self.check_spools(&details, &window);
            for &task in details.attempts.keys() {
                let mut offsets = [0; 2];
                self.print(&details, task, sinks, &mut offsets)?;
                self.account(&details, task, sinks, &offsets)?;
            }
        }
        Ok(sinks.iter_mut().try_for_each(|(_, sink)| sink.flush())?)
    }

    /// Writes each task's output as it comes and until the task has ended, or the run `is_over`.
    pub fn follow(
        &mut self,
        run: &RunDir,
        wanted: &IdSet,
        sinks: &mut Sinks<'_>,
        is_over: &dyn Fn() -> bool,
    ) -> Result<(), OutputError> {
        let (mut from, mut catalog_size, mut pause) = (TaskId::FIRST, None, EAGER);
        let mut details = Details::load(run, IdSet::new())?;
        loop {
            let was_over = is_over();
            let size = run.file(CATALOG).metadata().ok().map(|file| file.len());
            if std::mem::replace(&mut catalog_size, size) == size {
                sinks.iter_mut().try_for_each(|(_, sink)| sink.flush())?;
                if was_over || !wanted.overlaps(&(from..TaskId::MAX)) {
                    return Ok(());
                }
                rest(&mut pause);
                continue;
            }
            let workload = Catalog::load(run)?.workload;
            let mut tasks: IdSet = workload.all_ids().intersection(wanted).collect();
            tasks.remove(TaskId(0)..from);
            for task in tasks.iter().flat_map(IdRange::iter) {
                if !details.covers(task) {
                    details = Details::load(
                        run,
                        all_in(task..task + WINDOW).intersection(wanted).collect(),
                    )?;
                }
                let retries = workload
                    .origin_of(task)
                    .map_or(0, |origin| workload.groups[origin.group].spec.retries);
                self.follow_task(&mut details, task, retries, sinks, is_over)?;
                from = task + 1;
            }
        }
    }

    fn follow_task(
        &mut self,
        details: &mut Details,
        task: TaskId,
        retries: u32,
        sinks: &mut Sinks<'_>,
        is_over: &dyn Fn() -> bool,
    ) -> Result<(), OutputError> {
        let (mut offsets, mut shown, mut pause) = ([0; 2], None, Duration::ZERO);
        loop {
            let (status, last) = (details.status(task), details.attempts.get(&task));
            let attempt = last
                .map(|last| (last.epoch, last.number))
                .filter(|&attempt| {
                    attempt == (status.epoch, status.attempt) || status.phase.has_ended()
                });
            if attempt.is_some() {
                if std::mem::replace(&mut shown, attempt) != attempt
                    && std::mem::take(&mut offsets) != [0; 2]
                {
                    sinks.iter_mut().try_for_each(|(_, sink)| sink.flush())?;
                    tell(format_args!(
                        "task {task} runs again, and its output starts over"
                    ));
                }
                self.print(details, task, sinks, &mut offsets)?;
            }
            let will_be_retried = status.phase == Phase::Failed
                && status.began
                && last.is_some_and(|last| last.failures <= retries);
            if (status.phase.has_ended() && !will_be_retried) || self.has_read_all {
                if attempt.is_some() {
                    self.account(details, task, sinks, &offsets)?;
                }
                details.forget(task);
                return Ok(());
            }
            sinks.iter_mut().try_for_each(|(_, sink)| sink.flush())?;
            rest(&mut pause);
            self.has_read_all = is_over();
            details.catch_up()?;
        }
    }
}

fn rest(pause: &mut Duration) {
    std::thread::park_timeout(*pause);
    *pause = (*pause * 3 / 2).clamp(EAGER, PATIENT);
}

/// `--print`: follows both streams of all tasks to our own. A closed pipe ends it, and not the run.
pub fn print_both(run: &RunDir, is_over: &dyn Fn() -> bool) -> Result<(), OutputError> {
    let (mut output, mut errors) = (io::BufWriter::new(io::stdout()), io::stderr());
    match Printer::default().follow(
        run,
        &everything(),
        &mut [(Stream::Stdout, &mut output), (Stream::Stderr, &mut errors)],
        is_over,
    ) {
        Err(OutputError::Write(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}
