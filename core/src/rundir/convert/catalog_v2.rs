//! Submissions to and from format 2.

use std::sync::Arc;

use super::each;
use crate::format::v2::catalog as v2;
use crate::ids::{Position, TaskId};
use crate::ranks::{AllOf, Shape};
use crate::task::{Affinity, Command, Gpus, Profile, Resources};
use crate::workload::cells::Cells;
use crate::workload::disbatch::DisBatch;
use crate::workload::group::{Group, Spec, Submission, Wait};
use crate::workload::id_map::IdRun;
use crate::workload::prelude::Prelude;
use crate::workload::sharing::TableNumbers;
use crate::workload::sweep::{Dimension, Sweep};
use crate::workload::template::Template;
use crate::workload::weave::{Strand, Weave};

impl From<Submission> for v2::Submission {
    fn from(submission: Submission) -> Self {
        let Submission {
            source,
            prelude,
            specs,
            groups,
            ids,
            weaves,
            request,
        } = submission;
        let mut tables = TableNumbers::default();
        let specs = specs
            .into_iter()
            .map(|spec| v2::Spec::of(spec, &mut tables));
        Self {
            source,
            steps: each(prelude.steps().to_vec()),
            specs: specs.collect(),
            tables: each(tables.tables),
            groups: each(groups),
            ids: each(ids),
            weaves: each(weaves),
            request: request.map(Into::into),
        }
    }
}

impl From<v2::Submission> for Submission {
    fn from(submission: v2::Submission) -> Self {
        let tables: Vec<Cells> = each(submission.tables);
        let specs = submission.specs.into_iter();
        Self {
            source: submission.source,
            prelude: Arc::new(Prelude::from(each(submission.steps))),
            specs: specs.map(|spec| Spec::from_v2(spec, &tables)).collect(),
            groups: each(submission.groups),
            ids: each(submission.ids),
            weaves: each(submission.weaves),
            request: submission.request.map(Into::into),
        }
    }
}

impl v2::Spec {
    fn of(spec: Spec, tables: &mut TableNumbers) -> Self {
        let Spec {
            profile,
            varying,
            sweep,
            variables,
            template,
            retries,
            time_request,
            pools,
            disbatch,
        } = spec;
        let Profile {
            need,
            shape,
            mpi,
            affinity,
            priority,
            time_limit,
            max_output,
            setup,
            cwd,
            scratch,
            warning,
            again_on_exit,
            // Only the profile of a single task has these.
            files: _,
            part: _,
            setup_dir,
            node_setup,
            node_teardown,
            job,
            worker,
            environment,
        } = Arc::unwrap_or_clone(profile);
        let variable = |(name, value)| v2::Variable { name, value };
        let dimension = |dimension| v2::Dimension::of(dimension, tables);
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
            environment: environment.map(|entries| entries.iter().cloned().collect()),
            sweep: sweep.0.into_iter().map(dimension).collect(),
            variables: variables.into_iter().map(variable).collect(),
            template: template.map(|template| template.command().clone().into()),
            retries,
            pools: pools.into_iter().map(share).collect(),
            warning: warning.map(Into::into),
            again_on_exit,
            setup_dir,
            node_setup: each(node_setup),
            node_teardown,
            varying: varying.into(),
            first_disbatch_id: disbatch.map(|it| it.first_id),
            ranks: shape.ranks,
            nodes: shape.nodes,
            takes_all: shape.takes_all.map(|all| match all {
                AllOf::Cpus => v2::AllOf::Cpus,
                AllOf::CpusAndGpus => v2::AllOf::CpusAndGpus,
            }),
            mpi,
            job: job.map(|job| Arc::unwrap_or_clone(job).into()),
            worker: worker.map(|words| words.to_vec()),
        }
    }
}

