//! Starts workers, and keeps those that have no call for the next one that they suit.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use bstr::BString;
use hqt_core::task::{Command, Place, Profile, Task, Variable};
use parking_lot::Mutex;

use crate::process::start::{StartingThread, TaskStart, TaskStarter};
use crate::process::start_error::StartError;
use crate::process::worker::Worker;
use crate::shell::task_shell::TaskShell;

/// Idle workers hold memory that nothing counts, so there are only this many for each CPU of the node.
const IDLE_PER_CPU: usize = 2;

/// All that a worker takes from the call that it is started for.
pub struct Origin {
    pub profile: Arc<Profile>,
    pub shell: Arc<TaskShell>,
    pub variables: Vec<Variable>,
    /// Its CPUs may change from call to call.
    pub place: Place,
}

pub struct Workers {
    /// The one that has waited longest comes first.
    idle: Mutex<VecDeque<(Origin, Worker)>>,
    max_idle: usize,
}

impl Origin {
    fn suits(&self, call: &Self) -> bool {
        let Self { profile, place, .. } = self;
        Arc::ptr_eq(&self.shell, &call.shell)
            && place.gpus == call.place.gpus
            && place.numa == call.place.numa
            && profile.need == call.profile.need
            && profile.affinity == call.profile.affinity
            && profile.worker == call.profile.worker
            && profile.cwd == call.profile.cwd
            && profile.setup == call.profile.setup
            && self.variables == call.variables
    }

    fn shares_a_gpu_with(&self, place: &Place) -> bool {
        self.place.gpus.iter().any(|gpu| place.gpus.contains(gpu))
    }
}

impl Workers {
    pub fn new(cpus: u32) -> Self {
        Self {
            idle: Mutex::default(),
            max_idle: IDLE_PER_CPU * cpus.max(1) as usize,
        }
    }

    /// An idle worker for `call`: by choice one that is on its CPUs already.
    pub fn take(&self, call: &Origin) -> Option<Worker> {
        loop {
            let mut idle = self.idle.lock();
            let in_place = idle
                .iter()
                .rposition(|(it, _)| it.place.cpus == call.place.cpus && it.suits(call));
            let index = in_place.or_else(|| idle.iter().position(|(it, _)| it.suits(call)))?;
            let (_, worker) = idle.remove(index)?;
            drop(idle);
            if !worker.has_exited() {
                return Some(worker);
            }
            worker.dismiss();
        }
    }

    pub fn keep(&self, origin: Origin, worker: Worker) {
        let mut idle = self.idle.lock();
        idle.push_back((origin, worker));
        if idle.len() > self.max_idle
            && let Some((_, oldest)) = idle.pop_front()
        {
            drop(idle);
            oldest.dismiss();
        }
    }

    /// A new process is to have the GPUs of `place`, with their memory.
    pub fn clear_gpus(&self, place: &Place) {
        if !place.gpus.is_empty() {
            self.dismiss(|origin| origin.shares_a_gpu_with(place));
        }
    }

    pub fn dismiss(&self, is_meant: impl Fn(&Origin) -> bool) {
        let mut idle = self.idle.lock();
        let (meant, others): (VecDeque<_>, _) =
            idle.drain(..).partition(|(origin, _)| is_meant(origin));
        *idle = others;
        drop(idle);
        for (_, worker) in meant {
            worker.dismiss();
        }
    }
}

/// Starts `command` as it would be started for `call`, if that were an ordinary task.
pub fn start(
    starter: &TaskStarter,
    thread: &mut StartingThread,
    command: &[BString],
    call: &Task,
    origin: &Origin,
) -> Result<Worker, StartError> {
    let (socket, its_end) =
        UnixStream::pair().map_err(StartError::of("a socket for its worker"))?;
    let mut task = Task {
        command: Command::Words(command.to_vec()),
        script: None,
        ..call.clone()
    };
    // By these, the monitor would take it for a process of this call for good.
    for name in ["HQ_TASK_ID", "HQT_TASK_ID"] {
        task.variables.push((name.to_owned(), BString::default()));
    }
    thread.follows_tiny_task = false;
    let start = TaskStart {
        task: &task,
        profile: &origin.profile,
        place: &origin.place,
        shell: &origin.shell,
        input: Some(its_end.as_fd()),
    };
    Ok(Worker {
        process: starter.start(thread, &start)?,
        socket,
        cpu_micros: 0,
    })
}
