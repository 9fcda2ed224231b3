//! `hqt plan`, which puts the real scheduler and the real placer together without starting anything.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hqt_core::ids::NodeId;
use hqt_core::ledger::Ledger;
use hqt_core::ledger::causes::Causes;
use hqt_core::protocol::messages::Description;
use hqt_core::rundir::catalog::DraftLines;
use hqt_core::task::{Batch, Gpus, Resources};
use hqt_core::workload::Workload;
use hqt_executor::node::state::NodeState;
use hqt_executor::placement::Placer;
use hqt_executor::topology::share::Share;
use hqt_executor::topology::{self, Node};
use rangemap::RangeSet;

use super::error::{CliError, Exit, usage};
use super::slurm_args::sbatch_lines;
use super::task_args::{TaskArgs, current_dir, defaults_of, finish};
use crate::scheduler::{AllocationKey, Effect, Limits, Scheduler};
use crate::slurm::options::SlurmOptions;
use crate::slurm::shape::{Ceiling, JobShape};
use crate::slurm::variables::InputVariables;
use crate::taskfile::spec::Defaults;
use crate::taskfile::values;
use crate::view::console::tell;
use crate::view::plan::{self, PlacedTask};
use crate::view::words::{self, counted};

/// Tasks that need no CPU would all start at once.
const MOST_AT_ONCE: u32 = 4096;
/// Of CPUs or GPUs. `-n` may count those of many nodes.
const MOST_MADE_UP: u32 = 256;

#[derive(clap::Args)]
pub struct Arguments {
    /// The task file; - is the standard input
    file: PathBuf,
    /// Plan for the machine recorded here by `lstopo --of xml`, and not for this one
    #[arg(long, value_name = "XML")]
    topology: Option<PathBuf>,
    /// Use only these CPUs, such as 0-15,64-79
    #[arg(long, value_name = "LIST", value_parser = values::numbers)]
    cpuset: Option<RangeSet<u32>>,
    /// Print a JSON object for each task that would start at once, one on each line
    #[arg(long)]
    json: bool,
    /// As for `hqt run`
    #[arg(long, value_name = "N")]
    jobs: Option<u32>,
    /// As for `hqt run`; a pool that is not declared here has no limit
    #[arg(long, value_name = "NAME=N", value_parser = values::amount_of)]
    pool: Vec<(String, u32)>,
    #[command(flatten)]
    tasks: TaskArgs,
}

pub fn main(arguments: Arguments) -> Exit {
    let builder = arguments.tasks.read(&arguments.file)?;
    let of_variables = InputVariables::of_this_process(hqt_slurm_syntax::Command::Sbatch)
        .as_options(hqt_slurm_syntax::Command::Sbatch);
    let asked = sbatch_lines(&builder)?.then(&of_variables);
    let defaults = Defaults {
        cwd: current_dir()?,
        ..defaults_of(JobShape::of(&asked))
    };
    let unlimited_pools = builder.pools().map(|name| (name.to_owned(), u32::MAX));
    let limits = Limits {
        jobs: arguments.jobs.or(Some(MOST_AT_ONCE)),
        pools: unlimited_pools.chain(arguments.pool).collect(),
        ..Limits::default()
    };
    builder.require_tasks()?;
    let (submission, mut draft) = finish(builder, &defaults, &limits)?;

    let mut node = match &arguments.topology {
        Some(recording) => topology::recorded(recording)?,
        None => {
            let needs = submission.specs.iter().map(|spec| spec.profile.need.gpus);
            machine_for(&asked, needs.max().unwrap_or_default())?
        }
    };
    if let Some(cpuset) = &arguments.cpuset {
        narrow(&mut node, cpuset)?;
    }
    for note in &node.notes {
        tell(note);
    }

    let capacity = node.share.capacity();
    let widths = submission
        .specs
        .iter()
        .filter_map(|spec| spec.largest_size().nodes_like(&capacity));
    let widest = widths.max().unwrap_or(1);
    let nodes = widest
        .min(Ceiling::of(&asked).nodes.unwrap_or(MOST_AT_ONCE))
        .max(1);
    if nodes > 1 {
        tell(format_args!(
            "the widest task takes {widest} nodes like this one. This is the first of {nodes}"
        ));
    }

    let mut workload = Workload::default();
    workload.append_file(submission);
    let task_count = workload.count();
    let mut ledger = Ledger::default();
    ledger.admit(&workload.all_ids());
    let mut scheduler = Scheduler::new(workload, ledger, Causes::default(), 1, &limits);
    let started = first_tasks(&mut scheduler, &mut draft, &node, nodes)?;
    for cause in scheduler.causes().earliest_first() {
        tell(format_args!(
            "{} would fail here, such as task {}: {}",
            counted(cause.count, "task"),
            cause.example.task,
            cause.text
        ));
    }

    if arguments.json {
        print_json(&started)?;
    } else {
        write!(
            io::stdout(),
            "{}, of which {} would start at once on {}\n\n{}",
            counted(task_count, "task"),
            started.len(),
            words::resources(&node.share.capacity()),
            plan::draw(&node, &started)
        )?;
    }
    Ok(0)
}