impl Spec {
    fn from_v2(spec: v2::Spec, tables: &[Cells]) -> Self {
        let profile = Profile {
            need: spec.need.into(),
            shape: Shape {
                ranks: spec.ranks,
                nodes: spec.nodes,
                takes_all: spec.takes_all.map(|all| match all {
                    v2::AllOf::Cpus => AllOf::Cpus,
                    v2::AllOf::CpusAndGpus => AllOf::CpusAndGpus,
                }),
            },
            mpi: spec.mpi,
            job: spec.job.map(|job| Arc::new(job.into())),
            worker: spec.worker.map(Into::into),
            part: None,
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
            warning: spec.warning.map(Into::into),
            again_on_exit: spec.again_on_exit,
            files: [None, None],
            setup_dir: spec.setup_dir,
            node_setup: each(spec.node_setup),
            node_teardown: spec.node_teardown,
            environment: spec.environment.map(Into::into),
        };
        let variable = |v2::Variable { name, value }| (name, value);
        let dimension = |dimension| Dimension::from_v2(dimension, tables);
        let share = |v2::PoolShare { pool, amount }| (pool, amount);
        Self {
            profile: Arc::new(profile),
            varying: spec.varying.into(),
            disbatch: spec.first_disbatch_id.map(|first_id| DisBatch { first_id }),
            sweep: Sweep(spec.sweep.into_iter().map(dimension).collect()),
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

impl v2::Dimension {
    fn of(dimension: Dimension, tables: &mut TableNumbers) -> Self {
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
            Dimension::Rows { names, cells } => Self::Table {
                names,
                table: tables.of(cells),
            },
        }
    }
}

impl Dimension {
    /// A table that is missing has no rows, so that its submission is found to be inconsistent.
    fn from_v2(dimension: v2::Dimension, tables: &[Cells]) -> Self {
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
            v2::Dimension::Rows { names, cells } => Self::Rows {
                names,
                cells: cells.into_iter().collect(),
            },
            v2::Dimension::Table { names, table } => Self::Rows {
                names,
                cells: tables.get(table as usize).cloned().unwrap_or_default(),
            },
        }
    }
}

impl From<Cells> for v2::Table {
    fn from(cells: Cells) -> Self {
        Self {
            cells: cells.joined().to_owned(),
            lengths: cells.lengths(),
        }
    }
}

impl From<v2::Table> for Cells {
    /// A table whose parts do not fit counts as missing.
    fn from(table: v2::Table) -> Self {
        Self::cut(table.cells, table.lengths).unwrap_or_default()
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
            after_tasks,
        } = group;
        let dependency = |(wait, input)| match wait {
            Wait::Success => v2::Dependency::Success(input),
            Wait::End => v2::Dependency::End(input),
            Wait::Each => v2::Dependency::Each(input),
            Wait::Failure => v2::Dependency::Failure(input),
        };
        Self {
            name,
            line_number,
            spec,
            lines,
            after: after.into_iter().map(dependency).collect(),
            after_tasks: each(after_tasks),
        }
    }
}

impl From<v2::Group> for Group {
    fn from(group: v2::Group) -> Self {
        let dependency = |dependency| match dependency {
            v2::Dependency::Success(input) => (Wait::Success, input),
            v2::Dependency::End(input) => (Wait::End, input),
            v2::Dependency::Each(input) => (Wait::Each, input),
            v2::Dependency::Failure(input) => (Wait::Failure, input),
        };
        Self {
            name: group.name,
            line_number: group.line_number,
            spec: group.spec,
            lines: group.lines,
            after: group.after.into_iter().map(dependency).collect(),
            after_tasks: each(group.after_tasks),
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

impl From<Weave> for v2::Weave {
    fn from(weave: Weave) -> Self {
        let strand = |Strand { id, length, step }| v2::Strand {
            id: id.0,
            length,
            step,
        };
        Self {
            position: weave.position.0,
            repeats: weave.repeats,
            strands: weave.strands.into_iter().map(strand).collect(),
        }
    }
}

impl From<v2::Weave> for Weave {
    fn from(weave: v2::Weave) -> Self {
        let strand = |v2::Strand { id, length, step }| Strand {
            id: TaskId(id),
            length,
            step,
        };
        Self {
            position: Position(weave.position),
            repeats: weave.repeats,
            strands: weave.strands.into_iter().map(strand).collect(),
        }
    }
}
