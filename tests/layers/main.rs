//! Checks the source's layers: which module may import which, and which must be free of I/O.
//!
//! Test code is exempt from both rules.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a test fails so")]

mod source;

mod names;

mod order;
mod purity;

use std::process::Command;

use hqt_tests::checkout;

use self::source::Source;

fn product() -> Source {
    let mut source = Source::default();
    source.add_crate("hqt_core", &checkout().join("core/src/lib.rs"));
    source.add_crate("hqt_executor", &checkout().join("executor/src/lib.rs"));
    source.add_crate("hqt", &checkout().join("client/src/main.rs"));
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
