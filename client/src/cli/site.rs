//! What the administrator has set, in the settings file and on the plugstack line.

use std::error::Error;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::ByteSlice;
use nix::unistd::{User, getuid};

use super::error::{CliError, usage};
use crate::taskfile::text::{MAX_COMMAND, TextLines};
use crate::taskfile::values;

const FILE: &str = "/etc/hq-tasks.conf";
const FILE_VARIABLE: &str = "HQT_CONF";
const PLUGSTACK: &str = "plugstack.conf";
/// The plugin uses this one to find the program.
const PROGRAM: &str = "hqt";

/// A user's options cannot go beyond it.
#[derive(Default)]
pub struct Site {
    pub spool: Option<PathBuf>,
    pub max_output: Option<u64>,
    pub sync_interval: Option<Duration>,
    pub max_quota_wait: Option<Duration>,
    pub mpi: Option<String>,
    /// The settings that count, as they were written.
    pub settings: Vec<Setting>,
}

pub struct Setting {
    name: String,
    value: String,
    /// The file that it stands in.
    origin: String,
}

impl Setting {
    fn new(text: &str, origin: &str) -> Self {
        let (name, value) = text.split_once('=').unwrap_or((text, ""));
        Self {
            name: name.trim().to_owned(),
            value: value.trim().to_owned(),
            origin: origin.to_owned(),
        }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}, from {}", self.name, self.value, self.origin)
    }
}

impl Site {
    /// The file's settings, and then those of the `plugstack` line, which win.
    pub fn load(plugstack: &[String]) -> Result<Self, CliError> {
        let mut site = Self::default();
        match std::env::var_os(FILE_VARIABLE).filter(|file| !file.is_empty()) {
            Some(file) => site.read(Path::new(&file))?,
            None if Path::new(FILE).exists() => site.read(Path::new(FILE))?,
            None => {}
        }
        for text in plugstack {
            if let Err(cause) = site.apply(Setting::new(text, PLUGSTACK)) {
                return usage(format!(
                    "the site setting `{text}` in {PLUGSTACK} is wrong: {cause}. \
                     Tell your administrator; `hqt run --slurm` works meanwhile"
                ));
            }
        }
        Ok(site)
    }

    fn read(&mut self, file: &Path) -> Result<(), CliError> {
        let mut lines = TextLines::open(file)?;
        while let Some(line) = lines.next(MAX_COMMAND)? {
            let line = line.to_str_lossy();
            let text = without_comment(&line).trim();
            if text.is_empty() {
                continue;
            }

            let setting = Setting::new(text, &lines.name);
            let applied = if setting.name == PROGRAM {
                Err("the plugin reads that one from its own line only".into())
            } else {
                self.apply(setting)
            };
            applied.map_err(|cause| {
                lines.mistake(format!(
                    "the site setting `{text}` is wrong: {cause}. Tell your administrator; \
                     {FILE_VARIABLE}=/dev/null leaves the file out meanwhile"
                ))
            })?;
        }
        Ok(())
    }

    fn apply(&mut self, setting: Setting) -> Result<(), Box<dyn Error>> {
        let value = setting.value.as_str();
        match setting.name.as_str() {
            PROGRAM => {}
            "spool" if value.starts_with('/') => {
                self.spool = Some(value.replace("%u", &user_name()).into());
            }
            "spool" => return Err("it must be an absolute path, without quotes".into()),
            "max-output" => self.max_output = Some(values::size(value)?),
            "sync-interval" => self.sync_interval = Some(values::positive_time(value)?),
            "max-quota-wait" => self.max_quota_wait = Some(values::time(value)?),
            "mpi" => self.mpi = Some(values::plugin(value)?),
            _ => {
                let names = "hqt=, spool=, max-output=, sync-interval=, max-quota-wait= and mpi=";
                return Err(format!("the settings are {names}").into());
            }
        }
        self.settings.retain(|earlier| earlier.name != setting.name);
        self.settings.push(setting);
        Ok(())
    }
}

/// A `#` begins a comment at the start of a word.
fn without_comment(line: &str) -> &str {
    let mut starts = line.match_indices('#').map(|(index, _)| index);
    let is_at_word = |&index: &usize| index == 0 || line[..index].ends_with(char::is_whitespace);
    starts.find(is_at_word).map_or(line, |index| &line[..index])
}

/// The user's login name, or their number if they have none here.
fn user_name() -> String {
    match User::from_uid(getuid()) {
        Ok(Some(user)) => user.name,
        _ => getuid().to_string(),
    }
}
