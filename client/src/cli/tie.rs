//! `hqt run --tied-to`: the run belongs to the program that has started it.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hqt_core::rundir::layout::RunDir;
use hqt_core::rundir::summary;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

const START_INTERVAL: Duration = Duration::from_millis(5);
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// Prints a line once the coordinator of `epoch` can be reached, and stops the run when `program` has gone.
///
/// The kernel's own signal would come when the thread that has started us ends, and a pipe would be held open
/// by the program's forks.
pub fn watch(run: &RunDir, epoch: u32, program: Pid, is_over: &AtomicBool) {
    let mut is_announced = false;
    while !is_over.load(Ordering::Acquire) {
        if Pid::parent() != program {
            // A process can always signal itself.
            let _ = kill(Pid::this(), Signal::SIGTERM);
            return;
        }
        if !is_announced
            && summary::read(run).is_some_and(|it| it.epoch == epoch && it.contact.is_some())
        {
            is_announced = true;
            // If nobody reads it, the program has gone.
            let _ = writeln!(io::stdout(), "open");
        }
        std::thread::sleep(if is_announced {
            LOOK_INTERVAL
        } else {
            START_INTERVAL
        });
    }
}
