//! Tunes the C library's allocator for a process through which much output flows.

/// By default glibc gives each buffer of output back to the kernel, only to fault in the next, and
/// spreads threads over eight heaps a CPU, each of which keeps what it once held.
pub fn reuse_buffers() {
    #[cfg(target_env = "gnu")]
    for (setting, value) in [
        (libc::M_ARENA_MAX, 4),
        (libc::M_MMAP_THRESHOLD, 1 << 20),
        (libc::M_TRIM_THRESHOLD, 32 << 20),
    ] {
        // SAFETY: these settings may be changed at any time, and one that is refused changes nothing.
        unsafe { libc::mallopt(setting, value) };
    }
}
