//! srun's `-o` and `-e`, which get the run's own output. Their file names can hold the job's id.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use bstr::{BString, ByteSlice};
use hqt_core::paths::path;
use hqt_core::protocol::messages::Step;
use hqt_slurm_syntax::Command;

use crate::slurm::options::SlurmOptions;
use crate::slurm::variables::with_variables;

/// Slurm pads no number to more digits.
const MAX_WIDTH: usize = 10;

#[derive(Debug, thiserror::Error)]
pub enum RedirectError {
    #[error("cannot write {}, which -o or -e names: {}", .0.display(), .1)]
    Create(PathBuf, io::Error),
    #[error("cannot redirect the output: {0}")]
    Duplicate(#[from] nix::Error),
}

#[derive(Clone, Debug, Default)]
pub struct OutputFiles {
    output: Option<BString>,
    errors: Option<BString>,
    job_name: Option<BString>,
    appends: bool,
}

impl OutputFiles {
    /// Takes `-o` and `-e` out of the options that srun will get.
    pub fn take_from(options: &mut SlurmOptions) -> Self {
        let asked = with_variables(options, Command::Srun);
        // srun goes by the first letter.
        let open_mode = asked.value("open-mode").and_then(|mode| mode.first());
        Self {
            appends: open_mode.is_some_and(|letter| letter.eq_ignore_ascii_case(&b'a')),
            output: options.take("output"),
            errors: options.take("error"),
            job_name: asked.value("job-name").cloned(),
        }
    }

    pub fn redirect(&self, step: &Step, node: &str) -> Result<(), RedirectError> {
        let output = self.create(self.output.as_ref(), step, node)?;
        let errors = if self.errors == self.output {
            None
        } else {
            self.create(self.errors.as_ref(), step, node)?
        };
        if let Some(file) = &output {
            nix::unistd::dup2_stdout(file)?;
        }
        if let Some(file) = errors.as_ref().or(output.as_ref()) {
            nix::unistd::dup2_stderr(file)?;
        }
        Ok(())
    }

    /// `None` if the stream stays where it is.
    fn create(
        &self,
        pattern: Option<&BString>,
        step: &Step,
        node: &str,
    ) -> Result<Option<File>, RedirectError> {
        let path = match pattern.map(|pattern| pattern.as_slice()) {
            None | Some(b"all") => return Ok(None),
            Some(b"none") => PathBuf::from("/dev/null"),
            Some(pattern) => self.expand(pattern, step, node),
        };
        let mut options = File::options();
        options
            .create(true)
            .write(true)
            .append(self.appends)
            .truncate(!self.appends);
        match options.open(&path) {
            Ok(file) => Ok(Some(file)),
            Err(error) => Err(RedirectError::Create(path, error)),
        }
    }

    /// Fills in `%j` and the like, as srun does for the first rank.
    fn expand(&self, mut pattern: &[u8], step: &Step, node: &str) -> PathBuf {
        let mut name = Vec::new();
        while let Some((text, rest)) = pattern.split_once_str("%") {
            let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
            let (width, rest) = rest.split_at(digits);
            let width = width.to_str_lossy().parse().unwrap_or(0).min(MAX_WIDTH);
            let padded = |number: u32| format!("{number:0width$}");
            let value = match rest.first() {
                Some(b'j' | b'A') => padded(step.job.0),
                Some(b'J') => format!("{}.{}", padded(step.job.0), step.number),
                Some(b's') => padded(step.number),
                Some(b'n' | b't') => padded(0),
                Some(b'N') => node.to_owned(),
                Some(b'u') => std::env::var("USER").unwrap_or_default(),
                Some(b'x') => match &self.job_name {
                    Some(job_name) => job_name.to_string(),
                    None => "hq-tasks".to_owned(),
                },
                Some(b'%') | None => "%".to_owned(),
                Some(other) => format!("%{}", char::from(*other)),
            };
            name.extend_from_slice(text);
            name.extend_from_slice(value.as_bytes());
            pattern = rest.get(1..).unwrap_or_default();
        }
        name.extend_from_slice(pattern);
        path(&name).to_owned()
    }
}
