//! Finds the dependencies that could never be met.

use std::collections::HashMap;
use std::fmt;

use super::Workload;
use super::group::{Group, Submission, Wait};
use super::pairing::{Key, Pairing};
use super::row_index::RowIndexes;
use crate::ids::TaskId;

const NAMES_SHOWN: usize = 8;

/// What is wrong with the group that is opened on this line.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{cause}")]
pub struct Flaw {
    pub line_number: u32,
    pub cause: Cause,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Cause {
    #[error("the name `{0}` is already taken in this run; choose another")]
    NameTakenInRun(String),
    #[error("the name `{name}` is already taken, on line {line_number}")]
    NameTaken { name: String, line_number: u32 },
    #[error("nothing is named `{name}`; did you mean `{nearest}`?")]
    MisspeltName { name: String, nearest: String },
    #[error("nothing is named `{0}`; name what it waits for with --name")]
    UnknownName(String),
    #[error("the run has no task {0} to wait for")]
    UnknownTask(TaskId),
    #[error(
        "--after-each pairs tasks by their variables, and this group shares none with `{0}`; give both the same --for or --table, or use --after"
    )]
    NoSharedVariable(String),
    #[error("`{input}` has no task with {} to wait for; give both groups the same values", assignments(.key))]
    NoProducer { input: String, key: Key },
    #[error("the dependencies form a cycle, so none of these could start: {0}")]
    Cycle(Cycle),
}

/// The names and line numbers of groups, of which each waits for the next, and the last for the
/// first.
#[derive(Debug, PartialEq)]
pub struct Cycle(Vec<(String, u32)>);

/// The groups of a submission that have names.
type Named<'a> = HashMap<&'a str, &'a Group>;

/// Checks `submission`, whose groups may also wait for those of `earlier`.
pub fn check(submission: &Submission, earlier: &Workload) -> Result<(), Flaw> {
    let named = check_names(submission, earlier)?;
    if !submission.groups.iter().any(Group::waits) {
        return Ok(());
    }

    let mut indexes = RowIndexes::default();
    let sweep_of = |group: &Group| &submission.specs[group.spec as usize].sweep;
    for group in &submission.groups {
        for input in &group.after_tasks {
            let origin = earlier
                .origin_of(input.task)
                .ok_or_else(|| Cause::UnknownTask(input.task).in_group(group))?;
            if input.wait == Wait::Each {
                let pairing = Pairing::new(
                    &earlier.groups[origin.group].spec.sweep,
                    sweep_of(group),
                    &mut indexes,
                );
                check_pairing(&format!("task {}", input.task), &pairing)
                    .map_err(|cause| cause.in_group(group))?;
            }
        }
        for (wait, input) in &group.after {
            let producers = match (earlier.named(input), named.get(input.as_str())) {
                (Some(id), _) => &earlier.groups[id].spec.sweep,
                (None, Some(input)) => sweep_of(input),
                (None, None) => return Err(unknown_name(input, &named, earlier).in_group(group)),
            };
            if *wait == Wait::Each {
                let pairing = Pairing::new(producers, sweep_of(group), &mut indexes);
                check_pairing(input, &pairing).map_err(|cause| cause.in_group(group))?;
            }
        }
    }
    check_for_cycles(submission)
}

fn check_names<'a>(submission: &'a Submission, earlier: &Workload) -> Result<Named<'a>, Flaw> {
    let mut named = Named::new();
    for group in &submission.groups {
        let Some(name) = &group.name else {
            continue;
        };
        if earlier.named(name).is_some() {
            return Err(Cause::NameTakenInRun(name.clone()).in_group(group));
        }
        if let Some(first) = named.insert(name, group) {
            let cause = Cause::NameTaken {
                name: name.clone(),
                line_number: first.line_number,
            };
            return Err(cause.in_group(group));
        }
    }
    Ok(named)
}

fn unknown_name(name: &str, named: &Named<'_>, earlier: &Workload) -> Cause {
    match nearest(name, named.keys().copied().chain(earlier.names())) {
        Some(nearest) => Cause::MisspeltName {
            name: name.to_owned(),
            nearest: nearest.to_owned(),
        },
        None => Cause::UnknownName(name.to_owned()),
    }
}

fn check_pairing(input: &str, pairing: &Pairing) -> Result<(), Cause> {
    if pairing.shares_nothing() {
        return Err(Cause::NoSharedVariable(input.to_owned()));
    }
    match pairing.orphan() {
        Some(key) => Err(Cause::NoProducer {
            input: input.to_owned(),
            key,
        }),
        None => Ok(()),
    }
}

/// Earlier groups never wait for later ones, so a cycle lies within one submission.
fn check_for_cycles(submission: &Submission) -> Result<(), Flaw> {
    let mut alone = Workload::default();
    let groups = alone.append_file(submission.clone());
    let Err(cycle) = alone.in_dependency_order(groups) else {
        return Ok(());
    };

    let mut steps = Vec::new();
    for &id in &cycle {
        let group = &submission.groups[id];
        steps.push((group.name.clone().unwrap_or_default(), group.line_number));
    }
    Err(Cause::Cycle(Cycle(steps)).in_group(&submission.groups[cycle[0]]))
}

/// The one of `candidates` that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let mut close = Vec::new();
    for candidate in candidates {
        let distance = strsim::damerau_levenshtein(&word.to_lowercase(), &candidate.to_lowercase());
        let is_typo = distance <= 2.min(candidate.len().div_ceil(2));
        let is_prefix =
            word.len() > 2 && (candidate.starts_with(word) || word.starts_with(candidate));
        if is_typo || is_prefix {
            close.push((distance, candidate));
        }
    }
    close.into_iter().min().map(|(_, candidate)| candidate)
}

impl Cause {
    fn in_group(self, group: &Group) -> Flaw {
        Flaw {
            line_number: group.line_number,
            cause: self,
        }
    }
}

fn assignments(key: &Key) -> String {
    let assignments: Vec<String> = key
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    assignments.join(" ")
}

impl fmt::Display for Cycle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, line_number) in self.0.iter().take(NAMES_SHOWN) {
            write!(f, "`{name}` (line {line_number}) waits for ")?;
        }
        if self.0.len() > NAMES_SHOWN {
            write!(f, "{} more waits for ", self.0.len() - NAMES_SHOWN)?;
        }
        match self.0.first() {
            Some((name, line_number)) => write!(f, "`{name}` (line {line_number})"),
            None => Ok(()),
        }
    }
}
