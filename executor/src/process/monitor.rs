//! Scans the running tasks' process trees now and then, to enforce memory limits, to pass signals on
//! and to finish terminations.
//!
//! A termination signals the task's process group at once. The monitor does the rest: it sends TERM
//! to the *strays*, which are the task's processes outside that group, and KILL to the group and the
//! strays when the grace period is over.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use hqt_core::ids::TaskId;
use hqt_core::task::{Failure, Outcome};
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use parking_lot::{Condvar, Mutex};

use super::control::{Control, Termination};
use super::memory_limit::{self, CloseLooks, Verdict};
use super::recipients::{self, signal_each};
use super::tree::{self, Census, Descendant};
use crate::clock;

/// The time between scans while a task has a memory limit or is being ended.
const SHORT_INTERVAL: Duration = Duration::from_millis(100);
/// The time between scans that only measure memory.
const LONG_INTERVAL: Duration = Duration::from_secs(1);
/// The monitor rests at least this many times as long as a scan took, however many processes there are.
const REST_FACTOR: u32 = 20;

pub struct Monitor {
    requests: Mutex<Requests>,
    has_request: Condvar,
    oom_kills: AtomicI64,
}

/// What the monitor's thread has not picked up yet.
#[derive(Default)]
struct Requests {
    terminations: Vec<Arc<Control>>,
    signals: Vec<(Arc<Control>, Signal)>,
}

/// The node's count of out-of-memory kills at some moment.
#[derive(Clone, Copy)]
pub struct OomMark(i64);

/// A task that is being ended.
struct Ending {
    control: Arc<Control>,
    strays_had_term: bool,
    /// It had a process before the present scan began.
    has_started: bool,
}

impl Default for Monitor {
    fn default() -> Self {
        Self {
            requests: Mutex::default(),
            has_request: Condvar::new(),
            oom_kills: tree::oom_kills().into(),
        }
    }
}

impl Monitor {
    /// Ends a task with this outcome: TERM now, and KILL after `grace`.
    pub fn terminate(&self, control: &Arc<Control>, outcome: Outcome, grace: Duration) {
        self.begin(control, Termination::new(outcome, grace));
    }

    /// As [`terminate`](Self::terminate), for a task whose processes have had a signal already.
    pub fn let_end(&self, control: &Arc<Control>, outcome: Outcome, grace: Duration) {
        let mut termination = Termination::new(outcome, grace);
        termination.is_signalled = true;
        self.begin(control, termination);
    }

    fn begin(&self, control: &Arc<Control>, termination: Termination) {
        if control.terminate(termination) {
            self.requests.lock().terminations.push(Arc::clone(control));
            self.has_request.notify_one();
        }
    }

    /// Sends `signal` to the task's processes that expect it, or to all if none does.
    pub fn pass_on(&self, control: &Arc<Control>, signal: Signal) {
        self.requests
            .lock()
            .signals
            .push((Arc::clone(control), signal));
        self.has_request.notify_one();
    }

    /// The count at the last scan, which costs no system call.
    pub fn oom_mark(&self) -> OomMark {
        OomMark(self.oom_kills.load(Ordering::Relaxed))
    }

    /// Whether the kernel has killed any process for memory since `mark`.
    pub fn has_oom_kill_since(&self, mark: OomMark) -> bool {
        let count = tree::oom_kills();
        self.oom_kills.store(count, Ordering::Relaxed);
        count > mark.0
    }

