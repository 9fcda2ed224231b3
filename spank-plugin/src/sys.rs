//! What the plugin needs of libc beyond what is wrapped safely.
#![allow(unsafe_code)]

unsafe extern "C" {
    static optind: libc::c_int;
}

/// The index of the first argument that Slurm's getopt did not take as an option. SPANK has no call
/// for it before the job is queued.
pub fn first_operand() -> usize {
    // SAFETY: only getopt writes it, which Slurm has finished calling, on this same thread.
    usize::try_from(unsafe { optind }).unwrap_or(0)
}
