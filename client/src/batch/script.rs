//! A batch script: its text, and the options of its `#SBATCH` lines.

use std::io::Read;
use std::path::Path;

use bstr::{BString, ByteSlice};
use hqt_slurm_syntax::Command;

use super::error::BatchError;
use crate::slurm::options::SlurmOptions;
use crate::taskfile::text::{decoded, unreadable};

const MAX_BYTES: usize = 1 << 20;

pub struct BatchScript {
    /// As the user has named it.
    pub name: String,
    pub text: BString,
    pub options: SlurmOptions,
}

impl BatchScript {
    /// `-` is the standard input.
    pub fn read(file: &Path) -> Result<Self, BatchError> {
        let name = file.display().to_string();
        let mut text = Vec::new();
        let mut source = decoded(file)?.take(MAX_BYTES as u64 + 1);
        source
            .read_to_end(&mut text)
            .map_err(|error| unreadable(&name, &error))?;
        if text.len() > MAX_BYTES && text.starts_with(b"#!") {
            return Err(BatchError::TooLong(name));
        }
        Self::of(name, text.into())
    }

    pub fn of(name: String, mut text: BString) -> Result<Self, BatchError> {
        let first_line = text.lines_with_terminator().next().unwrap_or_default();
        if first_line
            .strip_prefix(b"#!")
            .is_none_or(|rest| rest.trim_ascii().is_empty())
        {
            return Err(BatchError::NotAScript(name));
        }
        if first_line.ends_with(b"\r\n") {
            text = text.replace("\r\n", "\n").into();
        }

        let mut options = SlurmOptions::default();
        for (number, line) in (1..).zip(text.lines()) {
            if let Some(rest) = line.strip_prefix(b"#SBATCH") {
                let words = shlex::bytes::split(rest)
                    .ok_or_else(|| BatchError::OpenQuote(name.clone(), number))?;
                let words = words.into_iter().map(BString::from).collect();
                let (of_line, others) = SlurmOptions::before_command(words, Command::Sbatch);
                if let Some(stray) = others.into_iter().next() {
                    return Err(BatchError::Stray(name, number, stray));
                }
                options = options.then(&of_line);
            } else if line.trim_ascii().first().is_some_and(|&byte| byte != b'#') {
                break;
            }
        }
        Ok(Self {
            name,
            text,
            options,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_count_down_to_the_first_command() {
        let text = "#!/bin/sh\r\n#SBATCH -c2 -J 'a b' # why\r\n\r\n##SBATCH -n9\r\n #SBATCH -N9\r\n#SBATCH -t 5\r\ntrue\r\n#SBATCH -c9\r\n";
        let script = BatchScript::of(String::new(), text.into()).unwrap();
        assert_eq!(
            Vec::from_iter(script.options.words()),
            ["-c2", "-J", "a b", "-t", "5"]
        );
        assert!(!script.text.contains(&b'\r'));
    }
}
