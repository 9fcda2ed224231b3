//! Whole task files, from their bytes to their tasks.

use hqt_core::ids::Position;
use hqt_core::task::{Command, Gpus};
use hqt_core::workload::Workload;
use hqt_core::workload::check::check;
use hqt_core::workload::prelude::{Scope, Step};

use super::options::TaskOptions;
use super::spec::Defaults;
use super::*;

/// Each task as "command variables" with its CPUs and GPUs, or the error.
fn tasks_with(
    bytes: &[u8],
    format: Format,
    defaults: &Defaults,
) -> Result<Vec<(String, u32, Gpus)>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let named = |error: TaskFileError| {
        error
            .to_string()
            .replace(&file.path().display().to_string(), "f")
    };
    let mut builder = Builder::new(file.path(), TaskOptions::default(), None).unwrap();
    read(file.path(), Some(format), &mut builder).map_err(named)?;
    let (submission, mut draft) = builder.finish(defaults, drop).map_err(named)?;
    check(&submission, &Workload::default())
        .map_err(|flaw| format!("f:{}: {}", flaw.line_number, flaw.cause))?;
    let mut workload = Workload::default();
    workload.append_file(submission);
    let describe = |position| {
        let (task, _) = draft.lines.task(&workload, position, 0).unwrap();
        let mut words = match task.command {
            Command::Shell(line) => vec![line.to_string()],
            Command::Words(words) => vec![format!("{words:?}")],
        };
        words.extend(
            task.variables
                .iter()
                .map(|(name, value)| format!("{name}={value}")),
        );
        let need = workload.groups[workload.origin(position).group]
            .spec
            .profile
            .need;
        (words.join(" "), need.cpus, need.gpus)
    };
    Ok((0..workload.count().min(50))
        .map(Position)
        .map(describe)
        .collect())
}

/// For each line of `text` that is a step, how often it runs.
fn steps(text: &str) -> Result<String, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let mut builder = Builder::new(Path::new("f"), TaskOptions::default(), None).unwrap();
    read(file.path(), None, &mut builder).map_err(|error| error.to_string())?;
    let finished = builder.finish(&Defaults::default(), drop);
    let (submission, _) = finished.map_err(|error| error.to_string())?;
    let describe = |step: &Step| match &step.scope {
        Scope::Run => "run".to_owned(),
        Scope::Node => "node".to_owned(),
        Scope::Task { after, .. } => format!("task{}", "+".repeat(after.len())),
    };
    Ok(Vec::from_iter(submission.prelude.steps().iter().map(describe)).join(" "))
}

fn tasks(bytes: &[u8], format: Format) -> Result<Vec<String>, String> {
    Ok(tasks_with(bytes, format, &Defaults::default())?
        .into_iter()
        .map(|(task, cpus, _)| format!("{task} [{cpus}]"))
        .collect())
}

const CLEAN: &str = "# note \\\nfirst é\n\n#HQ --cpus 2 --for a=1..2 \\\n#HQ --for 'b=x y,z'\nsecond \\\n  half\\\nword\n#HQ\nthird\n";

#[test]
fn groups_sweeps_and_continued_lines_are_read() {
    let swept = ["1 b=x y", "1 b=z", "2 b=x y", "2 b=z"]
        .map(|values| format!("second   halfword a={values} [2]"));
    assert_eq!(
        tasks(CLEAN.as_bytes(), Format::Lines).unwrap(),
        [
            &["first é [1]".to_owned()],
            &swept[..],
            &["third [1]".to_owned()]
        ]
        .concat()
    );
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let indent = ["", "  ", "\t"][random.usize(..3)];
        let ending = ["\n", "\r\n", "\r\r\n"][random.usize(..3)];
        let mut text: String = CLEAN
            .lines()
            .map(|line| format!("{indent}{line}{}{ending}", " ".repeat(random.usize(..3))))
            .collect();
        if random.bool() {
            text.truncate(text.trim_end().len());
        }
        let marked = format!("\u{feff}{text}");
        let bytes: Vec<u8> = match random.u8(..4) {
            0 => text.into_bytes(),
            1 => marked.into_bytes(),
            2 => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            _ => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        };
        assert_eq!(
            tasks(&bytes, Format::Lines),
            tasks(CLEAN.as_bytes(), Format::Lines),
            "seed {seed}"
        );
    }
}

