//! Makes a panic in any thread end the whole process, visibly.
//!
//! By default only the thread would end, and the others would wait for it for ever with the
//! allocation idle. A run is safe against its processes being killed at any point, so to abort is
//! the safest thing to do.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::panic::PanicHookInfo;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};

use super::stderr_queue;
use super::thread::spawn_without_signals;

/// How long the report may wait for a blocked stderr.
const REPORT_TIMEOUT_SECONDS: u32 = 3;

/// `role` says what this process is, such as "coordinator".
pub fn abort_on_panic(role: &str) {
    let role = role.to_owned();
    std::panic::set_hook(Box::new(move |panic| {
        end_even_if_blocked();
        stderr_queue::flush();
        stderr_queue::write_now(report(&role, panic).as_bytes());
        std::process::abort();
    }));
}

fn end_even_if_blocked() {
    let abort_later = || {
        std::thread::sleep(Duration::from_secs(REPORT_TIMEOUT_SECONDS.into()));
        std::process::abort();
    };
    if spawn_without_signals("abort", abort_later).is_err() {
        // There are no threads to be had, which may well be what caused the panic.
        let _ = SigSet::from(Signal::SIGALRM).thread_unblock();
        nix::unistd::alarm::set(REPORT_TIMEOUT_SECONDS);
    }
}

fn report(role: &str, panic: &PanicHookInfo<'_>) -> String {
    let payload = panic.payload();
    let message = if let Some(message) = payload.downcast_ref::<&str>() {
        message
    } else if let Some(message) = payload.downcast_ref::<String>() {
        message.as_str()
    } else {
        "no message"
    };
    let place = panic
        .location()
        .map_or_else(|| "an unknown place".to_owned(), ToString::to_string);

    let mut report = String::new();
    let backtrace = Backtrace::capture();
    if backtrace.status() == BacktraceStatus::Captured {
        report.push_str(&backtrace.to_string());
    }
    report.push_str(&format!(
        "hqt: internal error in {role} on {node}, thread {thread}, at {place}: {message}\n\
         hqt: this is a bug in hqt {version}; please report it. Stored results are safe, and the \
         same command continues the run\n",
        node = hqt_executor::node::name(),
        thread = std::thread::current().name().unwrap_or("unnamed"),
        version = env!("CARGO_PKG_VERSION"),
    ));
    report
}
