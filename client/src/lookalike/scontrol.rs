//! `scontrol`: `show job`, `show config`, `show hostnames` and `requeue`.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};

use clap::{ArgAction, Parser};
use hqt_core::api::request::Request;
use hqt_core::job::OWN_ID;
use hqt_core::workload::MAX_TASKS;

use super::error::{Exit, LookalikeError};
use super::fields::{Dialect, Field, Row, Writer, rows_of};
use super::run::{PARTITION, PackedRun};
use super::times::Clock;

/// The lines of a job's description, below the first.
const LINES: [&[(&str, Field)]; 12] = [
    &[("Account", Field::Account), ("QOS", Field::Qos)],
    &[
        ("JobState", Field::State),
        ("Reason", Field::Reason),
        ("Dependency", Field::Dependency),
    ],
    &[("Restarts", Field::Restarts), ("ExitCode", Field::ExitCode)],
    &[("RunTime", Field::Elapsed), ("TimeLimit", Field::TimeLimit)],
    &[
        ("SubmitTime", Field::Submit),
        ("StartTime", Field::Start),
        ("EndTime", Field::End),
    ],
    &[("Partition", Field::Partition)],
    &[("NodeList", Field::Nodes), ("BatchHost", Field::BatchHost)],
    &[
        ("NumNodes", Field::NodeCount),
        ("NumCPUs", Field::Cpus),
        ("NumTasks", Field::Ranks),
        ("CPUs/Task", Field::CpusPerRank),
    ],
    &[("MinMemoryNode", Field::Memory)],
    &[("WorkDir", Field::WorkDir)],
    &[("StdErr", Field::Stderr)],
    &[("StdOut", Field::Stdout)],
];

/// Shows and requeues jobs of the run of hqt pack: show job [ID], show config, show hostnames [LIST], requeue ID
#[derive(Parser)]
#[command(name = "scontrol", infer_long_args = true)]
struct Arguments {
    #[arg(required = true)]
    command: Vec<String>,
    #[arg(short, long)]
    oneliner: bool,
    /// These change nothing
    #[arg(short, long, visible_aliases = ["all", "quiet", "local"], visible_short_aliases = ['a', 'Q'], action = ArgAction::Count)]
    details: u8,
    #[arg(short = 'M', long)]
    clusters: Option<String>,
}

pub fn main(words: &[OsString]) -> Exit {
    let arguments = Arguments::try_parse_from(words)?;
    let command = arguments.command.join(" ").to_lowercase().replace('=', " ");
    let command: Vec<&str> = command.split_whitespace().collect();
    let mut output = BufWriter::new(io::stdout().lock());
    match command[..] {
        ["show", "job" | "jobs" | "jobid", ref jobs @ ..] => {
            show_jobs(jobs, arguments.oneliner, &mut output)?
        }
        ["show", "hostname" | "hostnames", ..] => {
            show_hosts(arguments.command.get(2), &mut output)?
        }
        ["show", "config"] => {
            // No job is forgotten while the run lasts.
            for (name, value) in [
                ("ClusterName", PARTITION),
                ("MaxArraySize", &MAX_TASKS.to_string()),
                ("MinJobAge", "31536000 sec"),
            ] {
                writeln!(output, "{name:23} = {value}")?;
            }
        }
        ["requeue", "job" | "jobid", jobs] | ["requeue", jobs] => requeue(jobs)?,
        _ => {
            return Err(LookalikeError::Unsupported(format!(
                "`{}`",
                arguments.command.join(" ")
            )));
        }
    }
    output.flush()?;
    Ok(0)
}

fn show_hosts(list: Option<&String>, output: &mut impl Write) -> Result<(), LookalikeError> {
    let list = list
        .cloned()
        .or_else(|| std::env::var("SLURM_JOB_NODELIST").ok())
        .unwrap_or_default();
    for host in hostlist_parser::parse(&list)
        .map_err(|_| LookalikeError::Invalid("hostlist", list.clone()))?
    {
        writeln!(output, "{host}")?;
    }
    Ok(())
}

fn show_jobs(
    names: &[&str],
    is_one_line: bool,
    output: &mut impl Write,
) -> Result<(), LookalikeError> {
    let mut run = PackedRun::reach()?;
    let jobs =
        run.named_jobs(run.names(&Vec::from_iter(names.iter().map(ToString::to_string)))?)?;
    if jobs.is_empty() && !names.is_empty() {
        return Err(LookalikeError::UnknownJob);
    } else if jobs.is_empty() {
        writeln!(output, "No jobs in the system")?;
    }

    let writer = Writer {
        ids: run.ids,
        clock: Clock::now(),
        dialect: Dialect::Scontrol,
    };
    let (between, end) = if is_one_line {
        (" ", "")
    } else {
        ("\n   ", "\n")
    };
    for row in jobs.iter().flat_map(|job| rows_of(job, true)) {
        writeln!(output, "{}{end}", description(&writer, &row).join(between))?;
    }
    Ok(())
}

fn description(writer: &Writer, row: &Row<'_>) -> Vec<String> {
    let mut first = vec![("JobId", Field::RawId)];
    if row.element.index.is_some() {
        first.extend([
            ("ArrayJobId", Field::ArrayId),
            ("ArrayTaskId", Field::Index),
        ]);
    }
    first.push(("JobName", Field::Name));
    let line = |fields: &[(&str, Field)]| {
        let pairs = fields
            .iter()
            .map(|&(name, field)| format!("{name}={}", writer.value(row, field)));
        Vec::from_iter(pairs).join(" ")
    };
    let user = format!("UserId={}({})", row.job.labels.user, nix::unistd::geteuid());
    [line(&first), user]
        .into_iter()
        .chain(LINES.map(line))
        .collect()
}

fn requeue(names: &str) -> Result<(), LookalikeError> {
    let mut run = PackedRun::reach()?;
    let jobs = run.named_jobs(run.names(&[names.to_owned()])?)?;
    if jobs.is_empty() {
        return Err(LookalikeError::Invalid("job id", names.to_owned()));
    }
    // The first element has its array's id, and means only itself by it.
    let own_task = std::env::var(OWN_ID)
        .ok()
        .filter(|own| own == names)
        .and_then(|own| run.ids.task(own.parse().ok()?));
    for element in jobs.iter().flat_map(|job| &job.elements) {
        if own_task.is_none_or(|own| own == element.task) {
            run.client.ask(Request::Requeue(element.task))?;
        }
    }
    Ok(())
}
