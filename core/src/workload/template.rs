//! A COMMAND that is run once for each line of data, with GNU parallel's placeholders.
//!
//! Data never becomes code. In a list of words it is pasted into an argument, which no shell reads.
//! In a bash line each placeholder is replaced, once, by a quoted reference to a variable.

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use crate::ids::TaskId;
use crate::task::{Command, Variable};

/// Each placeholder, and the variable that holds its value.
const PLACEHOLDERS: [(&str, &str); 6] = [
    ("{}", "HQ_ENTRY"),
    ("{.}", "HQT_ENTRY_STEM"),
    ("{/}", "HQT_ENTRY_NAME"),
    ("{//}", "HQT_ENTRY_FOLDER"),
    ("{/.}", "HQT_ENTRY_NAME_STEM"),
    ("{#}", "HQ_TASK_ID"),
];
const SHELLS: [&str; 8] = ["sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish"];

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Template(Command);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "a placeholder inside {0} would run the data as code. Give the bash line as COMMAND's only word, \
     as in 'gzip -c {{}} >{{}}.gz', or use \"$HQ_ENTRY\" in the text"
)]
pub struct DataAsCode(&'static str);

/// One word with spaces or shell syntax is a line of bash; anything else is a program and its arguments.
pub fn command_of(words: Vec<BString>) -> Command {
    match words.as_slice() {
        [line] if line.find_byteset(" \t\n|&;<>()$`\\\"'*?[~").is_some() => {
            Command::Shell(line.clone())
        }
        _ => Command::Words(words),
    }
}

fn placeholder_at(text: &[u8]) -> Option<(&'static str, &'static str)> {
    PLACEHOLDERS
        .into_iter()
        .find(|(placeholder, _)| text.starts_with(placeholder.as_bytes()))
}

fn has_data(text: &[u8]) -> bool {
    PLACEHOLDERS[..5]
        .iter()
        .any(|(placeholder, _)| text.contains_str(placeholder))
}

fn refuse_nested_shell(words: &[impl AsRef<[u8]>]) -> Result<(), DataAsCode> {
    let mut rest = words.iter().map(AsRef::as_ref);
    while rest.any(|word| {
        SHELLS
            .iter()
            .any(|shell| file_name(word) == shell.as_bytes())
    }) {
        let is_dash_c = |word: &[u8]| {
            word.starts_with(b"-") && !word.starts_with(b"--") && word.contains(&b'c')
        };
        let mut after_flag = rest.clone().skip_while(|word| !is_dash_c(word)).skip(1);
        if after_flag
            .find(|word| !word.starts_with(b"-"))
            .is_some_and(has_data)
        {
            return Err(DataAsCode("the text of `bash -c`"));
        }
    }
    Ok(())
}

impl Template {
    pub fn new(words: Vec<BString>) -> Result<Self, DataAsCode> {
        match command_of(words) {
            Command::Words(mut words) => {
                if !words
                    .iter()
                    .any(|word| has_data(word) || word.contains_str("{#}"))
                {
                    words.push("{}".into());
                }
                refuse_nested_shell(&words)?;
                Ok(Self(Command::Words(words)))
            }
            Command::Shell(mut line) => {
                if with_variables(&line)? == line && !line.contains_str("HQ_ENTRY") {
                    line = [line.trim_end(), b" {}"].concat().into();
                }
                let words = shlex::bytes::split(&line).unwrap_or_default();
                refuse_nested_shell(&words)?;
                if words
                    .iter()
                    .skip_while(|word| *word != b"eval")
                    .any(|word| has_data(word))
                    && line.starts_with(b"eval ")
                {
                    return Err(DataAsCode("`eval`"));
                }
                Ok(Self(Command::Shell(with_variables(&line)?)))
            }
        }
    }

    /// The command for one entry. The variables that it needs are added to `variables`.
    pub fn fill(&self, entry: &[u8], task: TaskId, variables: &mut Vec<Variable>) -> Command {
        let value = |placeholder: &str| -> BString {
            match placeholder {
                "{.}" => stem(entry).into(),
                "{/}" => file_name(entry).into(),
                "{//}" => folder(entry).into(),
                "{/.}" => stem(file_name(entry)).into(),
                "{#}" => task.to_string().into(),
                _ => entry.into(),
            }
        };
        variables.push(("HQ_ENTRY".into(), entry.into()));
        match &self.0 {
            Command::Shell(line) => {
                let used = PLACEHOLDERS[1..5]
                    .iter()
                    .filter(|(_, name)| line.contains_str(name));
                variables
                    .extend(used.map(|(placeholder, name)| (name.to_string(), value(placeholder))));
                Command::Shell(line.clone())
            }
            Command::Words(words) => {
                let fill = |word: &BString| {
                    let (mut filled, mut rest) = (BString::default(), word.as_slice());
                    while let [first, ..] = rest {
                        let (text, length) = placeholder_at(rest)
                            .map_or((vec![*first].into(), 1), |(found, _)| {
                                (value(found), found.len())
                            });
                        filled.extend_from_slice(&text);
                        rest = &rest[length..];
                    }
                    filled
                };
                Command::Words(words.iter().map(fill).collect())
            }
        }
    }
}

fn file_name(path: &[u8]) -> &[u8] {
    path.rfind_byte(b'/')
        .map_or(path, |slash| &path[slash + 1..])
}

fn stem(path: &[u8]) -> &[u8] {
    let name = file_name(path);
    name.rfind_byte(b'.')
        .map_or(path, |dot| &path[..path.len() - name.len() + dot])
}

/// As `dirname` has it.
fn folder(path: &[u8]) -> &[u8] {
    let without_slashes = |path: &'_ [u8]| path.rfind_not_byteset("/").map_or(0, |last| last + 1);
    match path[..without_slashes(path)].rfind_byte(b'/') {
        Some(slash) => &path[..without_slashes(&path[..slash]).max(1)],
        None if path.starts_with(b"/") => b"/",
        None => b".",
    }
}

/// What bash is in the middle of.
#[derive(Clone, Copy, PartialEq)]
enum Context {
    Parentheses,
    Backticks,
    Arithmetic,
    SingleQuotes,
    DoubleQuotes,
}

/// Replaces each placeholder by its variable, quoted as its surroundings require.
fn with_variables(line: &[u8]) -> Result<BString, DataAsCode> {
    use Context::{Arithmetic, Backticks, DoubleQuotes, Parentheses, SingleQuotes};
    let (mut result, mut rest, mut open) = (BString::default(), line, Vec::new());
    while !rest.is_empty() {
        let context = open.last().copied();
        if let Some((placeholder, name)) = placeholder_at(rest) {
            let quotes = match context {
                _ if open.contains(&Arithmetic) && placeholder != "{#}" => {
                    return Err(DataAsCode("shell arithmetic"));
                }
                Some(DoubleQuotes | Arithmetic) => ("", ""),
                Some(SingleQuotes) => ("'\"", "\"'"),
                _ => ("\"", "\""),
            };
            result.extend(format!("{}${{{name}}}{}", quotes.0, quotes.1).bytes());
            rest = &rest[placeholder.len()..];
            continue;
        }
        let (length, closes, opens) = match (context, rest) {
            (Some(SingleQuotes), [b'\'', ..])
            | (Some(DoubleQuotes), [b'"', ..])
            | (Some(Backticks), [b'`', ..])
            | (Some(Parentheses), [b')', ..]) => (1, true, None),
            (Some(SingleQuotes), _) => (1, false, None),
            (Some(Arithmetic), [b')', b')', ..]) => (2, true, None),
            (_, [b'\\', _, ..] | [b'$', b'{', ..]) => (2, false, None),
            (_, [b'$', b'(', b'(', ..]) => (3, false, Some(Arithmetic)),
            (_, [b'$', b'(', ..]) => (2, false, Some(Parentheses)),
            (_, [b'`', ..]) => (1, false, Some(Backticks)),
            (Some(DoubleQuotes), _) => (1, false, None),
            (_, [b'(', b'(', ..]) => (2, false, Some(Arithmetic)),
            (_, [b'(', ..]) => (1, false, Some(Parentheses)),
            (_, [b'\'', ..]) => (1, false, Some(SingleQuotes)),
            (_, [b'"', ..]) => (1, false, Some(DoubleQuotes)),
            _ => (1, false, None),
        };
        open.truncate(open.len() - usize::from(closes));
        open.extend(opens);
        result.extend_from_slice(&rest[..length]);
        rest = &rest[length..];
    }
    Ok(result)
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    fn template(words: &[&str]) -> Result<Template, DataAsCode> {
        Template::new(words.iter().map(|&word| word.into()).collect())
    }

    #[test]
    fn placeholders_mean_what_they_do_in_gnu_parallel() {
        let all = template(&["p", "{.}", "{/}", "{//}", "{/.}", "{#}-{}"]).unwrap();
        for (entry, expected) in [
            (
                "a.d/b.tar.gz",
                ["a.d/b.tar", "b.tar.gz", "a.d", "b.tar", "7-a.d/b.tar.gz"],
            ),
            ("a.d/b", ["a.d/b", "b", "a.d", "b", "7-a.d/b"]),
            ("{.}", ["{", "{.}", ".", "{", "7-{.}"]),
            ("/x", ["/x", "x", "/", "x", "7-/x"]),
        ] {
            let words = ["p"]
                .iter()
                .chain(&expected)
                .map(|&word| word.into())
                .collect();
            assert_eq!(
                all.fill(entry.as_bytes(), TaskId(7), &mut Vec::new()),
                Command::Words(words)
            );
        }
    }

    #[test]
    fn data_in_the_text_of_a_shell_is_refused() {
        let refused: [&[&str]; 5] = [
            &["bash", "-c", "cat {}"],
            &["/bin/sh", "-ec"],
            &["env", "bash", "-o", "pipefail", "-c", "x {.}"],
            &["sh -c 'cat {}'"],
            &["echo $(({} + 1))"],
        ];
        assert!(refused.iter().all(|words| template(words).is_err()));
        assert!(template(&["bash", "-c", "cat \"$1\"", "bash", "{}"]).is_ok());
        assert!(template(&["echo $(({#} + 1)) ${#}"]).is_ok());
    }

    #[test]
    fn any_bytes_stay_data_in_any_quoting() {
        let line =
            template(&[r#"printf '%s|' {} "<{}>" '<{}>' "$(printf %s. {})" "`printf %s. {}`""#])
                .unwrap();
        let pieces: [&[u8]; 12] = [
            b" ",
            b"'",
            b"\"",
            b"$(exit 9)",
            b"`",
            b"\\",
            b"*",
            b"#",
            b";",
            b"\xff",
            b"{}",
            b"a",
        ];
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..40 {
            let entry: Vec<u8> = (0..random.usize(1..6))
                .flat_map(|_| pieces[random.usize(..12)].to_vec())
                .collect();
            let Command::Shell(script) = line.fill(&entry, TaskId(1), &mut Vec::new()) else {
                panic!("not a bash line")
            };
            let mut bash = std::process::Command::new("bash");
            let output = bash
                .arg("-c")
                .arg(OsStr::from_bytes(&script))
                .env("HQ_ENTRY", OsStr::from_bytes(&entry))
                .output()
                .unwrap();
            assert_eq!(
                output.stdout.as_bstr(),
                b"@|<@>|<@>|@.|@.|".replace("@", &entry).as_bstr()
            );
        }
    }
}
