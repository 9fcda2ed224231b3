//! Sorts the commands of a task file into tasks, and steps that hold for the tasks below them.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use bstr::{BString, ByteSlice};
use hqt_core::shell::{self, mentions};

use super::diagnostic::Diagnostic;
use super::effects::Effects;
use super::text::TextLines;

const LOOP: &str = "this loop is one task, whose rounds run one after another. With `#HQ --for NAME=LIST` above its body, each is a task";
const SOURCE: &str = "this line is a task, so what its script sets does not hold for the lines below it. If it should, give the run --node-setup='source FILE'";
const MIXED: &str = "this line does other work too, so it is a task, and what it changes in its shell does not hold for the lines below it. Give that change a line of its own";
const FLEETING: &str = "this line is a task with a shell of its own, so it does nothing for the lines below it. Join it to each command that needs it, or use --setup or --node-teardown";
const GUARD: &str = "this line is a task, and stops no other. To have the lines below it wait for its success, give it `#HQ --name=check`, and them `#HQ --after=check`";
const UNNAMED: &str = "no line below names this variable, so this line is a task. If a program reads it, write `export` before it";

#[derive(Default)]
pub struct Script {
    /// The last line that reads each variable, once that has been needed.
    last_reads: Option<HashMap<BString, u32>>,
    exported: HashSet<BString>,
    /// Those of `declare -i` and `declare -n`.
    integers_and_references: HashSet<BString>,
    /// After `set -a`.
    exports_all: bool,
    /// The functions that only change the shell.
    changers: HashMap<BString, Effects>,
    /// A task above may have made a file.
    pub has_products: bool,
    noted: HashSet<&'static str>,
}

pub enum Role {
    /// With what the user should know of it, the first time that this is so.
    Task(Option<&'static str>),
    Step,
}

impl Script {
    /// What `command` does, if it is a call of a function that only changes the shell.
    pub fn effects_of_call(&self, command: &[u8]) -> Option<Effects> {
        if self.changers.is_empty() {
            return None;
        }
        let [call] = &shell::read(command)?[..] else {
            return None;
        };
        let mut effects = self
            .changers
            .get(call.words.first()?.source.as_bstr())?
            .clone();
        effects
            .reads
            .extend(mentions::variables(command).into_iter().map(BString::from));
        effects.is_volatile |= mentions::is_volatile(command);
        Some(effects)
    }

    /// After `declare -i k`, the line `k=i*2` reads `i`.
    pub fn add_bare_reads(&mut self, command: &[u8], effects: &mut Effects) {
        let known = &mut self.integers_and_references;
        if mentions::declares_by_name(command) {
            known.extend(effects.writes.iter().cloned());
        } else if effects.writes.iter().any(|name| known.contains(name)) {
            effects.note_bare_reads(command);
        }
    }

    /// `text` has just given `command`.
    pub fn role_of(
        &mut self,
        command: &[u8],
        effects: &Effects,
        text: &mut TextLines,
    ) -> Result<Role, Diagnostic> {
        let note = if effects.only_changes_shell() {
            if self.holds(effects, text)? {
                self.note_exports(command, effects);
                self.note_functions(effects);
                return Ok(Role::Step);
            }
            Some(UNNAMED)
        } else {
            note_on(command, effects)
        };
        self.has_products = self.has_products || !is_remark(command);
        Ok(Role::Task(note.filter(|note| self.noted.insert(note))))
    }

    fn note_functions(&mut self, effects: &Effects) {
        for function in &effects.functions {
            self.changers.remove(&function.name);
            if function.body.only_changes_shell() {
                self.changers
                    .insert(function.name.clone(), function.body.clone());
            }
        }
    }

    fn note_exports(&mut self, command: &[u8], effects: &Effects) {
        if effects.exports {
            self.exported.extend(effects.writes.iter().cloned());
        }
        let is_all =
            |word: &[u8]| word == b"allexport" || (word.starts_with(b"-") && word.contains(&b'a'));
        self.exports_all |= command.starts_with(b"set ") && command.fields().any(is_all);
    }

    /// `log=$(make all)` is written for what it runs, unless something reads `$log`.
    fn holds(&mut self, effects: &Effects, text: &mut TextLines) -> Result<bool, Diagnostic> {
        let is_exported = |name: &BString| {
            self.exported.contains(name) || std::env::var_os(OsStr::from_bytes(name)).is_some()
        };
        if !effects.is_volatile
            || !effects.only_assigns()
            || effects.exports
            || self.exports_all
            || effects.writes.iter().any(is_exported)
        {
            return Ok(true);
        }
        let last_reads = match &mut self.last_reads {
            Some(last_reads) => last_reads,
            none => none.insert(last_reads(text)?),
        };
        let is_read_below = |name| last_reads.get(name).is_some_and(|&line| line > text.number);
        Ok(effects.writes.iter().any(is_read_below))
    }
}

/// Whether it only prints.
fn is_remark(command: &[u8]) -> bool {
    command.starts_with(b"echo ") && command.find_byteset(";&|>`(\n").is_none()
}

/// What a task's writer may have meant it to do for other lines.
fn note_on(command: &[u8], effects: &Effects) -> Option<&'static str> {
    let changes = effects.activates || effects.changes_folder || effects.exports;
    let only_tests = effects.exits && effects.is_conditional && !effects.works;
    if effects.ends_in_change || (changes && !effects.does_more_than_print && !effects.exits) {
        Some(MIXED)
    } else if effects.sources {
        Some(SOURCE)
    } else if effects.ends_in_fleeting {
        Some(FLEETING)
    } else if only_tests || matches!(command, b"exit" | b"exit 0") {
        Some(GUARD)
    } else {
        effects.is_loop.then_some(LOOP)
    }
}

fn last_reads(text: &mut TextLines) -> Result<HashMap<BString, u32>, Diagnostic> {
    let mut last_reads = HashMap::new();
    text.look_ahead(|number, line| {
        let line = line.trim_start();
        if line.starts_with(b"#") && !line.starts_with(b"#HQ") {
            return;
        }
        let mut names = mentions::variables(line);
        if line.starts_with(b"export ") {
            names.extend(mentions::words(line));
        }
        for name in names {
            if !sets_before_reading(line, name) {
                last_reads.insert(name.into(), number);
            }
        }
    })?;
    Ok(last_reads)
}

/// As in `n=$(wc -l <a); test "$n" = 7`, which reads no earlier line's `n`.
fn sets_before_reading(line: &[u8], name: &[u8]) -> bool {
    let mut commands = line
        .split(|byte| b";&".contains(byte))
        .map(|it| it.trim_start());
    let first_mention = commands.find(|it| mentions::words(it).any(|word| word == name));
    first_mention.is_some_and(|command| {
        let is_assignment = command
            .strip_prefix(name)
            .is_some_and(|it| it.starts_with(b"="));
        is_assignment && !mentions::variables(command).contains(&name)
    })
}
