//! Serves one task's `srun`, or one rank's proxy, in a thread of its own. See [`crate::srun`].

use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use hqt_core::ids::TaskId;
use hqt_core::protocol::messages::ToCoordinator;
use hqt_core::protocol::parts::{FailedRank, PartNews, RankReport, RankSignal};
use hqt_core::ranks::NodeRanks;
use hqt_core::task::{Failure, Outcome, Profile, Resources};
use nix::sys::signal::Signal;

use super::crew::{Crew, Kind, STOPPED, is_for_ending};
use super::naming::name;
use super::shared::Shared;
use crate::process::control::Control;
use crate::process::member::{self, MemberEnd};
use crate::process::relay::Relay;
use crate::process::start::{CallersStart, StartingThread};
use crate::shell::environment::{Environment, Overrides};
use crate::shell::job_variables;
use crate::srun::line::Line;
use crate::srun::messages::{Event, Grant, Greeting, PMI_DESCRIPTOR, Program, Refusal, SrunId};
use crate::srun::places::Portion;

const STACK_BYTES: usize = 256 << 10;
/// A shell's status for a program that it cannot start.
const CANNOT_START: i32 = 127;

type Answer = Result<i32, Refusal>;

struct Caller<'a> {
    shared: &'a Shared,
    line: Line,
}

/// The nodes of a task that this node runs the line of.
pub fn nodes_of(profile: &Profile) -> Vec<NodeRanks> {
    match &profile.part {
        Some(part) => part.nodes.clone(),
        None => vec![NodeRanks {
            node: name(),
            ranks: profile.shape.count(),
        }],
    }
}

pub fn serve(shared: &Arc<Shared>, line: Line) {
    let shared = Arc::clone(shared);
    let work = move || {
        let mut caller = Caller {
            shared: &shared,
            line,
        };
        if let Err(error) = caller.serve() {
            tracing::debug!(%error, "a task's srun or a proxy has gone");
        }
    };
    let thread = std::thread::Builder::new()
        .name("caller".into())
        .stack_size(STACK_BYTES);
    if let Err(error) = thread.spawn(work) {
        tracing::warn!("node {} has no thread for a rank: {error}", name());
    }
}

