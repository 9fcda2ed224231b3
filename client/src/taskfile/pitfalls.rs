//! Lines that are valid text, but would not do what their writer expects.

use bstr::ByteSlice;
use hqt_core::shell::is_name_byte;

/// Why a line is refused.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pitfall {
    OnlyChangesShell,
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
                "this only changes its own shell, and in JSON Lines each command has a shell of \
                 its own. Put it in the \"node_setup\" of the tasks that need it"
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

/// What can be told from a command's first line, before it is read as bash.
pub fn in_first_line(line: &[u8]) -> Option<Pitfall> {
    match line.fields().next()? {
        b"[[task]]" | b"[[array]]" => Some(Pitfall::HyperQueueJobFile),
        [b'{', b'"', ..] => Some(Pitfall::Json),
        b"wait" if line == b"wait" => Some(Pitfall::Background),
        _ => None,
    }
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
