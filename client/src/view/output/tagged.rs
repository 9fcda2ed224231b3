//! Puts a task's tag and a tab before each line of its output.

use std::io::{self, Write};

use bstr::ByteSlice;
use hqt_core::task::{Task, Variable};
use hqt_core::workload::Workload;
use hqt_core::workload::placeholder::ENTRY_VARIABLE;

use crate::taskfile::diagnostic::printable;

pub struct Tagged<'a> {
    to: &'a mut dyn Write,
    /// Without one, the output passes as it is.
    pub tag: Option<String>,
    is_in_line: bool,
}

/// Those of `--env` that all of the file's tasks have, and so tell none apart.
pub fn common_variables(workload: &Workload) -> Vec<Variable> {
    let first = workload.groups.iter().find(|group| !group.added);
    let mut common = first.map_or(Vec::new(), |it| it.spec.variables.clone());
    for group in &workload.groups {
        common.retain(|(name, _)| group.spec.sweep.names().all(|swept| swept != name));
        if !group.added {
            common.retain(|variable| group.spec.variables.contains(variable));
        }
    }
    common
}

/// As in GNU parallel, the values that make the task what it is, with spaces between. If it has none
/// but the `common` ones, its id.
pub fn tag_of(task: &Task, common: &[Variable]) -> String {
    let has_columns = task.variables.iter().any(|(name, _)| name == "HQ_ENTRY_1");
    let variables = task
        .listed_variables()
        .filter(|variable| !common.contains(variable))
        .filter(|(name, _)| !(has_columns && name == ENTRY_VARIABLE));
    let values: Vec<String> = variables.map(|(_, value)| printable(value)).collect();
    if values.is_empty() {
        task.attempt.task.to_string()
    } else {
        values.join(" ")
    }
}

impl<'a> Tagged<'a> {
    pub fn new(to: &'a mut dyn Write) -> Self {
        Self {
            to,
            tag: None,
            is_in_line: false,
        }
    }

    /// Ends a last line that lacks its newline, so that the next tag starts one.
    pub fn end_line(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.is_in_line) {
            self.to.write_all(b"\n")?;
        }
        Ok(())
    }
}

impl Write for Tagged<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(tag) = &self.tag else {
            return self.to.write(bytes);
        };
        for line in bytes.lines_with_terminator() {
            if !self.is_in_line {
                write!(self.to, "{tag}\t")?;
            }
            self.to.write_all(line)?;
            self.is_in_line = !line.ends_with(b"\n");
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.to.flush()
    }
}
