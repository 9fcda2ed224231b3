//! Tells whether a task is over its `--mem`, by the cheapest figure that can tell.

use std::time::Duration;

use super::tree::{self, Descendant, OwnMemory};
use crate::clock;

/// After reading the dear figures, this many times as long passes before they are read again.
const REST_FACTOR: u32 = 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Within,
    Over,
    /// Its processes hold more, unless they share pages, as forked workers do.
    InDoubt,
}

pub fn at_a_glance(processes: &[Descendant], limit: u64) -> Verdict {
    let resident: u64 = processes.iter().map(|it| it.resident_bytes).sum();
    if resident <= limit {
        return Verdict::Within;
    }
    let own: Vec<OwnMemory> = processes
        .iter()
        .filter_map(|it| tree::own_memory(it.pid))
        .collect();
    if own.iter().any(|memory| memory.anonymous > limit) {
        Verdict::Over
    } else if own.iter().map(|it| it.anonymous + it.shared).sum::<u64>() <= limit {
        Verdict::Within
    } else {
        Verdict::InDoubt
    }
}

/// The bytes that these processes hold now, with shared pages divided among their users. That takes
/// some 6 ms for each GiB.
pub fn held_by(processes: &[Descendant]) -> u64 {
    processes
        .iter()
        .filter_map(|it| tree::proportional_bytes(it.pid))
        .sum()
}

/// Asks [`held_by`] about the tasks that are in doubt, at a pace of its own.
#[derive(Default)]
pub struct CloseLooks {
    /// In awake time.
    next_round: Duration,
}

impl CloseLooks {
    /// Whether each task, given as its processes and its limit, is over it. Empty if it is too soon.
    pub fn round(&mut self, in_doubt: &[(Vec<Descendant>, u64)]) -> Vec<bool> {
        let began = clock::now();
        if began < self.next_round {
            return Vec::new();
        }
        let verdicts = in_doubt
            .iter()
            .map(|(processes, limit)| held_by(processes) > *limit)
            .collect();
        self.next_round = clock::now() + clock::since(began) * REST_FACTOR;
        verdicts
    }
}