#[test]
fn only_a_line_that_just_changes_its_shell_is_a_step() {
    for line in [
        "cd data",
        "cd \"$(pwd)/data\" || exit",
        "export A=1; module load gcc",
        "module load gcc 2>/dev/null",
        "module load gcc; module list",
        "ml purge && ml gcc",
        "conda activate x",
        "N=3 M='a $(b)'",
        "list=(a b)",
        "declare -A map=([a]=1)",
        ". venv/bin/activate",
        "source $(conda info --base)/etc/profile.d/conda.sh",
        "eval \"$(conda shell.bash hook)\"",
        "set -euo pipefail",
        "shopt -s nullglob",
        "ulimit -s unlimited",
        "umask 027",
        "unset A",
        "f() { ./work \"$@\"; }",
        "[ -d x ] && cd x",
        "cd x || { echo gone >&2; exit 1; }",
        "if [[ -d x ]]; then\n  cd x\nelse\n  exit 1\nfi",
        "for m in a b; do module load $m; done",
        "cd x || die 'no x'",
        ": \"${N:=5}\"",
        ": \"${N:?}\"",
        "printf -v id %03d 7",
        "((n++))",
        "let n=n+5",
        ". ~/.bashrc",
    ] {
        assert_eq!(
            steps(&format!("{line}\n./run\n")).as_deref(),
            Ok("node"),
            "{line}"
        );
    }
    for line in [
        "cd data && ./run",
        "mkdir x && cd x",
        "cd x && test -f done",
        "N=3 ./run",
        "ulimit -n",
        "umask",
        "export -p",
        "module list",
        "module avail",
        "ml",
        "source job.sh",
        "eval \"$command\"",
        "A=$(make)",
        "n=$(wc -l <a); [ $n = 1 ] || exit",
        "A=1 >made",
        "(cd x)",
        "cd x; exit 3",
        "[ -d x ] || exit",
        "module load x | tee log",
        "for i in 1; do x; done",
        "echo done",
        "cd x && ./run || die",
        "((n == 3))",
        "source ./run_profile 1",
        "eval 'spack load zlib; touch made'",
    ] {
        assert_eq!(
            steps(&format!("{line}\n./run\n")).as_deref(),
            Ok(""),
            "{line}"
        );
    }
}

#[test]
fn a_step_runs_as_seldom_as_its_result_allows() {
    for (text, expected) in [
        (
            "t=$(date)\nexport r=$RANDOM\nd=$(pwd)\nx $t",
            "run run node",
        ),
        ("n=$(a)\nn=$(b); test $n = 1\nx", ""),
        (
            "#HQ --for i=1..2\na=$i\nb=$a\nc=1\nmodule load x\nx",
            "task task+ node node",
        ),
        (
            "#HQ --for i=1..2\nPATH=$i:$PATH\nmodule load x\nx",
            "task task+",
        ),
        ("#HQ --for i=1..2\ncd $i\na=1\nx", "task task+"),
        (
            "#HQ --for i=1..2\nf() { echo $i; }\na=$(f)\nb=$((i + 1))\nx $a",
            "node task task+",
        ),
        (
            "#HQ --for i=1..2\na=$i\nb=$a\nx\na=$i.2\nb=$a\nx\na=$a.3\nx",
            "task task+ task++ task+ task++",
        ),
        (
            "x\nid=$HQ_TASK_ID\nexport CUDA_VISIBLE_DEVICES=0\nx",
            "task task+",
        ),
        (
            "export T=$SLURM_CPUS_PER_TASK\nset -e\nr=$RANDOM\ncd a\nml b\nx $r",
            "task task+ run node node",
        ),
        ("#HQ --for i=1..2\na=$(cat $i)\ncd b\nx $a", "task task+"),
        (
            "export M=a\n#HQ --for i=1..2\ny=$(p $i)\nexport M=b\nx $y",
            "node task task+",
        ),
        (
            "g() { echo $i; }\nf() { g; }\n#HQ --for i=1..2\na=$(f)\nb=$(sh -c 'echo $i')\nx $a $b",
            "node node task task+",
        ),
        ("d=$HQT_NODE_DIR\nt=$(mktemp -p $d)\nx $t", "node node"),
        (
            "echo start\nmapfile -t all <list\nread -r a b <list\nx ${all[1]} $b",
            "run run",
        ),
        (
            "load() { local v=$1; ml x/$v; }\nload 2\n#HQ --for i=1..2\nload $i\nx",
            "node node task",
        ),
        ("x\n#HQ --for f=a,b\nbase=$(basename $f)\nx $base", "task"),
        ("#HQ --for i=1..2\nk=$(( (2*(3+1)) * i ))\nx", "task"),
        ("#HQ --for i=1..2\nk=$[i*2]\nx", "task"),
        ("#HQ --for i=1..2\nk[i]=2\nx", "task"),
        ("#HQ --for i=1..2\n[[ i -eq 2 ]] && k=two\nx", "task"),
        ("#HQ --for i=1..2\ndeclare -i k=i*2\nx", "task"),
        ("#HQ --for i=1..2\ndeclare -i k=3\nk=i*2\nx", "node task"),
        ("#HQ --for i=1..2\nn=i\nk=${!n}\nx", "node task"),
        (
            "#HQ --for i=1..2\nk=${!list[@]}\nm=$(((1))) j=i\nx",
            "node node",
        ),
        (
            "((a=RANDOM))\nlet b=RANDOM\ndeclare -i c=RANDOM\nx $a $b $c",
            "run run run",
        ),
        (
            "a=(*.txt)\nb=('*' \"${a[*]}\" ${a[*]})\nx $a $b",
            "run node",
        ),
        ("for f in $d/*.txt; do a+=($f); done\nx $a", "run"),
    ] {
        assert_eq!(steps(text).as_deref(), Ok(expected), "{text}");
    }
    let refusal = steps("./make\nn=$(cat count)\nx $n").unwrap_err();
    assert!(
        refusal.starts_with("f:2: this value would be worked out once"),
        "{refusal}"
    );
}

