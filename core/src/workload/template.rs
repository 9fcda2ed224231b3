//! A COMMAND that is run once for each line of data, with GNU parallel's placeholders.
//!
//! Data never becomes code. In a list of words it is pasted into an argument, which no shell reads.
//! In a bash line each placeholder is replaced, once, by a quoted reference to a variable.

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use crate::ids::TaskId;
use crate::task::{Command, Variable};

#[derive(Clone, Copy, PartialEq)]
struct Placeholder {
    text: &'static str,
    /// The variable that holds its value.
    variable: &'static str,
    meaning: Meaning,
}

#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    Entry,
    Stem,
    Name,
    Folder,
    NameStem,
    TaskId,
}

const ENTRY_VARIABLE: &str = "HQ_ENTRY";
const PLACEHOLDERS: [Placeholder; 6] = [
    Placeholder::new("{}", ENTRY_VARIABLE, Meaning::Entry),
    Placeholder::new("{.}", "HQT_ENTRY_STEM", Meaning::Stem),
    Placeholder::new("{/}", "HQT_ENTRY_NAME", Meaning::Name),
    Placeholder::new("{//}", "HQT_ENTRY_FOLDER", Meaning::Folder),
    Placeholder::new("{/.}", "HQT_ENTRY_NAME_STEM", Meaning::NameStem),
    Placeholder::new("{#}", "HQ_TASK_ID", Meaning::TaskId),
];
const SHELLS: [&str; 8] = ["sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish"];

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Template(Command);

/// Where a placeholder stands that would run the data as code.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "a placeholder inside {} would run the data as code. Give the bash line as COMMAND's only word, \
     as in 'gzip -c {{}} >{{}}.gz', or use \"$HQ_ENTRY\" in the text",
    self.place()
)]
pub enum DataAsCode {
    NestedShell,
    Eval,
    Arithmetic,
}

impl DataAsCode {
    fn place(&self) -> &'static str {
        match self {
            Self::NestedShell => "the text of `bash -c`",
            Self::Eval => "`eval`",
            Self::Arithmetic => "shell arithmetic",
        }
    }
}

/// One word with spaces or shell syntax is a line of bash; anything else is a program and its
/// arguments.
pub fn command_of(words: Vec<BString>) -> Command {
    match words.as_slice() {
        [line] if line.find_byteset(" \t\n|&;<>()$`\\\"'*?[~").is_some() => {
            Command::Shell(line.clone())
        }
        _ => Command::Words(words),
    }
}

impl Placeholder {
    const fn new(text: &'static str, variable: &'static str, meaning: Meaning) -> Self {
        Self {
            text,
            variable,
            meaning,
        }
    }

    fn at_start_of(text: &[u8]) -> Option<Self> {
        PLACEHOLDERS
            .into_iter()
            .find(|placeholder| text.starts_with(placeholder.text.as_bytes()))
    }

    /// Whether its value comes from the user's data, and so may be any bytes.
    fn is_data(self) -> bool {
        self.meaning != Meaning::TaskId
    }

    fn value(self, entry: &[u8], task: TaskId) -> BString {
        match self.meaning {
            Meaning::Entry => entry.into(),
            Meaning::Stem => stem(entry).into(),
            Meaning::Name => file_name(entry).into(),
            Meaning::Folder => folder(entry).into(),
            Meaning::NameStem => stem(file_name(entry)).into(),
            Meaning::TaskId => task.to_string().into(),
        }
    }
}

fn placeholders_in(text: &[u8]) -> impl Iterator<Item = Placeholder> {
    PLACEHOLDERS
        .into_iter()
        .filter(|placeholder| text.contains_str(placeholder.text))
}

fn has_data(text: &[u8]) -> bool {
    placeholders_in(text).any(Placeholder::is_data)
}

/// Refuses data in the script of any `sh -c SCRIPT` among `words`.
fn refuse_nested_shell(words: &[impl AsRef<[u8]>]) -> Result<(), DataAsCode> {
    let is_shell = |word: &[u8]| {
        SHELLS
            .iter()
            .any(|shell| file_name(word) == shell.as_bytes())
    };
    let is_dash_c =
        |word: &[u8]| word.starts_with(b"-") && !word.starts_with(b"--") && word.contains(&b'c');

    for (index, word) in words.iter().enumerate() {
        if !is_shell(word.as_ref()) {
            continue;
        }
        let arguments = words[index + 1..].iter().map(AsRef::as_ref);
        let mut after_flag = arguments.skip_while(|word| !is_dash_c(word)).skip(1);
        let script = after_flag.find(|word| !word.starts_with(b"-"));
        if script.is_some_and(has_data) {
            return Err(DataAsCode::NestedShell);
        }
    }
    Ok(())
}

impl Template {
    /// A COMMAND without a placeholder gets the entry as its last argument.
    pub fn new(words: Vec<BString>) -> Result<Self, DataAsCode> {
        match command_of(words) {
            Command::Words(words) => Self::of_words(words),
            Command::Shell(line) => Self::of_line(line),
        }
    }

    fn of_words(mut words: Vec<BString>) -> Result<Self, DataAsCode> {
        if words
            .iter()
            .all(|word| placeholders_in(word).next().is_none())
        {
            words.push("{}".into());
        }
        refuse_nested_shell(&words)?;
        Ok(Self(Command::Words(words)))
    }

