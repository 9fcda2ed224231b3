//! Pure: no clock, file, variable, thread, socket or process.
//!
//! Decides whether a line needs bash, and what bash is given when it does.

use std::collections::HashSet;

use bstr::{BString, ByteSlice};
use hqt_core::task::{Command, Variable};

/// Bash's builtins and reserved words that are spelt with plain characters. A program of the same
/// name (`echo`, `kill`, `time`) does not behave the same.
const BASH_WORDS: &str = ". : alias bg bind break builtin caller case cd command compgen complete \
    compopt continue coproc declare dirs disown do done echo elif else enable esac eval exec exit \
    export false fc fg fi for function getopts hash help history if in jobs kill let local logout \
    mapfile popd printf pushd pwd read readarray readonly return select set shift shopt source \
    suspend test then time times trap true type typeset ulimit umask unalias unset until wait while";

/// Variables that make bash run code, or look for programs differently, before it reads its line.
const STARTUP_VARIABLES: [&str; 6] = [
    "BASH_ENV",
    "SHELLOPTS",
    "BASHOPTS",
    "EXECIGNORE",
    "POSIXLY_CORRECT",
    "BASH_XTRACEFD",
];

/// What bash would know when started in a given environment.
pub struct Shell {
    own_words: HashSet<BString>,
    has_startup: bool,
}

impl Shell {
    pub fn new<'a>(variable_names: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut shell = Self {
            own_words: BASH_WORDS.split(' ').map(BString::from).collect(),
            has_startup: false,
        };
        for name in variable_names {
            shell.has_startup |= STARTUP_VARIABLES
                .iter()
                .any(|startup| startup.as_bytes() == name);
            if let Some(function) = name.strip_prefix(b"BASH_FUNC_") {
                shell
                    .own_words
                    .insert(function.trim_end_with(|c| "%()".contains(c)).into());
            }
        }
        shell
    }

    /// The words of `line`, if all that bash would do is to start the program that the first names.
    pub fn plain_words<'a>(&self, line: &'a [u8], variables: &[Variable]) -> Option<Vec<&'a [u8]>> {
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b" \t_-+=.,/:@%^".contains(byte);
        let changes_bash = |(name, _): &Variable| {
            name.starts_with("BASH_FUNC_") || STARTUP_VARIABLES.contains(&name.as_str())
        };
        if self.has_startup || !line.iter().all(is_plain) || variables.iter().any(changes_bash) {
            return None;
        }
        let words: Vec<&[u8]> = line
            .split(u8::is_ascii_whitespace)
            .filter(|word| !word.is_empty())
            .collect();
        let program = words.first()?;
        let is_syntax = program.contains(&b'=') || program.starts_with(b"%");
        (!is_syntax && !self.own_words.contains(program.as_bstr())).then_some(words)
    }
}

/// The arguments with which bash runs each `setup` line and then, if they succeed, `command`.
pub fn bash_arguments(setup: &[BString], command: &Command) -> Vec<BString> {
    let mut script = BString::default();
    for line in setup {
        script.extend([b"{ ", line.as_slice(), b"\n} || exit\n"].concat());
    }
    let operands = match command {
        Command::Shell(line) => {
            script.extend_from_slice(line);
            Vec::new()
        }
        Command::Words(words) => {
            script.extend_from_slice(b"exec -- \"$@\"");
            [&["bash".into()], words.as_slice()].concat()
        }
    };
    // Some builds of bash read ~/.bashrc whenever they find themselves below sshd.
    let options = ["bash", "--norc", "-c", "--"].map(BString::from);
    options
        .into_iter()
        .chain([script])
        .chain(operands)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_plain(environment: &[&str], line: &str) -> bool {
        Shell::new(environment.iter().map(|name| name.as_bytes()))
            .plain_words(line.as_bytes(), &[])
            .is_some()
    }

    #[test]
    fn only_a_program_with_plain_arguments_goes_without_bash() {
        for line in ["gzip -k a.txt", "./run --rate=0.1\tx,y", "/bin/echo 50%"] {
            assert!(is_plain(&[], line), "{line}");
        }
        for line in [
            "echo a", "time ls", "A=1 ls", "ls *", "ls ~", "ls #x", "ls $A", "ls a;b", "%1", "",
        ] {
            assert!(!is_plain(&[], line), "{line}");
        }
    }

    #[test]
    fn the_environment_can_make_any_line_need_bash() {
        assert!(!is_plain(&["BASH_FUNC_module%%"], "module list"));
        assert!(!is_plain(&["BASH_ENV"], "ls"));
        assert!(is_plain(&["BASH_FUNC_module%%"], "ls"));
    }
}