#[test]
fn lines_that_bash_takes_as_one_command_are_one_task() {
    for command in [
        "cat <<END >out\n#HQ --cpus=9\n  a 'b\n\nEND",
        "cat <<-'END'\n\ta\n\tEND",
        "a &&\n\n  # why\n  b |\n  c",
        "if a; then\n  b \\\n  c\nfi",
        "for i in 1 2\ndo\n  cat <<END\ndone\nEND\ndone",
        "{\n  a\n} \\\n >out",
        "python -c 'a\n\"b\nc'",
        "echo $(\n a\n)",
        "select a in b; do\n c\ndone",
        "case $a in\n b) c ;;\nesac",
    ] {
        let found = tasks(format!("{command}\nnext\n").as_bytes(), Format::Lines);
        assert_eq!(
            found,
            Ok(vec![format!("{command} [1]"), "next [1]".to_owned()])
        );
    }
}

#[test]
fn a_comment_may_end_in_a_backslash_if_no_text_follows() {
    let found = tasks(b"a # C:\\\n\nb # D:\\\n", Format::Lines);
    assert_eq!(found.unwrap(), ["a # C: [1]", "b # D: [1]"]);
}

#[test]
fn text_that_would_exhaust_the_parser_is_left_to_bash() {
    let terms = format!("[[ {} ]]", vec!["a"; 20_000].join(" && "));
    let cases = format!("{}x{}", "case a in a) ".repeat(40), "; esac".repeat(40));
    for line in [terms, cases] {
        assert_eq!(tasks(line.as_bytes(), Format::Lines).unwrap().len(), 1);
    }
}

