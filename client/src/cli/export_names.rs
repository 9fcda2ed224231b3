//! The names of the files of `hqt export --as`. Whatever a value holds, they lie inside the folder.

use std::collections::HashMap;
use std::path::{Component, PathBuf};

use bstr::{BString, ByteSlice};
use hqt_core::ids::{IdRange, IdSet, TaskId};
use hqt_core::paths::{path, path_bytes};
use hqt_core::rundir::catalog::Catalog;
use hqt_core::task::{Stream, Variable};
use hqt_core::workload::placeholder::ENTRY_VARIABLE;
use hqt_core::workload::varying::Pattern;
use xxhash_rust::xxh3::xxh3_64;

use super::by_value::hint;
use super::error::{CliError, usage};
use crate::taskfile::patterns;

const STREAM: &str = "stream";
const GROUP: &str = "name";
const UNNAMED_GROUP: &str = "tasks";

pub struct FileNames {
    /// One for each part of the path.
    parts: Vec<Pattern>,
}

pub fn stream_name(stream: Stream) -> &'static str {
    match stream {
        Stream::Stdout => "stdout",
        Stream::Stderr => "stderr",
        Stream::Value => "value",
    }
}

/// As in the CSV, a variable with one of our own names has `var_` before it.
fn as_placeholder(variable: String) -> String {
    if variable == GROUP || variable == STREAM {
        format!("var_{variable}")
    } else {
        variable
    }
}

/// A value as part of one file's name.
fn as_name(value: &[u8]) -> BString {
    let is_special = |byte: u8| byte == b'/' || byte.is_ascii_control();
    value
        .iter()
        .map(|&byte| if is_special(byte) { b'_' } else { byte })
        .collect()
}

impl FileNames {
    pub fn new(text: &std::path::Path, catalog: &Catalog) -> Result<Self, CliError> {
        let mut parts = Vec::new();
        for component in text.components().filter(|it| *it != Component::CurDir) {
            let Component::Normal(part) = component else {
                return usage(
                    "--as: the files lie inside DIR, so it cannot start with / or have .. in it",
                );
            };
            parts.push(patterns::parse(&path_bytes(part.as_ref()), |_| true));
        }
        let names = Self { parts };

        let mut known: Vec<String> = catalog
            .workload
            .variable_names()
            .into_iter()
            .map(as_placeholder)
            .collect();
        known.extend([STREAM, GROUP].map(String::from));
        let has_entries = known.iter().any(|it| it == ENTRY_VARIABLE);
        let is_known = |name: &String| {
            known.contains(name) || (has_entries && name.starts_with(ENTRY_VARIABLE))
        };
        if let Some(unknown) = names.variables().find(|name| !is_known(name)) {
            let hint = hint(unknown, known.iter().map(String::as_str), "variables");
            return usage(format!("--as: no task has a variable `{unknown}`{hint}"));
        }
        if names.parts.is_empty() {
            return usage("--as: it needs the name of a file, such as '{name}/{#}.{stream}'");
        }
        Ok(names)
    }

    fn variables(&self) -> impl Iterator<Item = &String> {
        self.parts.iter().flat_map(Pattern::names)
    }

    /// Without `{stream}` there is a name only for the output.
    pub fn streams(&self) -> &'static [Stream] {
        if self.variables().any(|it| it == STREAM) {
            &Stream::BOTH
        } else {
            &[Stream::Stdout]
        }
    }

    /// A variable that the task lacks stands for its id.
    pub fn of(
        &self,
        id: TaskId,
        stream: Stream,
        catalog: &mut Catalog,
    ) -> Result<PathBuf, CliError> {
        let origin = catalog.workload.origin_of(id);
        let group = origin.and_then(|it| catalog.workload.groups[it.group].name.clone());
        // The last of one name wins.
        let mut values: Vec<Variable> = self
            .variables()
            .map(|name| (name.clone(), id.to_string().into()))
            .collect();
        for (name, value) in catalog.task(id)?.map(|it| it.variables).unwrap_or_default() {
            values.push((as_placeholder(name), value));
        }
        values.push((
            GROUP.to_owned(),
            group.as_deref().unwrap_or(UNNAMED_GROUP).into(),
        ));
        values.push((STREAM.to_owned(), stream_name(stream).into()));
        for (_, value) in &mut values {
            *value = as_name(value);
        }

        let mut file = PathBuf::new();
        for part in &self.parts {
            let mut name = part.fill(id, &values);
            if name.find_not_byteset(".").is_none() {
                name.insert(0, b'_');
            }
            file.push(path(&name));
        }
        Ok(file)
    }

    /// Refuses if two of `tasks` would have one file.
    pub fn require_distinct(&self, tasks: &IdSet, catalog: &mut Catalog) -> Result<(), CliError> {
        let mut owners: HashMap<u64, TaskId> = HashMap::new();
        for task in tasks.iter().flat_map(IdRange::iter) {
            let file = self.of(task, Stream::Stdout, catalog)?;
            if let Some(other) = owners.insert(xxh3_64(&path_bytes(&file)), task) {
                return usage(format!(
                    "--as: tasks {other} and {task} would both be {}. Add {{name}}, {{#}} or a variable that tells them apart",
                    file.display()
                ));
            }
        }
        Ok(())
    }
}
