//! Lines as people write them, after a login with Lmod.

use crate::bench::{Bench, compare, median, row};
use crate::hyperqueue;

const LOGIN: &str =
    "set +eu; source /usr/share/lmod/lmod/init/profile; set -e; export MODULEPATH=$PWD/modules";
const SETUP: &str = "module load tool\nsource venv/bin/activate\n";
const ROUNDS: usize = 9;

/// How long `script` takes after `login`, with the folder `out` empty.
fn seconds(bench: &Bench, login: &str, script: &str) -> f64 {
    bench.ok("rm -rf t.hq out; mkdir out; sync");
    let now = "${EPOCHREALTIME/./}";
    let timed = format!("{login}; began={now}; {script} >/dev/null; echo $(({now} - began))");
    bench.ok(&timed).number() as f64 / 1e6
}

fn share(bench: &Bench, count: u32, floor: (&str, &str), mut ours: impl FnMut() -> f64) -> String {
    let times = compare(ROUNDS, || seconds(bench, floor.0, floor.1), &mut ours);
    let rate = |seconds: f64| f64::from(count) / seconds;
    format!(
        "{:.2} ({:.0} of {:.0} a second)",
        times.ratio,
        rate(times.second),
        rate(times.first)
    )
}

pub fn under_lmod(bench: &Bench) {
    const COUNT: u32 = 10_000;
    bench.ok("mkdir modules; /usr/bin/python3 -m venv --without-pip venv");
    bench.write(
        "modules/tool.lua",
        "prepend_path('PATH', '/opt/tool/bin'); setenv('TOOL_HOME', '/opt/tool')",
    );
    let run = |file: &str| {
        bench.write("t", file);
        seconds(bench, LOGIN, "hqt run t")
    };
    let setup_seconds =
        median((0..ROUNDS).map(|_| run(&format!("{SETUP}/bin/true\n")) - run("/bin/true\n")));
    let loaded = format!("{LOGIN}; {}", SETUP.trim().replace('\n', "; "));
    let sweep = format!("#HQ --for i=1..{COUNT}\n/bin/true \"$i\" >\"out/$i\" 2>&1\n");

    for (what, file, login, folder, apart) in [
        (
            "Plain lines",
            "/bin/true\n".repeat(COUNT as usize),
            LOGIN,
            None,
            0.0,
        ),
        (
            "A sweep with `\"$i\"` and redirections",
            sweep.clone(),
            LOGIN,
            Some("out"),
            0.0,
        ),
        (
            "The same below `module load` and a virtual environment",
            format!("{SETUP}{sweep}"),
            &loaded,
            Some("out"),
            setup_seconds,
        ),
    ] {
        // `true` sets its locale up if it has an argument, so all sides must have one or none.
        let floor = match folder {
            Some(folder) => format!("FLOOR_OUT={folder} bench floor {COUNT} /bin/true 1"),
            None => format!("bench floor {COUNT} /bin/true"),
        };
        let ours = || run(&file) - apart;
        row(
            format!("{what}, share of the spawn floor"),
            share(bench, COUNT, (login, &floor), ours),
            "0.90",
        );

        let mut name = String::new();
        let theirs = || {
            bench.ok("rm -rf out; mkdir out; sync");
            let (found, seconds) = hyperqueue::run(bench, login, COUNT, folder);
            name = found;
            seconds
        };
        let times = compare(3, theirs, ours);
        let rate = |seconds: f64| f64::from(COUNT) / seconds;
        let result = format!(
            "{:.1} times ({:.0} and {:.0} a second)",
            times.ratio,
            rate(times.second),
            rate(times.first)
        );
        row(format!("... against {name}"), result, "3 times");
    }
    row(
        "That setup, once on each node",
        format!("{:.0} ms", setup_seconds * 1e3),
        "",
    );
}

pub fn with_bash(bench: &Bench) {
    const COUNT: u32 = 4000;
    let line = "/bin/true | /bin/true";
    bench.write("t", format!("{line}\n").repeat(COUNT as usize));
    let floor = format!("env -u BASH_ENV bench floor {COUNT} /bin/bash --norc -c '{line}'");
    let result = share(bench, COUNT, (LOGIN, &floor), || {
        seconds(bench, LOGIN, "hqt run t")
    });
    row(
        "A pipe, share of `bash -c` without `BASH_ENV`",
        result,
        "0.90",
    );
}

pub fn checked_lines(bench: &Bench) {
    bench.write(
        "t",
        "out=results\necho $((${EPOCHREALTIME/./} - began)) >first; sleep 1000\n",
    );
    bench.ok(r#"mkdir results; seq 999999 | sed 's|.*|sleep 1000 "$HQ_TASK_ID" 0.& >"$out/&.log" 2>\&1|' >>t"#);
    let run = bench.start(&format!("{LOGIN}; began=${{EPOCHREALTIME/./}} hqt run t"));
    bench.until_lines("first", 1);
    let seconds = bench.lines("first")[0].parse::<f64>().unwrap() / 1e6;
    let peak = bench.peak_of("run|guardian|executor");
    row(
        "First task of 1,000,000 lines with variables and redirections, all checked",
        format!("{seconds:.2} s, {peak:.0} MiB in all our processes"),
        "2 s, 64 MiB",
    );
    bench.ok("hqt cancel t --all");
    run.finish();
}

/// From the end of one task to the start of the next, as the tasks see it.
pub fn slow_links(bench: &Bench) {
    let task = "echo $EPOCHREALTIME >>times; sleep 1.1; echo $EPOCHREALTIME >>times";
    let mut file = format!("#HQ --name=1\n{task}\n");
    for link in 2..=16 {
        file += &format!("#HQ --name={link} --after={}\n{task}\n", link - 1);
    }
    bench.write("t", file);
    bench.ok(&format!("{LOGIN}; srun --hq-tasks=t"));
    let times: Vec<f64> = bench
        .lines("times")
        .iter()
        .map(|it| it.parse().unwrap())
        .collect();
    let millis = median(
        times[1..]
            .chunks_exact(2)
            .map(|gap| (gap[1] - gap[0]) * 1e3),
    );
    row(
        "A link in a chain of tasks of over a second, through `srun`",
        format!("{millis:.1} ms"),
        "10 ms",
    );
}
