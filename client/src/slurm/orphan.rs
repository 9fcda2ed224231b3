//! Pure: no clock, file, variable, thread, socket or process.
//!
//! Decides what becomes of a job that may have lost the process that would end it.
//!
//! A job ends when its batch script does, or when the srun that allocated it does. If that
//! process's host dies, a job with `--no-kill` stays RUNNING on its other nodes, with nothing to do,
//! until its time limit. So in a job that was made for the run, a node whose executor has ended
//! first calls the *launcher*: the `hqt` that ran srun. If the launcher answers, the node leaves.
//! If not, the node stays as a *survivor*, and looks at the job from time to time.
//!
//! A silent launcher proves nothing, since it may be this node that is cut off. In a batch job the
//! proof is Slurm's, which takes a dead batch host out of the job. Slurm does not watch the host of
//! an srun, so there the proof is the run directory, judged as by any other reader.

use std::time::Duration;

use super::job_state::{BatchHost, JobState, Phase};

/// A task that brings its node down would otherwise take one node after another, for ever.
pub const MOST_REQUEUES: u32 = 3;
/// A run that uses a job lists it within this time of the job's start.
const LISTED_WITHIN: Duration = Duration::from_secs(30);
/// By now Slurm would have found a dead batch host, so it must be this node that is cut off.
const LONGEST_STAY: Duration = Duration::from_secs(60 * 60);

const SHORTEST_ROUND: Duration = Duration::from_secs(1);
const LONGEST_ROUND: Duration = Duration::from_secs(60);
/// In a large job, Slurm gets one question in this time from all the survivors together.
const TURN: Duration = Duration::from_secs(1);
/// A job that is ending has only `KillWait` left, so the first look comes within ten seconds.
const QUICK_TURN: Duration = Duration::from_millis(100);
const QUICK_TURNS: u32 = 100;

/// What a job that was made for the run is to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum OwnJob {
    /// The launcher is the coordinator
    Main,
    /// The launcher is `hqt join`, and the coordinator is elsewhere
    Joined,
}

impl OwnJob {
    /// As on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Main => "main",
            Self::Joined => "joined",
        }
    }
}

/// What the run directory shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Run {
    /// It cannot be read from this node.
    Unknown,
    /// Its coordinator has ended or died.
    Over,
    /// Its coordinator has missed several heartbeats, but may live.
    Overdue,
    /// Some node of this job may be running its tasks.
    UsesJob,
    /// It goes on without this job.
    IgnoresJob,
}

/// What a survivor knows, when its launcher has not answered and Slurm has.
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    pub own_job: OwnJob,
    pub job: JobState,
    pub run: Run,
    /// How often survivors have requeued the job before.
    pub requeues: u32,
    /// How long the survivor has waited while Slurm said that the job was running.
    pub waited: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// The job needs nothing from this node.
    Leave,
    LookAgain,
    Requeue,
    /// Park the run for its chain's next job, or record that it has stopped. Then cancel the job.
    HandOver,
    /// Record that the run has stopped, even if its chain allows more jobs. Then cancel the job.
    GiveUp,
    Cancel,
}

pub fn decide(facts: &Facts) -> Decision {
    let job = facts.job;
    let holds_coordinator = facts.own_job == OwnJob::Main && job.batch_host != BatchHost::None;
    let has_lost_coordinator = holds_coordinator && job.batch_host == BatchHost::Removed;
    match job.phase {
        // On a node that is set down but still runs, Slurm kills the script, and so ends the job.
        Phase::Running | Phase::ScriptKilled if has_lost_coordinator => {
            if facts.requeues >= MOST_REQUEUES {
                Decision::GiveUp
            } else if job.may_requeue {
                Decision::Requeue
            } else {
                Decision::HandOver
            }
        }
        // The time limit has come before Slurm noticed that the coordinator's node is dead.
        Phase::OutOfTime if holds_coordinator && matches!(facts.run, Run::Over | Run::Overdue) => {
            Decision::HandOver
        }
        Phase::Running if is_abandoned(facts) => Decision::Cancel,
        Phase::Running if facts.waited < LONGEST_STAY => Decision::LookAgain,
        Phase::Paused => Decision::LookAgain,
        Phase::Running | Phase::OutOfTime | Phase::ScriptKilled | Phase::Ending => Decision::Leave,
    }
}

