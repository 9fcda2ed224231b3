//! Checks the source: which module may import which, which must be free of I/O, and that it has none
//! of the banned idioms.
//!
//! Test code is exempt from the first two rules.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails so")]

mod source;

mod names;

mod idioms;
mod order;
mod purity;

use std::process::Command;

use hqt_tests::checkout;

use self::source::{PURE, Source};

fn product() -> Source {
    let mut source = Source::default();
    source.add_crate("hqt_core", &checkout().join("core/src/lib.rs"));
    source.add_crate("hqt_executor", &checkout().join("executor/src/lib.rs"));
    source.add_crate("hqt", &checkout().join("client/src/main.rs"));
    source.add_crate(
        "hqt_slurm_syntax",
        &checkout().join("slurm-syntax/src/lib.rs"),
    );
    source.add_crate("plugin", &checkout().join("spank-plugin/src/lib.rs"));
    source
}

#[test]
fn a_module_imports_only_those_declared_above_it() {
    let breaches = order::breaches(&product());
    assert!(breaches.is_empty(), "\n{}", breaches.join("\n"));
}

#[test]
fn pure_modules_do_no_io() {
    let breaches = purity::breaches(&product());
    assert!(breaches.is_empty(), "\n{}", breaches.join("\n"));
}

/// The two rules above go by the `mod` lines and the headers. This keeps an edit of those from
/// lifting the rules unnoticed.
#[test]
fn the_client_has_its_layers_and_the_modules_that_decide_are_pure() {
    let source = product();
    let module = |path: &str| {
        let name: Vec<String> = path.split("::").map(str::to_owned).collect();
        &source.modules[&name]
    };
    assert_eq!(
        module("hqt").children.join(" "),
        "logging taskfile slurm batch srun scheduler coordinator view runtime api doctor lookalike cli"
    );
    for path in [
        "hqt::coordinator",
        "hqt::scheduler",
        "hqt_core::ledger",
        "hqt_core::workload",
        "hqt_executor::node::state",
        "hqt_executor::placement",
    ] {
        assert!(module(path).is_pure, "{path} must start with: //! {PURE}");
    }
    for (name, module) in &source.modules {
        let name = name.join("::");
        if name.starts_with("hqt::coordinator") || name.starts_with("hqt::scheduler") {
            assert!(module.is_pure, "{name} may not opt out of being pure");
        }
    }
}

#[test]
fn no_file_has_a_banned_idiom() {
    let mut breaches = Vec::new();
    for folder in [
        "client",
        "core",
        "executor",
        "slurm-syntax",
        "spank-plugin",
        "tests",
    ] {
        breaches.extend(idioms::breaches(&checkout().join(folder)));
    }
    assert!(breaches.is_empty(), "\n{}", breaches.join("\n"));
}

/// The names of all the packages that are linked into `package`.
fn dependencies(package: &str) -> Vec<String> {
    let tree = Command::new(env!("CARGO"))
        .args(["tree", "--offline", "--edges=normal", "--prefix=none"])
        .args(["--package", package])
        .current_dir(checkout())
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&tree.stderr);
    assert!(tree.status.success(), "{errors}");
    String::from_utf8_lossy(&tree.stdout)
        .lines()
        .filter_map(|line| line.split(' ').next())
        .map(str::to_owned)
        .collect()
}

#[test]
fn the_core_links_no_hwloc_nvml_or_tokio() {
    let of_core = dependencies("hqt-core");
    let of_client = dependencies("hqt");
    for heavy in ["hwloc", "nvml", "tokio"] {
        let is_heavy = |name: &String| name.contains(heavy);
        assert!(!of_core.iter().any(is_heavy), "core/ depends on {heavy}");
        assert!(of_client.iter().any(is_heavy), "{heavy} was not looked for");
    }
}
