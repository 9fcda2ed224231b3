//! The run that the look-alikes stand for, and its jobs.

use std::path::PathBuf;

use hqt_core::api::client::Client;
use hqt_core::api::jobs::{JobEntry, JobName, JobQuery};
use hqt_core::api::request::{Reply, Request};
use hqt_core::ids::TaskId;
use hqt_core::job::{JobIds, Labels, PACKED_RUN};
use hqt_core::rundir::layout::RunDir;

use super::error::LookalikeError;
use crate::runtime::reach::{Route, reach};
use crate::taskfile::values;

/// The name of the one partition, and of the cluster.
pub const PARTITION: &str = "hq";

pub struct PackedRun {
    pub folder: RunDir,
    pub ids: JobIds,
    pub client: Client,
}

pub fn folder() -> Result<RunDir, LookalikeError> {
    let name = std::env::var_os(PACKED_RUN).ok_or(LookalikeError::NoRun)?;
    Ok(RunDir::find(&PathBuf::from(name))?)
}

impl PackedRun {
    pub fn reach() -> Result<Self, LookalikeError> {
        let folder = folder()?;
        Ok(Self {
            ids: JobIds::of(folder.id),
            client: reach(&folder, Route::Any)?.client,
            folder,
        })
    }

    /// Reads `123`, `123_4`, `123_[4-9]` or `123_*`. An id from elsewhere names no job.
    pub fn name(&self, text: &str) -> Result<JobName, LookalikeError> {
        let invalid = || LookalikeError::Invalid("job id", text.to_owned());
        let (job, indices) = text.split_once('_').unwrap_or((text, "*"));
        let task = self
            .ids
            .task(job.parse().map_err(|_| invalid())?)
            .unwrap_or(TaskId(0));
        let indices = match indices.trim_matches(['[', ']']) {
            "*" => Vec::new(),
            list => values::numbers(list)
                .map_err(|_| invalid())?
                .into_iter()
                .collect(),
        };
        Ok(JobName { task, indices })
    }

    /// Each of `lists` has names with commas between. An empty name is refused, and does not mean all jobs.
    pub fn names(&self, lists: &[String]) -> Result<Vec<JobName>, LookalikeError> {
        let names = lists.iter().flat_map(|list| split_outside_brackets(list));
        names.map(|text| self.name(text)).collect()
    }

    pub fn jobs(&mut self, mut query: JobQuery) -> Result<Vec<JobEntry>, LookalikeError> {
        let mut jobs: Vec<JobEntry> = Vec::new();
        loop {
            let Reply::Jobs(page) = self.client.ask(Request::Jobs(query.clone()))? else {
                return Err(LookalikeError::UnexpectedAnswer);
            };
            for mut job in page.jobs {
                match jobs.last_mut() {
                    Some(last) if last.first == job.first => {
                        last.elements.append(&mut job.elements)
                    }
                    _ => jobs.push(job),
                }
            }
            match page.next {
                Some(next) => query.from = next,
                None => return Ok(jobs),
            }
        }
    }

    /// Whether they have ended or not.
    pub fn named_jobs(&mut self, jobs: Vec<JobName>) -> Result<Vec<JobEntry>, LookalikeError> {
        self.jobs(JobQuery {
            jobs,
            wants_ended: true,
            ..JobQuery::default()
        })
    }
}

pub fn split_outside_brackets(list: &str) -> impl Iterator<Item = &str> {
    let mut is_inside = false;
    let parts = list.trim_end_matches(',').split(move |character| {
        is_inside = (is_inside || character == '[') && character != ']';
        character == ',' && !is_inside
    });
    parts.map(str::trim)
}

/// The filters that several commands have. One that is empty lets every job through.
pub struct Filters<'a> {
    pub users: &'a [String],
    pub partitions: &'a [String],
    pub accounts: &'a [String],
}

impl Filters<'_> {
    pub fn pass(&self, labels: &Labels) -> bool {
        let partitions = if labels.partition.is_empty() {
            PARTITION
        } else {
            &labels.partition
        };
        (passes(self.users, &labels.user)
            || passes(self.users, &nix::unistd::geteuid().to_string()))
            && partitions
                .split(',')
                .any(|name| passes(self.partitions, name))
            && passes(self.accounts, &labels.account)
    }
}

fn passes(list: &[String], value: &str) -> bool {
    list.is_empty() || list.iter().any(|it| it == value)
}
