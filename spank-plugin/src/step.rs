//! In slurmstepd: tells `hqt`'s own steps what no variable tells a rank reliably.

use slurm_spank::SpankHandle;

/// Set by `hqt` for the srun that it starts.
const OUR_STEP_MARK: &str = "SLURM_HQT_STEP";
const GPU_LISTS: [&str; 3] = [
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
];

/// At this point the lists still name all of the step's GPUs on this node, and not one rank's.
pub fn describe(spank: &SpankHandle) -> crate::Outcome {
    if spank.getenv_os(OUR_STEP_MARK)?.is_none() {
        return Ok(());
    }
    let megabytes = spank.step_alloc_mem()?;
    spank.setenv("SLURM_HQT_STEP_MEMORY", megabytes.to_string(), true)?;
    if let Some(gpus) = GPU_LISTS
        .iter()
        .find_map(|name| spank.getenv_os(name).ok()?)
    {
        spank.setenv("SLURM_HQT_STEP_GPUS", gpus, true)?;
    }
    Ok(())
}
