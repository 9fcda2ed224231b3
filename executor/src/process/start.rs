//! Creates processes: a task's, with bash or without, and the bash that runs a node's setup.

use std::ffi::CString;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use bstr::{BString, ByteSlice};
use hqt_core::paths::path;
use hqt_core::shell::is_bashs_own;
use hqt_core::task::{Affinity, Command, Failure, Place, Profile, Task};
use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::binding::{BindingRules, ThreadBinding};
use super::paths::{find_program, redirection};
use super::scratch::Scratch;
use super::start_error::{StartError, errno_of};
use crate::shell::direct::{self, DirectStart};
use crate::shell::environment::{DEFAULT_PATH, Environment, Overrides};
use crate::shell::job_variables;
use crate::shell::script::{self, RESTORE_DESCRIPTOR, SETUP_DESCRIPTOR, SNAPSHOT_DESCRIPTOR};
use crate::shell::task_shell::{TaskShell, is_posix};
use crate::srun::messages::{PMI_DESCRIPTOR, Program};
use crate::sys::inheritance::{self, Bequest, OpenFilesLimit};
use crate::sys::spawn::{Child, ExitWatch, Redirection, Request, SpawnError, Spawner};
use crate::topology::layout::is_partition;

/// What all starts on a node share.
pub struct TaskStarter {
    binding: BindingRules,
    /// All that are the run's.
    gpus: Vec<String>,
    bash: PathBuf,
    null: File,
    users_open_files: OpenFilesLimit,
    exit_watch: ExitWatch,
    is_closed: AtomicBool,
}

/// What a thread keeps from one start to the next.
#[derive(Default)]
pub struct StartingThread {
    spawner: Spawner,
    binding: ThreadBinding,
    /// See [`super::tiny`].
    pub follows_tiny_task: bool,
}

/// A task, and all that it is given.
pub struct TaskStart<'a> {
    pub task: &'a Task,
    pub profile: &'a Profile,
    pub place: &'a Place,
    pub shell: &'a TaskShell,
    /// In place of `/dev/null`.
    pub input: Option<BorrowedFd<'a>>,
}

/// Bash that runs for the whole node.
pub struct NodeScript<'a> {
    pub shell: &'a TaskShell,
    pub directory: &'a [u8],
    pub script: &'a [u8],
    pub output: BorrowedFd<'a>,
    pub snapshot: BorrowedFd<'a>,
}

/// A program that a task's `srun`, or a rank's proxy, has asked for.
pub struct CallersStart<'a> {
    pub program: &'a Program,
    pub descriptors: &'a [OwnedFd],
    pub environment: &'a Environment,
    pub overrides: &'a Overrides,
    pub affinity: Affinity,
    pub place: &'a Place,
}

pub struct Process {
    pub child: Child,
    /// Its stdout and its stderr, unless its line redirects them.
    pub pipes: [Option<PipeReader>; 2],
    /// Gets a byte when the setup in its shell has succeeded.
    pub setup: Option<PipeReader>,
    /// The line, if bash would have stayed as the program's parent, and reported its death.
    pub line_without_bash: Option<BString>,
    pub(super) scratch: Option<Scratch>,
    pub(super) follows_tiny_task: bool,
}

