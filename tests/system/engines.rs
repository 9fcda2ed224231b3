//! Real workflow engines with their own Slurm backends, under `sbatch --hq-pack`. `rigs/engines` installs them.

use std::path::Path;

use hqt_tests::Lab;

const ENGINES: &str = "/var/tmp/hqt-test-engines";
const PACK: &str = "sbatch --wait -N3 --exclusive --mem=0 -o log --hq-dir=run --hq-pack";
const SNAKEMAKE: &str = "snakemake --executor slurm --jobs 9 --slurm-init-seconds-before-status-checks 1 \
                         --seconds-between-status-checks 1";

fn lab() -> Lab {
    let lab = Lab::slurm();
    lab.bring("tests/engines/.");
    lab
}

/// Returns what the engine has printed.
fn pack(lab: &Lab, programs: &str, command: &str, status: i32) -> String {
    let outcome = lab.run(&format!(
        "USER=$(id -un) PATH={ENGINES}/{programs}/bin:$PATH {PACK} {command}"
    ));
    let log = lab.lines("log").join("\n");
    assert_eq!(
        outcome.status,
        status,
        "{log}\n{}",
        lab.run("hqt list run; tail slurm-*.out").text()
    );
    log
}

/// Stops an engine while a job of its runs. Slurm has seen `packs` jobs by then, and no others.
fn stop(lab: &Lab, programs: &str, command: &str, signal: &str, packs: u32) {
    lab.write(
        "engine",
        format!("#!/bin/bash\necho $$ >engine.pid\nexec {command}\n"),
    );
    let run = lab.start(&format!(
        "USER=$(id -un) PATH={ENGINES}/{programs}/bin:$PATH {PACK} ./engine"
    ));
    lab.until("[ -e started ]");
    lab.ok(&format!("kill -{signal} $(cat engine.pid)"));
    run.finish();
    assert_eq!(lab.status("run")["state"], "finished");
    lab.until_no_process_is_left();
    lab.ok("squeue --noheader --states=all | wc -l")
        .prints(format!("{packs}\n"));
}

/// The script prints what a good job has given, and that a bad one has failed. With `hang`, a job does that.
fn works_fails_and_stops(lab: &Lab, programs: &str, command: &str) -> String {
    let log = pack(lab, programs, command, 0);
    assert!(
        log.contains("good: 32\n") && log.contains("bad: failed\n"),
        "{log}"
    );
    assert!(lab.column("run", "state").contains("failed"));
    // Parsl leaves a helper of its own behind unless it may tidy up.
    let signal = if command.contains("parsl") {
        "INT"
    } else {
        "TERM"
    };
    stop(lab, programs, &format!("{command} hang"), signal, 2);
    log
}

fn has_condas_engines() -> bool {
    let is_there = Path::new(ENGINES).join("r.packages").exists();
    if !is_there {
        // Written past the test harness, which would hide it.
        let _ = std::io::Write::write_all(
            &mut std::io::stderr(),
            b"without micromamba, clustermq and targets are not tried\n",
        );
    }
    is_there
}

#[test]
fn snakemake_with_its_slurm_plugin() {
    let lab = lab();
    let log = pack(
        &lab,
        "python",
        &format!("{SNAKEMAKE} --keep-going all bad"),
        1,
    );
    assert!(
        log.contains("Error in rule bad") && log.contains("SLURM status is: 'FAILED'"),
        "{log}"
    );
    lab.ok("cat good.*").prints("1 2\n2 2\n");
    stop(&lab, "python", &format!("{SNAKEMAKE} hang"), "INT", 2);
}

#[test]
fn dask_jobqueue() {
    works_fails_and_stops(&lab(), "python", "python with_dask.py");
}

#[test]
fn submitit() {
    let log = works_fails_and_stops(&lab(), "python", "python with_submitit.py");
    assert!(
        log.contains("ranks: [(0, 4), (1, 4), (2, 4), (3, 4)]\nrestarts: 1\n"),
        "{log}"
    );
}

#[test]
fn parsl() {
    works_fails_and_stops(&lab(), "python", "python with_parsl.py");
}

#[test]
fn batchtools() {
    works_fails_and_stops(&lab(), "python", "Rscript with_batchtools.R");
}

#[test]
fn clustermq() {
    if has_condas_engines() {
        works_fails_and_stops(&lab(), "r", "Rscript with_clustermq.R");
    }
}

#[test]
fn targets_with_crew() {
    if has_condas_engines() {
        let lab = lab();
        lab.bring("examples/crew/.");
        works_fails_and_stops(&lab, "r", "Rscript with_targets.R");
    }
}

/// Nextflow itself has not run. These are the calls in its `SlurmExecutor`.
#[test]
fn the_calls_of_nextflow() {
    let lab = Lab::local();
    let header = "#SBATCH -J nf-align_(1)\n#SBATCH -o /dev/null\n#SBATCH --no-requeue\n#SBATCH --signal B:USR2@30\n\
                  #SBATCH -c 1\n#SBATCH -t 01:00:00\n#SBATCH --mem 100M\n#SBATCH -p long\n#SBATCH -A lab\n";
    lab.write(
        "one",
        format!("#!/bin/bash\n{header}touch started; sleep 1000\n"),
    );
    lab.write(
        "array",
        format!("#!/bin/bash\n#SBATCH --array 0-2\n{header}exit $SLURM_ARRAY_TASK_ID\n"),
    );
    lab.ok("chmod -x one array");
    lab.write(
        "nextflow",
        r#"#!/bin/bash -eu
        a=$(sbatch array | sed -n 's/^Submitted batch job \([0-9]*\)$/\1/p')
        j=$(sbatch one | sed -n 's/^Submitted batch job \([0-9]*\)$/\1/p')
        until [ -e started ] && [ "$(squeue -h | wc -l)" = 1 ]; do sleep 0.05; done
        squeue --noheader -o '%i %t' -t all -p long -u "$(id -un)" | sed "s/$a/A/; s/$j/J/"
        scancel "$j"
        while squeue -h | grep -q .; do sleep 0.05; done
        squeue --noheader -o '%i %t' -t all --only-job-state | sed -n "s/$j/J/p"
        "#,
    );
    lab.ok("hqt pack -- ./nextflow")
        .prints("A_0 CD\nA_1 F\nA_2 F\nJ R\nJ CA\n");
}
