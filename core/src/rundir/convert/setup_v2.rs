//! Steps, setups and warnings to and from format 2.

use crate::format::v2::setup as v2;
use crate::task::{SetupLine, Warning};
use crate::workload::prelude::{Scope, Step};

impl From<SetupLine> for v2::SetupLine {
    fn from(setup: SetupLine) -> Self {
        Self {
            line: setup.line,
            text: setup.text,
            guarded: setup.is_guarded,
        }
    }
}

impl From<v2::SetupLine> for SetupLine {
    fn from(setup: v2::SetupLine) -> Self {
        Self {
            line: setup.line,
            text: setup.text,
            is_guarded: setup.guarded,
        }
    }
}

impl From<Step> for v2::Step {
    fn from(step: Step) -> Self {
        Self {
            setup: step.setup.into(),
            defines: step.defines,
            activates: step.activates,
            scope: match step.scope {
                Scope::Run => v2::Scope::Run {},
                Scope::Node => v2::Scope::Node {},
                Scope::Task { after, needs } => v2::Scope::Task { after, needs },
            },
        }
    }
}

impl From<v2::Step> for Step {
    fn from(step: v2::Step) -> Self {
        Self {
            setup: step.setup.into(),
            defines: step.defines,
            activates: step.activates,
            scope: match step.scope {
                v2::Scope::Run {} => Scope::Run,
                v2::Scope::Node {} => Scope::Node,
                v2::Scope::Task { after, needs } => Scope::Task { after, needs },
            },
        }
    }
}

impl From<Warning> for v2::Warning {
    fn from(Warning { signal, before }: Warning) -> Self {
        Self { signal, before }
    }
}

impl From<v2::Warning> for Warning {
    fn from(v2::Warning { signal, before }: v2::Warning) -> Self {
        Self { signal, before }
    }
}
