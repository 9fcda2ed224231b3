//! What one simple command does to its shell, as far as its words tell.

use hqt_core::shell::{self, Joint, SimpleCommand};

const MODULE_CHANGES: [&str; 16] = [
    "load", "add", "try-load", "try-add", "unload", "rm", "del", "purge", "use", "unuse", "swap",
    "switch", "restore", "reset", "update", "refresh",
];
const MODULE_QUERIES: [&str; 12] = [
    "av", "avail", "spider", "show", "display", "help", "whatis", "keyword", "overview", "save",
    "savelist", "describe",
];
/// A script whose path ends in one of these, or holds one of the next, sets an environment up.
const ACTIVATION_ENDINGS: [&str; 17] = [
    "activate",
    "activate.sh",
    ".bashrc",
    "/bashrc",
    ".bash_profile",
    ".profile",
    "/profile",
    "conda.sh",
    "mamba.sh",
    "setup-env.sh",
    "setvars.sh",
    "/env/vars.sh",
    "thisroot.sh",
    "GMXRC",
    "/init/bash",
    "/init/sh",
    ".cargo/env",
];
const ACTIVATION_FOLDERS: [&str; 2] = ["/profile.d/", "/activate.d/"];
/// `eval` of a command with one of these in it is an activation.
const ACTIVATION_HOOKS: [&str; 11] = [
    "shell.bash",
    "shell.posix",
    "shell hook",
    "shell-hook",
    "spack load",
    "spack env activate",
    "pyenv init",
    "rbenv init",
    "opam env",
    "modulecmd",
    "LMOD_CMD",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Assignment,
    /// It assigns what it reads from its input.
    Reading,
    Arithmetic,
    Folder,
    Setting,
    Activation,
    Test,
    /// It does nothing that lasts.
    Remark,
    /// It is what one does about a failure, as after `||`.
    Complaint,
    Source,
    /// It changes its shell in a way that cannot be handed on, as `trap` does.
    Fleeting,
    Work,
}

/// Whether `line` is sure to be valid bash and a task, with nothing to say about it.
pub fn is_plain_work(line: &[u8]) -> bool {
    if let Some(program) = shell::program_of_plain_words(line) {
        return !can_change_shell(program);
    }
    let commands = shell::read(line).unwrap_or_default();
    let is_changer = |command: &SimpleCommand<'_>| match command.words.first() {
        Some(program) => can_change_shell(program.source),
        None => true,
    };
    let Some(last) = commands.last() else {
        return false;
    };
    if !commands.iter().any(is_changer) {
        return true;
    }
    let program = last.words.first().map_or(b"".as_slice(), |it| it.source);
    let is_work = kind_of(&[String::from_utf8_lossy(program).into_owned()]) == Kind::Work;
    let has_remedy = commands.iter().any(|it| it.joint == Some(Joint::Or));
    is_work && !is_changer(last) && !has_remedy
}

fn can_change_shell(word: &[u8]) -> bool {
    matches!(
        word,
        b"." | b":"
            | b"exec"
            | b"exit"
            | b"let"
            | b"mapfile"
            | b"printf"
            | b"read"
            | b"readarray"
            | b"trap"
            | b"alias"
            | b"cd"
            | b"conda"
            | b"deactivate"
            | b"declare"
            | b"eval"
            | b"export"
            | b"mamba"
            | b"micromamba"
            | b"ml"
            | b"module"
            | b"popd"
            | b"pushd"
            | b"readonly"
            | b"set"
            | b"shopt"
            | b"source"
            | b"spack"
            | b"typeset"
            | b"ulimit"
            | b"umask"
            | b"unalias"
            | b"unset"
    )
}

/// Forms that print, such as `export -p` or `ulimit -n`, are work.
pub fn kind_of(words: &[String]) -> Kind {
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let Some((&program, arguments)) = words.split_first() else {
        return Kind::Assignment;
    };
    let operand = arguments.iter().copied().find(|it| !it.starts_with('-'));
    let has_option = |letters: &[char]| {
        arguments
            .iter()
            .any(|it| it.starts_with('-') && it.contains(letters))
    };
    let has_hook = || {
        ACTIVATION_HOOKS
            .iter()
            .any(|hook| arguments.join(" ").contains(hook))
    };
    match (program, operand) {
        ("export" | "readonly" | "unset", Some(_)) if !has_option(&['p']) => Kind::Assignment,
        ("declare" | "typeset", Some(_)) if !has_option(&['p', 'f', 'F']) || has_option(&['x']) => {
            Kind::Assignment
        }
        ("printf", _) if arguments.first() == Some(&"-v") => Kind::Assignment,
        (":", Some(word)) if word.starts_with("${") && word.contains('=') => Kind::Assignment,
        (":", Some(word)) if word.starts_with("${") && word.contains('?') => Kind::Setting,
        ("mapfile" | "readarray" | "read", Some(_)) => Kind::Reading,
        ("let", Some(_)) => Kind::Arithmetic,
        ("trap", Some(_)) | ("exec", None) => Kind::Fleeting,
        ("set", _) if arguments.contains(&"--") => Kind::Fleeting,
        ("cd" | "pushd" | "popd", _) => Kind::Folder,
        ("set", _) if !matches!(arguments, [] | ["-o" | "+o"]) => Kind::Setting,
        ("shopt", Some(_)) if has_option(&['s', 'u']) => Kind::Setting,
        ("ulimit" | "umask" | "unalias", Some(_)) => Kind::Setting,
        ("alias", Some(definition)) if definition.contains('=') => Kind::Setting,
        ("module" | "ml", Some("list")) | ("local", _) => Kind::Remark,
        ("module", Some(verb)) if MODULE_CHANGES.contains(&verb) => Kind::Activation,
        ("ml", verb)
            if !arguments.is_empty() && verb.is_none_or(|it| !MODULE_QUERIES.contains(&it)) =>
        {
            Kind::Activation
        }
        ("conda" | "mamba" | "micromamba", Some("activate" | "deactivate"))
        | ("spack", Some("load" | "unload"))
        | ("deactivate", None) => Kind::Activation,
        ("spack", Some("env")) if arguments.iter().any(|it| it.ends_with("activate")) => {
            Kind::Activation
        }
        ("source" | ".", Some(script)) if is_activation(script) || has_hook() => Kind::Activation,
        ("source" | ".", _) => Kind::Source,
        ("eval", Some(code)) if has_hook() && code.starts_with(['$', '`']) => Kind::Activation,
        ("eval", Some(code)) if code.contains("export ") || is_lone_assignment(code) => {
            Kind::Fleeting
        }
        ("test" | "[" | "type" | "which" | "hash", _) => Kind::Test,
        ("command", _) if arguments.is_empty() || has_option(&['v', 'V']) => Kind::Test,
        ("exit" | "return" | "echo" | "printf" | "true" | "false" | ":", _) => Kind::Complaint,
        _ => Kind::Work,
    }
}

fn is_lone_assignment(code: &str) -> bool {
    code.contains('=') && !code.contains(char::is_whitespace)
}

fn is_activation(script: &str) -> bool {
    ACTIVATION_ENDINGS.iter().any(|it| script.ends_with(it))
        || ACTIVATION_FOLDERS.iter().any(|it| script.contains(it))
}