#[test]
fn a_line_that_bash_cannot_read_is_refused_at_its_place() {
    let refusal = |text: &str| tasks(text.as_bytes(), Format::Lines).unwrap_err();
    assert_eq!(
        refusal("a\nsort (é) (b)\n"),
        "f:2: bash cannot read this: syntax error near unexpected token `é'\n    sort (é) (b)\n          ^"
    );
    for (text, expected) in [
        ("a\ndone\n", "f:2: bash cannot read this"),
        (
            "for i in 1 2; do (a $i) & done\n",
            "f:1: lines run side by side already",
        ),
        ("{ a & }\n", "f:1: lines run side by side already"),
        (
            "cd \"$(dirname \"${BASH_SOURCE[0]}\")\"\na\n",
            "f:1: bash does not read a task file itself",
        ),
        ("#HQ --stdout=~/{#}\na\n", "f:1: --stdout: `$NAME`, `~` and"),
        (
            "#HQ --for i=1..2 --stderr=o/$i\na\n",
            "f:1: --stderr: `$NAME`, `~` and",
        ),
        (
            "#HQ --for i=1..2 --stdout=o/{i}\na\n#HQ --for i=2..3 --stdout=o/{i}\nb\n",
            "f:3: several tasks would write over",
        ),
        (
            "#HQ --for i=1..2 --node-setup='cp $i .'\na\n",
            "f:1: a node's setup and teardown run once",
        ),
        ("if a; then\n b\n c )\nfi\n", "f:3: bash cannot read this"),
        (
            "a\necho \"b\nc\necho \"(d)\" 5\"\n",
            "f:4: bash cannot read this: syntax error near unexpected token `('. \
             The command starts on line 2, which leaves a \" open",
        ),
        (
            "a\necho it's\nb\n",
            "f:2: this command does not end before the file does: its ' is never closed",
        ),
        (
            "cat <<END\n  END\n",
            "f:1: this command does not end before the file does: its here-document",
        ),
        ("a \\\n# --b \\\n --c\n", "f:2: a comment ends the command"),
        (
            "for i in 1; do\n#HQ --cpus=2\na\ndone",
            "f:2: these options are inside a command",
        ),
        (
            "(sleep 1; touch r) &  # first\n",
            "f:1: lines run side by side",
        ),
        (
            "#HQ --setup='a |'\nb",
            "f:1: --setup: bash cannot read this",
        ),
    ] {
        assert!(refusal(text).starts_with(expected), "{}", refusal(text));
    }
    for odd in [
        "a 99999999999>b".to_owned(),
        format!("{}a{}", "( ".repeat(2000), " )".repeat(2000)),
    ] {
        assert_eq!(tasks(odd.as_bytes(), Format::Lines).unwrap().len(), 1);
    }
}