impl Caller<'_> {
    fn serve(&mut self) -> io::Result<()> {
        let answer = match self.line.receive()? {
            Greeting::Srun(task) => self.serve_srun(task)?,
            Greeting::Rank {
                srun,
                rank,
                index_on_node,
                portion,
            } => self.serve_proxy(srun, rank, index_on_node, portion)?,
        };
        self.line.send(&answer)
    }

    fn serve_srun(&mut self, task: TaskId) -> io::Result<Answer> {
        let shared = self.shared;
        let crew = shared.table.lock().crew_of(task, shared.settings.grace);
        let Some(crew) = crew else {
            return Ok(Err(Refusal::NoSuchTask));
        };
        let srun = crew.next_srun();
        let profile = &crew.line.profile;
        self.line.send(&Ok::<_, Refusal>(Grant {
            srun: SrunId {
                attempt: crew.attempt,
                number: srun,
            },
            has_ranks: profile.shape.ranks.is_some(),
            each: profile.need,
            nodes: nodes_of(profile),
            ranks_may_save: profile.again_on_exit.is_some(),
            mpi: profile.mpi.clone().or_else(|| shared.settings.mpi.clone()),
            job: shared.slurm.as_ref().and_then(|step| step.job),
            folder: shared
                .shells
                .node
                .programs
                .clone()
                .unwrap_or_default()
                .into(),
        }))?;

        let of_node = |node: NodeRanks| profile.need.for_ranks(node.ranks);
        let held: Vec<Resources> = nodes_of(profile).into_iter().map(of_node).collect();
        let claimed = crew.claim(self.line.receive()?, &held);
        self.line.send(&claimed.nodes)?;

        let program: Program = self.line.receive()?;
        let descriptors = self.line.receive_descriptors()?;
        let Some(control) = crew.enlist(srun, Kind::Launcher, crew.line.place.clone(), 0) else {
            return Ok(Err(Refusal::NoSuchTask));
        };
        let environment = Environment::verbatim(&program.environment);
        let launch = Launch {
            program,
            descriptors,
            environment,
            overrides: Overrides::default(),
            relays: [None, None],
        };
        let mut is_cut_short = false;
        let ended = self.run(launch, &control, |event| match event {
            Some(Event::Signal(signal)) => {
                is_cut_short |= Signal::try_from(signal).is_ok_and(is_for_ending);
                signal_all_ranks(shared, &crew, RankSignal { srun, signal });
            }
            Some(Event::StepLimit) => {}
            None => signal_all_ranks(
                shared,
                &crew,
                RankSignal {
                    srun,
                    signal: libc::SIGTERM,
                },
            ),
        });
        crew.discharge(&control, RankReport::default());
        drop(claimed);
        let status = match ended.map(|ended| ended.status()) {
            // The proxies of ranks that we end have not told the launcher of any failure.
            Ok(0) if is_cut_short || crew.line.termination().is_some() => 128 + libc::SIGTERM,
            Ok(status) => status,
            Err(refusal) => return Ok(Err(refusal)),
        };
        crew.note_srun_status(status);
        self.line.send(&Answer::Ok(status))?;
        // It reads the last of the launcher's words only now.
        if let Event::StepLimit = self.line.receive()? {
            shared.send(ToCoordinator::StepLimit);
            crew.terminate(STOPPED, &shared.monitor);
        }
        Ok(Ok(status))
    }

    fn serve_proxy(
        &mut self,
        srun: SrunId,
        rank: u32,
        index_on_node: u32,
        portion: Portion,
    ) -> io::Result<Answer> {
        let shared = self.shared;
        let program: Program = self.line.receive()?;
        let mut descriptors = self.line.receive_descriptors()?;
        let Some(crew) = shared.table.lock().crews.get(&srun.attempt).cloned() else {
            return Ok(Err(Refusal::NoSuchTask));
        };
        let Some(seat) = crew.seat(portion, index_on_node) else {
            return Ok(Err(Refusal::NoPlace));
        };
        let mut place = seat.place.clone();
        if portion.gpus.is_none()
            && crew
                .line
                .profile
                .job
                .as_ref()
                .is_some_and(|job| job.ranks_share_gpus())
        {
            place.gpus.clone_from(&crew.line.place.gpus);
        }
        let profile = &crew.line.profile;
        let environment = shared.shells.rank_environment(&program.environment);
        let mut overrides =
            environment.place_overrides(&place, place.cpus.len() as u32, &program.directory);
        if let Some(job) = &profile.job {
            job_variables::restore_in_rank(job, &environment, &mut overrides);
        }
        let has_pmi = environment.get(b"PMI_FD").is_some();
        let is_of_step = environment.get(b"SLURM_TASK_PID").is_some();
        let mut relays = [None, None];
        if (has_pmi || is_of_step)
            && let [_, output, errors, ..] = &mut descriptors[..]
        {
            relays = [Relay::between(output)?, Relay::between(errors)?];
        }
        if has_pmi {
            overrides.set("PMI_FD", PMI_DESCRIPTOR.to_string());
        }
        // The ranks of a job, or of a task without `--ranks`, have only the limit that they share with its line.
        let has_own_limit = profile.shape.ranks.is_some() && profile.job.is_none();
        let memory = if has_own_limit {
            profile.need.times(seat.places).memory
        } else {
            0
        };
        let Some(control) = crew.enlist(srun.number, Kind::Rank, place, memory) else {
            return Ok(Err(Refusal::NoSuchTask));
        };

        let mut is_ended_by_launcher = false;
        let oom_mark = shared.monitor.oom_mark();
        let launch = Launch {
            program,
            descriptors,
            environment,
            overrides,
            relays,
        };
        let ended = self.run(launch, &control, |event| {
            // Slurm also sends the other signals to the task's line, which passes them on.
            let is_ending = match event {
                Some(Event::Signal(signal)) => Signal::try_from(signal).is_ok_and(is_for_ending),
                Some(Event::StepLimit) => false,
                None => true,
            };
            if is_ending && control.termination().is_none() {
                is_ended_by_launcher = true;
                shared
                    .monitor
                    .terminate(&control, STOPPED, shared.settings.grace);
            }
        });
        let failed = |failure| FailedRank {
            srun: srun.number,
            rank,
            node: name(),
            unix_micros: unix_micros(),
            failure,
            has_aborted: false,
        };
        let (report, answer) = match ended {
            Ok(mut ended) => {
                if ended.termination.is_none()
                    && ended.status() == 128 + libc::SIGKILL
                    && shared.monitor.has_oom_kill_since(oom_mark)
                {
                    ended.failure = Some(Failure::OutOfMemory);
                }
                judge(&ended, is_ended_by_launcher, profile, failed)
            }
            Err(refusal) => {
                let failed_rank = Some(failed(Failure::Exit(CANNOT_START)));
                (
                    RankReport {
                        failed_rank,
                        ..RankReport::default()
                    },
                    Err(refusal),
                )
            }
        };
        let verdict = report.verdict.clone();
        drop(seat);
        crew.discharge(&control, report);
        if let Some(verdict) = verdict {
            crew.terminate(verdict, &shared.monitor);
        }
        Ok(answer)
    }

    fn run(
        &mut self,
        launch: Launch,
        control: &Control,
        hear: impl FnMut(Option<Event>),
    ) -> Result<MemberEnd, Refusal> {
        let start = CallersStart {
            program: &launch.program,
            descriptors: &launch.descriptors,
            environment: &launch.environment,
            overrides: &launch.overrides,
            affinity: control.profile.affinity,
            place: &control.place,
        };
        let mut thread = StartingThread::default();
        let started = self.shared.starter.start_for_caller(&mut thread, &start);
        // Whoever reads the other ends waits for ours to close too.
        drop(launch.descriptors);
        let child = started.map_err(|error| Refusal::CannotStart(error.to_string()))?;
        member::until_exit(&child, control, &mut self.line, launch.relays, hear)
            .map_err(|error| Refusal::CannotStart(format!("its exit status is lost: {error}")))
    }
}

