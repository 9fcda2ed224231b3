//! What a line does: work of its own, or only a change to its shell.

use brush_parser::{ast, unquote_str};
use bstr::BString;
use hqt_core::shell::{leading_name, mentions};

use super::kinds::{Kind, kind_of};

#[derive(Clone, Debug, Default)]
pub struct Effects {
    /// It runs something for that thing's own sake.
    pub works: bool,
    /// Its last command, tests aside that only stop it, changes its shell.
    pub ends_in_change: bool,
    /// It sources a script that is not known to be an activation.
    pub sources: bool,
    /// Its last command makes a change that cannot be handed on.
    pub ends_in_fleeting: bool,
    /// Some of its work is more than an `echo`.
    pub does_more_than_print: bool,
    pub exits: bool,
    pub ends_in_background: bool,
    pub is_loop: bool,

    /// It assigns, changes the folder or defines a function.
    pub defines: bool,
    pub activates: bool,
    pub changes_folder: bool,
    /// It changes an option or a limit.
    pub changes_settings: bool,
    /// Its status tells of no failure, as in `TEST && CHANGE` and `((n++))`.
    pub is_guarded: bool,
    /// It has a test, a loop or a handler of failure, so not all of it need happen.
    pub is_conditional: bool,
    /// What it defines could differ from node to node.
    pub is_volatile: bool,
    /// It has a redirection or a command substitution, and so may leave a file behind.
    pub leaves_traces: bool,
    pub exports: bool,
    /// It may read any variable.
    pub reads_indirectly: bool,
    pub reads: Vec<BString>,
    pub writes: Vec<BString>,
    pub functions: Vec<Function>,
}

#[derive(Clone, Debug)]
pub struct Function {
    pub name: BString,
    /// Its variables, and with `()` the functions that it may call.
    pub reads: Vec<BString>,
    pub body: Effects,
}

impl Effects {
    pub fn of(program: &ast::Program) -> Self {
        let mut effects = Self::default();
        for list in &program.complete_commands {
            effects.add_list(list, false);
        }
        let last_list = program.complete_commands.last();
        effects.ends_in_background = last_list.is_some_and(ends_in_background);
        if let Some(ast::CompoundListItem(commands, _)) = last_list.and_then(|it| it.0.last()) {
            let first = commands.first.seq.first();
            effects.is_guarded |= first.is_some_and(is_test)
                && matches!(commands.additional[..], [.., ast::AndOr::And(_)]);
            effects.is_loop = commands.first.seq.iter().any(is_loop_over_values);
        }
        effects
    }

    /// For a line that only bash can read.
    pub fn of_work() -> Self {
        Self {
            works: true,
            does_more_than_print: true,
            ..Self::default()
        }
    }

    pub fn only_changes_shell(&self) -> bool {
        self.ends_in_change && !self.works
    }

