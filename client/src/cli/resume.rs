//! `hqt resume`.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use bstr::ByteSlice;
use hqt_core::paths::{path, path_bytes};
use hqt_core::rundir::entry::Invocation;
use hqt_core::rundir::journal;
use hqt_core::rundir::layout::{JOURNAL, RunDir};
use hqt_core::rundir::takeover::Relocation;

use super::error::{Exit, trying, usage};
use super::run_args::RESUMED_VARIABLE;
use super::slurm_args::program;
use super::task_args::RunArg;
use crate::slurm::commands as slurm;
use crate::view::console::tell;
use crate::view::words;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunArg,
    /// Say what would run and why, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn main(arguments: &Arguments) -> Exit {
    let run = arguments.run.find()?;
    let last = journal::last_invocation(&run)?;
    let Some((last, (first_word, other_words))) = last
        .as_ref()
        .and_then(|it| Some((it, it.words.split_first()?)))
    else {
        return usage(
            "the run does not have the command that started it, since hqt 0.1 kept none. Type it again",
        );
    };
    let mut options = other_words.iter().take_while(|word| *word != "--");
    if options.any(|word| word.starts_with(b"--tied-to")) {
        return usage(format!(
            "the run belongs to a Python script, and only that has its calls. Run the script again, with dir={:?}",
            run.path
        ));
    }
    let typed = words::typed(last.words.iter().map(|word| word.as_slice()));
    let owner = run.file(JOURNAL).metadata().map(|it| it.uid());
    if owner.ok() != Some(nix::unistd::geteuid().as_raw()) {
        return usage(format!(
            "the run is another user's. Its command was: {}",
            typed.escape_debug()
        ));
    }
    let Some(folder) = folder_now(&run, last) else {
        return usage(format!(
            "the run was at {} when this was typed in {}. Type it again with the new paths: {typed}",
            last.run, last.folder
        ));
    };
    let place = words::typed([path_bytes(&folder).as_slice()]);
    if last.is_in_job && !arguments.dry_run && slurm::current_job().is_none() {
        return usage(format!(
            "the run took its nodes from the job that it was started in. Submit that job's script again, or \
             type `hqt resume` in a new allocation. The command was: cd {place} && {typed}"
        ));
    }

    tell(format_args!("cd {place} && {typed}"));
    let name = path(first_word)
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    let is_slurms = name.starts_with("srun") || name.starts_with("sbatch");
    let mut other_words = other_words.to_vec();
    if arguments.dry_run && is_slurms {
        other_words.insert(0, "--hq-dry-run".into());
    } else if arguments.dry_run {
        let command = other_words.iter().position(|word| !word.starts_with(b"-"));
        other_words.insert(command.map_or(0, |it| it + 1), "--dry-run".into());
    }
    let error = Command::new(if is_slurms {
        path(first_word).to_owned()
    } else {
        program()?
    })
    .arg0(path(first_word))
    .args(other_words.iter().map(|word| path(word)))
    .current_dir(&folder)
    .env("PWD", &folder)
    .env(RESUMED_VARIABLE, &run.path)
    .exec();
    Err(trying(format!("run {first_word} in {place}"))(error))
}

/// Where the command has to be typed to find the run now. `None` if its words cannot stay as they are.
fn folder_now(run: &RunDir, last: &Invocation) -> Option<PathBuf> {
    if path(&last.run) == run.path {
        return Some(path(&last.folder).to_owned());
    }
    let moved = Relocation::between(path(&last.run), &run.path);
    let old_place = path_bytes(&moved.from);
    let names_old_place = last
        .words
        .iter()
        .skip(1)
        .any(|word| word.contains_str(&old_place));
    // Then it is only the run directory that has been moved, within the folder.
    let is_still_inside =
        run.path.starts_with(path(&last.folder)) && moved.from == path(&last.folder);
    if names_old_place || is_still_inside {
        return None;
    }
    moved.counterpart(path(&last.folder))
}
