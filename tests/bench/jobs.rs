//! Job arrays, the look-alikes and `hqt api`.

use hqt_tests::Job;

use crate::bench::{Bench, compare, median, row};

/// Returns once scripts may use the look-alikes, with `. packed`.
fn open_pack(bench: &Bench) -> Job {
    bench.write("engine", "#!/bin/bash\ndeclare -p PATH HQT_PACK >saved; mv saved packed; until [ -e go ]; do sleep 1; done\n");
    let run = bench.start("hqt pack --dir=run --quiet -- ./engine");
    bench.until("[ -e packed ]");
    run
}

fn close(bench: &Bench, run: Job) {
    bench.ok("hqt cancel run --all; touch go");
    run.finish();
}

pub fn array(bench: &Bench) {
    const COUNT: u32 = 5000;
    bench.write("t", format!("#!/bin/bash\n#SBATCH --array=1-{COUNT}\n/bin/echo \"$SLURM_ARRAY_TASK_ID\" >/dev/null\n"));
    // The floor gets a job's variables too: bash takes time over each.
    bench.write(
        "probe",
        "#!/bin/bash\n#SBATCH --array=1\nexport -p >variables\n",
    );
    bench.ok("hqt run probe");
    let seconds = compare(
        9,
        || bench.seconds(&format!(". ./variables; bench floor {COUNT} /bin/bash t")),
        || bench.seconds("hqt run t"),
    );
    let rate = |seconds: f64| f64::from(COUNT) / seconds;
    row(
        "Array elements, against bare bash running that script",
        format!(
            "{:.2} ({:.0} of {:.0} a second)",
            seconds.ratio,
            rate(seconds.second),
            rate(seconds.first)
        ),
        "0.90",
    );
}

/// On both sides the jobs wait behind one that sleeps, so only their submission takes time.
pub fn lookalikes(bench: &Bench) {
    let run = open_pack(bench);
    let blocker = "sbatch --parsable -o /dev/null --wrap 'sleep 1000'";
    bench.ok(&format!("{blocker} >real; . ./packed; {blocker} >ours"));
    let hundred = |side: &str| {
        format!(
            "read -r id <{side}; for i in {{1..100}}; do sbatch -d afterok:$id --wrap true; done"
        )
    };
    let seconds = compare(
        5,
        || bench.seconds(&format!(". ./packed; {}", hundred("ours"))),
        || bench.seconds(&hundred("real")),
    );
    row(
        "The look-alike `sbatch`, against the real one",
        format!(
            "{:.2} times ({:.1} and {:.1} ms)",
            seconds.ratio,
            seconds.first * 10.0,
            seconds.second * 10.0
        ),
        "1 time",
    );

    bench.ok("scancel --me; . ./packed; for i in {1..995}; do sbatch -Q -a 1-100 -d afterok:$(<ours) --wrap true; done");
    for command in ["squeue -r", "sacct --array"] {
        assert!(bench.ok(&format!(". ./packed; {command} | wc -l")).number() > 100_000);
        let seconds =
            median((0..5).map(|_| bench.seconds_again(&format!(". ./packed; {command}"))));
        row(
            format!("`{command}` with 100,000 jobs, in 1,496 submissions"),
            format!("{seconds:.2} s"),
            "1 s",
        );
    }
    close(bench, run);
}

const CLIENT: &str = r#"
import json, statistics, subprocess, sys, time
api = subprocess.Popen(["hqt", "api", "run"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
def send(**request): api.stdin.write(json.dumps(request) + "\n")
def until(key, value):
    while (line := json.loads(api.stdout.readline())).get(key) != value: pass
    return line
send(id="f", op="follow")
delays = []
for n in range(101):
    send(id=f"d{n}", op="add", tasks=[{"cmd": "echo $EPOCHREALTIME >ended"}])
    until("event", "ended")
    delays.append(time.time() - float(open("ended").read()))
send(id="b", op="add", tasks=[{"cmd": "sleep 1000", "name": "first"}])
began = time.time()
for n in range(200):
    send(id=n, op="add", tasks=[{"cmd": f"./analyse sample-{n}-{i}.fastq", "after": "first"} for i in range(1000)])
assert until("id", 199)["ok"]
print(statistics.median(delays) * 1e3, max(delays) * 1e3, 200_000 / (time.time() - began))
api.kill()
"#;

pub fn api(bench: &Bench) {
    let run = open_pack(bench);
    bench.write("client.py", CLIENT);
    let figures = bench.ok("python3 client.py").text();
    let figures: Vec<f64> = figures
        .split_whitespace()
        .map(|it| it.parse().unwrap())
        .collect();
    row(
        "From a task's end to its event in `hqt api`: median; longest of 101",
        format!("{:.0}; {:.0} ms", figures[0], figures[1]),
        "50 ms",
    );
    row(
        "Tasks that `hqt api` takes in a second, in batches of 1,000",
        format!("{:.0}", figures[2]),
        "20,000",
    );

    let follower = bench.start(
        r#"echo '{"id": 1, "op": "follow"}' | hqt api run | until [ -e go ]; do sleep 1; done"#,
    );
    let before = bench.peak_of("pack|api");
    bench.ok(r#"hqt cancel run --all; hqt add run --wait --for i=1..300000 --cpus=1 --after=first -- true >/dev/null || true"#);
    bench.ok("hqt add run --wait --for i=1..100000 -- /bin/true >/dev/null");
    row(
        "Memory that 600,000 ends add, for a client that has stopped reading",
        format!("{:.0} MiB", bench.peak_of("pack|api") - before),
        "bounded",
    );
    close(bench, run);
    follower.finish();
}
