use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use hqt_core::task::{Affinity, Attempt, Command, Gpus, Profile, Task};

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
    (1..=4).for_each(|task| state.accept(batch(task, sized(1, 0))));
    (5..=6).for_each(|task| state.accept(batch(task, sized(1, 1))));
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
    let (mut cpus, mut gpus, mut total) = (BTreeMap::new(), HashMap::new(), Resources::default());
    for launch in running {
        let (place, need) = (&launch.placement.place, launch.queued.profile.need);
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
        place
            .gpus
            .iter()
            .for_each(|gpu| *gpus.entry(gpu).or_insert(0) += need.gpus.per_device());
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
        let (mut running, mut overtaken, mut next) = (Vec::new(), BTreeMap::new(), 0);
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
                overtaken.values_mut().for_each(|(need, count)| {
                    *count += u32::from(!launch.queued.profile.need.covers(need))
                });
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
