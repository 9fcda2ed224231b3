//! Pure: no clock, file, variable, thread, socket or process.
//!
//! Decides whether a batch job of `--chain` queues a successor.

/// Why a batch job is ending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndReason {
    /// The run finished, was refused or was stopped. Another job would change nothing.
    RunEnded,
    /// Someone has sent a signal, as with `scancel`.
    Signal,
    /// Slurm is going to start this same job again.
    Requeued,
    /// It has come, or the signal of `--signal` has announced it.
    TimeLimit,
    /// Slurm has taken the nodes for another job, or is about to.
    Preempted,
    /// The nodes are lost, or none has the size, the time or the steps for the tasks that are left.
    NoUsableNode,
}

/// How a batch job went.
#[derive(Clone, Copy, Debug)]
pub struct JobEnd {
    pub cause: EndReason,
    /// How many more jobs `--chain` allows after this one.
    pub successors: u32,
    pub tasks_ended_at_start: u32,
    pub tasks_ended_at_end: u32,
    pub tasks_left_at_end: u32,
    /// How often a task has saved its state for `--again-on-exit`.
    pub saves: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Queue a successor, which may itself have this many.
    Queue {
        successors: u32,
    },
    Stop(StopReason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    /// The run is over, or goes on in this same job.
    NotWanted,
    /// Someone has cancelled or signalled the job.
    Cancelled,
    /// `--chain` allows no more jobs.
    UsedUp,
    /// No task ended or saved its state in this job, so the next would only spend its time in the same way.
    NoProgress,
}

pub fn decide(end: &JobEnd) -> Decision {
    let needs_no_job = matches!(end.cause, EndReason::RunEnded | EndReason::Requeued);
    if needs_no_job || end.tasks_left_at_end == 0 {
        return Decision::Stop(StopReason::NotWanted);
    }
    if end.cause == EndReason::Signal {
        return Decision::Stop(StopReason::Cancelled);
    }
    let Some(successors) = end.successors.checked_sub(1) else {
        return Decision::Stop(StopReason::UsedUp);
    };
    let has_progressed = end.tasks_ended_at_end > end.tasks_ended_at_start || end.saves > 0;
    // A job that was cut short says nothing of what the next can do.
    if end.cause != EndReason::Preempted && !has_progressed {
        return Decision::Stop(StopReason::NoProgress);
    }
    Decision::Queue { successors }
}

/// The decision for a job whose coordinator has died with its node. That is no fault of the tasks',
/// so the job need not have made progress.
pub fn decide_after_lost_coordinator(successors: u32) -> Decision {
    match successors.checked_sub(1) {
        Some(successors) => Decision::Queue { successors },
        None => Decision::Stop(StopReason::UsedUp),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUT_OF_TIME: JobEnd = JobEnd {
        cause: EndReason::TimeLimit,
        successors: 3,
        tasks_ended_at_start: 5,
        tasks_ended_at_end: 6,
        tasks_left_at_end: 9,
        saves: 0,
    };

    #[test]
    fn a_job_that_runs_out_of_time_or_nodes_with_progress_queues_the_next() {
        for cause in [EndReason::TimeLimit, EndReason::NoUsableNode] {
            let end = JobEnd {
                cause,
                ..OUT_OF_TIME
            };
            assert_eq!(decide(&end), Decision::Queue { successors: 2 });
        }
    }

    #[test]
    fn a_run_that_is_cancelled_or_over_queues_nothing() {
        for (cause, reason) in [
            (EndReason::Signal, StopReason::Cancelled),
            (EndReason::Requeued, StopReason::NotWanted),
            (EndReason::RunEnded, StopReason::NotWanted),
        ] {
            let end = JobEnd {
                cause,
                ..OUT_OF_TIME
            };
            assert_eq!(decide(&end), Decision::Stop(reason));
        }
        let finished = JobEnd {
            tasks_left_at_end: 0,
            ..OUT_OF_TIME
        };
        assert_eq!(decide(&finished), Decision::Stop(StopReason::NotWanted));
    }

    #[test]
    fn a_job_without_progress_stops_the_chain() {
        for tasks_left_at_end in [10, 11] {
            let end = JobEnd {
                tasks_ended_at_end: 5,
                tasks_left_at_end,
                ..OUT_OF_TIME
            };
            assert_eq!(decide(&end), Decision::Stop(StopReason::NoProgress));
            let saved = JobEnd { saves: 1, ..end };
            assert_eq!(decide(&saved), Decision::Queue { successors: 2 });
        }
    }

    #[test]
    fn a_job_in_which_more_tasks_were_added_than_ended_has_made_progress() {
        let end = JobEnd {
            tasks_left_at_end: 1000,
            ..OUT_OF_TIME
        };
        assert_eq!(decide(&end), Decision::Queue { successors: 2 });
    }

    #[test]
    fn a_lost_coordinator_uses_up_one_job_of_the_chain() {
        let queue = Decision::Queue { successors: 0 };
        assert_eq!(decide_after_lost_coordinator(1), queue);
        let stop = Decision::Stop(StopReason::UsedUp);
        assert_eq!(decide_after_lost_coordinator(0), stop);
    }

    #[test]
    fn a_chain_has_exactly_as_many_successors_as_were_asked_for() {
        let mut end = OUT_OF_TIME;
        let mut queued = 0;
        while let Decision::Queue { successors } = decide(&end) {
            end.successors = successors;
            queued += 1;
        }
        assert_eq!(queued, 3);
        assert_eq!(decide(&end), Decision::Stop(StopReason::UsedUp));
    }
}
