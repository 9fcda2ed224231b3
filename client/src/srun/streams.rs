//! srun's `-i`, `-o` and `-e`, where there is no step to take care of them.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use hqt_core::file_names::NameFacts;
use hqt_core::job::OWN_ID;
use hqt_executor::srun::messages::Grant;

use super::error::SrunError;
use crate::slurm::options::SlurmOptions;

/// Input, output and errors.
pub type Streams = [OwnedFd; 3];

pub fn own() -> io::Result<Streams> {
    Ok([
        io::stdin().as_fd().try_clone_to_owned()?,
        io::stdout().as_fd().try_clone_to_owned()?,
        io::stderr().as_fd().try_clone_to_owned()?,
    ])
}

pub fn open(options: &SlurmOptions, grant: &Grant) -> Result<Streams, SrunError> {
    let facts = name_facts(options, grant);
    let file_of = |option: &str| match options.value(option)?.as_slice() {
        b"all" | b"0" => None,
        b"none" => Some(PathBuf::from("/dev/null")),
        pattern => Some(facts.expand(pattern)),
    };
    // srun goes by the first letter.
    let appends = options
        .value("open-mode")
        .is_some_and(|mode| matches!(mode.first(), Some(b'a' | b'A')));
    let create = |path: PathBuf| {
        let mut how = File::options();
        how.create(true)
            .write(true)
            .append(appends)
            .truncate(!appends);
        how.open(&path)
            .map_err(|error| SrunError::File(path, error))
    };

    let [mut input, mut output, mut errors] = own()?;
    if let Some(path) = file_of("input") {
        input = File::open(&path)
            .map_err(|error| SrunError::File(path, error))?
            .into();
    }
    if let Some(path) = file_of("output") {
        output = create(path)?.into();
        errors = output.try_clone()?;
    }
    if let Some(path) = file_of("error").filter(|path| Some(path) != file_of("output").as_ref()) {
        errors = create(path)?.into();
    }
    Ok([input, output, errors])
}

/// Slurm's own srun would put the allocation's id and name into the names of these files.
pub fn fill_in_the_jobs_part(options: &mut SlurmOptions, grant: &Grant) {
    let facts = name_facts(options, grant);
    for name in ["input", "output", "error"] {
        if let Some(pattern) = options.take(name) {
            options.push(name, facts.expand_jobs_part(&pattern));
        }
    }
}

fn name_facts(options: &SlurmOptions, grant: &Grant) -> NameFacts {
    let text = |name: &str| std::env::var(name).unwrap_or_default();
    let number = |name: &str| text(name).parse::<u32>().ok();
    NameFacts {
        job: number(OWN_ID).or(number("SLURM_JOB_ID")).unwrap_or(0),
        step: grant.srun.number.saturating_sub(1),
        array: number("SLURM_ARRAY_JOB_ID").zip(number("SLURM_ARRAY_TASK_ID")),
        node: text("HQT_NODE"),
        job_name: options
            .value("job-name")
            .cloned()
            .unwrap_or_else(|| text("SLURM_JOB_NAME").into()),
        user: text("USER"),
    }
}
