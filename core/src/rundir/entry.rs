//! Pure: no clock, file, variable, thread, socket or process.
//!
//! What the journal holds: the facts that coordinators establish, as opposed to tasks' own results.

use std::ops::Range;

use bstr::BString;

use crate::ids::TaskId;
use crate::ledger::decision::Decision;
use crate::task::{Resources, ValueKey};

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    Decided(Decision),
    /// Results may be in this folder too.
    Spool(BString),
    Joined {
        node: String,
        capacity: Resources,
        unix_millis: u64,
    },
    Left {
        node: String,
        unix_millis: u64,
    },
    /// A user has cancelled these tasks. One that a node holds has not ended until the node says
    /// so.
    Cancelling {
        epoch: u32,
        tasks: Range<TaskId>,
    },
    /// A user has continued the run, so earlier retries, lost nodes and cancels no longer count.
    Resubmitted,
    /// What a step that runs once for the whole run has set, as bash that sets it again.
    Value(ValueKey, BString),
    /// All tasks run again, so the values so far are to be worked out anew.
    ValuesDropped,
}
