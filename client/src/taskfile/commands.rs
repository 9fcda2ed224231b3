//! Gathers the lines that bash would take as one command, and checks it.

use bstr::ByteSlice;
use hqt_core::shell::mentions;

use super::diagnostic::Diagnostic;
use super::effects::Effects;
use super::kinds;
use super::syntax::{self, Awaited, SyntaxError, Verdict};
use super::text::{MAX_COMMAND, TextLines};

const COMMENT_IN_CONTINUATION: &str = "a comment ends the command, so the \\ after it continues nothing. \
    Remove the comment, or move it above the command";
const OPTIONS_IN_COMMAND: &str = "these options are inside a command that starts further up, where \
    bash would take them for a comment. Move them above it";

/// The rest of `line`, if its first word is `marker`.
pub fn after_marker<'a>(line: &'a [u8], marker: &str) -> Option<&'a [u8]> {
    line.strip_prefix(marker.as_bytes())
        .filter(|rest| rest.first().is_none_or(u8::is_ascii_whitespace))
}

fn ends_in_unescaped_backslash(line: &[u8]) -> bool {
    let backslashes = line.iter().rev().take_while(|&&byte| byte == b'\\').count();
    backslashes % 2 == 1
}

/// `line` joined with the lines that continue it, and without the spaces around them.
pub fn with_continuations(text: &mut TextLines, mut line: Vec<u8>) -> Result<Vec<u8>, Diagnostic> {
    let indent_length = line.len() - line.trim_ascii_start().len();
    let indent: Vec<u8> = line.drain(..indent_length).collect();
    let is_comment = line.starts_with(b"#") && after_marker(&line, "#HQ").is_none();
    let mut last_start = 0;
    loop {
        line.truncate(line.trim_ascii_end().len());
        if is_comment || !ends_in_unescaped_backslash(&line) {
            return Ok(line);
        }
        let last = line.get(last_start..).unwrap_or_default();
        if !line.starts_with(b"#") && last.contains(&b'#') && syntax::ends_in_comment(&line) {
            let mistake = text.mistake(COMMENT_IN_CONTINUATION).showing(last, b"#");
            let next = text.next(MAX_COMMAND)?.unwrap_or_default();
            if !next.trim_ascii().is_empty() {
                return Err(mistake);
            }
            // Nothing follows that could be meant as a part of the command.
            line.pop();
            line.truncate(line.trim_ascii_end().len());
            return Ok(line);
        }
        let Some(next) = text.next(MAX_COMMAND)? else {
            return Err(text
                .mistake("the last line ends in \\, but no line follows it. Is the file cut short?")
                .marking(&line, line.len() - 1..line.len()));
        };
        line.pop();
        let mut next = next.strip_prefix(indent.as_slice()).unwrap_or(&next);
        // A line that continues options may repeat their marker.
        if line.starts_with(b"#")
            && let Some(options) = after_marker(next, "#HQ")
        {
            next = options;
        }
        last_start = line.len();
        line.extend_from_slice(next);
        if line.len() > MAX_COMMAND {
            return Err(text.too_long(MAX_COMMAND));
        }
    }
}

/// Adds to `command`, which starts on line `number`, the lines that belong to it. Returns what it does.
pub fn complete(
    text: &mut TextLines,
    command: &mut Vec<u8>,
    number: u32,
) -> Result<Effects, Diagnostic> {
    if kinds::is_plain_work(command) {
        return Ok(Effects::of_work());
    }
    let continued_lines = text.number - number;
    loop {
        match syntax::judge(command) {
            Verdict::Whole(Some(program)) => return Ok(Effects::of(&program)),
            Verdict::Whole(None) => return Ok(Effects::of_work()),
            Verdict::Unfinished(awaited) => read_on(text, command, number, &awaited)?,
            Verdict::Invalid(error) if error.line == 0 => {
                return Err(invalid(text, command, number, &error));
            }
            Verdict::Invalid(mut error) => {
                if let Some(quote) = syntax::quote_left_open(command) {
                    error.message += &format!(
                        ". The command starts on line {number}, which leaves a {quote} open"
                    );
                }
                let number = number + continued_lines + error.line as u32;
                return Err(invalid(text, command, number, &error));
            }
        }
    }
}

/// Adds lines up to the next that may bring what is `awaited`, so that a long command is not parsed
/// again for each.
fn read_on(
    text: &mut TextLines,
    command: &mut Vec<u8>,
    number: u32,
    awaited: &Awaited,
) -> Result<(), Diagnostic> {
    let last_line = command.rsplit_str("\n").next().unwrap_or_default();
    let mut is_in_block = !syntax::ends_in_operator(last_line)
        && last_line.find_byteset("#\\").is_none()
        && !last_line.trim().is_empty();
    let mut quotes = 0;
    loop {
        let line = match text.next(MAX_COMMAND)? {
            Some(line) if command.len() + line.len() < MAX_COMMAND => line,
            end => {
                let bound = if end.is_some() {
                    "within 120 KiB"
                } else {
                    "before the file does"
                };
                let message = format!(
                    "this command does not end {bound}: {}",
                    awaited.description()
                );
                let first_line = command.lines().next().unwrap_or_default();
                return Err(Diagnostic::new(&text.name, message)
                    .on_line(number)
                    .showing(first_line, b""));
            }
        };
        command.push(b'\n');
        command.extend_from_slice(&line);

        let may_end = match awaited {
            Awaited::HereDocument(tags) => {
                let tag = line.trim_start_with(|c| c == '\t');
                tags.as_bytes().contains_str(tag) && !tag.is_empty()
            }
            Awaited::Quote(quote) => {
                quotes += line.iter().filter(|&byte| byte == quote).count();
                quotes % 2 == 1 || (line.contains(quote) && line.contains(&b'\\'))
            }
            Awaited::Command if after_marker(line.trim_start(), "#HQ").is_some() => {
                return Err(text.mistake(OPTIONS_IN_COMMAND).showing(&line, b"#HQ"));
            }
            Awaited::Command if is_in_block => may_end_block(&line),
            Awaited::Command => !syntax::ends_in_operator(&line) || line.contains_str("<<"),
            Awaited::Unknown => true,
        };
        if may_end && (!ends_in_unescaped_backslash(&line) || syntax::ends_in_comment(&line)) {
            return Ok(());
        }
        if may_end {
            // What continues this line may end the command, whatever it is.
            is_in_block = false;
        }
    }
}

/// A bracket that the line itself has opened, as in `${name}`, ends none.
fn may_end_block(line: &[u8]) -> bool {
    let has_keyword = mentions::words(line).any(|word| matches!(word, b"done" | b"fi" | b"esac"));
    let mut depth = 0;
    for &byte in &mentions::expanded_part(line)[..] {
        depth += i32::from(b"({[".contains(&byte)) - i32::from(b")}]".contains(&byte));
        if depth < 0 {
            return true;
        }
    }
    let has_open_quote = b"'\""
        .iter()
        .any(|quote| line.find_iter(&[*quote]).count() % 2 == 1);
    has_keyword || has_open_quote || line.contains_str("<<")
}

fn invalid(text: &TextLines, command: &[u8], number: u32, error: &SyntaxError) -> Diagnostic {
    let message = format!("bash cannot read this: {}", error.message);
    let mistake = Diagnostic::new(&text.name, message).on_line(number);
    let line = command.lines().nth(error.line).unwrap_or_default();
    let token = error.token.as_bytes();
    match error.column {
        Some(column) if line[column..].starts_with(token) => {
            mistake.marking(line, column..column + token.len())
        }
        _ => mistake.showing(line, token),
    }
}
