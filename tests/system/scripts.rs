//! Lines that hold for the commands below them, `--node-setup`, and real Lmod.

use hqt_tests::Lab;

/// As a login at a site does. The module `tool` has the program `tool`, which names its parent.
const LOGIN: &str =
    "set +eu; source /usr/share/lmod/lmod/init/profile; set -e; export MODULEPATH=$PWD/modules";

fn lab_with_modules(lab: Lab) -> Lab {
    lab.ok("mkdir -p modules software");
    let module = "prepend_path('PATH', os.getenv('HOME') .. '/software'); setenv('TOOL', 'loaded')
        set_shell_function('greet', 'echo hello', ''); execute{cmd = 'echo >>$HOME/loads', modeA = {'load'}}";
    lab.write("modules/tool.lua", module);
    lab.write(
        "software/tool",
        "#!/bin/sh\necho \"$TOOL $* $(basename $(readlink /proc/$PPID/exe))\"\n",
    );
    lab
}

#[test]
fn below_a_module_and_a_virtual_environment_lines_start_without_bash() {
    let lab = lab_with_modules(Lab::local());
    lab.ok("/usr/bin/python3 -m venv --without-pip venv; mkdir results");
    lab.write(
        "child.sh",
        "#!/bin/bash\nmodule -t list 2>&1; echo $BASH_ENV\n",
    );
    lab.write(
        "t",
        "module load tool\nsource venv/bin/activate\nset -eo pipefail\nout=results\n\
         #HQ --for i=1..20\ntool \"$i\" >\"$out/$i\" 2>&1\n\
         #HQ\ngreet | cat; echo $out $BASH_ENV; type -t deactivate clearLmod; command -v python | grep -c venv/bin\n./child.sh\n\
         false | cat\n",
    );
    lab.run(&format!("{LOGIN}; hqt run t"))
        .exits(1)
        .says("22 succeeded, 1 failed");
    lab.ok("cat results/20").prints("loaded 20 hqt\n");
    let lmod = "/usr/share/lmod/lmod/init/bash";
    lab.ok("hqt cat t").prints(format!(
        "hello\nresults {lmod}\nfunction\nfunction\n1\ntool\n{lmod}\n"
    ));
    assert_eq!(lab.lines("loads").len(), 1);
}

#[test]
fn any_other_bash_env_is_read_for_each_task_before_the_lines_above_it() {
    let lab = Lab::local();
    lab.write(
        "startup",
        "echo $HQ_TASK_ID >>reads; export A=startup B=startup\n",
    );
    lab.write("t", "printenv A\nexport A=line\nprintenv A B BASH_ENV\n");
    let startup = lab.path("startup");
    lab.ok("BASH_ENV=$PWD/startup hqt run t --print --jobs=1")
        .prints(format!("startup\nline\nstartup\n{}\n", startup.display()));
    lab.ok("grep . reads").prints("1\n2\n");
}

#[test]
fn a_setup_that_fails_is_named_with_its_telling_line() {
    let lab = lab_with_modules(Lab::local());
    let unknown = "exit status 1: The following module(s) are unknown: \"nosuch\"";
    lab.write("t", "a=1\nmodule load nosuch\ntouch ran\n");
    lab.run(&format!("{LOGIN}; hqt run t"))
        .exits(1)
        .says(&format!("the node's setup failed: line 2: {unknown}"));
    lab.ok("hqt cat t --stderr").shows("Lmod has detected");

    lab.write("u", "touch ran\n");
    lab.run(&format!("{LOGIN}; hqt run u --setup='module load nosuch'"))
        .exits(1)
        .says(&format!("its setup failed: {unknown}"));
    assert_eq!(lab.column("u", "exit_code"), "1");
    lab.run("hqt run u --node-setup='cd nosuch'")
        .exits(1)
        .says("`cd nosuch`: exit status 1: cd: nosuch: No such file");
    lab.ok("test ! -e ran");
}