/// Whether nobody will end this running job, and none of its nodes works for the run.
fn is_abandoned(facts: &Facts) -> bool {
    // As long as Slurm has the batch host, it ends the job itself when the script ends.
    if facts.job.batch_host == BatchHost::InJob {
        return false;
    }
    match facts.run {
        Run::Over => true,
        Run::IgnoresJob => facts.waited >= LISTED_WITHIN,
        Run::Unknown | Run::Overdue | Run::UsesJob => false,
    }
}

/// When a node looks at its job. The nodes of a step take turns, and need not talk to do so.
#[derive(Clone, Copy, Debug)]
pub struct Turns {
    /// The node's index in the step.
    pub node: u32,
    pub nodes: u32,
}

impl Turns {
    /// The pause before the first look, and before the last one in a job that is ending.
    pub fn quick_pause(self) -> Duration {
        QUICK_TURN * (self.node % QUICK_TURNS)
    }

    /// The pause after look number `look`, which counts from 0.
    pub fn pause_after(self, look: u32, waited: Duration) -> Duration {
        if look == 0 {
            // The nodes have all come at about the same time, and this spreads them over a round.
            return SHORTEST_ROUND + TURN * self.node;
        }
        let round = (waited / 4).clamp(SHORTEST_ROUND, LONGEST_ROUND);
        round.max(TURN * self.nodes)
    }
}

#[cfg(test)]
mod tests {
    use hqt_core::ids::JobId;

    use super::*;
    use crate::slurm::job_state::JobName;

    const OWN_JOBS: [OwnJob; 2] = [OwnJob::Main, OwnJob::Joined];
    const RUNS: [Run; 5] = [
        Run::Unknown,
        Run::Over,
        Run::Overdue,
        Run::UsesJob,
        Run::IgnoresJob,
    ];

    /// A node of a running job, whose launcher has been silent for a minute.
    fn facts(own_job: OwnJob, batch_host: BatchHost, run: Run) -> Facts {
        Facts {
            own_job,
            job: JobState {
                name: JobName::Plain(JobId(1)),
                phase: Phase::Running,
                batch_host,
                may_requeue: true,
            },
            run,
            requeues: 0,
            waited: Duration::from_secs(60),
        }
    }

    fn in_phase(phase: Phase, mut facts: Facts) -> Facts {
        facts.job.phase = phase;
        facts
    }

    fn all_running_jobs() -> Vec<Facts> {
        let mut all = Vec::new();
        for own_job in OWN_JOBS {
            for batch_host in [BatchHost::None, BatchHost::InJob, BatchHost::Removed] {
                for run in RUNS {
                    all.push(facts(own_job, batch_host, run));
                }
            }
        }
        all
    }

    #[test]
    fn nothing_is_done_to_a_suspended_job() {
        for mut facts in all_running_jobs() {
            facts.waited = 2 * LONGEST_STAY;
            let suspended = in_phase(Phase::Paused, facts);
            assert_eq!(decide(&suspended), Decision::LookAgain, "{facts:?}");
        }
    }

    #[test]
    fn a_job_that_is_cancelled_stays_cancelled() {
        for facts in all_running_jobs() {
            let cancelled = in_phase(Phase::Ending, facts);
            assert_eq!(decide(&cancelled), Decision::Leave, "{facts:?}");
        }
    }

    #[test]
    fn a_running_batch_job_that_has_its_batch_host_is_never_touched() {
        for own_job in OWN_JOBS {
            for run in RUNS {
                let facts = facts(own_job, BatchHost::InJob, run);
                assert_eq!(decide(&facts), Decision::LookAgain, "{facts:?}");
            }
        }
    }

    #[test]
    fn a_node_that_is_cut_off_from_a_live_run_leaves_in_the_end_and_harms_nothing() {
        for own_job in OWN_JOBS {
            for run in [Run::UsesJob, Run::Overdue, Run::Unknown] {
                let mut facts = facts(own_job, BatchHost::None, run);
                facts.waited = LONGEST_STAY - TURN;
                assert_eq!(decide(&facts), Decision::LookAgain, "{facts:?}");
                facts.waited = LONGEST_STAY;
                assert_eq!(decide(&facts), Decision::Leave, "{facts:?}");
            }
        }
    }

