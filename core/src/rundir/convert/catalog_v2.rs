//! Submissions to and from format 2.

use std::sync::Arc;

use super::each;
use crate::format::v2::catalog as v2;
use crate::ids::{Position, TaskId};
use crate::task::{Affinity, Command, Gpus, Profile, Resources};
use crate::workload::group::{Group, Spec, Submission, Wait};
use crate::workload::id_map::IdRun;
use crate::workload::sweep::{Dimension, Sweep};
use crate::workload::template::Template;

impl From<Submission> for v2::Submission {
    fn from(submission: Submission) -> Self {
        let Submission {
            source,
            specs,
            groups,
            ids,
        } = submission;
        Self {
            source,
            specs: each(specs),
            groups: each(groups),
            ids: each(ids),
        }
    }
}

impl From<v2::Submission> for Submission {
    fn from(submission: v2::Submission) -> Self {
        Self {
            source: submission.source,
            specs: each(submission.specs),
            groups: each(submission.groups),
            ids: each(submission.ids),
        }
    }
}

impl From<Spec> for v2::Spec {
    fn from(spec: Spec) -> Self {
        let Spec {
            profile,
            sweep,
            variables,
            template,
            retries,
            time_request,
            pools,
        } = spec;
        let Profile {
            need,
            affinity,
            priority,
            time_limit,
            max_output,
            setup,
            cwd,
            scratch,
            environment,
        } = Arc::unwrap_or_clone(profile);
        let variable = |(name, value)| v2::Variable { name, value };
        let share = |(pool, amount)| v2::PoolShare { pool, amount };
        Self {
            need: need.into(),
            affinity: match affinity {
                Affinity::Near => v2::Affinity::Near,
                Affinity::Strict => v2::Affinity::Strict,
                Affinity::None => v2::Affinity::None,
            },
            priority,
            time_limit,
            time_request,
            max_output,
            setup,
            cwd,
            scratch,
            environment,
            sweep: each(sweep.0),
            variables: variables.into_iter().map(variable).collect(),
            template: template.map(|template| template.command().clone().into()),
            retries,
            pools: pools.into_iter().map(share).collect(),
        }
    }
}

impl From<v2::Spec> for Spec {
    fn from(spec: v2::Spec) -> Self {
        let profile = Profile {
            need: spec.need.into(),
            affinity: match spec.affinity {
                v2::Affinity::Near => Affinity::Near,
                v2::Affinity::Strict => Affinity::Strict,
                v2::Affinity::None => Affinity::None,
            },
            priority: spec.priority,
            time_limit: spec.time_limit,
            max_output: spec.max_output,
            setup: spec.setup,
            cwd: spec.cwd,
            scratch: spec.scratch,
            environment: spec.environment,
        };
        let variable = |v2::Variable { name, value }| (name, value);
        let share = |v2::PoolShare { pool, amount }| (pool, amount);
        Self {
            profile: Arc::new(profile),
            sweep: Sweep(each(spec.sweep)),
            variables: spec.variables.into_iter().map(variable).collect(),
            template: spec
                .template
                .map(|command| Template::stored(command.into())),
            retries: spec.retries,
            time_request: spec.time_request,
            pools: spec.pools.into_iter().map(share).collect(),
        }
    }
}

impl From<Resources> for v2::Resources {
    fn from(Resources { cpus, gpus, memory }: Resources) -> Self {
        Self {
            cpus,
            gpu_thousandths: gpus.0,
            memory,
        }
    }
}

impl From<v2::Resources> for Resources {
    fn from(resources: v2::Resources) -> Self {
        Self {
            cpus: resources.cpus,
            gpus: Gpus(resources.gpu_thousandths),
            memory: resources.memory,
        }
    }
}

impl From<Command> for v2::Command {
    fn from(command: Command) -> Self {
        match command {
            Command::Shell(line) => Self::Shell(line),
            Command::Words(words) => Self::Words(words),
        }
    }
}

impl From<v2::Command> for Command {
    fn from(command: v2::Command) -> Self {
        match command {
            v2::Command::Shell(line) => Self::Shell(line),
            v2::Command::Words(words) => Self::Words(words),
        }
    }
}

impl From<Dimension> for v2::Dimension {
    fn from(dimension: Dimension) -> Self {
        match dimension {
            Dimension::Numbers {
                name,
                first,
                step,
                count,
                width,
            } => Self::Numbers {
                name,
                first,
                step,
                count,
                width,
            },
            Dimension::Rows { names, cells } => Self::Rows { names, cells },
        }
    }
}

impl From<v2::Dimension> for Dimension {
    fn from(dimension: v2::Dimension) -> Self {
        match dimension {
            v2::Dimension::Numbers {
                name,
                first,
                step,
                count,
                width,
            } => Self::Numbers {
                name,
                first,
                step,
                count,
                width,
            },
            v2::Dimension::Rows { names, cells } => Self::Rows { names, cells },
        }
    }
}

impl From<Group> for v2::Group {
    fn from(group: Group) -> Self {
        let Group {
            name,
            line_number,
            spec,
            lines,
            after,
        } = group;
        let dependency = |(wait, input)| match wait {
            Wait::Success => v2::Dependency::Success(input),
            Wait::End => v2::Dependency::End(input),
            Wait::Each => v2::Dependency::Each(input),
        };
        Self {
            name,
            line_number,
            spec,
            lines,
            after: after.into_iter().map(dependency).collect(),
        }
    }
}

impl From<v2::Group> for Group {
    fn from(group: v2::Group) -> Self {
        let dependency = |dependency| match dependency {
            v2::Dependency::Success(input) => (Wait::Success, input),
            v2::Dependency::End(input) => (Wait::End, input),
            v2::Dependency::Each(input) => (Wait::Each, input),
        };
        Self {
            name: group.name,
            line_number: group.line_number,
            spec: group.spec,
            lines: group.lines,
            after: group.after.into_iter().map(dependency).collect(),
        }
    }
}

impl From<IdRun> for v2::IdRun {
    fn from(
        IdRun {
            position,
            id,
            length,
        }: IdRun,
    ) -> Self {
        Self {
            position: position.0,
            id: id.0,
            length,
        }
    }
}

impl From<v2::IdRun> for IdRun {
    fn from(run: v2::IdRun) -> Self {
        Self {
            position: Position(run.position),
            id: TaskId(run.id),
            length: run.length,
        }
    }
}