#[test]
fn all_that_a_line_changes_holds_below_it_and_not_above() {
    let lab = Lab::local();
    lab.ok("mkdir -p sub/own");
    let look = "echo \"${PWD##*/}|$word|${list[1]}|${map[k]}|$(umask)|$(ulimit -n)|${GONE-unset}|$(type -t f)|$(echo !(a|*))\"";
    lab.write(
        "t",
        format!(
            "echo \"${{PWD##*/}}|$word\"\n[ -d nosuch ] && cd nosuch\ncd sub || exit\nword=$'a\\'b'\nlist=(x 'y z')\n\
             declare -A map\nml() {{ :; }}\nml cut\nmap[k]=v\nshopt -s extglob nullglob\nf() {{\n  echo +(a)\n}}\numask 027\nulimit -n 100\nunset GONE\n\
             #HQ --name=a\n{look}\nword=second\nsh -c 'echo $0; ulimit -n' \"$word\"\n\
             #HQ --cwd=sub/own --env word=own\necho \"${{PWD##*/}}|$word\"\n"
        ),
    );
    lab.ok("GONE=1 hqt run t --print")
        .prints("work|\nsub|a'b|y z|v|0027|100|unset|function|\nsecond\n100\nown|own\n");
    assert_eq!(lab.column("t", "name"), "null a a null");
}

#[test]
fn a_line_that_reads_a_tasks_variable_runs_for_each() {
    let lab = Lab::local();
    lab.write("t", "top=results\n#HQ --for f=a.gz,b.gz\nname=$(basename $f .gz)\nout=$top/$name\necho $out\nout=$out.bak\necho $out\n");
    lab.ok("hqt run t --print")
        .prints("results/a\nresults/b\nresults/a.bak\nresults/b.bak\n");
}

#[test]
fn an_edited_assignment_makes_new_tasks_and_an_edited_activation_does_not() {
    let lab = Lab::local();
    lab.ok("echo 'V=1' >activate; echo 'V=2' >other.activate");
    lab.write(
        "t",
        "echo above >>ran\nexport OUT=$(pwd)/one\n. ./activate\necho ${OUT##*/} >>ran\n",
    );
    lab.ok("hqt run t --jobs=1; sed -i 's|./activate|./other.activate|' t; hqt run t")
        .says("2 tasks succeeded");
    lab.ok("sed -i s/one/two/ t; hqt run t; cat ran")
        .prints("above\none\ntwo\n");
}

#[test]
fn a_value_is_worked_out_once_for_all_nodes_and_continuations() {
    let lab = Lab::slurm();
    lab.write(
        "t",
        "export STAMP=$(echo >>calls; date +%N)$RANDOM\ncd \"$(mktemp -d \"$PWD/run.XXXX\")\"\n\
         #HQ --for i=1..6\necho $STAMP $PWD; touch $HQT_NODE; until [ $(ls | wc -l) = 3 ]; do sleep 0.05; done; [ -e ../mended ]\n",
    );
    lab.run("srun -N3 --hq-tasks=t --hq-trust-nodes").exits(1);
    let first = lab.ok("hqt cat t | uniq").lines();
    lab.ok("touch mended; sed -i '1i # a comment' t; srun -N3 --hq-tasks=t");
    assert_eq!(lab.ok("hqt cat t | uniq").lines(), first);
    assert_eq!((first.len(), lab.lines("calls").len()), (1, 1));
    lab.ok("stat -c %a t.hq/journal").prints("600\n");
}

