//! Lets a direct `srun --exclusive -n -c` with GPUs choose among all the CPUs of its nodes.
//!
//! `-c` limits the step to CPUs of Slurm's choosing, which may be far from the GPUs. So srun gets
//! the number of nodes and `--mincpus` in its place, which make the same job.

use super::commands as slurm;
use super::options::SlurmOptions;
use super::shape::JobShape;

/// Leaves the options as they are where this does not apply, or where Slurm does not answer.
pub fn widen_step(options: &mut SlurmOptions, shape: JobShape) {
    let has_whole_nodes = options.has("exclusive") && options.value("exclusive").is_none();
    let Some(cpus_per_rank) = options.number("cpus-per-task") else {
        return;
    };
    if !has_whole_nodes || !shape.has_gpus || options.has("exact") {
        return;
    }

    let ranks_per_node = match (options.number("ntasks-per-node"), options.number("ntasks")) {
        (Some(ranks_per_node), _) => ranks_per_node,
        (None, Some(ranks)) => {
            let Some(nodes) = node_count(options) else {
                return;
            };
            options.push("nodes", nodes.to_string());
            ranks.div_ceil(nodes)
        }
        (None, None) => return,
    };
    let cpus = ranks_per_node.saturating_mul(cpus_per_rank);
    let cpus = cpus.max(options.number("mincpus").unwrap_or(0));
    options.take("cpus-per-task");
    options.push("mincpus", cpus.to_string());
    // Ranks of one CPU could all go to the first node.
    if !options.has("distribution") {
        options.push("distribution", "cyclic");
    }
}

fn node_count(options: &SlurmOptions) -> Option<u32> {
    let exact = options
        .value("nodes")
        .and_then(|it| it.to_string().parse().ok());
    let count = exact.or_else(|| slurm::nodes_for(options))?;
    (count > 0).then_some(count)
}
