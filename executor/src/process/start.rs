//! Starts one task: finds its program, binds the calling thread and creates the process.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use bstr::{BString, ByteSlice};
use hqt_core::paths::path;
use hqt_core::task::{Affinity, Command, Place, Profile, Task};
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use super::command::{Shell, bash_arguments};
use super::environment::{Environment, search_path};
use super::scratch::Scratch;
use crate::sys::binding::{self, MemoryPolicy};
use crate::sys::inheritance::{self, OpenFilesLimit};
use crate::sys::spawn::{Child, ExitWatch, Request, SpawnError, Spawner};
use crate::topology::layout::is_partition;

pub use super::environment::{NodeFacts, SET_ASIDE};

/// Where programs are looked for when there is no `PATH`.
const DEFAULT_PATH: &[u8] = b"/usr/local/bin:/usr/bin:/bin";

/// What all starts on a node share.
pub struct TaskStarter {
    node: NodeFacts,
    binding: BindingRules,
    /// For the tasks that bring no environment of their own.
    inherited: TaskEnvironment,
    bash: PathBuf,
    null: File,
    users_open_files: OpenFilesLimit,
    exit_watch: ExitWatch,
    is_closed: AtomicBool,
}

/// How tasks are bound on this node.
pub struct BindingRules {
    /// Where a task that is not pinned may run.
    pub all_cpus: Vec<u32>,
    pub pins_tasks: bool,
    pub has_numa: bool,
}

/// An environment, and what bash would make of it.
struct TaskEnvironment {
    variables: Environment,
    shell: Shell,
}

/// What a thread keeps from one start to the next.
#[derive(Default)]
pub struct StartingThread {
    spawner: Spawner,
    /// What the thread is bound to. The next task mostly gets the same, at no cost.
    cpus: Vec<u32>,
    memory: Option<MemoryPolicy>,
}

pub struct Process {
    pub child: Child,
    /// Its stdout and its stderr.
    pub pipes: [PipeReader; 2],
    pub(super) scratch: Option<Scratch>,
}

/// Why a task did not start.
#[derive(Debug)]
pub enum StartError {
    /// The task cannot run.
    Failed(StartFailure),
    /// The node is short of processes, descriptors or memory. The task can wait.
    Shortage(Errno),
    /// [`TaskStarter::close`] has been called.
    Closed,
}

#[derive(Debug, thiserror::Error)]
#[error("{subject}: {}", .cause.desc())]
pub struct StartFailure {
    subject: String,
    cause: Errno,
}

impl StartError {
    fn failed(subject: impl ToString, cause: Errno) -> Self {
        let subject = subject.to_string();
        Self::Failed(StartFailure { subject, cause })
    }

    /// For the steps that need nothing of the task's, but only resources of the node.
    fn shortage_or_failed(subject: &str, cause: Errno) -> Self {
        match cause {
            Errno::EAGAIN | Errno::ENOMEM | Errno::EMFILE | Errno::ENFILE => Self::Shortage(cause),
            _ => Self::failed(subject, cause),
        }
    }
}

pub fn errno_of(error: &io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EINVAL, Errno::from_raw)
}

impl TaskEnvironment {
    fn new(entries: impl IntoIterator<Item = Vec<u8>>, node: &NodeFacts) -> Self {
        let variables = Environment::new(entries, node);
        let shell = Shell::new(variables.names());
        Self { variables, shell }
    }
}

/// A program to execute, and all of its arguments.
struct Invocation<'a> {
    program: PathBuf,
    arguments: Vec<&'a [u8]>,
}

