//! Executors under Slurm's suspension and signals.
