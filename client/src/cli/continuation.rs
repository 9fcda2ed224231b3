//! What is checked and said when a command finds its run there already.

use std::path::Path;

use hqt_core::ids::TaskId;
use hqt_core::ledger::groups::groups_of;
use hqt_core::rundir::catalog::Catalog;
use hqt_core::rundir::journal;
use hqt_core::rundir::layout::RunDir;
use hqt_core::rundir::summary::{State, Summary};
use hqt_core::rundir::takeover::{Changes, Owned, Relocation, Rerun};
use hqt_core::workload::group::Submission;

use super::error::{CliError, usage};
use crate::coordinator::settings::RunSettings;
use crate::view::console::tell;
use crate::view::output::print_both;
use crate::view::words::{self, counted};

/// The length of `2026-01-02T03:04:05`.
const UP_TO_SECONDS: usize = 19;

/// Catches the slips that are easy to make in continuing a run, before it is touched.
pub fn compare_with_last_time(
    folder: &Path,
    submission: &Submission,
    rerun: &Rerun,
) -> Result<(), CliError> {
    let Ok(run) = RunDir::find(folder) else {
        return Ok(());
    };
    let Ok(mut catalog) = Catalog::load(&run) else {
        return Ok(());
    };
    let unused = catalog.workload.ids.next_id();
    for ids in rerun.ids.iter() {
        // `all` starts at the first id, and suits a run without tasks too.
        if ids.start >= unused && ids.start > TaskId::FIRST {
            return usage(format!(
                "--rerun: there is no task {}; the run's ids go from 1 to {}",
                ids.start,
                unused.0 - 1
            ));
        }
    }

    let first_group = catalog.workload.groups.first().filter(|group| !group.added);
    let (Some(before), Some(now)) = (first_group, submission.specs.first()) else {
        return Ok(());
    };
    if before.spec.template.is_some() && now.template.is_none() {
        return usage(
            "last time this file was data for a COMMAND, and now its lines would be run. \
             Give the COMMAND again, or --fresh if they are commands",
        );
    }
    let was = before.spec.profile.cwd.clone();
    let is = &now.profile.cwd;
    if was != *is {
        let last = journal::last_invocation(&run)?;
        let mut followed = was.clone();
        if let Some(moved) = Relocation::of(&run, last.as_ref(), &catalog.workload, submission) {
            moved.follow(&mut followed);
        }
        let consequence = if followed == *is {
            "as the run has moved with them; their results are kept"
        } else if catalog.earlier_version_in(is).is_some() {
            "as it was before; the results from then are kept"
        } else {
            "so they count as new. Back there, the earlier results count again"
        };
        tell(format_args!(
            "the tasks' directory was {was} and is now {is}, {consequence}"
        ));
    }
    Ok(())
}

/// Says how a run that is being continued stands, and lets go of one that has nothing left to do.
pub fn unless_finished(owned: Owned, settings: &RunSettings) -> Result<Option<Owned>, CliError> {
    let Some(changes) = owned.changes else {
        return Ok(Some(owned));
    };
    tell_of_damage(&changes);
    let counts = owned.ledger.counts();
    if counts.succeeded == counts.total && !settings.is_open {
        leave_finished(owned, changes.removed, settings)?;
        return Ok(None);
    }
    if !settings.is_quiet {
        let Changes {
            kept, new, removed, ..
        } = changes;
        tell(format_args!(
            "continuing {}: {kept} kept, {new} new, {removed} removed; {} to run",
            settings.name,
            counts.left()
        ));
    }
    Ok(Some(owned))
}

fn tell_of_damage(changes: &Changes) {
    if changes.has_lost_tasks {
        tell(
            "the run's list of tasks was damaged. The file's tasks are restored; \
             check with `hqt list` that those from `hqt add` are all there",
        );
    }
    if changes.damaged > 0 {
        tell(format_args!(
            "the stored output of {} is damaged or missing, so it is made again",
            counted(changes.damaged, "task")
        ));
    }
}

fn leave_finished(mut owned: Owned, removed: u32, settings: &RunSettings) -> Result<(), CliError> {
    let counts = owned.ledger.counts();
    let previous = owned.previous.take().unwrap_or_default();
    let finished_millis = previous.finished_millis.unwrap_or(previous.updated_millis);
    if !settings.is_quiet {
        let mut message = format!("{} finished", settings.name);
        if finished_millis > 0 {
            message += &format!(" at {}Z", &words::moment(finished_millis)[..UP_TO_SECONDS]);
        }
        message += &format!(": {} succeeded", counted(counts.total, "task"));
        if removed > 0 {
            message += &format!(" ({removed} removed)");
        }
        tell(format_args!(
            "{message}. Run some again with --rerun=IDS|NAME|all, or start over with --fresh"
        ));
    }
    let summary = Summary {
        epoch: owned.claim.epoch,
        state: State::Finished,
        exit_status: Some(0),
        tasks: counts,
        groups: groups_of(&owned.workload, &owned.ledger),
        finished_millis: Some(finished_millis),
        started_millis: previous.started_millis,
        nodes: previous.nodes,
        job: previous.job,
        cluster: previous.cluster,
        advice: previous.advice,
        ..Summary::default()
    };
    owned.accept();
    owned.summary.write(summary)?;
    if settings.prints {
        print_both(&owned.run, settings.tags, &|| true)?;
    }
    Ok(())
}
