//! Why a run has ended, in words.

use hqt_core::ledger::causes::Example;
use hqt_core::rundir::summary::{REFUSED, Summary};

use super::{reasons, words};
use crate::coordinator::ending::{Ending, Eviction, Halt, Refusal};
use crate::coordinator::input::ErrorText;
use crate::coordinator::status::Status;

/// Why a run has stopped with tasks left. `source` is the task file's name.
pub fn reason(ending: &Ending, status: &Status, source: &str) -> String {
    match ending {
        Ending::Finished => "the other tasks were cancelled, and those that failed on a suspect node have yet to run again".to_owned(),
        Ending::Refused(refusal) => refused(refusal),
        Ending::Halted(halt) => halted(halt, status, source),
        Ending::Evicted(eviction) => evicted(eviction),
    }
}

fn refused(refusal: &Refusal) -> String {
    match refusal {
        Refusal::CannotLaunch(ErrorText(cause)) | Refusal::Output(ErrorText(cause)) => {
            cause.clone()
        }
        Refusal::LauncherEnded => "the executors did not start: Slurm refused them, their job was \
            cancelled, or a node cannot see hqt or the run directory. `hqt log` has the messages"
            .to_owned(),
        Refusal::Nodes(fault) => reasons::node_fault(fault),
        Refusal::PoolFailed(failure) => reasons::pool_failure(failure),
    }
}

fn halted(halt: &Halt, status: &Status, source: &str) -> String {
    match halt {
        Halt::Drained => "it was drained".to_owned(),
        Halt::Interrupted => "it was interrupted".to_owned(),
        Halt::Superseded(run) => {
            format!(
                "{} was deleted, or taken over by another command",
                run.display()
            )
        }
        Halt::CatalogUnreadable(ErrorText(cause)) => cause.clone(),
        Halt::KeepsFilling(task, folder) => {
            let example = Example {
                task: *task,
                ..Example::default()
            };
            format!(
                "{folder} is full each time that this runs: {}. \
                 Make more room for it, or have it write elsewhere",
                reasons::example(&example, status.labels.get(task), source)
            )
        }
        Halt::NoRoom(shortage, waited) => {
            let is_full = reasons::is_lack_of_room(shortage);
            format!(
                "{}. It waited {} for {}",
                reasons::shortage(shortage),
                words::duration(*waited),
                if is_full { "room" } else { "that to pass" }
            )
        }
        Halt::Unrecordable(ErrorText(cause), waited) => {
            format!(
                "{cause}. It waited {} for that to pass",
                words::duration(*waited)
            )
        }
        Halt::PoolFailed(failure) => reasons::pool_failure(failure),
        Halt::StepLimit => "its job has made as many steps as Slurm's MaxStepCount allows, one for each srun of several ranks. A new job can go on".to_owned(),
        Halt::Underused(utilization) => reasons::utilization(utilization),
    }
}

fn evicted(eviction: &Eviction) -> String {
    match eviction {
        Eviction::Signal(signal) => format!("it got {signal}"),
        Eviction::LastNode(fault) => reasons::node_fault(fault),
        Eviction::NoNodeFits => "none of the nodes that the run can still use has the size or \
            the time for the tasks that are left"
            .to_owned(),
    }
}

/// The last entry that a coordinator makes in the run's log.
pub fn log_entry(last: &Summary) -> String {
    let end = match last.exit_status {
        // The counts of a start that is undone never held.
        None | Some(REFUSED) => format!("refused, with status {REFUSED}"),
        Some(status) => {
            let counts = words::counts(&last.tasks);
            format!("{}, with status {status} and {counts}", last.state.name())
        }
    };
    match &last.reason {
        Some(reason) => format!("{end}: {reason}"),
        None => end,
    }
}
