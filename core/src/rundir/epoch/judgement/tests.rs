//! Stories of owners, told on a virtual clock.

use super::*;
use crate::rundir::epoch::owner::Owner;
use crate::rundir::summary::ProcessMark;

const JOB: JobId = JobId(7);
const STEP: Executors = Executors::Step { job: JOB, step: 0 };
const MACHINE: Executors = Executors::Machine { file: 3 };
const RUNNING: SlurmState = SlurmState::Present { restarts: 0 };
const REQUEUED: SlurmState = SlurmState::Present { restarts: 1 };
const LONG_DOUBT: OwnerState = OwnerState::Silent {
    limit: LONG_SILENCE,
};
const SHORT_DOUBT: OwnerState = OwnerState::Silent {
    limit: SHORT_SILENCE,
};

/// A run on another host, outside any job.
fn elsewhere() -> Evidence {
    Evidence {
        epoch: 1,
        epoch_file: EpochFile::Names(Owner::default()),
        summary: Some(Summary {
            epoch: 1,
            state: State::Running,
            stop_within_millis: 100_000,
            ..Summary::default()
        }),
        ..Evidence::default()
    }
}

/// A run in a batch job, seen from a login node.
fn in_batch_job() -> Evidence {
    Evidence {
        epoch_file: EpochFile::Names(Owner {
            job: Some((JOB, 0)),
            ..Owner::default()
        }),
        owners_job: RUNNING,
        ..elsewhere()
    }
}

fn summary(evidence: &mut Evidence) -> &mut Summary {
    evidence.summary.as_mut().unwrap()
}

/// Looks once a second at a summary that does not change, as an observer does.
fn watch(evidence: &mut Evidence, seconds: u64) -> OwnerState {
    for _ in 0..seconds {
        match judge_coordinator(evidence) {
            OwnerState::Suspended(_) => evidence.heartbeat.excuse(),
            state if state.is_gone() => evidence.gone_for += Duration::from_secs(1),
            _ => evidence.heartbeat.note_silence(Duration::from_secs(1)),
        }
    }
    judge(evidence)
}

#[test]
fn a_batch_job_that_is_suspended_for_a_day_keeps_its_run() {
    let mut run = in_batch_job();
    run.owners_job = SlurmState::Suspended { restarts: 0 };
    assert_eq!(watch(&mut run, 86_400), OwnerState::Suspended(Some(JOB)));
    run.owners_job = RUNNING;
    assert_eq!(watch(&mut run, 60), LONG_DOUBT);
    run.heartbeat.note_change();
    assert_eq!(judge(&run), OwnerState::Alive);
}

#[test]
fn a_coordinator_that_is_stopped_by_ctrl_z_keeps_its_run() {
    let mut nearby = elsewhere();
    nearby.coordinator = ProcessState::Stopped;
    assert_eq!(watch(&mut nearby, 86_400), OwnerState::Suspended(None));
    let mut afar = elsewhere();
    afar.port = PortState::Mute;
    assert_eq!(watch(&mut afar, 86_400), OwnerState::Suspended(None));
}

#[test]
fn the_owners_filesystem_may_be_away_for_a_quarter_of_an_hour() {
    let mut run = elsewhere();
    run.heartbeat.note_change();
    assert_eq!(watch(&mut run, 15 * 60), LONG_DOUBT);
    assert_eq!(watch(&mut run, 5 * 60), OwnerState::Free);
}

#[test]
fn a_port_that_answers_outweighs_any_silence_and_slurm() {
    let mut run = in_batch_job();
    run.port = PortState::Answers;
    run.owners_job = SlurmState::Gone;
    assert_eq!(watch(&mut run, 86_400), OwnerState::Alive);
}

#[test]
fn an_outage_of_the_observers_own_filesystem_counts_against_nobody() {
    let mut run = elsewhere();
    watch(&mut run, 19 * 60);
    run.heartbeat.note_silence(Duration::from_secs(3600));
    assert_eq!(watch(&mut run, 19 * 60), LONG_DOUBT);
}

#[test]
fn the_time_in_the_summary_decides_nothing() {
    for updated_millis in [0, u64::MAX] {
        let mut run = elsewhere();
        summary(&mut run).updated_millis = updated_millis;
        assert_eq!(judge(&run), LONG_DOUBT);
    }
}

#[test]
fn a_job_that_has_ended_took_its_coordinator_with_it() {
    let mut run = in_batch_job();
    run.owners_job = SlurmState::Gone;
    run.port = PortState::Mute;
    assert_eq!(judge(&run), OwnerState::Free);
}

#[test]
fn a_coordinator_under_salloc_may_outlive_its_job() {
    let mut run = in_batch_job();
    run.epoch_file = EpochFile::Names(Owner {
        job: Some((JOB, 0)),
        outlives_job: true,
        ..Owner::default()
    });
    run.owners_job = SlurmState::Gone;
    assert_eq!(watch(&mut run, 29), SHORT_DOUBT);
    assert_eq!(watch(&mut run, 1), OwnerState::Free);
}

#[test]
fn a_closed_port_needs_a_silence_or_the_end_of_the_executors_job() {
    let mut run = elsewhere();
    run.port = PortState::Closed;
    assert_eq!(watch(&mut run.clone(), 29), SHORT_DOUBT);
    assert_eq!(watch(&mut run.clone(), 30), OwnerState::Free);
    run.summarys_job = SlurmState::Gone;
    assert_eq!(judge(&run), OwnerState::Free);
}

