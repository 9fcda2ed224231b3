//! In srun and sbatch: becomes `hqt`, once Slurm has checked its own options.
//!
//! Without a command srun gives up, and sbatch waits for a script, before the hook that follows the
//! options is reached. So a command line that may be ours is started again with a stand-in for it.
//! Then getopt shows where the options end, and one of three things follows: `hqt` takes over, the
//! line is refused, or it was not ours after all and is started once more just as it was typed.

use std::ffi::{CString, OsStr, OsString};
use std::io::{self, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{execve, execvpe};
use slurm_spank::SpankHandle;

use crate::options::{self, Sorted};
use crate::site::Site;
use crate::{Outcome, sys};

/// Marks a restart, as `PID:STAND-IN'S DESCRIPTOR` or `PID:typed`. The number keeps it from meaning
/// anything to a process that inherits it.
const GUARD: &str = "_HQT_HANDOVER";
const AS_TYPED: &str = "typed";
const REFUSED: i32 = 2;

#[derive(Clone, Copy, PartialEq)]
enum Client {
    Srun,
    Sbatch,
    Other,
}

/// This process as it was started, before Slurm changed its environment.
struct Invocation {
    client: Client,
    words: Vec<OsString>,
    environment: Vec<OsString>,
}

fn read_list(name: &str) -> io::Result<Vec<OsString>> {
    let bytes = std::fs::read(format!("/proc/self/{name}"))?;
    Ok(bytes
        .split_inclusive(|&byte| byte == 0)
        .map(|word| OsString::from_vec(word.strip_suffix(b"\0").unwrap_or(word).to_vec()))
        .collect())
}

fn c_strings(words: &[OsString]) -> Vec<CString> {
    words
        .iter()
        .filter_map(|word| CString::new(word.as_bytes()).ok())
        .collect()
}

/// What the guard says, if it is this process's.
fn guard() -> Option<String> {
    Some(
        std::env::var(GUARD)
            .ok()?
            .strip_prefix(&format!("{}:", std::process::id()))?
            .to_owned(),
    )
}

fn stand_in_path(descriptor: i32) -> OsString {
    format!("/proc/{}/fd/{descriptor}", std::process::id()).into()
}

/// An optional plugin cannot stop a job by returning an error.
fn refuse(message: &str) -> ! {
    let _ = writeln!(io::stderr(), "hqt: {message}");
    std::process::exit(REFUSED)
}

impl Invocation {
    fn of_this_process() -> io::Result<Self> {
        let program = std::fs::read_link("/proc/self/exe")?;
        let name = program.file_name().unwrap_or_default().as_bytes();
        let client = [
            (b"srun".as_slice(), Client::Srun),
            (b"sbatch", Client::Sbatch),
        ]
        .into_iter()
        .find(|(start, _)| name.starts_with(start));
        let mut environment = read_list("environ")?;
        environment.retain(|entry| !entry.as_bytes().starts_with(format!("{GUARD}=").as_bytes()));
        Ok(Self {
            client: client.map_or(Client::Other, |(_, client)| client),
            words: read_list("cmdline")?,
            environment,
        })
    }

    fn restart(mut self, state: &str) -> Outcome {
        self.environment
            .push(format!("{GUARD}={}:{state}", std::process::id()).into());
        match execve(
            c"/proc/self/exe",
            &c_strings(&self.words),
            &c_strings(&self.environment),
        )? {}
    }

    fn become_hqt(self, sorted: Sorted, command: &[OsString], site: &Site) -> ! {
        let valued = |name: &str, value: &OsStr| {
            OsString::from_vec([b"--", name.as_bytes(), b"=", value.as_bytes()].concat())
        };
        let last = |wanted: &str| {
            sorted
                .ours
                .iter()
                .rfind(|(name, _)| *name == wanted)
                .map(|(_, value)| value.clone().unwrap_or_default())
        };
        let (verb, subject): (&[&str], _) = match (last("join"), self.client) {
            (Some(_), _) if sorted.ours.len() > 1 || !command.is_empty() => {
                refuse("--hq-join takes no command and no other --hq-* option; the run has its own")
            }
            (Some(run), Client::Srun) => (&["join"], Some(run)),
            (Some(run), _) => (&["join", "--batch"], Some(run)),
            (None, _) if last("tasks").is_none() && last("open").is_none() => {
                refuse("--hq-* options need --hq-tasks=FILE, or --hq-open")
            }
            (None, Client::Srun) if last("chain").is_some() => {
                refuse("--hq-chain queues further batch jobs, so use it with sbatch")
            }
            (None, Client::Srun) => (&["run"], last("tasks")),
            (None, _) => (&["submit"], last("tasks")),
        };
        // A file's name must not be taken for an option.
        let subject = subject.map(|name| {
            if name.as_bytes().starts_with(b"-") && name != "-" {
                [OsStr::new("./"), &name].into_iter().collect()
            } else {
                name
            }
        });

        let mut words: Vec<OsString> = [site.program()]
            .iter()
            .chain(verb)
            .map(OsString::from)
            .chain(subject)
            .collect();
        for (name, value) in sorted
            .ours
            .iter()
            .filter(|(name, _)| !["tasks", "join"].contains(name))
        {
            words.push(
                value
                    .as_ref()
                    .map_or_else(|| format!("--{name}").into(), |value| valued(name, value)),
            );
        }
        words.extend(sorted.slurms.iter().map(|word| valued("slurm-word", word)));
        words.extend(self.words.iter().map(|word| valued("typed", word)));
        words.extend(
            site.settings
                .iter()
                .map(|setting| valued("site", setting.as_ref())),
        );
        words.extend(
            command
                .first()
                .map(|_| "--".into())
                .into_iter()
                .chain(command.iter().cloned()),
        );

        let words = c_strings(&words);
        let Err(error) = execvpe(&words[0], &words, &c_strings(&self.environment));
        refuse(&format!(
            "cannot run {}: {}. Ask your administrator to install hqt, or to set hqt=PATH in plugstack.conf",
            site.program(),
            error.desc()
        ))
    }
}

/// Runs in every srun, sbatch and salloc, and returns at once for a line without our options.
pub fn before_options() -> Outcome {
    if guard().is_some()
        || !options::may_be_among(read_list("cmdline")?.get(1..).unwrap_or_default())
    {
        return Ok(());
    }
    let mut invocation = Invocation::of_this_process()?;
    // With --wrap, sbatch has a script already, and gets as far as our refusal by itself.
    let has_wrap = invocation
        .words
        .iter()
        .any(|word| word.as_bytes().starts_with(b"--wrap"));
    if invocation.client == Client::Other || (invocation.client == Client::Sbatch && has_wrap) {
        return Ok(());
    }
    // An option that lacks its value would take the stand-in for it.
    if options::sort(&invocation.words)
        .ours
        .last()
        .is_some_and(|(name, value)| value.is_none() && options::takes_value(name))
    {
        return Ok(());
    }
    // For sbatch it must be a script, and for `srun --bcast` a program. `srun --multi-prog` reads
    // it as a list of programs before we get to refuse that.
    let is_list = invocation
        .words
        .iter()
        .any(|word| word.as_bytes().starts_with(b"--multi"));
    let stand_in = memfd_create(c"hq-tasks", MFdFlags::empty())?;
    nix::unistd::write(
        &stand_in,
        if is_list {
            b"0 /bin/false\n* /bin/false\n"
        } else {
            b"#!/bin/sh\nexit 2\n".as_slice()
        },
    )?;
    let descriptor = stand_in.into_raw_fd();
    // sbatch would try to read the first word of a COMMAND as the script.
    let place = if invocation.client == Client::Sbatch {
        1 + options::end_of(&invocation.words[1..])
    } else {
        invocation.words.len()
    };
    invocation.words.insert(place, stand_in_path(descriptor));
    invocation.restart(&descriptor.to_string())
}

/// A script here is a COMMAND for the inputs only if it is told where the input goes.
fn is_batch_script(operands: &[OsString]) -> bool {
    let has_placeholder = |word: &OsString| {
        ["{}", "{.}", "{/}", "{//}", "{/.}", "{#}", "HQ_ENTRY"]
            .iter()
            .any(|mark| word.to_string_lossy().contains(mark))
    };
    operands
        .first()
        .is_some_and(|first| std::path::Path::new(first).is_file())
        && !operands.iter().any(has_placeholder)
}

pub fn after_options(spank: &SpankHandle) -> Outcome {
    let stand_in = guard().and_then(|state| state.parse::<i32>().ok());
    let is_set = options::any_is_set(spank);
    if stand_in.is_none() && !is_set {
        return Ok(());
    }
    let mut invocation = Invocation::of_this_process()?;
    if let Some(descriptor) = stand_in {
        nix::unistd::close(descriptor)?;
        invocation
            .words
            .retain(|word| *word != stand_in_path(descriptor));
    }
    let words = invocation.words.get(1..).unwrap_or_default().to_vec();
    let (option_words, command) =
        words.split_at(sys::first_operand().saturating_sub(1).min(words.len()));
    let sorted = options::sort(option_words);
    let is_heterogeneous = command.first().is_some_and(|word| word == ":");
    match invocation.client {
        _ if is_heterogeneous && (is_set || options::may_be_among(command)) => refuse(
            "heterogeneous jobs are not supported. Start the run with one part, and add each other one with --hq-join=RUN",
        ),
        _ if !is_set => invocation.restart(AS_TYPED),
        Client::Other => refuse(
            "--hq-* options would reach every srun in this allocation. Leave them out here, and then type: srun --hq-tasks=FILE",
        ),
        Client::Sbatch if sorted.ours.is_empty() || is_batch_script(command) => refuse(
            "--hq-* options cannot go with a batch script or on its #SBATCH lines, where every srun in the job would inherit them. \
             Either put `srun --hq-tasks=FILE` in the script, or type: sbatch --hq-tasks=FILE. To run a command for each \
             line of FILE, say where the line goes: sbatch --hq-tasks=FILE COMMAND {}",
        ),
        _ if sorted.ours.is_empty() => refuse(
            "--hq-* options were inherited from the job. Type them after srun itself: srun --hq-tasks=FILE",
        ),
        _ => invocation.become_hqt(sorted, command, &Site::of(spank)?),
    }
}
