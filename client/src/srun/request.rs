//! Pure: no clock, file, variable, thread, socket or process.
//!
//! What the options of a task's `srun` ask for, within what the task has.

use hqt_core::ranks::NodeRanks;
use hqt_core::task::{Gpus, Resources};
use hqt_executor::srun::messages::Grant;
use hqt_executor::srun::places::Portion;

use super::error::SrunError;
use crate::slurm::options::SlurmOptions;
use crate::slurm::shape::{Ceiling, JobShape};

/// With one of these, or an option of the plugin's, the command is Slurm's own to carry out.
const FOR_SLURM: &str = "overlap jobid external-launcher help usage version test-only autocomplete";
/// These size a step and place it, as the task's own options have already done.
const OF_THE_TASK: &str = "ntasks nodes ntasks-per-node cpus-per-task gpus-per-task nodelist \
accel-bind account constraint cores-per-socket cpu-bind cpus-per-gpu distribution exact exclusive \
extra-node-info gpu-bind gpus gpus-per-node gpus-per-socket gres gres-flags hint jobid mem mem-bind \
mem-per-cpu mem-per-gpu ntasks-per-core ntasks-per-gpu ntasks-per-socket overcommit oversubscribe \
partition qos sockets-per-node threads-per-core tres-bind tres-per-task whole";
const UNSUPPORTED: &str = "bcast container container-id container-image exclude het-group multi-prog \
no-allocate nodefile pty relative";
/// These can be obeyed, or make no difference, where there is no step.
const WITHOUT_STEP: &str = "output error input open-mode chdir mpi unbuffered job-name comment quiet \
verbose kill-on-bad-exit wait no-kill preserve-env disable-status";

fn is_among(list: &str, name: &str) -> bool {
    list.split(' ').any(|it| it == name)
}

pub fn is_for_slurm(options: &SlurmOptions) -> bool {
    options
        .names()
        .any(|name| is_among(FOR_SLURM, name) || name.starts_with("hq-"))
        || options.value("mpi").is_some_and(|name| name == "list")
}

/// Whether the task's own options take the place of this one of srun's.
pub fn is_the_tasks(option: &str) -> bool {
    is_among(OF_THE_TASK, option)
}

#[derive(Debug, PartialEq)]
pub struct Request {
    /// The nodes that get a rank.
    pub nodes: Vec<NodeRanks>,
    pub portion: Portion,
    /// The options that are left for a launcher.
    pub others: SlurmOptions,
}

fn count(options: &SlurmOptions, name: &'static str) -> Result<Option<u32>, SrunError> {
    match (options.value(name), options.number(name)) {
        (None, _) => Ok(None),
        (_, Some(count @ 1..)) => Ok(Some(count)),
        (Some(text), _) => Err(SrunError::NotANumber(name, text.clone())),
    }
}

fn require(
    what: &'static str,
    asked: u64,
    has: u32,
    advice: &'static str,
) -> Result<(), SrunError> {
    if asked > has.into() {
        return Err(SrunError::TooMany {
            what,
            asked,
            has,
            advice,
        });
    }
    Ok(())
}

/// The CPUs of each rank, if more ranks are asked for than the task has, and its CPUs will do for them.
fn cpus_of_more_ranks(options: &SlurmOptions, grant: &Grant) -> Option<u32> {
    let held: u32 = grant.nodes.iter().map(|node| node.ranks).sum();
    let on_each_node = options
        .number("ntasks-per-node")
        .map(|each| each.saturating_mul(grant.nodes.len() as u32));
    let asked = options.number("ntasks").or(on_each_node)?;
    let cpus = grant.each.cpus / asked.div_ceil(held).max(1);
    (grant.has_ranks && asked > held && cpus > 0).then_some(cpus)
}

fn gpus_on_each_node(options: &SlurmOptions, nodes: u32) -> Option<u32> {
    let gpus = Ceiling::of(&options.only(|name| name != "exclusive")).gpus?;
    let is_total = options.has("gpus") && !options.has("gpus-per-node");
    Some(if is_total { gpus.div_ceil(nodes) } else { gpus })
}