    pub fn only_assigns(&self) -> bool {
        !self.activates
            && !self.changes_folder
            && !self.changes_settings
            && self.functions.is_empty()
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
                        if self.only_changes_shell() {
                            self.add_remedy(pipeline);
                        } else {
                            self.add_pipeline(pipeline, true);
                        }
                    }
                }
            }
            if matches!(separator, ast::SeparatorOperator::Async) {
                self.add(Kind::Work);
            }
        }
    }

    /// Whatever is done about a change that has failed, as in `cd x || die`, is no work of its own.
    fn add_remedy(&mut self, pipeline: &ast::Pipeline) {
        self.add_pipeline(pipeline, true);
        self.works = false;
        self.ends_in_change = true;
    }

    fn add_pipeline(&mut self, pipeline: &ast::Pipeline, is_handler: bool) {
        match pipeline.seq.as_slice() {
            [ast::Command::Simple(command)] => self.add_simple(command, is_handler),
            [ast::Command::Compound(command, redirections)] => {
                self.leaves_traces |= redirections.is_some();
                self.add_compound(command, is_handler);
            }
            [ast::Command::ExtendedTest(test, _)] => {
                self.note_reads(&format!("[[ {test} ]]"));
                self.add(Kind::Test);
            }
            [ast::Command::Function(function)] => {
                self.functions.push(Function::of(function));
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
                self.writes.push(clause.variable_name.as_str().into());
                self.is_conditional = true;
                self.add_list(&clause.body.list, is_handler);
                for word in clause.values.iter().flatten() {
                    self.note_reads(&word.value);
                    self.is_volatile |=
                        self.only_assigns() && mentions::has_glob(word.value.as_bytes());
                }
                return;
            }
            // Nobody knows how long it takes, so it stays a task.
            ast::CompoundCommand::WhileClause(clause)
            | ast::CompoundCommand::UntilClause(clause) => {
                let mut body = Self::default();
                body.add_list(&clause.1.list, false);
                let is_lost = body.only_changes_shell();
                self.add(if is_lost { Kind::Fleeting } else { Kind::Work });
            }
            ast::CompoundCommand::Arithmetic(command) if assigns(&command.expr.value) => {
                self.note_arithmetic(&command.expr.value);
                return self.add(Kind::Arithmetic);
            }
            _ => self.add(Kind::Work),
        }
        self.ends_in_change = has_change;
    }

    fn add_simple(&mut self, command: &ast::SimpleCommand, is_handler: bool) {
        let words = words_of(command);
        let mut kind = kind_of(&words);
        let mut assigned = Vec::new();
        for item in items_of(command) {
            match item {
                ast::CommandPrefixOrSuffixItem::AssignmentWord(assignment, word) => {
                    self.is_volatile |= lists_files(assignment);
                    assigned.push(&word.value)
                }
                ast::CommandPrefixOrSuffixItem::IoRedirect(redirection) => {
                    self.leaves_traces = true;
                    let text = redirection.to_string();
                    let is_discarded = text.ends_with("/dev/null") || text.contains(">&");
                    if !is_discarded
                        && matches!(
                            kind,
                            Kind::Assignment | Kind::Test | Kind::Remark | Kind::Complaint
                        )
                    {
                        kind = Kind::Work;
                    }
                }
                _ => {}
            }
        }
        self.exits |= words.first().is_some_and(|it| it == "exit");
        let only_prints = kind == Kind::Complaint && !is_handler;

        let text = command.to_string();
        let expanded = self.note_reads(&text);
        self.leaves_traces |= mentions::substitutes(&expanded);
        self.is_volatile |=
            matches!(kind, Kind::Assignment | Kind::Folder) && mentions::is_volatile(&expanded);
        if kind == Kind::Arithmetic {
            self.note_arithmetic(&words[1..].join(" "));
        }
        if matches!(kind, Kind::Assignment | Kind::Reading) {
            self.exports |= words.first().is_some_and(|it| it == "export")
                || words
                    .iter()
                    .any(|it| it.starts_with('-') && it.contains('x'));
            for word in assigned.into_iter().chain(words.iter().skip(1)) {
                self.note_write(word.trim_start_matches("${"));
            }
        }
        if only_prints {
            self.works = true;
            self.ends_in_change = false;
            self.ends_in_fleeting = false;
            self.sources = false;
        } else {
            self.add(kind);
        }
    }

    /// Each name in `expression` is read, with or without a `$`.
    pub fn note_bare_reads(&mut self, expression: &[u8]) {
        self.is_volatile |= mentions::is_volatile(&[b"((", expression, b"))"].concat());
        self.reads
            .extend(mentions::words(expression).map(BString::from));
    }

    fn note_arithmetic(&mut self, expression: &str) {
        self.note_bare_reads(expression.as_bytes());
        self.writes
            .extend(mentions::words(expression.as_bytes()).map(BString::from));
    }

    /// Returns the part of `text` that bash expands.
    fn note_reads(&mut self, text: &str) -> BString {
        let expanded = mentions::expanded_part(text.as_bytes());
        self.reads_indirectly |= mentions::reads_indirectly(&expanded);
        self.reads.extend(
            mentions::variables(&expanded)
                .into_iter()
                .map(BString::from),
        );
        if mentions::substitutes(&expanded) {
            // As in `$(bash -c 'echo $i')`.
            self.reads.extend(
                mentions::variables(text.as_bytes())
                    .into_iter()
                    .map(BString::from),
            );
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
            Kind::Reading => {
                self.defines = true;
                self.is_volatile = true;
            }
            Kind::Arithmetic => {
                self.defines = true;
                self.is_guarded = true;
            }
            Kind::Folder => {
                self.defines = true;
                self.changes_folder = true;
            }
            Kind::Setting => self.changes_settings = true,
            Kind::Activation => self.activates = true,
            Kind::Test => self.is_conditional = true,
            Kind::Remark | Kind::Complaint => return,
            Kind::Source | Kind::Fleeting | Kind::Work => {
                self.works = true;
                self.does_more_than_print = true;
            }
        }
        self.ends_in_fleeting = kind == Kind::Fleeting;
        self.sources = kind == Kind::Source;
        self.ends_in_change = !matches!(
            kind,
            Kind::Test | Kind::Source | Kind::Fleeting | Kind::Work
        );
    }
}

