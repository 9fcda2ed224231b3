//! Looks at the running tasks' whole process trees now and then: to hold each to its memory limit,
//! and to end the processes that a terminated task has moved out of its group.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use hqt_core::ids::TaskId;
use hqt_core::task::{Failure, Outcome};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::{Condvar, Mutex};

use super::control::Control;
use super::tree::{self, Descendant};

const WHEN_PRESSING: Duration = Duration::from_millis(100);
const OTHERWISE: Duration = Duration::from_secs(1);
/// It rests at least this many times as long as it looked, however many processes there are.
const REST_FACTOR: u32 = 20;

pub struct Monitor {
    /// Tasks that are being ended, each with whether its strays have had their TERM.
    terminated: Mutex<Vec<(Arc<Control>, bool)>>,
    news: Condvar,
    oom_kills: AtomicI64,
}

impl Default for Monitor {
    fn default() -> Self {
        Self {
            terminated: Mutex::default(),
            news: Condvar::new(),
            oom_kills: tree::oom_kills().into(),
        }
    }
}

impl Monitor {
    /// Ends a task with this outcome: TERM now, and KILL after `grace`.
    pub fn terminate(&self, control: &Arc<Control>, outcome: Outcome, grace: Duration) {
        if control.terminate(outcome, grace) {
            self.terminated.lock().push((Arc::clone(control), false));
            self.news.notify_one();
        }
    }

    /// A mark to give to [`has_killed_since`](Self::has_killed_since), which costs no system call.
    pub fn oom_mark(&self) -> i64 {
        self.oom_kills.load(Ordering::Relaxed)
    }

    /// Whether the kernel has killed any process for memory since `mark`.
    pub fn has_killed_since(&self, mark: i64) -> bool {
        let now = tree::oom_kills();
        self.oom_kills.store(now, Ordering::Relaxed);
        now > mark
    }

    /// Never returns. `running` lists the tasks of the moment.
    pub fn run(&self, running: impl Fn() -> Vec<Arc<Control>>) {
        let (mut last_look, mut rest) = (Instant::now(), Duration::ZERO);
        loop {
            let mut terminated = self.terminated.lock();
            let is_news = !self
                .news
                .wait_for(&mut terminated, WHEN_PRESSING)
                .timed_out();
            let mut terminated_now = std::mem::take(&mut *terminated);
            drop(terminated);

            let running = running();
            let is_pressing = running.iter().any(|control| control.memory_limit.is_some());
            let pause = rest.max(if is_pressing {
                Duration::ZERO
            } else {
                OTHERWISE
            });
            if is_news
                || !terminated_now.is_empty()
                || (!running.is_empty() && last_look.elapsed() >= pause)
            {
                let began = Instant::now();
                self.look(&running, &mut terminated_now);
                (last_look, rest) = (Instant::now(), began.elapsed() * REST_FACTOR);
            }
            self.terminated.lock().append(&mut terminated_now);
        }
    }

    fn look(&self, running: &[Arc<Control>], terminated: &mut Vec<(Arc<Control>, bool)>) {
        self.oom_kills.store(tree::oom_kills(), Ordering::Relaxed);
        let members = members_by_task(running);
        let members_of =
            |control: &Control| members.get(&control.task).map_or(&[][..], Vec::as_slice);

        for control in running {
            let resident = members_of(control)
                .iter()
                .map(|process| process.resident_bytes)
                .sum();
            control.note_memory(resident);
            let Some(limit) = control.memory_limit.filter(|&limit| resident > limit) else {
                continue;
            };
            // Forked workers share most of their pages, and the resident size counts them for each.
            let fair = members_of(control)
                .iter()
                .filter_map(|process| tree::proportional_bytes(process.pid));
            if fair.sum::<u64>() > limit {
                self.terminate(
                    control,
                    Outcome::Failed(Failure::MemoryLimit(limit)),
                    Duration::ZERO,
                );
            }
        }

        terminated.retain_mut(|(control, strays_warned)| {
            let is_rerun = running
                .iter()
                .any(|other| other.task == control.task && !Arc::ptr_eq(other, control));
            let is_due = control
                .termination()
                .is_none_or(|termination| termination.deadline <= Instant::now());
            let group = control.group();
            let strays = members_of(control)
                .iter()
                .filter(|process| !is_rerun && Some(process.group) != group);
            let strays: Vec<Pid> = strays.map(|process| process.pid).collect();
            if is_due {
                control.signal(Signal::SIGKILL);
            }
            if is_due || !std::mem::replace(strays_warned, true) {
                // One that has just exited needs no signal.
                strays.iter().for_each(|&pid| {
                    _ = kill(
                        pid,
                        if is_due {
                            Signal::SIGKILL
                        } else {
                            Signal::SIGTERM
                        },
                    )
                });
            }
            !strays.is_empty() || running.iter().any(|other| Arc::ptr_eq(other, control))
        });
    }
}

/// A process belongs to a task through its group, else through its parent, else by its own word.
fn members_by_task(running: &[Arc<Control>]) -> HashMap<TaskId, Vec<Descendant>> {
    let groups: HashMap<Pid, TaskId> = running
        .iter()
        .filter_map(|control| Some((control.group()?, control.task)))
        .collect();
    let mut owners: HashMap<Pid, TaskId> = HashMap::new();
    let mut members: HashMap<TaskId, Vec<Descendant>> = HashMap::new();
    for process in tree::descendants() {
        let known = groups
            .get(&process.group)
            .or_else(|| owners.get(&process.parent))
            .copied();
        if let Some(task) = known.or_else(|| tree::claimed_task(process.pid)) {
            owners.insert(process.pid, task);
            members.entry(task).or_default().push(process);
        }
    }
    members
}