#[test]
fn a_node_is_set_up_once_and_torn_down_with_its_servers_still_there() {
    let lab = Lab::slurm();
    let setup = "echo $HQT_NODE >>setups; echo data >$HQT_NODE_DIR/db; sleep 1000 & server=$!; show() { cat $HQT_NODE_DIR/db; }";
    let teardown = "kill -0 $server && echo $HQT_NODE_DIR >>teardowns; exit 0";
    let options = format!("--node-setup='{setup}' --node-teardown='{teardown}'");
    let both = "until [ $(wc -l <setups) = 2 ]; do sleep 0.05; done";
    lab.write("t", format!("#HQ --for i=1..8 {options}\nshow; {both}\na=1\n#HQ --cpus=2 {options}\nshow\n#HQ\ntype show 2>/dev/null || echo none\n"));
    lab.ok("srun -N2 --exclusive --hq-tasks=t --hq-print")
        .prints(format!("{}none\n", "data\n".repeat(9)));
    assert_eq!(lab.lines("setups").len(), 2);
    assert_eq!(lab.lines("teardowns").len(), 2);
    lab.ok("for folder in $(cat teardowns); do test ! -e $folder; done");
    lab.until_no_process_is_left();
}

#[test]
fn a_setup_that_fails_on_one_node_fails_no_task() {
    let lab = Lab::slurm();
    let setup = "--hq-node-setup='echo $HQT_NODE >>setups; [ $HQT_NODE != n2 ]'";
    for count in [2, 40] {
        lab.write(
            "t",
            format!(
                "#HQ --for i=1..{count} --cpus=2\nuntil grep -q n2 setups; do sleep 0.05; done\n"
            ),
        );
        lab.ok(&format!(
            "rm -f setups; srun -N2 --exclusive --hq-tasks=t --hq-fresh {setup}"
        ));
        assert_eq!(lab.lines("setups").len(), 2);
    }
}

#[test]
fn a_slow_setup_counts_against_no_time_limit_and_does_not_hold_up_a_cancel() {
    let lab = Lab::local();
    lab.write(
        "t",
        "#HQ --for i=1..2 --time-limit=2s --node-setup='sleep 2.5'\ntrue\n",
    );
    lab.ok("hqt run t");
    lab.write(
        "u",
        "#HQ --for i=1..4 --node-setup='echo >began; sleep 1000'\ntrue\n",
    );
    let run = lab.start("hqt run u");
    lab.until_lines("began", 1);
    lab.ok("hqt cancel u --all");
    run.finish().says("4 cancelled");
    lab.until_no_process_is_left();
}

#[test]
fn the_summary_points_from_a_slow_setup_to_the_nodes() {
    let lab = Lab::local();
    lab.write("t", "#HQ --for i=1..4\n:\n");
    lab.ok("hqt run t --setup='sleep 1'")
        .says("use --node-setup");
}

#[test]
fn a_long_file_may_alternate_assignments_and_commands() {
    let lab = Lab::local();
    lab.ok("seq 300 | sed 's/.*/n=&\\necho $n/' >t; (echo '#HQ --for i=1'; seq 3000 | sed 's/.*/n=$i.&\\necho $n/') >u");
    lab.ok("hqt run t --print").prints(crate::seq(300));
    lab.ok("hqt run u --print | cut -d. -f2")
        .prints(crate::seq(3000));
}

#[test]
fn lines_that_stay_tasks_get_a_note_and_a_here_document_is_one_task() {
    let lab = Lab::local();
    lab.write("job.sh", "echo sourced\n");
    lab.write("t", "source ./job.sh\nmkdir sub && cd sub\nunused=$(touch made)\nfor i in 1 2; do\n  echo $i\ndone\ncat <<END\n$HQ_TASK_ID\nEND\ncd sub\n");
    lab.ok("hqt run t --print; ls made")
        .prints("sourced\n1\n2\n5\nmade\n")
        .says("t:1: this line is a task, so what its script sets")
        .says("t:2: this line does other work too")
        .says("t:3: no line below names this variable")
        .says("t:4: this loop is one task")
        .says("t:10: this line only changes its shell, and has no command below it");
}

#[test]
fn added_tasks_have_the_lines_of_their_own_file_and_environment() {
    let lab = lab_with_modules(Lab::local());
    let run = lab.start("hqt run --open --dir=r");
    lab.until("hqt status r");
    lab.write("more", "module load tool\ntool added >said\n");
    lab.ok(&format!("{LOGIN}; hqt add r --file=more --wait; hqt add r --wait -- 'echo ${{TOOL-unset}} >>said'; hqt close r"));
    run.finish().exits(0);
    lab.ok("cat said").prints("loaded added hqt\nunset\n");
}

