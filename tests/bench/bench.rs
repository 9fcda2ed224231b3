//! A lab with a stopwatch.

use std::fmt::Display;
use std::ops::Deref;

use hqt_tests::{Cluster, Lab};

/// In its scripts, the command `bench` is this program.
pub struct Bench(Lab);

pub struct Cost {
    pub seconds: f64,
    /// The peak of its largest process.
    pub mebibytes: f64,
}

/// Of two measurements that were taken in turns, the round with the median ratio.
pub struct Comparison {
    /// Of the first to the second.
    pub ratio: f64,
    pub first: f64,
    pub second: f64,
}

impl Deref for Bench {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.0
    }
}

/// Prints a row of the table of results.
pub fn row(measure: impl Display, result: impl Display, target: &str) {
    println!("| {measure} | {result} | {target} |");
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

impl Bench {
    pub fn new() -> Self {
        Self::on(&Cluster::default())
    }

    pub fn on(cluster: &Cluster<'_>) -> Self {
        let lab = Lab::with(cluster);
        lab.root(&format!(
            "cp '{}' $LAB/bin/bench",
            std::env::current_exe().unwrap().display()
        ));
        Self(lab)
    }

    /// How long a script takes, with no run directory `t.hq` left from before.
    pub fn seconds(&self, script: &str) -> f64 {
        self.ok("rm -rf t.hq; sync");
        self.seconds_again(script)
    }

    /// How long a script takes, with whatever is left from before.
    pub fn seconds_again(&self, script: &str) -> f64 {
        let now = "${EPOCHREALTIME/./}";
        let timed = format!("began={now}; {{ {script}; }} >/dev/null; echo $(({now} - began))");
        let micros = self.ok(&timed).number();
        micros as f64 / 1e6
    }

    pub fn cost(&self, command: &str) -> Cost {
        let seconds = self.seconds_again(&format!("/usr/bin/time -o peak -f %M {command}"));
        Cost {
            seconds,
            mebibytes: self.lines("peak")[0].parse::<f64>().unwrap() / 1024.0,
        }
    }

    /// The peak memory so far of the running `hqt` processes that `verbs` match, together, in MiB.
    pub fn peak_of(&self, verbs: &str) -> f64 {
        let peaks = format!(
            "for pid in $(pgrep -f '^hqt ({verbs}) '); do grep VmHWM /proc/$pid/status; done"
        );
        let sum = format!("{peaks} | awk '{{ sum += $2 }} END {{ print sum }}'");
        let kibibytes = self.ok(&sum).number();
        kibibytes as f64 / 1024.0
    }
}

/// Takes turns between two measurements, since the machine's speed drifts.
pub fn compare(
    rounds: usize,
    mut measure_first: impl FnMut() -> f64,
    mut measure_second: impl FnMut() -> f64,
) -> Comparison {
    let mut all = Vec::new();
    for _ in 0..rounds {
        let first = measure_first();
        let second = measure_second();
        all.push(Comparison {
            ratio: first / second,
            first,
            second,
        });
    }
    all.sort_by(|one, other| one.ratio.total_cmp(&other.ratio));
    all.swap_remove(rounds / 2)
}
