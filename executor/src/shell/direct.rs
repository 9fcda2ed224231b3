//! Works out what bash would do with a line, where that is no more than to start one program.
//!
//! Wherever there is doubt, the answer is `None`, and bash runs the line. So it does if the start
//! then fails, which leaves the status and the message to bash too.

use bstr::{BString, ByteSlice, ByteVec};
use hqt_core::shell::{
    self, Joint, Operator, Part, Redirection, SimpleCommand, Word, is_bashs_own,
};

use super::environment::Overrides;
use super::task_shell::TaskShell;

/// Bash drops the prompts unless it is interactive.
const PROMPTS: [&str; 2] = ["PS1", "PS2"];
/// Bash changes these on its way to the program.
const CHANGED_BY_BASH: [&str; 5] = ["_", "OLDPWD", "PS1", "PS2", "SHLVL"];

/// A program to start without a shell.
pub struct DirectStart {
    pub arguments: Vec<BString>,
    pub overrides: Overrides,
    /// Absolute.
    pub directory: BString,
    pub redirects: Vec<Redirect>,
}

#[derive(Debug, PartialEq)]
pub enum Redirect {
    Read(BString, i32),
    Write(BString, i32),
    Append(BString, i32),
    /// The second descriptor becomes a copy of the first.
    Duplicate(i32, i32),
}

/// Expands words as a task's shell would.
struct Expander<'a> {
    shell: &'a TaskShell,
    overrides: Overrides,
}

/// `overrides` are the task's own, and `directory` is where it starts.
pub fn plan(
    line: &[u8],
    shell: &TaskShell,
    overrides: &Overrides,
    directory: &[u8],
) -> Option<DirectStart> {
    let commands = shell::read(line)?;
    let mut expander = Expander {
        shell,
        overrides: overrides.clone(),
    };
    let (command, directory) = match commands.as_slice() {
        [command] => (command, directory.into()),
        [cd, command] if cd.joint == Some(Joint::And) => (command, expander.enter(cd, directory)?),
        _ => return None,
    };
    if command.joint.is_some() {
        return None;
    }

    let mut arguments = Vec::with_capacity(command.words.len());
    for word in &command.words {
        expander.push_fields(word, &mut arguments)?;
    }
    let program = arguments.first()?;
    if program.is_empty() || program.starts_with(b"%") || shell.has_command(program) {
        return None;
    }
    let mut redirects = Vec::new();
    for redirection in &command.redirections {
        expander.push_redirects(redirection, command, &mut redirects)?;
    }
    for assignment in &command.assignments {
        expander.assign(assignment.name, &assignment.value)?;
    }
    expander.count_shell(!redirects.is_empty())?;
    Some(DirectStart {
        arguments,
        overrides: expander.overrides,
        directory,
        redirects,
    })
}

