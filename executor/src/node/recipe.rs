//! Pure: no clock, file, variable, thread, socket or process.
//!
//! What a node has to run to prepare a task's shell, and where it may begin.
//!
//! A shell is named by a [`Recipe`]: its environment, the file's steps down to some line, and the
//! `--node-setup`s among them. Taking off the last [`Item`] gives the recipe of an earlier shell. So
//! a node goes back to the nearest shell that it has, and runs only what follows.

use std::collections::HashMap;
use std::hash::BuildHasher;

use bstr::BString;
use hqt_core::shell::quoted;
use hqt_core::task::{NodeStep, Profile, SetupLine, StepKey, Task};
use xxhash_rust::xxh3::Xxh3DefaultBuilder;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ShellKey(pub u64);

#[derive(Clone, Copy, Hash)]
pub struct Recipe<'a> {
    environment: ShellKey,
    /// The `$BASH_ENV` of a module system, which comes first.
    modules: Option<&'a BString>,
    directory: Option<&'a BString>,
    step: Option<StepKey>,
    setups: &'a [SetupLine],
}

/// The last thing that is done for a recipe.
#[derive(Clone, Debug)]
pub enum Item {
    /// Nothing: bash starts.
    Start,
    Modules(BString),
    Step(NodeStep),
    NodeSetup(SetupLine),
}

/// The coordinator has not sent a step that a task names.
#[derive(Debug)]
pub struct UnknownStep;

/// Items that one bash runs.
pub struct Stretch {
    pub items: Vec<Item>,
    /// The shell that it leaves.
    pub key: ShellKey,
}

impl ShellKey {
    pub fn of(value: impl std::hash::Hash) -> Self {
        Self(Xxh3DefaultBuilder.hash_one(value))
    }
}

impl Item {
    pub fn line(&self) -> Option<SetupLine> {
        match self {
            Self::Start => None,
            Self::Modules(file) => Some(SetupLine {
                line: 0,
                text: [
                    b"export BASH_ENV=",
                    quoted(file).as_slice(),
                    b"; . \"$BASH_ENV\"",
                ]
                .concat()
                .into(),
                is_guarded: true,
            }),
            Self::Step(step) => Some(step.setup.clone()),
            Self::NodeSetup(setup) => Some(setup.clone()),
        }
    }

    /// Whether it should not be run twice, so that the shell after it is kept.
    pub fn is_costly(&self) -> bool {
        match self {
            Self::Step(step) => step.activates || step.value.is_some(),
            Self::Start | Self::Modules(_) | Self::NodeSetup(_) => true,
        }
    }

    /// Whether it needs a bash of its own.
    fn stands_alone(&self) -> bool {
        match self {
            Self::Step(step) => step.value.is_some(),
            Self::Start | Self::Modules(_) | Self::NodeSetup(_) => true,
        }
    }
}

impl<'a> Recipe<'a> {
    pub fn new(
        environment: ShellKey,
        modules: Option<&'a BString>,
        task: &Task,
        profile: &'a Profile,
    ) -> Self {
        let recipe = Self {
            environment,
            modules,
            directory: profile.setup_dir.as_ref(),
            step: task.node_step,
            setups: &profile.node_setup,
        };
        recipe.tidied()
    }

    /// Without a step or a setup the folder does not matter, so tasks in any folder share the shell.
    fn tidied(mut self) -> Self {
        if !self.has_setup() {
            self.directory = None;
        }
        self
    }

    pub fn has_setup(&self) -> bool {
        self.step.is_some() || !self.setups.is_empty()
    }

    pub fn key(&self) -> ShellKey {
        ShellKey::of(self)
    }

    /// The last item, and the recipe without it.
    fn split_last(
        self,
        steps: &HashMap<StepKey, NodeStep>,
    ) -> Result<(Item, Option<Self>), UnknownStep> {
        let step = self
            .step
            .map(|key| steps.get(&key).ok_or(UnknownStep))
            .transpose()?;
        let mut earlier = self;
        let item = if let Some((setup, others)) = self.setups.split_last()
            && step.is_none_or(|step| step.setup.line < setup.line)
        {
            earlier.setups = others;
            Item::NodeSetup(setup.clone())
        } else if let Some(step) = step {
            earlier.step = step.previous;
            Item::Step(step.clone())
        } else if let Some(file) = earlier.modules.take() {
            Item::Modules(file.clone())
        } else {
            return Ok((Item::Start, None));
        };
        Ok((item, Some(earlier.tidied())))
    }

    /// The nearest shell that `is_known`, and the first stretch of what is left after that. There is
    /// no stretch if this recipe's own shell is known.
    pub fn next_stretch(
        self,
        steps: &HashMap<StepKey, NodeStep>,
        is_known: impl Fn(ShellKey) -> bool,
    ) -> Result<(Option<ShellKey>, Option<Stretch>), UnknownStep> {
        let mut left = Vec::new();
        let mut recipe = Some(self);
        while let Some(current) = recipe.filter(|it| !is_known(it.key())) {
            let (item, earlier) = current.split_last(steps)?;
            left.push((item, current.key()));
            recipe = earlier;
        }

        let mut stretch: Option<Stretch> = None;
        while let Some((item, key)) =
            left.pop_if(|(next, _)| stretch.is_none() || !next.stands_alone())
        {
            let is_last = item.is_costly();
            let mut items = stretch.map(|it| it.items).unwrap_or_default();
            items.push(item);
            stretch = Some(Stretch { items, key });
            if is_last {
                break;
            }
        }
        Ok((recipe.map(|it| it.key()), stretch))
    }
}