#[test]
fn what_would_not_do_what_it_does_in_a_script_gets_a_note() {
    let lab = Lab::local();
    for (text, note) in [
        ("cd / && echo there\n", "does other work too"),
        ("trap 'rm -f x' EXIT\n", "does nothing for the lines below"),
        ("set -- a b\n", "does nothing for the lines below"),
        ("eval x=1\n", "does nothing for the lines below"),
        (
            "while read -r k; do export $k; done <f\n",
            "does nothing for the lines below",
        ),
        (
            "cat f | while read -r k; do gzip $k; done\n",
            "this loop is one task",
        ),
        ("#disbatch prefix x\n", "write its marker in capitals"),
        ("[ -d / ] || { echo no; exit 1; }\n", "stops no other"),
        ("mkdir -p out\n", "may not be there yet"),
        (
            "#HQ --for i=1..2\nexport seed=$RANDOM\n",
            "all tasks get the same",
        ),
    ] {
        lab.write("t", format!("{text}true\n"));
        lab.ok("hqt plan t").says(note);
    }
    lab.write("t", "a\necho $(ls | | wc)\n");
    lab.run("hqt plan t")
        .exits(2)
        .says("t:2: bash cannot read this");
}

#[test]
fn a_line_for_a_variable_is_left_out_of_the_groups_that_lack_it() {
    let lab = Lab::local();
    lab.ok("mkdir a b");
    lab.write(
        "t",
        "set -euo pipefail\n#HQ --for f=a.gz,b.gz\nname=${f%.gz}\ncd $name\necho ${PWD##*/}\n\
         #HQ\necho ${PWD##*/} ${name-none}\n#HQ --for f=b.gz\necho ${PWD##*/}\n",
    );
    lab.ok("hqt run t --print").prints("a\nb\nwork none\nb\n");
}

#[test]
fn a_setup_obeys_errexit_sees_its_variables_and_moves_no_task() {
    let lab = Lab::local();
    lab.write(
        "t",
        "#HQ --env DB='a b' --node-setup='cd /; seen=$DB'\necho $seen ${PWD##*/}\n",
    );
    lab.ok("hqt run t --print").prints("a b work\n");
    lab.run("hqt run t --fresh --node-setup='set -e; cp nosuch x; a=1'")
        .exits(1)
        .says("cannot stat");
    lab.write(
        "u",
        "set -e\n[ -d nosuch ] && cd a\n[ -d / ] && cd nosuch\ntrue\n",
    );
    lab.run("hqt run u")
        .exits(1)
        .says("line 3: exit status 1: cd: nosuch");
}

#[test]
fn a_stored_value_is_worked_out_anew_for_other_inputs_or_a_rerun_of_all() {
    let lab = Lab::local();
    lab.ok("echo V=1 >activate; echo a >n");
    lab.write("t", ". ./activate\nboth=$(cat n)$V\necho $both; false\n");
    lab.run("hqt run t --print").prints("a1\n");
    lab.run("echo b >n; hqt run t --print").prints("a1\n");
    lab.run("echo V=2 >activate; hqt run t --print")
        .prints("b2\n");
    lab.run("echo c >n; hqt run t --print --rerun=all")
        .prints("c2\n");
    lab.run("echo d >n; hqt run t --print").prints("c2\n");
}

#[test]
fn fixed_texts_are_assigned_as_bash_would() {
    let lab = Lab::local();
    lab.write(
        "t",
        "declare -i n\na=0\n:\na=\"it's\"\necho $a; printenv a || :\nexport a='x y'\nprintenv a\na=z\nprintenv a\nn=1+2\necho $n\n",
    );
    lab.ok("hqt run t --print").prints("it's\nx y\nz\n3\n");
}
