//! Generated lines, run as tasks and by real bash. Nothing that a program can see may differ.

use std::fmt::Write;

use hqt_tests::Lab;

use crate::rounds;

/// Prints its arguments, environment, folder and input, and then ends as its first argument says.
const PROBE: &str = r#"#!/usr/bin/perl
$| = 1;
print "argument <$_>\n" for @ARGV;
print "$_=$ENV{$_}\n" for grep { !/^(HQ|SLURM_|OMP_|OMPI_MCA_|PRTE_MCA_|CUDA_|ROCR_|ZE_)/ } sort keys %ENV;
print "in ", readlink("/proc/self/cwd"), "\n", "input <", <STDIN>, ">\n";
opendir(my $open, "/proc/self/fd");
print "descriptors ", join(" ", sort readdir($open)), "\n";
print STDERR "to stderr\n";
exit 7 if $ARGV[0] eq "fail";
kill $ARGV[0], $$ if $ARGV[0] =~ /^[A-Z]+$/;
"#;

const VALUES: [&str; 18] = [
    "x",
    "x",
    "7",
    "sub",
    "probe",
    "",
    " ",
    "a b",
    "  a\tb ",
    "*",
    "i?",
    "[i]n",
    "-n",
    "it's \"so\"",
    "\\n",
    "$a `b`",
    "a:b",
    "é~{1,2}",
];
const PROGRAMS: [&str; 16] = [
    "probe",
    "probe",
    "probe",
    "probe",
    "probe",
    "probe",
    "probe",
    "\"probe\"",
    "../../bin/probe",
    "$a",
    "$a probe",
    "nosuch",
    "./in",
    "./bare",
    "./sub",
    "echo",
];
const PIECES: [&str; 30] = [
    "w",
    "-x",
    "--k=v",
    "fail",
    "$a",
    "$a",
    "${b}",
    "\"$a\"",
    "\"$b\"",
    "\"<${a}>\"",
    "$unset",
    "\"$unset\"",
    "$own",
    "\"$own\"",
    "''",
    "\"\"",
    "'$a *'",
    "\\ ",
    "\\$a",
    "\"\\$\\a\\\"\"",
    "$a$b",
    "*",
    "~",
    "$PWD",
    "$SHLVL",
    "$OLDPWD",
    "$PS1",
    "x#y",
    "%",
    "!",
];
const REDIRECTIONS: [&str; 20] = [
    ">out",
    ">out",
    "> \"o.$a\"",
    ">o$b",
    ">$a",
    ">>in",
    ">in",
    "2>err",
    "2>&1",
    "2>&1",
    ">&2",
    "&>both",
    "&>>in",
    "<in",
    "<nosuch",
    ">nosuch/out",
    ">sub",
    ">/dev/null",
    ">/dev/stderr",
    "3>third",
];
const ASSIGNMENTS: [&str; 9] = [
    "N=1",
    "N=$a",
    "a=new",
    "M=\"$N$b\"",
    "N=",
    "own=$b",
    "PATH=/nowhere",
    "IFS=:",
    "LC_ALL=C",
];
const FOLDERS: [&str; 8] = [
    "sub", "./sub/", "$a", "\"$a\"", "nosuch", "link", "link/..", "in",
];
/// What stands above the lines.
const PRELUDES: [&str; 7] = [
    "own=o",
    "set -euo pipefail; own='o p'",
    "IFS=:; own=o:p",
    "set -C; umask 077",
    "export own=1; declare -i N; set -f",
    "own=(o p); probe() { command probe wrapped \"$@\"; }",
    "",
];

