//! sbatch's `--export`.

use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use bstr::{BString, ByteSlice};
use hqt_core::task::Variable;

use super::error::BatchError;

/// What a login shell starts with.
const OF_A_LOGIN: [&str; 5] = ["HOME", "USER", "LOGNAME", "SHELL", "LANG"];

#[derive(Default)]
pub struct Export {
    /// In place of the submitter's.
    pub environment: Option<Vec<BString>>,
    pub variables: Vec<Variable>,
}

impl Export {
    pub fn of(value: Option<&BString>) -> Result<Self, BatchError> {
        let mut export = Self::default();
        let mut inherits = value.is_none();
        let mut is_bare = false;
        for entry in value.iter().flat_map(|list| entries(list)) {
            if let Some((name, value)) = entry.split_once_str("=") {
                export
                    .variables
                    .push((name.as_bstr().to_string(), value.into()));
            } else if entry.eq_ignore_ascii_case(b"ALL") {
                inherits = true;
            } else if entry.eq_ignore_ascii_case(b"NIL") {
                is_bare = true;
            } else if let Some(value) = std::env::var_os(entry.as_bstr().to_string()) {
                export
                    .variables
                    .push((entry.as_bstr().to_string(), value.as_bytes().into()));
            }
        }
        if is_bare {
            export.environment = Some(Vec::new());
        } else if !inherits {
            export.environment = Some(login_environment()?);
        }
        Ok(export)
    }
}

/// A comma between quotes separates nothing, and the quotes stay in the value, as with Slurm.
fn entries(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut open_quote = None;
    list.split(move |&byte| {
        if open_quote == Some(byte) {
            open_quote = None;
        } else if open_quote.is_none() && b"'\"".contains(&byte) {
            open_quote = Some(byte);
        }
        byte == b',' && open_quote.is_none()
    })
}

fn login_environment() -> Result<Vec<BString>, BatchError> {
    let mut shell = Command::new("bash");
    shell
        .args(["--login", "-c", r"printf '\0'; /usr/bin/env -0"])
        .env_clear()
        .stderr(Stdio::null());
    for name in OF_A_LOGIN {
        if let Some(value) = std::env::var_os(name) {
            shell.env(name, value);
        }
    }
    let output = shell.output().map_err(BatchError::LoginShell)?;
    // Before the first NUL stands whatever the profile has printed.
    Ok(output
        .stdout
        .split_str("\0")
        .skip(1)
        .map(BString::from)
        .collect())
}
