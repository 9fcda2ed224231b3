//! How much of what a run had was used, and which requests were far from the need.

use std::collections::HashMap;
use std::time::Duration;

use bytesize::ByteSize;
use hqt_core::task::{Resources, Usage};

use super::words::counted;

/// Figures from tasks that are shorter than this, on average, say little.
const TELLING_MICROS: u64 = 500_000;
/// Further sizes of task are left out of the advice.
const MAX_SIZES: usize = 64;

#[derive(Default)]
struct Measured {
    tasks: u64,
    wall_micros: u64,
    most_cpus_busy: f64,
    most_memory: u64,
}

#[derive(Default)]
pub struct Accounts {
    /// CPU-seconds and GPU-seconds.
    offered: [f64; 2],
    held: [f64; 2],
    by_size: HashMap<Resources, Measured>,
}

fn add(total: &mut [f64; 2], resources: &Resources, seconds: f64) {
    total[0] += f64::from(resources.cpus) * seconds;
    total[1] += f64::from(resources.gpus.0) * seconds;
}

impl Accounts {
    /// A node with this capacity was part of the run for this long.
    pub fn offer(&mut self, capacity: &Resources, time: Duration) {
        add(&mut self.offered, capacity, time.as_secs_f64());
    }

    pub fn note(&mut self, need: &Resources, usage: &Usage, succeeded: bool) {
        add(&mut self.held, need, usage.wall_micros as f64 / 1e6);
        if succeeded && (self.by_size.len() < MAX_SIZES || self.by_size.contains_key(need)) {
            let measured = self.by_size.entry(*need).or_default();
            measured.tasks += 1;
            measured.wall_micros += usage.wall_micros;
            measured.most_cpus_busy = measured
                .most_cpus_busy
                .max(usage.cpu_micros as f64 / usage.wall_micros.max(TELLING_MICROS) as f64);
            measured.most_memory = measured.most_memory.max(usage.max_rss_kib << 10);
        }
    }

    pub fn advice(&self) -> Vec<String> {
        let share = |kind: usize| (self.held[kind] / self.offered[kind] * 100.0).min(100.0);
        let gpus = if self.offered[1] > 0.0 {
            format!(" and {:.0}% of its GPU time", share(1))
        } else {
            String::new()
        };
        let mut lines = Vec::new();
        for (need, measured) in self
            .by_size
            .iter()
            .filter(|(_, measured)| measured.wall_micros >= TELLING_MICROS * measured.tasks)
        {
            let tasks = counted(measured.tasks, "task");
            let enough_cpus = (measured.most_cpus_busy - 0.1).ceil().max(1.0) as u32;
            if enough_cpus * 2 <= need.cpus {
                lines.push(format!(
                    "{tasks} with {} CPUs kept at most {:.1} busy: try --cpus={enough_cpus}",
                    need.cpus, measured.most_cpus_busy
                ));
            }
            let enough_memory = (measured.most_memory * 3 / 2)
                .next_multiple_of(16 << 20)
                .max(16 << 20);
            if enough_memory * 2 <= need.memory {
                lines.push(format!(
                    "{tasks} with {} of memory used at most {}: try --mem={}M",
                    ByteSize(need.memory),
                    ByteSize(measured.most_memory),
                    enough_memory >> 20
                ));
            }
        }
        lines.sort();
        lines.truncate(4);
        let used = (self.held[0] > 0.0).then(|| {
            format!(
                "Tasks used {:.0}% of the allocation's CPU time{gpus}",
                share(0)
            )
        });
        used.into_iter().chain(lines).collect()
    }
}
