//! `hqt pack` without Slurm, and what its look-alikes do that Slurm's own cannot be asked to.

use hqt_tests::{Lab, Outcome};
use nix::sys::signal::Signal;

use crate::UNTIL_GO;

const PACK: &str = "hqt pack --dir=run --quiet -- ./engine";
const SETTLE: &str = "while squeue -h | grep -q .; do sleep 0.05; done";

fn pack(lab: &Lab, script: &str) -> Outcome {
    lab.write("engine", format!("#!/bin/bash\n{script}\n"));
    lab.run(PACK)
}

#[test]
fn it_ends_when_the_command_and_its_jobs_have_and_exits_as_the_command_did() {
    let lab = Lab::local();
    pack(
        &lab,
        "sbatch -Q -o out --wrap 'sleep 0.5; echo late; exit 9'; exit 7",
    )
    .exits(7)
    .says("its COMMAND failed, with status 7");
    assert_eq!(lab.lines("out"), ["late"]);
    lab.run("hqt wait run").exits(7);
    pack(&lab, "true").exits(0).says_times("COMMAND failed", 0);
    pack(
        &lab,
        "sbatch -Q -o out --wrap 'sleep 0.5; echo kept'; exit 255",
    )
    .exits(255);
    assert_eq!(lab.lines("out"), ["kept"]);
    pack(&lab, "hqt drain run; sleep 1000").exits(3);
    lab.until_no_process_is_left();
    lab.run("hqt pack -- ./none")
        .exits(127)
        .says("cannot run ./none");
    lab.run("hqt pack engine")
        .exits(2)
        .says("needs a COMMAND after `--`");
    lab.run("hqt pack --cpus=2 -- true")
        .exits(2)
        .says("task options");
}

#[test]
fn an_earlier_packs_jobs_do_not_run_again_and_keep_their_ids() {
    let lab = Lab::local();
    lab.write("engine", format!("#!/bin/bash\nsbatch -W --parsable --wrap 'echo >>ran; false' >id\nsbatch -Q --wrap 'echo >>ran; sleep 1000'\ntrap 'touch tidied; exit' TERM\n{UNTIL_GO}\n"));
    let run = lab.start(&format!("exec {PACK}"));
    lab.until_lines("ran", 2);
    run.signal(Signal::SIGINT);
    run.finish().exits(3);
    lab.ok("test -e tidied");
    lab.until_no_process_is_left();

    pack(
        &lab,
        "squeue -h -t all -o %T; sacct -nXP -o state -j $(cat id)",
    )
    .exits(0)
    .prints("FAILED\nCANCELLED\nFAILED\n");
    assert_eq!(lab.lines("ran").len(), 2);
}

#[test]
fn what_cannot_be_obeyed_is_refused_by_name_and_adds_nothing() {
    let lab = Lab::local();
    for (command, complaint) in [
        (
            "sbatch -c999 --wrap true",
            "needs 999 CPUs; the largest node has 2",
        ),
        ("sbatch -N2 --wrap true", "needs 2 nodes"),
        ("scancel ''", "Invalid job id"),
        (
            "sbatch -a 4294967295 --wrap true",
            "--array=4294967295 is not",
        ),
        ("sbatch --hold --wrap true", "--hold is not supported"),
        (
            "sbatch --begin=noon --wrap true",
            "--begin is not supported",
        ),
        (
            "sbatch --container-image=x --wrap true",
            "--container-image is not supported",
        ),
        (
            "sbatch -d after:1 --wrap true",
            "may have afterok, afterany",
        ),
        (
            "sbatch -d afterok:17 --wrap true",
            "`17` is no job of this run",
        ),
        (
            "printf '#!/bin/sh\\n#SBATCH -L matlab\\n' | sbatch",
            "--licenses is not supported",
        ),
        ("squeue -o %Y", "the field %Y is not supported"),
        ("squeue --json", "--json"),
        ("scancel -s USR1 1", "--signal=USR1 is not supported"),
        ("scontrol hold 1", "`hold 1` is not supported"),
    ] {
        pack(&lab, command).exits(1).says(complaint);
    }
    assert_eq!(lab.list("run").len(), 0);
}