/// A program to execute, with all that it is given.
struct Invocation<'a> {
    program: &'a Path,
    arguments: &'a [BString],
    environment: &'a Environment,
    overrides: &'a Overrides,
    directory: &'a [u8],
    input: BorrowedFd<'a>,
    outputs: [BorrowedFd<'a>; 2],
    bequest: Option<&'a Bequest>,
    extras: [Option<(BorrowedFd<'a>, i32)>; 3],
    redirections: &'a [Redirection],
    is_called_off: &'a AtomicBool,
}

/// The script that gives a new bash the state of its node's setup.
struct Restore {
    file: Option<File>,
    /// What bash has to be told, if it will not read `$BASH_ENV`.
    first_line: String,
}

/// The two ends of a pipe, or neither.
#[derive(Default)]
struct Pipe {
    ours: Option<PipeReader>,
    childs: Option<PipeWriter>,
}

impl TaskStart<'_> {
    fn directory(&self) -> &[u8] {
        match &self.shell.directory {
            Some(directory) if self.profile.setup_dir.as_ref() == Some(&self.profile.cwd) => {
                directory
            }
            _ => &self.profile.cwd,
        }
    }

    fn bequest(&self) -> Option<Bequest> {
        Some(Bequest::of_umask(self.profile.job.as_ref()?.umask()?))
    }

    fn merges_streams(&self) -> bool {
        self.profile
            .job
            .as_ref()
            .is_some_and(|job| job.merges_streams())
    }

    /// How to start the task without bash, if bash would do no more than that.
    fn without_bash(&self, overrides: &Overrides) -> Option<DirectStart> {
        if script::has_setup(self.task, self.profile) {
            return None;
        }
        let mut names = self.task.variables.iter().map(|(name, _)| name.as_bytes());
        match &self.task.command {
            Command::Shell(_) if self.shell.needs_bash() || names.any(is_bashs_own) => None,
            Command::Shell(line) => direct::plan(line, self.shell, overrides, self.directory()),
            Command::Words(_) if self.shell.needs_bash() && self.shell.restore.is_some() => None,
            Command::Words(words) => Some(DirectStart {
                arguments: words.clone(),
                overrides: overrides.clone(),
                directory: self.directory().into(),
                redirects: Vec::new(),
            }),
        }
    }
}

impl TaskStarter {
    /// Raises this process's own limit on open files; tasks keep the user's.
    pub fn new(
        binding: BindingRules,
        gpus: Vec<String>,
        exit_watch: ExitWatch,
    ) -> io::Result<Self> {
        let search = std::env::var_os("PATH").map_or(DEFAULT_PATH.to_vec(), OsStringExt::into_vec);
        let bash = find_program(b"bash", &search, Path::new(""))
            .and_then(|bash| std::path::absolute(bash).ok())
            .unwrap_or_else(|| "/bin/bash".into());
        Ok(Self {
            users_open_files: inheritance::raise_open_files()?,
            null: File::open("/dev/null")?,
            is_closed: AtomicBool::new(false),
            binding,
            gpus,
            bash,
            exit_watch,
        })
    }

    pub fn exit_watch(&self) -> ExitWatch {
        self.exit_watch
    }

    pub fn pins(&self, affinity: Affinity, place: &Place) -> bool {
        self.binding.pins(affinity, place)
    }

    pub fn open_files_limit(&self) -> u64 {
        self.users_open_files.hard
    }

    /// No task's process that is created from now on executes its program, even if its start has begun.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
    }

    pub fn start(
        &self,
        thread: &mut StartingThread,
        start: &TaskStart<'_>,
    ) -> Result<Process, StartError> {
        let TaskStart {
            task,
            profile,
            place,
            shell,
            ..
        } = *start;
        if place.gpus.len() > 1 && place.gpus.iter().any(|id| is_partition(id)) {
            let subject = "several MIG partitions for one task, of which CUDA would use only one";
            return Err(StartError::failed(subject, Errno::EOPNOTSUPP));
        }
        self.binding
            .bind(&mut thread.binding, profile.affinity, place)?;
        let scratch = profile.scratch.then(create_scratch).transpose()?;
        let mut overrides =
            shell
                .environment
                .task_overrides(task, profile, place, start.directory());
        if let Some(job) = &profile.job {
            job_variables::add(task, profile, job, &shell.environment, &mut overrides);
        }
        if let Some(folder) = &scratch {
            overrides.set("HQ_TASK_DIR", folder.path().as_os_str().as_bytes());
        }

        let direct = start.without_bash(&overrides);
        let process = match direct.and_then(|direct| self.start_directly(thread, start, direct)) {
            // Whatever went wrong, bash either knows better (a script without #!) or says it best.
            None | Some(Err(StartError::Failed(_))) => self.start_bash(thread, start, overrides)?,
            Some(started) => started?,
        };
        Ok(Process { scratch, ..process })
    }

    /// `None` if the files turn out to be such that bash had better do it.
    fn start_directly(
        &self,
        thread: &mut StartingThread,
        start: &TaskStart<'_>,
        mut direct: DirectStart,
    ) -> Option<Result<Process, StartError>> {
        let directory = path(&direct.directory);
        let own_path = direct.overrides.get(b"PATH");
        let search_path = own_path.or_else(|| start.shell.environment.get(b"PATH"))?;
        let program = find_program(direct.arguments.first()?, search_path, directory)?;
        let redirects = direct.redirects.iter();
        let redirections: Vec<Redirection> = redirects
            .map(|it| redirection(it, directory))
            .collect::<Option<_>>()?;
        let mut line_without_bash = None;
        if let Command::Shell(line) = &start.task.command {
            direct.overrides.set("_", program.as_os_str().as_bytes());
            line_without_bash = (!redirections.is_empty()).then(|| line.clone());
        }

        let bequest = start.bequest();
        let mut spawn = || {
            let stdout = Pipe::new(direct.uses(1) && !start.merges_streams())?;
            let stderr = Pipe::new(direct.uses(2))?;
            let invocation = Invocation {
                program: &program,
                arguments: &direct.arguments,
                environment: &start.shell.environment,
                input: start.input.unwrap_or(self.null.as_fd()),
                bequest: bequest.as_ref(),
                overrides: &direct.overrides,
                directory: &direct.directory,
                outputs: self.outputs(start, &stdout, &stderr),
                extras: [None; 3],
                redirections: &redirections,
                is_called_off: &self.is_closed,
            };
            Ok(Process {
                child: self.spawn(thread, &invocation)?,
                pipes: [stdout.ours, stderr.ours],
                setup: None,
                line_without_bash: line_without_bash.take(),
                follows_tiny_task: thread.follows_tiny_task,
                scratch: None,
            })
        };
        Some(spawn())
    }

    /// Streams that are merged count as errors, so that a failure has their end for its cause.
    fn outputs<'a>(
        &'a self,
        start: &TaskStart<'_>,
        stdout: &'a Pipe,
        stderr: &'a Pipe,
    ) -> [BorrowedFd<'a>; 2] {
        let stdout = if start.merges_streams() {
            stderr
        } else {
            stdout
        };
        [stdout, stderr].map(|pipe| pipe.for_child().unwrap_or(self.null.as_fd()))
    }

    fn start_bash(
        &self,
        thread: &mut StartingThread,
        start: &TaskStart<'_>,
        mut overrides: Overrides,
    ) -> Result<Process, StartError> {
        let restore = Restore::new(start.shell, &mut overrides)?;
        let stdout = Pipe::new(!start.merges_streams())?;
        let stderr = Pipe::new(true)?;
        let bequest = start.bequest();
        let has_setup = script::has_setup(start.task, start.profile);
        let setup = Pipe::new(has_setup)?;
        if has_setup {
            // The moment of the setup's end is wanted, so its pipe must be read from the start.
            thread.follows_tiny_task = false;
        }
        let invocation = Invocation {
            program: &self.bash,
            arguments: &script::for_task(&restore.first_line, start.task, start.profile),
            environment: &start.shell.environment,
            input: start.input.unwrap_or(self.null.as_fd()),
            bequest: bequest.as_ref(),
            overrides: &overrides,
            directory: start.directory(),
            outputs: self.outputs(start, &stdout, &stderr),
            extras: [
                restore.for_child(),
                setup.for_child().map(|it| (it, SETUP_DESCRIPTOR)),
                None,
            ],
            redirections: &[],
            is_called_off: &self.is_closed,
        };
        Ok(Process {
            child: self.spawn(thread, &invocation)?,
            pipes: [stdout.ours, stderr.ours],
            setup: setup.ours,
            line_without_bash: None,
            follows_tiny_task: thread.follows_tiny_task,
            scratch: None,
        })
    }

    pub fn start_for_caller(
        &self,
        thread: &mut StartingThread,
        start: &CallersStart<'_>,
    ) -> Result<Child, StartError> {
        let Program {
            words,
            directory,
            bequest,
            ..
        } = start.program;
        let name = words.first().map_or(&b""[..], |name| name);
        let [input, stdout, stderr, pmi @ ..] = start.descriptors else {
            return Err(StartError::failed("its standard streams", Errno::EBADF));
        };
        // As Slurm does, it looks in the working directory last.
        let search_path = [start.environment.search_path(), b":."].concat();
        let program = find_program(name, &search_path, path(directory))
            .ok_or_else(|| StartError::failed(name.as_bstr(), Errno::ENOENT))?;
        self.binding
            .bind(&mut thread.binding, start.affinity, start.place)?;
        let invocation = Invocation {
            program: &program,
            arguments: words,
            environment: start.environment,
            overrides: start.overrides,
            directory,
            input: input.as_fd(),
            outputs: [stdout.as_fd(), stderr.as_fd()],
            bequest: Some(bequest),
            extras: [
                pmi.first().map(|it| (it.as_fd(), PMI_DESCRIPTOR)),
                None,
                None,
            ],
            redirections: &[],
            is_called_off: &self.is_closed,
        };
        self.spawn(thread, &invocation)
    }

    /// It may use all of the node's share, and starts even after [`close`](Self::close).
    pub fn start_for_node(
        &self,
        thread: &mut StartingThread,
        node: &NodeScript<'_>,
    ) -> Result<Child, StartError> {
        self.binding
            .bind(&mut thread.binding, Affinity::None, &Place::default())?;
        thread.follows_tiny_task = false;
        let mut overrides = node.shell.environment.overrides(node.directory, &self.gpus);
        let restore = Restore::new(node.shell, &mut overrides)?;
        let script = memory_file(node.script)?;
        let command = format!(
            "{}. {}",
            restore.first_line,
            script::path_of(SETUP_DESCRIPTOR)
        );
        let invocation = Invocation {
            program: &self.bash,
            arguments: &script::bash_arguments(command.into()),
            environment: &node.shell.environment,
            input: self.null.as_fd(),
            bequest: None,
            overrides: &overrides,
            directory: node.directory,
            outputs: [node.output; 2],
            extras: [
                restore.for_child(),
                Some((script.as_fd(), SETUP_DESCRIPTOR)),
                Some((node.snapshot, SNAPSHOT_DESCRIPTOR)),
            ],
            redirections: &[],
            is_called_off: &AtomicBool::new(false),
        };
        self.spawn(thread, &invocation)
    }

    fn spawn(
        &self,
        thread: &mut StartingThread,
        invocation: &Invocation<'_>,
    ) -> Result<Child, StartError> {
        let Invocation {
            program,
            directory,
            outputs: [stdout, stderr],
            ..
        } = *invocation;
        let arguments = invocation
            .arguments
            .iter()
            .map(|argument| c_string(argument))
            .collect::<Result<Vec<_>, _>>()?;
        let request = Request {
            program: &c_string(program.as_os_str().as_bytes())?,
            arguments: &arguments.iter().map(CString::as_c_str).collect::<Vec<_>>(),
            environment: &invocation.environment.whole(invocation.overrides),
            directory: &c_string(directory)?,
            bequest: invocation.bequest,
            streams: [invocation.input, stdout, stderr],
            extras: invocation.extras,
            redirections: invocation.redirections,
            open_files: self.users_open_files,
            is_called_off: invocation.is_called_off,
            exit_watch: self.exit_watch,
            sets_oom_score: !thread.follows_tiny_task,
        };
        thread.spawner.spawn(&request).map_err(|error| match error {
            SpawnError::Create(cause) => {
                StartError::shortage_or_failed("creating a process", cause)
            }
            SpawnError::EnterDirectory(cause) => {
                StartError::failed(format!("its directory {}", directory.as_bstr()), cause)
            }
            SpawnError::Redirect(cause) => StartError::failed("a redirection", cause),
            SpawnError::Execute(cause) => StartError::failed(program.display(), cause),
            SpawnError::CalledOff => StartError::Closed,
        })
    }
}

