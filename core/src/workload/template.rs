//! A COMMAND that is run once for each line of data, with GNU parallel's placeholders.
//!
//! Data never becomes code. In a list of words it is pasted into an argument, which no shell reads.
//! In a bash line each placeholder is replaced, once, by a quoted reference to a variable.

use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::placeholder::{
    ENTRY_VARIABLE, Fields, Part, Placeholder, Source, file_name, placeholders_in,
};
use crate::ids::TaskId;
use crate::shell::mentions::COMPARISONS;
use crate::shell::quoted;
use crate::task::{Command, Variable};

const SHELLS: [&str; 8] = ["sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish"];

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Template(Command);

/// Where a placeholder stands that would run the data as code.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "a placeholder inside {} would run the data as code. Give the bash line as COMMAND's only word, \
     as in 'gzip -c {{}} >{{}}.gz', or use \"$HQ_ENTRY\" or the variable in the text",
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

/// Refuses data in the script of any `sh -c SCRIPT` among `words`.
fn refuse_nested_shell(words: &[impl AsRef<[u8]>], fields: Fields<'_>) -> Result<(), DataAsCode> {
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
        if script.is_some_and(|it| has_data(it, fields)) {
            return Err(DataAsCode::NestedShell);
        }
    }
    Ok(())
}

/// The bash line for a COMMAND in which `{NAME}` stands for one of these variables.
pub fn line_with_variables(words: Vec<BString>, names: &[&str]) -> Result<BString, DataAsCode> {
    let fields = Fields::Variables(names);
    let line = match command_of(words) {
        Command::Shell(line) => line,
        Command::Words(words) => {
            let as_bash = |(index, word): (usize, &BString)| {
                let rest = fill_word(word, fields, |_| "x".into());
                let is_plain = |byte: &u8| {
                    byte.is_ascii_alphanumeric()
                        || b"_-+.,/:@%".contains(byte)
                        || (*byte == b'=' && index > 0)
                };
                if !rest.is_empty() && rest.iter().all(is_plain) {
                    word.to_vec()
                } else {
                    quoted(word)
                }
            };
            bstr::join(" ", words.iter().enumerate().map(as_bash)).into()
        }
    };
    refuse_data_as_code(&line, fields)?;
    with_variables(&line, fields)
}

fn refuse_data_as_code(line: &[u8], fields: Fields<'_>) -> Result<(), DataAsCode> {
    // A line that cannot be split is left for bash to refuse.
    let words = shlex::bytes::split(line).unwrap_or_default();
    refuse_nested_shell(&words, fields)?;
    if line.starts_with(b"eval ") && words.iter().any(|word| has_data(word, fields)) {
        return Err(DataAsCode::Eval);
    }
    // Commands with only the entry have always been accepted in these forms.
    if matches!(fields, Fields::Entry) {
        return Ok(());
    }
    for command in line
        .split(|byte| b";&|(".contains(byte))
        .filter(|it| has_data(it, fields))
    {
        let has = |wanted: &[&str]| {
            command
                .fields()
                .any(|word| wanted.iter().any(|it| it.as_bytes() == word))
        };
        if command.fields().next() == Some(b"eval") {
            return Err(DataAsCode::Eval);
        }
        if line.contains_str("[[") && has(&COMPARISONS) {
            return Err(DataAsCode::Arithmetic);
        }
    }
    Ok(())
}

impl Template {
    /// A COMMAND without a placeholder gets the entry as its last argument.
    pub fn new(words: Vec<BString>) -> Result<Self, DataAsCode> {
        Self::with(words, Fields::Entry)
    }

    pub fn with(words: Vec<BString>, fields: Fields<'_>) -> Result<Self, DataAsCode> {
        match command_of(words) {
            Command::Words(words) => Self::of_words(words, fields),
            Command::Shell(line) => Self::of_line(line, fields),
        }
    }

    fn of_words(mut words: Vec<BString>, fields: Fields<'_>) -> Result<Self, DataAsCode> {
        if words
            .iter()
            .all(|word| placeholders_in(word, fields).next().is_none())
        {
            words.push("{}".into());
        }
        refuse_nested_shell(&words, fields)?;
        Ok(Self(Command::Words(words)))
    }

    fn of_line(mut line: BString, fields: Fields<'_>) -> Result<Self, DataAsCode> {
        let has_placeholder = with_variables(&line, fields)? != line;
        if !has_placeholder && !line.contains_str(ENTRY_VARIABLE) {
            line = [line.trim_end(), b" {}"].concat().into();
        }
        refuse_data_as_code(&line, fields)?;
        Ok(Self(Command::Shell(with_variables(&line, fields)?)))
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
        self.fill_columns(entry, &[], task, variables)
    }

