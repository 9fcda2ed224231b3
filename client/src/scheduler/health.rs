//! Tells a broken node, on which everything fails, from tasks that would fail anywhere.

use std::time::Duration;

use hqt_core::task::Resources;

use super::ready::Ticket;

/// Failures in a row that make a node suspect: few if nothing has ever succeeded there, and more
/// than one delivery of bad tasks if something has.
const SUSPECT_IF_UNPROVEN: usize = 6;
const SUSPECT_IF_PROVEN: usize = 100;
/// A suspect node waits this long for another to show how tasks fare there, and is then tried again.
pub const QUARANTINE: Duration = Duration::from_secs(30);
/// This many of its tasks failing elsewhere too, and none succeeding, clears a node.
const FAILURES_ELSEWHERE_TO_CLEAR: u32 = 3;
/// Older failures in a streak than this many are final.
const MAX_STREAK: usize = 50_000;

/// A failure that can still be taken back.
#[derive(Clone, Copy, Debug)]
pub struct ProvisionalFailure {
    pub ticket: Ticket,
    pub cause: usize,
    /// Its dependants have not been told.
    pub is_withheld: bool,
}

#[derive(Debug, Default)]
pub struct Health {
    pub succeeded: u32,
    pub failed: u32,
    /// When the last task succeeded, and when the failures since then began.
    pub last_success: Option<Duration>,
    pub failing_since: Option<Duration>,
    /// What a node needs to try the failed tasks too.
    pub largest_failed: Resources,
    streak: usize,
    doubts: Vec<ProvisionalFailure>,
    withheld: usize,
    /// While it is set aside: how many of its tasks have failed elsewhere, or `None` once one has not.
    failed_elsewhere: Option<u32>,
    /// It has been set aside wrongly once.
    is_cleared: bool,
}

impl Health {
    pub fn note_success(&mut self, now: Duration) {
        (self.succeeded, self.last_success) = (self.succeeded + 1, Some(now));
    }

    pub fn note_failure(&mut self, need: &Resources, now: Duration) {
        self.largest_failed = self.largest_failed.plus(&need.minus(&self.largest_failed));
        (self.failed, self.streak) = (self.failed + 1, self.streak + 1);
        self.failing_since.get_or_insert(now);
    }

    /// Whether a failure is too likely the node's for its dependants to be skipped yet.
    pub fn is_unproven(&self) -> bool {
        self.succeeded == 0 && !self.is_cleared
    }

    pub fn doubt(&mut self, doubt: ProvisionalFailure) {
        if doubt.is_withheld || (self.doubts.len() < MAX_STREAK && !self.is_cleared) {
            self.withheld += usize::from(doubt.is_withheld);
            self.doubts.push(doubt);
        }
    }

    pub fn is_unsettled(&self) -> bool {
        self.withheld > 0
    }

    pub fn is_suspect(&self, depth: u32) -> bool {
        !self.is_cleared
            && self.streak
                >= if self.succeeded == 0 {
                    SUSPECT_IF_UNPROVEN
                } else {
                    SUSPECT_IF_PROVEN + 2 * depth as usize
                }
    }

    /// Gives a node that has sat out its quarantine a few more tasks.
    pub fn end_quarantine(&mut self) {
        self.streak = 0;
    }

    /// Ends the streak, and returns its failures.
    pub fn settle(&mut self) -> Vec<ProvisionalFailure> {
        (
            self.streak,
            self.failing_since,
            self.withheld,
            self.failed_elsewhere,
        ) = (0, None, 0, Some(0));
        self.largest_failed = Resources::default();
        std::mem::take(&mut self.doubts)
    }

    /// Notes how one of its tasks did elsewhere, and returns whether that clears the node.
    pub fn note_retrial(&mut self, succeeded: bool) -> bool {
        self.failed_elsewhere = self
            .failed_elsewhere
            .filter(|_| !succeeded)
            .map(|failed_elsewhere| failed_elsewhere + 1);
        self.is_cleared |= self.failed_elsewhere == Some(FAILURES_ELSEWHERE_TO_CLEAR);
        self.failed_elsewhere == Some(FAILURES_ELSEWHERE_TO_CLEAR)
    }
}
