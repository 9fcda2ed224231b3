//! The last line of a task's output, which is where many programs print their result.

use bstr::ByteSlice;
use hqt_core::ids::TaskId;
use hqt_core::rundir::details::{Details, Output};
use hqt_core::task::Stream;
use hqt_core::workload::Workload;

use super::omissions::Omissions;
use super::sink::{OutputError, Sink};

/// Of a longer line, only the end is given, after `...`.
const MAX_BYTES: usize = 16 << 10;

/// The last that is not blank. `None` if there is none, or if the output is damaged.
pub fn last_line(
    details: &mut Details,
    workload: &Workload,
    task: TaskId,
    omissions: &mut Omissions,
) -> Result<Option<String>, OutputError> {
    let mut end = Vec::new();
    let mut sink = Sink::new(Stream::Stdout, &mut end);
    sink.skip_to_end(details, workload, task, 2 * MAX_BYTES as u64);
    if let Output::Of(_) = details.output(task) {
        sink.copy(details, workload, task)?;
    }
    omissions.check(details, task, &mut sink)?;
    if !matches!(details.output(task), Output::Of(attempt) if sink.has_all_of(attempt)) {
        return Ok(None);
    }

    // A progress bar redraws itself after a carriage return.
    let line = end
        .trim_end()
        .rsplit(|byte| b"\r\n".contains(byte))
        .next()
        .unwrap_or_default();
    Ok(match line.len().checked_sub(MAX_BYTES) {
        Some(cut @ 1..) => Some(format!("...{}", line[cut..].as_bstr())),
        _ => (!line.is_empty()).then(|| line.trim().as_bstr().to_string()),
    })
}
