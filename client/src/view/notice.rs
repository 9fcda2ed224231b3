//! Puts a coordinator's notices into words, and decides which the user sees. The log gets them all.

use std::collections::HashSet;
use std::time::Duration;

use bytesize::ByteSize;
use hqt_core::ids::JobId;
use hqt_core::storage::blockage::BlockageKind;

use super::reasons;
use super::record::RunTitle;
use super::words::{self, counted};
use crate::coordinator::beginning::Beginning;
use crate::coordinator::ending::{NodeFault, NodeFaultKind};
use crate::coordinator::input::ErrorText;
use crate::coordinator::notice::{Notice, Pause};
use crate::coordinator::settings::RunSettings;
use crate::taskfile::diagnostic::printable;

/// Of the messages that are given only once, further ones are left out.
const MAX_REMEMBERED: usize = 100;
/// Further nodes of a list are only counted.
const NODES_NAMED: usize = 32;

pub struct Telling {
    pub text: String,
    /// It goes to the terminal, and not only to the log.
    pub is_shown: bool,
}

/// Who gets a message.
#[derive(Clone, Copy, PartialEq)]
enum Audience {
    Log,
    /// The user too, without `--quiet`.
    Info,
    /// The user too, in any case.
    Warning,
}

pub struct Narrator {
    /// The run and its task file, as the user would type them.
    run: String,
    source: String,
    is_quiet: bool,
    /// A program has the failures, and does with them as it sees fit.
    is_tied: bool,
    told_once: HashSet<String>,
}

impl Narrator {
    pub fn new(settings: &RunSettings, title: &RunTitle) -> Self {
        Self {
            run: settings.name.clone(),
            source: title.source.clone(),
            is_quiet: settings.is_quiet,
            is_tied: settings.tied_to.is_some(),
            told_once: HashSet::new(),
        }
    }

    /// `None` if it would only repeat itself.
    pub fn tell(&mut self, notice: &Notice) -> Option<Telling> {
        let text = self.text(notice);
        let is_told_once = matches!(
            notice,
            Notice::NodeNote(_) | Notice::PoolWaits(_) | Notice::QueueUnknown(_)
        );
        if is_told_once
            && (self.told_once.len() >= MAX_REMEMBERED || !self.told_once.insert(text.clone()))
        {
            return None;
        }
        let is_shown = match audience(notice) {
            Audience::Log => false,
            _ if self.is_tied && matches!(notice, Notice::NewFailure(..) | Notice::GpusUnused) => {
                false
            }
            Audience::Info => !self.is_quiet,
            Audience::Warning => true,
        };
        Some(Telling { text, is_shown })
    }