impl TaskStarter {
    /// Raises this process's own limit on open files; tasks keep the user's.
    pub fn new(node: NodeFacts, binding: BindingRules, exit_watch: ExitWatch) -> io::Result<Self> {
        let entries = std::env::vars_os()
            .map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat());
        let search = std::env::var_os("PATH").map_or(DEFAULT_PATH.to_vec(), OsStringExt::into_vec);
        let bash = find_program(b"bash", &search, Path::new(""))
            .and_then(|bash| std::path::absolute(bash).ok())
            .unwrap_or_else(|| "/bin/bash".into());
        Ok(Self {
            users_open_files: inheritance::raise_open_files()?,
            inherited: TaskEnvironment::new(entries, &node),
            null: File::open("/dev/null")?,
            is_closed: AtomicBool::new(false),
            node,
            binding,
            bash,
            exit_watch,
        })
    }

    pub fn exit_watch(&self) -> ExitWatch {
        self.exit_watch
    }

    pub fn open_files_limit(&self) -> u64 {
        self.users_open_files.hard
    }

    /// No process that is created from now on executes its program, even if its start has begun.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
    }

    pub fn start(
        &self,
        thread: &mut StartingThread,
        task: &Task,
        profile: &Profile,
        place: &Place,
    ) -> Result<Process, StartError> {
        if place.gpus.len() > 1 && place.gpus.iter().any(|id| is_partition(id)) {
            let subject = "several MIG partitions for one task, of which CUDA would use only one";
            return Err(StartError::failed(subject, Errno::EOPNOTSUPP));
        }
        self.bind(thread, profile.affinity, place)?;
        let scratch = profile.scratch.then(create_scratch).transpose()?;

        let own_environment = profile.environment.as_ref().map(|entries| {
            TaskEnvironment::new(entries.iter().map(|entry| entry.to_vec()), &self.node)
        });
        let TaskEnvironment { variables, shell } =
            own_environment.as_ref().unwrap_or(&self.inherited);
        let scratch_path = scratch
            .as_ref()
            .map(|folder| folder.path().as_os_str().as_bytes());
        let task_entries = variables.task_entries(task, profile, place, scratch_path);
        let environment = variables.whole(task, &task_entries);

        let mut spawn = |invocation: &Invocation<'_>| {
            self.spawn(&mut thread.spawner, invocation, &environment, &profile.cwd)
        };
        let direct = without_bash(task, profile, shell, &environment);
        let process = match direct.as_ref().map(&mut spawn) {
            // Whatever went wrong, bash either knows better (a script without #!) or says it best.
            None | Some(Err(StartError::Failed(_))) => {
                let arguments = bash_arguments(&profile.setup, &task.command);
                spawn(&Invocation {
                    program: self.bash.clone(),
                    arguments: arguments.iter().map(|word| word.as_slice()).collect(),
                })?
            }
            Some(started) => started?,
        };
        Ok(Process { scratch, ..process })
    }

    /// Binds the calling thread, whose binding the child inherits.
    fn bind(
        &self,
        thread: &mut StartingThread,
        affinity: Affinity,
        place: &Place,
    ) -> Result<(), StartError> {
        let rules = &self.binding;
        let is_pinned = rules.pins_tasks && affinity != Affinity::None && !place.cpus.is_empty();
        let cpus = if is_pinned {
            &place.cpus
        } else {
            &rules.all_cpus
        };
        if thread.cpus != *cpus {
            binding::set_cpus(cpus).map_err(|error| {
                StartError::failed(format!("binding to CPUs {cpus:?}"), errno_of(&error))
            })?;
            thread.cpus.clone_from(cpus);
        }
        if !rules.has_numa {
            return Ok(());
        }

        let memory = match affinity {
            Affinity::Near if is_pinned => MemoryPolicy::Prefer(place.numa.clone()),
            Affinity::Strict if is_pinned => MemoryPolicy::Only(place.numa.clone()),
            _ => MemoryPolicy::Anywhere,
        };
        if thread.memory.as_ref() != Some(&memory) {
            // Containers often forbid the call, which matters only to tasks that insist on it.
            if let Err(error) = binding::set_memory_policy(&memory) {
                if affinity == Affinity::Strict {
                    let subject = "binding memory for --affinity=strict";
                    return Err(StartError::failed(subject, errno_of(&error)));
                }
                tracing::trace!(?memory, %error, "cannot set the memory policy");
            }
            thread.memory = Some(memory);
        }
        Ok(())
    }

    fn spawn(
        &self,
        spawner: &mut Spawner,
        invocation: &Invocation<'_>,
        environment: &[&CStr],
        directory: &BString,
    ) -> Result<Process, StartError> {
        let arguments = invocation
            .arguments
            .iter()
            .map(|argument| c_string(argument))
            .collect::<Result<Vec<_>, _>>()?;
        let (stdout, childs_stdout) = pipe()?;
        let (stderr, childs_stderr) = pipe()?;
        let request = Request {
            program: &c_string(invocation.program.as_os_str().as_bytes())?,
            arguments: &arguments.iter().map(CString::as_c_str).collect::<Vec<_>>(),
            environment,
            directory: &c_string(directory)?,
            streams: [
                self.null.as_fd(),
                childs_stdout.as_fd(),
                childs_stderr.as_fd(),
            ],
            open_files: self.users_open_files,
            is_called_off: &self.is_closed,
            exit_watch: self.exit_watch,
        };
        let child = spawner.spawn(&request).map_err(|error| match error {
            SpawnError::Create(cause) => {
                StartError::shortage_or_failed("creating a process", cause)
            }
            SpawnError::EnterDirectory(cause) => {
                StartError::failed(format!("its directory {directory}"), cause)
            }
            SpawnError::Execute(cause) => StartError::failed(invocation.program.display(), cause),
            SpawnError::CalledOff => StartError::Closed,
        })?;
        Ok(Process {
            child,
            pipes: [stdout, stderr],
            scratch: None,
        })
    }
}

fn create_scratch() -> Result<Scratch, StartError> {
    Scratch::create().map_err(|error| {
        let subject = format!(
            "a scratch folder in {}",
            tempfile::env::temp_dir().display()
        );
        StartError::failed(subject, errno_of(&error))
    })
}

fn c_string(bytes: &[u8]) -> Result<CString, StartError> {
    CString::new(bytes).map_err(|_| StartError::failed(bytes.as_bstr(), Errno::EINVAL))
}

fn pipe() -> Result<(PipeReader, PipeWriter), StartError> {
    io::pipe()
        .map_err(|error| StartError::shortage_or_failed("a pipe for its output", errno_of(&error)))
}

/// How to start a task directly, if bash would do no more than that.
fn without_bash<'a>(
    task: &'a Task,
    profile: &Profile,
    shell: &Shell,
    environment: &[&CStr],
) -> Option<Invocation<'a>> {
    if !profile.setup.is_empty() {
        return None;
    }
    let arguments = match &task.command {
        Command::Shell(line) => shell.plain_words(line, &task.variables)?,
        Command::Words(words) => words.iter().map(|word| word.as_slice()).collect(),
    };
    let search = search_path(environment)?;
    let program = find_program(arguments.first()?, search, path(&profile.cwd))?;
    Some(Invocation { program, arguments })
}

/// The file that bash would run for `name`, as a path that holds in `directory`.
fn find_program(name: &[u8], search_path: &[u8], directory: &Path) -> Option<PathBuf> {
    let program = path(name);
    if name.contains(&b'/') {
        return Some(program.to_owned());
    }
    for folder in search_path.split_str(":") {
        // Bash expands a tilde in PATH, which is best left to it.
        if folder.starts_with(b"~") {
            return None;
        }
        let folder = if folder.is_empty() { b"." } else { folder };
        let candidate = path(folder).join(program);
        let from_here = directory.join(&candidate);
        if access(&from_here, AccessFlags::X_OK).is_ok() && from_here.is_file() {
            return Some(candidate);
        }
    }
    None
}
