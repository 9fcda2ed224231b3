//! Pure: no clock, file, variable, thread, socket or process.
//!
//! What is said about the parts of a task on several nodes.
//!
//! 1. Each node gets its part in `Run`, holds its places, runs its setup, and says `Ready`.
//! 2. Once all have, the lead is told to `Begin`, and runs the task's line.
//! 3. Each part says when it has `Ended`, and the first to do so has all the others told to `End`.
//! 4. Once all have, the lead is told to `Conclude`, and stores the task's one result.
//!
//! So the failure that a lost node causes on the others is never stored as the task's.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::task::{Failure, Interruption, Outcome};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PartNews {
    Ready,
    /// From the lead, for the other nodes.
    Signal(RankSignal),
    /// No process of the part is left.
    Ended(RankReport),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PartOrder {
    Begin,
    Signal(RankSignal),
    End,
    /// With the reports of all the parts, the lead's own included.
    Conclude(RankReport),
}

/// A signal for the ranks of one `srun` of a task.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RankSignal {
    /// The task's `srun`s count from 1.
    pub srun: u32,
    pub signal: i32,
}

/// What has become of a task's ranks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RankReport {
    pub cpu_micros: u64,
    /// Of the largest rank.
    pub max_rss_kib: u64,
    /// A node has ended its ranks for this reason, which is then the task's.
    pub verdict: Option<Outcome>,
    /// The first to fail in the last `srun` in which one did.
    pub failed_rank: Option<FailedRank>,
    /// A rank that was being ended has exited with the status of `--again-on-exit`.
    pub has_saved: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedRank {
    pub srun: u32,
    pub rank: u32,
    pub node: String,
    pub unix_micros: u64,
    pub failure: Failure,
    /// It has said that it calls `MPI_Abort`, so the others have only followed.
    pub has_aborted: bool,
}

impl FailedRank {
    fn goes_before(&self, other: &Self) -> bool {
        let order = |rank: &Self| (Reverse(rank.srun), !rank.has_aborted, rank.unix_micros);
        order(self) < order(other)
    }
}

impl RankReport {
    pub fn interrupted() -> Self {
        Self {
            verdict: Some(Outcome::Interrupted(Interruption::Stopped)),
            ..Self::default()
        }
    }

    /// Adds a later report. Returns whether it is that one which now explains a failure.
    pub fn add(&mut self, later: Self) -> bool {
        self.cpu_micros = self.cpu_micros.saturating_add(later.cpu_micros);
        self.max_rss_kib = self.max_rss_kib.max(later.max_rss_kib);
        self.has_saved |= later.has_saved;

        let mut explains = false;
        if let Some(failed) = later.failed_rank
            && self
                .failed_rank
                .as_ref()
                .is_none_or(|known| failed.goes_before(known))
        {
            self.failed_rank = Some(failed);
            explains = self.verdict.is_none();
        }
        // A task that has lost a node hangs, and its time may be up before the loss is known.
        let is_overruled = matches!(
            (&self.verdict, &later.verdict),
            (
                Some(Outcome::Failed(Failure::TimeLimit(_))),
                Some(Outcome::Interrupted(_))
            ) | (None, Some(_))
        );
        if is_overruled {
            self.verdict = later.verdict;
            explains = true;
        }
        explains
    }

    /// The task's outcome, given that of its `line` and the status of the line's last `srun`.
    pub fn outcome(&self, line: Outcome, srun_status: i32, again_on_exit: Option<i32>) -> Outcome {
        const SAVED: Outcome = Outcome::Interrupted(Interruption::Saved);
        let outcome = match (line, &self.verdict) {
            (line @ (Outcome::Cancelled | SAVED), _) => return line,
            (_, Some(verdict @ Outcome::Interrupted(_))) => verdict.clone(),
            (line @ Outcome::Failed(Failure::TimeLimit(_)), _) => line,
            (_, Some(verdict)) => verdict.clone(),
            // srun's status is that of whichever rank Slurm has killed for the first one's failure.
            (Outcome::Failed(Failure::Exit(status)), None) if status == srun_status => {
                let of_rank = self.failed_rank.as_ref().map(|rank| rank.failure.clone());
                Outcome::Failed(of_rank.unwrap_or(Failure::Exit(status)))
            }
            (line, None) => line,
        };
        match outcome {
            Outcome::Failed(Failure::Exit(status)) if Some(status) == again_on_exit => SAVED,
            Outcome::Failed(Failure::TimeLimit(_)) | Outcome::Interrupted(_) if self.has_saved => {
                SAVED
            }
            outcome => outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exit(status: i32) -> Outcome {
        Outcome::Failed(Failure::Exit(status))
    }

    fn failure_of(srun: u32, unix_micros: u64, status: i32) -> RankReport {
        RankReport {
            failed_rank: Some(FailedRank {
                srun,
                rank: 0,
                node: "n1".to_owned(),
                unix_micros,
                failure: Failure::Exit(status),
                has_aborted: false,
            }),
            ..RankReport::default()
        }
    }

    #[test]
    fn the_first_rank_to_fail_in_the_last_srun_is_the_cause_if_the_line_passes_it_on() {
        let mut report = failure_of(1, 10, 5);
        assert!(report.add(failure_of(2, 30, 1)));
        assert!(report.add(failure_of(2, 20, 7)));
        assert!(!report.add(failure_of(2, 25, 1)));
        assert_eq!(report.outcome(exit(137), 137, None), exit(7));
        assert_eq!(report.outcome(exit(2), 137, None), exit(2));
        assert_eq!(
            report.outcome(Outcome::Succeeded, 137, None),
            Outcome::Succeeded
        );
        assert_eq!(
            report.outcome(exit(137), 137, Some(7)),
            Outcome::Interrupted(Interruption::Saved)
        );
    }

    #[test]
    fn a_lost_node_outweighs_what_the_line_says() {
        let stopped = Outcome::Interrupted(Interruption::Stopped);
        let late = Outcome::Failed(Failure::TimeLimit(std::time::Duration::ZERO));
        let mut report = RankReport {
            verdict: Some(late.clone()),
            ..RankReport::default()
        };
        report.add(RankReport::interrupted());
        for line in [Outcome::Succeeded, exit(1), late] {
            assert_eq!(report.outcome(line, 0, None), stopped);
        }
    }
}
