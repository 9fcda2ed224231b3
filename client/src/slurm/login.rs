//! The environment of a fresh login, which a batch script gets under `--export=NONE` or a list.
//!
//! srun would leave its tasks without even `PATH`, so a node does for them what slurmd does for a
//! script.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use bstr::ByteSlice;
use nix::unistd::{User, getuid};

use super::options::SlurmOptions;

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const TIMEOUT_SECONDS: &str = "30";
/// A profile may print anything, and the variables follow this.
const MARK: &str = "hqt-login-environment";
/// The login shell's own, which mean nothing to another process.
const OF_THE_SHELL: [&[u8]; 4] = [b"_", b"SHLVL", b"PWD", b"OLDPWD"];

/// Whether a batch script with these options would start from a login's environment.
pub fn is_wanted(options: &SlurmOptions) -> bool {
    let Some(list) = options.value("export") else {
        return false;
    };
    !list.eq_ignore_ascii_case(b"ALL") && !list.eq_ignore_ascii_case(b"NIL")
}

/// Gives `command` those variables of a login that this process lacks.
pub fn fill_in(command: &mut Command) -> io::Result<()> {
    let mut variables: Vec<(OsString, OsString)> = vec![("PATH".into(), DEFAULT_PATH.into())];
    if let Some(user) = User::from_uid(getuid())? {
        variables.push(("HOME".into(), user.dir.into()));
        variables.push(("SHELL".into(), user.shell.into()));
        variables.push(("USER".into(), user.name.clone().into()));
        variables.push(("LOGNAME".into(), user.name.into()));
    }
    let output = Command::new("timeout")
        .args([TIMEOUT_SECONDS, "bash", "--login", "-c"])
        .arg(format!("printf {MARK}; /usr/bin/env -0"))
        .env_clear()
        .envs(variables)
        .stdin(Stdio::null())
        .output()?;
    let Some((_, entries)) = output.stdout.split_once_str(MARK) else {
        let cause = format!("your profile hangs, or ends the shell ({})", output.status);
        return Err(io::Error::other(cause));
    };

    for entry in entries.split_str("\0") {
        if let Some((name, value)) = entry.split_once_str("=")
            && !OF_THE_SHELL.contains(&name)
            && std::env::var_os(OsStr::from_bytes(name)).is_none()
        {
            command.env(OsStr::from_bytes(name), OsStr::from_bytes(value));
        }
    }
    Ok(())
}
