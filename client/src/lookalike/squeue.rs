//! `squeue`.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};

use clap::{ArgAction, Parser};
use hqt_core::api::jobs::JobQuery;

use super::columns::Layout;
use super::error::{Exit, LookalikeError};
use super::fields::{Dialect, Field, Row, State, Writer, rows_of};
use super::run::{Filters, PackedRun};
use super::times::Clock;

const DEFAULT_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const LONG_FORMAT: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";

/// Each field's letter for `--format`, its name for `--Format`, and its heading.
type Known = (char, &'static str, &'static str, Field);
const NO_LETTER: char = '\0';
const FIELDS: [Known; 35] = [
    ('i', "jobarrayid", "JOBID", Field::Id),
    ('A', "jobid", "JOBID", Field::RawId),
    ('F', "arrayjobid", "ARRAY_JOB_ID", Field::ArrayId),
    ('K', "arraytaskid", "ARRAY_TASK_ID", Field::Index),
    ('j', "name", "NAME", Field::Name),
    ('T', "state", "STATE", Field::State),
    ('t', "statecompact", "ST", Field::StateCode),
    ('r', "reason", "REASON", Field::Reason),
    ('R', "reasonlist", "NODELIST(REASON)", Field::NodesOrReason),
    ('N', "nodelist", "NODELIST", Field::Nodes),
    ('B', "batchhost", "EXEC_HOST", Field::BatchHost),
    ('D', "numnodes", "NODES", Field::NodeCount),
    ('C', "numcpus", "CPUS", Field::Cpus),
    ('c', "mincpus", "MIN_CPUS", Field::CpusPerRank),
    ('m', "minmemory", "MIN_MEMORY", Field::Memory),
    ('M', "timeused", "TIME", Field::Elapsed),
    ('l', "timelimit", "TIME_LIMIT", Field::TimeLimit),
    ('L', "timeleft", "TIME_LEFT", Field::TimeLeft),
    ('V', "submittime", "SUBMIT_TIME", Field::Submit),
    ('S', "starttime", "START_TIME", Field::Start),
    ('e', "endtime", "END_TIME", Field::End),
    ('P', "partition", "PARTITION", Field::Partition),
    ('a', "account", "ACCOUNT", Field::Account),
    ('q', "qos", "QOS", Field::Qos),
    ('u', "username", "USER", Field::User),
    ('k', "comment", "COMMENT", Field::Comment),
    ('E', "dependency", "DEPENDENCY", Field::Dependency),
    ('Z', "workdir", "WORK_DIR", Field::WorkDir),
    (NO_LETTER, "exit_code", "EXIT_CODE", Field::WaitStatus),
    (NO_LETTER, "numtasks", "TASKS", Field::Ranks),
    (
        NO_LETTER,
        "cpus-per-task",
        "CPUS_PER_TASK",
        Field::CpusPerRank,
    ),
    (NO_LETTER, "restartcnt", "RESTART_COUNT", Field::Restarts),
    (NO_LETTER, "cluster", "CLUSTER", Field::Cluster),
    (NO_LETTER, "stdout", "STDOUT", Field::Stdout),
    (NO_LETTER, "stderr", "STDERR", Field::Stderr),
];

/// Lists the jobs of the run of hqt pack
#[derive(Parser)]
#[command(
    name = "squeue",
    disable_help_flag = true,
    infer_long_args = true,
    args_override_self = true
)]
struct Arguments {
    #[arg(short = 'h', long)]
    noheader: bool,
    #[arg(short = 'o', long)]
    format: Option<String>,
    #[arg(short = 'O', long = "Format")]
    long_format: Option<String>,
    #[arg(short, long)]
    long: bool,
    #[arg(short = 'r', long)]
    array: bool,
    #[arg(short, long, num_args = 0..=1)]
    jobs: Vec<String>,
    #[arg(short, long, value_delimiter = ',')]
    name: Vec<String>,
    #[arg(short = 't', long, value_delimiter = ',')]
    states: Vec<String>,
    #[arg(short, long, alias = "users", value_delimiter = ',')]
    user: Vec<String>,
    #[arg(short, long, value_delimiter = ',')]
    partition: Vec<String>,
    #[arg(short = 'A', long, value_delimiter = ',')]
    account: Vec<String>,
    /// All jobs are yours, and in this cluster, so these change nothing
    #[arg(short, long, visible_aliases = ["me", "local", "only-job-state", "noconvert"], action = ArgAction::Count)]
    all: u8,
    #[arg(short = 'M', long)]
    clusters: Option<String>,
    #[arg(long, action = ArgAction::Help)]
    help: (),
}

impl Arguments {
    fn layout(&self) -> Result<Layout<Known>, LookalikeError> {
        let layout = match (&self.long_format, &self.format) {
            (Some(names), _) => Layout::of_names(names, |name| {
                FIELDS
                    .into_iter()
                    .find(|it| it.1.eq_ignore_ascii_case(name))
            }),
            (None, format) => {
                let default = if self.long {
                    LONG_FORMAT
                } else {
                    DEFAULT_FORMAT
                };
                Layout::of_letters(format.as_deref().unwrap_or(default), |letter| {
                    FIELDS.into_iter().find(|it| it.0 == letter)
                })
            }
        };
        let layout =
            layout.map_err(|field| LookalikeError::Unsupported(format!("the field {field}")))?;
        Ok(layout.without_cutting(|it| it.3.is_id()))
    }
}

pub fn main(words: &[OsString]) -> Exit {
    let arguments = Arguments::try_parse_from(words)?;
    let layout = arguments.layout()?;
    let states = State::among(&arguments.states, &State::ACTIVE)?;
    let mut run = PackedRun::reach()?;
    let names = run.names(&arguments.jobs)?;
    let is_for_one = names.len() == 1;
    let wants_ended = is_for_one || states.iter().any(|state| !State::ACTIVE.contains(state));
    let jobs = run.jobs(JobQuery {
        jobs: names,
        names: arguments.name.clone(),
        wants_ended,
        ..JobQuery::default()
    })?;
    if is_for_one && jobs.is_empty() && arguments.name.is_empty() {
        return Err(LookalikeError::UnknownJob);
    }

    let writer = Writer {
        ids: run.ids,
        clock: Clock::now(),
        dialect: Dialect::Squeue,
    };
    let mut rows: Vec<Row<'_>> = jobs
        .iter()
        .flat_map(|job| rows_of(job, !arguments.array))
        .collect();
    let filters = Filters {
        users: &arguments.user,
        partitions: &arguments.partition,
        accounts: &arguments.account,
    };
    rows.retain(|row| states.contains(&row.state()) && filters.pass(&row.job.labels));
    rows.sort_by_key(|row| row.state() != State::Pending);

    let mut output = BufWriter::new(io::stdout().lock());
    if !arguments.noheader {
        if arguments.long {
            writeln!(output, "{}", writer.clock.date_line())?;
        }
        writeln!(output, "{}", layout.line(|it| it.2.to_owned()))?;
    }
    for row in &rows {
        writeln!(output, "{}", layout.line(|it| writer.value(row, it.3)))?;
    }
    output.flush()?;
    Ok(0)
}
