//! `sacct`. Each job that has started has one step, `batch`.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::ops::RangeInclusive;

use clap::{ArgAction, Parser};
use hqt_core::api::jobs::JobQuery;
use hqt_core::ledger::Phase;

use super::error::{Exit, LookalikeError};
use super::fields::{Dialect, Field, Row, State, Writer, rows_of};
use super::run::{Filters, PackedRun, split_outside_brackets};
use super::times::Clock;

const DEFAULT_FORMAT: &str = "jobid,jobname,partition,account,alloccpus,state,exitcode";
const BRIEF_FORMAT: &str = "jobid,state,exitcode";
const MAX_WIDTH: i32 = 10_000;

/// A width below 0 justifies to the left. The start of a name means the first that starts so.
const FIELDS: [(&str, i32, Field); 35] = [
    ("Account", 10, Field::Account),
    ("AllocCPUS", 10, Field::Cpus),
    ("AllocNodes", 10, Field::NodeCount),
    ("Cluster", 10, Field::Cluster),
    ("Comment", 14, Field::Comment),
    ("CPUTime", 10, Field::HeldCpuTime),
    ("DerivedExitCode", 15, Field::ExitCode),
    ("Elapsed", 10, Field::Elapsed),
    ("ElapsedRaw", 10, Field::ElapsedSeconds),
    ("End", 19, Field::End),
    ("ExitCode", 8, Field::ExitCode),
    ("JobID", -12, Field::Id),
    ("JobIDRaw", -12, Field::RawId),
    ("JobName", 10, Field::Name),
    ("MaxRSS", 10, Field::MaxRss),
    ("NCPUS", 10, Field::Cpus),
    ("NNodes", 8, Field::NodeCount),
    ("NodeList", 15, Field::Nodes),
    ("NTasks", 8, Field::Ranks),
    ("Partition", 10, Field::Partition),
    ("QOS", 10, Field::Qos),
    ("Reason", 22, Field::Reason),
    ("ReqCPUS", 8, Field::Cpus),
    ("ReqMem", 10, Field::Memory),
    ("ReqNodes", 8, Field::NodeCount),
    ("Restarts", 8, Field::Restarts),
    ("Start", 19, Field::Start),
    ("State", 10, Field::State),
    ("StdErr", 20, Field::Stderr),
    ("StdOut", 20, Field::Stdout),
    ("Submit", 19, Field::Submit),
    ("Timelimit", 10, Field::TimeLimit),
    ("TotalCPU", 10, Field::CpuTime),
    ("User", 9, Field::User),
    ("WorkDir", 20, Field::WorkDir),
];

/// Lists the jobs of the run of hqt pack, with their ends
#[derive(Parser)]
#[command(name = "sacct", infer_long_args = true, args_override_self = true)]
struct Arguments {
    #[arg(short, long)]
    noheader: bool,
    #[arg(short = 'o', long, alias = "fields")]
    format: Vec<String>,
    #[arg(short, long)]
    brief: bool,
    #[arg(short, long)]
    parsable: bool,
    #[arg(short = 'P', long)]
    parsable2: bool,
    #[arg(long, default_value = "|")]
    delimiter: String,
    #[arg(short = 'X', long)]
    allocations: bool,
    #[arg(long)]
    array: bool,
    #[arg(short, long)]
    jobs: Vec<String>,
    #[arg(long, value_delimiter = ',')]
    name: Vec<String>,
    #[arg(short, long, value_delimiter = ',')]
    state: Vec<String>,
    #[arg(short, long, alias = "uid", value_delimiter = ',')]
    user: Vec<String>,
    #[arg(short = 'S', long)]
    starttime: Option<String>,
    #[arg(short = 'E', long)]
    endtime: Option<String>,
    /// All jobs are yours, and in this cluster, so these change nothing
    #[arg(short, long, visible_aliases = ["allclusters", "local", "noconvert", "duplicates"], visible_short_aliases = ['L', 'D'], action = ArgAction::Count)]
    allusers: u8,
    #[arg(short = 'M', long)]
    clusters: Option<String>,
}

struct Column {
    heading: &'static str,
    width: i32,
    field: Field,
}

impl Column {
    /// Reads `NAME[%WIDTH]`.
    fn parse(text: &str) -> Result<Self, LookalikeError> {
        let (name, own_width) = text.split_once('%').unwrap_or((text, ""));
        let known = FIELDS
            .into_iter()
            .find(|(known, ..)| known.to_lowercase().starts_with(&name.to_lowercase()));
        let (heading, width, field) =
            known.ok_or_else(|| LookalikeError::Unsupported(format!("the field {name}")))?;
        let width = own_width
            .parse()
            .unwrap_or(width)
            .clamp(-MAX_WIDTH, MAX_WIDTH);
        Ok(Self {
            heading,
            width,
            field,
        })
    }

    /// A value that is too long is cut, and ends in `+`. A width of 0 cuts none, and no id is cut.
    fn fit(&self, value: &str) -> String {
        let width = self.width.unsigned_abs() as usize;
        if width > 0 && !self.field.is_id() && value.chars().count() > width {
            format!("{value:.0$}+ ", width - 1)
        } else if self.width < 0 {
            format!("{value:<width$} ")
        } else {
            format!("{value:>width$} ")
        }
    }
}