    fn text(&self, notice: &Notice) -> String {
        match notice {
            Notice::Began(beginning) => opening_line(beginning, &self.run),
            Notice::HeldByUlimit => "fewer tasks run at once than would fit, because of the hard \
                limit on open files (ulimit -Hn) or on processes (ulimit -u)"
                .to_owned(),
            Notice::GpusUnused => "the run has GPUs, but no task takes one, so none sees any. \
                Give tasks --gpus=1 (--hq-gpus=1) to use them"
                .to_owned(),
            Notice::Signalled(signal) => format!("got {signal}"),
            Notice::WasSuspended(time) => {
                format!("the coordinator was stopped for {}", words::duration(*time))
            }
            Notice::DrainRequested => {
                "draining: the running tasks finish, and no others start".to_owned()
            }
            Notice::DrainingOnInterrupt => "draining: the running tasks finish, and no others \
                start. Ctrl-C again stops them"
                .to_owned(),
            Notice::Closed => "closed: it ends when its tasks have".to_owned(),
            Notice::Cancelled(count) => format!("cancelled {}", counted(count, "task")),

            Notice::NewFailure(cause, label) => format!(
                "new failure: {}\n    {}{}",
                printable(cause.text.as_bytes()),
                reasons::example(&cause.example, label.as_ref(), &self.source),
                words::quoted(&cause.example.stderr_tail, 1, "    ")
            ),
            Notice::TooManyFailures => {
                "--max-fails is reached, so the other tasks are cancelled".to_owned()
            }

            Notice::Roster { nodes, job } => format!("working on {}{}", names(nodes), of_job(*job)),
            Notice::Joined {
                nodes,
                job,
                capacity,
            } => format!(
                "{}{} joined, with {}",
                counted(nodes, "node"),
                of_job(*job),
                words::resources(capacity)
            ),
            Notice::NodeNote(text) | Notice::FromLauncher(text) => text.clone(),
            Notice::NodesMissing(count) => {
                format!(
                    "{} did not come up, and the run goes on without",
                    counted(count, "node")
                )
            }
            Notice::LeftOut(fault) => {
                format!("{}. The run goes on without it", reasons::node_fault(fault))
            }
            Notice::Lost {
                fault,
                running,
                delay,
                goes_on: true,
            } => loss(fault, *running, *delay),
            Notice::Lost { fault, .. } => reasons::node_fault(fault),
            Notice::Silent(node) => format!("node {node} is silent, and gets no new tasks"),
            Notice::HeardAgain(node) => format!("node {node} is heard again"),
            Notice::Left(node) => format!("node {node} has left"),
            Notice::SetAside { node, failures } => format!(
                "node {node} is set aside: tasks keep failing there and succeed elsewhere. \
                 Its {} will run again on other nodes",
                counted(failures, "failed task")
            ),
            Notice::Reinstated(node) => {
                format!("node {node} is used again: it was not to blame for its failures")
            }

            Notice::JobSuspended(job) => {
                format!("job {job} is suspended, and the run waits for it")
            }
            Notice::JobResumed(job) => format!("job {job} is no longer suspended"),
            Notice::JobStateUnknown(job, ErrorText(cause)) => format!(
                "the nodes of job {job} are silent, and the run waits until Slurm can tell why: {cause}"
            ),
            Notice::BrokenJobReleased(job) => {
                format!("job {job} has only nodes that were set aside, and is given back")
            }
            Notice::Submitted(job) => format!("submitted job {job}"),
            Notice::TooWideForSlurm(nodes, ErrorText(cause)) => {
                format!("tasks need {nodes} nodes in one job, which Slurm refuses: {cause}")
            }
            Notice::PoolWaits(wait) => reasons::pool_wait(wait),
            Notice::QueueUnknown(ErrorText(cause)) => {
                format!("cannot ask Slurm about the allocations: {cause}")
            }
            Notice::IdleJobReleased(job, time) => {
                format!(
                    "job {job} has been idle for {}, and is given back",
                    words::duration(*time)
                )
            }
            Notice::Shrinking(nodes) => format!(
                "giving {} back to Slurm, since no task is left to start (--keep-nodes would keep them)",
                names(nodes)
            ),
            Notice::NotShrunk(ErrorText(cause)) => {
                format!("Slurm did not take the idle nodes back: {cause}")
            }
            Notice::NotCancelled(jobs, ErrorText(cause)) => {
                let jobs: Vec<String> = jobs.iter().map(JobId::to_string).collect();
                format!(
                    "cannot cancel the jobs that the run no longer needs: {cause}. \
                     A queued one exits as soon as it starts; or run: scancel {}",
                    jobs.join(" ")
                )
            }

            Notice::LittleRoom(folder, limit) => format!(
                "little room in {}: {limit}. The run pauses when it runs out",
                folder.display()
            ),
            Notice::Paused(pause) => explain(pause),
            Notice::Unpaused => "there is room again, and the run goes on".to_owned(),
            Notice::Blocked(node, blockage) => {
                format!(
                    "node {node} gets no new tasks: {}",
                    reasons::blockage(blockage)
                )
            }
            Notice::RecordsUnwritable(ErrorText(cause)) => format!("{cause}. It is tried again"),
            Notice::HeldUpByRecords(ErrorText(cause)) => {
                format!("{cause}. Tasks wait until that passes, for at most --quota-wait")
            }
            Notice::EndNotRecorded(ErrorText(cause)) => format!(
                "{cause}. The results are stored, but `hqt status` will not know how the run has ended"
            ),
            Notice::WaitingToRecordEnd => format!(
                "waiting for the filesystem of {}, to record the run's end. Ctrl-C gives that up",
                self.run
            ),
        }
    }
}

