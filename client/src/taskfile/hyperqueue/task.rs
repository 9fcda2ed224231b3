//! Turns one task of a HyperQueue job file into a command and its options.

use bstr::{BString, ByteVec};
use hqt_core::paths::path_bytes;
use hqt_core::shell::quoted;
use hqt_core::task::{Affinity, Command, Stream};
use toml::Value;

use super::file::{Output, Request, Task};
use crate::taskfile::options::{Cpus, TaskOptions};
use crate::taskfile::patterns::OrPattern;
use crate::taskfile::values;

/// A job file is one job.
pub const JOB_ID: &str = "1";
const UNSET_VARIABLES: [&str; 4] = [
    "HQ_RESOURCE_VALUES_",
    "HQ_RESOURCE_REQUEST_",
    "HQ_ERROR_FILENAME",
    "HQ_NODE_FILE",
];
const FIRST_REQUEST: &str = "of a task's alternative requests, the first is always taken";
const CRASH_LIMIT: &str =
    "`crash_limit` is always 3 here: a task fails once that many nodes were lost under it";
const SCATTER: &str = "`scatter` is not followed: a task gets CPUs that belong together";

/// The error names the key.
pub fn convert(
    task: &Task,
    notes: &mut Vec<&'static str>,
) -> Result<(Command, TaskOptions), String> {
    let mut options = TaskOptions {
        scratch: task.task_dir,
        priority: task.priority,
        ..TaskOptions::default()
    };
    let named = |key: &'static str| move |error| format!("`{key}`: {error}");
    if let Some(limit) = &task.time_limit {
        options.time_limit = Some(OrPattern::Value(
            values::positive_time(limit).map_err(named("time_limit"))?,
        ));
    }
    for (name, value) in &task.env {
        options.variables.push((
            values::variable_name(name).map_err(named("env"))?,
            value.as_str().into(),
        ));
    }
    match &task.crash_limit {
        Some(Value::String(limit)) if limit == "never-restart" => {
            return Err("`crash_limit`: never-restart cannot be honoured, since a task whose node is lost runs again".to_owned());
        }
        Some(_) => notes.push(CRASH_LIMIT),
        None => {}
    }
    if let Some(request) = task.request.first() {
        apply_request(request, &mut options, notes)?;
    }
    if task.request.len() > 1 {
        options
            .variables
            .push(("HQ_RESOURCE_VARIANT".to_owned(), "0".into()));
        notes.push(FIRST_REQUEST);
    }

    let cwd = task
        .cwd
        .as_ref()
        .map(|cwd| as_pattern(cwd, "."))
        .transpose()?;
    if cwd.as_ref().is_some_and(|it| it.contains(INSTANCE)) {
        return Err("`cwd`: %{INSTANCE_ID} cannot be honoured in a folder".to_owned());
    }
    let command = command_of(task, &mut options, cwd.as_deref().unwrap_or("."))?;
    let has_nul = |word: &String| word.contains('\0');
    if task.command.is_empty()
        || task
            .command
            .iter()
            .chain(task.env.values())
            .chain(&task.stdin)
            .any(has_nul)
    {
        return Err("`command` must name a program, and no value can hold a NUL".to_owned());
    }
    let reads = |name: &&str| task.command.iter().any(|word| word.contains(name));
    if let Some(name) = UNSET_VARIABLES.into_iter().find(reads) {
        return Err(format!(
            "`command`: {name} is not set here. $HQ_CPUS and $CUDA_VISIBLE_DEVICES say what a task has"
        ));
    }
    Ok((command, options))
}

