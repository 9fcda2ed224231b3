//! All that a shell's lines can have changed in it, and the script that makes the same changes.

use std::collections::BTreeMap;

use bstr::{BString, ByteSlice, ByteVec};
use hqt_core::shell::{self, Part, is_bashs_own, quoted};
use hqt_core::task::SetupLine;

/// Bash keeps these up itself, as it does most of those that start with `BASH`.
const KEPT_BY_BASH: &str = "_ DIRSTACK EPOCHREALTIME EPOCHSECONDS FUNCNAME GROUPS HISTCMD LINENO \
    PIPESTATUS PPID PWD RANDOM SECONDS SHELLOPTS SHLVL SRANDOM";

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// A command for each option, each limit and the umask.
    settings: Vec<BString>,
    pub directory: BString,
    /// Commands for the aliases and the stack of folders.
    extras: BString,
    variables: BTreeMap<BString, Variable>,
    functions: BTreeMap<BString, BString>,
    /// Entries of the form `NAME=value`.
    pub environment: Vec<BString>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    /// As `declare -p` prints it.
    declaration: BString,
    pub value: BString,
}

/// Whether a script sets the exported variables and functions too, or the environment has them.
#[derive(Clone, Copy, PartialEq)]
pub enum Exports {
    InScript,
    InEnvironment,
}

impl Variable {
    /// It has a value, and is neither an array nor a number, read-only or the like.
    pub fn is_ordinary(&self) -> bool {
        let attributes = self.attributes();
        (attributes == b"--" || attributes == b"-x") && self.declaration.contains(&b'=')
    }

    pub fn is_exported(&self) -> bool {
        self.attributes().contains(&b'x')
    }

    fn attributes(&self) -> &[u8] {
        self.declaration.split_str(" ").nth(1).unwrap_or_default()
    }
}

/// `NAME=TEXT` or `export NAME=TEXT`, with nothing to expand.
struct PlainAssignment {
    name: BString,
    value: BString,
    exports: bool,
}

fn plain_assignment(line: &[u8]) -> Option<PlainAssignment> {
    let without_export = line.strip_prefix(b"export ");
    let [command] = &shell::read(without_export.unwrap_or(line))?[..] else {
        return None;
    };
    let [assignment] = &command.assignments[..] else {
        return None;
    };
    let mut value = BString::default();
    for part in assignment.value.parts() {
        let Part::Text(text) = part else {
            return None;
        };
        value.push_str(text);
    }
    let is_alone = command.words.is_empty() && command.redirections.is_empty();
    is_alone.then(|| PlainAssignment {
        name: assignment.name.into(),
        value,
        exports: without_export.is_some(),
    })
}

fn is_kept_by_bash(name: &[u8]) -> bool {
    let is_users = name == b"BASH_XTRACEFD" || name == b"BASH_COMPAT";
    (name.starts_with(b"BASH") && !is_users)
        || name.starts_with(b"__hqt")
        || KEPT_BY_BASH.split(' ').any(|it| it.as_bytes() == name)
}

