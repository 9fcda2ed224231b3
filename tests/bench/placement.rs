//! The work per task that a node does under its one lock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hqt_core::ids::TaskId;
use hqt_core::protocol::messages::Report;
use hqt_core::task::{Attempt, Batch, Command, Gpus, Outcome, Profile, Resources, Task, Usage};
use hqt_executor::node::state::NodeState;
use hqt_executor::placement::Placer;
use hqt_executor::topology::hwloc::Machine;
use hqt_executor::topology::layout::{Gpu, Location};
use hqt_executor::topology::share::Share;

use crate::bench::{Bench, median, row};

const WAITING: u32 = 1_000_000;
const MEASURED: u32 = 200_000;

/// Microseconds to release one task and place the next, on a full node.
fn micros(need: Resources) -> f64 {
    let layout = Machine::synthetic("pack:2 numa:2 l2:17 core:1 pu:4")
        .unwrap()
        .layout();
    let gpu = |number: usize| Gpu {
        id: number.to_string(),
        location: Some(Location {
            cores: layout.memory[number / 2].cores.clone(),
            path: vec![number as u64],
        }),
    };
    let share = Share {
        gpus: (0..8).map(gpu).collect(),
        ..Share::of_cpus(&layout, &layout.cpus())
    };
    let mut state = NodeState::new(Placer::new(&layout, &share), u32::MAX);
    let task = |task| Task {
        attempt: Attempt { task, number: 0 },
        fingerprint: 0,
        command: Command::Words(Vec::new()),
        variables: Vec::new(),
        node_step: None,
        own_steps: Vec::new(),
        script: None,
    };
    let profile = Arc::new(Profile {
        need,
        ..Profile::default()
    });
    state.accept(Batch {
        profile,
        awaited: false,
        released: false,
        tasks: (0..WAITING + MEASURED).map(TaskId).map(task).collect(),
    });
    let mut running: VecDeque<_> = std::iter::from_fn(|| state.launch()).collect();
    let began = Instant::now();
    for _ in 0..MEASURED {
        let ended = running.pop_front().unwrap();
        let report = Report {
            attempt: ended.queued.task.attempt,
            outcome: Outcome::Succeeded,
            unix_millis: 0,
            usage: Usage::default(),
            output_bytes: 0,
            stderr_tail: Default::default(),
            has_value: false,
        };
        state.finish(ended, &report.outcome, Duration::ZERO);
        state.stored(vec![report]);
        state.take_messages();
        running.extend(std::iter::from_fn(|| state.launch()));
    }
    began.elapsed().as_secs_f64() * 1e6 / f64::from(MEASURED)
}

pub fn serial_work(bench: &Bench) {
    // The floor starts processes on two threads.
    let micros_per_start = bench.seconds("bench floor 4000 /bin/true") * 2.0 / 4000.0 * 1e6;
    for (cpus, gpus, name) in [
        (1, 0, "1 CPU"),
        (8, 0, "8 CPUs"),
        (32, 1, "32 CPUs and a GPU"),
    ] {
        let need = Resources {
            cpus,
            gpus: Gpus::whole(gpus),
            memory: 0,
        };
        let micros = median((0..3).map(|_| micros(need)));
        let result = format!(
            "{micros:.1} µs, {:.2}% of a process start",
            micros / micros_per_start * 100.0
        );
        row(
            format!("Placing and releasing {name}, among 272 CPUs and 8 GPUs"),
            result,
            "1%",
        );
    }
}
