//! Why a coordinator refuses a request. A refused request has changed nothing.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum ApiError {
    #[error("the request is malformed: {0}")]
    Malformed(Malformation),
    #[error("the run is coming to its end, and takes no more tasks")]
    RunIsEnding,
    /// Its last record is being written. What is to be changed can be changed without a coordinator.
    #[error("the run has just ended")]
    RunHasEnded,
    #[error("the run would have more than the limit of 100 million tasks")]
    TooManyTasks,
    #[error("the run has too many requests waiting for its disk. Try again later")]
    Busy,
    /// The tasks name a pool that the run lacks, or need more of one than it has.
    #[error("{0}")]
    Pool(String),
    /// A name is taken, or a dependency could never be met.
    #[error("{0}")]
    Dependency(String),
    #[error("no node of the run could run it: it {0}")]
    TooLarge(String),
    #[error("the run has had another request with the id `{0}`. Give each its own")]
    IdTaken(String),
    #[error("it is not running")]
    NotRunning,
    /// The tasks could not be written to the catalog.
    #[error("{0}")]
    NotStored(String),
}

/// What is wrong with a request that `hqt` itself would never send.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Malformation {
    #[error("it cannot be decoded")]
    Undecodable,
    #[error("a group refers to options that are not there")]
    MissingSpec,
    #[error("the groups have more or fewer lines than were sent")]
    WrongLineCount,
    #[error("a sweep has no values, or a row that is cut short")]
    BrokenSweep,
}
