//! Asks Slurm whether the job that owns a run still exists.

use std::cell::Cell;
use std::time::{Duration, Instant};

use hqt_core::ids::JobId;

use super::commands::job_field;

/// Whether the job is queued or still has processes, if Slurm can be asked.
pub fn has_job(job: JobId) -> Option<bool> {
    const OVER: [&str; 10] = [
        "",
        "BOOT_FAIL",
        "CANCELLED",
        "COMPLETED",
        "DEADLINE",
        "FAILED",
        "NODE_FAIL",
        "OUT_OF_MEMORY",
        "PREEMPTED",
        "TIMEOUT",
    ];
    match job_field(job, "%T") {
        Ok(state) => Some(!OVER.contains(&state.as_str())),
        Err(error) => error.contains("Invalid job id").then_some(false),
    }
}

/// [`has_job`] for those who look at a run again and again: Slurm hears from them only now and then.
pub fn has_job_rarely(job: JobId) -> Option<bool> {
    /// The job, the answer, when it came, and how long it will do.
    type Answer = (JobId, Option<bool>, Instant, Duration);
    thread_local!(static LAST: Cell<Option<Answer>> = const { Cell::new(None) });
    let pause = match LAST.get().filter(|&(last, ..)| last == job) {
        Some((_, answer, at, pause)) if at.elapsed() < pause => return answer,
        Some((.., pause)) => (pause * 3 / 2).min(Duration::from_secs(60)),
        None => Duration::from_secs(1),
    };
    let answer = has_job(job);
    LAST.set(Some((job, answer, Instant::now(), pause)));
    answer
}