/// A login node is no guide to a job that is larger than it, so a plain node is made up for that.
fn machine_for(asked: &SlurmOptions, most_gpus_of_a_task: Gpus) -> Result<Node, CliError> {
    let here = topology::discover(None, Default::default(), None)?;
    let shape = JobShape::of(asked);
    let ceiling = Ceiling::of(asked);
    let gpus = if shape.has_gpus {
        ceiling.gpus.unwrap_or(most_gpus_of_a_task.devices())
    } else {
        0
    };
    let wanted = Resources {
        cpus: ceiling.cpus.or(shape.cpus_per_task).unwrap_or(1),
        gpus: Gpus::whole(gpus.min(MOST_MADE_UP)),
        memory: ceiling.memory.unwrap_or(0),
    };
    let capacity = here.share.capacity();
    if capacity.covers(&wanted) {
        return Ok(here);
    }

    tell(
        "the #SBATCH lines or variables ask for more than this machine has, so the node below is made up. For a real one, give --topology",
    );
    let cpus = ceiling.cpus.unwrap_or(wanted.cpus.max(capacity.cpus));
    Ok(topology::made_up(Resources {
        cpus: cpus.clamp(1, MOST_MADE_UP),
        memory: ceiling.memory.unwrap_or(capacity.memory),
        ..wanted
    })?)
}

/// Leaves the node only the CPUs in `cpuset`, and their memory.
fn narrow(node: &mut Node, cpuset: &RangeSet<u32>) -> Result<(), CliError> {
    let mut cpus = node.share.cpus.clone();
    cpus.retain(|cpu| cpuset.contains(cpu));
    let narrowed = Share::of_cpus(&node.layout, &cpus);
    if narrowed.cpus.is_empty() {
        return usage(format!(
            "--cpuset names none of this machine's CPUs, which are {}",
            plan::list(node.share.cpus.iter().copied())
        ));
    }
    node.share = Share {
        memory: narrowed.memory.min(node.share.memory),
        gpus: std::mem::take(&mut node.share.gpus),
        ..narrowed
    };
    Ok(())
}

/// Gives the scheduler so many `nodes` like this one, and lets the first place what it is assigned.
fn first_tasks(
    scheduler: &mut Scheduler,
    draft: &mut DraftLines,
    node: &Node,
    nodes: u32,
) -> Result<Vec<PlacedTask>, CliError> {
    let mut state = NodeState::new(Placer::new(&node.layout, &node.share), MOST_AT_ONCE);
    let description = Description {
        capacity: state.capacity(),
        max_running: MOST_AT_ONCE,
        notes: Vec::new(),
    };
    for id in 0..nodes {
        scheduler.add_node(
            NodeId(id),
            String::new(),
            AllocationKey::default(),
            &description,
            None,
        );
    }
    let mut widths = HashMap::new();
    scheduler.fail_unfit(Duration::ZERO, None);
    scheduler.dispatch(Duration::ZERO);
    for effect in scheduler.take_effects() {
        let Effect::Assign(id, picks) = effect else {
            continue;
        };
        for pick in picks {
            *widths
                .entry(scheduler.workload().ids.id(pick.position))
                .or_default() += 1;
            if id != NodeId(0) {
                continue;
            }
            let (task, _) = draft.lines.task(scheduler.workload(), pick.position, 0)?;
            let mut profile = scheduler.workload().groups[pick.group]
                .spec
                .profile_of(&task, pick.need);
            if let Some(part) = pick.part {
                Arc::make_mut(&mut profile).part = Some(*part);
            }
            state.accept(Batch {
                profile,
                awaited: pick.awaited,
                released: pick.released,
                tasks: vec![task],
            });
        }
    }

    let mut started = Vec::new();
    while let Some(launch) = state.launch() {
        started.push(PlacedTask {
            nodes: widths
                .get(&launch.queued.task.attempt.task)
                .copied()
                .unwrap_or(1),
            ranks: launch.placement.rank_places().cloned().collect(),
            task: launch.queued.task,
            place: launch.placement.place,
        });
    }
    started.sort_by_key(|placed| placed.task.attempt.task);
    Ok(started)
}

fn print_json(started: &[PlacedTask]) -> io::Result<()> {
    let mut output = io::stdout().lock();
    for PlacedTask {
        task,
        place,
        ranks,
        nodes,
    } in started
    {
        let mut object = serde_json::json!({
            "id": task.attempt.task,
            "cpus": place.cpus,
            "gpus": place.gpus,
            "numa": place.numa,
        });
        if !ranks.is_empty() {
            object["nodes"] = (*nodes).into();
            object["ranks"] = serde_json::to_value(ranks)?;
        }
        writeln!(output, "{object}")?;
    }
    Ok(())
}
