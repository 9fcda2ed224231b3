//! In srun and sbatch: becomes `hqt`, once Slurm has checked its own options.
//!
//! Without a command srun gives up, and sbatch waits for a script, before the hook that follows the
//! options is reached. So a command line that may be ours is started again with a stand-in for it.
//! Then getopt shows where the options end, and one of three things follows: `hqt` takes over, the
//! line is refused, or it was not ours after all and is started once more just as it was typed.

use std::ffi::OsString;
use std::os::fd::IntoRawFd;
use std::path::Path;

use nix::sys::memfd::{MFdFlags, memfd_create};
use slurm_spank::SpankHandle;

use crate::invocation::{self, Client, Invocation, Restart};
use crate::options::{self, SortedOptions};
use crate::refusal::Refusal;
use crate::site::Site;
use crate::{Outcome, hqt_command, logging, sbatch_lines, sys};

fn stand_in_path(descriptor: i32) -> OsString {
    format!("/proc/{}/fd/{descriptor}", std::process::id()).into()
}

/// Runs in every srun, sbatch and salloc, and returns at once for a line without our options.
pub fn before_options() -> Outcome {
    if Restart::of_this_process().is_some() {
        return Ok(());
    }
    if !options::any_looks_like_ours(&invocation::command_line()?) {
        return Ok(());
    }
    let mut invocation = Invocation::of_this_process()?;
    let syntax = invocation.client.syntax();
    if !options::may_be_among(invocation.arguments(), syntax) {
        return Ok(());
    }
    logging::start(&invocation);
    if !needs_stand_in(&invocation) {
        return Ok(());
    }
    let descriptor = create_stand_in(&invocation)?;
    // sbatch would try to read the first word of a COMMAND as the script.
    let place = if invocation.client == Client::Sbatch {
        1 + options::end_of(invocation.arguments(), syntax)
    } else {
        invocation.words.len()
    };
    invocation.words.insert(place, stand_in_path(descriptor));
    tracing::debug!(place, "starting again with a stand-in for the command");
    Err(invocation.restart(Restart::WithStandIn(descriptor)).into())
}

fn needs_stand_in(invocation: &Invocation) -> bool {
    // An option that lacks its value would take the stand-in for it.
    let ours = options::sort(&invocation.words).ours;
    let lacks_value = ours
        .last()
        .is_some_and(|last| last.value.is_none() && options::takes_value(last.name));
    match invocation.client {
        Client::Other => false,
        // With --wrap, sbatch has a script already, and gets as far as our refusal by itself.
        Client::Sbatch if invocation.has_word_starting("--wrap") => false,
        Client::Srun | Client::Sbatch => !lacks_value,
    }
}

/// Returns the descriptor of a file in memory, which stays open across the restart.
fn create_stand_in(invocation: &Invocation) -> nix::Result<i32> {
    // For sbatch the stand-in must be a script, and for `srun --bcast` a program. `srun
    // --multi-prog` reads it as a list of programs before we get to refuse that option.
    let contents = if invocation.has_word_starting("--multi") {
        b"0 /bin/false\n* /bin/false\n".to_vec()
    } else {
        [b"#!/bin/sh\n", &directives(invocation)[..], b"exit 2\n"].concat()
    };
    let stand_in = memfd_create(c"hq-tasks", MFdFlags::empty())?;
    nix::unistd::write(&stand_in, &contents)?;
    Ok(stand_in.into_raw_fd())
}

/// The task file's `#SBATCH` lines. A site's cli_filter may insist on an option that is there.
fn directives(invocation: &Invocation) -> Vec<u8> {
    let options = options::sort(invocation.arguments());
    let file = options.last("tasks").and_then(|given| given.value.as_ref());
    match file {
        Some(file) if invocation.client == Client::Sbatch => sbatch_lines::of(Path::new(file)),
        _ => Vec::new(),
    }
}

