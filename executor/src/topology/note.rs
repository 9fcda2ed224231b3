//! What a node could not learn about itself, or cannot make full use of.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Note {
    #[error(
        "Slurm's binding names {named} of the step's {counted} CPUs, and only those are used; give -n or -c to cover the rest"
    )]
    NarrowBinding { named: usize, counted: usize },
    #[error(
        "Slurm does not say which {counted} CPUs are this job's (it has no task/affinity or task/cgroup), so tasks are counted but not pinned"
    )]
    UnknownCpus { counted: usize },
    #[error(
        "Slurm does not say which {counted} GPUs are this job's, so none is used; ask for them with --gpus-per-node"
    )]
    UnknownGpus { counted: usize },
    #[error("--node-gpus is not met in full, since Slurm has not given the job those GPUs")]
    GpusNotGranted,
    #[error("cannot learn which CPUs are next to each GPU ({0}); GPU tasks take any CPUs")]
    UnknownGpuLocation(LocationGap),
}

/// Why a GPU's place in the machine is not known.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LocationGap {
    /// With the error from loading NVIDIA's library.
    #[error("no GPU driver answers: {0}")]
    NoDriver(String),
    #[error("the driver or hwloc does not know its place on the PCI bus")]
    NotOnBus,
}