    /// The monitor's thread. `running_tasks` lists the tasks of the moment.
    pub fn run(&self, running_tasks: impl Fn() -> Vec<Arc<Control>>) -> ! {
        let mut endings = Vec::new();
        let mut last_scan = Instant::now();
        let mut rest = Duration::ZERO;
        let mut has_scanned = false;
        let mut close_looks = CloseLooks::default();
        let mut census = Census::default();
        loop {
            let requests = self.wait_for_requests();
            for control in requests.terminations {
                endings.push(Ending {
                    strays_had_term: control.termination().is_some_and(|it| it.is_signalled),
                    control,
                    has_started: false,
                });
            }
            for ending in &mut endings {
                ending.has_started = ending.control.group().is_some();
            }

            let running = running_tasks();
            let has_limits = running.iter().any(|task| task.memory_limit.is_some());
            let interval = if has_limits {
                rest
            } else {
                rest.max(LONG_INTERVAL)
            };
            let is_due = !running.is_empty() && last_scan.elapsed() >= interval;
            if is_due || !endings.is_empty() || !requests.signals.is_empty() {
                // In awake time, or a suspension during a scan would earn a rest of hours.
                let began = clock::now();
                self.oom_kills.store(tree::oom_kills(), Ordering::Relaxed);
                let processes = processes_by_task(&running, census.take());
                // The first scan has had to look at every process of the node.
                if std::mem::replace(&mut has_scanned, true) {
                    rest = clock::since(began) * REST_FACTOR;
                }

                for (control, signal) in &requests.signals {
                    deliver(*signal, control, processes_of(&processes, control));
                }
                endings.retain_mut(|ending| {
                    ending.advance(&running, processes_of(&processes, &ending.control))
                });
                self.enforce_memory_limits(&running, &processes, &mut close_looks);
                last_scan = Instant::now();
            }
        }
    }

    fn wait_for_requests(&self) -> Requests {
        let mut requests = self.requests.lock();
        if requests.terminations.is_empty() && requests.signals.is_empty() {
            self.has_request.wait_for(&mut requests, SHORT_INTERVAL);
        }
        std::mem::take(&mut *requests)
    }

    /// Holds each task to its memory limit, as far as the figures of this round can tell.
    fn enforce_memory_limits(
        &self,
        running: &[Arc<Control>],
        processes: &ByTask,
        close_looks: &mut CloseLooks,
    ) {
        let mut over = Vec::new();
        let mut doubted = Vec::new();
        let mut in_doubt = Vec::new();
        for control in running {
            let own = processes_of(processes, control);
            control.note_memory(resident_bytes(own));
            let Some(limit) = control.memory_limit else {
                continue;
            };
            let processes = match control.number {
                0 => with_ranks(processes, control.task),
                _ => own.to_vec(),
            };
            match memory_limit::at_a_glance(&processes, limit) {
                Verdict::Within => {}
                Verdict::Over => over.push((control, limit)),
                Verdict::InDoubt => {
                    doubted.push((control, limit));
                    in_doubt.push((processes, limit));
                }
            }
        }
        for ((control, limit), is_over) in doubted.into_iter().zip(close_looks.round(&in_doubt)) {
            if is_over {
                over.push((control, limit));
            }
        }
        // All are chosen before the first is killed, which then seems to hold nothing.
        let mut culprits = Vec::new();
        for (control, limit) in over {
            // A line's limit covers its ranks, and can be passed just before the rank's own.
            if let Some(rank) = largest_rank(control, running, processes) {
                culprits.push((rank, limit));
            }
            culprits.push((control, limit));
        }
        for (control, limit) in culprits {
            self.kill_for_memory(control, limit);
        }
    }

    fn kill_for_memory(&self, control: &Arc<Control>, limit: u64) {
        // The user has given that of one rank.
        let outcome = Outcome::Failed(Failure::MemoryLimit(limit.min(control.profile.need.memory)));
        self.terminate(control, outcome, Duration::ZERO);
    }
}

/// A task, and the [number](Control::number) of a control of it.
type Owner = (TaskId, u32);
type ByTask = BTreeMap<Owner, Vec<Descendant>>;

fn resident_bytes(processes: &[Descendant]) -> u64 {
    processes.iter().map(|it| it.resident_bytes).sum()
}

