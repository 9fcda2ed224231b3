//! How soon a task starts, and what waiting tasks take.

use hqt_tests::Cluster;

use crate::bench::{Bench, compare, median, row};

pub fn start(bench: &Bench) {
    first_of_very_many(bench);
    added_to_srun(bench);
}

fn first_of_very_many(bench: &Bench) {
    let first = "echo $((${EPOCHREALTIME/./} - began)) >first; sleep 1000";
    bench.ok(&format!(
        "echo '{first}' >t; seq 999999 | sed 's|.*|sleep 1000 # data/sample-&.fastq|' >>t"
    ));
    bench.write(
        "sweep",
        format!("#HQ --for a=1..10000 --for b=1..10000\n{first}\n"),
    );
    for (file, what) in [
        ("t", "1,000,000 lines"),
        ("sweep", "a sweep of 100 million"),
    ] {
        bench.ok("rm -f first");
        let run = bench.start(&format!("began=${{EPOCHREALTIME/./}} hqt run {file}"));
        bench.until_lines("first", 1);
        let seconds = bench.lines("first")[0].parse::<f64>().unwrap() / 1e6;
        row(
            format!("First task of {what}"),
            format!("{seconds:.2} s"),
            "2 s",
        );
        let peak = bench.peak_of("run|guardian|executor");
        row(
            format!("Memory with {what} waiting, all our processes"),
            format!("{peak:.0} MiB"),
            "64 MiB",
        );
        bench.ok(&format!("hqt cancel {file} --all"));
        run.finish();
    }
}

/// How many milliseconds longer `slower` takes than `faster`, both of which return seconds.
fn added_millis(slower: impl Fn() -> f64, faster: impl Fn() -> f64) -> f64 {
    median((0..31).map(|_| (slower() - faster()) * 1e3))
}

fn added_to_srun(bench: &Bench) {
    bench.write("t", "/bin/true\n");
    let empty_srun = || bench.seconds("srun /bin/true");
    let ours = added_millis(|| bench.seconds("srun --hq-tasks=t"), empty_srun);
    row(
        "What a small file adds to an empty `srun`",
        format!("{ours:.0} ms"),
        "50 ms",
    );
    let bare = Bench::on(&Cluster {
        without_plugin: true,
        ..Cluster::default()
    });
    let plugins = added_millis(empty_srun, || bare.seconds("srun /bin/true"));
    row(
        "What the plugin adds to an `srun` that does not use it",
        format!("{plugins:.1} ms"),
        "",
    );
}

pub fn chain(bench: &Bench) {
    let mut file = String::from("#HQ --name=1\n/bin/true\n");
    for link in 2..=1000 {
        file += &format!("#HQ --name={link} --after={}\n/bin/true\n", link - 1);
    }
    bench.write("t", file);
    // The seconds of 1,000 links are the milliseconds of one.
    let millis = median((0..5).map(|_| bench.seconds("hqt run t")));
    row(
        "A link in a chain of 1,000 tasks",
        format!("{millis:.1} ms"),
        "5 ms",
    );
}

/// Both sides start one step after another, each of which takes all its nodes' CPUs.
pub fn ranks(_: &Bench) {
    const STEPS: u32 = 40;
    let bench = Bench::on(&Cluster {
        with_host_names: true,
        ..Cluster::default()
    });
    for (nodes, plugin) in [(1, "pmi2"), (3, "pmi2"), (3, "pmix")] {
        let ranks = 2 * nodes;
        bench.write(
            "t",
            format!("#HQ --ranks={ranks} --mpi={plugin} --for i=1..{STEPS}\nsrun /bin/true\n"),
        );
        let job = format!("-N{nodes} --exclusive");
        let bare =
            format!("for i in {{1..{STEPS}}}; do srun -n{ranks} --mpi={plugin} /bin/true; done");
        let times = compare(
            5,
            || bench.seconds(&format!("srun {job} --hq-tasks=t")),
            || bench.seconds(&format!("salloc {job} bash -ec '{bare}'")),
        );
        let millis = |seconds: f64| seconds * 1e3 / f64::from(STEPS);
        row(
            format!(
                "A task of {ranks} ranks on {nodes} of the nodes with {plugin}, against a bare step"
            ),
            format!(
                "{:.2} times ({:.0} and {:.0} ms)",
                times.ratio,
                millis(times.first),
                millis(times.second)
            ),
            "1.2 times",
        );
    }
}