impl Arguments {
    fn columns(&self) -> Result<Vec<Column>, LookalikeError> {
        let default = if self.brief {
            BRIEF_FORMAT
        } else {
            DEFAULT_FORMAT
        };
        let format = if self.format.is_empty() {
            default.to_owned()
        } else {
            self.format.join(",")
        };
        format
            .split([',', ' '])
            .filter(|name| !name.is_empty())
            .map(Column::parse)
            .collect()
    }

    fn line(&self, columns: &[Column], value: impl Fn(&Column) -> String) -> String {
        if !self.parsable && !self.parsable2 {
            return columns
                .iter()
                .map(|column| column.fit(&value(column)))
                .collect();
        }
        let end = if self.parsable2 { "" } else { &self.delimiter };
        Vec::from_iter(columns.iter().map(value)).join(&self.delimiter) + end
    }

    /// The manual's "default time window", in milliseconds. Slurm counts in whole seconds.
    fn window(&self, clock: &Clock) -> Result<RangeInclusive<u64>, LookalikeError> {
        let default_start = match (self.jobs.is_empty(), self.state.is_empty()) {
            (false, _) => "1970-01-01",
            (true, true) => "midnight",
            (true, false) => "now",
        };
        let start = clock.parse(self.starttime.as_deref().unwrap_or(default_start))?;
        let end = match (&self.endtime, &self.starttime) {
            (Some(end), _) => clock.parse(end)?,
            (None, Some(_)) if !self.state.is_empty() => start,
            (None, _) => u64::MAX,
        };
        Ok(start - start % 1000..=end.saturating_add(1000))
    }
}

fn of_job(writer: &Writer, row: &Row<'_>, field: Field) -> String {
    match (field, row.state()) {
        (Field::MaxRss | Field::Ranks, _) => String::new(),
        (Field::ExitCode, State::Cancelled | State::Timeout) => "0:0".to_owned(),
        (Field::State, state)
            if state == State::Completing
                || row.end().is_some_and(|end| end.phase == Phase::Cancelled) =>
        {
            format!("CANCELLED by {}", nix::unistd::geteuid())
        }
        _ => writer.value(row, field),
    }
}

fn of_step(writer: &Writer, row: &Row<'_>, field: Field) -> String {
    match field {
        Field::Id | Field::RawId => writer.value(row, field) + ".batch",
        Field::Name => "batch".to_owned(),
        Field::State if row.state() == State::Timeout => "CANCELLED".to_owned(),
        Field::Partition
        | Field::User
        | Field::Qos
        | Field::Reason
        | Field::Memory
        | Field::TimeLimit
        | Field::Comment
        | Field::WorkDir => String::new(),
        _ => writer.value(row, field),
    }
}

pub fn main(words: &[OsString]) -> Exit {
    let arguments = Arguments::try_parse_from(words)?;
    let columns = arguments.columns()?;
    let states = State::among(&arguments.state, &State::ALL)?;
    let mut run = PackedRun::reach()?;

    let mut names = Vec::new();
    let mut wants_batch = !arguments.allocations && arguments.jobs.is_empty();
    for name in arguments
        .jobs
        .iter()
        .flat_map(|list| split_outside_brackets(list))
    {
        let (job, step) = name.split_once('.').unwrap_or((name, "batch"));
        wants_batch |= !arguments.allocations && step == "batch";
        names.push(run.name(job)?);
    }
    let jobs = run.jobs(JobQuery {
        jobs: names,
        names: arguments.name.clone(),
        wants_ended: true,
        ..JobQuery::default()
    })?;

    let writer = Writer {
        ids: run.ids,
        clock: Clock::now(),
        dialect: Dialect::Sacct,
    };
    let window = arguments.window(&writer.clock)?;
    let filters = Filters {
        users: &arguments.user,
        partitions: &[],
        accounts: &[],
    };
    let is_wanted = |row: &Row<'_>| {
        let labels = &row.job.labels;
        states.contains(&row.state())
            && labels.submitted_millis <= *window.end()
            && row
                .end()
                .is_none_or(|end| end.unix_millis.max(labels.submitted_millis) >= *window.start())
            && filters.pass(labels)
    };

    let mut output = BufWriter::new(io::stdout().lock());
    if !arguments.noheader {
        writeln!(
            output,
            "{}",
            arguments.line(&columns, |it| it.heading.to_owned())
        )?;
        if !arguments.parsable && !arguments.parsable2 {
            writeln!(
                output,
                "{}",
                arguments.line(&columns, |it| "-".repeat(it.width.unsigned_abs() as usize))
            )?;
        }
    }
    for row in jobs
        .iter()
        .flat_map(|job| rows_of(job, !arguments.array))
        .filter(is_wanted)
    {
        writeln!(
            output,
            "{}",
            arguments.line(&columns, |it| of_job(&writer, &row, it.field))
        )?;
        if wants_batch && row.run().is_some() {
            writeln!(
                output,
                "{}",
                arguments.line(&columns, |it| of_step(&writer, &row, it.field))
            )?;
        }
    }
    output.flush()?;
    Ok(0)
}
