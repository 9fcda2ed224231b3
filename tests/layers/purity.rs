//! The rule that a pure module has no clock, file, variable, thread, socket or process.
//!
//! An item does I/O if it mentions a part of a library that does, or another item that does. So a
//! pure module may use the plain data and functions of any module, but no function that leads to
//! I/O, and no type that holds a file or the like.
//!
//! Types are not inferred. A method call is taken to be that of every type which its module
//! mentions and which has a method of that name.

use std::collections::{BTreeMap, BTreeSet};

use crate::names::resolve;
use crate::source::{Mention, Mentioned, Module, Name, PURE, Source, extended};

/// Everything under these paths does I/O, but for `HARMLESS` and constants.
const IO_PATHS: [&str; 27] = [
    "getrandom",
    "hwlocality",
    "indicatif",
    "libc",
    "nix",
    "nvml_wrapper",
    "procfs",
    "socket2",
    "std::env",
    "std::fs",
    "std::io::pipe",
    "std::io::stderr",
    "std::io::stdin",
    "std::io::stdout",
    "std::net",
    "std::os::fd",
    "std::os::unix::fs",
    "std::os::unix::net",
    "std::path::absolute",
    "std::process",
    "std::sync::mpsc",
    "std::thread",
    "std::time::Instant",
    "std::time::SystemTime::now",
    "tempfile",
    "tokio",
    "xattr",
];
/// Plain data.
const HARMLESS: [&str; 6] = [
    "nix::errno::Errno",
    "nix::sys::signal::Signal",
    "std::net::IpAddr",
    "std::net::Ipv4Addr",
    "std::net::Ipv6Addr",
    "std::net::SocketAddr",
];
/// Those of `Path` and `SystemTime`, which need no import that would give them away.
const IO_METHODS: [&str; 11] = [
    "canonicalize",
    "elapsed",
    "exists",
    "is_dir",
    "is_file",
    "is_symlink",
    "metadata",
    "read_dir",
    "read_link",
    "symlink_metadata",
    "try_exists",
];
const IO_MACROS: [&str; 5] = ["dbg", "eprint", "eprintln", "print", "println"];

/// One mention, with all that it may stand for.
struct Use<'a> {
    module: &'a Module,
    mention: &'a Mention,
    /// The item that it is part of.
    user: Option<Name>,
    targets: Vec<Name>,
}

/// A message for each use of I/O in a pure module.
pub fn breaches(source: &Source) -> Vec<String> {
    let mut uses = Vec::new();
    for (name, module) in &source.modules {
        uses.extend(uses_in(source, name, module));
    }

    // Each item that does I/O, with the chain by which it does. The users of such an item are added
    // in the next pass. A pure item is reported, and does not make its users guilty too.
    let mut io_items: BTreeMap<Name, String> = BTreeMap::new();
    loop {
        let known = io_items.len();
        for one_use in uses.iter().filter(|one_use| !one_use.module.is_pure) {
            if let Some(user) = &one_use.user
                && !io_items.contains_key(user)
                && let Some(chain) = chain_to_io(one_use, &io_items)
            {
                io_items.insert(user.clone(), chain);
            }
        }
        if io_items.len() == known {
            break;
        }
    }

    let mut breaches = Vec::new();
    for one_use in uses.iter().filter(|one_use| one_use.module.is_pure) {
        if let Some(chain) = chain_to_io(one_use, &io_items) {
            let place = one_use.module.place_of(one_use.mention);
            breaches.push(format!("{place}: pure code uses {chain}"));
        }
    }
    breaches.dedup();
    breaches
}

fn uses_in<'a>(source: &Source, name: &[String], module: &'a Module) -> Vec<Use<'a>> {
    let mut named = BTreeSet::new();
    for mention in &module.mentions {
        if let Mentioned::Path(path) = &mention.what {
            named.insert(resolve(source, name, mention, path));
        }
    }
    let mut uses = Vec::new();
    for mention in &module.mentions {
        let targets = match &mention.what {
            Mentioned::Path(path) => vec![resolve(source, name, mention, path)],
            Mentioned::Method(method) => named
                .iter()
                .filter(|owner| is_our_type(source, owner))
                .map(|owner| extended(owner, method))
                .collect(),
            Mentioned::Macro(_) => Vec::new(),
        };
        let is_in_item = !mention.within.is_empty();
        uses.push(Use {
            module,
            mention,
            user: is_in_item.then(|| resolve(source, name, mention, &mention.within)),
            targets,
        });
    }
    uses
}

