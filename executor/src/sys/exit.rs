//! Ends the process without waiting for any of its threads.

/// Skips the C library's exit handlers. They wait for the dynamic loader's lock, which a thread
/// holds for as long as a GPU driver takes to load.
pub fn exit_now(status: u8) -> ! {
    // SAFETY: `_exit` runs no code of this process, and does not return.
    unsafe { libc::_exit(status.into()) }
}
