//! Pure: no clock, file, variable, thread, socket or process.
//!
//! Tasks that stand for batch jobs: the elements of an array, and what the look-alike `sbatch` submits.
//!
//! A job is a group with one line, whose words are the script's text, its name and its arguments. An
//! array's indices are the group's sweep.

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use crate::file_names::NameFacts;
use crate::ids::{JobId, RunId, TaskId};
use crate::paths::path_bytes;

pub const INDEX: &str = "SLURM_ARRAY_TASK_ID";
/// The task whose job id is that of the whole array.
pub const FIRST_ELEMENT: &str = "HQT_FIRST_ELEMENT";
/// A job's own id, which real Slurm does not know, and that of the allocation.
pub const OWN_ID: &str = "HQT_JOB_ID";
pub const REAL_ID: &str = "HQT_SLURM_JOB_ID";
/// The run that the look-alikes stand for. Engines delete variables whose names start with `SLURM_`.
pub const PACKED_RUN: &str = "HQT_PACK";
/// Set by `--real-job-id`.
pub const WANTS_REAL_ID: &str = "HQT_REAL_JOB_ID";

/// The submitter's, in octal.
pub const UMASK: &str = "SLURM_UMASK";

pub const LOOKALIKES: [&str; 7] = [
    "sacct", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun",
];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Job {
    pub labels: Labels,
    pub is_array: bool,
    /// The `%N` of `--array`.
    pub throttle: Option<u32>,
    /// By stream, the pattern of an absolute path.
    pub files: [Option<BString>; 2],
    pub appends: bool,
    /// Those that are the same for all elements, wherever they run.
    pub variables: Vec<(String, BString)>,
    /// It has the look-alikes on its `PATH`.
    pub is_packed: bool,
    pub has_real_id: bool,
}

/// What is only shown, or asked for in a query.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Labels {
    pub name: String,
    pub user: String,
    pub account: String,
    pub partition: String,
    pub qos: String,
    pub comment: String,
    pub dependency: String,
    pub submitted_millis: u64,
}

/// The job ids of one run. They lie above Slurm's own, and below 2^31, which R and Java need.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JobIds {
    base: u32,
}

/// Which job, or which element, a task is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Identity {
    pub job: JobId,
    /// The array's job, and the element's index.
    pub element: Option<(JobId, u32)>,
}

impl JobIds {
    const LOWEST: u32 = 100_000_000;
    const STEP: u32 = 1000;
    const CHOICES: u64 = 1_800_000;

    pub fn of(run: RunId) -> Self {
        Self {
            base: Self::LOWEST + (run.0 % Self::CHOICES) as u32 * Self::STEP,
        }
    }

    pub fn job(self, task: TaskId) -> JobId {
        JobId(self.base.saturating_add(task.0))
    }

    pub fn task(self, job: JobId) -> Option<TaskId> {
        job.0.checked_sub(self.base).map(TaskId)
    }

    /// `variables` are the task's.
    pub fn identity(self, task: TaskId, variables: &[(String, BString)]) -> Identity {
        let number = |wanted: &str| {
            let (_, value) = variables.iter().rfind(|(name, _)| name == wanted)?;
            value.to_str().ok()?.parse().ok()
        };
        let array = number(FIRST_ELEMENT).map(|first| self.job(TaskId(first)));
        Identity {
            job: self.job(task),
            element: array.zip(number(INDEX)),
        }
    }
}

impl Job {
    /// By stream, the file of one job or element that runs on `node`.
    pub fn files_of(&self, identity: Identity, node: &str) -> [Option<BString>; 2] {
        let facts = NameFacts {
            job: identity.job.0,
            step: 0,
            array: identity.element.map(|(array, index)| (array.0, index)),
            node: node.to_owned(),
            job_name: self.labels.name.as_str().into(),
            user: self.labels.user.clone(),
        };
        self.files
            .each_ref()
            .map(|pattern| Some(path_bytes(&facts.expand(pattern.as_ref()?))))
    }

    /// Unless GPUs were asked for each rank, Slurm shows every rank all that the job has on its node.
    pub fn ranks_share_gpus(&self) -> bool {
        !self
            .variables
            .iter()
            .any(|(name, _)| name == "SLURM_GPUS_PER_TASK" || name == "SLURM_NTASKS_PER_GPU")
    }

    pub fn umask(&self) -> Option<u32> {
        let (_, octal) = self.variables.iter().find(|(name, _)| name == UMASK)?;
        u32::from_str_radix(octal.to_str().ok()?, 8).ok()
    }

    /// Both streams go to one file, where they have to keep their order.
    pub fn merges_streams(&self) -> bool {
        self.files[0].is_some() && self.files[0] == self.files[1]
    }
}

/// What makes two runs of a `script` the same: its lines but for `#SBATCH`, the values of `--export`, and
/// the bounds of the array if it reads those.
pub fn essence_of(script: &[u8], job: &Job) -> BString {
    let mut body = BString::default();
    for line in script.lines_with_terminator() {
        if !line.starts_with(b"#SBATCH") {
            body.extend_from_slice(line);
        }
    }
    for (name, value) in &job.variables {
        let is_read = name.starts_with("SLURM_ARRAY_") && script.contains_str(name);
        if is_read || !name.starts_with("SLURM_") {
            body.extend([b"\0", name.as_bytes(), b"=", value].concat());
        }
    }
    body
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_lie_above_slurms_own_and_fit_a_signed_integer() {
        for run in [0, JobIds::CHOICES - 1, u64::MAX] {
            let ids = JobIds::of(RunId(run));
            assert!(ids.job(TaskId::FIRST).0 > 67_108_863);
            assert!(i32::try_from(ids.job(TaskId(200_000_000)).0).is_ok());
            assert_eq!(ids.task(ids.job(TaskId(7))), Some(TaskId(7)));
        }
    }
}
