//! The arguments that bring Slurm's options, typed by the user or handed over by the plugin.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use bstr::BString;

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

/// The shape of a step with these options, which inherits from the job that it is in.
pub fn step_shape(options: &SlurmOptions) -> JobShape {
    options.shape().within(
        slurm::current_job()
            .map(slurm::shape_of_current_job)
            .unwrap_or_default(),
    )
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

    /// The command line, without the options that would undo its work if it were typed again.
    pub fn again(&self) -> String {
        let mut typed = bytes(&if self.is_from_plugin() {
            self.typed.clone()
        } else {
            std::env::args_os().collect()
        })
        .into_iter();
        let mut kept = Vec::new();
        while let Some(word) = typed.next() {
            match word.strip_prefix(b"--hq-").or(word.strip_prefix(b"--")) {
                Some(b"") => kept.extend([word].into_iter().chain(typed.by_ref())),
                Some(b"rerun") => _ = typed.next(),
                Some(name) if name == b"fresh" || name.starts_with(b"rerun=") => {}
                _ => kept.push(word),
            }
        }
        words::typed(kept.iter().map(|word| word.as_slice()))
    }

    pub fn site(&self) -> Result<Site, CliError> {
        let mut site = Site::default();
        for setting in &self.site {
            let user = || {
                nix::unistd::User::from_uid(nix::unistd::getuid())
                    .ok()
                    .flatten()
                    .map_or(nix::unistd::getuid().to_string(), |user| user.name)
            };
            let outcome = match setting.split_once('=').unwrap_or_default() {
                ("hqt", _) => Ok(()),
                ("spool", folder) if folder.starts_with('/') => { site.spool = Some(folder.replace("%u", &user()).into()); Ok(()) }
                ("spool", _) => Err("it must be an absolute path".to_owned()),
                ("max-output", size) => values::size(size).map(|size| site.max_output = Some(size)),
                ("sync-interval", time) => values::positive_time(time).map(|time| site.sync_interval = Some(time)),
                ("max-quota-wait", time) => values::time(time).map(|time| site.max_quota_wait = Some(time)),
                _ => Err("the settings are hqt=, spool=, max-output=, sync-interval= and max-quota-wait=".to_owned()),
            };
            outcome.or_else(|cause| usage(format!("the site setting `{setting}` in plugstack.conf is wrong: {cause}. Tell your administrator; `hqt run --slurm` works meanwhile")))?;
        }
        Ok(site)
    }
}
