//! The plain format: a bash command on each line, and `#HQ` lines that open groups.

use bstr::ByteSlice;
use hqt_core::task::Command;

use super::builder::Builder;
use super::diagnostic::{Diagnostic, TaskFileError};
use super::options::{TaskOptions, lookup};
use super::pitfalls;
use super::text::{MAX_COMMAND, TextLines};
use super::value_files::ValueFiles;

const OPTIONS_WITHOUT_COMMAND: &str = "these #HQ options have no command below them; they hold \
    for the commands that follow, so move them up";

/// `#HQ` lines that no command has followed yet.
#[derive(Default)]
struct OptionBlock {
    first_line: u32,
    options: TaskOptions,
    given: Vec<GivenOption>,
}

struct GivenOption {
    name: &'static str,
    line_number: u32,
}

/// What is wrong with an `#HQ` line.
struct OptionMistake {
    message: String,
    /// The part of the line to put the mark under.
    culprit: Vec<u8>,
}

impl OptionMistake {
    fn new(message: impl ToString, culprit: &[u8]) -> Self {
        Self {
            message: message.to_string(),
            culprit: culprit.to_vec(),
        }
    }
}

pub fn read(text: &mut TextLines, builder: &mut Builder) -> Result<(), TaskFileError> {
    let mut block: Option<OptionBlock> = None;
    let mut first_late_sbatch = None;
    while let Some(first) = text.next(MAX_COMMAND)? {
        let number = text.number;
        let line = with_continuations(text, first)?;
        let mistake = |message: &str, culprit: &[u8]| {
            Diagnostic::new(&text.name, message)
                .on_line(number)
                .showing(&line, culprit)
        };
        if let Some(words) = after_marker(&line, "#HQ") {
            let block = block.get_or_insert_with(|| OptionBlock {
                first_line: number,
                ..OptionBlock::default()
            });
            block
                .add(words, number, &mut builder.value_files)
                .map_err(|error| mistake(&error.message, &error.culprit))?;
        } else if let Some(words) = after_marker(&line, "#SBATCH") {
            if builder.has_lines() {
                first_late_sbatch.get_or_insert(number);
            } else {
                builder.sbatch_lines.push(words.into());
            }
        } else if line.starts_with(b"#") {
            if let Some(pitfall) = pitfalls::in_comment(&line) {
                return Err(mistake(pitfall.advice(), b"").into());
            }
        } else if !line.is_empty() {
            if let Some(pitfall) = pitfalls::in_command(&line) {
                return Err(mistake(pitfall.advice(), b"").into());
            }
            if let Some(block) = block.take() {
                builder.open(block.options, block.first_line);
            }
            builder.push(number, Command::Shell(line.into()))?;
        }
    }

    if let Some(number) = first_late_sbatch {
        builder.notes.push(format!(
            "{}:{number}: #SBATCH lines below the first command are ignored, as in a batch script",
            text.name
        ));
    }
    if let Some(block) = block
        && !block.given.is_empty()
    {
        let mistake = Diagnostic::new(&text.name, OPTIONS_WITHOUT_COMMAND);
        return Err(mistake.on_line(block.first_line).into());
    }
    Ok(())
}

/// The rest of `line`, if its first word is `marker`.
fn after_marker<'a>(line: &'a [u8], marker: &str) -> Option<&'a [u8]> {
    line.strip_prefix(marker.as_bytes())
        .filter(|rest| rest.first().is_none_or(u8::is_ascii_whitespace))
}

fn ends_in_unescaped_backslash(line: &[u8]) -> bool {
    let backslashes = line.iter().rev().take_while(|&&byte| byte == b'\\').count();
    backslashes % 2 == 1
}

/// `line` joined with the lines that continue it, and without the spaces around them.
fn with_continuations(text: &mut TextLines, mut line: Vec<u8>) -> Result<Vec<u8>, Diagnostic> {
    let indent_length = line.len() - line.trim_ascii_start().len();
    let indent: Vec<u8> = line.drain(..indent_length).collect();
    let is_comment = line.starts_with(b"#") && after_marker(&line, "#HQ").is_none();
    loop {
        line.truncate(line.trim_ascii_end().len());
        if is_comment || !ends_in_unescaped_backslash(&line) {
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
        line.extend_from_slice(next);
        if line.len() > MAX_COMMAND {
            return Err(text.too_long(MAX_COMMAND));
        }
    }
}

fn not_an_option(word: &[u8]) -> OptionMistake {
    let has_long_dash = word.starts_with("–".as_bytes()) || word.starts_with("—".as_bytes());
    let hint = if has_long_dash {
        "an editor has turned -- into a dash"
    } else {
        "options start with --, and a value with spaces needs straight quotes"
    };
    let message = format!("`{}` is not an option; {hint}", word.as_bstr());
    OptionMistake::new(message, word)
}

impl OptionBlock {
    /// Applies the options of one `#HQ` line.
    fn add(
        &mut self,
        text: &[u8],
        line_number: u32,
        files: &mut ValueFiles,
    ) -> Result<(), OptionMistake> {
        let Some(words) = shlex::bytes::split(text) else {
            return Err(OptionMistake::new("a quote is not closed", text.trim()));
        };
        let mut words = words.into_iter().peekable();
        while let Some(word) = words.next() {
            let (flag, attached) = match word.split_once_str("=") {
                Some((flag, value)) => (flag, Some(value)),
                None => (word.as_slice(), None),
            };
            let Some(name) = flag.strip_prefix(b"--") else {
                return Err(not_an_option(&word));
            };
            let option =
                lookup(&name.to_str_lossy()).map_err(|error| OptionMistake::new(error, flag))?;
            let name = option.name;

            let value = match (attached, option.value) {
                (Some(value), _) => value.to_vec(),
                (None, None) => b"true".to_vec(),
                (None, Some(kind)) => {
                    let Some(next) = words.next_if(|next| !next.starts_with(b"--")) else {
                        let message = format!("--{name} needs a value: --{name}={kind}");
                        return Err(OptionMistake::new(message, flag));
                    };
                    next
                }
            };
            if !option.repeats
                && let Some(earlier) = self.given.iter().find(|given| given.name == name)
            {
                let message = format!(
                    "--{name} was already given on line {}, with no command between the two",
                    earlier.line_number
                );
                return Err(OptionMistake::new(message, flag));
            }
            self.given.push(GivenOption { name, line_number });
            self.options
                .set(option, &value, files)
                .map_err(|error| OptionMistake::new(format!("--{name}: {error}"), &value))?;
        }
        Ok(())
    }
}
