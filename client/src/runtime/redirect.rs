//! srun's `-o` and `-e`, which get the run's own output. Their file names can hold the job's id.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use bstr::BString;
use hqt_core::file_names::NameFacts;
use hqt_core::protocol::messages::Step;
use hqt_slurm_syntax::Command;

use crate::slurm::options::SlurmOptions;
use crate::slurm::variables::with_variables;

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
            Some(pattern) => {
                let facts = NameFacts {
                    job: step.job.0,
                    step: step.number,
                    array: None,
                    node: node.to_owned(),
                    job_name: self.job_name.clone().unwrap_or_else(|| "hq-tasks".into()),
                    user: std::env::var("USER").unwrap_or_default(),
                };
                facts.expand(pattern)
            }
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
}
