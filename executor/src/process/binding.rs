//! Binds a thread to CPUs and memory, so that the process which it starts inherits that.

use hqt_core::task::{Affinity, Place};

use super::start_error::{StartError, errno_of};
use crate::sys::binding::{self, MemoryPolicy};

/// How tasks are bound on this node.
pub struct BindingRules {
    /// Where a task that is not pinned may run.
    pub all_cpus: Vec<u32>,
    pub pins_tasks: bool,
    pub has_numa: bool,
}

/// What a thread is bound to. The next task mostly gets the same, at no cost.
#[derive(Default)]
pub struct ThreadBinding {
    cpus: Vec<u32>,
    memory: Option<MemoryPolicy>,
}

impl BindingRules {
    pub(super) fn pins(&self, affinity: Affinity, place: &Place) -> bool {
        self.pins_tasks && affinity != Affinity::None && !place.cpus.is_empty()
    }

    /// Binds the calling thread, whose binding the child inherits.
    pub(super) fn bind(
        &self,
        thread: &mut ThreadBinding,
        affinity: Affinity,
        place: &Place,
    ) -> Result<(), StartError> {
        let is_pinned = self.pins(affinity, place);
        let cpus = if is_pinned {
            &place.cpus
        } else {
            &self.all_cpus
        };
        if thread.cpus != *cpus {
            binding::set_cpus(cpus).map_err(|error| {
                StartError::failed(format!("binding to CPUs {cpus:?}"), errno_of(&error))
            })?;
            thread.cpus.clone_from(cpus);
        }
        if !self.has_numa {
            return Ok(());
        }

        let memory = match affinity {
            Affinity::Near if is_pinned => MemoryPolicy::Prefer(place.numa.clone()),
            Affinity::Strict if is_pinned => MemoryPolicy::Only(place.numa.clone()),
            _ => MemoryPolicy::Anywhere,
        };
        if thread.memory.as_ref() != Some(&memory) {
            // Containers often forbid the call, which matters only to tasks that insist on it.
            if let Err(error) = binding::set_memory_policy(&memory) {
                if affinity == Affinity::Strict {
                    let subject = "binding memory for --affinity=strict";
                    return Err(StartError::failed(subject, errno_of(&error)));
                }
                tracing::trace!(?memory, %error, "cannot set the memory policy");
            }
            thread.memory = Some(memory);
        }
        Ok(())
    }
}
