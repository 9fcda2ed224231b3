//! Calls: tasks that a lasting worker serves, and that return a value.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bstr::BString;
use hqt_core::ids::{IdRange, IdSet, TaskId};
use hqt_core::ledger::Phase;
use hqt_core::rundir::catalog::Catalog;
use hqt_core::rundir::details::{Details, windows};
use hqt_core::rundir::error::RunDirError;
use hqt_core::rundir::layout::RunDir;
use hqt_core::task::Command;
use hqt_core::workload::group::Spec;
use serde_json::{Map, Value};

use super::lag::until_files_show;

/// It fits into a socket's buffer, so that an executor never waits for a worker to read.
const MAX_CALL: usize = 128 << 10;
/// A line of a call has its text, its label, and then perhaps a key.
const MAX_LABEL_WORDS: usize = 2;

pub fn take_call(object: &mut Map<String, Value>) -> Result<BString, String> {
    match object.remove("call") {
        Some(Value::String(call)) if call.len() <= MAX_CALL && !call.contains('\n') => Ok(call.into()),
        _ => Err("with a \"worker\", each task needs a \"call\": a string of up to 128 KiB, without a newline".to_owned()),
    }
}

/// The line that is stored for a call.
pub fn line_of(call: BString, label: Command) -> Result<Command, String> {
    match label {
        Command::Words(words) if words.len() <= MAX_LABEL_WORDS => {
            Ok(Command::Words([vec![call], words].concat()))
        }
        _ => Err("the \"cmd\" of a call is a list: a label, and perhaps a key".to_owned()),
    }
}

pub fn give_worker(spec: &mut Spec, worker: &Arc<[BString]>) -> Result<(), &'static str> {
    let profile = Arc::make_mut(&mut spec.profile);
    if worker.is_empty() || worker.iter().any(|word| word.contains(&0)) {
        return Err("\"worker\" must be a program and its arguments");
    }
    let is_for_process = profile.shape.ranks.is_some()
        || profile.scratch
        || profile.warning.is_some()
        || profile.again_on_exit.is_some();
    if is_for_process || !spec.sweep.0.is_empty() {
        return Err(
            "ranks, nodes, scratch, warn, again_on_exit and sweeps are for commands, not for calls",
        );
    }
    profile.worker = Some(Arc::clone(worker));
    Ok(())
}

/// The calls with a key that have succeeded. Of those with the same key, the last.
pub fn succeeded(run: &RunDir) -> Result<BTreeMap<String, TaskId>, RunDirError> {
    let mut catalog = Catalog::load(run)?;
    let mut details = Details::load(run, IdSet::new())?;
    let mut by_key = BTreeMap::new();
    for window in windows(&catalog.workload.added_ids()) {
        details.turn_to(window.clone())?;
        for id in window.iter().flat_map(IdRange::iter) {
            if details.status(id).phase == Phase::Succeeded
                && details.value_size(id).is_some()
                && let Some(task) = catalog.task(id)?
                && let Command::Words(words) = task.command
                && let [_label, key] = words.as_slice()
            {
                by_key.insert(key.to_string(), id);
            }
        }
    }
    Ok(by_key)
}

/// `None` for a task without a value, and `Some(None)` if that is damaged.
pub fn encoded_value(
    details: &mut Details,
    task: TaskId,
) -> Result<Option<Option<String>>, RunDirError> {
    if details.value_size(task).is_none() {
        return Ok(None);
    }
    Ok(Some(
        details.value(task)?.map(|value| STANDARD.encode(value)),
    ))
}

/// Turns `details` to calls of which the coordinator has said that their values are stored.
pub fn turn_to_values(details: &mut Details, calls: &IdSet) -> Result<(), RunDirError> {
    // A value that never shows is told as damaged.
    until_files_show(|| {
        details.turn_to(calls.clone())?;
        let mut calls = calls.iter().flat_map(IdRange::iter);
        Ok::<_, RunDirError>(calls.all(|call| details.value_size(call).is_some()))
    })?;
    Ok(())
}
