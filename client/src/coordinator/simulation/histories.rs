//! Random runs with random troubles, each made from one seed.
//!
//! `HQT_HISTORIES=FIRST..END` chooses the seeds. With a single seed, all that happens is printed.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use fastrand::Rng;
use hqt_core::ids::{IdRange, JobId, TaskId};
use hqt_core::ranks::AllOf;
use hqt_core::storage::blockage::BlockageKind;
use hqt_core::task::Gpus;
use hqt_core::workload::group::Wait;
use nix::sys::signal::Signal;

use super::owner::Occasion;
use super::script::{GroupScript, TaskScript};
use super::setup::{MEBIBYTE, Setup, node};
use super::time::{FOR_EVER, TICK, millis, minutes, seconds};
use super::trouble::Trouble;
use super::world::World;
use crate::coordinator::settings::{JobOwner, Supply};

const QUICK_SEEDS: Range<u64> = 0..400;
/// Each has once found a fault that the quick seeds miss.
const RARE_SEEDS: [u64; 8] = [
    29_556, 51_631, 62_851, 204_106, 245_076, 298_725, 363_403, 531_136,
];
/// Further failures are not looked for.
const MAX_FAILURES: usize = 20;
/// Two failures are too few to tell a broken node from bad luck.
const VICTIMS_OF_A_BROKEN_NODE: usize = 2;

fn one_in(count: u32, random: &mut Rng) -> bool {
    random.u32(..count) == 0
}

fn random_setup(random: &mut Rng) -> Setup {
    let nodes = random.usize(1..=4);
    let mut setup = match random.u8(..8) {
        0 => Setup::local(),
        1 => Setup::step(JobOwner::User, nodes),
        2 | 3 => Setup::sbatch(nodes),
        4 | 5 => Setup::srun(nodes),
        _ => Setup::pool(random.u32(1..=3), nodes.min(2)),
    };
    if let Supply::Step {
        redirects_output, ..
    } = &mut setup.supply
    {
        *redirects_output = one_in(8, random);
    }
    let has_gpus = one_in(4, random);
    for capacity in &mut setup.nodes {
        *capacity = node(
            random.u32(2..=4),
            if has_gpus { random.u32(0..=2) } else { 0 },
        );
    }
    setup.has_plugin = !one_in(4, random);
    if one_in(6, random) {
        setup.time_limit = Some(seconds(random.u64(5..=30)));
    }

    let settings = &mut setup.settings;
    settings.lease = seconds(random.u64(3..=10));
    settings.grace = seconds(random.u64(1..=3));
    settings.quota_wait = seconds(random.u64(5..=30));
    settings.is_open = one_in(6, random);
    settings.keeps_nodes = random.bool();
    settings.idle = Some(seconds(random.u64(2..=8)));
    if one_in(8, random) {
        settings.limits.jobs = Some(random.u32(2..=6));
    }

    if one_in(16, random) {
        settings.limits.max_fails = Some(random.u32(1..=8));
    }

    if one_in(40, random) {
        setup.groups = hundreds_of_sizes(has_gpus, random);
        return setup;
    }
    let odds_of_doom = random.choice([0.0, 0.0, 0.05, 0.5]).unwrap();
    for number in 0..random.usize(1..=4) {
        let mut group = random_group(odds_of_doom, has_gpus, random);
        for input in 0..number {
            if one_in(4, random) {
                group
                    .after
                    .push((random.choice([Wait::Success, Wait::End]).unwrap(), input));
            }
        }
        setup.groups.push(group);
    }
    setup
}

fn random_group(odds_of_doom: f64, has_gpus: bool, random: &mut Rng) -> GroupScript {
    // A few long tasks outlast a lease, and leave room for a second attempt beside them.
    let kinds = [
        (16, 300),
        (16, 2000),
        (16, 2000),
        (16, 12_000),
        (3, 40_000),
        (3, 40_000),
    ];
    let (most_tasks, longest) = random.choice(kinds).unwrap();
    let mut group = GroupScript::of(0, Duration::ZERO);
    for _ in 0..random.usize(1..=most_tasks) {
        group.tasks.push(TaskScript {
            length: millis(random.u64(..longest)),
            is_doomed: random.f64() < odds_of_doom,
        });
    }
    group.need.cpus = random.choice([1, 1, 1, 2, 2, 4]).unwrap();
    if has_gpus && random.bool() {
        group.need.gpus = Gpus::whole(random.u32(1..=2));
    }
    if one_in(5, random) {
        group.need.memory = random.u64(100..=700) * MEBIBYTE;
    }
    group.priority = random.i32(0..=1);
    group.retries = random.u32(0..=1);
    group.takes_licence = one_in(6, random);
    if one_in(8, random) {
        group.time_request = Some(seconds(random.u64(1..=15)));
    }
    group
}