impl Function {
    fn of(definition: &ast::FunctionDefinition) -> Self {
        let text = definition.body.to_string();
        let variables = mentions::variables(text.as_bytes())
            .into_iter()
            .map(BString::from);
        let calls = mentions::words(text.as_bytes()).map(|it| [it, b"()"].concat().into());
        let mut body = Effects::default();
        body.add_compound(&definition.body.0, false);
        Self {
            name: definition.fname.value.as_str().into(),
            reads: variables.chain(calls).collect(),
            body,
        }
    }
}

/// As in `list=(*.txt)`.
fn lists_files(assignment: &ast::Assignment) -> bool {
    let ast::AssignmentValue::Array(elements) = &assignment.value else {
        return false;
    };
    elements
        .iter()
        .any(|(key, word)| key.is_none() && mentions::has_glob(word.value.as_bytes()))
}

/// A `for`, or a `while read`.
fn is_loop_over_values(command: &ast::Command) -> bool {
    use ast::CompoundCommand::{ArithmeticForClause, ForClause, WhileClause};
    match command {
        ast::Command::Compound(ForClause(_) | ArithmeticForClause(_), _) => true,
        ast::Command::Compound(WhileClause(clause), _) => {
            mentions::words(clause.0.to_string().as_bytes()).any(|word| word == b"read")
        }
        _ => false,
    }
}

/// Whether an arithmetic expression sets a variable.
fn assigns(expression: &str) -> bool {
    let mut rest = expression.replace("++", "=").replace("--", "=");
    for comparison in ["==", "!=", "<=", ">="] {
        rest = rest.replace(comparison, "");
    }
    rest.contains('=')
}

/// Whether the last command of `list`, or of the block that ends it, has a `&` after it.
fn ends_in_background(list: &ast::CompoundList) -> bool {
    let Some(ast::CompoundListItem(commands, separator)) = list.0.last() else {
        return false;
    };
    if matches!(separator, ast::SeparatorOperator::Async) {
        return true;
    }
    let last = match commands.additional.last() {
        Some(ast::AndOr::And(pipeline) | ast::AndOr::Or(pipeline)) => pipeline,
        None => &commands.first,
    };
    // The other commands of a pipe wait for the end of its output.
    let [ast::Command::Compound(block, _)] = last.seq.as_slice() else {
        return false;
    };
    match block {
        ast::CompoundCommand::BraceGroup(group) => ends_in_background(&group.list),
        ast::CompoundCommand::Subshell(subshell) => ends_in_background(&subshell.list),
        ast::CompoundCommand::ForClause(clause) => ends_in_background(&clause.body.list),
        ast::CompoundCommand::ArithmeticForClause(clause) => ends_in_background(&clause.body.list),
        ast::CompoundCommand::WhileClause(clause) | ast::CompoundCommand::UntilClause(clause) => {
            ends_in_background(&clause.1.list)
        }
        ast::CompoundCommand::IfClause(clause) => ends_in_background(&clause.then),
        _ => false,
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
