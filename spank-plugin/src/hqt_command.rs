//! Turns the command line of an srun or sbatch into that of the `hqt` that takes over.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use crate::invocation::{Client, Invocation};
use crate::options::SortedOptions;
use crate::refusal::Refusal;
use crate::site::Site;

/// `command` is what follows the options: the COMMAND for each line of the task file, if any.
pub fn command_line(
    invocation: &Invocation,
    options: &SortedOptions,
    command: &[OsString],
    site: &Site,
) -> Result<Vec<OsString>, Refusal> {
    let mut words = vec![OsString::from(site.program())];
    let verb = subcommand(invocation.client, options, command)?;
    words.extend(verb.iter().map(OsString::from));

    if let Some(file) = options.last("join").or_else(|| options.last("tasks")) {
        words.push(as_operand(file.value.as_deref().unwrap_or_default()));
    }
    for option in &options.ours {
        if ["tasks", "join", "settings"].contains(&option.name) {
            continue;
        }
        words.push(match &option.value {
            Some(value) => with_value(option.name, value),
            None => format!("--{}", option.name).into(),
        });
    }
    for word in &options.slurms {
        words.push(with_value("slurm-word", word));
    }
    for word in &invocation.words {
        words.push(with_value("typed", word));
    }
    for setting in &site.settings {
        words.push(with_value("site", setting.as_ref()));
    }
    if !command.is_empty() {
        words.push("--".into());
        words.extend_from_slice(command);
    }
    Ok(words)
}

fn subcommand(
    client: Client,
    options: &SortedOptions,
    command: &[OsString],
) -> Result<&'static [&'static str], Refusal> {
    if options.has("settings") {
        return Ok(&["settings"]);
    }
    if options.has("join") {
        let for_the_join = options.ours.iter().filter(|given| given.name != "verbose");
        if for_the_join.count() > 1 || !command.is_empty() {
            return Err(Refusal::JoinWithMore);
        }
        return match client {
            Client::Srun => Ok(&["join"]),
            _ => Ok(&["join", "--batch"]),
        };
    }
    let is_sweep = !command.is_empty() && ["for", "glob", "table"].iter().any(|it| options.has(it));
    if !options.has("tasks") && !options.has("open") && !options.has("pack") && !is_sweep {
        return Err(Refusal::NoTasks);
    }
    match client {
        Client::Srun if options.has("chain") => Err(Refusal::ChainWithSrun),
        Client::Srun => Ok(&["run"]),
        _ => Ok(&["submit"]),
    }
}

/// A file's name, in a form that is not taken for an option.
fn as_operand(name: &OsStr) -> OsString {
    let mut operand = OsString::new();
    if name.as_bytes().starts_with(b"-") && name != "-" {
        operand.push("./");
    }
    operand.push(name);
    operand
}

fn with_value(name: &str, value: &OsStr) -> OsString {
    let mut word = OsString::from(format!("--{name}="));
    word.push(value);
    word
}
