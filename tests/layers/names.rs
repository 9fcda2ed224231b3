//! Finds out what a path, as it is written in some module, stands for.

use crate::source::{Mention, Name, Source, extended};

/// More imports of imports than this are a circle, as `use a::a;` makes one.
const MAX_IMPORTS_FOLLOWED: usize = 8;

/// The full name of what `path` stands for, by the module that defines it. A name from another
/// package starts with that package's.
pub fn resolve(source: &Source, module: &[String], mention: &Mention, path: &[String]) -> Name {
    let mut path = path.to_vec();
    if path[0] == "Self"
        && let Some(own_type) = mention.within.first()
    {
        path[0].clone_from(own_type);
    }
    follow(source, module, &path, MAX_IMPORTS_FOLLOWED)
}

fn follow(source: &Source, start: &[String], path: &[String], imports_left: usize) -> Name {
    let mut name = start.to_vec();
    for (index, segment) in path.iter().enumerate() {
        let Some(module) = source.modules.get(&name) else {
            name.push(segment.clone());
            continue;
        };
        let is_last = index == path.len() - 1;
        let import = module.imports.get(segment);
        if segment == "crate" {
            name.truncate(1);
        } else if segment == "super" {
            name.pop();
        } else if segment == "self" {
            continue;
        } else if module.children.contains(segment) && !(is_last && import.is_some()) {
            name.push(segment.clone());
        } else if let Some(import) = import
            && imports_left > 0
        {
            name = follow(source, &name, import, imports_left - 1);
        } else if index > 0 || module.items.contains(segment) {
            name.push(segment.clone());
        } else {
            name = extended(&[], segment);
        }
    }
    name
}