/// Gives most groups ranks, and some a time limit.
fn widen(setup: &mut Setup, random: &mut Rng) {
    for group in setup.groups.iter_mut().take(4) {
        if random.bool() {
            group.time_limit = group.tasks.iter().map(|task| task.length + TICK).max();
        }
        if one_in(3, random) {
            continue;
        }
        let ranks = random.u32(1..=6);
        group.need.cpus = group.need.cpus.min(2);
        group.shape.ranks = Some(ranks);
        if one_in(8, random) {
            group.shape.ranks = Some(ranks.div_ceil(3));
            group.shape.takes_all = random.choice([AllOf::Cpus, AllOf::CpusAndGpus]);
        } else if random.bool() {
            group.shape.nodes = Some(random.u32(1..=ranks.min(3)));
        }
    }
    if let Supply::Pool { limits, .. } = &mut setup.supply {
        limits.widths.most += random.u32(0..=2);
    }
}

/// Each task has a size of its own, and the first ones may be too large for any node.
fn hundreds_of_sizes(has_gpus: bool, random: &mut Rng) -> Vec<GroupScript> {
    let awkward = random.u64(0..=200);
    let mut groups = Vec::new();
    for number in 0..awkward + random.u64(20..=100) {
        let mut group = GroupScript::of(1, millis(random.u64(..400)));
        group.need.memory = (number + 1) * MEBIBYTE;
        if number < awkward && has_gpus {
            group.need.gpus = Gpus::ONE;
        } else if number < awkward {
            group.need.memory += 1024 * MEBIBYTE;
        }
        groups.push(group);
    }
    groups
}

/// Shorter than a lease, about as long, or much longer.
fn random_length(random: &mut Rng) -> Duration {
    match random.u8(..10) {
        0..4 => millis(random.u64(100..3000)),
        4..9 => millis(random.u64(3000..15_000)),
        _ => seconds(random.u64(15..60)),
    }
}

/// `None` if there is nothing that the chosen trouble could befall.
fn random_trouble(world: &World, random: &mut Rng) -> Option<Trouble> {
    let site = &world.site;
    let length = random_length(random);
    let job = random.choice(
        site.slurm
            .jobs
            .iter()
            .filter(|job| !job.is_ending())
            .map(|job| job.id)
            .collect::<Vec<JobId>>(),
    );
    let is_local = site.setup.supply == Supply::ThisMachine;
    let present = (1..=site.nodes.len()).filter(|number| !site.nodes[number - 1].has_exited());
    let node = random.choice(present.collect::<Vec<usize>>());
    let is_remote = |number: &usize| !is_local || site.nodes[number - 1].hello.launch.is_none();
    let remote = node.filter(is_remote);
    let length_or_for_ever = if one_in(6, random) { FOR_EVER } else { length };
    let kinds = [
        BlockageKind::Full,
        BlockageKind::Failing,
        BlockageKind::Stalled,
    ];
    Some(match random.u8(..34) {
        0 | 1 => Trouble::Broken(node?),
        2 | 3 => Trouble::Hang(remote?, length_or_for_ever),
        4..=6 => Trouble::CutOff(remote?, length_or_for_ever),
        7..=9 => Trouble::CannotWrite(node?, random.choice(kinds)?, length),
        10 => Trouble::Killed(node?),
        11 => random.choice([
            Trouble::Unusable(node?),
            Trouble::CannotStart(node?),
            Trouble::SlowToProbe(node?, length_or_for_ever),
        ])?,
        12 | 13 => Trouble::DiskStalls(length),
        14 if one_in(3, random) => Trouble::SummaryUnwritable(length),
        14 => Trouble::DiskFull(length),
        15 => Trouble::QuotaAtMargin(length),
        16 | 17 => Trouble::Suspend(job?, length),
        18 => random.choice([Trouble::Scancel(job?), Trouble::SrunKilled])?,
        19 | 20 => Trouble::SlurmOutage(length),
        21 => Trouble::CtrlZ(length),
        22 => random.choice([
            Trouble::TerminalStalls(length),
            Trouble::ClockJumps(minutes(60)),
        ])?,
        23 => Trouble::Signal(random.choice([Signal::SIGINT, Signal::SIGTERM, Signal::SIGUSR1])?),
        24 if one_in(8, random) => Trouble::HostDies,
        24 | 25 => Trouble::CoordinatorKilled,
        26 => Trouble::Rival {
            is_nearby: random.bool(),
        },
        27..=29 => Trouble::Add(random_group(0.1, false, random)),
        30 | 31 => {
            let count = site.script.all_ids().size();
            let first = random.u32(..count);
            let end = random.u32(first + 1..=count);
            Trouble::Cancel(TaskId::FIRST + first..TaskId::FIRST + end)
        }
        32 => random.choice([Trouble::Drain, Trouble::Close])?,
        _ => random.choice([Trouble::JoinMachine, Trouble::JoinJob])?,
    })
}

