//! Bounds the connections that have not greeted yet.
//!
//! Beyond the bound the oldest is dropped. Those who have the key greet at once, so idle connections
//! can neither lock them out nor use up the coordinator's descriptors.

use std::collections::VecDeque;

use nix::sys::resource::{Resource, getrlimit};
use tokio::sync::oneshot;

const MAX_PENDING: u64 = 512;

/// Resolves when its connection is to be dropped.
pub type Eviction = oneshot::Receiver<()>;

/// Newest first. Dropping a sender evicts its connection.
#[derive(Default)]
pub struct PendingHandshakes(VecDeque<oneshot::Sender<()>>);

impl PendingHandshakes {
    pub fn admit(&mut self) -> Eviction {
        self.0.retain(|pending| !pending.is_closed());
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
        self.0.truncate((descriptors / 4).min(MAX_PENDING) as usize);
        let (pending, eviction) = oneshot::channel();
        self.0.push_front(pending);
        eviction
    }

    pub fn evict_older_half(&mut self) {
        self.0.truncate(self.0.len() / 2);
    }
}
