//! Pure: no clock, file, variable, thread, socket or process.
//!
//! A command line as an event may show it. Users send events to others, and a command line can
//! hold secrets: in a variable's value, in `--setup`, or in the COMMAND after `--`.

use std::ffi::OsStr;
use std::fmt;

const HIDDEN: &str = "[hidden]";
/// The options whose values are left out whole. `--typed` repeats all that the user typed.
const PRIVATE_OPTIONS: [&str; 3] = ["--env", "--setup", "--typed"];

pub struct Arguments(Vec<String>);

impl Arguments {
    pub fn of(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let mut shown = Vec::new();
        let mut words = words.into_iter();
        while let Some(word) = words.next() {
            let word = word.as_ref().to_string_lossy();
            if word == "--" {
                shown.push(format!("-- {HIDDEN}"));
                break;
            }
            let option = word.split_once('=').map_or(&*word, |(option, _)| option);
            if !PRIVATE_OPTIONS.contains(&option) {
                shown.push(up_to_assignment(&word));
                continue;
            }
            if option == word {
                let _its_value = words.next();
            }
            shown.push(format!("{option}={HIDDEN}"));
        }
        // The plugin gives a `--typed` for each word.
        shown.dedup_by(|one, other| one == other && one.ends_with(HIDDEN));
        Self(shown)
    }
}

/// Cuts a word after the first `=` that follows anything but an option's name. So `--time=5` is
/// shown whole, and `--slurm=-N2 --export=ALL,TOKEN=1` as far as `TOKEN=`.
fn up_to_assignment(word: &str) -> String {
    for (index, _) in word.match_indices('=') {
        let name = word[..index].rsplit([' ', '=']).next().unwrap_or_default();
        if !is_option_name(name) {
            return format!("{}={HIDDEN}", &word[..index]);
        }
    }
    word.to_owned()
}

fn is_option_name(text: &str) -> bool {
    let is_name_character = |c: char| c.is_ascii_lowercase() || c == '-';
    text.starts_with("--") && text.chars().all(is_name_character)
}

impl fmt::Display for Arguments {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(&self.0).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::Arguments;

    /// In both lines, `|` stands between words.
    #[track_caller]
    fn assert_shown(typed: &str, shown: &str) {
        assert_eq!(Arguments::of(typed.split('|')).0.join("|"), shown);
    }

    #[test]
    fn ordinary_options_are_shown_whole() {
        for line in [
            "hqt|run|t|--jobs=2|-v|-v",
            "--slurm=-N2 --time=5|--slurm-word=--export=NONE",
        ] {
            assert_shown(line, line);
        }
    }

    #[test]
    fn values_of_variables_and_commands_are_hidden() {
        assert_shown("--env|A=s|--print", "--env=[hidden]|--print");
        assert_shown("--setup=login s|t", "--setup=[hidden]|t");
        assert_shown("--typed=srun|--typed=s", "--typed=[hidden]");
        assert_shown("t|--|login|s", "t|-- [hidden]");
        assert_shown("--export|A=s=t", "--export|A=[hidden]");
        assert_shown("--export=ALL,A=s", "--export=ALL,A=[hidden]");
        assert_shown(
            "--slurm=-N2 --export A=s -n4",
            "--slurm=-N2 --export A=[hidden]",
        );
    }
}
