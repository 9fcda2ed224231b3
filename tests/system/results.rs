//! Results by name: selecting tasks, tables, tags, files, previews, and runs that have moved.

use hqt_tests::Lab;

const SWEEPS: &str = "#HQ --name=a --for s=x,y,z --for i=01..02\necho a$s$i\n#HQ --name=b --for s=y,z\necho b$s\n#HQ --env s=x,y\necho both\n";

#[test]
fn words_of_one_kind_add_up_and_different_kinds_narrow() {
    let lab = Lab::local();
    lab.write("t", SWEEPS);
    lab.ok("hqt run t");
    for (words, output) in [
        ("b", "by bz"),
        ("b,a s=z", "az01 az02 bz"),
        ("s=x s=z i=2", "ax02 az02"),
        ("s=y,z 1-3 8", "ay01 bz"),
        ("s=x,y", "both"),
        ("b --follow s=y", "by"),
    ] {
        assert_eq!(
            lab.ok(&format!("hqt cat t {words}")).lines().join(" "),
            output,
            "{words}"
        );
    }
    for (words, message) in [
        ("S=x", "no task has a variable `S`; did you mean `s`?"),
        ("s=X", "no task has s=X; did you mean `x`?"),
        (
            "s=x,nosuch",
            "no task has s=nosuch; its values are x, x,y, y, z",
        ),
        ("A", "did you mean `a`?"),
        ("b i=1", "no task is in all of them"),
    ] {
        for command in ["list t", "cat t", "why t", "cancel t", "export t out"] {
            lab.run(&format!("hqt {command} {words}"))
                .exits(2)
                .says(message);
        }
    }
    lab.ok("hqt run t --rerun=a,s=z --rerun=i=1; hqt run t --rerun=1,b");
    assert_eq!(lab.column("t", "attempts"), "2 1 1 1 2 1 2 2 1");
}

#[test]
fn entries_and_their_columns_are_variables_too() {
    let lab = Lab::local();
    lab.ok("printf 'a/x.gz, 1\\nb,2,more\\n' | hqt run - --dir=r --colsep , -- 'echo {2}{1/.}'");
    lab.ok("hqt cat r HQ_ENTRY_2=1 --tag")
        .prints("a/x.gz 1\t1x\n");
    lab.ok("hqt list r --csv | head -1")
        .shows("id,name,HQ_ENTRY,HQ_ENTRY_1,HQ_ENTRY_2,HQ_ENTRY_3,state");
    lab.run("echo a | hqt run - --colsep , -- echo {2}")
        .exits(2)
        .says("finds only 1");
    lab.run("echo a | hqt run - --colsep '|' -- echo {2}")
        .exits(2)
        .says(r"Write '\|'");
    lab.ok("echo a | hqt run - --print -- echo {} {1}")
        .prints("a {1}\n")
        .says("With --colsep");
    lab.run("printf 'a\\0' | hqt run - -- echo")
        .exits(2)
        .says("give -0");
    lab.ok("printf 'a\\nb\\0 \\0' | hqt run - -0 --print -- printf '<%s>'")
        .prints("<a\nb>< >");
}

