//! `hqt`, which runs very many small commands in one Slurm allocation or on one machine.
//!
//! A module imports only those declared above it. `docs/architecture.md` has the picture.

mod logging;

mod taskfile;

mod slurm;

mod batch;
mod srun;

mod scheduler;

mod coordinator;

mod view;

mod runtime;

mod api;
mod doctor;
mod lookalike;

mod cli;

fn main() -> std::process::ExitCode {
    lookalike::main_if_called()
        .or_else(srun::main_if_called)
        .unwrap_or_else(cli::main)
        .into()
}
