//! Asks Slurm why it has signalled a batch job, since the signal is the same for every reason.

use std::time::Duration;

use hqt_core::ids::JobId;

use super::chain::EndReason;
use super::commands::{SlurmError, ask};
use super::liveness;
use super::options::SlurmOptions;
use crate::taskfile::values::slurm_time;

/// How early Slurm may send the signal of `--signal`, and how early it does without a time.
const MINUTE: Duration = Duration::from_secs(60);
const MAX_LOOKS: u32 = 8;
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
const FIELDS: &str =
    "--Format=JobID:20,State:30,RestartCnt:12,TimeLeft:20,PreemptTime:30,Reason:40";

/// What the job knows of itself.
#[derive(Clone, Copy)]
pub struct Signalled {
    pub job: JobId,
    /// How often it had been requeued when this process was started in it.
    pub restarts: u32,
    /// How long before its time limit it has asked for a signal.
    pub warning: Option<Duration>,
}

/// Reads `--signal=[B:]SIGNAL[@SECONDS]`.
pub fn warning_in(options: &SlurmOptions) -> Option<Duration> {
    match options.value("signal")?.to_string().split_once('@') {
        Some((_, seconds)) => seconds.parse().ok().map(Duration::from_secs),
        None => Some(MINUTE),
    }
}

impl Signalled {
    pub fn reason(self) -> Result<EndReason, SlurmError> {
        let jobs = format!("--jobs={}", self.job);
        let listing = ask(&[
            "squeue",
            "--noheader",
            "--all",
            "--states=all",
            &jobs,
            FIELDS,
        ])?;
        Ok(self.reason_in(&listing))
    }

    /// The end of a sentence about the job. `None` if Slurm does not soon say that it has ended it.
    /// A job that `ends_with_our_srun` is completing for a moment whatever has happened to it.
    pub fn account(self, ends_with_our_srun: bool) -> Option<&'static str> {
        let jobs = format!("--jobs={}", self.job);
        for _ in 0..MAX_LOOKS {
            let listing = liveness::squeue(&["--states=all", &jobs, FIELDS]).ok()?;
            match (self.reason_in(&listing), listing.split_whitespace().nth(1)?) {
                (EndReason::TimeLimit, _) => return Some("reached its time limit"),
                (EndReason::Preempted, _) => return Some("was preempted"),
                (EndReason::Requeued, _) => return Some("was requeued"),
                (_, "COMPLETING") if ends_with_our_srun => std::thread::sleep(LOOK_INTERVAL),
                (_, "COMPLETING" | "CANCELLED") => return Some("was cancelled"),
                _ => return None,
            }
        }
        None
    }

    fn reason_in(self, listing: &str) -> EndReason {
        for line in listing.lines() {
            let fields: Vec<&str> = line.split_whitespace().collect();
            let [job, state, restarts, time_left, preempted_at, reason, ..] = fields[..] else {
                continue;
            };
            if job.parse() != Ok(self.job) {
                continue;
            }

            if restarts
                .parse()
                .is_ok_and(|count: u32| count > self.restarts)
            {
                return EndReason::Requeued;
            }
            if state == "TIMEOUT" || reason == "TimeLimit" {
                return EndReason::TimeLimit;
            }
            if state == "PREEMPTED" || preempted_at.starts_with(|it: char| it.is_ascii_digit()) {
                return EndReason::Preempted;
            }
            if state == "RUNNING" && self.is_warning_due(time_left) {
                return EndReason::TimeLimit;
            }
        }
        EndReason::Signal
    }

    fn is_warning_due(self, time_left: &str) -> bool {
        // That is what squeue calls a time that has run out.
        let has_run_out = time_left == "INVALID";
        self.warning.is_some_and(|warning| {
            has_run_out || slurm_time(time_left).is_some_and(|left| left <= warning + MINUTE)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_reason_for_a_signal_is_told_from_a_scancel() {
        let signalled = Signalled {
            job: JobId(7),
            restarts: 1,
            warning: Some(MINUTE),
        };
        for (line, reason) in [
            ("7 COMPLETING 1 INVALID N/A TimeLimit", EndReason::TimeLimit),
            ("7 RUNNING 1 1:25 N/A None", EndReason::TimeLimit),
            ("7 RUNNING 1 1:00:00 N/A None", EndReason::Signal),
            ("7 COMPLETING 1 1:25 N/A None", EndReason::Signal),
            (
                "7 RUNNING 1 0:20 2030-01-02T03:04:05 None",
                EndReason::Preempted,
            ),
            (
                "7 COMPLETING 2 5:00 2030-01-02T03:04:05 BeginTime",
                EndReason::Requeued,
            ),
            ("70 TIMEOUT 1 INVALID N/A TimeLimit", EndReason::Signal),
        ] {
            assert_eq!(signalled.reason_in(line), reason, "{line}");
        }
    }
}
