//! The SPANK plugin that gives srun and sbatch the `--hq-*` options.
//!
//! It holds no scheduling: in srun and sbatch it hands the command line over to `hqt`, and on a
//! node it tells `hqt`'s own steps what Slurm gave them. It starts no thread and opens no user's
//! file. No hook ever reports a failure, since one in a batch step would drain the node.

mod sys;

mod options;
mod site;

mod handover;
mod step;

use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};

use slurm_spank::{
    Context, Plugin, SLURM_VERSION_NUMBER, SPANK_PLUGIN, SpankHandle, spank_log_error,
};

#[allow(
    unsafe_code,
    clippy::undocumented_unsafe_blocks,
    reason = "the symbols that Slurm looks for"
)]
mod symbols {
    use super::{HqTasks, Plugin, SLURM_VERSION_NUMBER, SPANK_PLUGIN};
    SPANK_PLUGIN!(b"hq", SLURM_VERSION_NUMBER, HqTasks);
}

#[derive(Default)]
struct HqTasks;

type Outcome = Result<(), Box<dyn Error>>;

/// Runs a hook so that neither an error nor a panic gets past it. The library would turn a panic
/// into a failure of this hook and of every later one.
fn harmlessly(hook: impl FnOnce() -> Outcome) -> Outcome {
    match catch_unwind(AssertUnwindSafe(hook)) {
        Ok(Ok(())) => {}
        Ok(Err(error)) => spank_log_error!("hq-tasks: {error}"),
        Err(_) => spank_log_error!("hq-tasks: the plugin failed, and is left out of this job"),
    }
    Ok(())
}

#[allow(unsafe_code)]
// SAFETY: the trait asks that the plugin be usable from any of Slurm's threads, and it has no state.
unsafe impl Plugin for HqTasks {
    /// The default would install a logger in every srun, sbatch and slurmstepd.
    fn setup(&mut self, _: &mut SpankHandle) -> Outcome {
        Ok(())
    }

    fn init(&mut self, spank: &mut SpankHandle) -> Outcome {
        harmlessly(|| match spank.context()? {
            Context::Local | Context::Allocator => {
                options::register(spank).and_then(|()| handover::before_options())
            }
            _ => Ok(()),
        })
    }

    fn init_post_opt(&mut self, spank: &mut SpankHandle) -> Outcome {
        harmlessly(|| match spank.context()? {
            Context::Local | Context::Allocator => handover::after_options(spank),
            _ => Ok(()),
        })
    }

    fn user_init(&mut self, spank: &mut SpankHandle) -> Outcome {
        harmlessly(|| step::describe(spank))
    }
}