impl Snapshot {
    /// Reads what `script::for_node` writes after the indices of its lines. `None` if it is cut short.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut fields = bytes.strip_suffix(b"\0")?.split_str("\0");
        let mut snapshot = Self {
            settings: fields.next()?.lines().map(BString::from).collect(),
            directory: fields.next()?.into(),
            extras: fields.next()?.into(),
            ..Self::default()
        };
        loop {
            let kind = fields.next()?;
            if kind == b"environment" {
                snapshot.environment = fields.map(BString::from).collect();
                return Some(snapshot);
            }
            let name = fields.next()?;
            let declaration = BString::from(fields.next()?);
            if kind == b"variable" {
                let value = fields.next()?.into();
                if !is_kept_by_bash(name) {
                    let variable = Variable { declaration, value };
                    snapshot.variables.insert(name.into(), variable);
                }
            } else if !name.starts_with(b"__hqt") {
                snapshot.functions.insert(name.into(), declaration);
            }
        }
    }

    pub fn settings_changed_from(&self, base: &Self) -> impl Iterator<Item = &BString> {
        self.settings
            .iter()
            .filter(|it| !base.settings.contains(it))
    }

    pub fn variables_changed_from(
        &self,
        base: &Self,
    ) -> impl Iterator<Item = (&BString, &Variable)> {
        let variables = self.variables.iter();
        variables.filter(|(name, variable)| base.variables.get(*name) != Some(variable))
    }

    pub fn has_variable(&self, name: &str) -> bool {
        self.variables.contains_key(name.as_bytes().as_bstr())
    }

    pub fn value_of(&self, name: &[u8]) -> Option<&BString> {
        Some(&self.variables.get(name.as_bstr())?.value)
    }

    /// What `lines` would leave in `directory`, if each only gives an ordinary variable a fixed text.
    /// That saves a bash for each task in a file that alternates such lines with commands.
    pub fn after_plain_assignments(&self, lines: &[SetupLine], directory: &[u8]) -> Option<Self> {
        let assignments: Vec<_> = lines
            .iter()
            .map(|line| plain_assignment(&line.text))
            .collect::<Option<_>>()?;
        let exports_all = self.settings.iter().any(|it| it == "set -o allexport");
        if exports_all
            || self.directory != directory
            || self.functions.contains_key(b"export".as_bstr())
        {
            return None;
        }
        let mut after = self.clone();
        for PlainAssignment {
            name,
            value,
            exports,
        } in assignments
        {
            let before = after.variables.get(&name);
            if is_kept_by_bash(&name)
                || is_bashs_own(&name)
                || before.is_some_and(|it| !it.is_ordinary())
            {
                return None;
            }
            let is_exported = exports || before.is_some_and(Variable::is_exported);
            if is_exported {
                let start = [name.as_slice(), b"="].concat();
                after.environment.retain(|entry| !entry.starts_with(&start));
                after
                    .environment
                    .push([start, value.to_vec()].concat().into());
            }
            let command = format!("declare {} {name}=", if is_exported { "-x" } else { "--" });
            let declaration = [command.as_bytes(), &quoted(&value), b"\n"].concat().into();
            after
                .variables
                .insert(name, Variable { declaration, value });
        }
        Some(after)
    }

    pub fn function_names(&self) -> impl Iterator<Item = &BString> {
        self.functions.keys()
    }

    fn exports_function(&self, name: &[u8]) -> bool {
        let start = [b"BASH_FUNC_", name, b"%%="].concat();
        self.environment.iter().any(|it| it.starts_with(&start))
    }

    /// Bash that turns a shell like `base` into one like this, in all but its folder.
    pub fn script_from(&self, base: &Self, exports: Exports) -> BString {
        let mut script = BString::default();
        self.push_variables(base, exports, &mut script);
        self.push_functions(base, exports, &mut script);
        if self.extras != base.extras {
            script.push_str(&self.extras);
        }
        // `set` comes last, so that the rest is neither traced nor exported.
        let mut settings: Vec<&BString> = self.settings_changed_from(base).collect();
        settings.sort_by_key(|setting| setting.starts_with(b"set "));
        for setting in settings {
            script.push_str(setting);
            script.push_char('\n');
        }
        script
    }

    /// As [`script_from`](Self::script_from), for all that has changed since `base` was in `directory`.
    pub fn replay_from(&self, base: &Self, directory: &[u8]) -> BString {
        let mut script = BString::default();
        if self.directory != directory {
            let directory = quoted(&self.directory);
            script.push_str([b"cd -- ", directory.as_slice(), b" || exit\n"].concat());
        }
        script.push_str(self.script_from(base, Exports::InScript));
        script.push_char(':');
        script
    }

    fn push_variables(&self, base: &Self, exports: Exports, script: &mut BString) {
        let is_in_environment = |it: &Variable| {
            exports == Exports::InEnvironment && it.is_exported() && it.is_ordinary()
        };
        for (name, variable) in &base.variables {
            if !self.variables.contains_key(name) && !is_in_environment(variable) {
                script.push_str(format!("unset -v {name}\n"));
            }
        }
        for (name, variable) in self.variables_changed_from(base) {
            if is_in_environment(variable) {
                continue;
            }
            // If it is set already, it is one of the task's own variables, and those win.
            if exports == Exports::InEnvironment
                && !base.variables.contains_key(name)
                && !variable.is_exported()
            {
                script.push_str(format!("[[ -v {name} ]] || "));
            }
            script.push_str(&variable.declaration);
        }
    }

    fn push_functions(&self, base: &Self, exports: Exports, script: &mut BString) {
        let mut definitions = BString::default();
        for name in base.functions.keys() {
            if !self.functions.contains_key(name) {
                definitions.push_str([b"unset -f ", name.as_slice(), b"\n"].concat());
            }
        }
        for (name, definition) in &self.functions {
            let is_exported = self.exports_function(name);
            let is_same = base.functions.get(name) == Some(definition)
                && base.exports_function(name) == is_exported;
            if is_same || (is_exported && exports == Exports::InEnvironment) {
                continue;
            }
            definitions.push_str(definition);
            if is_exported {
                definitions.push_str([b"export -f ", name.as_slice(), b"\n"].concat());
            }
        }

        // A function may have been defined while extglob was on, and cannot be read without it.
        let openers = ["?(", "*(", "+(", "@(", "!("];
        if openers.iter().any(|it| definitions.contains_str(it)) {
            script.push_str("shopt -s extglob\n");
            if !self.settings.iter().any(|it| it == "shopt -s extglob") {
                definitions.push_str("shopt -u extglob\n");
            }
        }
        script.push_str(definitions);
    }
}
