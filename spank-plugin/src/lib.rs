//! The SPANK plugin that gives srun and sbatch the `--hq-*` options.
//!
//! It holds no scheduling: in srun and sbatch it hands the command line over to `hqt`, and on a
//! node it tells `hqt`'s own steps what Slurm gave them. It starts no thread, and in a daemon it
//! opens no user's file. No hook ever reports a failure, since one in a batch step would drain the node.

mod sys;

mod invocation;
mod options;
mod refusal;
mod sbatch_lines;
mod site;

mod hqt_command;
mod logging;

mod handover;
mod step;

mod exports;

/// An error is logged, and the job goes on without the plugin.
type Outcome = Result<(), Box<dyn std::error::Error>>;
