//! Lines that are valid text, but would not do what their writer expects.

use bstr::ByteSlice;

/// The commands that can change their shell and do nothing else.
const SHELL_CHANGERS: [&str; 17] = [
    ".",
    "alias",
    "cd",
    "conda",
    "export",
    "mamba",
    "micromamba",
    "ml",
    "module",
    "pushd",
    "set",
    "shopt",
    "source",
    "spack",
    "ulimit",
    "umask",
    "unset",
];

/// Why a line is refused.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pitfall {
    OnlyChangesShell,
    PartOfConstruct,
    Background,
    HyperQueueJobFile,
    Json,
    DisBatchDirective,
    MistypedMarker,
}

impl Pitfall {
    pub fn advice(self) -> &'static str {
        match self {
            Self::OnlyChangesShell => {
                "this line only changes its own shell, and each line runs in a shell of its own. \
                 Put it in `#HQ --setup='...'` above the commands that need it, or join it to one \
                 with &&"
            }
            Self::PartOfConstruct => {
                "this is part of a shell construct that spans lines, and each line runs on its \
                 own. Write it on one line, end its lines with \\, or use `#HQ --for` in place of \
                 a loop"
            }
            Self::Background => {
                "lines run side by side already, and a task ends with its shell, which kills what \
                 is still in the background. Leave out the last & and any `wait` line; to wait \
                 for other lines, use `#HQ --after`"
            }
            Self::HyperQueueJobFile => {
                "this is a HyperQueue job file (TOML), which hqt does not read. Write a command \
                 on each line, or JSON Lines"
            }
            Self::Json => "this looks like JSON. Name the file *.jsonl, or give --format=jsonl",
            Self::DisBatchDirective => {
                "hqt does not read disBatch's directives. For PREFIX use `#HQ --setup`, for \
                 BARRIER `#HQ --after`, and for REPEAT `#HQ --for`"
            }
            Self::MistypedMarker => {
                "this would be ignored as a comment. Options go on lines that start with `#HQ` \
                 and a space"
            }
        }
    }
}

pub fn in_command(line: &[u8]) -> Option<Pitfall> {
    let mut words = line
        .split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty());
    let first = words.next()?;
    let last = words.next_back().unwrap_or_default();
    let opens_block = matches!(last, b"do" | b"then" | b"in");
    match first {
        b"[[task]]" | b"[[array]]" => Some(Pitfall::HyperQueueJobFile),
        [b'{', b'"', ..] => Some(Pitfall::Json),
        b"do" | b"done" | b"then" | b"else" | b"elif" | b"fi" | b"esac" | b"}" => {
            Some(Pitfall::PartOfConstruct)
        }
        b"for" | b"while" | b"until" | b"if" | b"case" if opens_block => {
            Some(Pitfall::PartOfConstruct)
        }
        b"wait" if last.is_empty() => Some(Pitfall::Background),
        _ if ends_in_background(line) => Some(Pitfall::Background),
        _ if only_changes_shell(first, line) => Some(Pitfall::OnlyChangesShell),
        _ => None,
    }
}

/// An `&` that is escaped, or may be in a comment, does not count.
fn ends_in_background(line: &[u8]) -> bool {
    line.ends_with(b"&") && !line.ends_with(b"\\&") && !line.contains_str(" #")
}

pub fn in_comment(line: &[u8]) -> Option<Pitfall> {
    if line.starts_with(b"#DISBATCH") {
        Some(Pitfall::DisBatchDirective)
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
    for after_dollar in line.split_str("$").skip(1) {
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

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

fn is_assignment(word: &[u8]) -> bool {
    word.split_once_str("=")
        .is_some_and(|(name, _)| !name.is_empty() && name.iter().copied().all(is_name_byte))
}

/// Whether every command on the line changes the shell and does nothing else. The first word rules
/// out nearly every line before it is split.
fn only_changes_shell(first: &[u8], line: &[u8]) -> bool {
    if !is_assignment(first) && !SHELL_CHANGERS.iter().any(|name| name.as_bytes() == first) {
        return false;
    }
    let redirects = line.find_byteset("<>").is_some();
    let pipes = line.replace("||", "").contains(&b'|');
    let substitutes = line.contains(&b'`') || line.contains_str("$(");
    if redirects || pipes || substitutes {
        return false;
    }
    line.split(|byte| b";&|".contains(byte))
        .filter(|command| !command.trim().is_empty())
        .all(|command| shlex::bytes::split(command).is_some_and(|words| is_shell_change(&words)))
}

/// Forms that print, such as `export -p` or `ulimit -n`, are tasks like any other.
fn is_shell_change(words: &[Vec<u8>]) -> bool {
    let words: Vec<&str> = words
        .iter()
        .map(|word| word.to_str().unwrap_or("?"))
        .collect();
    match words.as_slice() {
        ["cd" | "pushd" | "unset", ..] | ["set" | "shopt" | "umask" | "alias", _, ..] => {
            words != ["set", "-o"] && words != ["umask", "-S"]
        }
        ["export", first, ..] => *first != "-p",
        ["ulimit", .., last] => !last.starts_with('-'),
        [
            "module",
            "load" | "add" | "unload" | "purge" | "use" | "swap" | "switch" | "restore" | "reset",
            ..,
        ] => true,
        ["ml", first, ..] => !["list", "av", "avail", "spider", "show"].contains(first),
        ["spack", "load", ..]
        | [
            "conda" | "mamba" | "micromamba" | "source",
            "activate" | "deactivate",
            ..,
        ] => true,
        ["source" | ".", script] => ["activate", "bashrc", "profile", "conda.sh"]
            .iter()
            .any(|name| script.ends_with(name)),
        _ => !words.is_empty() && words.iter().all(|word| is_assignment(word.as_bytes())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lines_without_any_effect_are_refused() {
        for line in [
            "cd data",
            "export A=1; module load gcc",
            "conda activate x",
            "N=3 M='a b'",
            ". venv/bin/activate",
            "set -e",
            "ulimit -s unlimited",
            "done",
        ] {
            assert!(in_command(line.as_bytes()).is_some(), "{line}");
        }
        for line in [
            "cd data && ./run",
            "N=3 ./run",
            "ulimit -n",
            "umask",
            "module list",
            "source job.sh",
            "A=$(make)",
            "for i in 1; do x; done",
            "echo done",
        ] {
            assert_eq!(in_command(line.as_bytes()), None, "{line}");
        }
    }
}