impl Restore {
    /// Points the `$BASH_ENV` among `overrides` at the script, if `shell` has one.
    fn new(shell: &TaskShell, overrides: &mut Overrides) -> Result<Self, StartError> {
        let file = shell
            .restore
            .as_deref()
            .map(|it| memory_file(it))
            .transpose()?;
        let mut first_line = String::new();
        if file.is_some() {
            let path = script::path_of(RESTORE_DESCRIPTOR);
            if is_posix(&shell.environment) {
                first_line = format!(". {path}\n");
            }
            overrides.set("BASH_ENV", path);
        }
        Ok(Self { file, first_line })
    }

    fn for_child(&self) -> Option<(BorrowedFd<'_>, i32)> {
        Some((self.file.as_ref()?.as_fd(), RESTORE_DESCRIPTOR))
    }
}

impl Pipe {
    fn new(is_needed: bool) -> Result<Self, StartError> {
        if !is_needed {
            return Ok(Self::default());
        }
        let (ours, childs) = io::pipe().map_err(StartError::of("a pipe for its output"))?;
        Ok(Self {
            ours: Some(ours),
            childs: Some(childs),
        })
    }

    fn for_child(&self) -> Option<BorrowedFd<'_>> {
        self.childs.as_ref().map(AsFd::as_fd)
    }
}

/// A file that no full disk, and no task that tidies up, can spoil.
pub(super) fn memory_file(contents: &[u8]) -> Result<File, StartError> {
    let create = || {
        let mut file = File::from(memfd_create(c"hqt", MFdFlags::MFD_CLOEXEC)?);
        file.write_all(contents)?;
        Ok(file)
    };
    create().map_err(StartError::of("a script for its shell"))
}

/// `None` for a success.
pub(super) fn failure_in(wait_status: i32) -> Option<Failure> {
    if libc::WIFSIGNALED(wait_status) {
        return Some(Failure::Signal(libc::WTERMSIG(wait_status)));
    }
    let status = libc::WEXITSTATUS(wait_status);
    (status != 0).then_some(Failure::Exit(status))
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