    fn of_line(mut line: BString) -> Result<Self, DataAsCode> {
        let has_placeholder = with_variables(&line)? != line;
        if !has_placeholder && !line.contains_str(ENTRY_VARIABLE) {
            line = [line.trim_end(), b" {}"].concat().into();
        }

        // A line that cannot be split is left for bash to refuse.
        let words = shlex::bytes::split(&line).unwrap_or_default();
        refuse_nested_shell(&words)?;
        if line.starts_with(b"eval ") && words.iter().any(|word| has_data(word)) {
            return Err(DataAsCode::Eval);
        }
        Ok(Self(Command::Shell(with_variables(&line)?)))
    }

    /// The template whose [`command`](Self::command) was stored.
    pub fn stored(command: Command) -> Self {
        Self(command)
    }

    /// Words still have their placeholders. A bash line has variables in their place.
    pub fn command(&self) -> &Command {
        &self.0
    }

    /// The command for one entry. The variables that it needs are added to `variables`.
    pub fn fill(&self, entry: &[u8], task: TaskId, variables: &mut Vec<Variable>) -> Command {
        variables.push((ENTRY_VARIABLE.into(), entry.into()));
        match &self.0 {
            Command::Shell(line) => {
                for placeholder in PLACEHOLDERS {
                    let is_always_set =
                        matches!(placeholder.meaning, Meaning::Entry | Meaning::TaskId);
                    if !is_always_set && line.contains_str(placeholder.variable) {
                        variables
                            .push((placeholder.variable.into(), placeholder.value(entry, task)));
                    }
                }
                Command::Shell(line.clone())
            }
            Command::Words(words) => Command::Words(
                words
                    .iter()
                    .map(|word| fill_word(word, entry, task))
                    .collect(),
            ),
        }
    }
}

fn fill_word(word: &[u8], entry: &[u8], task: TaskId) -> BString {
    let mut filled = BString::default();
    let mut rest = word;
    while let [first, others @ ..] = rest {
        if let Some(placeholder) = Placeholder::at_start_of(rest) {
            filled.extend_from_slice(&placeholder.value(entry, task));
            rest = &rest[placeholder.text.len()..];
        } else {
            filled.push(*first);
            rest = others;
        }
    }
    filled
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

/// What the next few bytes of a bash line do to the context.
enum Effect {
    Opens(Context),
    Closes,
    Nothing,
}

/// The length and the effect of the token that `rest` starts with.
fn next_token(context: Option<Context>, rest: &[u8]) -> (usize, Effect) {
    use Context::{Arithmetic, Backticks, DoubleQuotes, Parentheses, SingleQuotes};
    use Effect::{Closes, Nothing, Opens};
    match (context, rest) {
        (Some(SingleQuotes), [b'\'', ..])
        | (Some(DoubleQuotes), [b'"', ..])
        | (Some(Backticks), [b'`', ..])
        | (Some(Parentheses), [b')', ..]) => (1, Closes),
        (Some(SingleQuotes), _) => (1, Nothing),
        (Some(Arithmetic), [b')', b')', ..]) => (2, Closes),
        // The brace of `${#}`, or an escaped one, starts no placeholder.
        (_, [b'\\', _, ..] | [b'$', b'{', ..]) => (2, Nothing),
        (_, [b'$', b'(', b'(', ..]) => (3, Opens(Arithmetic)),
        (_, [b'$', b'(', ..]) => (2, Opens(Parentheses)),
        (_, [b'`', ..]) => (1, Opens(Backticks)),
        (Some(DoubleQuotes), _) => (1, Nothing),
        (_, [b'(', b'(', ..]) => (2, Opens(Arithmetic)),
        (_, [b'(', ..]) => (1, Opens(Parentheses)),
        (_, [b'\'', ..]) => (1, Opens(SingleQuotes)),
        (_, [b'"', ..]) => (1, Opens(DoubleQuotes)),
        _ => (1, Nothing),
    }
}

/// Replaces each placeholder by its variable, quoted as its surroundings require. The result is
/// part of a task's identity, so it must stay the same from one release to the next.
fn with_variables(line: &[u8]) -> Result<BString, DataAsCode> {
    let mut result = BString::default();
    let mut open = Vec::new();
    let mut rest = line;
    while !rest.is_empty() {
        if let Some(placeholder) = Placeholder::at_start_of(rest) {
            result.extend(reference(placeholder, &open)?.bytes());
            rest = &rest[placeholder.text.len()..];
            continue;
        }

        let (length, effect) = next_token(open.last().copied(), rest);
        match effect {
            Effect::Opens(context) => open.push(context),
            Effect::Closes => {
                open.pop();
            }
            Effect::Nothing => {}
        }
        result.extend_from_slice(&rest[..length]);
        rest = &rest[length..];
    }
    Ok(result)
}

/// The placeholder's variable as one word, within the `open` contexts, outermost first.
fn reference(placeholder: Placeholder, open: &[Context]) -> Result<String, DataAsCode> {
    if placeholder.is_data() && open.contains(&Context::Arithmetic) {
        return Err(DataAsCode::Arithmetic);
    }
    let variable = format!("${{{}}}", placeholder.variable);
    Ok(match open.last() {
        Some(Context::DoubleQuotes | Context::Arithmetic) => variable,
        Some(Context::SingleQuotes) => format!("'\"{variable}\"'"),
        _ => format!("\"{variable}\""),
    })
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
