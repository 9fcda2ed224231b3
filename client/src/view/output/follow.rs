//! Writes tasks' output as it comes, for `hqt cat --follow` and `--print`.
//!
//! The follower stays with one task until that has ended for good, and then goes on to the next id.
//! After the last it waits for the catalog to grow. It polls, since nothing tells a host of writes
//! by another, and it always asks whether the run is over before it reads: what it then reads is all.
//!
//! A failure can be retracted after the follower has passed it, when its node is found to be broken.
//! So at the end it looks at the tasks that had not succeeded once more.

use std::io;
use std::time::{Duration, Instant};

use hqt_core::ids::{IdRange, IdSet, TaskId, all_in};
use hqt_core::ledger::{Ledger, Phase};
use hqt_core::rundir::catalog::{Catalog, Lines};
use hqt_core::rundir::details::{AttemptId, Details, Output, WINDOW, windows};
use hqt_core::rundir::layout::{CATALOG, Doing, RunDir, RunDirError};
use hqt_core::rundir::loss::LossCheck;
use hqt_core::rundir::outage::{Outage, retry};
use hqt_core::rundir::reading::open_for_reading;
use hqt_core::storage::pace;
use hqt_core::task::{Failure, Outcome, Variable};
use hqt_core::workload::Workload;
use hqt_executor::quota::probe;

use super::omissions::Omissions;
use super::sink::{OutputError, Sink};
use super::tagged::{common_variables, tag_of};
use crate::view::console::tell;
use crate::view::loss::Completeness;

/// The pause between two looks grows from the one to the other while there is nothing new.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// Output that cannot be read may just have been taken back by its writer. It counts as damaged
/// once its result has been found this many times without it.
const LOOKS_BEFORE_DAMAGE: u32 = 3;

/// Whether the run has ended, and its last summary is written.
pub type IsOver<'a> = &'a mut dyn FnMut() -> Result<bool, RunDirError>;

struct Follower<'a, 'sink> {
    run: &'a RunDir,
    wanted: IdSet,
    sinks: Vec<Sink<'sink>>,
    is_over: IsOver<'a>,
    workload: Workload,
    tags: bool,
    /// Those of `workload`.
    lines: Option<Lines>,
    common_variables: Vec<Variable>,
    details: Details,
    /// The run was over before the details were last read.
    has_read_all: bool,
    has_waited: bool,
    is_shared: bool,
    last_look: Instant,
    /// The tasks that the follower has passed, each with the status that it had then.
    passed: Ledger,
    omissions: Omissions,
}

pub fn follow<'a>(
    run: &'a RunDir,
    wanted: IdSet,
    sinks: Vec<Sink<'_>>,
    tags: bool,
    is_over: IsOver<'a>,
) -> Result<Completeness, OutputError> {
    let mut follower = Follower {
        run,
        wanted,
        sinks,
        is_over,
        details: retry(|| Details::load(run, IdSet::new()))?,
        workload: Workload::default(),
        tags,
        lines: None,
        common_variables: Vec::new(),
        has_read_all: false,
        has_waited: false,
        is_shared: probe::is_shared(&run.path),
        last_look: Instant::now(),
        passed: Ledger::default(),
        omissions: Omissions::default(),
    };
    follower.follow_catalog()?;

    let mut loss_check = retry(|| LossCheck::begin(run))?;
    let all_tasks = retry(|| Catalog::load(run))?.workload.all_ids();
    if follower.has_waited {
        follower.revisit_failures()?;
    }
    follower.flush()?;
    loss_check.note(&follower.passed, follower.passed.live(), &all_tasks);
    let loss = loss_check.finish(&all_tasks)?;
    Ok(follower.omissions.conclude(loss.as_ref()))
}

