//! What tasks start from: an environment, and what bash would know beyond that.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bstr::{BString, ByteSlice, ByteVec};
use hqt_core::shell::{is_bashs_own, quoted};

use super::environment::Environment;
use super::script::RESTORE_DESCRIPTOR;
use super::snapshot::{Exports, Snapshot};

/// Bash's builtins and reserved words. A program of the same name (`echo`, `kill`, `time`) does not
/// behave the same.
const BASH_WORDS: &str = ". : [ alias bg bind break builtin caller case cd command compgen complete \
    compopt continue coproc declare dirs disown do done echo elif else enable esac eval exec exit \
    export false fc fg fi for function getopts hash help history if in jobs kill let local logout \
    mapfile popd printf pushd pwd read readarray readonly return select set shift shopt source \
    suspend test then time times trap true type typeset ulimit umask unalias unset until wait while";

/// These make no difference to a line that has one command, no glob and no unset variable.
const HARMLESS_OPTIONS: [&str; 14] = [
    "allexport",
    "dotglob",
    "errexit",
    "errtrace",
    "extglob",
    "failglob",
    "functrace",
    "globstar",
    "inherit_errexit",
    "nocaseglob",
    "noglob",
    "nounset",
    "nullglob",
    "pipefail",
];

/// What `$BASH_ENV` names.
#[derive(Clone, Debug, PartialEq)]
pub enum Startup {
    Nothing,
    /// The script of Lmod or Environment Modules, which does the same every time.
    Modules(BString),
    /// Any other, which every shell must read for itself.
    Other(BString),
}

pub struct TaskShell {
    pub environment: Environment,
    /// Where a setup has left the shell.
    pub directory: Option<BString>,
    /// Read in place of `$BASH_ENV`, it gives a new shell what the environment cannot.
    pub restore: Option<BString>,
    functions: HashSet<BString>,
    /// The variables that are not exported. One that is not a plain string has no value here.
    variables: HashMap<BString, Option<BString>>,
    /// An option, a limit or a startup file bears on every line.
    needs_bash: bool,
}

/// A shell that a node has prepared, with what it takes to go on from there.
pub struct Prepared {
    pub shell: Arc<TaskShell>,
    pub snapshot: Arc<Snapshot>,
    origin: Arc<Origin>,
}

/// A shell as it starts, before any setup.
struct Origin {
    snapshot: Arc<Snapshot>,
    environment: Environment,
    startup: Startup,
}

fn function_in(variable_name: &[u8]) -> Option<&[u8]> {
    let function = variable_name.strip_prefix(b"BASH_FUNC_")?;
    Some(function.trim_end_with(|c| "%()".contains(c)))
}

/// In POSIX mode, bash does not read `$BASH_ENV`.
pub fn is_posix(environment: &Environment) -> bool {
    let options = environment.get(b"SHELLOPTS").unwrap_or_default();
    options.contains_str("posix") || environment.get(b"POSIXLY_CORRECT").is_some()
}

impl Startup {
    pub fn of(environment: &Environment) -> Self {
        let file = environment.get(b"BASH_ENV").unwrap_or_default();
        if file.is_empty() || is_posix(environment) {
            return Self::Nothing;
        }
        let home = file
            .strip_suffix(b"/init/bash")
            .or(file.strip_suffix(b"/init/sh"));
        let is_modules = home.is_some_and(|home| {
            let name = home.to_ascii_lowercase();
            environment.get(b"MODULESHOME") == Some(home)
                || name.contains_str("/lmod")
                || name.contains_str("modules")
        });
        if is_modules && file.starts_with(b"/") && file.find_byteset("$`\\").is_none() {
            Self::Modules(file.into())
        } else {
            Self::Other(file.into())
        }
    }
}

impl TaskShell {
    /// As bash would start in `environment`.
    pub fn new(environment: Environment) -> Self {
        let mut functions = HashSet::new();
        let mut needs_bash = Startup::of(&environment) != Startup::Nothing;
        for name in environment.names() {
            match function_in(name) {
                Some(function) => functions.extend([function.into()]),
                None => needs_bash |= is_bashs_own(name) && name != b"BASH_ENV",
            }
        }
        Self {
            environment,
            directory: None,
            restore: None,
            functions,
            variables: HashMap::new(),
            needs_bash,
        }
    }

    pub fn needs_bash(&self) -> bool {
        self.needs_bash
    }

    /// Whether bash has a command of its own by this name.
    pub fn has_command(&self, name: &[u8]) -> bool {
        let is_builtin = || BASH_WORDS.split(' ').any(|it| it.as_bytes() == name);
        self.has_function(name) || (!name.contains(&b'/') && is_builtin())
    }

