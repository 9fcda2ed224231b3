//! Lets a direct `srun --exclusive -n` choose among all the CPUs of its nodes, as a batch job can.
//!
//! With a number of ranks, `--exclusive` limits the step to their CPUs. Those are of Slurm's choosing,
//! and may be far from the GPUs. So srun is asked for the same nodes with one rank on each.

use super::commands as slurm;
use super::options::SlurmOptions;

/// With any of these, the job depends on its ranks in ways that are not worked out here.
const TIED_TO_RANKS: [&str; 10] = [
    "cpu-bind",
    "cpus-per-gpu",
    "distribution",
    "exact",
    "ntasks-per-core",
    "ntasks-per-gpu",
    "ntasks-per-socket",
    "overcommit",
    "tres-per-task",
    "gpus-per-socket",
];
const OF_RANKS: [&str; 4] = [
    "ntasks",
    "ntasks-per-node",
    "cpus-per-task",
    "gpus-per-task",
];

/// Returns how many of the user's ranks each of srun's now stands for. Where this does not apply,
/// or Slurm does not answer, the options stay as they are.
pub fn widen_step(options: &mut SlurmOptions) -> Option<u32> {
    let has_whole_nodes = options.has("exclusive") && options.value("exclusive").is_none();
    if !has_whole_nodes || TIED_TO_RANKS.iter().any(|name| options.has(name)) {
        return None;
    }
    let (nodes, ranks_per_node) = layout(options)?;
    let cpus_per_rank = options.number("cpus-per-task").unwrap_or(1);
    let cpus = ranks_per_node.saturating_mul(cpus_per_rank);
    let gpus = match options.value("gpus-per-task") {
        Some(each) => Some(times(&each.to_string(), ranks_per_node)?),
        None => None,
    };

    for name in OF_RANKS {
        options.take(name);
    }
    options.push("nodes", nodes.to_string());
    options.push(
        "mincpus",
        cpus.max(options.number("mincpus").unwrap_or(0)).to_string(),
    );
    if let Some(gpus) = gpus
        && !["gpus", "gpus-per-node", "gres"]
            .iter()
            .any(|name| options.has(name))
    {
        options.push("gpus-per-node", gpus);
    }
    Some(ranks_per_node)
}

/// The number of nodes, and of ranks on each, if that is the same for all.
fn layout(options: &SlurmOptions) -> Option<(u32, u32)> {
    let ranks = options.number("ntasks");
    let ranks_per_node = options.number("ntasks-per-node");
    ranks.or(ranks_per_node)?;

    let typed = options
        .value("nodes")
        .and_then(|it| it.to_string().parse().ok());
    let nodes: u32 = typed.or_else(|| slurm::nodes_for(options))?;
    let Some(ranks) = ranks else {
        return Some((nodes, ranks_per_node?));
    };
    (ranks.checked_rem(nodes)? == 0).then(|| (nodes, ranks / nodes))
}

/// Multiplies the count in `2` or `a100:2`.
fn times(gpus: &str, factor: u32) -> Option<String> {
    let start = gpus.rfind(':').map_or(0, |colon| colon + 1);
    let count: u32 = gpus[start..].parse().ok()?;
    let is_one_kind = !gpus.contains(',');
    is_one_kind.then(|| format!("{}{}", &gpus[..start], count.saturating_mul(factor)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::slurm::options::tests::parse;

    #[test]
    fn ranks_that_are_spread_evenly_become_one_for_each_node() {
        let mut options = parse("--exclusive -N2 -n8 -c16 --gpus-per-task=a100:1").unwrap();
        assert_eq!(widen_step(&mut options), Some(4));
        let words = [
            "--exclusive",
            "-N2",
            "--nodes=2",
            "--mincpus=64",
            "--gpus-per-node=a100:4",
        ];
        assert_eq!(options.words().collect::<Vec<_>>(), words);

        for line in [
            "--exclusive -N2 -n7",
            "--exclusive=user -N2 -n8",
            "--exclusive -N2",
        ] {
            assert_eq!(widen_step(&mut parse(line).unwrap()), None, "{line}");
        }
    }
}
