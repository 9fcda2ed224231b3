//! Lines to and from format 1, and submissions from it.

use std::sync::Arc;

use super::each;
use crate::format::v1::catalog as v1;
use crate::ids::{Position, TaskId};
use crate::task::{Affinity, Command, Gpus, Profile, Resources};
use crate::workload::group::{Group, Line, Spec, Submission, Wait};
use crate::workload::id_map::IdRun;
use crate::workload::sweep::{Dimension, Sweep};
use crate::workload::template::Template;
use crate::workload::varying::Varying;

impl From<Line> for v1::Line {
    fn from(Line { number, command }: Line) -> Self {
        let command = match command {
            Command::Shell(line) => v1::Command::Shell(line),
            Command::Words(words) => v1::Command::Words(words),
        };
        Self { number, command }
    }
}

impl From<v1::Line> for Line {
    fn from(line: v1::Line) -> Self {
        Self {
            number: line.number,
            command: line.command.into(),
        }
    }
}

impl From<v1::Command> for Command {
    fn from(command: v1::Command) -> Self {
        match command {
            v1::Command::Shell(line) => Self::Shell(line),
            v1::Command::Words(words) => Self::Words(words),
        }
    }
}

impl From<v1::Submission> for Submission {
    fn from(submission: v1::Submission) -> Self {
        Self {
            source: submission.source,
            prelude: Arc::default(),
            specs: each(submission.specs),
            groups: each(submission.groups),
            ids: each(submission.ids),
            weaves: Vec::new(),
            request: None,
        }
    }
}

impl From<v1::Spec> for Spec {
    fn from(spec: v1::Spec) -> Self {
        Self {
            profile: Arc::new(spec.profile.into()),
            varying: Varying::default(),
            disbatch: None,
            sweep: Sweep(each(spec.sweep)),
            variables: spec.variables,
            template: spec
                .template
                .map(|command| Template::stored(command.into())),
            retries: spec.retries,
            time_request: spec.time_request,
            pools: spec.pools,
        }
    }
}

impl From<v1::Profile> for Profile {
    fn from(profile: v1::Profile) -> Self {
        Self {
            need: profile.need.into(),
            affinity: match profile.affinity {
                v1::Affinity::Near => Affinity::Near,
                v1::Affinity::Strict => Affinity::Strict,
                v1::Affinity::None => Affinity::None,
            },
            priority: profile.priority,
            time_limit: profile.time_limit,
            max_output: profile.max_output,
            setup: profile.setup,
            cwd: profile.cwd,
            scratch: profile.scratch,
            environment: profile.environment.map(Into::into),
            ..Self::default()
        }
    }
}

impl From<v1::Resources> for Resources {
    fn from(resources: v1::Resources) -> Self {
        Self {
            cpus: resources.cpus,
            gpus: Gpus(resources.gpu_thousandths),
            memory: resources.memory,
        }
    }
}

impl From<v1::Dimension> for Dimension {
    fn from(dimension: v1::Dimension) -> Self {
        match dimension {
            v1::Dimension::Numbers {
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
            v1::Dimension::Rows { names, cells } => Self::Rows {
                names,
                cells: cells.into_iter().collect(),
            },
        }
    }
}

impl From<v1::Group> for Group {
    fn from(group: v1::Group) -> Self {
        let after = group.after.into_iter();
        Self {
            name: group.name,
            line_number: group.line_number,
            spec: group.spec,
            lines: group.lines,
            after: after.map(|(wait, name)| (wait.into(), name)).collect(),
            after_tasks: Vec::new(),
        }
    }
}

impl From<v1::Wait> for Wait {
    fn from(wait: v1::Wait) -> Self {
        match wait {
            v1::Wait::Success => Self::Success,
            v1::Wait::End => Self::End,
            v1::Wait::Each => Self::Each,
        }
    }
}

impl From<v1::IdRun> for IdRun {
    fn from(run: v1::IdRun) -> Self {
        Self {
            position: Position(run.position),
            id: TaskId(run.id),
            length: run.length,
        }
    }
}