    pub fn has_function(&self, name: &[u8]) -> bool {
        self.functions.contains(name.as_bstr())
    }

    pub fn has_variable(&self, name: &[u8]) -> bool {
        self.variables.contains_key(name.as_bstr()) || self.environment.get(name).is_some()
    }

    /// Whether it is an array, a number, read-only or the like.
    pub fn is_unusual(&self, name: &[u8]) -> bool {
        self.variables.get(name.as_bstr()) == Some(&None)
    }

    /// `None` if the variable is not set, or only bash can tell.
    pub fn value_of(&self, name: &[u8]) -> Option<&[u8]> {
        match self.variables.get(name.as_bstr()) {
            Some(value) => value.as_ref().map(|value| value.as_slice()),
            None => self.environment.get(name),
        }
    }
}

impl Prepared {
    /// `snapshot` is of a shell that was started in `environment`, and did nothing.
    pub fn first(snapshot: Snapshot, environment: Environment, startup: Startup) -> Self {
        let snapshot = Arc::new(snapshot);
        let origin = Origin {
            snapshot: Arc::clone(&snapshot),
            environment,
            startup,
        };
        Self::new(Arc::new(origin), snapshot, None)
    }

    /// `snapshot` is of a shell that started as this one. Tasks start in `directory`, if there is one.
    pub fn then(&self, snapshot: Snapshot, directory: Option<BString>) -> Self {
        Self::new(Arc::clone(&self.origin), Arc::new(snapshot), directory)
    }

    fn new(origin: Arc<Origin>, snapshot: Arc<Snapshot>, directory: Option<BString>) -> Self {
        let mut shell = match &origin.startup {
            Startup::Other(file) => origin.shell_after_reading(file, &snapshot),
            Startup::Nothing | Startup::Modules(_) => origin.shell_like(&snapshot),
        };
        shell.directory = directory;
        Self {
            shell: Arc::new(shell),
            snapshot,
            origin,
        }
    }
}

/// The start of a script that bash has been given as `$BASH_ENV`. It puts the user's back.
fn restoring(bash_env: Option<&[u8]>) -> BString {
    let mut script = BString::from(format!("exec {RESTORE_DESCRIPTOR}<&-\n"));
    match bash_env {
        Some(file) => {
            script.push_str([b"export BASH_ENV=", quoted(file).as_slice(), b"\n"].concat())
        }
        None => script.push_str("unset BASH_ENV\n"),
    }
    script
}

impl Origin {
    fn shell_like(&self, snapshot: &Snapshot) -> TaskShell {
        let base = &*self.snapshot;
        let environment = self.environment.with_entries(&snapshot.environment);
        let changes = snapshot.script_from(base, Exports::InEnvironment);
        let bash_env = environment.get(b"BASH_ENV");
        let mut restore = restoring(bash_env);
        restore.push_str(&changes);
        let restore = (!changes.is_empty() || bash_env.is_some()).then_some(restore);

        let is_harmless = |setting: &BString| {
            let option = setting.rsplit_str(" ").next().unwrap_or_default();
            HARMLESS_OPTIONS.iter().any(|it| it.as_bytes() == option)
        };
        let mut shell = TaskShell::new(environment.without("BASH_ENV"));
        shell.needs_bash |= !snapshot.settings_changed_from(base).all(is_harmless);
        shell.needs_bash |= !snapshot.has_variable("IFS");
        shell.functions.extend(snapshot.function_names().cloned());
        for (name, variable) in snapshot.variables_changed_from(base) {
            // `getopts` in a function leaves its count behind.
            shell.needs_bash |= is_bashs_own(name) && name != "OPTIND";
            if !variable.is_ordinary() {
                shell.variables.insert(name.clone(), None);
            } else if !variable.is_exported() {
                let value = Some(variable.value.clone());
                shell.variables.insert(name.clone(), value);
            }
        }
        TaskShell {
            environment,
            restore,
            ..shell
        }
    }

    /// A shell that reads the user's `file` first, and then makes all the changes of the setup.
    fn shell_after_reading(&self, file: &[u8], snapshot: &Snapshot) -> TaskShell {
        let mut restore = restoring(Some(file));
        // Bash expands the name as if it stood in double quotes.
        let name = [b"\"", file.replace("\"", "\\\"").as_slice(), b"\""].concat();
        restore.push_str(
            [
                b"if [[ -e ",
                &name[..],
                b" ]]; then . ",
                &name[..],
                b"; fi\n",
            ]
            .concat(),
        );
        restore.push_str(snapshot.script_from(&self.snapshot, Exports::InScript));
        TaskShell {
            restore: Some(restore),
            ..TaskShell::new(self.environment.clone())
        }
    }
}
