//! What an executor and a task's own `srun` have in common.
//!
//! That `srun` is `hqt`. For several ranks it has the real srun make a step, in which each of Slurm's
//! tasks is only a *proxy*, `hqt rank`. A proxy hands its variables and descriptors, with which MPI
//! finds Slurm's plugin, to the node's executor, and the executor starts the rank as its own child. So
//! a rank is bound, limited, measured and ended like any other process of a task.
//!
//!     line ─> srun (hqt) ─> executor ─> real srun ─> Slurm ─> hqt rank ─> executor ─> the rank

pub mod claims;
pub mod line;
pub mod places;

pub mod messages;
