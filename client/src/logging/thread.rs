//! Starts a thread that never takes a signal.

use std::io;

use nix::sys::signal::{SigSet, SigmaskHow};

/// The supervisor and the executor block the signals that they wait for. A thread that was started
/// before they did would take such a signal, and the process would die of it.
pub fn spawn_without_signals(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let callers_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let spawned = std::thread::Builder::new()
        .name(name.to_owned())
        .spawn(work);
    // This fails only for an unknown kind of change.
    let _ = callers_mask.thread_set_mask();
    spawned.map(drop)
}
