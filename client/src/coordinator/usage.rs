//! How much of what a run had was used, and which requests were far from the need.

use std::collections::HashMap;
use std::time::Duration;

use hqt_core::rundir::summary::Cost;
use hqt_core::task::{Gpus, Resources, Usage};

/// Figures from tasks that are shorter than this, on average, say little.
const TELLING_MICROS: u64 = 500_000;
/// A `--setup` is worth a word if it takes this long on average, which is more than bash takes to
/// start, and this much of the tasks' time.
const SLOW_SETUP_MICROS: u64 = 10_000;
const LARGE_SHARE: f64 = 0.25;
/// Further sizes of task are left out of the advice.
const MAX_SIZES: usize = 64;
/// A suggested `--mem` is a multiple of this.
const MEMORY_STEP: u64 = 16 << 20;

#[derive(Clone, Debug, Default)]
pub struct UsageReport {
    pub excesses: Vec<Excess>,
    /// The fraction of the tasks' time that went to `--setup`, if that is much.
    pub setup_share: Option<f64>,
}

/// Tasks of one size that would have done with half as much, or less.
#[derive(Clone, Debug)]
pub enum Excess {
    Cpus {
        tasks: u64,
        asked: u32,
        most_busy: f64,
        enough: u32,
    },
    Memory {
        tasks: u64,
        asked: u64,
        most_used: u64,
        enough: u64,
    },
}

#[derive(Default)]
pub struct UsageAccounts {
    offered: ResourceSeconds,
    held: ResourceSeconds,
    busy_micros: u64,
    successes: HashMap<Resources, Measurements>,
    task_micros: u64,
    setup_micros: u64,
    setups: u64,
}

#[derive(Clone, Default)]
struct ResourceSeconds {
    cpus: f64,
    gpus: f64,
}

#[derive(Default)]
struct Measurements {
    tasks: u64,
    wall_micros: u64,
    most_cpus_busy: f64,
    most_memory: u64,
}

impl ResourceSeconds {
    fn add(&mut self, resources: &Resources, time: Duration) {
        self.cpus += f64::from(resources.cpus) * time.as_secs_f64();
        self.gpus += f64::from(resources.gpus.0) / f64::from(Gpus::ONE.0) * time.as_secs_f64();
    }
}

impl UsageAccounts {
    /// A node with this capacity was part of the run for this long.
    pub fn add_node(&mut self, capacity: &Resources, time: Duration) {
        self.offered.add(capacity, time);
    }

    pub fn add_attempt(&mut self, need: &Resources, usage: &Usage) {
        self.held
            .add(need, Duration::from_micros(usage.wall_micros));
        self.busy_micros = self.busy_micros.saturating_add(usage.cpu_micros);
        self.task_micros = self.task_micros.saturating_add(usage.wall_micros);
        self.setup_micros = self.setup_micros.saturating_add(usage.setup_micros);
        self.setups += u64::from(usage.setup_micros > 0);
    }

    /// Nobody knows how busy these were.
    pub fn add_lost_attempts(&mut self, need: &Resources, time: Duration) {
        self.held.add(need, time);
    }

    /// For the advice on sizes.
    pub fn add_success(&mut self, need: &Resources, usage: &Usage) {
        let has_place = self.successes.len() < MAX_SIZES || self.successes.contains_key(need);
        if !has_place {
            return;
        }
        let cpus_busy = usage.cpu_micros as f64 / usage.wall_micros.max(TELLING_MICROS) as f64;
        let memory = usage.max_rss_kib.saturating_mul(1024);
        let measured = self.successes.entry(*need).or_default();
        measured.tasks += 1;
        measured.wall_micros = measured.wall_micros.saturating_add(usage.wall_micros);
        measured.most_cpus_busy = measured.most_cpus_busy.max(cpus_busy);
        measured.most_memory = measured.most_memory.max(memory);
    }

    /// `present` has the capacity and the time so far of each node that has not left. The run has had
    /// nodes for `length`.
    pub fn cost(
        &self,
        present: impl Iterator<Item = (Resources, Duration)>,
        length: Option<Duration>,
    ) -> Cost {
        let mut offered = self.offered.clone();
        for (capacity, time) in present {
            offered.add(&capacity, time);
        }
        Cost {
            starts: length.is_some().into(),
            seconds: length.unwrap_or_default().as_secs_f64(),
            cpus_allocated: offered.cpus,
            cpus_held: self.held.cpus,
            cpus_busy: self.busy_micros as f64 / 1e6,
            gpus_allocated: offered.gpus,
            gpus_held: self.held.gpus,
        }
    }

    pub fn report(&self) -> UsageReport {
        let mut report = UsageReport::default();
        let setup_share = self.setup_micros as f64 / self.task_micros.max(1) as f64;
        if self.setups > 1
            && self.setup_micros >= SLOW_SETUP_MICROS * self.setups
            && setup_share >= LARGE_SHARE
        {
            report.setup_share = Some(setup_share);
        }
        for (need, measured) in &self.successes {
            if measured.wall_micros >= TELLING_MICROS * measured.tasks {
                report.excesses.extend(measured.excess_of_cpus(need));
                report.excesses.extend(measured.excess_of_memory(need));
            }
        }
        report
    }
}

impl Measurements {
    fn excess_of_cpus(&self, need: &Resources) -> Option<Excess> {
        let enough = (self.most_cpus_busy - 0.1).ceil().max(1.0) as u32;
        (enough <= need.cpus / 2).then_some(Excess::Cpus {
            tasks: self.tasks,
            asked: need.cpus,
            most_busy: self.most_cpus_busy,
            enough,
        })
    }

    fn excess_of_memory(&self, need: &Resources) -> Option<Excess> {
        let with_half_more = self.most_memory.saturating_mul(3) / 2;
        let enough = with_half_more.max(1).next_multiple_of(MEMORY_STEP);
        (enough <= need.memory / 2).then_some(Excess::Memory {
            tasks: self.tasks,
            asked: need.memory,
            most_used: self.most_memory,
            enough,
        })
    }
}
