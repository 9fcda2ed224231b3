//! Puts the scripts of jobs into files on the node, as slurmd does, for as long as they are needed.

use std::collections::HashMap;
use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Weak};

use bstr::{BString, ByteSlice};
use hqt_core::paths::{path, path_bytes};
use hqt_core::shell::quoted;
use hqt_core::task::{Command, Profile, Task};
use parking_lot::Mutex;
use tempfile::TempPath;
use xxhash_rust::xxh3::xxh3_128;

use crate::shell::environment::NodeFacts;
use crate::shell::job_variables;

#[derive(Default)]
pub struct BatchScripts(Mutex<Files>);

#[derive(Default)]
struct Files {
    by_hash: HashMap<u128, Weak<TempPath>>,
    /// Kept for an array's next element.
    last: Option<Arc<TempPath>>,
}

/// A task whose command runs its script.
pub struct ScriptedTask {
    pub task: Task,
    _file: Arc<TempPath>,
}

impl BatchScripts {
    /// `None` if `task` has no script.
    pub fn prepare(
        &self,
        task: &Task,
        profile: &Profile,
        node: &NodeFacts,
    ) -> io::Result<Option<ScriptedTask>> {
        let (Some(script), Command::Words(words)) = (&task.script, &task.command) else {
            return Ok(None);
        };
        let folder = node.programs.as_deref().ok_or(io::ErrorKind::NotFound)?;
        let file = self.file_with(script, folder)?;

        // The kernel would refuse to execute a file that another thread's child still has open.
        let mut command = interpreter_of(script);
        if is_login_shell(&command)
            && let Some(job) = &profile.job
        {
            // A profile may set `PATH` anew, and the script would then find Slurm's own srun.
            let ours = quoted(&job_variables::programs_of(job, folder));
            command.push("-c".into());
            command.push(
                [b"PATH=", ours.as_slice(), br#":$PATH; . "$0""#]
                    .concat()
                    .into(),
            );
        }
        command.push(path_bytes(&file));
        command.extend(words.iter().skip(1).cloned());
        let task = Task {
            command: Command::Words(command),
            ..task.clone()
        };
        Ok(Some(ScriptedTask { task, _file: file }))
    }

    fn file_with(&self, script: &[u8], folder: &[u8]) -> io::Result<Arc<TempPath>> {
        let hash = xxh3_128(script);
        let mut files = self.0.lock();
        if let Some(file) = files.by_hash.get(&hash).and_then(Weak::upgrade) {
            return Ok(file);
        }
        let mut file = tempfile::Builder::new()
            .prefix("slurm_script.")
            .permissions(Permissions::from_mode(0o700))
            .tempfile_in(path(folder))?;
        file.write_all(script)?;
        let file = Arc::new(file.into_temp_path());
        files.last = Some(Arc::clone(&file));
        files.by_hash.retain(|_, file| file.strong_count() > 0);
        files.by_hash.insert(hash, Arc::downgrade(&file));
        Ok(file)
    }
}

/// As the kernel reads a `#!` line: a program, and all the rest as one argument.
fn interpreter_of(script: &[u8]) -> Vec<BString> {
    let line = script.lines().next().unwrap_or_default();
    let line = line.strip_prefix(b"#!").unwrap_or(line).trim_ascii();
    match line.find_byteset(" \t") {
        Some(end) => vec![line[..end].into(), line[end..].trim_ascii().into()],
        None => vec![line.into()],
    }
}

fn is_login_shell(interpreter: &[BString]) -> bool {
    let [shell, option] = interpreter else {
        return false;
    };
    let has_letter =
        option.starts_with(b"-") && !option.starts_with(b"--") && option.contains(&b'l');
    (shell.ends_with(b"/bash") || shell.ends_with(b"/sh")) && (has_letter || option == "--login")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interpreter_has_at_most_one_argument() {
        assert_eq!(interpreter_of(b"#!/bin/bash\nx"), ["/bin/bash"]);
        assert_eq!(
            interpreter_of(b"#! /usr/bin/env  -S a b \n"),
            ["/usr/bin/env", "-S a b"]
        );
    }
}
