//! The thread that writes to the terminal, so that Ctrl-S or a full pipe holds up no decision.

use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::Duration;

use hqt_core::ledger::Counts;

use crate::view::console::Console;
use crate::view::words::counted;

/// Beyond this many unwritten messages, further ones are dropped. The run's log still gets them.
const QUEUE_BOUND: usize = 4096;
/// The pace and the time left change even when the counts do not.
const REDRAW_INTERVAL: Duration = Duration::from_secs(1);

enum Item {
    Message(String),
    /// Another program's line.
    Relayed(String),
    Progress {
        tasks: Counts,
        is_paused: bool,
    },
}

pub struct ConsoleThread {
    queue: SyncSender<Item>,
    thread: JoinHandle<()>,
    dropped: u64,
}

impl ConsoleThread {
    pub fn start(console: Console) -> io::Result<Self> {
        let (queue, items) = sync_channel(QUEUE_BOUND);
        let thread = std::thread::Builder::new()
            .name("console".into())
            .spawn(move || write_items(console, &items))?;
        Ok(Self {
            queue,
            thread,
            dropped: 0,
        })
    }

    pub fn tell(&mut self, message: String) {
        self.push(Item::Message(message));
    }

    pub fn relay(&mut self, line: String) {
        self.push(Item::Relayed(line));
    }

    pub fn show_progress(&mut self, tasks: Counts, is_paused: bool) {
        // If the terminal is behind, the next figures will do.
        let _ = self.queue.try_send(Item::Progress { tasks, is_paused });
    }

    fn push(&mut self, item: Item) {
        if self.dropped > 0 && self.queue.try_send(self.apology()).is_ok() {
            self.dropped = 0;
        }
        if self.queue.try_send(item).is_err() {
            self.dropped += 1;
        }
    }

    fn apology(&self) -> Item {
        let messages = counted(self.dropped, "message");
        Item::Message(format!(
            "the terminal did not keep up, and missed {messages}; see `hqt log`"
        ))
    }

    /// Waits until all has been written, however long the terminal takes.
    pub fn finish(self) {
        if self.dropped > 0 {
            let _ = self.queue.send(self.apology());
        }
        drop(self.queue);
        // A panic there has ended the process already.
        let _ = self.thread.join();
    }
}

fn write_items(mut console: Console, items: &Receiver<Item>) {
    let mut last_progress = None;
    loop {
        match items.recv_timeout(REDRAW_INTERVAL) {
            Ok(Item::Message(message)) => console.tell(message),
            Ok(Item::Relayed(line)) => console.relay(&line),
            Ok(Item::Progress { tasks, is_paused }) => last_progress = Some((tasks, is_paused)),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return console.clear(),
        }
        if let Some((tasks, is_paused)) = &last_progress {
            console.progress(tasks, *is_paused);
        }
    }
}
