//! Pure: no clock, file, variable, thread, socket or process.
//!
//! The value of `--dependency`, such as `afterok:12:13,afterany:14_2`.

use bstr::BString;
use hqt_core::workload::group::Wait;

use super::error::BatchError;

#[derive(Debug, Default, PartialEq)]
pub struct Dependencies {
    /// Each with a job's id as it is written.
    pub jobs: Vec<(Wait, String)>,
    /// It waits for all earlier jobs of its name.
    pub is_singleton: bool,
}

impl Dependencies {
    pub fn parse(text: &BString) -> Result<Self, BatchError> {
        let text = text.to_string();
        if text.contains('?') {
            return Err(BatchError::Dependency(text));
        }
        let mut dependencies = Self::default();
        for entry in text.split(',').filter(|entry| !matches!(*entry, "" | "0")) {
            let (wait, jobs) = match entry.split_once(':') {
                None if entry == "singleton" => {
                    dependencies.is_singleton = true;
                    continue;
                }
                None => (Wait::End, entry),
                Some(("afterany", jobs)) => (Wait::End, jobs),
                Some(("afterok", jobs)) => (Wait::Success, jobs),
                Some(("afternotok", jobs)) => (Wait::Failure, jobs),
                Some(("aftercorr", jobs)) => (Wait::Each, jobs),
                Some(_) => return Err(BatchError::Dependency(text)),
            };
            dependencies
                .jobs
                .extend(jobs.split(':').map(|job| (wait, job.to_owned())));
        }
        Ok(dependencies)
    }
}
