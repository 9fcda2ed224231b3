//! The ways of writing tasks, from the file to the process.

use hqt_tests::Lab;

#[test]
fn values_of_sweeps_and_tables_arrive_as_variables_and_never_as_code() {
    let lab = Lab::local();
    lab.write(
        "rows.csv",
        "\u{feff}name;note\r\na;\"x;$(touch bad)\"\r\n;\r\nb;\r\n",
    );
    lab.write("list", "p q\n`touch bad`\n");
    let file = "#HQ --for n=008..010:2 --for v=@list\necho \"$n $v\"\n#HQ --table=rows.csv --env E='1 2'\necho \"$name $note $E\"\n";
    lab.write("t", file);
    let expected =
        "008 p q\n008 `touch bad`\n010 p q\n010 `touch bad`\na x;$(touch bad) 1 2\nb  1 2\n";
    lab.ok("hqt run t --print; test ! -e bad").prints(expected);
}

#[test]
fn a_variable_in_the_wrong_case_is_pointed_out_once() {
    let lab = Lab::local();
    lab.write("rows.csv", "Sample,Home\na,b\n");
    lab.write(
        "t",
        "echo $HOME $Sample; sample=1; echo $sample\necho ${sample}\necho $sample\n",
    );
    lab.ok("hqt run t --table=rows.csv")
        .says("t:2: $sample is not set, but $Sample is")
        .says_times("is not set", 1);
}

#[test]
fn setup_runs_first_and_its_failure_is_the_tasks() {
    let lab = Lab::local();
    lab.write("t", "#HQ --setup='cd sub; x=1' --cpus=1\necho $x $y ${PWD##*/}\n#HQ --setup=false\necho never\n");
    let run = lab
        .run("mkdir sub; hqt run t --setup=y=2 --cpus=2 --print")
        .exits(1)
        .prints("1 2 sub\n");
    run.says("t:1 overrides the command line's --cpus");
}

#[test]
fn higher_priorities_go_first() {
    let lab = Lab::local();
    lab.write("t", "#HQ --priority=-1\necho c >>log\n#HQ --name=b\necho b >>log\n#HQ --priority=5\necho a >>log\n");
    lab.ok("hqt run t --cpus=2");
    assert_eq!(lab.lines("log"), ["a", "b", "c"]);
}

#[test]
fn a_pool_is_never_overdrawn() {
    let lab = Lab::local();
    lab.write("t", "#HQ --for i=1..60 --resource db=2\nmkdir held && sleep 0.005 && rmdir held\n#HQ --for i=1..60\ntrue\n");
    lab.ok("hqt run t --pool db=3");
}

#[test]
fn any_file_name_stays_data() {
    let lab = Lab::local();
    let names: [&[u8]; 6] = [
        b"a b.txt",
        b"it's \"x\".txt",
        b"$(touch bad).txt",
        b"#hash.txt",
        b"\xe9t\xe9.txt",
        b"d/*.{}.txt",
    ];
    lab.write("names.jsonl", names.join(&b'\n'));
    let lines = |of: &dyn Fn(&[u8]) -> Vec<u8>| {
        names
            .map(|name| [of(name), b"\n".to_vec()].concat())
            .concat()
    };
    for command in [
        "printf '%s\\n'",
        "printf '%s\\n' {}",
        "'printf \"%s\\n\" {} | cat'",
        "'echo \"$HQ_ENTRY\"'",
    ] {
        lab.ok(&format!("hqt run names.jsonl --fresh --print -- {command}"))
            .prints(lines(&<[u8]>::to_vec));
    }
    let renamed = lines(&|name| [&name[..name.len() - 3], b"png"].concat());
    lab.ok("hqt run names.jsonl --print -- \"echo '{.}.png'\"")
        .prints(renamed);
    lab.ok("hqt run names.jsonl -- echo {#} {//} {/} {/.}; hqt cat names.jsonl | tail -n1")
        .prints("18 d *.{}.txt *.{}\n");
    lab.run("hqt run names.jsonl -- bash -c 'echo {}'")
        .exits(2)
        .says("would run the data as code");
    lab.ok("test ! -e bad");
}

#[test]
fn a_hundred_million_combinations_start_at_once_in_little_memory() {
    let lab = Lab::local();
    lab.write(
        "t",
        "#HQ --for a=1..10000 --for b=1..10000\necho $a $b; [ $b -lt 3 ]\n",
    );
    let run = lab
        .run("ulimit -d 200000; hqt run t --jobs=1 --max-fails=1")
        .exits(1);
    run.says("2 succeeded, 1 failed, 99999997 cancelled");
    lab.ok("hqt cat t 1-3").prints("1 1\n1 2\n1 3\n");
    assert_eq!(lab.list("t 100000000")[0]["vars"]["a"], "10000");
}

