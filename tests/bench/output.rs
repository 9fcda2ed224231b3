//! Tasks that write a great deal.

use crate::bench::{Bench, compare, row};

pub fn capture(bench: &Bench) {
    bench.write("t", "cat data\n");
    let log = "seq -f 'step %.0f: loss 0.25, rate 1e-4, checkpoint /scratch/model.pt' 9000000";
    for (kind, source) in [
        ("a log", log),
        ("random bytes", "head -c 500M /dev/urandom"),
    ] {
        bench.ok(&format!("{source} >data"));
        for (how, sync) in [("", ""), (", synced", "; sync copy")] {
            let cat = || {
                bench.ok("rm -f copy");
                bench.seconds(&format!("cat data | cat >copy{sync}"))
            };
            let share = compare(5, cat, || bench.seconds("hqt run t")).ratio;
            row(
                format!("Capturing {kind}, against `cat` through a pipe to a file{how}"),
                format!("{share:.2}"),
                if sync.is_empty() { "0.5" } else { "" },
            );
        }
    }
}

pub fn flood(bench: &Bench) {
    bench.ok("head -c 5M /dev/urandom >data");
    for (what, count, task) in [
        (
            "one task that writes 10 GB",
            1,
            "yes 'a line of output' | head -c 10GB",
        ),
        ("400 that write at once", 400, "cat data"),
    ] {
        let wait = "echo >>started; until [ -e go ]; do sleep 1; done";
        let peak = "grep -oP 'VmHWM:\\s*\\K[0-9]+' /proc/$PPID/status >peak";
        bench.write(
            "t",
            format!("#HQ --name=a --for i=1..{count}\n{wait}; {task}\n#HQ --after=a\n{peak}\n"),
        );
        bench.ok("rm -f started go");
        let run = bench.start("hqt run t --fresh --cpus=0 --jobs=400");
        bench.until_lines("started", count);
        bench.write("go", "");
        run.finish().exits(0);
        row(
            format!("Executor's memory with {what}"),
            format!("{} MiB", bench.ok("cat peak").number() >> 10),
            "128 MiB",
        );
    }
}