    #[test]
    fn a_job_that_has_lost_its_coordinators_node_is_requeued_or_else_hands_over() {
        for phase in [Phase::Running, Phase::ScriptKilled] {
            let mut lost = in_phase(phase, facts(OwnJob::Main, BatchHost::Removed, Run::Unknown));
            assert_eq!(decide(&lost), Decision::Requeue);
            lost.job.may_requeue = false;
            assert_eq!(decide(&lost), Decision::HandOver);
        }
    }

    #[test]
    fn a_job_that_keeps_losing_its_coordinators_node_is_given_up() {
        let mut lost = facts(OwnJob::Main, BatchHost::Removed, Run::Unknown);
        lost.requeues = MOST_REQUEUES - 1;
        assert_eq!(decide(&lost), Decision::Requeue);
        lost.requeues = MOST_REQUEUES;
        assert_eq!(decide(&lost), Decision::GiveUp);
        lost.job.may_requeue = false;
        assert_eq!(decide(&lost), Decision::GiveUp);
    }

    #[test]
    fn a_script_that_is_killed_on_a_sound_node_ends_its_job() {
        let sound = facts(OwnJob::Main, BatchHost::InJob, Run::Over);
        assert_eq!(
            decide(&in_phase(Phase::ScriptKilled, sound)),
            Decision::Leave
        );
    }

    #[test]
    fn at_the_time_limit_only_a_dead_coordinators_chain_is_continued() {
        for (own_job, batch_host, run, decision) in [
            (
                OwnJob::Main,
                BatchHost::InJob,
                Run::Overdue,
                Decision::HandOver,
            ),
            (
                OwnJob::Main,
                BatchHost::InJob,
                Run::UsesJob,
                Decision::Leave,
            ),
            (OwnJob::Main, BatchHost::None, Run::Overdue, Decision::Leave),
            (
                OwnJob::Joined,
                BatchHost::InJob,
                Run::Overdue,
                Decision::Leave,
            ),
        ] {
            let facts = in_phase(Phase::OutOfTime, facts(own_job, batch_host, run));
            assert_eq!(decide(&facts), decision, "{facts:?}");
        }
    }

    #[test]
    fn sruns_allocation_is_cancelled_once_its_coordinator_is_known_to_be_gone() {
        for own_job in OWN_JOBS {
            let facts = facts(own_job, BatchHost::None, Run::Over);
            assert_eq!(decide(&facts), Decision::Cancel);
        }
    }

    #[test]
    fn a_joined_job_without_its_launcher_is_cancelled_only_once_the_run_is_done_with_it() {
        for batch_host in [BatchHost::None, BatchHost::Removed] {
            let with = |run| facts(OwnJob::Joined, batch_host, run);
            assert_eq!(decide(&with(Run::UsesJob)), Decision::LookAgain);
            assert_eq!(decide(&with(Run::Over)), Decision::Cancel);
            assert_eq!(decide(&with(Run::IgnoresJob)), Decision::Cancel);
            let just_started = Facts {
                waited: Duration::ZERO,
                ..with(Run::IgnoresJob)
            };
            assert_eq!(decide(&just_started), Decision::LookAgain);
        }
    }

    #[test]
    fn thousands_of_survivors_ask_slurm_about_once_a_second() {
        let nodes = 2000;
        let mut looks_in_second = vec![0; LONGEST_STAY.as_secs() as usize];
        for node in 0..nodes {
            let turns = Turns { node, nodes };
            let mut waited = turns.quick_pause();
            assert!(waited < Duration::from_secs(10));
            for look in 0.. {
                waited += turns.pause_after(look, waited);
                match looks_in_second.get_mut(waited.as_secs() as usize) {
                    Some(looks) => *looks += 1,
                    None => break,
                }
            }
        }
        assert!(looks_in_second.iter().all(|&looks| looks <= 3));
    }

    #[test]
    fn a_lone_survivor_asks_ever_more_rarely() {
        let turns = Turns { node: 1, nodes: 2 };
        let pause = |seconds| turns.pause_after(5, Duration::from_secs(seconds));
        assert_eq!(pause(4), Duration::from_secs(2));
        assert_eq!(pause(100), Duration::from_secs(25));
        assert_eq!(pause(3000), LONGEST_ROUND);
    }
}
