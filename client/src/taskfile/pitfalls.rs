//! Lines that are valid text, but would not do what their writer expects.

use bstr::ByteSlice;

const STATE_ONLY: &str = "this line only changes its own shell, and each line runs in a shell of its own. \
    Put it in `#HQ --setup='...'` above the commands that need it, or join it to one with &&";
const MULTI_LINE: &str = "this is part of a shell construct that spans lines, and each line runs on its own. \
    Write it on one line, end its lines with \\, or use `#HQ --for` in place of a loop";

const BACKGROUND: &str = "lines run side by side already, and a task ends with its shell, which kills what is still \
    in the background. Leave out the last & and any `wait` line; to wait for other lines, use `#HQ --after`";

/// Why `line` is refused, if it is.
pub fn in_command(line: &[u8]) -> Option<&'static str> {
    let mut words = line
        .split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty());
    let (first, last) = (words.next()?, words.next_back().unwrap_or_default());
    match first {
        b"[[task]]" | b"[[array]]" => Some(
            "this is a HyperQueue job file (TOML), which hqt does not read. Write a command on each line, or JSON Lines",
        ),
        [b'{', b'"', ..] => {
            Some("this looks like JSON. Name the file *.jsonl, or give --format=jsonl")
        }
        b"do" | b"done" | b"then" | b"else" | b"elif" | b"fi" | b"esac" | b"}" => Some(MULTI_LINE),
        b"for" | b"while" | b"until" | b"if" | b"case"
            if [&b"do"[..], b"then", b"in"].contains(&last) =>
        {
            Some(MULTI_LINE)
        }
        b"wait" if last.is_empty() => Some(BACKGROUND),
        _ if line.ends_with(b"&") && !line.ends_with(b"\\&") && !line.contains_str(" #") => {
            Some(BACKGROUND)
        }
        _ => changes_only_state(first, line).then_some(STATE_ONLY),
    }
}

/// Why a comment is refused, if it is.
pub fn in_comment(line: &[u8]) -> Option<&'static str> {
    let rest = line.trim_start_with(|c| c == '#' || c == ' ');
    // "##HQ" and "# #HQ" are how a line of options is commented out.
    let is_near_miss = line[..line.len() - rest.len()]
        .iter()
        .filter(|&&byte| byte == b'#')
        .count()
        == 1
        && rest
            .get(..2)
            .is_some_and(|start| start.eq_ignore_ascii_case(b"HQ"))
        && rest[2..]
            .trim_start_with(|c| c == ' ' || c == ':')
            .starts_with(b"--");
    if line.starts_with(b"#DISBATCH") {
        Some(
            "hqt does not read disBatch's directives. For PREFIX use `#HQ --setup`, for BARRIER `#HQ --after`, and for REPEAT `#HQ --for`",
        )
    } else {
        is_near_miss.then_some("this would be ignored as a comment. Options go on lines that start with `#HQ` and a space")
    }
}

/// A variable that `line` reads and never sets, with the one of `names` that it is but for its case.
pub fn miscased<'a>(line: &'a [u8], names: &[&'a str]) -> Option<(&'a str, &'a str)> {
    let reference = |rest: &'a [u8]| {
        let rest = rest.strip_prefix(b"{").unwrap_or(rest);
        let length = rest
            .iter()
            .take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_')
            .count();
        let read = rest[..length]
            .to_str()
            .ok()
            .filter(|read| !names.contains(read))?;
        let meant = names.iter().find(|name| name.eq_ignore_ascii_case(read))?;
        (!line.contains_str(format!("{read}="))).then_some((read, *meant))
    };
    line.split_str("$").skip(1).find_map(reference)
}

fn is_assignment(word: &[u8]) -> bool {
    word.split_once_str("=").is_some_and(|(name, _)| {
        !name.is_empty()
            && name
                .iter()
                .all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
    })
}

fn changes_only_state(first: &[u8], line: &[u8]) -> bool {
    const STARTS: [&str; 16] = [
        "cd",
        "pushd",
        "export",
        "unset",
        "alias",
        "set",
        "shopt",
        "umask",
        "ulimit",
        "module",
        "ml",
        "spack",
        "conda",
        "mamba",
        "micromamba",
        "source",
    ];
    let could = first == b"."
        || is_assignment(first)
        || STARTS.iter().any(|start| start.as_bytes() == first);
    // Redirections, pipes and substitutions can have effects.
    if !could
        || line.find_byteset("<>`").is_some()
        || line.replace("||", "").contains(&b'|')
        || line.contains_str("$(")
    {
        return false;
    }
    let commands = line
        .split(|byte| b";&|".contains(byte))
        .filter(|command| !command.trim().is_empty());
    commands
        .map(shlex::bytes::split)
        .all(|words| words.is_some_and(|words| is_state_change(&words)))
}

fn is_state_change(words: &[Vec<u8>]) -> bool {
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
