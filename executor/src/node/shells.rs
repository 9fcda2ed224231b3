//! The shells that this node has prepared for its tasks.
//!
//! The first slot that needs a shell prepares it, and the others that need it wait. A failure is kept
//! like a success, so a setup runs once whichever way it ends.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use bstr::BString;
use hqt_core::protocol::messages::ToCoordinator;
use hqt_core::shell::mentions;
use hqt_core::task::{Command, NodeStep, Profile, SetupLine, StepKey, Task, ValueKey};
use parking_lot::{Condvar, Mutex};

use super::batch_scripts::BatchScripts;
use super::recipe::{Item, Recipe, ShellKey, Stretch};
use super::values::{Answer, Values};
use crate::clock;
use crate::process::setup::{SetupError, SetupFailure, SetupRun};
use crate::process::start::{StartingThread, TaskStarter};
use crate::process::start_error::StartError;
use crate::shell::environment::{Environment, NodeFacts};
use crate::shell::snapshot::Snapshot;
use crate::shell::task_shell::{Prepared, Startup, TaskShell};

/// How many shells are kept: of those that are quick to make again, and of the others.
const MAX_CHEAP: usize = 32;
const MAX_COSTLY: usize = 256;
/// A module system that hangs must not hold a node's tasks for ever. `--node-setup` has no limit.
const STEP_TIME_LIMIT: Duration = Duration::from_secs(600);
/// With one of these as its own, a task cannot share the shell of the others.
const STARTUP_VARIABLES: [&str; 4] = ["BASH_ENV", "BASHOPTS", "SHELLOPTS", "POSIXLY_CORRECT"];
const INHERITED: ShellKey = ShellKey(0);

pub struct Shells {
    pub node: NodeFacts,
    /// For the tasks that bring no environment of their own.
    inherited: Arc<Base>,
    cache: Mutex<Cache>,
    has_new_shell: Condvar,
    pub values: Values,
    pub scripts: BatchScripts,
}

/// An environment as a task brings it.
struct Base {
    key: ShellKey,
    shell: Arc<TaskShell>,
    startup: Startup,
}

#[derive(Default)]
struct Cache {
    steps: HashMap<StepKey, NodeStep>,
    shells: HashMap<ShellKey, Cached>,
    /// The last of the other environments.
    other_base: Option<Arc<Base>>,
    uses: u64,
    teardowns: Vec<Teardown>,
}

struct Cached {
    /// `None` while a slot is preparing it.
    outcome: Option<Result<Arc<Prepared>, SetupFailure>>,
    is_costly: bool,
    last_use: u64,
}

/// A `--node-teardown`, with the shell of the first task that had it.
pub struct Teardown {
    pub command: BString,
    pub shell: Arc<TaskShell>,
    pub directory: BString,
}

/// The slot on whose behalf a shell is prepared.
pub struct Preparer<'a> {
    pub starter: &'a TaskStarter,
    pub thread: &'a mut StartingThread,
    pub send: &'a dyn Fn(ToCoordinator),
    pub is_called_off: &'a dyn Fn() -> bool,
}

/// Where a stretch begins.
struct Beginning<'a> {
    base: &'a Base,
    /// `None` for the very first bash.
    prepared: Option<&'a Prepared>,
    setup_dir: &'a [u8],
}

impl Base {
    fn new(key: ShellKey, environment: Environment) -> Arc<Self> {
        Arc::new(Self {
            key,
            startup: Startup::of(&environment),
            shell: Arc::new(TaskShell::new(environment)),
        })
    }
}

impl Shells {
    /// The environment of a rank whose proxy has these `entries`.
    pub fn rank_environment(&self, entries: &[BString]) -> Environment {
        self.inherited.shell.environment.of_rank(entries)
    }

