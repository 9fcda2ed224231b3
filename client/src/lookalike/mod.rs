//! Slurm's commands under `hqt pack`. Each is `hqt` by that name, and stands for the run in `$HQT_PACK`.

mod error;

mod run;
mod times;

mod fields;

mod columns;

mod sacct;
mod sbatch;
mod scancel;
mod scontrol;
mod sinfo;
mod squeue;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::Path;

use hqt_core::job::{LOOKALIKES, PACKED_RUN};

use self::error::LookalikeError;

/// The release whose commands these answer like. Engines choose their options by it.
const SLURM_VERSION: &str = "slurm 24.11.0";

/// Returns the exit status, if this process is one of them.
pub fn main_if_called() -> Option<u8> {
    let words: Vec<OsString> = std::env::args_os().collect();
    let name = Path::new(words.first()?).file_name()?.to_str()?;
    let is_in_task = std::env::var_os("HQT_ALLOCATION").is_some();
    if !LOOKALIKES.contains(&name)
        || (name == "srun" && (is_in_task || std::env::var_os(PACKED_RUN).is_none()))
    {
        return None;
    }

    let outcome = match name {
        _ if words
            .get(1)
            .is_some_and(|word| word == "-V" || word == "--version") =>
        {
            writeln!(std::io::stdout(), "{SLURM_VERSION}")
                .map(|()| 0)
                .map_err(Into::into)
        }
        "sacct" => sacct::main(&words),
        "sbatch" => sbatch::main(&words[1..]),
        "scancel" => scancel::main(&words),
        "scontrol" => scontrol::main(&words),
        "sinfo" => sinfo::main(&words),
        "squeue" => squeue::main(&words),
        _ => sbatch::srun(&words[1..]),
    };
    Some(outcome.unwrap_or_else(|error| report(name, &error)))
}

fn report(name: &str, error: &LookalikeError) -> u8 {
    let message = match error {
        LookalikeError::Output(error) if error.kind() == ErrorKind::BrokenPipe => return 0,
        LookalikeError::Usage(help) if !help.use_stderr() => return help.print().map_or(1, |()| 0),
        LookalikeError::UnknownJob => error.to_string(),
        _ => format!("{name}: error: {error}"),
    };
    // There is nobody else to tell.
    let _ = writeln!(std::io::stderr(), "{message}");
    1
}
