//! Has the kernel kill a task, and not the executor, when memory runs out.
//!
//! A process mostly sets its own score before its program starts. But that is a thirtieth of the cost
//! of a tiny task, which has no time to take much memory. So a task that follows a [tiny](super::tiny)
//! one in its slot gets its score only if it turns out not to be tiny.

use nix::unistd::Pid;

use super::tree;
use crate::sys::spawn::OOM_SCORE;

/// Each process gets it before its children are listed, so that a new child cannot be missed.
pub fn give_to_family_of(head: Pid) {
    let mut waiting = vec![head];
    while let Some(pid) = waiting.pop() {
        if let Err(error) =
            std::fs::write(format!("/proc/{pid}/oom_score_adj"), OOM_SCORE.to_bytes())
        {
            tracing::trace!(%pid, %error, "cannot set the out-of-memory score");
        }
        waiting.extend(tree::children_of(pid));
    }
}