fn is_our_type(source: &Source, name: &[String]) -> bool {
    name.split_last().is_some_and(|(last, module)| {
        last.starts_with(char::is_uppercase) && source.modules.contains_key(module)
    })
}

/// How this use leads to I/O, if it does.
fn chain_to_io(one_use: &Use<'_>, io_items: &BTreeMap<Name, String>) -> Option<String> {
    match &one_use.mention.what {
        Mentioned::Method(name) if IO_METHODS.contains(&name.as_str()) => {
            return Some(format!(".{name}()"));
        }
        Mentioned::Macro(name) if IO_MACROS.contains(&name.as_str()) => {
            return Some(format!("{name}!"));
        }
        _ => {}
    }
    for target in &one_use.targets {
        if let Some(chain) = io_items.get(target) {
            return Some(format!("{} -> {chain}", target.join("::")));
        }
        if is_library_io(target) {
            return Some(target.join("::"));
        }
    }
    None
}

fn is_library_io(name: &[String]) -> bool {
    let is_under = |path: &&str| {
        let depth = path.split("::").count();
        name.iter().take(depth).eq(path.split("::"))
    };
    let is_constant = name
        .last()
        .is_some_and(|last| !last.contains(char::is_lowercase));
    IO_PATHS.iter().any(is_under) && !HARMLESS.iter().any(is_under) && !is_constant
}

/// The breaches in a crate whose pure module `policy` has a child with this text.
fn breaches_with(text: &str) -> Vec<String> {
    let disk = "use std::fs::{self, File};
        pub struct Name(String);
        pub struct Open(File);
        impl Name {
            pub fn new() -> Self { Self(String::new()) }
            pub fn load(&self) { slurp() }
        }
        fn slurp() { fs::read(\"x\"); }
        pub fn read() { Name::new().load() }
        pub fn twice(n: u8) -> u8 { 2 * n }";
    breaches(&Source::demo(&[
        ("lib.rs", "mod disk; mod policy;"),
        ("disk.rs", disk),
        ("policy/mod.rs", &format!("//! {PURE}\nmod rule;")),
        ("policy/rule.rs", text),
    ]))
}

#[test]
fn io_is_found_however_it_is_reached() {
    let load = "demo::disk::Name::load -> demo::disk::slurp -> std::fs::read";
    for (text, chain) in [
        ("use std::time::{Duration, Instant};", "std::time::Instant"),
        (
            "use std::time::SystemTime as T; fn f() { T::now(); }",
            "std::time::SystemTime::now",
        ),
        (
            "fn f() { format!(\"{:?}\", std::env::var(\"A\")); }",
            "std::env::var",
        ),
        ("fn f() { tokio::spawn(g()); }", "tokio::spawn"),
        ("fn f(path: &Path) -> bool { path.exists() }", ".exists()"),
        ("fn f() { UNIX_EPOCH.elapsed(); }", ".elapsed()"),
        ("fn f() { eprintln!(); }", "eprintln!"),
        (
            "struct S(crate::disk::Open);",
            "demo::disk::Open -> std::fs::File",
        ),
        ("fn f(name: crate::disk::Name) { name.load() }", load),
        (
            "use crate::disk; fn f() { disk::read() }",
            &format!("demo::disk::read -> {load}"),
        ),
    ] {
        let expected = format!("policy/rule.rs:1: pure code uses {chain}");
        assert_eq!(breaches_with(text), [expected], "{text}");
    }
}

#[test]
fn plain_data_tests_and_exempt_files_are_allowed() {
    for text in [
        "use crate::disk::{Name, twice}; fn f() { Name::new(); twice(1); libc::SIGKILL; }",
        "#[cfg(test)] mod tests { use std::fs; } #[cfg(test)] fn f() { std::env::args(); }",
        "//! Not pure: it reads the file.\nuse std::fs;",
    ] {
        assert_eq!(breaches_with(text), [""; 0], "{text}");
    }
}
