//! `hqt doctor`.

use std::io::Write;
use std::path::PathBuf;

use console::style;

use super::error::{Exit, trying};
use super::slurm_args::{SlurmArgs, is_in_allocation, program};
use crate::doctor::{Finding, machine, nodes, plugin};

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder in which runs are to be kept
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    #[command(flatten)]
    slurm: SlurmArgs,
}

pub fn main(Arguments { dir, slurm }: &Arguments) -> Exit {
    let (folder, options) = (
        dir.canonicalize()
            .map_err(trying(format!("open {}", dir.display())))?,
        slurm.options()?,
    );
    let mut problems = show(
        "This machine",
        machine::hardware(None)
            .into_iter()
            .chain(machine::room(&folder)),
    )?;
    problems += show("Slurm", plugin::findings())?;
    if slurm.is_given() || is_in_allocation() {
        for (node, findings) in nodes::examine(&program()?, &options, &folder)
            .map_err(trying("examine the compute nodes"))?
        {
            problems += show(&node, findings)?;
        }
    } else {
        let hint = "not examined; give --slurm='-N2' or the like to start a short job that does";
        show("Compute nodes", [Finding::Note(hint.into())])?;
    }
    Ok(u8::from(problems > 0))
}

/// Returns how many are problems.
fn show(title: &str, findings: impl IntoIterator<Item = Finding>) -> std::io::Result<u32> {
    let (mut output, mut problems) = (std::io::stdout().lock(), 0);
    writeln!(output, "{}", style(title).bold())?;
    for finding in findings {
        problems += u32::from(matches!(finding, Finding::Problem(..)));
        match finding {
            Finding::Fine(text) => writeln!(output, "  {}       {text}", style("ok").green()),
            Finding::Note(text) => writeln!(output, "  note     {text}"),
            Finding::Problem(what, remedy) => {
                writeln!(
                    output,
                    "  {}  {what}\n           {remedy}.",
                    style("problem").red()
                )
            }
        }?;
    }
    Ok(problems)
}
