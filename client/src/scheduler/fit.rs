//! Whether a task fits: what it asks of a node, what a node has, and why the two can never match.

use std::time::Duration;

use hqt_core::size::Size;
use hqt_core::task::{Gpus, Mebibytes, Resources};

/// What one task asks of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Demand {
    pub resources: Resources,
    /// Its `--time-request`, or zero.
    pub time: Duration,
    /// Its `--time-limit`, or [`Duration::MAX`].
    pub limit: Duration,
}

/// What a node has, or has left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Supply {
    pub resources: Resources,
    /// Until its allocation ends, or [`Duration::MAX`] if that is not known.
    pub time_left: Duration,
    /// Until the resources are needed for another task, or [`Duration::MAX`].
    pub window: Duration,
}

impl Demand {
    /// In each respect, the lesser of the two.
    pub fn least(self, other: Self) -> Self {
        let excess = self.resources.minus(&other.resources);
        Self {
            resources: self.resources.minus(&excess),
            time: self.time.min(other.time),
            limit: self.limit.min(other.limit),
        }
    }
}

impl Supply {
    pub fn meets(&self, demand: &Demand) -> bool {
        self.resources.covers(&demand.resources)
            && self.time_left >= demand.time
            && self.window >= demand.limit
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
    /// The most nodes that one of them takes.
    pub width: u32,
}

impl Backlog {
    pub(super) fn add(&mut self, need: &Resources, nodes: u32, tasks: u32) {
        if tasks > 0 {
            self.width = self.width.max(nodes);
        }
        self.tasks = self.tasks.saturating_add(tasks);
        self.resources = self.resources.plus(&need.times(tasks));
    }
}

/// The nodes that an on-demand run can still ask Slurm for.
#[derive(Clone, Debug, PartialEq)]
pub struct Prospect {
    /// Those of the last allocation, largest first. A wider one is taken to have the same mixture.
    pub nodes: Vec<Resources>,
    /// The most nodes that one allocation can have.
    pub width: u32,
    /// The time limit of a new allocation, if it is known.
    pub length: Option<Duration>,
    /// Why Slurm has refused a wider one, if it has.
    pub refusal: Option<String>,
}

impl Prospect {
    fn first(&self, count: u32) -> impl Iterator<Item = Resources> {
        self.nodes.iter().copied().cycle().take(count as usize)
    }

    /// The nodes of the widest allocation.
    pub fn supplies(&self) -> Vec<Supply> {
        let supply = |resources| Supply {
            resources,
            time_left: self.length.unwrap_or(Duration::MAX),
            window: Duration::MAX,
        };
        self.first(self.width).map(supply).collect()
    }

    /// The kind of node of which a task takes the fewest, and how many.
    fn best_for(&self, size: &Size) -> Option<(&Resources, u32)> {
        let counts = self
            .nodes
            .iter()
            .filter_map(|node| Some((node, size.nodes_like(node)?)));
        counts.min_by_key(|&(_, count)| count)
    }

    /// Slurm's words, if it is only for its refusal that a task does not fit.
    pub fn refusal_of(&self, size: &Size) -> Option<String> {
        let (_, nodes) = self.best_for(size)?;
        let refusal = self.refusal.as_ref()?;
        (nodes > self.width)
            .then(|| format!("needs {nodes} nodes in one job, which Slurm refuses: {refusal}"))
    }

    /// What a task would take in all, and how many nodes its allocation needs.
    pub fn fit(&self, size: &Size) -> Option<(Resources, u32)> {
        let (largest, fewest) = self.best_for(size)?;
        let holds = |&count: &u32| count == 1 || size.split_over(self.first(count)).is_some();
        if fewest > 1 && !holds(&self.width) {
            return None;
        }
        let count = (fewest..=self.width).find(holds)?;
        Some((size.each_on(largest).for_ranks(size.shape.count()), count))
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
    #[error("needs {needed} nodes in one allocation; the widest has {most}")]
    Nodes { needed: u32, most: u32 },
    #[error("needs room for {needed} ranks in one allocation; the largest has room for {most}")]
    Ranks { needed: u32, most: u32 },
    #[error("needs room for {needed} ranks on one node; the largest has room for {most}")]
    RanksOnNode { needed: u32, most: u32 },
    #[error(
        "needs {needed} nodes with room for {each} ranks each; an allocation has at most {most} of those"
    )]
    LargeNodes { needed: u32, each: u32, most: u32 },
}

fn gpu_noun(gpus: Gpus) -> &'static str {
    if gpus.devices() == 1 { "GPU" } else { "GPUs" }
}

fn seconds(time: Duration) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_secs(time.as_secs()))
}

/// Checks that the nodes of one of these `allocations` could run a task if they were empty.
pub fn check_ranks(size: &Size, time: Duration, allocations: &[Vec<Supply>]) -> Result<(), Misfit> {
    let one_rank = Demand {
        resources: size.each,
        time,
        limit: Duration::MAX,
    };
    check(&one_rank, &allocations.concat())?;

    let capacities = |nodes: &Vec<Supply>| -> Vec<Resources> {
        let lasting = nodes.iter().filter(|node| node.time_left >= time);
        lasting.map(|node| node.resources).collect()
    };
    let allocations: Vec<Vec<Resources>> = allocations.iter().map(capacities).collect();
    if allocations
        .iter()
        .any(|nodes| size.split_over(nodes.iter().copied()).is_some())
    {
        return Ok(());
    }
    Err(too_wide(size, &allocations))
}

/// What is wrong with a task of which one rank fits, but no one of `allocations` holds all.
pub fn too_wide(size: &Size, allocations: &[Vec<Resources>]) -> Misfit {
    let room = |node: &Resources| size.ranks_within(node, node);
    let most_in_one = |count: &dyn Fn(&Resources) -> u32| {
        let sum = |nodes: &Vec<Resources>| nodes.iter().map(count).fold(0, u32::saturating_add);
        allocations.iter().map(sum).max().unwrap_or(0)
    };
    let ranks = size.shape.count();
    let Some(nodes) = size.shape.nodes else {
        return Misfit::Ranks {
            needed: ranks,
            most: most_in_one(&room),
        };
    };
    let widest = most_in_one(&|_| 1);
    let each = ranks.div_ceil(nodes.max(1));
    let most_on_node = allocations.iter().flatten().map(room).max().unwrap_or(0);
    if widest < nodes {
        Misfit::Nodes {
            needed: nodes,
            most: widest,
        }
    } else if most_on_node < each {
        Misfit::RanksOnNode {
            needed: each,
            most: most_on_node,
        }
    } else {
        let most = most_in_one(&|node| u32::from(room(node) >= each));
        Misfit::LargeNodes {
            needed: nodes,
            each,
            most,
        }
    }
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
