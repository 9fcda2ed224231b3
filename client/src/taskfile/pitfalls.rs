//! Lines that are valid text, but would not do what their writer expects.

use std::sync::LazyLock;

use bstr::{ByteSlice, Finder};
use hqt_core::shell::{is_name_byte, mentions};
use hqt_core::workload::placeholder::{Fields, Source, placeholders_in};

use super::syntax;

// Every line is searched for these, and to prepare a search takes longer than to make it.
static LAUNCHER: LazyLock<Finder> = LazyLock::new(|| Finder::new("LAUNCHER_"));
static DISBATCH: LazyLock<Finder> = LazyLock::new(|| Finder::new("DISBATCH_"));
static SLURM: LazyLock<Finder> = LazyLock::new(|| Finder::new("SLURM_"));

/// Why a line is refused.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pitfall {
    OnlyChangesShell,
    Background,
    Launcher,
    Pylauncher,
    Swarm,
    Greasy,
    Json,
    MistypedMarker,
}

impl Pitfall {
    pub fn advice(self) -> &'static str {
        match self {
            Self::OnlyChangesShell => {
                "this only changes its own shell, and in JSON Lines each command has a shell of \
                 its own. Put it in the \"node_setup\" of the tasks that need it"
            }
            Self::Background => {
                "lines run side by side already, and a task ends with its shell, which kills what \
                 is still in the background. Leave out the last & and any `wait` line; to wait \
                 for other lines, use `#HQ --after`"
            }
            Self::Launcher => {
                "this is a variable of TACC's launcher, which is not set here. For $LAUNCHER_JID write $HQ_TASK_ID, and for its others see `What a task sees` in the manual"
            }
            Self::Pylauncher => {
                "this looks like pylauncher's count of cores before a command. Put `#HQ --cpus=N` above the commands instead"
            }
            Self::Swarm => {
                "this is a directive of swarm. On an `#HQ` line, write --cpus for -t, --mem for -g and --time-limit for --time; for --module, a line `module load NAME`"
            }
            Self::Greasy => {
                "this is GREASY's syntax. For [@ DIR @] write `cd DIR &&`, and for [# N #] use `#HQ --name` and `#HQ --after`"
            }
            Self::Json => "this looks like JSON. Name the file *.jsonl, or give --format=jsonl",
            Self::MistypedMarker => {
                "this would be ignored as a comment. Options go on lines that start with `#HQ` \
                 and a space"
            }
        }
    }
}

/// What can be told from a command's first line, before it is read as bash.
pub fn in_first_line(line: &[u8]) -> Option<Pitfall> {
    match mentions::first_field(line) {
        [b'[', b'@' | b'#', ..] if line.contains_str("@]") || line.contains_str("#]") => {
            Some(Pitfall::Greasy)
        }
        first if starts_with_count(first) => Some(Pitfall::Pylauncher),
        [b'{', b'"', ..] => Some(Pitfall::Json),
        b"wait" if line == b"wait" => Some(Pitfall::Background),
        _ => None,
    }
}

/// As `4,./program` does.
fn starts_with_count(field: &[u8]) -> bool {
    let digits = field.iter().take_while(|it| it.is_ascii_digit()).count();
    digits > 0 && field.get(digits) == Some(&b',')
}

/// Whether the first line of `command` leaves a quote open, and has one inside a word, as in `it's`.
pub fn goes_on_after_apostrophe(command: &[u8]) -> bool {
    let Some((first_line, _)) = command.split_once_str("\n") else {
        return false;
    };
    let is_apostrophe = |three: &[u8]| {
        three[0].is_ascii_alphabetic() && three[1] == b'\'' && three[2].is_ascii_alphabetic()
    };
    // In `perl -e'print`, the quote is meant.
    let mut words = first_line.fields().filter(|word| !word.starts_with(b"-"));
    words.any(|word| word.windows(3).any(is_apostrophe))
        && syntax::quote_left_open(command) == Some('\'')
}

/// Whether `line` counts on the variable having a value: it reads it, and neither sets it nor gives
/// a default.
fn counts_on(line: &[u8], name: &str) -> bool {
    if !line.contains_str(name) {
        return false;
    }
    let is_provided = ["=", "-", ":-", "+", ":+"]
        .iter()
        .any(|mark| line.contains_str(format!("{name}{mark}")));
    !is_provided && mentions::variables(&mentions::expanded_part(line)).contains(&name.as_bytes())
}

/// A variable of TACC's launcher that `line` counts on, and that is not set here.
pub fn unset_by_launcher(line: &[u8]) -> Option<&'static str> {
    LAUNCHER.find(line)?;
    let names = [
        "LAUNCHER_JID",
        "LAUNCHER_TSK_ID",
        "LAUNCHER_NJOBS",
        "LAUNCHER_NPROCS",
        "LAUNCHER_PPN",
        "LAUNCHER_NHOSTS",
    ];
    names
        .into_iter()
        .find(|name| counts_on(line, name) && std::env::var_os(name).is_none())
}

