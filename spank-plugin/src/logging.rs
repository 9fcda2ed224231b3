//! Shows the plugin's `tracing` events on stderr, for `--hq-verbose` and `HQT_LOG`.
//!
//! It is started only in an srun or sbatch whose command line may have our options, so other jobs
//! and Slurm's daemons never see an event. The lines have the same form as `hqt`'s own.

use std::fmt;
use std::time::SystemTime;

use slurm_spank::SLURM_VERSION_NUMBER;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::invocation::Invocation;
use crate::options;

/// Starts each event with the time, the node and the id of the process.
struct Stamp;

impl FormatTime for Stamp {
    fn format_time(&self, line: &mut Writer<'_>) -> fmt::Result {
        let time = humantime::format_rfc3339_micros(SystemTime::now().max(SystemTime::UNIX_EPOCH));
        let node = std::env::var_os("SLURMD_NODENAME")
            .or_else(|| nix::unistd::gethostname().ok())
            .unwrap_or_default();
        let pid = std::process::id();
        write!(line, "{time} {} plugin[{pid}]", node.display())
    }
}

/// Begins to show events, if the user has asked for them. A second call does nothing.
pub fn start(invocation: &Invocation) {
    let arguments = invocation.arguments();
    let is_verbose =
        options::sort(&arguments[..options::end_of(arguments, invocation.client.syntax())])
            .has("verbose");
    let mut filter = filter_in(&std::env::var("HQT_LOG").unwrap_or_default());
    if is_verbose {
        filter = filter.with_default(Level::DEBUG);
    }
    if !filter.would_enable(module_path!(), &Level::DEBUG) {
        return;
    }

    let layer = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_timer(Stamp)
        .with_ansi(false)
        .log_internal_errors(false);
    let subscriber = tracing_subscriber::registry().with(layer).with(filter);
    if subscriber.try_init().is_ok() {
        tracing::debug!(
            version = env!("CARGO_PKG_VERSION"),
            built_for_slurm = slurm_release(),
            client = ?invocation.client,
            "loaded"
        );
    }
}

/// What a value of `HQT_LOG` asks for. A bad value asks for nothing here, and `hqt` names it.
fn filter_in(value: &str) -> Targets {
    let directives: Vec<&str> = value
        .split(',')
        .map(str::trim)
        .filter(|directive| !directive.is_empty())
        .collect();
    directives.join(",").parse().unwrap_or_default()
}

/// Such as `24.11.5`.
fn slurm_release() -> String {
    let [_, year, month, micro] = SLURM_VERSION_NUMBER.to_be_bytes();
    format!("{year}.{month:02}.{micro}")
}
