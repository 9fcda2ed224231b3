//! `hqt log`.

use std::io::{BufWriter, Write};

use hqt_core::rundir::layout;
use hqt_core::rundir::log;

use super::error::Exit;
use super::task_args::RunArg;
use crate::view::console::tell;
use crate::view::words;

/// The status when the log is missing or damaged.
const INCOMPLETE: u8 = 1;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunArg,
}

pub fn main(arguments: &Arguments) -> Exit {
    let run = arguments.run.find()?;
    let log = log::read(&run)?.unwrap_or_default();

    let mut output = BufWriter::new(std::io::stdout().lock());
    for entry in &log.entries {
        output.write_all(entry.to_lines().as_bytes())?;
    }
    output.flush()?;

    if log.damaged_lines > 0 {
        tell(format_args!(
            "{} is damaged, and {} could not be shown. The tasks' results do not depend on it",
            run.file(layout::LOG).display(),
            words::counted(log.damaged_lines, "line"),
        ));
        return Ok(INCOMPLETE);
    }
    if log.entries.is_empty() {
        let name = words::typed([arguments.run.name.as_os_str().as_encoded_bytes()]);
        tell(format_args!(
            "{name} has no log: it has not started yet, or was run by hqt 0.1, which kept none. \
             Its log begins when it is next run. To see how it stands: hqt status {name}"
        ));
        return Ok(INCOMPLETE);
    }
    Ok(0)
}
