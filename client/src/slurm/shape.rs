//! What a job's options say about its default task, and about the largest that it can run.

use std::time::Duration;

use hqt_core::protocol::messages::StepShape;
use hqt_core::task::Gpus;

use super::options::SlurmOptions;
use crate::taskfile::values;

/// The generic resources through which a job gets all or a part of a GPU.
const GPU_KINDS: [&str; 3] = ["gpu", "shard", "mps"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct JobShape {
    pub cpus_per_task: Option<u32>,
    pub cpus_per_gpu: Option<u32>,
    pub gpus_per_task: Option<Gpus>,
    pub has_gpus: bool,
    /// Slurm would give each rank only some of the step's GPUs.
    pub binds_gpus: bool,
    /// The options say how many ranks there are, so the step's share is that many times `-c`.
    pub has_rank_count: bool,
    /// Each rank of the step stands for this many of those.
    pub ranks_in_one: Option<u32>,
    pub one_thread_per_core: bool,
}

/// The most that one task can have in a job, where the options alone tell.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Ceiling {
    pub cpus: Option<u32>,
    pub gpus: Option<u32>,
    pub memory: Option<u64>,
    /// What `--mem-per-cpu` or `--mem-per-gpu` come to. Slurm gives more where it rounds CPUs up to
    /// whole cores or nodes.
    pub likely_memory: Option<u64>,
    pub time: Option<Duration>,
    /// These two are of all the job's nodes together.
    pub nodes: Option<u32>,
    pub total_cpus: Option<u32>,
    /// The tasks are to run under Slurm.
    pub is_slurms: bool,
}

/// How many nodes a job with some options may be asked to have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Widths {
    pub fewest: u32,
    pub most: u32,
}

impl Widths {
    /// Where nothing in the options limits it.
    const WIDEST: u32 = 4096;

    pub fn of(options: &SlurmOptions) -> Self {
        let fewest = options.number("nodes").unwrap_or(1);
        // More nodes would only spread these more thinly.
        let has_totals = ["ntasks", "gpus", "nodelist"]
            .iter()
            .any(|name| options.has(name));
        let unnamed = if has_totals || options.has("nodes") {
            fewest
        } else {
            Self::WIDEST
        };
        Self {
            fewest,
            most: most_nodes(options).unwrap_or(unnamed).min(Self::WIDEST),
        }
    }
}

/// The last number of `--nodes=4` or `--nodes=2-4`.
fn most_nodes(options: &SlurmOptions) -> Option<u32> {
    options
        .value("nodes")?
        .to_string()
        .rsplit('-')
        .next()?
        .parse()
        .ok()
}

impl JobShape {
    pub fn of(options: &SlurmOptions) -> Self {
        let text = |name| options.value(name).map(ToString::to_string);
        let per_task = text("tres-per-task").unwrap_or_default();
        let whole_gpus = text("gpus-per-task")
            .map(|list| count_in(&list))
            .or_else(|| count_of(&["gpu"], &per_task));
        let tasks_per_gpu = options.number("ntasks-per-gpu").filter(|&count| count > 0);
        let part_of_gpu = tasks_per_gpu.map(|count| Gpus((Gpus::ONE.0 / count).max(1)));

        let has_gpus_per_task = whole_gpus.or(count_of(&GPU_KINDS, &per_task)) > Some(0);
        let has_gpu_option = ["gpus", "gpus-per-node", "gpus-per-socket"]
            .into_iter()
            .any(|name| text(name).is_some_and(|list| count_in(&list) > 0));
        let has_gpu_gres = count_of(&GPU_KINDS, &text("gres").unwrap_or_default()) > Some(0);
        let has_gpus = has_gpus_per_task || has_gpu_option || has_gpu_gres;
        let has_binding = options.has("gpu-bind") || options.has("tres-bind");
        Self {
            cpus_per_task: options
                .number("cpus-per-task")
                .or_else(|| count_of(&["cpu"], &per_task)),
            cpus_per_gpu: options.number("cpus-per-gpu"),
            gpus_per_task: if has_gpus {
                whole_gpus.map(Gpus::whole).or(part_of_gpu)
            } else {
                whole_gpus.map(Gpus::whole)
            },
            has_gpus,
            binds_gpus: has_gpus_per_task || tasks_per_gpu.is_some() || has_binding,
            ranks_in_one: None,
            has_rank_count: options.has("ntasks") || options.has("ntasks-per-node"),
            one_thread_per_core: text("hint").is_some_and(|hint| hint.contains("nomultithread"))
                || options.number("threads-per-core") == Some(1),
        }
    }

