//! The arguments that bring Slurm's options, typed by the user or handed over by the plugin.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use bstr::BString;
use hqt_core::ids::JobId;
use nix::unistd::{User, getuid};

use super::error::{CliError, trying, usage};
use crate::slurm::commands as slurm;
use crate::slurm::options::{JobShape, SlurmOptions};
use crate::taskfile::values;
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

/// What the administrator has set. A user's options cannot go beyond it.
#[derive(Default)]
pub struct Site {
    pub spool: Option<PathBuf>,
    pub max_output: Option<u64>,
    pub sync_interval: Option<Duration>,
    pub max_quota_wait: Option<Duration>,
}

pub fn bytes(words: &[OsString]) -> Vec<BString> {
    words.iter().map(|word| word.as_bytes().into()).collect()
}

/// This program's path, by which other nodes and later jobs find it.
pub fn program() -> Result<PathBuf, CliError> {
    std::env::current_exe().map_err(trying("find hqt's own path"))
}

/// Splits options that were written as for a shell.
pub fn split(text: &[u8]) -> Result<Vec<BString>, CliError> {
    match shlex::bytes::split(text) {
        Some(words) => Ok(words.into_iter().map(BString::from).collect()),
        None => usage(format!(
            "a quote is not closed in the Slurm options: {}",
            BString::from(text)
        )),
    }
}

/// Prints the line that sbatch would print with these options.
pub fn print_job_id(job: JobId, options: &SlurmOptions) -> io::Result<()> {
    if options.has("parsable") {
        writeln!(io::stdout(), "{job}")
    } else {
        writeln!(io::stdout(), "Submitted batch job {job}")
    }
}

/// The shape of a step with these options, which inherits from the job that it is in.
pub fn step_shape(options: &SlurmOptions) -> JobShape {
    match slurm::current_job() {
        Some(job) => options.shape().within(slurm::shape_of_current_job(job)),
        None => options.shape(),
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

    pub fn options(&self) -> Result<SlurmOptions, CliError> {
        let mut words = bytes(&self.slurm_word);
        for text in &self.slurm {
            words.extend(split(text.as_bytes())?);
        }
        Ok(SlurmOptions::parse(words)?)
    }

    /// The command that continues the run: the one that was typed, less `--fresh` and `--rerun`.
    pub fn again(&self) -> String {
        let typed = if self.is_from_plugin() {
            self.typed.clone()
        } else {
            std::env::args_os().collect()
        };
        let kept = without_fresh_and_rerun(bytes(&typed));
        words::typed(kept.iter().map(|word| word.as_slice()))
    }

    pub fn site(&self) -> Result<Site, CliError> {
        let mut site = Site::default();
        for setting in &self.site {
            if let Err(cause) = site.apply(setting) {
                return usage(format!(
                    "the site setting `{setting}` in plugstack.conf is wrong: {cause}. \
                     Tell your administrator; `hqt run --slurm` works meanwhile"
                ));
            }
        }
        Ok(site)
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

impl Site {
    /// Takes in one `NAME=VALUE` of the plugstack line, or says what is wrong with it.
    fn apply(&mut self, setting: &str) -> Result<(), Box<dyn std::error::Error>> {
        let (name, value) = setting.split_once('=').unwrap_or_default();
        match name {
            // The plugin has used this one to find the program.
            "hqt" => {}
            "spool" if value.starts_with('/') => {
                self.spool = Some(value.replace("%u", &user_name()).into());
            }
            "spool" => return Err("it must be an absolute path".into()),
            "max-output" => self.max_output = Some(values::size(value)?),
            "sync-interval" => self.sync_interval = Some(values::positive_time(value)?),
            "max-quota-wait" => self.max_quota_wait = Some(values::time(value)?),
            _ => {
                let names = "hqt=, spool=, max-output=, sync-interval= and max-quota-wait=";
                return Err(format!("the settings are {names}").into());
            }
        }
        Ok(())
    }
}

/// The user's login name, or their number if they have none here.
fn user_name() -> String {
    match User::from_uid(getuid()) {
        Ok(Some(user)) => user.name,
        _ => getuid().to_string(),
    }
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
