//! Gives a run back to its last owner if the takeover is refused before it has changed anything.

use std::path::PathBuf;

use crate::rundir::epoch::Claim;
use crate::rundir::layout::remove_if_empty;

/// When this is dropped, the claim is withdrawn and the folders made for it are removed.
pub struct ProvisionalClaim {
    claim: Option<Claim>,
    folders: Vec<PathBuf>,
}

impl ProvisionalClaim {
    pub fn new(claim: &Claim) -> Self {
        Self {
            claim: Some(claim.clone()),
            folders: Vec::new(),
        }
    }

    /// `folder` is to go with the claim, if it is empty by then.
    pub fn add_folder(&mut self, folder: PathBuf) {
        self.folders.push(folder);
    }

    /// From now on the last owner must not get the run back, whatever else fails.
    pub fn confirm(&mut self) {
        self.claim = None;
    }
}

impl Drop for ProvisionalClaim {
    fn drop(&mut self) {
        let Some(claim) = self.claim.take() else {
            return;
        };
        claim.withdraw();
        for folder in self.folders.iter().rev() {
            remove_if_empty(folder);
        }
    }
}
