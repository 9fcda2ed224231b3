//! A script that is running, and waiting for things to happen.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::Outcome;

/// Far longer than anything takes on a busy machine. It bounds a failure, and measures nothing.
/// `HQT_TEST_DEADLINE=SECONDS` shortens the wait for a test that is being mended.
fn deadline() -> Duration {
    let given = std::env::var("HQT_TEST_DEADLINE").map(|text| text.parse().unwrap());
    Duration::from_secs(given.unwrap_or(240))
}

/// Waits for `condition`, and fails with `what` if it never comes.
#[track_caller]
pub fn until(what: &str, condition: impl FnMut() -> bool) {
    assert!(comes_true(condition), "it never happened that {what}");
}

fn comes_true(mut condition: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !condition() {
        if began.elapsed() > deadline() {
            return false;
        }
        std::thread::sleep(
            (began.elapsed() / 10).clamp(Duration::from_millis(2), deadline() / 1000),
        );
    }
    true
}

/// The one child of a process that only forks and waits, as nsenter and unshare do.
pub(crate) fn child_of(parent: &Child) -> Option<Pid> {
    let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", parent.id()));
    children.ok()?.trim().parse().ok().map(Pid::from_raw)
}

fn contents(file: &File) -> Vec<u8> {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    bytes
}

pub struct Job {
    script: String,
    nsenter: Child,
    output: File,
    errors: File,
}

impl Job {
    pub(crate) fn start(script: &str, mut command: Command) -> Self {
        let output = tempfile::tempfile().unwrap();
        let errors = tempfile::tempfile().unwrap();
        command
            .stdout(output.try_clone().unwrap())
            .stderr(errors.try_clone().unwrap());
        let nsenter = command.stdin(Stdio::null()).spawn().unwrap();
        Self {
            script: script.to_owned(),
            nsenter,
            output,
            errors,
        }
    }

    /// Signals the script's own process, which a script of one command has become.
    pub fn signal(&self, signal: Signal) {
        kill(child_of(&self.nsenter).expect("it has ended"), signal).unwrap();
    }

    fn so_far(&self, status: i32) -> Outcome {
        let errors = String::from_utf8_lossy(&contents(&self.errors)).into_owned();
        Outcome {
            script: self.script.clone(),
            status,
            bytes: contents(&self.output),
            errors,
        }
    }

    pub fn has_ended(&mut self) -> bool {
        self.nsenter.try_wait().unwrap().is_some()
    }

    /// Waits until it has written `text`, to either stream.
    #[track_caller]
    pub fn until_it_says(&mut self, text: &str) {
        let has_said =
            |so_far: Outcome| so_far.errors.contains(text) || so_far.text().contains(text);
        comes_true(|| self.has_ended() || has_said(self.so_far(-1)));
        assert!(
            has_said(self.so_far(-1)),
            "it never said {text:?}: {:#?}",
            self.so_far(-1).errors
        );
    }

    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        let has_ended = comes_true(|| self.has_ended());
        assert!(
            has_ended,
            "it never ended: {}\n{}",
            self.script,
            self.so_far(-1).errors
        );
        let status = self.nsenter.wait().unwrap();
        self.so_far(status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
    }
}

impl Drop for Job {
    /// A namespace cannot end while nsenter, stopped with its child, has yet to reap it.
    fn drop(&mut self) {
        let _ = self.nsenter.kill();
        let _ = self.nsenter.wait();
    }
}