/// The rank with a limit of its own that holds the most memory, if that is more than `line` holds.
fn largest_rank<'a>(
    line: &Control,
    running: &'a [Arc<Control>],
    processes: &ByTask,
) -> Option<&'a Arc<Control>> {
    // A line that is being ended has its cause already.
    if line.number != 0 || line.termination().is_some() {
        return None;
    }
    // The scan's resident sizes would mislead, since they count a shared page for each process.
    // This figure is slow to read, so a task without such ranks must not wait for it.
    let held_by = |control: &Control| memory_limit::held_by(processes_of(processes, control));
    let (rank, bytes) = running
        .iter()
        .filter(|it| it.task == line.task && it.number != 0 && it.memory_limit.is_some())
        .map(|rank| (rank, held_by(rank)))
        .max_by_key(|(_, bytes)| *bytes)?;
    (bytes > held_by(line)).then_some(rank)
}

fn with_ranks(processes: &ByTask, task: TaskId) -> Vec<Descendant> {
    let of_task = processes.range((task, 0)..=(task, u32::MAX));
    of_task
        .flat_map(|(_, processes)| processes)
        .copied()
        .collect()
}

fn processes_of<'a>(processes: &'a ByTask, control: &Control) -> &'a [Descendant] {
    processes
        .get(&(control.task, control.number))
        .map_or(&[], Vec::as_slice)
}

impl Ending {
    /// Sends the signals that are due, and returns whether anything is left of the task.
    fn advance(&mut self, running: &[Arc<Control>], processes: &[Descendant]) -> bool {
        if self.has_started && processes.is_empty() {
            self.control.note_gone();
        }
        let strays = self.strays(running, processes);
        let termination = self.control.termination();
        if termination.and_then(|ending| ending.grace_left()).is_none() {
            self.control.signal(Signal::SIGKILL);
            signal_each(&strays, Signal::SIGKILL);
        } else if !self.strays_had_term {
            signal_each(&strays, Signal::SIGTERM);
            self.strays_had_term = true;
        }

        let is_running = running.iter().any(|other| self.is(other));
        is_running || !strays.is_empty()
    }

    fn strays(&self, running: &[Arc<Control>], processes: &[Descendant]) -> Vec<Pid> {
        // Once the task runs here again, the strays of its two attempts cannot be told apart.
        let is_rerun = |other: &Arc<Control>| {
            (other.task, other.number) == (self.control.task, self.control.number)
                && !self.is(other)
        };
        if running.iter().any(is_rerun) {
            return Vec::new();
        }
        let group = self.control.group();
        processes
            .iter()
            .filter(|process| Some(process.group) != group)
            .map(|process| process.pid)
            .collect()
    }

    fn is(&self, control: &Arc<Control>) -> bool {
        Arc::ptr_eq(&self.control, control)
    }
}

fn deliver(signal: Signal, control: &Control, processes: &[Descendant]) {
    let mut recipients = recipients::of(signal, processes);
    if recipients.is_empty() {
        control.signal(signal);
        let strays = processes
            .iter()
            .filter(|it| Some(it.group) != control.group());
        recipients.extend(strays.map(|it| it.pid));
    }
    signal_each(&recipients, signal);
}

/// A process belongs to a task through its group, else through its parent, else through the
/// `HQ_TASK_ID` in its environment.
fn processes_by_task(running: &[Arc<Control>], descendants: Vec<Descendant>) -> ByTask {
    let task_of_group: HashMap<Pid, Owner> = running
        .iter()
        .filter_map(|control| Some((control.group()?, (control.task, control.number))))
        .collect();
    let mut task_of_process: HashMap<Pid, Owner> = HashMap::new();
    let mut processes = ByTask::new();
    for process in descendants {
        let task = task_of_group
            .get(&process.group)
            .or_else(|| task_of_process.get(&process.parent))
            .copied()
            .or_else(|| Some((tree::task_in_environment(process.pid)?, 0)));
        if let Some(task) = task {
            task_of_process.insert(process.pid, task);
            processes.entry(task).or_default().push(process);
        }
    }
    processes
}