#[test]
fn options_for_each_task_are_checked_before_any_runs() {
    for (text, expected) in [
        (
            "#HQ --for n=1,x --cpus={n}\na",
            "f:1: --cpus: `x` is not a whole number",
        ),
        (
            "#HQ --for seed=1,2 --stdout={sed}\na",
            "f:1: --stdout: {sed} is not a variable of --for, --glob, --table or --env; did you mean {seed}?",
        ),
        (
            "#HQ --for a=1,2 --for b=1..2 --stdout={a}\na",
            "f:1: several tasks would write over",
        ),
        (
            "#HQ --stderr=log\na\nb",
            "f:1: several tasks would write over",
        ),
        (
            "#HQ --for s=a,../x --stdout={s}.out\na",
            "f:1: --stdout: s=../x would lead out of the folder",
        ),
        (
            "#HQ --for s=a,.. --stderr=logs/{s}/err\na",
            "f:1: --stderr: s=.. would lead out of the folder",
        ),
        ("#HQ --mem=8G,2G\na", "f:1: --mem: each size in"),
        ("#HQ --mem=1,5G\na", "f:1: --mem: each size in"),
        (
            "#HQ --warn=KILL@1m\na",
            "f:1: --warn: `KILL` is not a signal",
        ),
        (
            "#HQ --warn=USR1@60 --time-limit=1m\na",
            "f:1: --warn would come before",
        ),
        (
            "#HQ --again-on-exit=0\na",
            "f:1: --again-on-exit: `0` is not",
        ),
        ("#HQ --glob f=/nowhere/*\na", "f:1: --glob: no file matches"),
    ] {
        let error = tasks(text.as_bytes(), Format::Lines).unwrap_err();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn a_file_that_cannot_be_read_ahead_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let mut text = text::TextLines::open(folder.path()).unwrap();
    let error = text.look_ahead(|_, _| {}).unwrap_err().to_string();
    assert!(error.contains("cannot be read"), "{error}");
}

#[test]
fn json_lines_take_the_same_options() {
    let text = br#"{"name": "a", "cmd": "x", "cpus": 2, "for": {"n": [1, "p,q"]}, "scratch": true, "mem": null}
                   {"cmd": ["y", 1], "after": ["a"], "env": {"K": "v"}, "time_limit": "1m"}"#;
    assert_eq!(
        tasks(text, Format::Jsonl).unwrap(),
        ["x n=1 [2]", "x n=p,q [2]", r#"["y", "1"] K=v [1]"#]
    );
}

#[test]
fn each_task_gets_a_gpu_only_if_no_task_says_how_many() {
    let defaults = Defaults {
        has_gpus: true,
        ..Defaults::default()
    };
    let gpus = |text: &str| {
        tasks_with(text.as_bytes(), Format::Lines, &defaults)
            .unwrap()
            .iter()
            .map(|task| task.2.0)
            .collect::<Vec<_>>()
    };
    assert_eq!(gpus("a\nb\n"), [1000, 1000]);
    assert_eq!(gpus("a\n#HQ --gpus=0.5\nb\n"), [0, 500]);
}

#[test]
fn a_mistake_is_shown_with_its_line_and_its_fix() {
    let error = tasks(b"a\n#HQ --name=x --cups=2\nb\n", Format::Lines).unwrap_err();
    assert_eq!(
        error,
        "f:2: there is no option --cups; did you mean --cpus?\n    #HQ --name=x --cups=2\n                 ^^^^^^"
    );
    for (text, format, expected) in [
        (
            "#HQ --time-limit=5\na",
            Format::Lines,
            "f:1: --time-limit: `5` needs a unit",
        ),
        (
            "#HQ --jobs=2\na",
            Format::Lines,
            "f:1: --jobs is for the whole run",
        ),
        (
            "{\"cmd\": \"module load gcc\"}",
            Format::Jsonl,
            "f:1: this only changes its own shell",
        ),
        (
            "a\n#HQ --cpus=2\n",
            Format::Lines,
            "f:2: these #HQ options have no command",
        ),
        (
            "#DISBATCH WAIT",
            Format::Disbatch,
            "f:1: disBatch's directives are",
        ),
        (
            "[[task]]",
            Format::Hyperqueue,
            "f:1: missing field `command`",
        ),
        (
            "a\rb\r",
            Format::Lines,
            "f:1: its lines end in carriage returns",
        ),
        ("\x7fELF\0", Format::Lines, "f:1: this is not a text file"),
        (
            "#HQ --for a=1..20000 --for b=1..20000\nx",
            Format::Lines,
            "f:2: this makes 400000000 tasks",
        ),
        (
            "#HQ --name=fetch\na\n#HQ --after=fecth\nb",
            Format::Lines,
            "f:3: nothing is named `fecth`; did you mean `fetch`?",
        ),
        (
            "#HQ --name=a --for n=1..3\na\n#HQ --after-each=a --for n=1..4\nb",
            Format::Lines,
            "f:3: `a` has no task with n=4",
        ),
        ("{\"cmd\": \"a\",}", Format::Jsonl, "f:1: trailing comma"),
        (
            "{\"cmd\": \"a\", \"cpu\": 1}",
            Format::Jsonl,
            "f:1: there is no key \"cpu\"; did you mean \"cpus\"?",
        ),
        (
            "{\"name\": \"a\", \"cmd\": \"x\", \"after\": \"b\"}\n{\"name\": \"b\", \"cmd\": \"x\", \"after\": \"a\"}",
            Format::Jsonl,
            "f:1: the dependencies form a cycle, so none of these could start: `a` (line 1) waits for `b` (line 2) waits for `a` (line 1)",
        ),
    ] {
        let error = tasks(text.as_bytes(), format).unwrap_err();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn any_bytes_are_read_or_refused_in_a_few_lines() {
    let pieces: Vec<&[u8]> = b"#HQ |--for |--after|--name|--cpus|=|a|1..3|'|\"|\\|\n|\r|\xff|\xc3| |{|}|\"cmd\"|\"for\"|:|,|[|]|cd |-9".split(|&byte| byte == b'|').collect();
    let mut random = fastrand::Rng::with_seed(11);
    for _ in 0..3000 {
        let bytes: Vec<u8> = (0..random.usize(..14))
            .flat_map(|_| pieces[random.usize(..pieces.len())].to_vec())
            .collect();
        let format = if random.bool() {
            Format::Lines
        } else {
            Format::Jsonl
        };
        assert!(
            !tasks(&bytes, format)
                .is_err_and(|error| !error.starts_with("f:") || error.len() > 1000),
            "{bytes:?}"
        );
    }
}
