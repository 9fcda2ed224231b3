//! The figures of a run's opening line.

use hqt_core::size::Size;
use hqt_core::task::{Gpus, Resources};

use crate::scheduler::{Limits, Scheduler};

/// Of the sizes of task, this many are looked at.
const SIZES_SAMPLED: usize = 32;

#[derive(Clone, Debug)]
pub struct Beginning {
    pub tasks: u32,
    pub is_open: bool,
    pub nodes: usize,
    pub capacity: Resources,
    /// The fewest and the most tasks that run at once, going by their sizes, if any fits.
    pub at_once: Option<(u64, u64)>,
    /// More tasks would fit than the nodes' limits on files and processes allow.
    pub is_held_by_ulimit: bool,
    /// There are GPUs, and no task takes one.
    pub leaves_gpus_unused: bool,
}

impl Beginning {
    pub fn of(scheduler: &Scheduler, limits: &Limits, is_open: bool) -> Self {
        let mut beginning = Self {
            tasks: scheduler.ledger().counts().left(),
            is_open,
            nodes: 0,
            capacity: Resources::default(),
            at_once: None,
            is_held_by_ulimit: false,
            leaves_gpus_unused: false,
        };
        for (_, node) in scheduler.nodes() {
            beginning.nodes += 1;
            beginning.capacity = beginning.capacity.plus(&node.capacity());
        }

        let groups = scheduler.workload().groups.iter();
        let mut sizes: Vec<Size> = groups.map(|group| group.spec.smallest_size()).collect();
        sizes.dedup();
        beginning.leaves_gpus_unused = !is_open
            && beginning.capacity.gpus > Gpus::NONE
            && sizes
                .iter()
                .all(|size| size.each.gpus == Gpus::NONE && size.shape.takes_all.is_none());
        let jobs = limits.jobs.map_or(u64::MAX, u64::from);
        for size in sizes.iter().take(SIZES_SAMPLED) {
            let mut fitting = 0u64;
            let mut allowed = 0u64;
            for (_, node) in scheduler.nodes() {
                let on_node = node.capacity().holds(&size.each_on(&node.capacity()));
                fitting = fitting.saturating_add(on_node);
                allowed += on_node.min(node.max_running().into());
            }
            let ranks = u64::from(size.shape.count());
            fitting /= ranks;
            let at_once = (allowed / ranks).min(jobs);
            beginning.is_held_by_ulimit |= at_once < fitting.min(jobs);
            if at_once > 0 {
                let (fewest, most) = beginning.at_once.unwrap_or((at_once, at_once));
                beginning.at_once = Some((fewest.min(at_once), most.max(at_once)));
            }
        }
        beginning
    }
}