#[test]
fn values_stay_data_in_a_command_a_file_name_a_cell_and_the_report() {
    let lab = Lab::local();
    lab.write(
        "values",
        "../x\n..\n=1+1\n-2.5\n<script>\x1b\n$(touch ran)\n",
    );
    lab.run("hqt run --dir=r --for state=@values -- 'echo {state} \\{state} ${state}; echo {state} >&2; false'").exits(1);
    lab.ok("hqt cat r 6; test ! -e ran")
        .prints("$(touch ran) {state} $(touch ran)\n");
    lab.run("hqt run --for v=a -- bash -c 'echo {v}'")
        .exits(2)
        .says("as code");

    lab.ok("hqt export r out/in --as='{state}/{stream}'; cd out; find . -name stdout | LC_ALL=C sort")
        .prints("./in/$(touch ran)/stdout\n./in/-2.5/stdout\n./in/.._x/stdout\n./in/<script>_/stdout\n./in/=1+1/stdout\n./in/_../stdout\n");
    lab.run("hqt export r more --as='{name}.{stream}'")
        .exits(2)
        .says("tasks 1 and 2 would both be tasks.stdout");
    lab.run("hqt export r more --as='../{#}'")
        .exits(2)
        .says("inside DIR");
    lab.run("hqt export r more --as='{stat}'")
        .exits(2)
        .says("did you mean `state`");
    lab.ok("test ! -e more");

    lab.ok("hqt list r 3-4 --csv --last-line | cut -d, -f3,4")
        .prints("var_state,last_line\n'=1+1,'=1+1 {state} =1+1\n-2.5,'-2.5 {state} -2.5\n");
    let page = lab.ok("hqt report r -o -").shows("&lt;script&gt;").text();
    assert!(!page.contains("<script") && !page.contains('\x1b'));
}

#[test]
fn tags_last_lines_and_earlier_attempts_are_read() {
    let lab = Lab::local();
    lab.write(
        "t",
        "#HQ --retries=2\nprintf 'try\\n%s' $HQ_INSTANCE_ID; [ $HQ_INSTANCE_ID = 2 ]\nseq 200000; echo\n:\n#HQ --stdout=own\nseq 100000\n",
    );
    lab.ok("hqt run t");
    lab.ok("hqt cat t 1 --tag; hqt cat t 1 --attempt=1")
        .prints("1\ttry\n1\t2\ntry\n0");
    lab.run("hqt cat t 1 --attempt=4")
        .exits(2)
        .says("has had 3 attempts");
    lab.ok("hqt list t --csv --last-line | cut -d, -f3")
        .prints("last_line\n2\n200000\n\n100000\n");
    let status = lab.ok("hqt status t --json").json().remove(0);
    assert_eq!(
        (
            &status["nodes"][0]["failed"],
            &status["groups"][0]["succeeded"]
        ),
        (&0.into(), &3.into())
    );
}

#[test]
fn a_dry_run_gives_each_reason() {
    let lab = Lab::local();
    let file = |values: &str| {
        format!(
            "#HQ --name=a --for i={values}\necho $i\n#HQ --name=b --after=a\necho b\n#HQ --name=c\necho c\n#HQ --after=c\necho d\n"
        )
    };
    lab.write("t", file("1..2"));
    lab.ok("hqt run t --dry-run; test ! -e t.hq")
        .shows("0 kept, 5 new, 0 removed; 5 would run");
    lab.ok("hqt run t");
    lab.write("t", file("2..3"));
    lab.ok("hqt run t --dry-run --rerun=c").prints(
        "1 kept, 1 new, 1 removed; 4 would run\n1 new:\n      6  echo $i  [i=3]\n1 named by --rerun:\n      4  echo c\n\
         1 resting on a task that was removed, or put back:\n      3  echo b\n1 waiting for a task that would run:\n      5  echo d\n\
         1 removed, and would not run:\n      1  echo $i  [i=1]\n",
    );
    lab.ok("hqt run t --rerun=c")
        .says("1 kept, 1 new, 1 removed; 4 to run");
}

#[test]
fn a_moved_project_keeps_its_results_and_a_copy_runs_anew() {
    let lab = Lab::local();
    lab.ok("mkdir -p p/sub");
    lab.write("p/t", "#HQ --name=a --for i=1..2 --cwd=sub --stdout=out/{i}\necho >>~/ran; echo $i\n#HQ --after=a\necho >>~/ran\n#HQ\ntest -e mended\n");
    lab.run("cd p; hqt run t").exits(1);
    lab.ok("mv p moved; touch moved/mended; hqt resume moved/t")
        .says("their results are kept")
        .says("3 kept");
    lab.ok("hqt cat moved/t a; wc -l <ran").prints("1\n2\n3\n");

    lab.ok("mkdir sub; touch mended; hqt run moved/t")
        .says("so they count as new");
    lab.ok("rm -r ran; cd moved; hqt run t --rerun=4")
        .says("as it was before");
    lab.ok("rm -f ran; cp -r moved copy; cd copy; hqt run t; wc -l <~/ran")
        .says("count as new")
        .prints("3\n");
}