#[test]
fn sacct_writes_as_its_manual_says() {
    let lab = Lab::local();
    let script = format!(
        "show() {{ sacct \"$@\" | sed \"s/$j/J________/; s/$a/A________/; s/by $UID/by U/\"; }}
         j=$(sbatch --parsable -J a-rather-long-name -A lab --wrap 'exit 3')
         a=$(sbatch --parsable -a 1-4%1 --wrap 'touch started; sleep 1000')
         until [ -e started ] && [ \"$(squeue -h -j $j)\" = '' ]; do sleep 0.05; done
         show -j $j
         show -nXP -j $a -o jobid,state
         show -nX --parsable --delimiter=, -j ${{a}}_3,$j --format=State,ExitCode
         show -nX -j $j -o 'jobname%20,state%-8,exitcode'
         scancel $a; {SETTLE}
         show -nP -j ${{a}}_1 -o state,exitcode
         show -nXP -o state -s F -S now-1hour -E now
         show -nXP -o state -S now+1hour -E now+2hours; show -nXP -o state -s F -S now+60; show -nXP -o state --name other"
    );
    let expected = "\
JobID           JobName  Partition    Account  AllocCPUS      State ExitCode |
------------ ---------- ---------- ---------- ---------- ---------- -------- |
J________    a-rather-+         hq        lab          1     FAILED      3:0 |
J________.batch       batch                   lab          1     FAILED      3:0 |
A_________1|RUNNING
A_________[2-4%1]|PENDING
FAILED,3:0,
PENDING,0:0,
  a-rather-long-name FAILED        3:0 |
CANCELLED by U|0:0
CANCELLED|0:15
FAILED
";
    // Ids have nine digits or ten, so the space after one varies.
    let shown = pack(&lab, &script).exits(0).text();
    let words = |text: &str| {
        Vec::from_iter(text.lines().map(|line| {
            if line.starts_with("J_") {
                Vec::from_iter(line.split_whitespace()).join(" ")
            } else {
                line.to_owned()
            }
        }))
    };
    assert_eq!(words(&shown), words(&expected.replace(" |\n", " \n")));
}

#[test]
fn a_job_can_submit_others_and_an_srun_outside_a_job_is_one() {
    let lab = Lab::local();
    lab.write(
        "inner",
        "#!/bin/sh\necho \"$1\" \"[$SLURM_ARRAY_TASK_ID]\" $SLURM_JOB_NAME $x\n",
    );
    let script =
        "sbatch -QW -a 5 --export=ALL,x=1 --wrap \"sbatch -QW -o out inner 'a b'\"; cat out
                  srun -c2 sh -c 'echo $HQ_CPUS | tr -cd ,; echo no >&2; exit 4'";
    pack(&lab, script)
        .exits(4)
        .prints("a b [] inner 1\n,")
        .says("no\n");
}

#[test]
fn singletons_take_turns_and_several_sruns_of_a_job_have_a_cpu_each() {
    let lab = Lab::local();
    let both = "for i in 1 2; do srun -n1 --exclusive sh -c 'echo $HQ_CPUS >>cpus; until [ $(wc -l <cpus) = 2 ]; do sleep 0.02; done' & done; wait";
    lab.write("both", format!("#!/bin/bash\n#SBATCH -n2\n{both}\n"));
    let script = "for i in 1 2 3; do sbatch -Q -J one -d singleton --wrap \"mkdir lock && sleep 0.1 && echo $i >>order && rmdir lock\"; done; sbatch -Q both";
    pack(&lab, script).exits(0);
    lab.ok("xargs <order; sort -u cpus | wc -l")
        .prints("1 2 3\n2\n");
}

#[test]
fn a_job_has_its_submitters_umask_and_under_export_nil_a_path() {
    let lab = Lab::local();
    let script = "umask 077; sbatch -QW -o out --export=NIL --wrap 'touch made; echo $SLURM_JOB_PARTITION'; stat -c %a made out; cat out";
    pack(&lab, script).exits(0).prints("600\n600\nhq\n");
}

#[test]
fn a_cancelled_job_is_completing_until_its_processes_have_ended() {
    let lab = Lab::local();
    lab.write(
        "engine",
        format!(
            "#!/bin/bash
id=$(sbatch --parsable --wrap 'trap \"\" TERM; touch started; {UNTIL_GO}')
until [ -e started ]; do sleep 0.05; done
scancel $id; squeue -h -o %T; sacct -nXP -o state; touch go\n"
        ),
    );
    lab.ok("hqt pack --dir=run --quiet --grace=10m -- ./engine")
        .prints("COMPLETING\nCANCELLED by 65534\n");
}
