//! Starts one task: finds its program, binds the calling thread and creates the process.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, PipeReader};
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::{BString, ByteSlice};
use hqt_core::paths::path;
use hqt_core::task::{Affinity, Command, Place, Profile, Task};
use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use super::command::{Shell, bash_arguments};
use super::environment::{Environment, search_path};
use super::scratch::Scratch;
use crate::sys::binding::{self, MemoryPolicy};
use crate::sys::inheritance;
use crate::sys::spawn::{Child, Request, Spawner, Step};

pub use super::environment::Surroundings;

/// Where programs are looked for when there is no `PATH`.
const DEFAULT_PATH: &[u8] = b"/usr/local/bin:/usr/bin:/bin";
/// Two pipes with both their ends, and a pidfd.
const DESCRIPTORS_PER_TASK: u64 = 5;
const DESCRIPTORS_FOR_OURSELVES: u64 = 48;
/// How often a start is tried when the system is short of processes or memory for the moment.
const TRIES: u32 = 8;

/// What all starts on a node share.
pub struct Launcher {
    surroundings: Surroundings,
    environment: Environment,
    shell: Shell,
    bash: PathBuf,
    null: File,
    users_open_files: (u64, u64),
    /// Where a task that is not pinned may run.
    all_cpus: Vec<u32>,
    pins: bool,
    has_numa: bool,
}

/// A thread's means of starting tasks, one after another.
#[derive(Default)]
pub struct Starter {
    spawner: Spawner,
    /// What this thread is bound to. The next task mostly gets the same, at no cost.
    cpus: Vec<u32>,
    memory: Option<MemoryPolicy>,
}

pub struct Process {
    pub child: Child,
    /// Its output and its errors.
    pub pipes: [PipeReader; 2],
    pub(super) scratch: Option<Scratch>,
}

/// Why a task did not start.
#[derive(Debug, thiserror::Error)]
#[error("{subject}: {}", .cause.desc())]
pub struct StartError {
    subject: String,
    cause: Errno,
}

impl StartError {
    fn new(subject: impl ToString, cause: &io::Error) -> Self {
        Self {
            subject: subject.to_string(),
            cause: Errno::from_raw(cause.raw_os_error().unwrap_or(libc::EINVAL)),
        }
    }
}