impl Expander<'_> {
    fn value_of(&self, name: &[u8]) -> Option<&[u8]> {
        let is_changed = CHANGED_BY_BASH.iter().any(|it| it.as_bytes() == name);
        if is_changed || is_bashs_own(name) || self.shell.is_unusual(name) {
            return None;
        }
        let value = self
            .overrides
            .get(name)
            .or_else(|| self.shell.value_of(name))?;
        // Bash uses these two to mark up its own strings.
        value.find_byteset("\x01\x7f").is_none().then_some(value)
    }

    /// The arguments that `word` becomes.
    fn push_fields(&self, word: &Word<'_>, fields: &mut Vec<BString>) -> Option<()> {
        let mut open: Option<BString> = None;
        for part in word.parts() {
            match part {
                Part::Text(text) => open.get_or_insert_default().push_str(text),
                Part::QuotedVariable(name) => {
                    open.get_or_insert_default().push_str(self.value_of(name)?)
                }
                Part::Variable(name) => {
                    for &byte in self.value_of(name)? {
                        match byte {
                            b'*' | b'?' | b'[' | b'\\' | b'(' => return None,
                            b' ' | b'\t' | b'\n' => fields.extend(open.take()),
                            _ => open.get_or_insert_default().push(byte),
                        }
                    }
                }
                Part::ForBash => return None,
            }
        }
        fields.extend(open);
        Some(())
    }

    fn one_field(&self, word: &Word<'_>) -> Option<BString> {
        let mut fields = Vec::with_capacity(1);
        self.push_fields(word, &mut fields)?;
        let [field] = fields.try_into().ok()?;
        (!field.is_empty()).then_some(field)
    }

    /// Does what `cd DIR` would in `directory`, and returns the new one.
    fn enter(&mut self, cd: &SimpleCommand<'_>, directory: &[u8]) -> Option<BString> {
        let [program, target] = cd.words.as_slice() else {
            return None;
        };
        let is_plain =
            program.source == b"cd" && cd.assignments.is_empty() && cd.redirections.is_empty();
        let has_search_path =
            self.overrides.get(b"CDPATH").is_some() || self.shell.has_variable(b"CDPATH");
        let target = self.one_field(target)?;
        if !is_plain
            || has_search_path
            || self.shell.has_function(b"cd")
            || target.starts_with(b"-")
        {
            return None;
        }

        // What `..` means depends on the links on the way, and two slashes at the start are kept.
        let is_normal =
            |path: &[u8]| !path.starts_with(b"//") && path.split_str("/").all(|name| name != b"..");
        if !is_normal(&target) || !is_normal(directory) || self.value_of(b"PWD")? != directory {
            return None;
        }
        let from = if target.starts_with(b"/") {
            b""
        } else {
            directory
        };
        let mut entered = BString::default();
        for name in from.split_str("/").chain(target.split_str("/")) {
            if !name.is_empty() && name != b"." {
                entered.push(b'/');
                entered.push_str(name);
            }
        }
        if entered.is_empty() {
            entered.push(b'/');
        }
        self.overrides.set("OLDPWD", directory);
        self.overrides.set("PWD", &entered);
        Some(entered)
    }

    fn push_redirects(
        &self,
        redirection: &Redirection<'_>,
        command: &SimpleCommand<'_>,
        redirects: &mut Vec<Redirect>,
    ) -> Option<()> {
        let Redirection {
            descriptor,
            operator,
            target,
        } = redirection;
        let usual = if *operator == Operator::Read { 0 } else { 1 };
        let descriptor = i32::from(descriptor.unwrap_or(usual));
        // Versions of bash differ on whether it sees the command's own assignments.
        let mut assigned = command.assignments.iter();
        if descriptor > 2 || assigned.any(|it| target.source.contains_str(it.name)) {
            return None;
        }
        let target = self.one_field(target)?;
        // Bash has its own meanings for /dev/stdout, /dev/tcp and the like.
        if target.starts_with(b"/dev/")
            && target != "/dev/null"
            && !target.starts_with(b"/dev/shm/")
        {
            return None;
        }
        redirects.push(match (operator, target.as_slice()) {
            (Operator::Read, _) => Redirect::Read(target, descriptor),
            (Operator::Write | Operator::WriteBoth, _) => Redirect::Write(target, descriptor),
            (Operator::Append | Operator::AppendBoth, _) => Redirect::Append(target, descriptor),
            (Operator::Duplicate, &[digit @ b'0'..=b'2']) => {
                Redirect::Duplicate((digit - b'0').into(), descriptor)
            }
            (Operator::Duplicate, _) => return None,
        });
        if matches!(operator, Operator::WriteBoth | Operator::AppendBoth) {
            redirects.push(Redirect::Duplicate(1, 2));
        }
        Some(())
    }

    fn assign(&mut self, name: &[u8], word: &Word<'_>) -> Option<()> {
        let mut value = BString::default();
        for part in word.parts() {
            match part {
                Part::Text(text) => value.push_str(text),
                Part::Variable(name) | Part::QuotedVariable(name) => {
                    value.push_str(self.value_of(name)?)
                }
                Part::ForBash => return None,
            }
        }
        // Bash warns of a locale that it cannot find, and refuses to change who the user is.
        let is_locale = name.starts_with(b"LC_") || name == b"LANG";
        let mut special = CHANGED_BY_BASH.iter().chain(&["UID", "EUID", "GROUPS"]);
        if is_bashs_own(name)
            || special.any(|it| it.as_bytes() == name)
            || self.shell.is_unusual(name)
            || (is_locale && value != "C")
        {
            return None;
        }
        self.overrides.set(name, value);
        Some(())
    }

    /// Bash becomes the program, unless there are redirections. Then it stays, and counts in `$SHLVL`.
    fn count_shell(&mut self, stays: bool) -> Option<()> {
        let mut own = CHANGED_BY_BASH.iter().filter(|&&name| name != "OLDPWD");
        if own.any(|name| self.overrides.get(name.as_bytes()).is_some()) {
            return None;
        }
        let level: u8 = match self.shell.environment.get(b"SHLVL") {
            Some(level) => level.to_str().ok()?.parse().ok()?,
            None => 0,
        };
        let level = u16::from(level) + u16::from(stays);
        self.overrides.set("SHLVL", level.to_string());
        self.overrides.hidden = &PROMPTS;
        Some(())
    }
}

