//! The options that differ from task to task: `{NAME}`, `--glob`, files for output, and sizes to try.

use hqt_tests::Lab;

const TAKE_MEMORY: &str = "perl -e '$a = 1 x ($ARGV[0] << 20); sleep 2'";

#[test]
fn each_task_gets_the_size_time_and_folder_of_its_row() {
    let lab = Lab::local();
    lab.ok("mkdir -p 'runs/a b' 'runs/{n}' runs/c 'old/{name}'");
    lab.write(
        "rows.csv",
        "name,n,time,wait\na b,2,1h,0\n{n},1,1h,0\nc,1,1s,1000\nc,3,1h,0\n",
    );
    lab.write(
        "t",
        "#HQ --table=rows.csv --cpus={n} --time-limit={time} --cwd=runs/{name}\necho ${PWD##*/} $(nproc); sleep $wait\n\
         #HQ --for name=x --cwd=old/{name}\necho ${PWD##*/}\n",
    );
    lab.run("hqt run t --print")
        .exits(1)
        .prints("a b 2\n{n} 1\nc 1\n{name}\n")
        .says("over its time limit of 1s")
        .says("needs 3 CPUs; the largest node has 2")
        .says("there is a folder called old/{name}");
    assert_eq!(
        lab.column("t", "state"),
        "succeeded succeeded failed failed succeeded"
    );
}

#[test]
fn a_task_that_runs_out_of_memory_gets_the_next_size_and_uses_no_retry() {
    let lab = Lab::local();
    lab.write(
        "t",
        format!("#HQ --for size=1,70,400 --mem=40M,60M,250M\n{TAKE_MEMORY} $size; echo $size\n"),
    );
    lab.run("hqt run t --print")
        .exits(1)
        .prints("1\n70\n")
        .says("over its --mem of 250M");
    assert_eq!(lab.column("t", "attempts"), "1 3 3");
    lab.write("u", format!("#HQ --mem=40M,1000T\n{TAKE_MEMORY} 70\n"));
    lab.run("hqt run u").exits(1).says("over its --mem of 40M");
}

#[test]
fn a_glob_gives_the_matching_files_in_order_as_data() {
    let lab = Lab::local();
    lab.ok("mkdir -p 'in put/deep'; cd 'in put'; touch b.gz 'a $(x) *.gz' $'\\xff.gz' .hidden.gz c.txt deep/d.gz");
    lab.write(
        "t",
        "#HQ --glob 'f=in put/*.gz'\necho \"$f\"\n#HQ --glob f=**/d.gz\necho \"$f\"\n",
    );
    lab.ok("hqt run t --print")
        .prints(b"in put/a $(x) *.gz\nin put/b.gz\nin put/\xff.gz\nin put/deep/d.gz\n");
    lab.ok("touch 'in put/0.gz'; hqt run t")
        .says("4 kept, 1 new");
}

#[test]
fn output_in_files_is_still_read_and_still_gives_the_cause() {
    let lab = Lab::local();
    lab.write(
        "t",
        "#HQ --for s=a,b --stdout=logs/{s}/out --stderr=logs/{#}.err\necho out $s; echo bad input >&2; [ $s = a ]\n\
         #HQ --stdout=both --stderr=both\necho one; sleep 0.2; echo two >&2\n",
    );
    lab.run("hqt run t --print")
        .exits(1)
        .prints("out a\nout b\none\ntwo\n")
        .says("exit status 1: bad input");
    lab.ok("cat logs/a/out logs/2.err both")
        .prints("out a\nbad input\none\ntwo\n");
    lab.ok("hqt export t copy; cat copy/2.stdout; hqt cat t 1 --stderr")
        .prints("out b\nbad input\n");
    lab.run("rm logs/a/out; hqt cat t 1-2")
        .exits(1)
        .prints("out b\n")
        .says("logs/a/out, which cannot be read");
    lab.run("hqt run t").exits(1).says("2 kept");
}

#[test]
fn a_full_folder_for_output_pauses_the_run_and_fails_no_task() {
    let lab = Lab::local();
    lab.root("mkdir small; mount -t tmpfs -o uid=65534,size=1M none small");
    lab.write(
        "t",
        "#HQ --for i=1..3 --stdout=small/{i}\nhead -c 600K /dev/zero\n",
    );
    let mut run = lab.start("hqt run t");
    run.until_it_says("paused: ");
    lab.root("mount -o remount,size=50M small");
    run.finish().exits(0);
    lab.ok("hqt cat t | wc -c").prints("1843200\n");
}
