//! `hqt settings`, which is also what `srun --hq-settings` becomes.

use std::io::{self, Write};

use hqt_core::protocol::messages::VERSION;

use super::error::Exit;
use super::slurm_args::{SlurmArgs, program};

#[derive(clap::Args)]
#[command(mut_arg("slurm", |argument| argument.hide(true)))]
pub struct Arguments {
    #[command(flatten)]
    slurm: SlurmArgs,
}

pub fn main(arguments: &Arguments) -> Exit {
    let site = arguments.slurm.site()?;
    let mut output = io::stdout().lock();
    writeln!(output, "hqt {VERSION} is {}", program()?.display())?;
    for setting in &site.settings {
        writeln!(output, "{setting}")?;
    }
    Ok(0)
}