impl Follower<'_, '_> {
    fn follow_catalog(&mut self) -> Result<(), OutputError> {
        let mut known_size = None;
        let mut pause = Pause::default();
        loop {
            let was_over = retry(&mut *self.is_over)?;
            let size = retry(|| catalog_size(self.run))?;
            if size != known_size {
                known_size = size;
                self.follow_listed_tasks()?;
                pause = Pause::default();
            } else if was_over || self.wanted.is_empty() {
                return Ok(());
            } else {
                self.wait(&mut pause)?;
            }
        }
    }

    /// Follows the wanted tasks that are in the catalog now, and takes them out of the wanted.
    fn follow_listed_tasks(&mut self) -> Result<(), OutputError> {
        let catalog = retry(|| Catalog::load(self.run))?;
        self.workload = catalog.workload;
        self.lines = Some(catalog.lines);
        self.common_variables = common_variables(&self.workload);
        let tasks: IdSet = self.workload.all_ids().intersection(&self.wanted).collect();
        for task in tasks.iter().flat_map(IdRange::iter) {
            if !self.details.covers(task) {
                let window = all_in(task..task + WINDOW);
                retry(|| {
                    self.details
                        .turn_to(window.intersection(&self.wanted).collect())
                })?;
            }
            self.follow_task(task)?;
            self.pass(task)?;
            self.details.forget(task);
        }

        if let Some(last) = tasks.last() {
            self.wanted.remove(TaskId(0)..last.end);
        }
        self.passed.admit(&tasks);
        Ok(())
    }

    /// Copies the task's output until it has ended for good, or the run has.
    fn follow_task(&mut self, task: TaskId) -> Result<(), OutputError> {
        let mut shown = None;
        let mut looks_without_output = 0;
        let mut pause = Pause::default();
        loop {
            self.copy_new_output(task, &mut shown)?;
            if self.has_read_all {
                return Ok(());
            }
            if self.has_ended_for_good(task) {
                looks_without_output += 1;
                if self.has_copied_all(task) || looks_without_output >= LOOKS_BEFORE_DAMAGE {
                    return Ok(());
                }
            } else {
                looks_without_output = 0;
            }

            self.wait(&mut pause)?;
            self.has_read_all = retry(&mut *self.is_over)?;
            if self.has_read_all {
                // The journal's writer can take entries back too, which only a fresh read makes good.
                retry(|| self.details.reload())?;
            } else if Outage::default()
                .tolerate(self.details.catch_up())?
                .is_none()
            {
                // A read that was cut short may have been applied in part.
                retry(|| self.details.reload())?;
            }
        }
    }

    /// `shown` is the attempt of which output has been copied so far.
    fn copy_new_output(
        &mut self,
        task: TaskId,
        shown: &mut Option<AttemptId>,
    ) -> Result<(), OutputError> {
        let Some(attempt) = self.attempt_to_show(task) else {
            return Ok(());
        };
        let is_another = shown.replace(attempt) != Some(attempt);
        if is_another && self.sinks.iter().any(|sink| sink.written() > 0) {
            self.flush()?;
            tell(format_args!(
                "task {task} runs again, and its output starts over"
            ));
            self.start_over();
        }
        if is_another
            && self.tags
            && let (Some(lines), Some(position)) =
                (&mut self.lines, self.workload.ids.position(task))
        {
            let (task, _) = retry(|| lines.task(&self.workload, position, 0))?;
            for sink in &mut self.sinks {
                sink.set_tag(tag_of(&task, &self.common_variables))?;
            }
        }
        for sink in &mut self.sinks {
            sink.copy(&mut self.details, &self.workload, task)?;
        }
        Ok(())
    }

    /// An earlier failure's output is not shown while the task waits for its next attempt.
    fn attempt_to_show(&self, task: TaskId) -> Option<AttemptId> {
        let Output::Of(attempt) = self.details.output(task) else {
            return None;
        };
        let is_current = self.details.current_attempt(task).is_some();
        (is_current || self.details.status(task).phase.has_ended()).then_some(attempt.id)
    }

    /// A failure is stored before the coordinator decides to retry it.
    fn has_ended_for_good(&self, task: TaskId) -> bool {
        let status = self.details.status(task);
        let has_failed = status.phase == Phase::Failed && status.began;
        status.phase.has_ended() && !(has_failed && self.may_run_again(task))
    }

