//! Who may write a run. `flock` does not reach across nodes on many parallel filesystems, but
//! exclusive creation does: the owner is whoever created the highest `epoch.<number>`.
//!
//! An [`Observer`] gathers evidence of the owner's life, [`judgement`] weighs it, and [`claim`]
//! creates the next epoch once the owner and its executors are gone.

mod processes;

mod owner;

pub mod judgement;

mod port;

mod observer;

mod claim;

pub use self::claim::{Claim, Claimant, claim, claim_after};
pub use self::judgement::{OwnerState, SlurmId, SlurmState};
pub use self::observer::{JobCheck, Observation, Observer};
pub use self::owner::{EpochFile, Owner, OwnerName, current};
pub use self::processes::mark_of;
