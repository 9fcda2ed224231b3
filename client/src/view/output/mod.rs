//! Writes tasks' output in the order of their ids: what there is now, or as it comes.

mod tagged;

mod sink;

mod omissions;

mod follow;
mod last_line;

use std::io;

use hqt_core::ids::everything;
use hqt_core::rundir::layout::RunDir;
use hqt_core::task::Stream;

pub use self::follow::follow;
pub use self::last_line::last_line;
pub use self::omissions::Omissions;
pub use self::sink::{OutputError, Sink, own_file};
pub use self::tagged::{common_variables, tag_of};
use super::loss::Completeness;

/// `--print`: follows both streams of all tasks to our own. A closed pipe ends it, and not the run.
pub fn print_both(run: &RunDir, tags: bool, is_over: &dyn Fn() -> bool) -> Result<(), OutputError> {
    let mut stdout = io::BufWriter::new(io::stdout());
    let mut stderr = io::stderr();
    let sinks = vec![
        Sink::new(Stream::Stdout, &mut stdout),
        Sink::new(Stream::Stderr, &mut stderr),
    ];
    match follow(run, everything(), sinks, tags, &mut || Ok(is_over())) {
        Ok(Completeness::Whole) => Ok(()),
        Ok(Completeness::Incomplete) => Err(OutputError::Incomplete),
        Err(OutputError::Write(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        Err(error) => Err(error),
    }
}
