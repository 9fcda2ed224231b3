//! What `--dry-run` prints.

use std::fmt::Write;

use hqt_core::ids::{IdRange, IdSet, size};
use hqt_core::rundir::layout::RunDirError;
use hqt_core::rundir::takeover::{Preview, Why};

use super::words;

/// For each reason.
const TASKS_SHOWN: usize = 20;

pub fn text(preview: &mut Preview) -> Result<String, RunDirError> {
    let to_run = std::mem::take(&mut preview.to_run);
    let removed = std::mem::take(&mut preview.removed);
    let count: u32 = to_run.iter().map(|(_, tasks)| size(tasks)).sum();
    let mut text = format!(
        "{} kept, {} new, {} removed; {count} would run",
        size(&preview.kept),
        size(&preview.new),
        size(&removed)
    );
    for (why, tasks) in &to_run {
        text += &section(reason(*why), tasks, preview)?;
    }
    if !removed.is_empty() {
        text += &section("removed, and would not run", &removed, preview)?;
    }
    Ok(text)
}

fn reason(why: Why) -> &'static str {
    match why {
        Why::New => "new",
        Why::Unfinished => "not finished",
        Why::Failed => "failed last time",
        Why::Skipped => "skipped last time",
        Why::Cancelled => "cancelled last time",
        Why::Asked => "named by --rerun",
        Why::Damaged => "with output that is damaged or missing",
        Why::Outdated => "resting on a task that was removed, or put back",
        Why::Dependent => "waiting for a task that would run",
    }
}

fn section(title: &str, tasks: &IdSet, preview: &mut Preview) -> Result<String, RunDirError> {
    let mut text = format!("\n{} {title}:", size(tasks));
    for id in tasks.iter().flat_map(IdRange::iter).take(TASKS_SHOWN) {
        let brief = preview
            .task(id)?
            .map(|it| words::brief(&it))
            .unwrap_or_default();
        let _ = write!(text, "\n{id:>7}  {brief}");
    }
    if let more @ 1.. = (size(tasks) as usize).saturating_sub(TASKS_SHOWN) {
        let _ = write!(text, "\n         and {more} more");
    }
    Ok(text)
}
