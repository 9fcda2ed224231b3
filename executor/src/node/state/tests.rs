//! Tests of what a node holds, starts and gives back.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use hqt_core::storage::headroom::Unit;
use hqt_core::task::{Affinity, Attempt, Command, Gpus, Profile, Task, Usage};

use super::*;
use crate::topology::hwloc::Machine;
use crate::topology::layout::{Gpu, Layout, Location};
use crate::topology::share::Share;

fn batch(id: u32, profile: Profile) -> Batch {
    let task = Task {
        attempt: Attempt {
            task: TaskId(id),
            number: 0,
        },
        fingerprint: 0,
        command: Command::Shell("".into()),
        variables: Vec::new(),
        node_step: None,
        own_steps: Vec::new(),
        script: None,
    };
    Batch {
        profile: Arc::new(profile),
        awaited: false,
        released: false,
        tasks: vec![task],
    }
}

fn sized(cpus: u32, gpus: u32) -> Profile {
    Profile {
        need: Resources {
            cpus,
            gpus: Gpus::whole(gpus),
            memory: 0,
        },
        ..Profile::default()
    }
}

fn node(layout: &Layout, share: &Share) -> NodeState {
    NodeState::new(Placer::new(layout, share), u32::MAX)
}

/// Four CPUs and one GPU.
fn small_node() -> NodeState {
    let layout = Machine::synthetic("core:4 pu:1").unwrap().layout();
    node(
        &layout,
        &Share {
            gpus: vec![Gpu {
                id: "0".into(),
                location: None,
            }],
            ..Share::of_cpus(&layout, &layout.cpus())
        },
    )
}

fn launches(state: &mut NodeState) -> Vec<Launch> {
    std::iter::from_fn(|| state.launch()).collect()
}

fn id(launch: &Launch) -> u32 {
    launch.queued.task.attempt.task.0
}

fn finish(state: &mut NodeState, launch: Launch) {
    state.finish(launch, &Outcome::Succeeded, Duration::ZERO);
}

#[test]
fn a_gpu_task_goes_first_and_a_waiting_one_keeps_no_cpu_idle() {
    let mut state = small_node();
    for task in 1..=4 {
        state.accept(batch(task, sized(1, 0)));
    }
    for task in 5..=6 {
        state.accept(batch(task, sized(1, 1)));
    }
    assert_eq!(
        launches(&mut state).iter().map(id).collect::<Vec<_>>(),
        [5, 1, 2, 3]
    );
}

#[test]
fn an_endless_stream_of_favoured_tasks_does_not_starve_a_large_one() {
    for favoured in [sized(1, 1), sized(1, 0)] {
        let mut state = small_node();
        let mut running = Vec::new();
        for task in 1..40 {
            state.accept(Batch {
                released: true,
                ..batch(task, favoured.clone())
            });
            if task == 3 {
                state.accept(batch(100, sized(4, 0)));
            }
            if task > 3 {
                finish(&mut state, running.remove(0));
            }
            running.extend(launches(&mut state));
            if running.iter().any(|launch| id(launch) == 100) {
                break;
            }
        }
        assert_eq!(running.iter().map(id).collect::<Vec<_>>(), [100]);
    }
}

fn attempt(task: u32) -> Attempt {
    Attempt {
        task: TaskId(task),
        number: 0,
    }
}

/// Runs tasks 1 and 2, and has 3 and 4 waiting. The coordinator knows all that.
fn busy_node() -> NodeState {
    let mut state = small_node();
    let batches = (1..=4).map(|task| batch(task, sized(2, 0))).collect();
    assert_eq!(state.receive(ToExecutor::Run(batches)), []);
    assert_eq!(launches(&mut state).len(), 2);
    state.take_messages();
    state
}

fn returned(tasks: &[u32]) -> ToCoordinator {
    ToCoordinator::Returned(tasks.iter().copied().map(TaskId).collect())
}