#[test]
fn input_past_a_limit_is_refused_in_a_few_lines() {
    let lab = Lab::local();
    lab.write("many", "#HQ --for a=1..10000 --for b=0..10000\ntrue\n");
    for (command, message) in [
        (
            "hqt run many",
            "many:2: this makes 100010000 tasks, and the limit is 100 million",
        ),
        ("hqt run /bin/ls --dir=run", "not a text file"),
        ("hqt run /dev/zero --dir=run", "not a text file"),
        (
            "hqt run <(yes | tr -d '\\n') --dir=run",
            "longer than the limit of 120 KiB",
        ),
    ] {
        assert!(lab.run(command).exits(2).says(message).errors.len() < 400);
    }
}

fn random_line(random: &mut fastrand::Rng) -> String {
    let programs = "show bin/show ./bin/show bare broken data folder ./bin list missing echo /bin/echo printf \
        test kill pwd a=1 %1 -x -- + , @ ^ :";
    let arguments = "x -n -e a=1 %s , ^ @ : --help . .. / // -- ~ * {a,b} ! a:b -l";
    let programs: Vec<&str> = programs.split(' ').collect();
    let arguments: Vec<&str> = arguments.split(' ').collect();

    let mut line = random.choice(&programs).unwrap().to_string();
    for _ in 0..random.u8(..4) {
        line += random.choice([" ", "\t", "  "]).unwrap();
        line += random.choice(&arguments).unwrap();
    }
    line
}

/// Whether a line is accepted as a task, and prints the same in two runs. A listing of the folder
/// would not, since the first run adds to it.
fn is_comparable(line: &str) -> bool {
    let has_arguments = line.contains([' ', '\t']);
    let lists_or_assigns = line.starts_with(['l', 'a']);
    let lists_a_missing_file = line.starts_with("list x") && !line.contains('-');
    !line.contains('*') && (has_arguments && !lists_or_assigns || lists_a_missing_file)
}

/// The same random lines, once as they are and once with a comment that takes bash to read.
#[test]
fn a_line_behaves_the_same_with_and_without_a_shell() {
    let lab = Lab::local();
    lab.ok("mkdir bin bin/folder; ln -s /bin/ls bin/list");
    lab.write(
        "bin/show",
        "#!/bin/sh\nprintf '[%s]' \"$0\" \"$@\" \"$a\"\n",
    );
    lab.write("bin/broken", "#!/no/such/interpreter\n");
    lab.write("bin/data", "echo not executable\n");
    lab.ok("echo 'echo no first line $#' >bin/bare; chmod +x bin/bare");

    let mut random = fastrand::Rng::with_seed(5);
    let lines: Vec<String> = std::iter::repeat_with(|| random_line(&mut random))
        .filter(|line| is_comparable(line))
        .take(400)
        .collect();
    lab.write("direct", lines.join("\n"));
    lab.write("shell", lines.join(" # through bash\n") + " # too");
    let results = ["direct", "shell"].map(|run| {
        lab.run(&format!("PATH=$PWD/bin:$PATH hqt run {run}"))
            .exits(1);
        (
            lab.column(run, "exit_code"),
            lab.ok(&format!("hqt cat {run}; hqt cat {run} --stderr"))
                .lines(),
        )
    });
    assert_eq!(results[0], results[1]);
}

#[test]
fn habits_from_scripts_and_job_arrays_are_refused_with_the_fix() {
    let lab = Lab::local();
    for (file, message) in [
        (
            "./a &\n./b &\nwait\n",
            "t:1: lines run side by side already",
        ),
        ("./a\nwait\n", "t:2: lines run side by side already"),
        ("#HQ --for i=1-3\ntrue\n", "write a range as i=1..3"),
        (
            "# HQ --for i=1..3\ntrue\n",
            "this would be ignored as a comment",
        ),
    ] {
        lab.write("t", file);
        lab.run("hqt run t").exits(2).says(message);
    }
    lab.write(
        "t",
        "##HQ --cpus=9\n# #HQ --cpus=9\n#HQ --for month=2026-01\necho $month \\&\n",
    );
    lab.ok("hqt run t --print").prints("2026-01 &\n");
}

#[test]
fn many_entries_of_the_greatest_length_reach_their_tasks() {
    let lab = Lab::local();
    lab.write("in", format!("{}\n", "x".repeat(120_000)).repeat(100));
    lab.ok("hqt run in --cpus=0 --jobs=100 -- true {} {}")
        .says("100 succeeded");
}