impl Request {
    pub fn of(options: &SlurmOptions, grant: &Grant) -> Result<Self, SrunError> {
        if let Some(name) = options.names().find(|name| is_among(UNSUPPORTED, name)) {
            return Err(SrunError::Unsupported(format!("--{name}")));
        }
        if let Some(list) = options.value("nodelist")
            && !matches!(&grant.nodes[..], [only] if *list == only.node)
        {
            return Err(SrunError::Unsupported("--nodelist".to_owned()));
        }
        let shape = JobShape::of(options);
        if shape.has_gpus {
            require("GPU", 1, grant.each.gpus.devices(), "--gpus")?;
        }

        let mut portion = Portion {
            cpus: count(options, "cpus-per-task")?.or(shape.cpus_per_task),
            gpus: options
                .value("gpus-per-task")
                .and(shape.gpus_per_task)
                .map(Gpus::devices),
        };
        portion.cpus = portion.cpus.or_else(|| cpus_of_more_ranks(options, grant));
        let nodes = Self::ranks_by_node(options, portion, grant)?;
        // Snakemake gives the number of CPUs also to a task that only waits.
        if grant.each.cpus == 0 {
            portion.cpus = None;
        } else if let ([only], false, None) = (&nodes[..], grant.has_ranks, portion.cpus) {
            let even = grant.each.cpus / only.ranks;
            portion.cpus = (even > 0 || !options.has("overcommit")).then_some(even.max(1));
        }
        // Several ranks on a node would share these, as they do all that the task has.
        if nodes.iter().all(|node| node.ranks == 1) {
            let on_each_node = gpus_on_each_node(options, nodes.len() as u32);
            portion.gpus = portion.gpus.or(on_each_node);
        }
        for (used, held) in nodes.iter().zip(&grant.nodes) {
            let ranks = u64::from(used.ranks);
            let has = grant.each.times(held.ranks);
            match portion.cpus {
                Some(cpus) => require(
                    "CPUs on a node",
                    ranks * u64::from(cpus),
                    has.cpus,
                    "more --cpus, or --ranks",
                )?,
                None if grant.has_ranks => {
                    require("ranks on a node", ranks, held.ranks, "more --ranks")?
                }
                None => {}
            }
            let gpus = grant.each.gpus.devices().saturating_mul(held.ranks);
            require(
                "GPUs on a node",
                ranks * u64::from(portion.gpus.unwrap_or(0)),
                gpus,
                "more --gpus",
            )?;
        }

        let mut others = options.clone();
        for name in OF_THE_TASK.split(' ') {
            others.take(name);
        }
        Ok(Self {
            nodes,
            portion,
            others,
        })
    }

    fn ranks_by_node(
        options: &SlurmOptions,
        portion: Portion,
        grant: &Grant,
    ) -> Result<Vec<NodeRanks>, SrunError> {
        let mut nodes = grant.nodes.clone();
        let named_nodes = count(options, "nodes")?;
        let per_node = count(options, "ntasks-per-node")?;
        if let Some(count) = named_nodes {
            require("nodes", count.into(), nodes.len() as u32, "--nodes")?;
            nodes.truncate(count as usize);
        }
        // Smaller ranks are more only if their number is given.
        let has_number = options.has("ntasks") || per_node.is_some();
        if let Some(cpus) = portion.cpus
            && grant.has_ranks
            && grant.each.cpus > 0
            && (cpus > grant.each.cpus || has_number)
        {
            for node in &mut nodes {
                node.ranks = (grant.each.times(node.ranks).cpus / cpus).max(1);
            }
        }
        let width = nodes.len() as u32;
        let held: u32 = nodes.iter().map(|node| node.ranks).sum();
        let mut left = match (count(options, "ntasks")?, per_node) {
            (Some(ranks), _) => ranks,
            (None, Some(each)) => each.saturating_mul(width),
            (None, None) => held,
        };
        if grant.has_ranks {
            require("ranks", left.into(), held, "more --ranks")?;
        }
        for (nodes_left, node) in (1..=width).rev().zip(&mut nodes) {
            node.ranks = match (per_node, named_nodes) {
                _ if nodes_left == 1 => left,
                (Some(each), _) => each.min(left),
                (None, Some(_)) if left < held => left.div_ceil(nodes_left).min(node.ranks),
                (None, _) => left.min(node.ranks),
            };
            left -= node.ranks;
        }
        nodes.retain(|node| node.ranks > 0);
        Ok(nodes)
    }

    pub fn ranks(&self) -> u32 {
        self.nodes.iter().map(|node| node.ranks).sum()
    }