#[test]
fn a_recall_returns_only_waiting_tasks_and_a_cancel_ends_running_ones_too() {
    let mut state = busy_node();
    let recall = ToExecutor::Recall(vec![TaskId(1), TaskId(3)]);
    assert_eq!(state.receive(recall), []);
    let cancel = ToExecutor::Cancel(vec![TaskId(2), TaskId(4)]);
    let termination = Action::Terminate(attempt(2), Outcome::Cancelled);
    assert_eq!(state.receive(cancel), [termination]);
    assert_eq!(state.take_messages(), [returned(&[3]), returned(&[4])]);
}

#[test]
fn only_the_first_stop_counts_and_later_tasks_go_back() {
    let mut state = busy_node();
    assert_eq!(state.stop(StopCause::Signal(15)).len(), 2);
    assert_eq!(state.receive(ToExecutor::Finish(0)), []);
    assert_eq!(state.stop_cause(), Some(StopCause::Signal(15)));

    let late = ToExecutor::Run(vec![batch(5, sized(0, 0))]);
    assert_eq!(state.receive(late), []);
    assert!(state.launch().is_none());
    state.tasks_ended();
    let expected = [
        ToCoordinator::Leaving(15),
        returned(&[3, 4]),
        returned(&[5]),
        ToCoordinator::TasksEnded,
    ];
    assert_eq!(state.take_messages(), expected);
}

#[test]
fn a_blockage_holds_starts_and_is_reported_whenever_its_kind_changes() {
    let mut state = small_node();
    state.accept(batch(1, sized(1, 0)));
    let spool = Path::new("/spool");
    let full = Blockage::from_error(spool, Unit::Bytes, &std::io::ErrorKind::StorageFull.into());
    let stalled = Blockage::stalled(spool, Duration::from_secs(10));

    for (source, blockage, to_report) in [
        (BlockageSource::Spools, Some(&full), Some(&full)),
        (BlockageSource::HungCall, Some(&stalled), Some(&stalled)),
        (BlockageSource::HungCall, None, Some(&full)),
        (BlockageSource::Spools, None, None),
    ] {
        state.set_blockage(source, blockage.cloned());
        let message = ToCoordinator::Blocked {
            by: to_report.cloned(),
            largest: Vec::new(),
        };
        assert_eq!(state.take_messages(), [message]);
        assert_eq!(state.take_messages(), []);
        assert_eq!(state.launch().is_some(), to_report.is_none());
    }
}

#[test]
fn a_node_stops_starting_tasks_while_too_many_results_are_unstored() {
    let mut state = small_node();
    let limit = 4 * MAX_UNSTORED_PER_CPU as u32;
    for task in 1..=limit {
        state.accept(batch(task, sized(1, 0)));
        let launch = state.launch().unwrap();
        finish(&mut state, launch);
    }
    state.accept(batch(limit + 1, sized(1, 0)));
    assert!(state.launch().is_none());

    state.stored(vec![Report {
        attempt: attempt(1),
        outcome: Outcome::Succeeded,
        unix_millis: 0,
        usage: Usage::default(),
        output_bytes: 0,
        stderr_tail: "".into(),
        has_value: false,
    }]);
    assert!(state.launch().is_some());
    assert!(state.should_store_now());
}

fn random_machine(random: &mut fastrand::Rng) -> (Layout, Share) {
    let [packages, nodes, caches, cores, threads] =
        [2, 3, 2, 4, 2].map(|most| random.u32(1..=most));
    let description = format!(
        "pack:{packages} group:{nodes} [numa(memory=4GiB)] l3:{caches} core:{cores} pu:{threads}"
    );
    let layout = Machine::synthetic(&description).unwrap().layout();
    let kept = random.u32(3..=10);
    let cpus = layout
        .cpus()
        .into_iter()
        .filter(|&cpu| cpu == 0 || random.u32(..10) < kept)
        .collect();
    let mut share = Share::of_cpus(&layout, &cpus);
    share.by_core = random.u32(..4) == 0;
    share.cpu_limit = random.u32(1..=share.cpu_limit * 2).min(share.cpu_limit);
    for id in 0..random.u64(..6) {
        let cores = layout.domains[random.usize(..layout.domains.len())]
            .cores
            .clone();
        share.gpus.push(Gpu {
            id: id.to_string(),
            location: (random.u32(..5) > 0).then(|| Location {
                cores,
                path: vec![id / 2, 10 + id],
            }),
        });
    }
    (layout, share)
}

