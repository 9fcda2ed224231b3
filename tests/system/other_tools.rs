//! Files and habits that come from other tools.

use hqt_tests::Lab;

#[test]
fn a_barrier_waits_and_a_checked_one_stops_all_that_follows() {
    let lab = Lab::local();
    let ids = "echo $DISBATCH_TASKID $DISBATCH_REPEAT_INDEX";
    lab.write("t", format!("sleep 0.3; touch a; false\n#DISBATCH BARRIER\nls a; {ids}\n\n{ids}; false\n#DISBATCH BARRIER CHECK\necho no\n#DISBATCH BARRIER\necho nor\n"));
    lab.run("hqt run - --dir=r --print <t")
        .exits(1)
        .prints("a\n2 -1\n3 -1\n")
        .says("2 failed, 2 skipped");
    lab.write("plain", format!("{ids}\n{ids}\n"));
    lab.ok("hqt run plain --print").prints("0 -1\n1 -1\n");
}

#[test]
fn a_hyperqueue_array_has_its_ids_entries_folders_and_files() {
    let lab = Lab::local();
    lab.write(
        "t",
        "max_fails = 5\n[array]\nids = \"3,7-9:2\"\nentries = [\"a b\", \"$c\", \"d\"]\ncwd = \"job-%{JOB_ID}/%{TASK_ID}\"\n\
         command = [\"bash\", \"-c\", \"echo $HQ_ENTRY ${PWD##*/}; echo bad >&2; [ $HQ_TASK_ID != 7 ]\"]\n\
         stdout = \"%{CWD}/out\"\nstderr = { path = \"err-%{TASK_ID}-%{INSTANCE_ID}\", on_close = \"rm-if-finished\" }\n",
    );
    lab.run("hqt run t").exits(1);
    lab.ok("cat job-1/*/out; ls err*")
        .prints("a b 3\n$c 7\nd 9\nerr-7-0\n");
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let lab = Lab::local();
    let task = "[[task]]\ncommand = [\"true\"]\n";
    for (text, message) in [
        (
            format!("{task}[[task.request]]\nn_nodes = 2\n"),
            "t:1: `n_nodes` cannot be honoured",
        ),
        (format!("{task}comand = 1\n"), "t:3: unknown field `comand`"),
        (format!("{task}deps = [9]\n"), "no task has the id 9"),
        (
            format!("{task}stdout = \"%{{SERVER_UID}}\"\n"),
            "%{SERVER_UID} cannot be honoured",
        ),
        (
            "a\n#DISBATCH PERENGINE START b\n".into(),
            "t:2: PERENGINE lines must come before",
        ),
        (
            "#DISBATCH REPEAT 2 a $DISBATCH_CYLINDER_RANK\n".into(),
            "there is no $DISBATCH_CYLINDER_RANK",
        ),
        ("prog >out_$LAUNCHER_JID.o\n".into(), "write $HQ_TASK_ID"),
        ("#SWARM -t 2\nprog\n".into(), "--cpus for -t"),
        ("2,echo a; sleep 1\n".into(), "pylauncher"),
        ("[@ sub @] prog; touch b\n".into(), "GREASY"),
        ("#HQ --for i=1..2 --cwd=run_$i\nprog\n".into(), "Write {i}"),
    ] {
        lab.write("t", text);
        lab.run("hqt run t").exits(2).says(message);
    }
}

#[test]
fn habits_that_mean_something_else_here_get_a_note() {
    let lab = Lab::local();
    for (text, note) in [
        (
            "echo $SLURM_ARRAY_TASK_ID\n",
            "--for SLURM_ARRAY_TASK_ID=1..N",
        ),
        ("echo $SLURM_NTASKS\n", "$SLURM_NTASKS is not set in a task"),
        ("#SBATCH -o logs/%a.out\ntrue\n", "--stdout=logs/{#}.out"),
        ("#HQ --for f=fq/*.gz\necho $f\n", "write --glob f=fq/*.gz"),
    ] {
        lab.write("t", text);
        lab.ok("hqt run t --fresh").says(note);
    }
    lab.ok("hqt run --print --for i=1..3,08 -- echo {i}")
        .prints("1\n2\n3\n08\n");
}
