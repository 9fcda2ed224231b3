//! Makes a real run of one task, in the way that a user would.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};

use hqt_core::rundir::journal;
use hqt_core::rundir::layout::RunDir;

use super::{Finding, plugin, problem};
use crate::logging;
use crate::slurm::options::SlurmOptions;

const FILE: &str = "tasks";
/// A task that takes bash and a program from the user's `PATH`.
const TASK: &str = "echo fine | cat\n";

/// `program` is the path of `hqt`, and `folder` is where runs are to be.
pub fn run(program: &Path, options: &SlurmOptions, folder: &Path) -> io::Result<Finding> {
    let work = tempfile::Builder::new()
        .prefix(".hqt-doctor-")
        .tempdir_in(folder)?;
    let file = work.path().join(FILE);
    std::fs::write(&file, TASK)?;

    let (way, mut command) = command(program, options, &file)?;
    logging::pass_on(&mut command);
    let output = command.stdin(Stdio::null()).output()?;
    // The run may have a folder in the site's spool.
    let deleted = RunDir::find(&file).and_then(|run| {
        let spools = journal::spools(&run)?;
        run.delete(&spools)
    });
    tracing::debug!(status = %output.status, ?deleted, "made a trial run");

    if output.status.success() {
        return Ok(Finding::Fine(format!("a task has run through {way}")));
    }
    let words = String::from_utf8_lossy(&output.stderr);
    Ok(problem(
        format!("a run through {way} has failed: {}", words.trim()),
        "Every user's run would fail so. The manual's page on troubleshooting has the usual causes",
    ))
}

fn command(
    program: &Path,
    options: &SlurmOptions,
    file: &Path,
) -> io::Result<(&'static str, Command)> {
    // The trial is not one of the user's runs, so it gets an index of its own.
    let index = (
        "XDG_STATE_HOME",
        std::path::absolute(file.with_extension("index"))?,
    );
    if plugin::is_loaded() {
        let mut srun = Command::new("srun");
        srun.envs([index]);
        srun.args(options.words()).arg("--hq-tasks").arg(file);
        return Ok(("srun --hq-tasks", srun));
    }
    let words = options.words().map(OsStr::as_bytes);
    let joined = shlex::bytes::try_join(words).map_err(io::Error::other)?;
    let mut hqt = Command::new(program);
    hqt.envs([index]);
    hqt.arg("run")
        .arg(file)
        .arg("--slurm")
        .arg(OsStr::from_bytes(&joined));
    Ok(("hqt run --slurm", hqt))
}
