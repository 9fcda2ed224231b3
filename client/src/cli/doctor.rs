//! `hqt doctor`.

use std::io::{self, Write};
use std::path::PathBuf;

use console::style;
use hqt_slurm_syntax::Command;
use nix::unistd::{AccessFlags, access};

use super::error::{Exit, trying};
use super::slurm_args::{SlurmArgs, is_in_allocation, program};
use crate::doctor::{Finding, machine, nodes, plugin, problem, trial};

/// The status when there is a problem.
const PROBLEM_FOUND: u8 = 1;

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder in which runs are to be kept
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    #[command(flatten)]
    slurm: SlurmArgs,
}

pub fn main(Arguments { dir, slurm }: &Arguments) -> Exit {
    let folder = dir
        .canonicalize()
        .map_err(trying(format!("open {}", dir.display())))?;
    let options = slurm.options(Command::Srun)?;

    let mut of_this_machine = machine::hardware(None);
    of_this_machine.extend(machine::kernel_and_tools());
    of_this_machine.extend(machine::disk_space(&folder));
    of_this_machine.extend(site_settings(slurm));
    let mut problems = show("This machine", &of_this_machine)?;
    problems += show("Slurm", &plugin::findings(&options))?;

    if access(&folder, AccessFlags::W_OK).is_err() {
        show(
            "Compute nodes",
            &[Finding::Note(
                "not examined, for want of a folder".to_owned(),
            )],
        )?;
    } else if slurm.is_given() || is_in_allocation() {
        let reports = nodes::examine(&program()?, &options, &folder)
            .map_err(trying("examine the compute nodes"))?;
        let mut problems_on_nodes = 0;
        for report in reports {
            problems_on_nodes += show(&report.node, &report.findings)?;
        }
        problems += problems_on_nodes;
        if problems_on_nodes == 0 {
            let finding =
                trial::run(&program()?, &options, &folder).map_err(trying("make a trial run"))?;
            problems += show("A trial run", &[finding])?;
        }
    } else {
        let hint = "not examined; give --slurm='-N2' or the like to start two short jobs that do";
        show("Compute nodes", &[Finding::Note(hint.to_owned())])?;
    }
    Ok(if problems > 0 { PROBLEM_FOUND } else { 0 })
}

fn site_settings(slurm: &SlurmArgs) -> Vec<Finding> {
    let site = match slurm.site() {
        Ok(site) => site,
        Err(error) => return vec![problem(error, "Every run is refused until that is mended")],
    };
    let mut findings = Vec::new();
    for setting in &site.settings {
        findings.push(Finding::Fine(setting.to_string()));
    }
    if let Some(spool) = &site.spool
        && let Some(folder) = spool.ancestors().find(|folder| folder.exists())
        && let Err(error) = access(folder, AccessFlags::W_OK)
    {
        let what = format!(
            "the site's spool cannot be made in {}: {error}",
            folder.display()
        );
        findings.push(problem(what, "Make that folder writable for every user"));
    }
    findings.extend(site.mpi.as_deref().and_then(plugin::check_mpi));
    findings
}

/// Returns how many of the findings are problems.
fn show(title: &str, findings: &[Finding]) -> io::Result<u32> {
    let mut output = io::stdout().lock();
    let mut problems = 0;
    writeln!(output, "{}", style(title).bold())?;
    for finding in findings {
        match finding {
            Finding::Fine(text) => writeln!(output, "  {}       {text}", style("ok").green())?,
            Finding::Note(text) => writeln!(output, "  note     {text}")?,
            Finding::Problem { what, remedy } => {
                problems += 1;
                writeln!(output, "  {}  {what}", style("problem").red())?;
                writeln!(output, "           {remedy}.")?;
            }
        }
    }
    Ok(problems)
}