    pub fn new(node: NodeFacts) -> Self {
        let entries = std::env::vars_os()
            .map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat());
        Self {
            inherited: Base::new(INHERITED, Environment::new(entries, &node)),
            node,
            cache: Mutex::default(),
            has_new_shell: Condvar::new(),
            values: Values::default(),
            scripts: BatchScripts::default(),
        }
    }

    pub fn learn(&self, steps: Vec<NodeStep>) {
        let keyed = steps.into_iter().map(|step| (step.key, step));
        self.cache.lock().steps.extend(keyed);
    }

    /// In the order in which they are to run: the last first.
    pub fn take_teardowns(&self) -> Vec<Teardown> {
        let teardowns = std::mem::take(&mut self.cache.lock().teardowns);
        teardowns.into_iter().rev().collect()
    }

    /// The shell that `task` starts from. This may take as long as the node's setup does.
    pub fn for_task(
        &self,
        task: &Task,
        profile: &Profile,
        preparer: &mut Preparer<'_>,
    ) -> Result<Arc<TaskShell>, SetupError> {
        let base = self.base_of(task, profile);
        let modules = match &base.startup {
            Startup::Modules(file) => Some(file),
            Startup::Nothing | Startup::Other(_) => None,
        };
        let recipe = Recipe::new(base.key, modules, task, profile);
        let reads_modules = modules.is_some() && matches!(task.command, Command::Shell(_));
        let mut shell = Arc::clone(&base.shell);
        if recipe.has_setup() || reads_modules {
            let setup_dir = profile.setup_dir.as_ref().unwrap_or(&profile.cwd);
            match self.prepare(recipe, &base, setup_dir, preparer) {
                Ok(prepared) => shell = Arc::clone(&prepared.shell),
                // Each task's bash can still read `$BASH_ENV` for itself.
                Err(SetupError::Failed(_)) if !recipe.has_setup() => {}
                Err(error) => return Err(error),
            }
        }
        if !profile.node_teardown.is_empty() {
            self.cache.lock().note_teardowns(profile, &shell);
        }
        Ok(shell)
    }

    fn base_of(&self, task: &Task, profile: &Profile) -> Arc<Base> {
        let variables = task.variables.iter();
        let own: Vec<_> = variables
            .filter(|(name, _)| STARTUP_VARIABLES.contains(&name.as_str()))
            .collect();
        if profile.environment.is_none() && own.is_empty() {
            return Arc::clone(&self.inherited);
        }
        let key = ShellKey::of((&profile.environment, &own));
        // The lock is kept, so that slots that ask at once get one shell. A worker serves no other.
        let mut cache = self.cache.lock();
        if let Some(base) = cache.other_base.as_ref().filter(|it| it.key == key) {
            return Arc::clone(base);
        }

        let mut environment = match &profile.environment {
            Some(entries) => Environment::new(entries.iter(), &self.node),
            None => self.inherited.shell.environment.clone(),
        };
        for (name, value) in own {
            environment = environment.with(name, value);
        }
        let base = Base::new(key, environment);
        cache.other_base = Some(Arc::clone(&base));
        base
    }

    fn prepare(
        &self,
        recipe: Recipe<'_>,
        base: &Base,
        setup_dir: &[u8],
        preparer: &mut Preparer<'_>,
    ) -> Result<Arc<Prepared>, SetupError> {
        let mut cache = self.cache.lock();
        loop {
            let (nearest, stretch) = recipe
                .next_stretch(&cache.steps, |key| cache.shells.contains_key(&key))
                .map_err(|_| {
                    SetupFailure::plain(
                        "its lines have not reached the node, which is a bug in hqt",
                    )
                })?;
            let prepared = nearest.and_then(|key| cache.use_shell(key)).transpose()?;
            let is_under_way = nearest.is_some() && prepared.is_none();
            let stretch = match (stretch, &prepared) {
                (None, Some(prepared)) => return Ok(Arc::clone(prepared)),
                _ if (preparer.is_called_off)() => return Err(StartError::Closed.into()),
                (Some(stretch), _) if !is_under_way => stretch,
                _ => {
                    self.has_new_shell.wait_for(&mut cache, clock::TICK);
                    continue;
                }
            };

            cache.begin(&stretch);
            let beginning = Beginning {
                base,
                prepared: prepared.as_deref(),
                setup_dir,
            };
            let outcome = parking_lot::MutexGuard::unlocked(&mut cache, || {
                self.run(&stretch, &beginning, preparer)
            });
            self.has_new_shell.notify_all();
            cache.finish(stretch.key, outcome)?;
        }
    }

    fn run(
        &self,
        stretch: &Stretch,
        from: &Beginning<'_>,
        preparer: &mut Preparer<'_>,
    ) -> Result<Prepared, SetupError> {
        let Some(prepared) = from.prepared else {
            return first_shell(from.base, preparer);
        };
        let is_modules = matches!(stretch.items[..], [Item::Modules(_)]);
        let mut lines: Vec<SetupLine> = stretch.items.iter().filter_map(Item::line).collect();
        let mut run = SetupRun {
            shell: &prepared.shell,
            directory: match &prepared.shell.directory {
                Some(directory) => directory,
                None if is_modules => b"/",
                None => from.setup_dir,
            },
            lines: &[],
            time_limit: Some(STEP_TIME_LIMIT),
        };
        match &stretch.items[..] {
            [Item::NodeSetup(_)] => run.time_limit = None,
            [
                Item::Step(NodeStep {
                    value: Some(key),
                    setup,
                    ..
                }),
            ] => {
                // A copy of a project must not be given the original's `$(git rev-parse ...)`, nor
                // `PATH=$(...):$PATH` the modules of another day.
                let names = mentions::variables(&setup.text).into_iter();
                let inputs: Vec<_> = names.map(|it| prepared.snapshot.value_of(it)).collect();
                let key = ValueKey::of(&(key, from.setup_dir, inputs));
                let own_run = SetupRun {
                    lines: &lines,
                    ..run
                };
                let text = self.value_of(key, &own_run, &prepared.snapshot, preparer)?;
                lines = vec![SetupLine {
                    text,
                    ..setup.clone()
                }];
            }
            _ => {}
        }
        run.lines = &lines;
        let snapshot = match prepared
            .snapshot
            .after_plain_assignments(&lines, run.directory)
        {
            Some(snapshot) => snapshot,
            None => preparer.perform(&run)?,
        };
        // A `cd` in a `--node-setup` is for that alone.
        let directory = match stretch.items[..] {
            [Item::Modules(_) | Item::NodeSetup(_)] => prepared.shell.directory.clone(),
            _ => Some(snapshot.directory.clone()),
        };
        Ok(prepared.then(snapshot, directory))
    }

    /// Bash that sets what `run` has set on the first node that came to it, which may be this one.
    fn value_of(
        &self,
        key: ValueKey,
        run: &SetupRun<'_>,
        before: &Snapshot,
        preparer: &mut Preparer<'_>,
    ) -> Result<BString, SetupError> {
        loop {
            match self.values.ask(key, preparer.send, preparer.is_called_off) {
                Some(Answer::Stored(script)) => return Ok(script),
                Some(Answer::WorkOut) => {}
                None => return Err(StartError::Closed.into()),
            }
            let after = preparer.perform(run);
            let script = after
                .as_ref()
                .ok()
                .map(|it| it.replay_from(before, run.directory));
            self.values.worked_out(key, script, preparer.send);
            after?;
        }
    }
}

