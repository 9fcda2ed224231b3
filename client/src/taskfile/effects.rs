//! What a line does: work of its own, or only a change to its shell.

use brush_parser::{ast, unquote_str};
use bstr::BString;
use hqt_core::shell::{SimpleCommand, leading_name};

use super::mentions;

/// The commands that can change their shell.
const CHANGERS: [&str; 24] = [
    ".",
    "alias",
    "cd",
    "conda",
    "deactivate",
    "declare",
    "eval",
    "export",
    "mamba",
    "micromamba",
    "ml",
    "module",
    "popd",
    "pushd",
    "readonly",
    "set",
    "shopt",
    "source",
    "spack",
    "typeset",
    "ulimit",
    "umask",
    "unalias",
    "unset",
];
const MODULE_CHANGES: [&str; 16] = [
    "load", "add", "try-load", "try-add", "unload", "rm", "del", "purge", "use", "unuse", "swap",
    "switch", "restore", "reset", "update", "refresh",
];
const MODULE_QUERIES: [&str; 12] = [
    "av", "avail", "spider", "show", "display", "help", "whatis", "keyword", "overview", "save",
    "savelist", "describe",
];
/// A script whose path ends in one of these, or holds one of the next, sets an environment up.
const ACTIVATION_ENDINGS: [&str; 14] = [
    "activate",
    "activate.sh",
    "bashrc",
    "profile",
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

#[derive(Clone, Debug, Default)]
pub struct Effects {
    /// It runs something for that thing's own sake.
    pub works: bool,
    /// Its last command, tests aside that only stop it, changes its shell.
    pub ends_in_change: bool,
    /// It sources a script that is not known to be an activation.
    pub sources: bool,
    pub ends_in_background: bool,
    pub is_loop: bool,

    /// It assigns, changes the folder or defines a function.
    pub defines: bool,
    pub activates: bool,
    /// It changes the folder, an option or a limit, which can bear on any later line.
    pub changes_settings: bool,
    /// It is of the form `TEST && CHANGE`.
    pub is_guarded: bool,
    /// It has a test, a loop or a handler of failure, so not all of it need happen.
    pub is_conditional: bool,
    /// What it defines could differ from node to node.
    pub is_volatile: bool,
    /// It has a redirection or a command substitution, and so may leave a file behind.
    pub leaves_traces: bool,
    pub exports: bool,
    pub reads: Vec<BString>,
    pub writes: Vec<BString>,
    /// Each function that it defines, with the variables that this reads.
    pub functions: Vec<(BString, Vec<BString>)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Assignment,
    Folder,
    Setting,
    Activation,
    Test,
    /// It does nothing that lasts.
    Remark,
    /// It is what one does about a failure, as after `||`.
    Complaint,
    Source,
    Work,
}

/// Whether these commands are sure to be a task, with nothing to say about it.
pub fn is_plain_work(commands: &[SimpleCommand<'_>]) -> bool {
    let is_changer = |command: &SimpleCommand<'_>| match command.words.first() {
        Some(program) => CHANGERS.iter().any(|it| it.as_bytes() == program.source),
        None => true,
    };
    let Some(last) = commands.last() else {
        return false;
    };
    let program = last.words.first().map_or(b"".as_slice(), |it| it.source);
    let is_work = kind_of(&[String::from_utf8_lossy(program).into_owned()]) == Kind::Work;
    (is_work && !is_changer(last)) || !commands.iter().any(is_changer)
}

impl Effects {
    pub fn of(program: &ast::Program) -> Self {
        let mut effects = Self::default();
        for list in &program.complete_commands {
            effects.add_list(list, false);
        }
        let last = program.complete_commands.last().and_then(|it| it.0.last());
        if let Some(ast::CompoundListItem(commands, separator)) = last {
            effects.ends_in_background = matches!(separator, ast::SeparatorOperator::Async);
            let first = commands.first.seq.first();
            effects.is_guarded = first.is_some_and(is_test)
                && matches!(commands.additional[..], [.., ast::AndOr::And(_)]);
            effects.is_loop = matches!(
                first,
                Some(ast::Command::Compound(
                    ast::CompoundCommand::ForClause(_)
                        | ast::CompoundCommand::ArithmeticForClause(_),
                    _
                ))
            );
        }
        effects
    }

    /// For a line that only bash can read.
    pub fn of_work() -> Self {
        Self {
            works: true,
            ..Self::default()
        }
    }

    pub fn only_changes_shell(&self) -> bool {
        self.ends_in_change && !self.works
    }

    pub fn only_assigns(&self) -> bool {
        !self.activates && !self.changes_settings && self.functions.is_empty()
    }

    /// `is_handler` says that the list runs only after a failure.
    fn add_list(&mut self, list: &ast::CompoundList, is_handler: bool) {
        for ast::CompoundListItem(commands, separator) in &list.0 {
            self.add_pipeline(&commands.first, is_handler);
            for next in &commands.additional {
                match next {
                    ast::AndOr::And(pipeline) => self.add_pipeline(pipeline, is_handler),
                    ast::AndOr::Or(pipeline) => {
                        self.is_conditional = true;
                        self.add_pipeline(pipeline, true);
                    }
                }
            }
            if matches!(separator, ast::SeparatorOperator::Async) {
                self.add(Kind::Work);
            }
        }
    }

    fn add_pipeline(&mut self, pipeline: &ast::Pipeline, is_handler: bool) {
        match pipeline.seq.as_slice() {
            [ast::Command::Simple(command)] => self.add_simple(command, is_handler),
            [ast::Command::Compound(command, redirections)] => {
                self.leaves_traces |= redirections.is_some();
                self.add_compound(command, is_handler);
            }
            [ast::Command::ExtendedTest(test, _)] => {
                self.note_reads(&test.to_string());
                self.add(Kind::Test);
            }
            [ast::Command::Function(function)] => {
                let body = function.body.to_string();
                let reads = mentions::variables(body.as_bytes())
                    .into_iter()
                    .map(BString::from);
                self.functions
                    .push((function.fname.value.as_str().into(), reads.collect()));
                self.add(Kind::Assignment);
            }
            _ => self.add(Kind::Work),
        }
    }

    fn add_compound(&mut self, command: &ast::CompoundCommand, is_handler: bool) {
        let mut has_change = false;
        let mut branch = |effects: &mut Self, list: &ast::CompoundList| {
            effects.is_conditional = true;
            effects.add_list(list, true);
            has_change |= effects.ends_in_change;
        };
        match command {
            ast::CompoundCommand::BraceGroup(group) => {
                return self.add_list(&group.list, is_handler);
            }
            ast::CompoundCommand::IfClause(clause) => {
                self.add_list(&clause.condition, is_handler);
                branch(self, &clause.then);
                for other in clause.elses.iter().flatten() {
                    if let Some(condition) = &other.condition {
                        self.add_list(condition, is_handler);
                    }
                    branch(self, &other.body);
                }
            }
            ast::CompoundCommand::CaseClause(clause) => {
                self.note_reads(&clause.value.value);
                for list in clause.cases.iter().filter_map(|case| case.cmd.as_ref()) {
                    branch(self, list);
                }
            }
            ast::CompoundCommand::ForClause(clause) => {
                for word in clause.values.iter().flatten() {
                    self.note_reads(&word.value);
                }
                self.writes.push(clause.variable_name.as_str().into());
                self.is_conditional = true;
                return self.add_list(&clause.body.list, is_handler);
            }
            _ => self.works = true,
        }
        self.ends_in_change = has_change;
    }

    fn add_simple(&mut self, command: &ast::SimpleCommand, is_handler: bool) {
        let words = words_of(command);
        let mut kind = kind_of(&words);
        let mut assigned = Vec::new();
        for item in items_of(command) {
            match item {
                ast::CommandPrefixOrSuffixItem::AssignmentWord(_, word) => {
                    assigned.push(&word.value)
                }
                ast::CommandPrefixOrSuffixItem::IoRedirect(redirection) => {
                    self.leaves_traces = true;
                    let text = redirection.to_string();
                    let is_discarded = text.ends_with("/dev/null") || text.contains(">&");
                    if !is_discarded
                        && !matches!(kind, Kind::Activation | Kind::Folder | Kind::Setting)
                    {
                        kind = Kind::Work;
                    }
                }
                _ => {}
            }
        }
        if kind == Kind::Complaint && !is_handler {
            kind = Kind::Work;
        }

        let text = command.to_string();
        let expanded = self.note_reads(&text);
        self.leaves_traces |= mentions::substitutes(&expanded);
        self.is_volatile |=
            matches!(kind, Kind::Assignment | Kind::Folder) && mentions::is_volatile(&expanded);
        if kind == Kind::Assignment {
            self.exports |= words.first().is_some_and(|it| it == "export")
                || words
                    .iter()
                    .any(|it| it.starts_with('-') && it.contains('x'));
            for word in assigned.into_iter().chain(words.iter().skip(1)) {
                self.note_write(word);
            }
        }
        self.add(kind);
    }

    /// Returns the part of `text` that bash expands.
    fn note_reads(&mut self, text: &str) -> BString {
        let expanded = mentions::expanded_part(text.as_bytes());
        self.reads.extend(
            mentions::variables(&expanded)
                .into_iter()
                .map(BString::from),
        );
        if mentions::substitutes(&expanded) {
            // Any of these may be a function.
            self.reads
                .extend(mentions::words(&expanded).map(|it| [it, b"()"].concat().into()));
        }
        expanded
    }

    /// `word` is `NAME=VALUE`, or a form such as `NAME+=VALUE` or `export NAME`, which keeps the old.
    fn note_write(&mut self, word: &str) {
        let name = leading_name(word.as_bytes());
        if name.is_empty() {
            return;
        }
        if word.as_bytes().get(name.len()) != Some(&b'=') {
            self.reads.push(name.into());
        }
        self.writes.push(name.into());
    }

    fn add(&mut self, kind: Kind) {
        match kind {
            Kind::Assignment => self.defines = true,
            Kind::Folder => {
                self.defines = true;
                self.changes_settings = true;
            }
            Kind::Setting => self.changes_settings = true,
            Kind::Activation => self.activates = true,
            Kind::Test => self.is_conditional = true,
            Kind::Remark | Kind::Complaint => return,
            Kind::Source | Kind::Work => self.works = true,
        }
        self.sources = kind == Kind::Source;
        self.ends_in_change = !matches!(kind, Kind::Test | Kind::Source | Kind::Work);
    }
}

fn items_of(command: &ast::SimpleCommand) -> impl Iterator<Item = &ast::CommandPrefixOrSuffixItem> {
    let before = command.prefix.iter().flat_map(|it| &it.0);
    before.chain(command.suffix.iter().flat_map(|it| &it.0))
}

/// The program and its arguments, without their quotes.
fn words_of(command: &ast::SimpleCommand) -> Vec<String> {
    let mut words = Vec::from_iter(command.word_or_name.iter().map(|it| unquote_str(&it.value)));
    for item in command.suffix.iter().flat_map(|it| &it.0) {
        match item {
            ast::CommandPrefixOrSuffixItem::Word(word)
            | ast::CommandPrefixOrSuffixItem::AssignmentWord(_, word) => {
                words.push(unquote_str(&word.value))
            }
            ast::CommandPrefixOrSuffixItem::ProcessSubstitution(_, list) => {
                words.push(list.to_string())
            }
            ast::CommandPrefixOrSuffixItem::IoRedirect(_) => {}
        }
    }
    words
}

fn is_test(command: &ast::Command) -> bool {
    match command {
        ast::Command::Simple(command) => kind_of(&words_of(command)) == Kind::Test,
        ast::Command::ExtendedTest(..) => true,
        ast::Command::Compound(..) | ast::Command::Function(_) => false,
    }
}

/// Forms that print, such as `export -p` or `ulimit -n`, are work.
fn kind_of(words: &[String]) -> Kind {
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
        ("cd" | "pushd" | "popd", _) => Kind::Folder,
        ("set", _) if !matches!(arguments, [] | ["-o" | "+o"]) && !arguments.contains(&"--") => {
            Kind::Setting
        }
        ("shopt", Some(_)) if has_option(&['s', 'u']) => Kind::Setting,
        ("ulimit" | "umask" | "unalias", Some(_)) => Kind::Setting,
        ("alias", Some(definition)) if definition.contains('=') => Kind::Setting,
        ("module" | "ml", Some("list")) => Kind::Remark,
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
        ("eval", _) if has_hook() => Kind::Activation,
        ("test" | "[" | "type" | "which" | "hash", _) => Kind::Test,
        ("command", _) if arguments.is_empty() || has_option(&['v', 'V']) => Kind::Test,
        ("exit" | "return" | "echo" | "printf" | "true" | "false" | ":", _) => Kind::Complaint,
        _ => Kind::Work,
    }
}

fn is_activation(script: &str) -> bool {
    ACTIVATION_ENDINGS.iter().any(|it| script.ends_with(it))
        || ACTIVATION_FOLDERS.iter().any(|it| script.contains(it))
}