impl Launcher {
    /// Raises this process's own limit on open files; tasks keep the user's.
    pub fn new(
        surroundings: Surroundings,
        all_cpus: Vec<u32>,
        pins: bool,
        has_numa: bool,
    ) -> io::Result<Self> {
        let users_open_files = inheritance::raise_open_files()?;
        let entries = std::env::vars_os()
            .map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat());
        let environment = Environment::new(entries, &surroundings);
        let search = std::env::var_os("PATH").map_or(DEFAULT_PATH.to_vec(), OsStringExt::into_vec);
        Ok(Self {
            shell: Shell::new(environment.names()),
            bash: find(b"bash", &search, Path::new(""))
                .and_then(|bash| std::path::absolute(bash).ok())
                .unwrap_or_else(|| "/bin/bash".into()),
            null: File::open("/dev/null")?,
            surroundings,
            environment,
            users_open_files,
            all_cpus,
            pins,
            has_numa,
        })
    }

    /// How many tasks the limit on open files allows at once.
    pub fn max_running(&self) -> u32 {
        let spare = self
            .users_open_files
            .1
            .saturating_sub(DESCRIPTORS_FOR_OURSELVES);
        (spare / DESCRIPTORS_PER_TASK).clamp(1, u32::MAX.into()) as u32
    }

    pub fn start(
        &self,
        starter: &mut Starter,
        task: &Task,
        profile: &Profile,
        place: &Place,
    ) -> Result<Process, StartError> {
        self.bind(starter, profile.affinity, place)?;
        let scratch = profile.scratch.then(Scratch::create).transpose();
        let scratch = scratch.map_err(|error| {
            StartError::new(
                format!("a scratch folder in {}", std::env::temp_dir().display()),
                &error,
            )
        })?;

        let own = profile.environment.as_ref().map(|entries| {
            let environment = Environment::new(
                entries.iter().map(|entry| entry.to_vec()),
                &self.surroundings,
            );
            (Shell::new(environment.names()), environment)
        });
        let (shell, environment) = own
            .as_ref()
            .map_or((&self.shell, &self.environment), |(shell, environment)| {
                (shell, environment)
            });
        let scratch_path = scratch
            .as_ref()
            .map(|folder| folder.0.as_os_str().as_bytes());
        let particulars = environment.particulars(task, profile, place, scratch_path);
        let whole = environment.whole(task, &particulars);

        let mut run = |program: &Path, arguments: &[&[u8]]| {
            self.spawn(
                &mut starter.spawner,
                program,
                arguments,
                &whole,
                &profile.cwd,
            )
        };
        let directory = path(&profile.cwd);
        let words = match &task.command {
            _ if !profile.setup.is_empty() => None,
            Command::Shell(line) => shell.plain_words(line, &task.variables),
            Command::Words(words) => Some(words.iter().map(|word| word.as_slice()).collect()),
        };
        let direct = words.and_then(|words| {
            run(
                &find(words.first()?, search_path(&whole)?, directory)?,
                &words,
            )
            .ok()
        });
        // Whatever went wrong, bash either knows better (a script without #!) or says it best.
        let (child, pipes) = match direct {
            Some(started) => started,
            None => {
                let arguments = bash_arguments(&profile.setup, &task.command);
                run(
                    &self.bash,
                    &arguments
                        .iter()
                        .map(|argument| argument.as_slice())
                        .collect::<Vec<_>>(),
                )?
            }
        };
        Ok(Process {
            child,
            pipes,
            scratch,
        })
    }

    fn bind(
        &self,
        starter: &mut Starter,
        affinity: Affinity,
        place: &Place,
    ) -> Result<(), StartError> {
        let pinned = self.pins && affinity != Affinity::None && !place.cpus.is_empty();
        let cpus = if pinned { &place.cpus } else { &self.all_cpus };
        if starter.cpus != *cpus {
            binding::set_cpus(cpus)
                .map_err(|error| StartError::new(format!("binding to CPUs {cpus:?}"), &error))?;
            starter.cpus.clone_from(cpus);
        }
        let memory = match affinity {
            _ if !self.has_numa => return Ok(()),
            Affinity::Near if pinned => MemoryPolicy::Prefer(place.numa.clone()),
            Affinity::Strict if pinned => MemoryPolicy::Only(place.numa.clone()),
            _ => MemoryPolicy::Anywhere,
        };
        if starter.memory.as_ref() != Some(&memory) {
            // Containers often forbid the call, which matters only to those who insist on it.
            if let (Err(error), Affinity::Strict) = (binding::set_memory_policy(&memory), affinity)
            {
                return Err(StartError::new(
                    "binding memory for --affinity=strict",
                    &error,
                ));
            }
            starter.memory = Some(memory);
        }
        Ok(())
    }

    fn spawn(
        &self,
        spawner: &mut Spawner,
        program: &Path,
        arguments: &[&[u8]],
        environment: &[&CStr],
        directory: &BString,
    ) -> Result<(Child, [PipeReader; 2]), StartError> {
        let c_string = |bytes: &[u8]| {
            CString::new(bytes).map_err(|error| StartError::new(bytes.as_bstr(), &error.into()))
        };
        let pipe = || io::pipe().map_err(|error| StartError::new("a pipe for its output", &error));
        let arguments = arguments
            .iter()
            .map(|argument| c_string(argument))
            .collect::<Result<Vec<_>, _>>()?;
        let ((output, output_end), (errors, errors_end)) = (pipe()?, pipe()?);
        let request = Request {
            program: &c_string(program.as_os_str().as_bytes())?,
            arguments: &arguments.iter().map(CString::as_c_str).collect::<Vec<_>>(),
            environment,
            directory: &c_string(directory)?,
            streams: [self.null.as_fd(), output_end.as_fd(), errors_end.as_fd()],
            open_files: self.users_open_files,
        };
        let mut tries = 0;
        loop {
            tries += 1;
            let (subject, cause) = match spawner.spawn(&request) {
                Ok(child) => return Ok((child, [output, errors])),
                Err((Step::Create, Errno::EAGAIN | Errno::ENOMEM)) if tries < TRIES => {
                    std::thread::sleep(Duration::from_millis(10 << tries));
                    continue;
                }
                Err((Step::Create, cause)) => ("creating a process".to_owned(), cause),
                Err((Step::Enter, cause)) => (format!("its directory {directory}"), cause),
                Err((Step::Execute, cause)) => (program.display().to_string(), cause),
            };
            return Err(StartError { subject, cause });
        }
    }
}

/// The file that bash would run for `name`, as a path that holds in `directory`.
fn find(name: &[u8], search_path: &[u8], directory: &Path) -> Option<PathBuf> {
    let program = path(name);
    if name.contains(&b'/') {
        return Some(program.to_owned());
    }
    // Bash expands a tilde in PATH, which is best left to it.
    let folders = search_path
        .split_str(":")
        .take_while(|folder| !folder.starts_with(b"~"));
    folders
        .map(|folder| path(if folder.is_empty() { b"." } else { folder }).join(program))
        .find(|candidate| {
            let from_here = directory.join(candidate);
            access(&from_here, AccessFlags::X_OK).is_ok() && from_here.is_file()
        })
}