#[test]
fn going_back_to_a_folder_finds_its_results() {
    let lab = Lab::local();
    lab.ok("mkdir p");
    lab.write(
        "p/t",
        "#HQ --name=a --for i=1..2\necho >>ran\n#HQ --after=a\necho >>ran\n",
    );
    lab.ok("cd p; hqt run t; cd ..; hqt run p/t; cd p; hqt run t; wc -l <ran")
        .prints("3\n")
        .says("the results from then are kept");
}

#[test]
fn a_run_from_a_pipe_is_resumed_and_no_run_needs_the_index() {
    let lab = Lab::local();
    lab.run("echo mended | HOME=/nosuch hqt run - --dir=r -- test -e")
        .exits(1);
    lab.ok("hqt runs --json").prints("");
    lab.ok("touch mended; hqt resume r").says("1 succeeded");
    lab.ok("hqt runs | wc -l; rm -r r; hqt runs | wc -l")
        .prints("1\n0\n");
}

#[test]
fn tasks_that_sleep_hold_their_cpus_and_keep_them_idle() {
    let lab = Lab::local();
    lab.write("t", "sleep 1\nsleep 1\n");
    lab.ok("hqt run t").says("% busy");
    let cost = lab.ok("hqt status t --json").json().remove(0)["cost"].take();
    let hours = |name: &str| cost[name].as_f64().unwrap();
    assert!(
        hours("core_hours_held") >= 2.0 / 3600.0
            && hours("core_hours_held") > 4.0 * hours("core_hours_busy")
    );
}

#[test]
fn a_narrow_terminal_cuts_the_command_and_never_the_variables() {
    let lab = Lab::local();
    lab.write(
        "t",
        format!(
            "#HQ --for lr=1e-3\n: {}; false\n#HQ\nuntil [ -e end ]; do sleep 0.05; done\n",
            "long ".repeat(12)
        ),
    );
    let run = lab.start("hqt run t");
    lab.until("hqt status t | grep 'lr=1e-3'");
    let on_terminal = |command: &str| {
        format!("TERM=xterm script -qec 'stty cols 80 rows 24; {command}' screen </dev/null")
    };
    let watch = lab.start(&format!(
        "{} -f >/dev/null",
        on_terminal("hqt status t --watch")
    ));
    lab.until("grep 'lr=1e-3]' screen");
    lab.ok("touch end");
    run.finish().exits(1);
    watch.finish();
    lab.ok(&on_terminal("hqt list t"))
        .shows("ID  STATE")
        .shows("...  [lr=1e-3]");
    lab.ok("hqt list t | wc -l").prints("2\n");
}

#[test]
fn an_export_by_name_removes_none_of_the_users_files() {
    let lab = Lab::local();
    lab.ok("touch in; echo in | hqt run - --dir=r -- test -e");
    lab.ok("hqt export r . --as='{HQ_ENTRY}'; ls in")
        .says("in is left as it was");
}

#[test]
fn resume_keeps_to_the_command_and_the_folder_that_ran_the_tasks() {
    let lab = Lab::local();
    lab.write("t", "true\n");
    lab.ok("hqt run t -j1; hqt run t --print; echo : >>t");
    lab.ok("cd /; hqt resume ~/t --dry-run")
        .says("&& hqt run t -j1\n")
        .shows("1 kept, 1 new");
    lab.run("mkdir old; mv t.hq old; hqt resume old/t.hq")
        .exits(2)
        .says("Type it again");

    lab.run("mkdir a; cd a; seq 2 | hqt run - --dir=r -- test 1 =")
        .exits(1)
        .says("hqt resume r");
    lab.run("mv a b; hqt resume b/r")
        .exits(2)
        .says("Type the whole command again");
    lab.run("cd b; seq 2 | hqt run - --dir=r -- test 1 =")
        .says("1 kept, 0 new");
}

