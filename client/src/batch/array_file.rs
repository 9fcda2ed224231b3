//! A FILE that is a batch script, to be run once for each index of an array.

use std::path::Path;

use bstr::{BString, ByteSlice};
use hqt_core::paths::path_bytes;
use hqt_core::task::Gpus;

use super::error::BatchError;
use super::job::{JobDraft, line_of};
use super::options;
use super::script::BatchScript;
use crate::slurm::options::SlurmOptions;
use crate::taskfile::builder::Builder;
use crate::taskfile::options::TaskOptions;
use crate::taskfile::patterns::OrPattern;
use crate::taskfile::text::{MAX_COMMAND, TextLines, is_stream};

/// A suggested allocation holds this many elements at most, and lasts no longer unless one of them does.
const SUGGESTED_AT_ONCE: u32 = 32;
const SUGGESTED_MINUTES: u64 = 24 * 60;

/// What the top of a file shows.
#[derive(Default)]
pub struct Header {
    pub is_script: bool,
    /// It has `#SBATCH --array`, and no `#HQ` line to show that it is a task file.
    pub is_array: bool,
}

impl Header {
    /// Whatever is wrong with the file is told by the reader that it then goes to.
    pub fn of(file: &Path) -> Self {
        let first_line =
            (!is_stream(file)).then(|| TextLines::open(file).ok()?.next(MAX_COMMAND).ok()?);
        if !first_line
            .flatten()
            .is_some_and(|line| line.starts_with(b"#!"))
        {
            return Self::default();
        }
        let is_array = match BatchScript::read(file) {
            Ok(script) => script.options.has("array") && !script.text.contains_str("\n#HQ "),
            Err(_) => mentions_array(file),
        };
        Self {
            is_script: true,
            is_array,
        }
    }
}

fn mentions_array(file: &Path) -> bool {
    let mut is_found = false;
    let look =
        |_, line: &[u8]| is_found |= line.starts_with(b"#SBATCH") && line.contains_str("--array");
    TextLines::open(file)
        .and_then(|mut text| text.look_ahead(look))
        .is_ok()
        && is_found
}

/// Those of Slurm's options on the command line that only an array's elements can follow.
pub fn only_for_elements(typed: &SlurmOptions) -> SlurmOptions {
    let names_element = |name: &str| {
        typed
            .value(name)
            .is_some_and(|file| file.contains_str("%a"))
    };
    typed
        .only(|name| name == "array" || (matches!(name, "output" | "error") && names_element(name)))
}

/// `typed` are Slurm's options on the command line. Its task options, `base`, win over the script's.
pub fn read(
    file: &Path,
    arguments: &[BString],
    typed: &SlurmOptions,
    base: TaskOptions,
    here: &Path,
) -> Result<Builder, BatchError> {
    let script = BatchScript::read(file)?;
    let for_both = typed.only(|name| matches!(name, "chdir" | "export" | "job-name"));
    let (of_allocation, of_element) = options::divide(
        &script
            .options
            .then(&for_both)
            .then(&only_for_elements(typed)),
    );
    if base.stdout.is_some() || base.stderr.is_some() || base.cwd.is_some() {
        return Err(BatchError::Unsupported(
            "--stdout, --stderr or --cwd, in place of the script's -o, -e or -D,".to_owned(),
        ));
    }
    let draft = JobDraft::of(&script, &of_element, here)?;
    let suggestion = suggested_size(&draft);

    let (options, _overridden) = base.over(&draft.into_options());
    let mut builder = Builder::new(file, options, None)?;
    builder.push(1, line_of(&script, arguments))?;
    let words: Vec<BString> = of_allocation
        .words()
        .map(|word| path_bytes(Path::new(word)))
        .collect();
    let line = shlex::bytes::try_join(words.iter().map(|word| word.as_slice())).unwrap_or_default();
    builder.sbatch_lines.push(line.into());
    builder.suggested_size = Some(suggestion);
    Ok(builder)
}

/// Slurm's options for an allocation that suits the array.
fn suggested_size(JobDraft { job, options, size }: &JobDraft) -> String {
    let count = options.sweep.first().map_or(1, |indices| indices.count());
    let at_once = count
        .min(job.throttle.unwrap_or(count))
        .min(SUGGESTED_AT_ONCE);
    let mut words = if size.is_exclusive {
        format!("-N{} --exclusive", at_once * size.ranks)
    } else {
        format!("-n{} -c{}", at_once * size.ranks, size.each.cpus)
    };
    if size.each.memory > 0 {
        words += &format!(
            " --mem-per-cpu={}M",
            (size.each.memory >> 20).div_ceil(size.each.cpus.into())
        );
    }
    if size.each.gpus > Gpus::NONE {
        words += &format!(" --gpus-per-task={}", size.each.gpus.devices());
    }
    if let Some(OrPattern::Value(limit)) = options.time_limit {
        let each = limit.as_secs() / 60;
        let minutes = each
            .saturating_mul(count.div_ceil(at_once).into())
            .min(SUGGESTED_MINUTES)
            .max(each);
        words += &format!(" -t {}:{:02}:00", minutes / 60, minutes % 60);
    }
    words
}