fn audience(notice: &Notice) -> Audience {
    match notice {
        Notice::Lost { fault, goes_on, .. } => {
            // The closing lines name the last node's fault, and a signal is no fault of the node's.
            let is_signal = matches!(fault.kind, NodeFaultKind::Signalled { .. });
            if *goes_on && !is_signal {
                Audience::Warning
            } else {
                Audience::Log
            }
        }
        // Any other blockage soon leads to a pause or to the node's end, which are explained.
        Notice::Blocked(_, blockage) if blockage.kind == BlockageKind::Stalled => Audience::Warning,
        Notice::Signalled(_)
        | Notice::WasSuspended(_)
        | Notice::Closed
        | Notice::Cancelled(_)
        | Notice::Roster { .. }
        | Notice::Silent(_)
        | Notice::HeardAgain(_)
        | Notice::Left(_)
        | Notice::Blocked(..)
        | Notice::RecordsUnwritable(_) => Audience::Log,
        Notice::Began(_)
        | Notice::GpusUnused
        | Notice::DrainRequested
        | Notice::Joined { .. }
        | Notice::JobSuspended(_)
        | Notice::JobResumed(_)
        | Notice::Submitted(_)
        | Notice::BrokenJobReleased(_)
        | Notice::TooWideForSlurm(..)
        | Notice::PoolWaits(_)
        | Notice::IdleJobReleased(..)
        | Notice::Shrinking(_)
        | Notice::LittleRoom(..) => Audience::Info,
        _ => Audience::Warning,
    }
}

fn opening_line(beginning: &Beginning, run: &str) -> String {
    let open = if beginning.is_open {
        ", open for more"
    } else {
        ""
    };
    let pace = match beginning.at_once {
        Some((fewest, most)) if fewest < most => format!(", {fewest} to {most} at a time"),
        Some((_, most)) => format!(", {most} at a time"),
        None => String::new(),
    };
    format!(
        "{}{open} on {} ({}){pace}; output in {run}",
        counted(beginning.tasks, "task"),
        counted(beginning.nodes, "node"),
        words::resources(&beginning.capacity),
    )
}

fn of_job(job: Option<JobId>) -> String {
    job.map(|job| format!(" of job {job}")).unwrap_or_default()
}

fn names(nodes: &[String]) -> String {
    let (named, others) = nodes.split_at(nodes.len().min(NODES_NAMED));
    match others.len() {
        0 => named.join(", "),
        count => format!("{} and {count} more", named.join(", ")),
    }
}

fn loss(fault: &NodeFault, running: u32, delay: Duration) -> String {
    if fault.kind == NodeFaultKind::StepCancelled {
        return format!(
            "node {} has stopped: {}",
            fault.node,
            reasons::node_fault(fault)
        );
    }
    let mut text = format!(
        "{}. Its {} will run again",
        reasons::node_fault(fault),
        counted(running, "running task")
    );
    if running > 0 && !delay.is_zero() {
        let seconds = delay.as_secs_f64().ceil();
        text += &format!(", in {seconds} s, when nothing can be left running there");
    }
    text
}

/// The one message of a pause.
fn explain(pause: &Pause) -> String {
    let shortage = &pause.shortage;
    let is_full = reasons::is_lack_of_room(shortage);
    let mut text = format!("paused: {}", reasons::shortage(shortage));
    if is_full && pause.is_spool && !pause.largest_outputs.is_empty() {
        let mut largest = Vec::new();
        for (bytes, task) in &pause.largest_outputs {
            largest.push(format!("task {task} ({})", ByteSize(*bytes)));
        }
        text += &format!(
            "\n  Most output: {}. --max-output would cap it.",
            largest.join(", ")
        );
    }
    let remedy = if is_full {
        "Free some room or raise the quota, and the run goes on by itself"
    } else {
        "Some filesystems report a full quota so. The run goes on by itself once it can write"
    };
    let continued = if pause.is_spool {
        "with --spool=DIR on another filesystem"
    } else {
        "later"
    };
    format!(
        "{text}\n  {remedy}; nothing is lost.\n  \
         After {} (--quota-wait) it stops, and can be continued {continued}.",
        words::duration(pause.quota_wait)
    )
}
