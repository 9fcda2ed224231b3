//! The shared filesystem: the run directory's records, and the troubles that all its clients share.

use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use hqt_core::ids::TaskId;
use hqt_core::ledger::{Ledger, Phase, TaskStatus};
use hqt_core::protocol::messages::Report;
use hqt_core::rundir::entry::Entry;
use hqt_core::rundir::summary::Summary;
use hqt_core::storage::headroom::{Headroom, Limit, Scope, Unit};
use hqt_core::workload::Workload;
use hqt_core::workload::group::{Line, LineBlock, Submission};

use super::time::Spell;

/// Few, so that even a small run has to read its commands several times.
pub const LINES_PER_BLOCK: u32 = 16;
pub const BLOCKS_PER_READ: usize = 3;
const QUOTA: u64 = 1 << 40;

pub fn run_dir() -> &'static Path {
    Path::new("/run.hq")
}

pub struct StoredResult {
    pub epoch: u32,
    pub file: u32,
    pub report: Report,
}

#[derive(Default)]
pub struct Disk {
    /// No call returns.
    pub stall: Spell,
    /// Every write fails, though no figure shows a limit.
    pub full: Spell,
    /// The figures show a quota that has reached its margin.
    pub at_margin: Spell,

    /// No call of the coordinator's returns, while the nodes' do.
    pub host_stall: Spell,
    /// The coordinator's host alone cannot write the summary.
    pub summary_fault: Spell,
    /// The coordinator's host does not have the folder that the nodes write to.
    pub is_out_of_reach: bool,

    /// The highest that has been claimed.
    pub epoch: u32,
    /// The task file first, and then what was added.
    pub catalog: Vec<Submission>,
    pub lines: Vec<Line>,
    pub journal: Vec<Entry>,
    pub results: Vec<StoredResult>,
    pub summary: Option<Summary>,
    pub summary_writes: u64,
    pub catalog_reads: u32,
}

impl Disk {
    pub fn headroom(&self, now: Duration) -> Headroom {
        Headroom(vec![Limit {
            scope: Scope::User,
            unit: Unit::Bytes,
            used: if self.at_margin.holds(now) {
                QUOTA - 1
            } else {
                0
            },
            most: QUOTA,
            is_hard: true,
        }])
    }

    pub fn blocks_with(&mut self, lines: RangeInclusive<u32>) -> Vec<LineBlock> {
        self.catalog_reads += 1;
        let numbers = lines.start() / LINES_PER_BLOCK..=lines.end() / LINES_PER_BLOCK;
        let blocks = numbers.map(|number| self.block_from(number * LINES_PER_BLOCK));
        blocks.take(BLOCKS_PER_READ).collect()
    }

    fn block_from(&self, first: u32) -> LineBlock {
        let lines = self.lines[first as usize..]
            .iter()
            .take(LINES_PER_BLOCK as usize);
        LineBlock {
            first,
            lines: lines.cloned().collect(),
        }
    }

    pub fn workload(&self) -> Workload {
        let mut workload = Workload::default();
        workload.append_file(self.catalog[0].clone());
        for addition in &self.catalog[1..] {
            workload.append_added(addition.clone());
        }
        workload
    }

    /// The tasks' states as any reader finds them.
    pub fn ledger(&self) -> Ledger {
        let mut ledger = Ledger::default();
        for entry in &self.journal {
            if let Entry::Decided(decision) = entry {
                ledger.apply(decision.tasks.clone(), decision.status);
            }
        }
        for StoredResult { epoch, report, .. } in &self.results {
            let phase = Phase::of(&report.outcome);
            let fact = TaskStatus::of_attempt(*epoch, report.attempt.number, phase);
            ledger.apply(report.attempt.task.alone(), fact);
        }
        if !self.lines.is_empty() {
            let all = TaskId::FIRST..TaskId::FIRST + self.lines.len() as u32;
            ledger.admit(&[all].into_iter().collect());
        }
        ledger
    }
}