#[test]
fn what_is_no_placeholder_is_pointed_out() {
    let lab = Lab::local();
    lab.run("hqt run --for f=a.txt -- touch {f.}.bak")
        .exits(2)
        .says("{f.} needs a list of inputs");
    lab.run("hqt run --for f=a -- 'true; eval echo {f}'")
        .exits(2)
        .says("as code");
    lab.ok("hqt run --for name=a -- echo {nmae}")
        .says("{nmae} in the COMMAND stays text");
    lab.ok("hqt run --for p=a -- echo '$p'")
        .says("only in its environment");
    lab.write("t", "#HQ --for p=a\necho {p}\n");
    lab.ok("hqt run t").says("t:2: {p} stays text");
    lab.ok("echo x >list; hqt run list --for p=a -- echo {} {p}")
        .says("{p} stays text in this COMMAND");
    let run = lab.start("hqt run --open --dir o.hq");
    lab.ok("hqt wait o.hq --ready; hqt add o.hq --for p=a -- echo {p}; hqt close o.hq")
        .says("{p} stays text in this COMMAND");
    run.finish().exits(0);
}

#[test]
fn tags_leave_out_what_all_tasks_share() {
    let lab = Lab::local();
    lab.write(
        "t",
        "echo plain\n#HQ --env model=a --for i=7\necho x\n#HQ --env model=b --for i=7\necho x\n",
    );
    let tagged = "1\tplain\na 7\tx\nb 7\tx\n";
    lab.ok("hqt run t --env OMP_PROC_BIND=true --tag")
        .prints(tagged);
    lab.ok("hqt cat t --tag").prints(tagged);
    lab.ok("hqt run --env s=2 --for s=2,1 --tag -- echo x")
        .prints("2 2\tx\n2 1\tx\n");
}

#[test]
fn a_variable_that_a_sweep_overrides_is_noted() {
    let lab = Lab::local();
    lab.ok("hqt run --env s=9 --for s=1,2 --print -- printenv s")
        .prints("1\n2\n")
        .says_times("tasks get $s from --for", 1);
}

#[test]
fn an_apostrophe_that_joins_lines_into_one_task_is_noted() {
    let lab = Lab::local();
    lab.write("t", "true\necho it's\ntouch b\necho Bob's\n");
    lab.ok("hqt run t")
        .says("t:2: the ' in this line opens a quote")
        .says("2 tasks");
    lab.write(
        "u",
        "echo 'one\ntwo'\necho -e'one\ntwo'\ncat <<END # it's\nx\nEND\n",
    );
    assert!(!lab.ok("hqt run u 2>&1").text().contains("opens a quote"));
}

#[test]
fn a_task_file_is_read_whole_though_its_reads_are_interrupted() {
    let lab = Lab::local();
    lab.ok("seq -f 'echo %g' 30000 >t");
    let interrupt = "strace -o /dev/null -P $PWD/t -e inject=read:error=EINTR:when=4+2";
    let plan = lab.ok(&format!("{interrupt} hqt plan t 2>&1"));
    assert!(plan.text().contains("30000 tasks"), "{}", plan.text());
}

#[test]
fn a_killed_supervisor_is_named_as_the_reason() {
    let lab = Lab::local();
    lab.write("t", "echo >started; sleep 1000\n");
    let run = lab.start("hqt run t");
    lab.until_lines("started", 1);
    lab.ok("kill -KILL $(pgrep -x hq-guardian)");
    run.finish()
        .exits(3)
        .says("its supervisor, hq-guardian, was killed");
}