    fn may_run_again(&self, task: TaskId) -> bool {
        let Some(origin) = self.workload.origin_of(task) else {
            return false;
        };
        let spec = &self.workload.groups[origin.group].spec;
        let end = self
            .details
            .current_attempt(task)
            .and_then(|it| it.end.as_ref());
        let has_more_memory = match end.map(|end| &end.outcome) {
            Some(&Outcome::Failed(Failure::MemoryLimit(limit))) => {
                let mut needs = (0..).map_while(|step| spec.need_after(origin.combination, step));
                needs.any(|need| need.memory > limit)
            }
            _ => false,
        };
        has_more_memory || self.details.retries_used(task) < spec.retries
    }

    fn has_copied_all(&self, task: TaskId) -> bool {
        match self.details.output(task) {
            Output::Of(attempt) => self.sinks.iter().all(|sink| sink.has_all_of(attempt)),
            Output::Absent | Output::Stale => true,
        }
    }

    /// Notes how the task stands and what is left out of its output, and gets ready for the next.
    fn pass(&mut self, task: TaskId) -> io::Result<()> {
        if self.attempt_to_show(task).is_some() {
            for sink in &mut self.sinks {
                self.omissions.check(&self.details, task, sink)?;
            }
        } else if let Output::Stale = self.details.output(task) {
            self.omissions.note_stale(task);
        }
        self.passed.apply(task.alone(), self.details.status(task));
        self.start_over();
        Ok(())
    }

    /// Copies the output of the tasks that have run again since they were passed.
    fn revisit_failures(&mut self) -> Result<(), OutputError> {
        let mut unsuccessful = IdSet::new();
        for range in self.passed.live().iter() {
            for (tasks, status) in self.passed.statuses(range.clone()) {
                if status.phase.has_ended() && status.phase != Phase::Succeeded {
                    unsuccessful.insert(tasks);
                }
            }
        }

        for window in windows(&unsuccessful) {
            retry(|| self.details.turn_to(window.clone()))?;
            for task in window.iter().flat_map(IdRange::iter) {
                let status = self.details.status(task);
                if status > self.passed.status(task) && status.began {
                    self.flush()?;
                    tell(format_args!(
                        "task {task} has run again, and its new output follows out of turn"
                    ));
                    self.omissions.forget_stale(task);
                    self.copy_new_output(task, &mut None)?;
                    self.pass(task)?;
                }
                self.passed.apply(task.alone(), status);
            }
        }
        Ok(())
    }

    fn start_over(&mut self) {
        for sink in &mut self.sinks {
            sink.start_over();
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        for sink in &mut self.sinks {
            sink.flush()?;
        }
        Ok(())
    }

    fn wait(&mut self, pause: &mut Pause) -> io::Result<()> {
        self.flush()?;
        self.has_waited = true;
        pause.take();
        // Each look opens every results file, and on a shared filesystem each open asks a server.
        if self.is_shared {
            let gap = pace::gap_between_looks(self.details.file_count());
            std::thread::park_timeout(gap.saturating_sub(self.last_look.elapsed()));
            self.last_look = Instant::now();
        }
        Ok(())
    }
}

/// `None` while a new run has no catalog. The file is opened, since only that makes NFS ask.
fn catalog_size(run: &RunDir) -> Result<Option<u64>, RunDirError> {
    let path = run.file(CATALOG);
    match open_for_reading(&path).and_then(|file| file.metadata()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        metadata => Ok(Some(metadata.doing("open", &path)?.len())),
    }
}

/// The first is no pause at all, since what has been read may be old.
#[derive(Default)]
struct Pause(Duration);

impl Pause {
    /// `--print` unparks the thread when the run is over.
    fn take(&mut self) {
        std::thread::park_timeout(self.0);
        self.0 = (self.0 * 3 / 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
    }
}
