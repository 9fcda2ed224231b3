//! The options on `#HQ` lines.

use bstr::ByteSlice;

use super::options::{TaskOptions, lookup};
use super::value_files::ValueFiles;

/// `#HQ` lines that no command has followed yet.
#[derive(Default)]
pub struct OptionBlock {
    pub first_line: u32,
    pub options: TaskOptions,
    given: Vec<GivenOption>,
}

struct GivenOption {
    name: &'static str,
    line_number: u32,
}

/// What is wrong with an `#HQ` line.
pub struct OptionMistake {
    pub message: String,
    /// The part of the line to put the mark under.
    pub culprit: Vec<u8>,
}

impl OptionMistake {
    fn new(message: impl ToString, culprit: &[u8]) -> Self {
        Self {
            message: message.to_string(),
            culprit: culprit.to_vec(),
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
    pub fn starting_on(first_line: u32) -> Self {
        Self {
            first_line,
            ..Self::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.given.is_empty()
    }

    /// Applies the options of one `#HQ` line.
    pub fn add(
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
