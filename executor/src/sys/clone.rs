//! The stack of a child that runs in this process's memory, and `clone3`, which libc does not wrap.

use std::ffi::{c_int, c_void};

use nix::errno::Errno;

/// Both are multiples of the largest page size.
const STACK_BYTES: usize = 64 << 10;
const GUARD_BYTES: usize = 64 << 10;

type ChildMain = extern "C" fn(*mut c_void) -> c_int;

/// What a child runs on until `execve`. A guard lies below it, so that an overflow kills the child
/// and cannot overwrite this process's memory.
pub(super) struct Stack {
    mapping: *mut c_void,
}

impl Stack {
    const MAPPING_BYTES: usize = GUARD_BYTES + STACK_BYTES;

    pub fn map() -> Result<Self, Errno> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_STACK;
        let anywhere = std::ptr::null_mut();
        // SAFETY: a new anonymous mapping overlaps nothing, and only its upper part is changed.
        unsafe {
            let mapping = libc::mmap(anywhere, Self::MAPPING_BYTES, libc::PROT_NONE, flags, -1, 0);
            if mapping == libc::MAP_FAILED {
                return Err(Errno::last());
            }
            let stack = Self { mapping };
            let usable = mapping.byte_add(GUARD_BYTES);
            let access = libc::PROT_READ | libc::PROT_WRITE;
            Errno::result(libc::mprotect(usable, STACK_BYTES, access))?;
            Ok(stack)
        }
    }

    pub fn top(&self) -> *mut c_void {
        self.mapping.wrapping_byte_add(Self::MAPPING_BYTES)
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        // SAFETY: the mapping is this value's own, and no child uses it once `clone` has returned.
        unsafe { libc::munmap(self.mapping, Self::MAPPING_BYTES) };
    }
}

/// `clone(CLONE_VM | CLONE_VFORK | CLONE_PIDFD)`, for a child that has none of this process's signal
/// handlers. Returns its pid, or `None` if there is no child: Linux before 5.5 cannot do this, and
/// containers may forbid it.
///
/// # Safety
///
/// `argument` must be valid for `main`, which may make only async-signal-safe calls. Nothing else may
/// use `stack` meanwhile.
#[cfg(target_arch = "x86_64")]
pub(super) unsafe fn vfork_without_handlers(
    stack: &Stack,
    main: ChildMain,
    argument: *mut c_void,
    pidfd: &mut c_int,
) -> Option<c_int> {
    // The libc crate's constant is cut to 32 bits.
    const CLONE_CLEAR_SIGHAND: u64 = 1 << 32;
    let flags = (libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PIDFD) as u64;
    // SAFETY: all zeros is a `clone_args` that asks for nothing.
    let mut request: libc::clone_args = unsafe { std::mem::zeroed() };
    request.flags = flags | CLONE_CLEAR_SIGHAND;
    request.pidfd = std::ptr::from_mut(pidfd) as u64;
    request.exit_signal = libc::SIGCHLD as u64;
    request.stack = stack.top() as u64 - STACK_BYTES as u64;
    request.stack_size = STACK_BYTES as u64;

    let result: i64;
    // SAFETY: for this thread it is one system call. The child comes back from that with 0, the same
    // registers and the new stack, which is aligned for a call. It never leaves this block.
    unsafe {
        std::arch::asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov rdi, r13",
            "call r12",
            "mov edi, eax",
            "mov eax, {exit}",
            "syscall",
            "2:",
            exit = const libc::SYS_exit,
            inout("rax") libc::SYS_clone3 => result,
            in("rdi") &raw const request,
            in("rsi") size_of::<libc::clone_args>(),
            in("r12") main,
            in("r13") argument,
            out("rcx") _,
            out("r11") _,
        );
    }
    (result > 0).then_some(result as c_int)
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) unsafe fn vfork_without_handlers(
    _: &Stack,
    _: ChildMain,
    _: *mut c_void,
    _: &mut c_int,
) -> Option<c_int> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_memory_below_the_stack_cannot_be_touched() {
        let stack = Stack::map().unwrap();
        let guard = stack.mapping as u64;
        let maps = procfs::process::Process::myself().unwrap().maps().unwrap();
        let access_at = |address: u64| {
            let holds = |(start, end)| (start..end).contains(&address);
            let map = maps.iter().find(|map| holds(map.address)).unwrap();
            map.perms.as_str()
        };
        assert_eq!(access_at(guard + GUARD_BYTES as u64 - 1), "---p");
        assert_eq!(access_at(guard + GUARD_BYTES as u64), "rw-p");
    }
}