fn apply_request(
    request: &Request,
    options: &mut TaskOptions,
    notes: &mut Vec<&'static str>,
) -> Result<(), String> {
    if request.n_nodes > 0 {
        return Err(
            "`n_nodes` cannot be honoured: there is no $HQ_NODE_FILE here. In a task file, write --nodes and --cpus=all, and start the ranks with srun"
                .to_owned(),
        );
    }
    if let Some(time) = &request.time_request {
        options.time_request =
            Some(values::time(time).map_err(|error| format!("`time_request`: {error}"))?);
    }
    for (name, value) in &request.resources {
        let text = value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned);
        let (amount, policy) = text.split_once(' ').unwrap_or((&text, ""));
        let named = |error| format!("the resource `{name}`: {error}");
        match name.as_str() {
            "cpus" if amount == "all" => options.cpus = Some(Cpus::All),
            "cpus" => {
                options.cpus = Some(Cpus::Count(OrPattern::Value(
                    values::number(amount).map_err(named)?,
                )))
            }
            "gpus" | "gpus/nvidia" | "gpus/amd" => {
                options.gpus = Some(values::gpus(amount).map_err(named)?)
            }
            "mem" => {
                options.memory = Some(OrPattern::Value(vec![
                    values::memory(amount).map_err(named)?,
                ]))
            }
            _ => options
                .pools
                .push((name.clone(), values::number(amount).map_err(named)?)),
        }
        match policy.trim() {
            "compact!" | "tight!" => options.affinity = Some(Affinity::Strict),
            "scatter" => notes.push(SCATTER),
            "" | "compact" | "tight" => {}
            other => {
                return Err(format!(
                    "the resource `{name}`: there is no policy `{other}`"
                ));
            }
        }
    }
    Ok(())
}

const TASK: &str = "{HQ_TASK_ID}";
const INSTANCE: &str = "{HQ_INSTANCE_ID}";

/// A path with HyperQueue's placeholders filled in, or turned into ours.
fn as_pattern(path: &str, cwd: &str) -> Result<String, String> {
    let mut pieces = path.split("%{");
    let mut pattern = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) = piece.split_once('}').unwrap_or((piece, ""));
        pattern += match name {
            "JOB_ID" => JOB_ID,
            "TASK_ID" => TASK,
            "INSTANCE_ID" => INSTANCE,
            "SUBMIT_DIR" => ".",
            "CWD" => cwd,
            _ => return Err(format!("the placeholder %{{{name}}} cannot be honoured")),
        };
        pattern += rest;
    }
    Ok(pattern)
}

/// A pattern as one word of bash.
fn as_word(pattern: &str) -> String {
    let path = std::path::Path::new(".").join(pattern);
    let word = BString::from(quoted(&path_bytes(&path))).to_string();
    word.replace(TASK, r#"'"$HQ_TASK_ID"'"#)
        .replace(INSTANCE, r#"'"$HQ_INSTANCE_ID"'"#)
}

/// The task's words, inside a bash line if it needs what the options cannot do.
fn command_of(task: &Task, options: &mut TaskOptions, cwd: &str) -> Result<Command, String> {
    let mut before = BString::default();
    let mut redirections = BString::default();
    let mut after = BString::default();
    if task.cwd.is_some() {
        // HyperQueue makes a folder that is missing.
        before.push_str(format!("mkdir -p {} && ", as_word(cwd)));
    }
    for (stream, output) in Stream::BOTH.into_iter().zip([&task.stdout, &task.stderr]) {
        let (path, is_removed) = match output {
            None => continue,
            Some(Output::Path(path)) if path == "none" => ("/dev/null", false),
            Some(Output::Path(path)) => (path.as_str(), false),
            Some(Output::Full { path, on_close }) => {
                (path.as_str(), on_close.to_lowercase().starts_with("rm"))
            }
        };
        let pattern = as_pattern(path, cwd)?;
        if is_removed || pattern.contains(INSTANCE) {
            let file = as_word(&pattern);
            before.push_str(format!("mkdir -p \"$(dirname {file})\" && "));
            redirections.push_str(format!(" {}>{file}", stream as u8 + 1));
            if is_removed {
                after.push_str(format!(" && rm -f {file}"));
            }
        } else if stream == Stream::Stdout {
            options.stdout = Some(pattern.into());
        } else {
            options.stderr = Some(pattern.into());
        }
    }
    if let Some(input) = &task.stdin {
        before.push_str([b"printf %s ", quoted(input.as_bytes()).as_slice(), b" | "].concat());
    }

    let words = task.command.iter().map(|word| BString::from(word.as_str()));
    if before.is_empty() {
        return Ok(Command::Words(words.collect()));
    }
    let mut program = bstr::join(" ", words.map(|word| quoted(&word)));
    if task.cwd.is_some() {
        program = [
            format!("(cd {} && exec ", as_word(cwd)).as_bytes(),
            &program,
            b")",
        ]
        .concat();
    }
    Ok(Command::Shell(
        bstr::concat([&before[..], &program, &redirections, &after]).into(),
    ))
}
