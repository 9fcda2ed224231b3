//! Pure: no clock, file, variable, thread, socket or process.
//!
//! What the journal holds: the facts that coordinators establish, as opposed to tasks' own results.

use std::ops::Range;

use bstr::{BString, ByteSlice};

use crate::ids::TaskId;
use crate::ledger::decision::Decision;
use crate::size::Holding;
use crate::task::{Attempt, Resources, ValueKey};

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
    Invoked(Invocation),
    /// An attempt has begun on these nodes. Its result is in the file of the first.
    Spread {
        epoch: u32,
        attempt: Attempt,
        holdings: Vec<Holding>,
    },
}

/// How a user has started or continued the run.
#[derive(Clone, Debug, PartialEq)]
pub struct Invocation {
    /// The command, without the options that act only once.
    pub words: Vec<BString>,
    /// Where it was typed, and where the run directory was then. Both are absolute.
    pub folder: BString,
    pub run: BString,
    /// It took its nodes from the Slurm job that it was typed in.
    pub is_in_job: bool,
}

impl Entry {
    /// Whether it may well hold a token, as from `$(cat ~/.token)` or `--export=TOKEN=...`.
    pub fn is_private(&self) -> bool {
        let Self::Invoked(invocation) = self else {
            return matches!(self, Self::Value(..));
        };
        let command = bstr::join(" ", &invocation.words);
        let mut exports = command.split_str("--export").skip(1);
        exports.any(|rest| {
            rest.get(1..)
                .and_then(|it| it.fields().next())
                .is_some_and(|it| it.contains(&b'='))
        })
    }
}