struct Case {
    line: String,
    a: &'static str,
    b: &'static str,
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn generate(random: &mut fastrand::Rng) -> Case {
    let pick = |list: &[&'static str], random: &mut fastrand::Rng| list[random.usize(..list.len())];
    let mut words = Vec::new();
    if random.u8(..5) == 0 {
        words.push(format!("cd {} &&", pick(&FOLDERS, random)));
    }
    for _ in 0..random.usize(..6).saturating_sub(3) {
        words.push(pick(&ASSIGNMENTS, random).to_owned());
    }
    words.push(pick(&PROGRAMS, random).to_owned());
    if random.u8(..10) == 0 {
        words.push(pick(&["KILL", "TERM", "PIPE", "ALRM"], random).to_owned());
    }
    for _ in 0..random.usize(..3) {
        words.push(
            (0..random.usize(1..3))
                .map(|_| pick(&PIECES, random))
                .collect(),
        );
    }
    for _ in 0..random.usize(..3) {
        words.push(pick(&REDIRECTIONS, random).to_owned());
    }
    let mut line = words.join(" ");
    // In a task file, a backslash with only blanks after it continues the line.
    if line.ends_with("\\ ") {
        line.push('w');
    }
    Case {
        line,
        a: pick(&VALUES, random),
        b: pick(&VALUES, random),
    }
}

/// Gives each case the same files, in the folder `cases/NUMBER`.
fn make_folders(lab: &Lab, count: usize) {
    lab.ok(&format!(
        "mkdir -p cases model/sub/deep; cd model; echo text >in; echo 'echo no first line' >bare; chmod +x bare
         ln -sfn sub/deep link; cd ..; for n in $(seq {count}); do cp -a model cases/$n; done"
    ));
}

#[test]
fn a_line_does_what_it_does_in_bash() {
    let count = rounds(120, 2000);
    for (seed, prelude) in (0..).zip(PRELUDES) {
        let lab = Lab::local();
        lab.ok("mkdir bin");
        lab.write("bin/probe", PROBE);
        let mut random = fastrand::Rng::with_seed(seed);
        let cases: Vec<Case> = (0..count).map(|_| generate(&mut random)).collect();

        let mut tasks = format!("{prelude}\n");
        let mut script = String::from("import subprocess, os\n");
        for (number, Case { line, a, b }) in (1..).zip(&cases) {
            writeln!(
                tasks,
                "#HQ --cwd=cases/{number} --env a={} --env b={}\n{line}",
                quoted(a),
                quoted(b)
            )
            .unwrap();
            let whole = if prelude.is_empty() {
                line.clone()
            } else {
                format!("{prelude}\n{line}")
            };
            writeln!(
                script,
                "here = os.path.abspath('cases/{number}')\n\
                 done = subprocess.run(['bash', '--norc', '-c', {whole:?}], cwd=here, stdin=subprocess.DEVNULL, capture_output=True,\
                     env=dict(x.split('=', 1) for x in open('environment').read().split('\\0')[:-1]) | dict(a={a:?}, b={b:?}, PWD=here))\n\
                 open(f'{{here}}/result', 'wb').write(b'%d\\n%b\\n%b' % (done.returncode, done.stdout, done.stderr))"
            )
            .unwrap();
        }
        lab.write("t", tasks);
        lab.write("real.py", script);

        make_folders(&lab, count);
        lab.ok("export PATH=$PWD/bin:$PATH PS1=prompt; env -0 >environment
                hqt run t --trust-nodes || [ $? = 1 ]; hqt export t streams");
        for task in lab.list("t") {
            let signal = task["signal"].as_i64().map(|signal| -signal);
            let status = task["exit_code"].as_i64().or(signal).unwrap();
            let stream = |name| {
                std::fs::read(lab.path(&format!("streams/{}.{name}", task["id"])))
                    .unwrap_or_default()
            };
            let result = [
                format!("{status}").into_bytes(),
                stream("stdout"),
                stream("stderr"),
            ];
            lab.write(&format!("cases/{}/result", task["id"]), result.join(&b'\n'));
        }
        lab.ok("mv cases ours");
        make_folders(&lab, count);
        lab.ok("/usr/bin/python3 real.py");

        // The numbers of lines and processes differ, and so does the place where a function was defined.
        lab.ok(r"find ours cases -type f -exec sed -Ei 's/: line [0-9]+:( +[0-9]+ )?/:/; s|^/proc/self/fd/18:|environment:|' {} +");
        let differences = lab.run("diff -r --no-dereference ours cases").text();
        let first = differences
            .split_once("ours/")
            .and_then(|(_, rest)| rest.split(['/', ':']).next());
        let culprit = first.map(|number| &cases[number.parse::<usize>().unwrap() - 1]);
        let culprit = culprit.map(|Case { line, a, b }| format!("{line}   with a={a:?} b={b:?}"));
        assert!(
            differences.is_empty(),
            "below `{prelude}`: {}\n{differences:.1500}",
            culprit.unwrap_or_default()
        );
    }
}
