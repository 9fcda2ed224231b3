//! The plain format: a bash command on each line, and `#HQ` lines that open groups.

use bstr::ByteSlice;
use hqt_core::task::Command;

use super::builder::Builder;
use super::diagnostic::{Diagnostic, TaskFileError};
use super::options::{TaskOptions, lookup};
use super::pitfalls;
use super::text::{MAX_COMMAND, TextLines};

/// `#HQ` lines that no command has followed yet.
#[derive(Default)]
struct Block {
    first_line: u32,
    options: TaskOptions,
    given: Vec<(&'static str, u32)>,
}

pub fn read(text: &mut TextLines, builder: &mut Builder) -> Result<(), TaskFileError> {
    let mut block: Option<Block> = None;
    let mut late_sbatch = None;
    while let Some(first) = text.next(MAX_COMMAND)? {
        let number = text.number;
        let line = joined(text, first)?;
        let mistake = |message: &str, culprit: &[u8]| {
            Diagnostic::new(&text.name, message)
                .on_line(number)
                .showing(&line, culprit)
        };
        if let Some(words) = after_marker(&line, "#HQ") {
            let block = block.get_or_insert_with(|| Block {
                first_line: number,
                ..Block::default()
            });
            block
                .add(words, number)
                .map_err(|(message, culprit)| mistake(&message, &culprit))?;
        } else if let Some(words) = after_marker(&line, "#SBATCH") {
            if builder.has_lines() {
                late_sbatch.get_or_insert(number);
            } else {
                builder.sbatch_lines.push(words.into());
            }
        } else if let Some(problem) = if line.starts_with(b"#") {
            pitfalls::in_comment(&line)
        } else {
            pitfalls::in_command(&line)
        } {
            return Err(mistake(problem, b"").into());
        } else if !line.is_empty() && !line.starts_with(b"#") {
            if let Some(block) = block.take() {
                builder.open(block.options, block.first_line);
            }
            builder.push(number, Command::Shell(line.into()))?;
        }
    }
    builder.notes.extend(late_sbatch.map(|number| {
        format!(
            "{}:{number}: #SBATCH lines below the first command are ignored, as in a batch script",
            text.name
        )
    }));
    match block.filter(|block| !block.given.is_empty()) {
        Some(block) => Err(Diagnostic::new(&text.name, "these #HQ options have no command below them; they hold for the commands that follow, so move them up").on_line(block.first_line).into()),
        None => Ok(()),
    }
}

fn after_marker<'a>(line: &'a [u8], marker: &str) -> Option<&'a [u8]> {
    line.strip_prefix(marker.as_bytes())
        .filter(|rest| rest.first().is_none_or(u8::is_ascii_whitespace))
}

/// `first` with the lines that continue it, and without the spaces around them.
fn joined(text: &mut TextLines, mut line: Vec<u8>) -> Result<Vec<u8>, Diagnostic> {
    let indent: Vec<u8> = line
        .drain(..line.len() - line.trim_ascii_start().len())
        .collect();
    let is_comment = line.starts_with(b"#") && after_marker(&line, "#HQ").is_none();
    loop {
        line.truncate(line.trim_ascii_end().len());
        if is_comment || line.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 0 {
            return Ok(line);
        }
        let Some(next) = text.next(MAX_COMMAND)? else {
            return Err(text
                .mistake("the last line ends in \\, but no line follows it. Is the file cut short?")
                .marking(&line, line.len() - 1..line.len()));
        };
        line.pop();
        let next = next.strip_prefix(indent.as_slice()).unwrap_or(&next);
        line.extend_from_slice(
            after_marker(next, "#HQ")
                .filter(|_| line.starts_with(b"#"))
                .unwrap_or(next),
        );
        if line.len() > MAX_COMMAND {
            return Err(text.too_long(MAX_COMMAND));
        }
    }
}

impl Block {
    /// Applies a line's options. An error comes with the text that caused it.
    fn add(&mut self, text: &[u8], number: u32) -> Result<(), (String, Vec<u8>)> {
        let words = shlex::bytes::split(text)
            .ok_or(("a quote is not closed".to_owned(), text.trim().to_vec()))?;
        let mut words = words.into_iter().peekable();
        while let Some(word) = words.next() {
            let Some(option) = word.strip_prefix(b"--") else {
                let hint = if word.starts_with("–".as_bytes()) || word.starts_with("—".as_bytes())
                {
                    "an editor has turned -- into a dash"
                } else {
                    "options start with --, and a value with spaces needs straight quotes"
                };
                return Err((
                    format!("`{}` is not an option; {hint}", word.as_bstr()),
                    word,
                ));
            };
            let (name, attached) = option
                .split_once_str("=")
                .map_or((option, None), |(name, value)| (name, Some(value.to_vec())));
            let spelt = [b"--".as_slice(), name].concat();
            let option =
                lookup(&name.to_str_lossy()).map_err(|message| (message, spelt.clone()))?;
            let value = match (attached, option.value) {
                (Some(value), _) => value,
                (None, None) => b"true".to_vec(),
                (None, Some(kind)) => words.next_if(|next| !next.starts_with(b"--")).ok_or((
                    format!("--{0} needs a value: --{0}={kind}", option.name),
                    spelt.clone(),
                ))?,
            };
            if let Some((_, earlier)) = self
                .given
                .iter()
                .find(|(name, _)| *name == option.name && !option.repeats)
            {
                return Err((
                    format!(
                        "--{} was already given on line {earlier}, with no command between the two",
                        option.name
                    ),
                    spelt,
                ));
            }
            self.given.push((option.name, number));
            self.options
                .set(option, &value)
                .map_err(|message| (format!("--{}: {message}", option.name), value))?;
        }
        Ok(())
    }
}