    pub fn for_step(&self) -> StepShape {
        // With --cpus-per-gpu, it is the GPUs that say how many CPUs there are.
        let ranks_bound_cpus = self.has_rank_count && self.cpus_per_gpu.is_none();
        let cpus = self
            .cpus_per_task
            .unwrap_or(1)
            .saturating_mul(self.ranks_in_one.unwrap_or(1));
        StepShape {
            cpus_per_rank: ranks_bound_cpus.then_some(cpus),
            one_thread_per_core: self.one_thread_per_core,
        }
    }

    /// A step's shape, with what it leaves open taken from the `job` that it is in.
    #[must_use]
    pub fn within(self, job: Self) -> Self {
        Self {
            cpus_per_task: self.cpus_per_task.or(job.cpus_per_task),
            cpus_per_gpu: self.cpus_per_gpu.or(job.cpus_per_gpu),
            gpus_per_task: self.gpus_per_task.or(job.gpus_per_task),
            has_gpus: self.has_gpus || job.has_gpus,
            binds_gpus: self.binds_gpus || job.binds_gpus,
            ranks_in_one: self.ranks_in_one,
            has_rank_count: self.has_rank_count || job.has_rank_count,
            one_thread_per_core: self.one_thread_per_core || job.one_thread_per_core,
        }
    }
}

impl Ceiling {
    pub fn of(options: &SlurmOptions) -> Self {
        let text = |name| options.value(name).map(ToString::to_string);
        let ranks = options
            .number("ntasks-per-node")
            .or(options.number("ntasks"));
        let shape = JobShape::of(options);
        let cpus_per_rank = shape.for_step().cpus_per_rank;
        let gpus_per_rank = shape.gpus_per_task.map(Gpus::devices);
        let for_all_ranks = |each: Option<u32>| Some(each?.saturating_mul(ranks?));

        let gpus = text("gpus-per-node")
            .or_else(|| text("gpus"))
            .map(|list| count_in(&list))
            .or_else(|| count_of(&["gpu"], &text("gres")?))
            .or_else(|| for_all_ranks(gpus_per_rank));
        // Where Slurm takes the two together, it passes over one.
        let has_other_kind = options.has("mem-per-cpu") || options.has("mem-per-gpu");
        let memory = if has_other_kind {
            None
        } else {
            bytes_in(options, "mem")
        };
        let time = text("time").and_then(|time| match time.parse::<u32>() {
            Ok(minutes) => Some(Duration::from_secs(60) * minutes),
            Err(_) => values::slurm_time(&time),
        });
        Self {
            cpus: for_all_ranks(cpus_per_rank),
            nodes: most_nodes(options),
            total_cpus: cpus_per_rank
                .zip(options.number("ntasks"))
                .map(|(each, ranks)| each.saturating_mul(ranks)),
            is_slurms: true,
            // A whole node comes with all of its GPUs.
            gpus: gpus.filter(|&count| count > 0 && !options.has("exclusive")),
            memory,
            likely_memory: likely_memory(options, ranks, gpus),
            time: time.filter(|time| !time.is_zero()),
        }
    }
}

/// `None` also for 0, which to Slurm is all that there is.
fn bytes_in(options: &SlurmOptions, name: &str) -> Option<u64> {
    let bytes = values::memory(&options.value(name)?.to_string()).ok()?;
    (bytes > 0).then_some(bytes)
}

/// For a node that has this many `ranks` and `gpus` at most.
fn likely_memory(options: &SlurmOptions, ranks: Option<u32>, gpus: Option<u32>) -> Option<u64> {
    let unreckoned = ["exclusive", "mem", "mincpus", "ntasks-per-gpu"];
    if unreckoned.iter().any(|name| options.has(name)) {
        return None;
    }
    if let Some(for_each_gpu) = bytes_in(options, "mem-per-gpu") {
        return for_each_gpu.checked_mul(gpus?.into());
    }
    let shape = JobShape::of(options);
    let cpus = match shape.cpus_per_gpu {
        Some(for_each_gpu) => for_each_gpu.checked_mul(gpus?),
        None => ranks
            .unwrap_or(1)
            .checked_mul(shape.cpus_per_task.unwrap_or(1)),
    };
    bytes_in(options, "mem-per-cpu")?.checked_mul(cpus?.into())
}

