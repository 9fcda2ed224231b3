//! Lets a test open a socket of its own inside its lab's network.

use std::fs::File;
use std::path::Path;

use hqt_tests::Lab;
use nix::sched::{CloneFlags, setns};

/// Runs `open` on a thread in the lab's network namespace. A socket stays in that namespace.
pub fn within_network<T: Send>(lab: &Lab, open: impl FnOnce() -> T + Send) -> T {
    let namespace = lab.ok("readlink /proc/self/ns/net").text();
    let member = std::fs::read_dir("/proc")
        .unwrap()
        .map(|process| process.unwrap().path().join("ns/net"))
        .filter(|link| std::fs::read_link(link).is_ok_and(|name| name == Path::new(&namespace)))
        .find_map(|link| File::open(link).ok())
        .unwrap();
    std::thread::scope(|scope| {
        let thread = scope.spawn(move || {
            setns(member, CloneFlags::CLONE_NEWNET).unwrap();
            open()
        });
        thread.join().unwrap()
    })
}