    /// As [`fill`](Self::fill), for an entry that may have been split into `columns`.
    pub fn fill_columns(
        &self,
        entry: &[u8],
        columns: &[BString],
        task: TaskId,
        variables: &mut Vec<Variable>,
    ) -> Command {
        let value = |placeholder: Placeholder<'_>| placeholder.value(entry, columns, task);
        for source in (0..=columns.len()).map(Source::Entry) {
            for part in Part::ALL {
                let placeholder = Placeholder { source, part };
                let is_needed = match &self.0 {
                    _ if part == Part::Whole => true,
                    Command::Shell(line) => line.contains_str(placeholder.variable()),
                    Command::Words(_) => false,
                };
                if is_needed {
                    variables.push((placeholder.variable(), value(placeholder)));
                }
            }
        }

        let Command::Words(words) = &self.0 else {
            return self.0.clone();
        };
        let fields = if columns.is_empty() {
            Fields::Entry
        } else {
            Fields::Columns
        };
        let mut filled = Vec::new();
        for word in words {
            if word == "{}" && !columns.is_empty() {
                filled.extend_from_slice(columns);
            } else {
                filled.push(fill_word(word, fields, value));
            }
        }
        Command::Words(filled)
    }
}

fn fill_word(
    word: &[u8],
    fields: Fields<'_>,
    value: impl Fn(Placeholder<'_>) -> BString,
) -> BString {
    let mut filled = BString::default();
    let mut offset = 0;
    while let Some(&byte) = word.get(offset) {
        if let Some((placeholder, length)) = Placeholder::at(word, offset, fields) {
            filled.extend_from_slice(&value(placeholder));
            offset += length;
        } else {
            filled.push(byte);
            offset += 1;
        }
    }
    filled
}

fn has_data(text: &[u8], fields: Fields<'_>) -> bool {
    placeholders_in(text, fields).any(Placeholder::is_data)
}

/// What bash is in the middle of.
#[derive(Clone, Copy, PartialEq)]
enum Context {
    Parentheses,
    Backticks,
    Arithmetic,
    SingleQuotes,
    DoubleQuotes,
    Comment,
}

/// What the next few bytes of a bash line do to the context.
enum Effect {
    Opens(Context),
    Closes,
    Nothing,
}

/// The length and the effect of the token that `rest` starts with. `before` is the last byte before
/// it that is no blank.
fn next_token(context: Option<Context>, before: Option<&u8>, rest: &[u8]) -> (usize, Effect) {
    use Context::{Arithmetic, Backticks, Comment, DoubleQuotes, Parentheses, SingleQuotes};
    use Effect::{Closes, Nothing, Opens};
    match (context, rest) {
        (Some(SingleQuotes), [b'\'', ..])
        | (Some(DoubleQuotes), [b'"', ..])
        | (Some(Backticks), [b'`', ..])
        | (Some(Comment), [b'\n', ..])
        | (Some(Parentheses), [b')', ..]) => (1, Closes),
        (Some(SingleQuotes | Comment), _) => (1, Nothing),
        // Only one with a line of its own: after a blank, a `#` may be inside `${...}`.
        (None, [b'#', ..]) if before.is_none_or(|&byte| byte == b'\n') => (1, Opens(Comment)),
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
fn with_variables(line: &[u8], fields: Fields<'_>) -> Result<BString, DataAsCode> {
    let mut result = BString::default();
    let mut open = Vec::new();
    let mut rest = line;
    while !rest.is_empty() {
        if let Some((placeholder, length)) = Placeholder::at(line, line.len() - rest.len(), fields)
        {
            result.extend(reference(placeholder, &open)?.bytes());
            rest = &rest[length..];
            continue;
        }

        let (length, effect) = next_token(
            open.last().copied(),
            result.trim_end_with(|c| c == ' ' || c == '\t').last(),
            rest,
        );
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
fn reference(placeholder: Placeholder<'_>, open: &[Context]) -> Result<String, DataAsCode> {
    if placeholder.is_data() && open.contains(&Context::Arithmetic) {
        return Err(DataAsCode::Arithmetic);
    }
    let variable = format!("${{{}}}", placeholder.variable());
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
        let line = template(&[r#"# it's a comment
printf '%s|' {} "<{}>" '<{}>' "$(printf %s. {})" "`printf %s. {}`""#])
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