fn random_profile(random: &mut fastrand::Rng, capacity: Resources) -> Profile {
    let gpus = [0, 0, 0, 250, 500, 1000, 1000, 2000, 3000][random.usize(..9)].min(capacity.gpus.0);
    let cpus = if random.bool() {
        1
    } else {
        random.u32(1..=capacity.cpus)
    };
    let memory = if random.bool() {
        0
    } else {
        random.u64(..=capacity.memory)
    };
    let affinity = [Affinity::Near, Affinity::Strict, Affinity::None][random.usize(..3)];
    Profile {
        need: Resources {
            cpus,
            gpus: Gpus(gpus),
            memory,
        },
        affinity,
        ..Profile::default()
    }
}

fn assert_disjoint_and_inside(running: &[Launch], share: &Share, capacity: Resources, seed: u64) {
    let mut cpus = BTreeMap::new();
    let mut gpus = HashMap::new();
    let mut total = Resources::default();
    for launch in running {
        let place = &launch.placement.place;
        let need = launch.queued.profile.need;
        assert!(
            share.by_core || place.cpus.len() == need.cpus as usize,
            "seed {seed}: {launch:?}"
        );
        assert_eq!(
            place.gpus.len(),
            need.gpus.devices() as usize,
            "seed {seed}"
        );
        for cpu in &place.cpus {
            assert!(
                share.cpus.contains(cpu) && cpus.insert(*cpu, id(launch)).is_none(),
                "seed {seed}: CPU {cpu}"
            );
        }
        for gpu in &place.gpus {
            *gpus.entry(gpu).or_insert(0) += need.gpus.per_device();
        }
        total = total.plus(&need);
    }
    assert!(
        gpus.values().all(|&held| held <= 1000) && capacity.covers(&total),
        "seed {seed}"
    );
}

#[test]
fn on_any_machine_tasks_never_overlap_never_starve_and_give_everything_back() {
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (layout, share) = random_machine(&mut random);
        let mut state = node(&layout, &share);
        let capacity = state.capacity();
        let mut running = Vec::new();
        let mut overtaken = BTreeMap::new();
        let mut next = 0;
        for step in 0.. {
            while step < 400 && overtaken.len() < 6 {
                next += 1;
                let profile = random_profile(&mut random, capacity);
                overtaken.insert(next, (profile.need, 0));
                state.accept(Batch {
                    released: random.bool(),
                    ..batch(next, profile)
                });
            }
            for launch in launches(&mut state) {
                overtaken.remove(&id(&launch));
                for (need, count) in overtaken.values_mut() {
                    *count += u32::from(!launch.queued.profile.need.covers(need));
                }
                running.push(launch);
            }
            assert_disjoint_and_inside(&running, &share, capacity, seed);
            assert!(
                overtaken
                    .values()
                    .all(|(_, count)| *count < 20 + 6 * capacity.cpus),
                "seed {seed}: a task starves"
            );
            if running.is_empty() {
                break;
            }
            let ending = random.usize(..running.len().min(3));
            finish(&mut state, running.remove(ending));
        }
        assert!(
            overtaken.is_empty(),
            "seed {seed}: tasks wait on an idle node"
        );
        state.accept(batch(
            0,
            Profile {
                need: capacity,
                affinity: Affinity::Strict,
                ..Profile::default()
            },
        ));
        assert!(
            state.launch().is_some(),
            "seed {seed}: something was not given back"
        );
    }
}
