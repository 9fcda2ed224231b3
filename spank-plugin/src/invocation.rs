//! The command line and environment of this srun or sbatch, and how to start it again with them.

use std::ffi::{CString, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use hqt_slurm_syntax::Command;
use nix::errno::Errno;
use nix::unistd::{execve, execvpe};

/// Marks a restart, as `PID:DESCRIPTOR` or `PID:typed`. The process id keeps the variable from
/// meaning anything to a child that inherits it.
const RESTART_VARIABLE: &str = "_HQT_HANDOVER";
const AS_TYPED: &str = "typed";

/// The Slurm command that has loaded the plugin.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Client {
    Srun,
    Sbatch,
    /// salloc, for one.
    Other,
}

impl Client {
    /// Whose table of options is the best guide. salloc's options are much like sbatch's.
    pub fn syntax(self) -> Command {
        match self {
            Self::Srun => Command::Srun,
            Self::Sbatch | Self::Other => Command::Sbatch,
        }
    }
}

/// How the plugin has started this process again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Restart {
    /// With a stand-in for the missing command, which is open on this descriptor.
    WithStandIn(i32),
    /// Just as the user typed it, since it has none of our options after all.
    AsTyped,
}

impl Restart {
    pub fn of_this_process() -> Option<Self> {
        let value = std::env::var(RESTART_VARIABLE).ok()?;
        let state = value.strip_prefix(&format!("{}:", std::process::id()))?;
        Some(state.parse().map_or(Self::AsTyped, Self::WithStandIn))
    }
}

/// This process as it was started, before Slurm changed its environment.
pub struct Invocation {
    pub client: Client,
    /// The program's name comes first.
    pub words: Vec<OsString>,
    environment: Vec<OsString>,
}

pub fn command_line() -> io::Result<Vec<OsString>> {
    read_list("/proc/self/cmdline")
}

fn read_list(file: &str) -> io::Result<Vec<OsString>> {
    let bytes = std::fs::read(file)?;
    Ok(bytes
        .split_inclusive(|&byte| byte == 0)
        .map(|word| OsString::from_vec(word.strip_suffix(b"\0").unwrap_or(word).to_vec()))
        .collect())
}

/// No word holds a NUL, since all of them come from C strings.
fn c_strings(words: &[OsString]) -> Vec<CString> {
    words
        .iter()
        .filter_map(|word| CString::new(word.as_bytes()).ok())
        .collect()
}

impl Invocation {
    pub fn of_this_process() -> io::Result<Self> {
        let program = std::fs::read_link("/proc/self/exe")?;
        let name = program.file_name().unwrap_or_default().as_bytes();
        let client = if name.starts_with(b"srun") {
            Client::Srun
        } else if name.starts_with(b"sbatch") {
            Client::Sbatch
        } else {
            Client::Other
        };
        let mark = format!("{RESTART_VARIABLE}=");
        let mut environment = read_list("/proc/self/environ")?;
        environment.retain(|entry| !entry.as_bytes().starts_with(mark.as_bytes()));
        Ok(Self {
            client,
            words: command_line()?,
            environment,
        })
    }

    /// The words after the program's name.
    pub fn arguments(&self) -> &[OsString] {
        self.words.get(1..).unwrap_or_default()
    }

    pub fn has_word_starting(&self, start: &str) -> bool {
        self.words
            .iter()
            .any(|word| word.as_bytes().starts_with(start.as_bytes()))
    }

    /// Returns only if the program cannot be started.
    pub fn restart(mut self, restart: Restart) -> Errno {
        let state = match restart {
            Restart::WithStandIn(descriptor) => descriptor.to_string(),
            Restart::AsTyped => AS_TYPED.to_owned(),
        };
        let mark = format!("{RESTART_VARIABLE}={}:{state}", std::process::id());
        self.environment.push(mark.into());
        let Err(error) = execve(
            c"/proc/self/exe",
            &c_strings(&self.words),
            &c_strings(&self.environment),
        );
        error
    }

    /// Becomes another program, with the user's own environment. Returns only if that fails.
    pub fn replace_with(&self, command_line: &[OsString]) -> Errno {
        let words = c_strings(command_line);
        let Some(program) = words.first() else {
            return Errno::EINVAL;
        };
        let Err(error) = execvpe(program, &words, &c_strings(&self.environment));
        error
    }
}