/// Shows what bash is like before any setup. A module system's script counts as setup.
fn first_shell(base: &Base, preparer: &mut Preparer<'_>) -> Result<Prepared, SetupError> {
    let environment = match base.startup {
        Startup::Modules(_) => base.shell.environment.without("BASH_ENV"),
        Startup::Nothing | Startup::Other(_) => base.shell.environment.clone(),
    };
    let snapshot = preparer.perform(&SetupRun {
        shell: &TaskShell::new(environment.clone()),
        directory: b"/",
        lines: &[],
        time_limit: Some(STEP_TIME_LIMIT),
    })?;
    Ok(Prepared::first(snapshot, environment, base.startup.clone()))
}

impl Preparer<'_> {
    fn perform(&mut self, run: &SetupRun<'_>) -> Result<Snapshot, SetupError> {
        run.perform(self.starter, self.thread, self.is_called_off)
    }
}

impl Cache {
    /// `None` while it is being prepared.
    fn use_shell(&mut self, key: ShellKey) -> Option<Result<Arc<Prepared>, SetupFailure>> {
        self.uses += 1;
        let cached = self.shells.get_mut(&key)?;
        cached.last_use = self.uses;
        cached.outcome.clone()
    }

    /// Claims the shell that `stretch` leaves, in place of the one that has been unused for longest.
    fn begin(&mut self, stretch: &Stretch) {
        let is_costly = stretch.items.last().is_some_and(Item::is_costly);
        let most = if is_costly { MAX_COSTLY } else { MAX_CHEAP };
        let alike = self
            .shells
            .iter()
            .filter(|(_, it)| it.is_costly == is_costly && it.outcome.is_some());
        if alike.clone().count() >= most
            && let Some((&oldest, _)) = alike.min_by_key(|(_, it)| it.last_use)
        {
            self.shells.remove(&oldest);
        }
        let cached = Cached {
            outcome: None,
            is_costly,
            last_use: self.uses,
        };
        self.shells.insert(stretch.key, cached);
    }

    /// A stretch that has not run to its end is left to the next slot that needs it.
    fn finish(
        &mut self,
        key: ShellKey,
        outcome: Result<Prepared, SetupError>,
    ) -> Result<(), StartError> {
        let outcome = match outcome {
            Ok(prepared) => Ok(Arc::new(prepared)),
            Err(SetupError::Failed(failure)) => Err(failure),
            Err(SetupError::NotRun(error)) => {
                self.shells.remove(&key);
                return Err(error);
            }
        };
        if let Some(cached) = self.shells.get_mut(&key) {
            cached.outcome = Some(outcome);
        }
        Ok(())
    }

    fn note_teardowns(&mut self, profile: &Profile, shell: &Arc<TaskShell>) {
        for command in &profile.node_teardown {
            if self.teardowns.iter().all(|it| it.command != *command) {
                let directory = shell.directory.as_ref().or(profile.setup_dir.as_ref());
                self.teardowns.push(Teardown {
                    command: command.clone(),
                    shell: Arc::clone(shell),
                    directory: directory.unwrap_or(&profile.cwd).clone(),
                });
            }
        }
    }
}
