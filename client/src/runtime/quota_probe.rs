//! The thread that asks the filesystems how much room the run's folders have.

use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use hqt_executor::quota::probe;

use super::events::Events;
use crate::coordinator::input::Input;

const ROUTINE_INTERVAL: Duration = Duration::from_secs(60);
/// However often executors ask, a filesystem is left alone for this long; a shared one for longer,
/// since one question may go to every storage server.
const LOCAL_REST: Duration = Duration::from_millis(100);
const SHARED_REST: Duration = Duration::from_secs(5);

pub struct QuotaProbe(SyncSender<()>);

impl QuotaProbe {
    pub fn start(folders: Vec<PathBuf>, events: Events) -> io::Result<Self> {
        let (sender, requests) = sync_channel(1);
        std::thread::Builder::new()
            .name("quota-probe".into())
            .spawn(move || keep_probing(&folders, &requests, &events))?;
        Ok(Self(sender))
    }

    pub fn probe_soon(&self) {
        // One that has been asked for already will do.
        let _ = self.0.try_send(());
    }
}

fn keep_probing(folders: &[PathBuf], requests: &Receiver<()>, events: &Events) {
    loop {
        let headrooms = folders.iter().map(|folder| probe::headroom(folder));
        events.send_input(Input::QuotasProbed(headrooms.collect()));
        let rest = if folders.iter().any(|folder| probe::is_shared(folder)) {
            SHARED_REST
        } else {
            LOCAL_REST
        };
        std::thread::sleep(rest);
        if requests.recv_timeout(ROUTINE_INTERVAL) == Err(RecvTimeoutError::Disconnected) {
            return;
        }
    }
}
