//! `hqt export`.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use hqt_core::rundir::catalog::Catalog;
use hqt_core::rundir::details::{Details, windows};
use hqt_core::task::Stream;

use super::error::{Exit, trying};
use super::task_args::{IdsArg, RunArg};
use crate::view::output::Printer;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: RunArg,
    /// The folder for ID.stdout and ID.stderr; a stream without output gets no file
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    #[command(flatten)]
    ids: IdsArg,
}

pub fn main(Arguments { run, folder, ids }: &Arguments) -> Exit {
    let (run, mut printer) = (run.find()?, Printer::default());
    let tasks = ids.among(&Catalog::load(&run)?.workload, &run)?;
    let is_reused = folder.exists();
    fs::create_dir_all(folder).map_err(trying(format!("create {}", folder.display())))?;
    for window in windows(&tasks) {
        let details = Details::load(&run, window.clone())?;
        printer.check_spools(&details, &window);
        for (&task, last) in &details.attempts {
            for (stream, extension) in Stream::BOTH.into_iter().zip(["stdout", "stderr"]) {
                let has_output = last
                    .pieces
                    .iter()
                    .any(|stored| stored.piece.stream == stream)
                    || last
                        .end
                        .as_ref()
                        .is_some_and(|end| end.streams[stream as usize].kept > 0);
                let path = folder.join(format!("{task}.{extension}"));
                let mut write = || {
                    let (mut file, mut offsets) = (BufWriter::new(File::create(&path)?), [0; 2]);
                    printer.print(&details, task, &mut [(stream, &mut file)], &mut offsets)?;
                    printer.account(&details, task, &mut [(stream, &mut file)], &offsets)?;
                    file.flush()?;
                    Ok(nix::unistd::close(file.into_inner()?)?)
                };
                // An earlier export may have left the output of an earlier attempt.
                let outcome = if has_output {
                    write()
                } else if is_reused && path.exists() {
                    fs::remove_file(&path)
                } else {
                    Ok(())
                };
                outcome.map_err(trying(format!("write {}", path.display())))?;
            }
        }
    }
    Ok(printer.met_damage.into())
}