fn live_through(seed: u64, is_traced: bool) {
    let mut random = Rng::with_seed(seed);
    let mut setup = random_setup(&mut random);
    if seed % 3 == 1 && !RARE_SEEDS.contains(&seed) {
        widen(&mut setup, &mut Rng::with_seed(!seed));
    }
    let mut world = World::new(setup, random.fork());
    world.site.is_traced = is_traced;
    world.site.trace(format_args!("{:?}", world.site.setup));
    world.continuation = random.choice([Occasion::User, Occasion::NextJob]);

    let mut troubles = Vec::new();
    for _ in 0..random.u8(0..=7) {
        // Troubles come singly, and in bursts.
        let longest_pause = random.choice([4, 40, 160]).unwrap();
        world.run_for(TICK * random.u32(..longest_pause));
        if !world.is_over()
            && let Some(trouble) = random_trouble(&world, &mut random)
        {
            troubles.push(trouble.clone());
            world.cause(trouble.clone());
            // An answer is most likely to be untrue if the coordinator dies as it gives it.
            if matches!(trouble, Trouble::Add(_) | Trouble::Cancel(_)) && one_in(4, &mut random) {
                world.run_for(TICK * random.u32(1..=6));
                world.cause(Trouble::CoordinatorKilled);
            }
        }
    }
    world.run_to_end();
    let victims = world.referee.run_finished(&world.site);

    // What a broken node costs is certain only while another could take all of its tasks.
    let site = &world.site;
    if let [Trouble::Broken(broken)] = troubles[..]
        && !site.script.has_doomed_tasks()
        && site.setup.time_limit.is_none()
        && site.setup.settings.limits.max_fails.is_none()
        && site.setup.settings.keeps_nodes
        && site
            .setup
            .groups
            .iter()
            .all(|group| group.after.is_empty() && group.shape.is_plain())
        && matches!(site.setup.supply, Supply::Step { .. })
    {
        let capacity = site.nodes[broken - 1].capacity();
        let covering = site
            .nodes
            .iter()
            .filter(|node| node.capacity().covers(&capacity));
        assert!(
            covering.count() < 2 || victims <= VICTIMS_OF_A_BROKEN_NODE,
            "rule 3: a broken node has cost {victims} tasks"
        );
    }
}

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("HQT_HISTORIES") else {
        return QUICK_SEEDS;
    };
    match text.split_once("..") {
        Some((first, end)) => first.parse().unwrap()..end.parse().unwrap(),
        None => text.parse().map(|seed| seed..seed + 1).unwrap(),
    }
}

#[test]
fn the_rare_histories_keep_the_five_rules() {
    for seed in RARE_SEEDS {
        live_through(seed, false);
    }
}

#[test]
fn every_history_keeps_the_five_rules() {
    let seeds = seeds();
    let is_traced = seeds.end == seeds.start + 1;
    let mut failures = Vec::new();
    for seed in seeds {
        if catch_unwind(AssertUnwindSafe(|| live_through(seed, is_traced))).is_err() {
            eprintln!("that was seed {seed}");
            failures.push(seed);
        }
        if failures.len() >= MAX_FAILURES {
            break;
        }
    }
    assert!(
        failures.is_empty(),
        "see each with HQT_HISTORIES=SEED: {failures:?}"
    );
}
