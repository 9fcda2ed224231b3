//! `floor COUNT PROGRAM ARGUMENT...`: two threads that do nothing but `posix_spawn` and `waitpid`.
//!
//! With `$FLOOR_OUT`, each process writes both its streams to a file of its own in that folder.

use std::ffi::CString;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicI64, Ordering};

use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, posix_spawn};
use nix::sys::wait::{WaitStatus, waitpid};

pub fn main(words: &[String]) {
    let left = AtomicI64::new(words[0].parse().unwrap());
    let c_string = |text: &str| CString::new(text).unwrap();
    let command: Vec<CString> = words[1..].iter().map(|word| c_string(word)).collect();
    let environment: Vec<CString> = std::env::vars()
        .map(|(name, value)| c_string(&format!("{name}={value}")))
        .collect();
    let folder = std::env::var("FLOOR_OUT").ok();
    let work = || {
        let attributes = PosixSpawnAttr::init().unwrap();
        while let number @ 1.. = left.fetch_sub(1, Ordering::Relaxed) {
            let mut actions = PosixSpawnFileActions::init().unwrap();
            let create = |folder| File::create(format!("{folder}/{number}")).unwrap();
            let output = folder.as_ref().map(create);
            if let Some(file) = &output {
                actions.add_dup2(file.as_raw_fd(), 1).unwrap();
                actions.add_dup2(1, 2).unwrap();
            }
            let pid = posix_spawn(
                command[0].as_c_str(),
                &actions,
                &attributes,
                &command,
                &environment,
            )
            .unwrap();
            assert_eq!(waitpid(pid, None), Ok(WaitStatus::Exited(pid, 0)));
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(work);
        scope.spawn(work);
    });
}
