//! `hqt plan`, which puts the real scheduler and the real placer together without starting anything.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hqt_core::ids::NodeId;
use hqt_core::ledger::Ledger;
use hqt_core::ledger::causes::Causes;
use hqt_core::protocol::messages::Description;
use hqt_core::rundir::catalog::DraftLines;
use hqt_core::task::{Batch, Place, Task};
use hqt_core::workload::Workload;
use hqt_executor::node::state::NodeState;
use hqt_executor::placement::Placer;
use hqt_executor::topology::share::Share;
use hqt_executor::topology::{self, Node};

use super::error::{CliError, Exit, usage};
use super::slurm_args::split;
use super::task_args::{TaskArgs, current_dir, finish};
use crate::scheduler::{Effect, Limits, Scheduler};
use crate::slurm::options::SlurmOptions;
use crate::taskfile::builder::Defaults;
use crate::taskfile::values;
use crate::view::console::tell;
use crate::view::words::{self, counted};

/// Tasks that need no CPU would all start at once.
const MOST_AT_ONCE: u32 = 4096;

#[derive(clap::Args)]
pub struct Arguments {
    /// The task file; - is the standard input
    file: PathBuf,
    /// Plan for the machine recorded here by `lstopo --of xml`, and not for this one
    #[arg(long, value_name = "XML")]
    topology: Option<PathBuf>,
    /// Use only these CPUs, such as 0-15,64-79
    #[arg(long, value_name = "LIST", value_parser = values::numbers)]
    cpuset: Option<rangemap::RangeSet<u32>>,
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
    let lines = builder
        .sbatch_lines
        .iter()
        .map(|line| split(line))
        .collect::<Result<Vec<_>, _>>()?;
    let defaults = Defaults {
        cwd: current_dir()?,
        ..super::task_args::defaults_of(SlurmOptions::parse(lines.concat())?.shape())
    };
    let undeclared = builder.pools().map(|name| (name.to_owned(), u32::MAX));
    let limits = Limits {
        jobs: arguments.jobs.or(Some(MOST_AT_ONCE)),
        pools: undeclared.chain(arguments.pool).collect(),
        max_fails: None,
    };
    let (submission, mut draft) = finish(builder, &defaults, &limits, false)?;
    let node = machine(arguments.topology, arguments.cpuset)?;
    node.notes.iter().for_each(tell);

    let (mut workload, mut ledger) = (Workload::default(), Ledger::default());
    workload.append(submission, false);
    ledger.admit(&workload.all_ids());
    let mut scheduler = Scheduler::new(workload, ledger, Causes::default(), 1, &limits);
    let started = first_tasks(&mut scheduler, &mut draft, &node)?;
    for cause in scheduler.causes.earliest_first() {
        tell(format_args!(
            "{} would fail here, such as task {}: {}",
            counted(cause.count, "task"),
            cause.example.task,
            cause.text
        ));
    }

    let mut output = std::io::stdout().lock();
    if arguments.json {
        for (task, Place { cpus, gpus, numa }) in &started {
            writeln!(
                output,
                "{}",
                serde_json::json!({"id": task.attempt.task, "cpus": cpus, "gpus": gpus, "numa": numa})
            )?;
        }
    } else {
        let (tasks, capacity) = (
            counted(scheduler.workload.count(), "task"),
            words::resources(&node.share.capacity()),
        );
        write!(
            output,
            "{tasks}, of which {} would start at once on {capacity}\n\n{}",
            started.len(),
            crate::view::plan::draw(&node, &started)
        )?;
    }
    Ok(0)
}

fn machine(
    recording: Option<PathBuf>,
    cpuset: Option<rangemap::RangeSet<u32>>,
) -> Result<Node, CliError> {
    let mut node = recording.map_or_else(
        || topology::discover(None, <_>::default()),
        |path| topology::recorded(&path),
    )?;
    if let Some(cpuset) = cpuset {
        let cpus = node
            .share
            .cpus
            .iter()
            .copied()
            .filter(|cpu| cpuset.contains(cpu))
            .collect();
        let narrowed = Share::of_cpus(&node.layout, &cpus);
        if narrowed.cpus.is_empty() {
            return usage(format!(
                "--cpuset names none of this machine's CPUs, which are {}",
                values::number_list(&node.share.cpus.iter().map(|&cpu| cpu..cpu + 1).collect())
            ));
        }
        node.share = Share {
            memory: narrowed.memory.min(node.share.memory),
            gpus: node.share.gpus,
            ..narrowed
        };
    }
    Ok(node)
}

fn first_tasks(
    scheduler: &mut Scheduler,
    draft: &mut DraftLines,
    node: &Node,
) -> Result<Vec<(Task, Place)>, CliError> {
    let mut state = NodeState::new(Placer::new(&node.layout, &node.share), MOST_AT_ONCE);
    scheduler.add_node(
        NodeId(0),
        String::new(),
        &Description {
            capacity: state.capacity(),
            max_running: MOST_AT_ONCE,
            notes: Vec::new(),
        },
        None,
    );
    scheduler.refuse_unfit(Duration::ZERO, None);
    scheduler.dispatch(Duration::ZERO);
    for effect in scheduler.take_effects() {
        let Effect::Assign(_, picks) = effect else {
            continue;
        };
        for pick in picks {
            let (task, _) = draft.lines.task(&scheduler.workload, pick.position, 0)?;
            let profile = Arc::clone(&scheduler.workload.groups[pick.group].spec.profile);
            state.accept(Batch {
                profile,
                awaited: pick.awaited,
                released: pick.released,
                tasks: vec![task],
            });
        }
    }
    let mut started: Vec<(Task, Place)> = std::iter::from_fn(|| state.launch())
        .map(|launch| (launch.queued.task, launch.placement.place))
        .collect();
    started.sort_by_key(|(task, _)| task.attempt.task);
    Ok(started)
}
