//! The scripts that bash is given: for a task, and for a node's setup.

use bstr::{BString, ByteVec};
use hqt_core::task::{Command, Profile, SetupLine, Task};

/// A task's shell writes a byte here when its setup has succeeded. A node's setup reads its script
/// from here.
pub const SETUP_DESCRIPTOR: i32 = 17;
/// The script that gives a new shell the state of the node's setup.
pub const RESTORE_DESCRIPTOR: i32 = 18;
/// A node's setup writes here the index of each line that it begins, and then its snapshot.
pub const SNAPSHOT_DESCRIPTOR: i32 = 19;

/// Writes what `Snapshot::parse` reads. It comes last, so it may disturb the shell.
const TAKE_SNAPSHOT: &str = r#"
{ set +o; shopt -p; umask -p; set +aeuvx -f; } >&19 2>/dev/null
exec >&19 2>/dev/null
for __hqt in c d e f i l m n q r s t u v x; do
    printf 'ulimit -S -%s ' $__hqt; ulimit -S -$__hqt
    printf 'ulimit -H -%s ' $__hqt; ulimit -H -$__hqt
done
printf '\0%s\0' "$PWD"
alias -p
for ((__hqt = ${#DIRSTACK[@]} - 1; __hqt > 0; __hqt--)); do
    printf 'pushd -n -- %q >/dev/null\n' "${DIRSTACK[__hqt]}"
done
printf '\0'
__hqt_variable() {
    declare -p "$1" >/dev/null || return
    printf 'variable\0%s\0' "$1"; declare -p "$1"; printf '\0%s\0' "${!1}"
}
__hqt_variable IFS
IFS=$'\n'
for __hqt in $(declare -p); do
    [[ $__hqt == 'declare -'* ]] || continue
    __hqt=${__hqt:0:300}; __hqt=${__hqt#* * }; __hqt=${__hqt%%=*}
    [[ $__hqt == IFS ]] || __hqt_variable "$__hqt"
done
for __hqt in $(declare -F); do
    printf 'function\0%s\0' "${__hqt##* }"; declare -f "${__hqt##* }"; printf '\0'
done
printf 'environment\0'
exec /usr/bin/env -0
"#;

/// The path by which a child reads one of the descriptors above.
pub fn path_of(descriptor: i32) -> String {
    format!("/proc/self/fd/{descriptor}")
}

/// Some builds of bash read ~/.bashrc whenever they find themselves below sshd.
pub fn bash_arguments(script: BString) -> Vec<BString> {
    let options = ["bash", "--norc", "-c", "--"].map(BString::from);
    options.into_iter().chain([script]).collect()
}

/// The line stands bare, since `set -e` has no effect to the left of `||`.
fn push_checked(script: &mut BString, line: &SetupLine) {
    let check = if line.is_guarded {
        ":"
    } else {
        "case $? in 0) ;; *) exit ;; esac"
    };
    script.push_str([&line.text, b"\n".as_slice(), check.as_bytes(), b"\n"].concat());
}

/// Has `line` exit with `status` if any of its commands does. Otherwise `prog | tee log` and
/// `prog; echo done` would pass for finished.
fn watching_for(status: i32, line: &[u8]) -> BString {
    let note =
        format!(r#"case " ${{PIPESTATUS[*]-}} " in *" {status} "*) __hqt_saved={status} ;; esac"#);
    let start = format!("trap '{{ {note}; }} 2>/dev/null' DEBUG; ");
    let end = "\n\n{ set -- $?; set +x; } 2>/dev/null; exit \"${__hqt_saved:-$1}\"";
    [start.as_bytes(), line, end.as_bytes()].concat().into()
}

/// Runs `lines` for as long as they succeed, and then takes a snapshot.
pub fn for_node(lines: &[SetupLine]) -> BString {
    let mut script = BString::default();
    for (index, line) in lines.iter().enumerate() {
        script.push_str(format!("printf '{index} ' >&{SNAPSHOT_DESCRIPTOR}\n"));
        push_checked(&mut script, line);
    }
    script.push_str(format!("printf '\\0' >&{SNAPSHOT_DESCRIPTOR}"));
    script.push_str(TAKE_SNAPSHOT);
    script
}

/// Whether something runs in the task's own shell before its command.
pub fn has_setup(task: &Task, profile: &Profile) -> bool {
    !task.own_steps.is_empty() || !profile.setup.is_empty()
}

/// The arguments with which bash runs the task's setup and then, if that succeeds, its command.
/// `first` is a line to go before all that.
pub fn for_task(first: &str, task: &Task, profile: &Profile) -> Vec<BString> {
    let mut script = BString::from(first);
    for step in &task.own_steps {
        push_checked(&mut script, step);
    }
    for line in &profile.setup {
        script.push_str([b"{ ", line.as_slice(), b"\n} || exit\n"].concat());
    }
    if has_setup(task, profile) {
        let descriptor = SETUP_DESCRIPTOR;
        script.pop();
        script.push_str(format!(
            "; {{ printf . >&{descriptor}; }} 2>/dev/null; exec {descriptor}>&-\n"
        ));
    }

    match &task.command {
        Command::Shell(line) => {
            match profile.again_on_exit {
                Some(status) => script.push_str(watching_for(status, line)),
                None => script.push_str(line),
            }
            bash_arguments(script)
        }
        Command::Words(words) => {
            // A program wins over a function of the same name.
            script.push_str(r#"if declare -F -- "$1" >/dev/null && ! type -P -- "$1" >/dev/null; then "$@"; else exec -- "$@"; fi"#);
            [bash_arguments(script), vec!["bash".into()], words.clone()].concat()
        }
    }
}
