//! A task's own `srun`, which is `hqt` under that name, and `hqt rank`. [`hqt_executor::srun`] has
//! the picture.

mod error;

mod executor;
mod request;
mod streams;

mod proxy;

mod launcher;

mod command;

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

pub use self::error::NAME_A_PLUGIN;

/// Returns the exit status, if this process is one of the two. Both take their signals in their only
/// thread, and so come before all else.
pub fn main_if_called() -> Option<u8> {
    let mut words = std::env::args_os();
    let program = words.next()?;
    let words: Vec<OsString> = words.collect();
    let outcome = if Path::new(&program).ends_with("srun") {
        command::main(
            words
                .into_iter()
                .map(|word| word.into_vec().into())
                .collect(),
        )
    } else if words.first()? == proxy::COMMAND {
        proxy::main(words)
    } else {
        return None;
    };
    Some(outcome.unwrap_or_else(|error| {
        // There is nobody else to tell.
        let _ = writeln!(std::io::stderr(), "hqt: srun: {error}");
        error.exit_status()
    }))
}