/// The sum of the counts in a list of resources. In `2`, `a100:2` and `gres/gpu=2` the count comes
/// last, and in `gpu` it is 1.
pub fn count_in(list: &str) -> u32 {
    let mut total = 0u32;
    for entry in list.split(',') {
        let last_field = entry.rsplit([':', '=']).next().unwrap_or(entry);
        total = total.saturating_add(last_field.parse().unwrap_or(1));
    }
    total
}

/// The count of those `kinds` in a list such as `gpu:a100:2,tmp:9` or `cpu=4,gres/gpu=2`.
fn count_of(kinds: &[&str], list: &str) -> Option<u32> {
    let is_of_kind = |entry: &&str| {
        let mut names = entry.split([':', '=', '/']);
        let kind = names.find(|name| *name != "gres");
        kind.is_some_and(|kind| kinds.contains(&kind))
    };
    let entries = list.split([',', ';']).filter(is_of_kind);
    entries.map(count_in).reduce(u32::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::slurm::options::tests::parse;

    fn shape(line: &str) -> JobShape {
        JobShape::of(&parse(line).unwrap())
    }

    #[test]
    fn options_are_understood_in_every_spelling() {
        let expected = JobShape {
            cpus_per_task: Some(16),
            gpus_per_task: Some(Gpus::whole(2)),
            has_gpus: true,
            binds_gpus: true,
            has_rank_count: true,
            ..JobShape::default()
        };
        for line in [
            "-n8 -c16 --gpus-per-task=2",
            "-vln 8 -c 16 --gpus-per-t a100:2",
            "--ntasks-per-node 8 --cpus-per-ta=16 --tres-per-task=gres/gpu=2",
            "--tasks-per-node=8 --tres-per-task=cpu=16,gres/gpu:a100=2",
        ] {
            assert_eq!(shape(line), expected, "{line}");
        }
        for line in [
            "-Jn8 -pc --gres=tmp:9 --mem 5 --gpus=0",
            "--gres=gpu:0,tmp:9,gpufs:1 --threads=1",
        ] {
            assert_eq!(shape(line), JobShape::default(), "{line}");
        }
    }

    #[test]
    fn gpus_count_however_they_are_asked_for() {
        for line in ["--gres gpu", "--gres=shard:1", "--gres=gres:mps:50", "-G1"] {
            assert!(shape(line).has_gpus, "{line}");
        }
        let halves = shape("-G2 --ntasks-per-gpu=2");
        assert_eq!(halves.gpus_per_task, Some(Gpus(500)));
    }

    #[test]
    fn a_ceiling_is_known_only_where_the_options_set_one() {
        let ceiling = |line| Ceiling::of(&parse(line).unwrap());
        let expected = Ceiling {
            cpus: Some(8),
            gpus: Some(2),
            memory: Some(1 << 30),
            likely_memory: None,
            time: Some(Duration::from_secs(600)),
            nodes: None,
            total_cpus: Some(8),
            is_slurms: true,
        };
        assert_eq!(ceiling("--mem=1G --mem-per-cpu=8G").memory, None);
        for (line, gibibytes) in [
            ("--mem-per-cpu=1G", Some(1)),
            ("--mem-per-cpu=1G -n2 -c3", Some(6)),
            ("--mem-per-cpu=1G -G2 --cpus-per-gpu=4", Some(8)),
            ("--mem-per-gpu=2G --gres=gpu:2", Some(4)),
            ("--mem-per-cpu=1G --exclusive", None),
        ] {
            let expected = gibibytes.map(|count: u64| count << 30);
            assert_eq!(ceiling(line).likely_memory, expected, "{line}");
        }
        assert_eq!(ceiling("-n2 -c4 --gpus-per-task=1 --mem=1G -t10"), expected);
        assert_eq!(
            ceiling("-c4 --exclusive -G1 --mem=0 -t0"),
            Ceiling {
                is_slurms: true,
                ..Ceiling::default()
            }
        );
    }
}
