//! Jobs, dependencies by id and the keys of requests, to and from format 2.

use crate::format::v2::catalog as v2;
use crate::ids::TaskId;
use crate::job::{Job, Labels};
use crate::workload::group::{RequestKey, TaskInput, Wait};

impl From<Job> for v2::Job {
    fn from(job: Job) -> Self {
        let Job {
            labels,
            is_array,
            throttle,
            files: [stdout, stderr],
            appends,
            variables,
            is_packed,
            has_real_id,
        } = job;
        let Labels {
            name,
            user,
            account,
            partition,
            qos,
            comment,
            dependency,
            submitted_millis,
        } = labels;
        let variable = |(name, value)| v2::Variable { name, value };
        Self {
            name,
            user,
            account,
            partition,
            qos,
            comment,
            dependency,
            submitted_millis,
            is_array,
            throttle,
            stdout,
            stderr,
            appends,
            variables: variables.into_iter().map(variable).collect(),
            is_packed,
            has_real_id,
        }
    }
}

impl From<v2::Job> for Job {
    fn from(job: v2::Job) -> Self {
        let variable = |v2::Variable { name, value }| (name, value);
        Self {
            labels: Labels {
                name: job.name,
                user: job.user,
                account: job.account,
                partition: job.partition,
                qos: job.qos,
                comment: job.comment,
                dependency: job.dependency,
                submitted_millis: job.submitted_millis,
            },
            is_array: job.is_array,
            throttle: job.throttle,
            files: [job.stdout, job.stderr],
            appends: job.appends,
            variables: job.variables.into_iter().map(variable).collect(),
            is_packed: job.is_packed,
            has_real_id: job.has_real_id,
        }
    }
}

impl From<TaskInput> for v2::TaskInput {
    fn from(input: TaskInput) -> Self {
        let wait = match input.wait {
            Wait::Success => v2::Wait::Success,
            Wait::End => v2::Wait::End,
            Wait::Each => v2::Wait::Each,
            Wait::Failure => v2::Wait::Failure,
        };
        Self {
            wait,
            task: input.task.0,
            is_for_group: input.is_for_group,
        }
    }
}

impl From<v2::TaskInput> for TaskInput {
    fn from(input: v2::TaskInput) -> Self {
        let wait = match input.wait {
            v2::Wait::Success => Wait::Success,
            v2::Wait::End => Wait::End,
            v2::Wait::Each => Wait::Each,
            v2::Wait::Failure => Wait::Failure,
        };
        Self {
            wait,
            task: TaskId(input.task),
            is_for_group: input.is_for_group,
        }
    }
}

impl From<RequestKey> for v2::RequestKey {
    fn from(RequestKey { name, hash }: RequestKey) -> Self {
        Self { name, hash }
    }
}

impl From<v2::RequestKey> for RequestKey {
    fn from(v2::RequestKey { name, hash }: v2::RequestKey) -> Self {
        Self { name, hash }
    }
}
