//! Whole task files, from their bytes to their tasks.

use hqt_core::ids::Position;
use hqt_core::task::{Command, Gpus};
use hqt_core::workload::Workload;
use hqt_core::workload::check::check;

use super::builder::Defaults;
use super::options::TaskOptions;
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
    let (submission, mut draft) = builder.finish(defaults).map_err(named)?;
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
            "a\nmodule load gcc",
            Format::Lines,
            "f:2: this line only changes its own shell",
        ),
        (
            "a\n#HQ --cpus=2\n",
            Format::Lines,
            "f:2: these #HQ options have no command",
        ),
        (
            "#DISBATCH BARRIER",
            Format::Lines,
            "f:1: hqt does not read disBatch",
        ),
        (
            "[[task]]",
            Format::Lines,
            "f:1: this is a HyperQueue job file",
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