impl DirectStart {
    /// Whether the program, or its bash, would be left with the task's own `descriptor`, 1 or 2.
    pub fn uses(&self, descriptor: i32) -> bool {
        let mut holders = [0, 1, 2].map(|number| number == descriptor);
        for redirect in &self.redirects {
            match *redirect {
                Redirect::Duplicate(source, target) => {
                    holders[target as usize] = holders[source as usize]
                }
                Redirect::Read(_, target)
                | Redirect::Write(_, target)
                | Redirect::Append(_, target) => {
                    holders[target as usize] = false;
                }
            }
        }
        holders.contains(&true)
    }
}

/// The last command of `line`, as bash writes it when it reports the command's death.
pub fn as_bash_reports(line: &[u8]) -> BString {
    let command = shell::read(line)
        .and_then(|mut it| it.pop())
        .unwrap_or_default();
    let mut words: Vec<Vec<u8>> = Vec::new();
    for assignment in &command.assignments {
        words.push([assignment.name, b"=", assignment.value.source].concat());
    }
    words.extend(command.words.iter().map(|word| word.source.to_vec()));
    for Redirection {
        descriptor,
        operator,
        target,
    } in &command.redirections
    {
        let symbol = operator.symbol();
        let start = match (operator, descriptor) {
            (Operator::Duplicate, _) => format!("{}{symbol}", descriptor.unwrap_or(1)),
            (_, None)
            | (Operator::Read, Some(0))
            | (Operator::Write | Operator::Append, Some(1)) => format!("{symbol} "),
            (_, Some(number)) => format!("{number}{symbol} "),
        };
        words.push([start.as_bytes(), target.source].concat());
    }
    words.join(&b' ').into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shell::environment::{Environment, NodeFacts};

    fn plan_in(environment: &[&str], line: &str) -> Option<DirectStart> {
        let environment = Environment::new(environment, &NodeFacts::default());
        let overrides = environment.overrides(b"/work", &[]);
        plan(
            line.as_bytes(),
            &TaskShell::new(environment),
            &overrides,
            b"/work",
        )
    }

    #[test]
    fn everyday_lines_go_without_bash() {
        let start = plan_in(
            &["i=7", "flags= -a  -b"],
            r#"cd run_$i && N=$i ./sim "$i" x$flags >"out.$i" 2>&1"#,
        )
        .unwrap();
        assert_eq!(start.arguments, ["./sim", "7", "x", "-a", "-b"]);
        assert_eq!(start.directory, "/work/run_7");
        assert_eq!(start.overrides.get(b"N").unwrap(), b"7");
        assert_eq!(
            start.redirects,
            [
                Redirect::Write("out.7".into(), 1),
                Redirect::Duplicate(1, 2)
            ]
        );
        assert!(!start.uses(1) && !start.uses(2));
        assert!(plan_in(&[], "sim 2>&1 >out").unwrap().uses(1));
    }

    #[test]
    fn all_else_is_left_to_bash() {
        let environment = ["glob=*.c", "two=a b", "BASH_FUNC_module%%=() { :; }"];
        for line in [
            "echo a",
            "time ls",
            "ls *",
            "ls ~",
            "ls $unset",
            "ls $glob",
            "ls >$two",
            "ls a;b",
            "ls | wc",
            "%1",
            "",
            "A=1",
            "ls $RANDOM",
            "IFS=, ls",
            "module list",
            "cd .. && ls",
            "ls 3>a",
            "ls >/dev/stderr",
        ] {
            assert!(plan_in(&environment, line).is_none(), "{line}");
        }
    }
}
