//! `floor COUNT PROGRAM ARGUMENT...`: two threads that do nothing but `posix_spawn` and `waitpid`.

use std::ffi::CString;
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
    let work = || {
        let actions = PosixSpawnFileActions::init().unwrap();
        let attributes = PosixSpawnAttr::init().unwrap();
        while left.fetch_sub(1, Ordering::Relaxed) > 0 {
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
