//! Slurm's real time limit. It looks at limits every 30 seconds, so these tests are slow.

use hqt_tests::Lab;

use crate::UNTIL_GO;

/// Brings a running job to its time limit, of which the least is a minute.
pub fn run_out(lab: &Lab, job: u32) {
    lab.root(&format!("scontrol update job {job} EndTime=now+2"));
}

#[test]
fn a_chain_goes_on_through_the_time_limit_until_it_makes_no_progress() {
    let lab = Lab::slurm();
    let wait = "trap 'echo tidy; exit 1' TERM; echo >>started; while :; do sleep 0.1; done";
    lab.write("t", format!("#HQ --name=a\ntrue\n#HQ --after=a\n{wait}\n"));
    lab.write(
        "u",
        format!("#HQ --name=a\ntrue\n#HQ --after=a\n[ $HQ_INSTANCE_ID = 0 ] || exit 0; {wait}\n"),
    );
    lab.ok(
        "for file in t u; do sbatch -t 1 -J $file -o $file.log --hq-tasks=$file --hq-chain=5; done",
    );
    lab.until_lines("started", 2);
    run_out(&lab, 1);
    run_out(&lab, 2);
    lab.ok("hqt wait u; cat u.log")
        .shows("the run continues in job");
    lab.until_lines("started", 3);
    run_out(&lab, lab.ok("squeue -h -n t -t R -o %A").number() as u32);
    lab.run("hqt wait t").exits(3);
    lab.until("grep -q 'the chain stops here' t.log");
    lab.ok("hqt cat t").prints("tidy\n");
    assert_eq!(lab.column("t", "state"), "succeeded waiting");
    assert_eq!(lab.ok("squeue -h -t all").lines().len(), 4);
}

#[test]
fn the_time_limit_stops_srun_with_the_grace_period() {
    let lab = Lab::slurm();
    lab.write(
        "t",
        "trap 'sleep 0.5; echo tidy; exit 1' TERM; echo >>started; while :; do sleep 0.1; done\n",
    );
    let run = lab.start("srun -N2 -t 1 --hq-tasks=t --hq-print --hq-keep-nodes");
    lab.until_lines("started", 1);
    run_out(&lab, 1);
    run.finish()
        .exits(3)
        .prints("tidy\n")
        .says("time limit")
        .says("0 succeeded, 1 waiting");
}

#[test]
fn a_chain_goes_on_although_the_controller_is_busy_at_the_time_limit() {
    let lab = Lab::slurm();
    lab.write("t", format!("true\necho >>started; {UNTIL_GO}\n"));
    // Once the file `busy` exists, each of the two commands fails once.
    for command in ["squeue", "sbatch"] {
        let fail = "echo 'Rate limit exceeded, please retry later' >&2; exit 1";
        let once = format!("if [ -e busy ] && mkdir {command}.failed 2>/dev/null; then {fail}; fi");
        lab.write(
            command,
            format!("#!/bin/sh\n{once}\nexec /usr/bin/{command} \"$@\"\n"),
        );
    }
    lab.ok("PATH=$PWD:$PATH hqt submit t --chain=1 --slurm='-t 1'");
    lab.until_lines("started", 1);

    lab.write("busy", "");
    run_out(&lab, 1);
    lab.until_lines("started", 2);
    lab.ok("touch go; hqt wait t; ls -d *.failed")
        .prints("sbatch.failed\nsqueue.failed\n");
}
