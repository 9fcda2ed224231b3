//! The rule that a module imports only those declared above it.
//!
//! It holds among the children of every module. A module may also use what its own parent defines,
//! and a parent may use all its children.

use crate::names::resolve;
use crate::source::{Mentioned, Source};

/// A message for each import of a module that is declared further down, once for each file.
pub fn breaches(source: &Source) -> Vec<String> {
    let mut breaches = Vec::new();
    for (name, module) in &source.modules {
        let mut reported = Vec::new();
        for mention in &module.mentions {
            let Mentioned::Path(path) = &mention.what else {
                continue;
            };
            let target = resolve(source, name, mention, path);
            if let Some(problem) = upward_import(source, name, &target)
                && !reported.contains(&problem)
            {
                breaches.push(format!("{}: {problem}", module.place_of(mention)));
                reported.push(problem);
            }
        }
    }
    breaches
}

/// Compares the two siblings at which the paths part.
fn upward_import(source: &Source, importer: &[String], target: &[String]) -> Option<String> {
    let pairs = importer.iter().zip(target);
    let shared = pairs.take_while(|(ours, theirs)| ours == theirs).count();
    let parent = source.modules.get(&importer[..shared])?;
    let ours = importer.get(shared)?;
    let theirs = target.get(shared)?;
    let rank = |name: &String| parent.children.iter().position(|child| child == name);
    if rank(theirs)? < rank(ours)? {
        return None;
    }
    Some(format!(
        "`{ours}` imports `{theirs}`, which is declared below it in {}",
        importer[..shared].join("::")
    ))
}

/// The breaches in a crate whose module `low::first` has this text.
fn breaches_with(text: &str) -> Vec<String> {
    breaches(&Source::demo(&[
        ("lib.rs", "mod base; mod low; mod high;"),
        ("base.rs", "pub fn f() {}"),
        (
            "low/mod.rs",
            "mod first; mod second; use self::second::Late; struct Shared;",
        ),
        ("low/first.rs", text),
        ("low/second.rs", "use super::first; pub struct Late;"),
        ("high.rs", "use crate::{base, low::second}; pub fn g() {}"),
    ]))
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    for text in [
        "use crate::high;",
        "use crate::{base::f, high::{g as other}};",
        "use super::super::high::*;",
        "fn f() { crate::high::g(); }",
        "fn f() { println!(\"{:?}\", [crate::high::g()]); }",
        "struct S { #[arg(value_parser = crate::high::g)] field: u8 }",
    ] {
        assert_eq!(
            breaches_with(text),
            ["low/first.rs:1: `low` imports `high`, which is declared below it in demo"],
            "{text}"
        );
    }
    for text in ["\nuse super::second::Late;", "\nuse super::Late;"] {
        assert_eq!(
            breaches_with(text),
            ["low/first.rs:2: `first` imports `second`, which is declared below it in demo::low"],
        );
    }
}

#[test]
fn imports_from_above_and_in_tests_are_allowed() {
    let text = "use crate::base::f; use super::Shared; #[cfg(test)] mod tests { use crate::high; }";
    assert_eq!(breaches_with(text), [""; 0]);
}