    /// What it takes on each of its nodes.
    pub fn needs(&self, grant: &Grant) -> Vec<Resources> {
        let each = Resources {
            cpus: self.portion.cpus.unwrap_or(grant.each.cpus),
            gpus: Gpus::whole(self.portion.gpus.unwrap_or(0)),
            memory: 0,
        };
        self.nodes
            .iter()
            .map(|node| each.times(node.ranks))
            .collect()
    }

    /// Whether it is one rank that has all of a task without `--ranks`.
    pub fn is_the_whole_task(&self, grant: &Grant) -> bool {
        let Portion { cpus, gpus } = self.portion;
        self.ranks() == 1
            && !grant.has_ranks
            && cpus.is_none_or(|cpus| cpus == grant.each.cpus)
            && gpus.is_none_or(|gpus| gpus == grant.each.gpus.devices())
    }

    /// An option that only Slurm's own srun can carry out.
    pub fn option_for_a_step(&self) -> Option<&str> {
        let exports_all = self
            .others
            .value("export")
            .is_some_and(|list| list == "ALL");
        let is_ours =
            |name: &&str| is_among(WITHOUT_STEP, name) || (*name == "export" && exports_all);
        self.others.names().find(|name| !is_ours(name))
    }
}

#[cfg(test)]
mod tests {
    use hqt_core::ids::TaskId;
    use hqt_core::task::Attempt;
    use hqt_executor::srun::messages::SrunId;
    use hqt_slurm_syntax::Command;

    use super::*;

    /// The ranks on each node and the CPUs of each, or the refusal. No `ranks` is a plain task.
    fn answer(ranks: &[u32], cpus: u32, line: &str) -> String {
        let node = |&ranks: &u32| NodeRanks {
            node: "n1".to_owned(),
            ranks,
        };
        let grant = Grant {
            srun: SrunId {
                attempt: Attempt {
                    task: TaskId(1),
                    number: 0,
                },
                number: 1,
            },
            has_ranks: !ranks.is_empty(),
            each: Resources {
                cpus,
                ..Resources::default()
            },
            nodes: if ranks.is_empty() { &[1] } else { ranks }
                .iter()
                .map(node)
                .collect(),
            mpi: None,
            ranks_may_save: false,
            job: None,
            folder: "".into(),
        };
        let words = line.split(' ').map(Into::into).collect();
        let (options, program) = SlurmOptions::before_command(words, Command::Srun);
        assert_eq!(program, ["./x", "-n9"]);
        match Request::of(&options, &grant) {
            Ok(request) => {
                let ranks = Vec::from_iter(request.nodes.iter().map(|node| node.ranks));
                format!("{ranks:?} {:?}", request.portion.cpus)
            }
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn an_srun_divides_what_its_task_has_and_gets_no_more() {
        for (ranks, cpus, options, expected) in [
            (&[][..], 4, "-u", "[1] Some(4)"),
            (&[], 4, "-n 2 --cpu-bind=cores", "[2] Some(2)"),
            (&[], 4, "-N1 -n1 -c1 -w n1", "[1] Some(1)"),
            (&[], 4, "-n8 -O", "[8] None"),
            (
                &[],
                4,
                "-n8",
                "it asks for 8 CPUs on a node, and the task has 4",
            ),
            (&[], 4, "-N2", "it asks for 2 nodes, and the task has 1"),
            (
                &[],
                4,
                "--gres=gpu:1",
                "it asks for 1 GPU, and the task has 0",
            ),
            (&[], 4, "-w n2", "--nodelist cannot be used"),
            (&[], 4, "-nx", "--ntasks=x is not a number"),
            (&[3, 2], 2, "--", "[3, 2] None"),
            (&[3, 2], 2, "-n4", "[3, 1] None"),
            (&[3, 2], 2, "-n2", "[2] None"),
            (&[3, 2], 2, "-n2 -N2", "[1, 1] None"),
            (&[3, 2], 2, "--ntasks-per-node=1", "[1, 1] None"),
            (&[3, 2], 2, "-c1", "[3, 2] Some(1)"),
            (&[3, 2], 2, "-n10 -c1", "[6, 4] Some(1)"),
            (&[2, 2], 2, "-c4", "[1, 1] Some(4)"),
            (&[3, 2], 2, "-n7", "[6, 1] Some(1)"),
            (
                &[3, 2],
                2,
                "-n11",
                "it asks for 11 ranks, and the task has 5",
            ),
        ] {
            let answer = answer(ranks, cpus, &format!("{options} ./x -n9"));
            assert!(answer.starts_with(expected), "{options}: {answer}");
        }
    }
}
