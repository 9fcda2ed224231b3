//! What `-v` and `HQT_LOG` show: this process's `tracing` events, on stderr.
//!
//! By default only warnings and errors are shown, with no time. The run's own log, which `hqt log`
//! prints, is another thing: see `hqt_core::rundir::log`.

mod arguments;
mod filter;
mod thread;

mod stderr_queue;

pub mod panic;

use std::fmt;
use std::process::Command;
use std::sync::OnceLock;
use std::time::SystemTime;

use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

pub use self::arguments::Arguments;
use self::filter::Filter;
pub use self::stderr_queue::flush;

/// The user's choice of events.
const USERS_VARIABLE: &str = "HQT_LOG";
/// The choice of the `hqt` that started this one. srun and sbatch pass on variables whose names
/// start with `SLURM_` under any `--export`, and tasks get none that start with `SLURM_HQT_`.
const PARENTS_VARIABLE: &str = "SLURM_HQT_LOG";

/// Set if `-v` or a variable has asked for events.
static FILTER: OnceLock<Filter> = OnceLock::new();

/// Starts each event with the time, the node, and the role and id of the process.
struct Stamp {
    node: String,
    role: String,
}

impl FormatTime for Stamp {
    fn format_time(&self, line: &mut Writer<'_>) -> fmt::Result {
        let time = humantime::format_rfc3339_micros(SystemTime::now().max(SystemTime::UNIX_EPOCH));
        let pid = std::process::id();
        write!(line, "{time} {} {}[{pid}]", self.node, self.role)
    }
}

/// Begins to show events. `verbosity` is how often `-v` was given. No thread is started until
/// there is an event to show.
pub fn start(verbosity: u8, role: &str) {
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(|| stderr_queue::QueueWriter)
        .log_internal_errors(false)
        .with_ansi(false);
    let registry = tracing_subscriber::registry();
    let Some(filter) = Filter::with_verbosity(filter_in_environment(), verbosity) else {
        registry
            .with(layer.with_target(false).without_time())
            .with(filter::DEFAULT_LEVEL)
            .init();
        return;
    };
    let stamp = Stamp {
        node: hqt_executor::node::name(),
        role: role.to_owned(),
    };
    registry
        .with(layer.with_timer(stamp))
        .with(FILTER.get_or_init(|| filter).targets())
        .init();
}

fn filter_in_environment() -> Option<Filter> {
    let name = if std::env::var_os(PARENTS_VARIABLE).is_some() {
        PARENTS_VARIABLE
    } else {
        USERS_VARIABLE
    };
    let value = std::env::var_os(name)?;
    let value = value.to_string_lossy();
    if value.is_empty() {
        return None;
    }
    match value.parse() {
        Ok(filter) => Some(filter),
        Err(error) => {
            let warning = format!("hqt: {name}={} is ignored: {error}\n", value.escape_debug());
            stderr_queue::push(warning.as_bytes());
            flush();
            None
        }
    }
}

/// Makes the `hqt` that `command` starts show the same events as this one, be it directly or
/// through srun or sbatch. Call it after removing any `SLURM_*` variables from `command`.
pub fn pass_on(command: &mut Command) {
    if let Some(filter) = FILTER.get() {
        command.env(PARENTS_VARIABLE, filter.to_string());
    } else if std::env::var_os(USERS_VARIABLE).is_some() {
        // The value is bad, and has been named. This keeps every node from naming it again.
        command.env(PARENTS_VARIABLE, "");
    }
}

/// Whether events were asked for. They would garble a progress bar.
pub fn is_verbose() -> bool {
    FILTER.get().is_some()
}

/// Whether a line from another `hqt` is an event that was asked for, and so is no sign of trouble.
/// srun may have put a label before it.
pub fn is_event(line: &str) -> bool {
    let mut words = line
        .split_whitespace()
        .skip_while(|word| word.ends_with(':'));
    let starts_with_time = words
        .next()
        .is_some_and(|time| humantime::parse_rfc3339(time).is_ok());
    starts_with_time && matches!(words.nth(2), Some("INFO" | "DEBUG" | "TRACE"))
}

#[cfg(test)]
mod tests {
    use super::is_event;

    #[test]
    fn events_are_told_from_errors() {
        let stamp = "2026-01-02T03:04:05.678901Z n1 executor[7]";
        assert!(is_event(&format!("{stamp} DEBUG hqt::cli: started")));
        assert!(is_event(&format!(" 3: {stamp}  INFO hqt::cli: started")));
        assert!(!is_event(&format!("{stamp} ERROR hqt::cli: broken")));
        assert!(!is_event("srun: error: n1: task 0: DEBUG"));
        assert!(!is_event(""));
    }
}
