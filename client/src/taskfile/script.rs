//! Sorts the commands of a task file into tasks, and steps that hold for the tasks below them.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use bstr::{BString, ByteSlice};

use super::diagnostic::Diagnostic;
use super::effects::Effects;
use super::mentions;
use super::text::TextLines;

const LOOP: &str = "this loop is one task, whose rounds run one after another. With `#HQ --for NAME=LIST` above its body, each is a task";
const SOURCE: &str = "this line is a task, so what its script sets does not hold for the lines below it. If it should, write `#HQ --node-setup='source FILE'`";
const MIXED: &str = "this line does other work too, so it is a task, and its last change does not hold for the lines below it. Give that change a line of its own";
const UNNAMED: &str = "no line below names this variable, so this line is a task. If a program reads it, write `export` before it";

#[derive(Default)]
pub struct Script {
    /// The last line that reads each variable, once that has been needed.
    last_reads: Option<HashMap<BString, u32>>,
    exported: HashSet<BString>,
    /// After `set -a`.
    exports_all: bool,
    noted: HashSet<&'static str>,
}

pub enum Role {
    /// With what the user should know of it, the first time that this is so.
    Task(Option<&'static str>),
    Step,
}

impl Script {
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
                return Ok(Role::Step);
            }
            Some(UNNAMED)
        } else if effects.ends_in_change {
            Some(MIXED)
        } else if effects.sources {
            Some(SOURCE)
        } else {
            effects.is_loop.then_some(LOOP)
        };
        Ok(Role::Task(note.filter(|note| self.noted.insert(note))))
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
