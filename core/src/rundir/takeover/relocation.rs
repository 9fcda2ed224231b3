//! A project that has been moved with its run directory. Its tasks are the same in their new place.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::BString;

use crate::paths::{path, path_bytes};
use crate::rundir::entry::Invocation;
use crate::rundir::layout::RunDir;
use crate::workload::Workload;
use crate::workload::group::Submission;

pub struct Relocation {
    pub from: PathBuf,
    pub to: PathBuf,
}

/// A link that leads to the new place does not count as being there.
fn is_gone(old: &Path, new: &Path) -> bool {
    !old.exists() || old.canonicalize().is_ok_and(|it| it == new)
}

impl Relocation {
    /// The shortest folders whose exchange turns `old` into `new`.
    pub fn between(old: &Path, new: &Path) -> Self {
        let mut relocation = Self {
            from: old.to_owned(),
            to: new.to_owned(),
        };
        while relocation.from.file_name().is_some()
            && relocation.from.file_name() == relocation.to.file_name()
        {
            relocation.from.pop();
            relocation.to.pop();
        }
        relocation
    }

    /// How `run` has been moved since its `last` invocation, when it had the `old` tasks.
    pub fn of(
        run: &RunDir,
        last: Option<&Invocation>,
        old: &Workload,
        new: &Submission,
    ) -> Option<Self> {
        if let Some(last) = last {
            let place = path(&last.run);
            return (place != run.path && is_gone(place, &run.path))
                .then(|| Self::between(place, &run.path));
        }
        // Version 0.1 did not record where the run directory was.
        let from = path(old.first_folder()?).to_owned();
        let to = path(new.first_folder()?).to_owned();
        let is_moved = !from.starts_with(&to) && run.path.starts_with(&to) && is_gone(&from, &to);
        is_moved.then_some(Self { from, to })
    }

    pub fn counterpart(&self, old: &Path) -> Option<PathBuf> {
        let rest = old.strip_prefix(&self.from).ok()?;
        Some(self.to.join(rest).components().collect())
    }

    /// A folder that is still in its old place has not been moved.
    pub fn follow(&self, folder: &mut BString) {
        if let Some(new) = self.counterpart(path(folder))
            && is_gone(path(folder), &new)
        {
            *folder = path_bytes(&new);
        }
    }

    /// Changes the folders that are part of a task's identity.
    pub(super) fn apply(&self, workload: &mut Workload) {
        for group in &mut workload.groups {
            let spec = Arc::make_mut(&mut group.spec);
            self.follow(&mut Arc::make_mut(&mut spec.profile).cwd);
            for file in spec.varying.files.iter_mut().flatten() {
                self.follow(&mut file.base);
            }
        }
    }
}
