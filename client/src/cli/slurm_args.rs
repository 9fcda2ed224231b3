//! The arguments that bring Slurm's options, typed by the user or handed over by the plugin.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use bstr::BString;
use hqt_slurm_syntax::Command;

use super::error::{CliError, trying, usage};
use super::site::Site;
use crate::slurm::commands as slurm;
use crate::slurm::options::SlurmOptions;
use crate::slurm::sbatch::Queued;
use crate::slurm::shape::JobShape;
use crate::slurm::step::enclosing_job;
use crate::slurm::variables::with_variables;
use crate::slurm::whole_nodes::widen_step;
use crate::taskfile::builder::Builder;
use crate::view::words;

#[derive(clap::Args)]
pub struct SlurmArgs {
    /// Options for srun or sbatch, as one word: --slurm='-N4 -t 2:00:00'
    #[arg(
        long,
        value_name = "OPTIONS",
        allow_hyphen_values = true,
        help_heading = "Where to run"
    )]
    slurm: Vec<OsString>,
    /// From the plugin: one word of Slurm's options
    #[arg(long, hide = true)]
    slurm_word: Vec<OsString>,
    /// From the plugin: one word of the command line as it was typed
    #[arg(long, hide = true)]
    typed: Vec<OsString>,
    /// From the plugin: one argument on the plugstack line
    #[arg(long, hide = true)]
    site: Vec<String>,
}

pub fn bytes(words: &[OsString]) -> Vec<BString> {
    words.iter().map(|word| word.as_bytes().into()).collect()
}

/// This program's path, by which other nodes and later jobs find it.
pub fn program() -> Result<PathBuf, CliError> {
    std::env::current_exe().map_err(trying("find hqt's own path"))
}

/// Splits options that were written as for a shell.
fn split(text: &[u8]) -> Result<Vec<BString>, CliError> {
    match shlex::bytes::split(text) {
        Some(words) => Ok(words.into_iter().map(BString::from).collect()),
        None => usage(format!(
            "a quote is not closed in the Slurm options: {}",
            BString::from(text)
        )),
    }
}

/// The options on a task file's `#SBATCH` lines.
pub fn sbatch_lines(builder: &Builder) -> Result<SlurmOptions, CliError> {
    let mut words = Vec::new();
    for line in &builder.sbatch_lines {
        words.extend(split(line)?);
    }
    Ok(SlurmOptions::parse(words, Command::Sbatch)?)
}

/// Prints the line that sbatch would print with these options.
pub fn print_job_id(
    Queued { job, cluster, .. }: &Queued,
    options: &SlurmOptions,
) -> io::Result<()> {
    let mut output = io::stdout();
    match (options.has("parsable"), cluster) {
        (true, None) => writeln!(output, "{job}"),
        (true, Some(cluster)) => writeln!(output, "{job};{cluster}"),
        (false, None) => writeln!(output, "Submitted batch job {job}"),
        (false, Some(cluster)) => {
            writeln!(output, "Submitted batch job {job} on cluster {cluster}")
        }
    }
}

/// Makes `options` those of the run's srun, and returns the shape of its step.
pub fn shape_step(options: &mut SlurmOptions) -> JobShape {
    // The run writes these files itself, so it must know of them.
    let asked = with_variables(options, Command::Srun);
    for name in ["output", "error"] {
        if let Some(file) = asked.value(name) {
            options.push(name, file);
        }
    }

    if let Some(job) = enclosing_job(options) {
        return JobShape::of(options).within(slurm::shape_of_job(job));
    }
    // srun reads one variable for this up to 23.02 and another from then on.
    if let Some(cpus) = asked.value("cpus-per-task")
        && !options.has("cpus-per-task")
    {
        options.push("cpus-per-task", cpus);
    }
    JobShape {
        ranks_in_one: widen_step(options),
        ..JobShape::of(&asked)
    }
}

/// Whether a command that names no Slurm options should use the allocation that it is in. Inside
/// a task it should not: the enclosing run has those nodes.
pub fn is_in_allocation() -> bool {
    slurm::current_job().is_some() && std::env::var_os("HQT_RUN").is_none()
}

impl SlurmArgs {
    pub fn is_from_plugin(&self) -> bool {
        !self.typed.is_empty()
    }

    pub fn is_given(&self) -> bool {
        self.is_from_plugin() || !self.slurm.is_empty()
    }

    pub fn options(&self, command: Command) -> Result<SlurmOptions, CliError> {
        let mut words = bytes(&self.slurm_word);
        for text in &self.slurm {
            words.extend(split(text.as_bytes())?);
        }
        Ok(SlurmOptions::parse(words, command)?)
    }

    /// The command that continues the run: the one that was typed, less `--fresh` and `--rerun`.
    pub fn words_to_continue(&self) -> Vec<BString> {
        let typed = if self.is_from_plugin() {
            self.typed.clone()
        } else {
            std::env::args_os().collect()
        };
        without_fresh_and_rerun(bytes(&typed))
    }

    pub fn again(&self) -> String {
        words::typed(self.words_to_continue().iter().map(|word| word.as_slice()))
    }

    /// The MPI plugin that the user has named to Slurm. A step's own variable only tells of that step.
    pub fn mpi(&self) -> Option<String> {
        let typed = self.options(Command::Srun).ok()?;
        let asked = if slurm::is_in_step() {
            typed
        } else {
            with_variables(&typed, Command::Srun)
        };
        asked.value("mpi").map(ToString::to_string)
    }

    pub fn site(&self) -> Result<Site, CliError> {
        Site::load(&self.site)
    }
}

fn without_fresh_and_rerun(typed: Vec<BString>) -> Vec<BString> {
    let mut typed = typed.into_iter();
    let mut kept = Vec::new();
    while let Some(word) = typed.next() {
        let option = word.strip_prefix(b"--hq-").or(word.strip_prefix(b"--"));
        match option {
            // All that follows `--` is the user's COMMAND.
            Some(b"") => {
                kept.push(word);
                kept.extend(typed.by_ref());
            }
            Some(b"fresh") => {}
            Some(b"rerun") => {
                let _its_value = typed.next();
            }
            Some(option) if option.starts_with(b"rerun=") => {}
            _ => kept.push(word),
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_that_continues_a_run_does_not_undo_its_work() {
        let words = |line: &str| line.split(' ').map(BString::from).collect::<Vec<_>>();
        for (typed, again) in [
            ("hqt run t --fresh --rerun 1 --jobs=2", "hqt run t --jobs=2"),
            ("srun --hq-rerun=all --hq-fresh -n2", "srun -n2"),
            ("hqt run t -- make --fresh", "hqt run t -- make --fresh"),
        ] {
            assert_eq!(without_fresh_and_rerun(words(typed)), words(again));
        }
    }
}