/// Runs once Slurm has accepted the options. It returns only for a line without ours.
pub fn after_options(spank: &SpankHandle) -> Outcome {
    let stand_in = match Restart::of_this_process() {
        Some(Restart::WithStandIn(descriptor)) => Some(descriptor),
        Some(Restart::AsTyped) | None => None,
    };
    let has_our_options = options::any_is_set(spank);
    if stand_in.is_none() && !has_our_options {
        return Ok(());
    }
    let mut invocation = Invocation::of_this_process()?;
    logging::start(&invocation);
    if let Some(descriptor) = stand_in {
        nix::unistd::close(descriptor)?;
        let path = stand_in_path(descriptor);
        invocation.words.retain(|word| *word != path);
    }

    let arguments = invocation.arguments();
    let option_count = sys::first_operand().saturating_sub(1).min(arguments.len());
    let (option_words, command) = arguments.split_at(option_count);
    let is_heterogeneous = command.first().is_some_and(|word| word == ":");
    if is_heterogeneous
        && (has_our_options || options::may_be_among(command, invocation.client.syntax()))
    {
        Refusal::Heterogeneous.exit();
    }
    if !has_our_options {
        tracing::debug!("no option is ours after all; starting again as typed");
        return Err(invocation.restart(Restart::AsTyped).into());
    }

    let options = options::sort(option_words);
    // A value may be a secret. `hqt` shows those that are not.
    tracing::debug!(
        ours = ?options.ours.iter().map(|given| given.name).collect::<Vec<_>>(),
        words_for_slurm = options.slurms.len(),
        words_of_command = command.len(),
        "Slurm has accepted the options"
    );
    if let Err(refusal) = check_origin(invocation.client, &options, command) {
        refusal.exit();
    }
    become_hqt(&invocation, &options, command, &Site::of(spank)?).exit()
}

/// Slurm has seen our options. They must have been typed after srun, or after sbatch without a
/// script.
fn check_origin(
    client: Client,
    typed: &SortedOptions,
    command: &[OsString],
) -> Result<(), Refusal> {
    match client {
        Client::Other => Err(Refusal::WithSalloc),
        Client::Sbatch
            if typed.ours.is_empty()
                || (is_batch_script(command) && !typed.has("pack") && !names_a_script(typed)) =>
        {
            Err(Refusal::WithBatchScript)
        }
        Client::Srun if typed.ours.is_empty() => Err(Refusal::Inherited),
        Client::Srun | Client::Sbatch => Ok(()),
    }
}

/// What follows the options are then that script's arguments.
fn names_a_script(typed: &SortedOptions) -> bool {
    let file = typed.last("tasks").and_then(|given| given.value.as_ref());
    file.is_some_and(|file| !sbatch_lines::of(Path::new(file)).is_empty())
}

/// A script after sbatch's options is a COMMAND for the inputs only if it is told where they go.
fn is_batch_script(operands: &[OsString]) -> bool {
    let has_placeholder = |word: &OsString| {
        let word = word.to_string_lossy();
        word.contains("HQ_ENTRY")
            || word
                .split_once('{')
                .is_some_and(|(_, rest)| rest.contains('}'))
    };
    let starts_with_file = operands
        .first()
        .is_some_and(|first| Path::new(first).is_file());
    starts_with_file && !operands.iter().any(has_placeholder)
}

/// Returns only with the reason why `hqt` cannot take over.
fn become_hqt(
    invocation: &Invocation,
    options: &SortedOptions,
    command: &[OsString],
    site: &Site,
) -> Refusal {
    let command_line = match hqt_command::command_line(invocation, options, command, site) {
        Ok(command_line) => command_line,
        Err(refusal) => return refusal,
    };
    tracing::debug!(program = site.program(), settings = ?site.settings, "handing over");
    Refusal::CannotRun {
        program: site.program().to_owned(),
        cause: invocation.replace_with(&command_line),
    }
}
