//! Whether a task fits: what it asks of a node, what a node has, and why the two can never match.

use std::time::Duration;

use hqt_core::task::{Gpus, Mebibytes, Resources};

/// What one task asks of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Demand {
    pub resources: Resources,
    /// Its `--time-request`, or zero.
    pub time: Duration,
}

/// What a node has, or has left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Supply {
    pub resources: Resources,
    /// Until its allocation ends, or [`Duration::MAX`] if that is not known.
    pub time_left: Duration,
}

impl Demand {
    /// In each respect, the lesser of the two.
    pub fn least(self, other: Self) -> Self {
        let excess = self.resources.minus(&other.resources);
        Self {
            resources: self.resources.minus(&excess),
            time: self.time.min(other.time),
        }
    }
}

impl Supply {
    pub fn meets(&self, demand: &Demand) -> bool {
        self.resources.covers(&demand.resources) && self.time_left >= demand.time
    }

    /// Other `resources`, for the same time.
    pub fn with(self, resources: Resources) -> Self {
        Self { resources, ..self }
    }

    pub fn with_gpus(self, gpus: Gpus) -> Self {
        self.with(Resources {
            gpus,
            ..self.resources
        })
    }
}

/// Tasks that wait for nothing but nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Backlog {
    pub tasks: u32,
    /// What they would take in all.
    pub resources: Resources,
}

impl Backlog {
    pub(super) fn add(&mut self, need: &Resources, tasks: u32) {
        self.tasks = self.tasks.saturating_add(tasks);
        self.resources = self.resources.plus(&need.times(tasks));
    }
}

/// The nodes that an on-demand run can still ask Slurm for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prospect {
    pub node: Resources,
    /// The time limit of a new allocation, if it is known.
    pub length: Option<Duration>,
}

impl From<Prospect> for Supply {
    fn from(prospect: Prospect) -> Self {
        Self {
            resources: prospect.node,
            time_left: prospect.length.unwrap_or(Duration::MAX),
        }
    }
}

/// Why no node can run a task. Its text is stored in the journal as the task's cause of failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Misfit {
    #[error("needs {needed} CPUs; the largest node has {most}")]
    Cpus { needed: u32, most: u32 },
    #[error("needs {needed} {}; the largest node has {most}", gpu_noun(*needed))]
    Gpus { needed: Gpus, most: Gpus },
    #[error("needs {} of memory; the largest node has {}", Mebibytes(*needed), Mebibytes(*most))]
    Memory { needed: u64, most: u64 },
    #[error(
        "needs {} CPUs, {} GPUs and {} of memory; no one node has all of that",
        needed.cpus, needed.gpus, Mebibytes(needed.memory)
    )]
    Combination { needed: Resources },
    #[error("needs {} of time; the allocation has {} left", seconds(*needed), seconds(*left))]
    Time { needed: Duration, left: Duration },
}

fn gpu_noun(gpus: Gpus) -> &'static str {
    if gpus.devices() == 1 { "GPU" } else { "GPUs" }
}

fn seconds(time: Duration) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_secs(time.as_secs()))
}

/// Checks that one of these `nodes` could run a task if it were empty.
pub fn check(demand: &Demand, nodes: &[Supply]) -> Result<(), Misfit> {
    let large_enough = nodes
        .iter()
        .filter(|node| node.resources.covers(&demand.resources));
    match large_enough.map(|node| node.time_left).max() {
        None => Err(too_large(
            &demand.resources,
            nodes.iter().map(|node| node.resources),
        )),
        Some(left) if left < demand.time => Err(Misfit::Time {
            needed: demand.time,
            left,
        }),
        Some(_) => Ok(()),
    }
}

/// What is wrong with a `need` that none of these `nodes` covers.
pub fn too_large(need: &Resources, nodes: impl Iterator<Item = Resources>) -> Misfit {
    let mut most = Resources::default();
    for node in nodes {
        most.cpus = most.cpus.max(node.cpus);
        most.gpus = most.gpus.max(node.gpus);
        most.memory = most.memory.max(node.memory);
    }

    if need.cpus > most.cpus {
        Misfit::Cpus {
            needed: need.cpus,
            most: most.cpus,
        }
    } else if need.gpus > most.gpus {
        Misfit::Gpus {
            needed: need.gpus,
            most: most.gpus,
        }
    } else if need.memory > most.memory {
        Misfit::Memory {
            needed: need.memory,
            most: most.memory,
        }
    } else {
        Misfit::Combination { needed: *need }
    }
}
