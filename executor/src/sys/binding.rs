//! The CPU mask and memory policy of the calling thread, which the processes it starts inherit.

use std::io;

use libc::{c_int, c_ulong};

/// The most CPUs that Linux can be built for.
const MAX_CPUS: u32 = 8192;
/// Linux 5.15 and later.
const MPOL_PREFERRED_MANY: c_int = 5;

/// Where new pages come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MemoryPolicy {
    Anywhere,
    Prefer(Vec<u32>),
    Only(Vec<u32>),
}

fn mask(members: &[u32]) -> Vec<c_ulong> {
    let words = members
        .iter()
        .max()
        .map_or(1, |last| last / c_ulong::BITS + 1);
    let mut mask = vec![0; words as usize];
    for member in members {
        mask[(member / c_ulong::BITS) as usize] |= 1 << (member % c_ulong::BITS);
    }
    mask
}

/// The CPUs that this thread may run on.
pub fn cpus() -> io::Result<Vec<u32>> {
    let mut mask = [0 as c_ulong; (MAX_CPUS / c_ulong::BITS) as usize];
    // SAFETY: the kernel writes at most the given number of bytes, which is the size of `mask`.
    if unsafe { libc::sched_getaffinity(0, size_of_val(&mask), mask.as_mut_ptr().cast()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let is_set = |cpu: &u32| mask[(cpu / c_ulong::BITS) as usize] >> (cpu % c_ulong::BITS) & 1 == 1;
    Ok((0..MAX_CPUS).filter(is_set).collect())
}

pub fn set_cpus(cpus: &[u32]) -> io::Result<()> {
    let mask = mask(cpus);
    // SAFETY: the kernel reads the given number of bytes, which is the size of `mask`.
    match unsafe { libc::sched_setaffinity(0, size_of_val(&*mask), mask.as_ptr().cast()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub fn set_memory_policy(policy: &MemoryPolicy) -> io::Result<()> {
    match policy {
        MemoryPolicy::Anywhere => set_mempolicy(libc::MPOL_DEFAULT, &[]),
        MemoryPolicy::Only(nodes) => set_mempolicy(libc::MPOL_BIND, nodes),
        MemoryPolicy::Prefer(nodes) if nodes.len() == 1 => {
            set_mempolicy(libc::MPOL_PREFERRED, nodes)
        }
        // Older kernels prefer one node at most. Their default, the toucher's own node, is as good.
        MemoryPolicy::Prefer(nodes) => set_mempolicy(MPOL_PREFERRED_MANY, nodes)
            .or_else(|_| set_mempolicy(libc::MPOL_DEFAULT, &[])),
    }
}

fn set_mempolicy(mode: c_int, nodes: &[u32]) -> io::Result<()> {
    let mask = mask(nodes);
    let bits = mask.len() * c_ulong::BITS as usize;
    // SAFETY: the kernel reads one bit fewer than it is told, which is exactly `mask`.
    match unsafe { libc::syscall(libc::SYS_set_mempolicy, mode, mask.as_ptr(), bits + 1) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
