//! Creates slots whenever the launched tasks outnumber the idle slots.
//!
//! A thread of its own does it, because a new thread inherits its creator's binding, and slots are
//! bound to the CPUs of their tasks.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use parking_lot::MutexGuard;

use super::failure_check::CheckRequest;
use super::shared::Shared;
use super::slot::Slot;
use super::slot_table::SlotTable;
use crate::clock;
use crate::process::start_error::errno_of;

const SLOT_STACK_BYTES: usize = 256 << 10;
/// After a shortage of processes, a new slot would only take the room that a task needs.
const PAUSE_AFTER_SHORTAGE: Duration = Duration::from_millis(500);

pub struct Dispatcher {
    shared: Arc<Shared>,
    failure_check: SyncSender<CheckRequest>,
}

impl Dispatcher {
    /// Creates the first slot, so that there always is one for tasks to wait for.
    pub fn new(shared: Arc<Shared>, failure_check: SyncSender<CheckRequest>) -> io::Result<Self> {
        let dispatcher = Self {
            shared,
            failure_check,
        };
        dispatcher.add_slot(&mut dispatcher.shared.table.lock())?;
        Ok(dispatcher)
    }

    /// The dispatcher's thread.
    pub fn run(&self) -> ! {
        let wake = &self.shared.wake_dispatcher;
        let mut table = self.shared.table.lock();
        loop {
            wake.wait_while(&mut table, |table| !table.lacks_slots());
            let is_short = table
                .last_shortage
                .is_some_and(|at| clock::since(at) < PAUSE_AFTER_SHORTAGE);
            if is_short {
                wake.wait_for(&mut table, clock::TICK);
            } else if let Err(error) = self.add_slot(&mut table) {
                table.note_shortage(errno_of(&error));
            }
        }
    }

    /// A new slot counts itself in `slots`, so that the last slot never ends for the sake of one
    /// that then cannot be created.
    fn add_slot(&self, table: &mut MutexGuard<'_, SlotTable>) -> io::Result<()> {
        let shared = Arc::clone(&self.shared);
        let failure_check = self.failure_check.clone();
        let builder = std::thread::Builder::new()
            .name("slot".into())
            .stack_size(SLOT_STACK_BYTES);

        table.idle_slots += 1;
        let created = MutexGuard::unlocked(table, || {
            builder.spawn(move || Slot::new(&shared, failure_check).run())
        });
        if created.is_err() {
            table.idle_slots -= 1;
        }
        created.map(drop)
    }
}