#[test]
fn a_port_that_a_firewall_closes_is_not_death_while_the_step_runs() {
    let mut run = elsewhere();
    summary(&mut run).executors = vec![STEP];
    run.port = PortState::Closed;
    run.has_live_step = true;
    assert_eq!(watch(&mut run, 15 * 60), LONG_DOUBT);
}

#[test]
fn an_epoch_file_that_is_empty_or_unreadable_proves_nothing() {
    for epoch_file in [EpochFile::Empty, EpochFile::Unreadable] {
        let mut run = elsewhere();
        run.epoch_file = epoch_file;
        assert_eq!(watch(&mut run, 15 * 60), LONG_DOUBT);
    }
}

#[test]
fn a_claimant_that_never_filled_its_epoch_file_is_soon_passed_over() {
    let mut run = elsewhere();
    run.epoch = 2;
    run.epoch_file = EpochFile::Empty;
    assert!(!watch(&mut run, 9).is_gone());
    assert_eq!(watch(&mut run, 1), OwnerState::Free);
}

#[test]
fn a_requeued_job_keeps_its_run_however_its_coordinator_went() {
    let mut run = in_batch_job();
    run.owners_job = REQUEUED;
    assert_eq!(judge(&run), OwnerState::Requeued(JOB));
    run.coordinator = ProcessState::Gone;
    assert_eq!(judge(&run), OwnerState::Requeued(JOB));
    summary(&mut run).state = State::Stopped;
    assert_eq!(judge(&run), OwnerState::Requeued(JOB));
    run.owners_job = SlurmState::Gone;
    assert_eq!(judge(&run), OwnerState::Free);
}

#[test]
fn a_finished_run_stays_finished_when_its_job_is_requeued() {
    let mut run = in_batch_job();
    run.owners_job = REQUEUED;
    summary(&mut run).state = State::Finished;
    assert_eq!(judge(&run), OwnerState::Free);
}

#[test]
fn a_parked_run_waits_until_slurm_says_that_its_job_is_gone() {
    let mut run = elsewhere();
    summary(&mut run).parked = true;
    summary(&mut run).job = Some(JOB);
    assert_eq!(watch(&mut run, 86_400), OwnerState::Parked(JOB));
    run.summarys_job = SlurmState::Gone;
    assert_eq!(judge(&run), OwnerState::Free);
}

#[test]
fn each_executor_of_a_dead_coordinator_is_seen_gone_or_given_its_time() {
    let mut run = elsewhere();
    run.coordinator = ProcessState::Gone;
    summary(&mut run).executors = vec![STEP, MACHINE];
    assert_eq!(judge(&run), OwnerState::Leaving(Remnant::Executors(STEP)));
    run.executors_gone.push(STEP);
    let cut_off = OwnerState::Leaving(Remnant::Executors(MACHINE));
    assert_eq!(watch(&mut run.clone(), 99), cut_off);
    assert_eq!(watch(&mut run.clone(), 100), OwnerState::Free);
    run.executors_gone.push(MACHINE);
    assert_eq!(judge(&run), OwnerState::Free);
}

#[test]
fn the_executors_time_begins_only_when_their_coordinator_is_taken_for_dead() {
    let mut run = elsewhere();
    summary(&mut run).executors = vec![MACHINE];
    let leaving = OwnerState::Leaving(Remnant::Executors(MACHINE));
    assert_eq!(watch(&mut run, LONG_SILENCE.as_secs() + 99), leaving);
    assert_eq!(watch(&mut run, 1), OwnerState::Free);
}

#[test]
fn executors_in_doubt_hold_up_the_successor_of_a_run_that_ended_in_order() {
    let mut run = elsewhere();
    summary(&mut run).state = State::Stopped;
    summary(&mut run).executors = vec![STEP];
    assert_eq!(judge(&run), OwnerState::Leaving(Remnant::Executors(STEP)));
    assert_eq!(judge_coordinator(&run), OwnerState::Free);
}

#[test]
fn a_supervisor_that_is_seen_alive_is_never_outwaited() {
    let mut run = elsewhere();
    run.coordinator = ProcessState::Gone;
    run.supervisor = ProcessState::Running;
    summary(&mut run).supervisor = Some(ProcessMark {
        pid: 5,
        start_ticks: 1,
    });
    assert_eq!(
        watch(&mut run, 3600),
        OwnerState::Leaving(Remnant::Supervisor(5))
    );
    run.supervisor = ProcessState::Gone;
    assert_eq!(judge(&run), OwnerState::Free);
}

#[test]
fn removing_the_epoch_file_frees_the_run_but_not_before_its_executors_stop() {
    let mut run = elsewhere();
    run.epoch = 0;
    run.epoch_file = EpochFile::Missing;
    summary(&mut run).executors = vec![STEP];
    assert_eq!(judge(&run), OwnerState::Leaving(Remnant::Executors(STEP)));
    assert_eq!(watch(&mut run, 100), OwnerState::Free);
}

#[test]
fn a_copy_has_neither_the_coordinator_nor_the_executors_of_its_original() {
    let mut run = elsewhere();
    run.is_copy = true;
    run.coordinator = ProcessState::Running;
    summary(&mut run).executors = vec![STEP];
    assert_eq!(judge(&run), OwnerState::Free);
}