/// A variable that disBatch gives each task, and that `line` counts on.
pub fn unset_by_disbatch(line: &[u8]) -> Option<&'static str> {
    DISBATCH.find(line)?;
    let names = [
        "DISBATCH_TASKID",
        "DISBATCH_TASKID_ZP",
        "DISBATCH_STREAM_INDEX",
        "DISBATCH_STREAM_INDEX_ZP",
        "DISBATCH_JOBID",
        "DISBATCH_NAMETASKS",
        "DISBATCH_CORES_PER_TASK",
    ];
    names
        .into_iter()
        .find(|name| counts_on(line, name) && std::env::var_os(name).is_none())
}

/// One of `names` that `line` has in braces, as an option would.
pub fn in_braces<'a>(line: &[u8], names: &[&'a str]) -> Option<&'a str> {
    placeholders_in(&mentions::expanded_part(line), Fields::Variables(names)).find_map(
        |placeholder| match placeholder.source {
            Source::Variable(name) => names.iter().copied().find(|it| *it == name),
            Source::Entry(_) | Source::TaskId => None,
        },
    )
}

/// A variable of Slurm's that `line` counts on and no task has, and what to write for it.
pub fn unset_by_slurm(line: &[u8]) -> Option<(&'static str, &'static str)> {
    SLURM.find(line)?;
    let is_in_array = std::env::var_os("SLURM_ARRAY_TASK_ID").is_some();
    let advice = [
        (
            "SLURM_ARRAY_TASK_ID",
            "For a batch script, give --array=1-N. In a task file, put `#HQ --for SLURM_ARRAY_TASK_ID=1..N` above the line",
        ),
        (
            "SLURM_NTASKS",
            "$SLURM_CPUS_PER_TASK has its number of CPUs",
        ),
        ("SLURM_PROCID", "$HQ_TASK_ID has its id"),
    ];
    advice
        .into_iter()
        .skip(is_in_array.into())
        .find(|(name, _)| counts_on(line, name))
}

/// Whether `line` has `srun` with no option, right before a program.
pub fn has_plain_srun(line: &[u8]) -> bool {
    let words: Vec<&[u8]> = line.fields().collect();
    words
        .windows(2)
        .any(|pair| pair[0] == b"srun" && !pair[1].starts_with(b"-") && !pair[1].starts_with(b"$"))
        && !line.contains_str("SLURM_MPI_TYPE")
}

/// Whether an `#SBATCH` line names a file for each element of an array.
pub fn names_array_output(options: &[u8]) -> bool {
    options.contains_str("%a")
        && options.fields().any(|it| {
            ["-o", "-e", "--output", "--error"]
                .iter()
                .any(|flag| it.starts_with_str(flag))
        })
}

pub fn is_lower_case_directive(comment: &[u8]) -> bool {
    comment.starts_with(b"#disbatch ") || comment.starts_with(b"#swarm -")
}

pub fn in_comment(line: &[u8]) -> Option<Pitfall> {
    if line.starts_with(b"#SWARM -") {
        Some(Pitfall::Swarm)
    } else if has_mistyped_marker(line) {
        Some(Pitfall::MistypedMarker)
    } else {
        None
    }
}

/// Such as `# HQ --cpus=2` or `#hq: --cpus=2`. With a second `#` before it, a line of options has
/// been commented out on purpose.
fn has_mistyped_marker(comment: &[u8]) -> bool {
    let text = comment.strip_prefix(b"#").unwrap_or(comment);
    let Some((marker, rest)) = text.trim_start_with(|c| c == ' ').split_at_checked(2) else {
        return false;
    };
    let options = rest.trim_start_with(|c| c == ' ' || c == ':');
    marker.eq_ignore_ascii_case(b"HQ") && options.starts_with(b"--")
}

/// A variable that a line reads and never sets, and one that is set and differs only by case.
pub struct Miscased<'a> {
    pub read: &'a str,
    pub meant: &'a str,
}

/// `names` are the variables that the line's task is given.
pub fn miscased<'a>(line: &'a [u8], names: &[&'a str]) -> Option<Miscased<'a>> {
    for after_dollar in line.split(|&byte| byte == b'$').skip(1) {
        let rest = after_dollar.strip_prefix(b"{").unwrap_or(after_dollar);
        let length = rest.iter().take_while(|&&byte| is_name_byte(byte)).count();
        if let Ok(read) = rest[..length].to_str()
            && !names.contains(&read)
            && let Some(meant) = names.iter().find(|name| name.eq_ignore_ascii_case(read))
            && !line.contains_str(format!("{read}="))
        {
            return Some(Miscased { read, meant });
        }
    }
    None
}
