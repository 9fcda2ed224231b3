//! All that a coordinator can have done. None of it may block the turn that asks for it.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use hqt_core::api::request::Response;
use hqt_core::ids::{JobId, NodeId};
use hqt_core::ledger::Counts;
use hqt_core::protocol::messages::{Step, ToExecutor};
use hqt_core::rundir::journal::Entry;
use hqt_core::task::Attempt;
use hqt_core::workload::group::{Line, Submission};
use nix::sys::signal::Signal;

use super::input::PeerId;
use super::notice::Notice;
use super::status::Status;

#[derive(Debug)]
pub enum Action {
    Send(NodeId, ToExecutor),
    Respond(PeerId, Response),
    /// Close the connection at once. No input follows.
    Disconnect(PeerId),
    SignalLauncher(Signal),
    AskSlurm(SlurmCall),
    Notify(Notice),
    ShowProgress {
        tasks: Counts,
        is_paused: bool,
    },

    // Each of these is answered by one input. Only `Salvage` may be asked again before that.
    /// Read the catalog's blocks that hold the lines with these indices: at least the first block,
    /// and as many more as are worth holding at once.
    LoadCommands(RangeInclusive<u32>),
    /// Store added tasks in the catalog, all or none.
    Commit(Vec<(Submission, Vec<Line>)>),
    Write(Box<Write>),
    /// Read which of these attempts have a result in the files of an executor that has gone.
    Salvage {
        node: NodeId,
        file: u32,
        attempts: Vec<Attempt>,
    },
    /// See whether this many bytes can be written to the folder from the coordinator's own host.
    TryWrite(PathBuf, usize),
    /// Send the run's own output where srun's `-o` and `-e` say, for this step and first node.
    RedirectOutput(Step, String),

    /// Look at the quotas soon. They are also looked at now and then without this.
    ProbeQuotas,
    /// The last action. The status is the one that was last given to be written.
    Exit(Box<Status>),
}

/// Entries for the journal, and then a status for the summary.
#[derive(Debug)]
pub struct Write {
    pub entries: Vec<Entry>,
    pub status: Status,
    /// Someone waits for readers to see this.
    pub is_awaited: bool,
}

/// Each is answered by one `SlurmAnswer`, within a time limit. Only `Fate` also reads a file.
#[derive(Clone, Debug, PartialEq)]
pub enum SlurmCall {
    State(JobId),
    TimeLeft(JobId),
    Allotments(JobId),
    /// Submit a job for the pool.
    Submit {
        /// How many, if its options would give too few.
        nodes: Option<u32>,
        /// The nodes that it must not get.
        excluded: Vec<String>,
    },
    Queue,
    Fate(JobId),
    /// Give back all of the job's nodes but these, and the coordinator's own.
    Shrink(JobId, Vec<String>),
    Cancel(Vec<JobId>),
}