struct Launch {
    program: Program,
    descriptors: Vec<std::os::fd::OwnedFd>,
    environment: Environment,
    overrides: Overrides,
    relays: [Option<Relay>; 2],
}

/// What a rank's end means for its task, and the status with which its proxy is to exit.
fn judge(
    ended: &MemberEnd,
    is_ended_by_launcher: bool,
    profile: &Profile,
    failed: impl Fn(Failure) -> FailedRank,
) -> (RankReport, Answer) {
    let mut report = RankReport {
        cpu_micros: ended.cpu_micros,
        max_rss_kib: ended.max_rss_kib,
        ..RankReport::default()
    };
    let mut status = ended.status();
    match (
        ended.termination.as_ref().map(|it| &it.outcome),
        &ended.failure,
    ) {
        (Some(verdict @ Outcome::Failed(failure)), _) => {
            report.verdict = Some(verdict.clone());
            report.failed_rank = Some(failed(failure.clone()));
        }
        (None, failure) => {
            report.failed_rank = failure.clone().map(&failed);
            // The launcher lets the others run on, in case they are saving too.
            if profile.again_on_exit.is_some_and(|saved| saved != status) {
                report.verdict = failure.clone().map(Outcome::Failed);
            }
        }
        // An abort has the launcher kill the proxies, which can be quicker than the rank's own exit.
        (Some(_), Some(failure @ Failure::Exit(..128))) if is_ended_by_launcher => {
            report.failed_rank = Some(failed(failure.clone()));
        }
        (Some(_), _) if is_ended_by_launcher => {}
        // For a failure the launcher would kill the other proxies, and cut their ranks' output off.
        (Some(_), _) => status = 0,
    }
    if let (Some(status), None) = (ended.abort, &report.verdict) {
        report.failed_rank = Some(FailedRank {
            has_aborted: true,
            ..failed(Failure::Exit(status))
        });
    }
    report.has_saved = ended.termination.is_some() && profile.again_on_exit == Some(ended.status());
    (report, Ok(status))
}

fn signal_all_ranks(shared: &Shared, crew: &Crew, signal: RankSignal) {
    crew.signal_ranks(signal, &shared.monitor);
    if crew.line.profile.part.is_some() {
        shared.send(ToCoordinator::Part(crew.attempt, PartNews::Signal(signal)));
    }
}

fn unix_micros() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_micros() as u64
}
