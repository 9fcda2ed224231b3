//! Finds the dependencies that could never be met.

use std::collections::HashMap;

use super::Workload;
use super::group::{Group, Submission, Wait};
use super::pairing::Pairing;
use crate::ids::GroupId;

const NAMES_SHOWN: usize = 8;

#[derive(Debug, PartialEq)]
pub struct Flaw {
    pub line_number: u32,
    pub message: String,
}

/// The one of `candidates` that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let distances = candidates.into_iter().map(|candidate| {
        (
            strsim::damerau_levenshtein(&word.to_lowercase(), &candidate.to_lowercase()),
            candidate,
        )
    });
    let is_close = |&(distance, candidate): &(usize, &str)| {
        distance <= 2.min(candidate.len().div_ceil(2))
            || (word.len() > 2 && (candidate.starts_with(word) || word.starts_with(candidate)))
    };
    distances
        .filter(is_close)
        .min()
        .map(|(_, candidate)| candidate)
}

/// Checks `part`, whose groups may also wait for those of `earlier`.
pub fn check(submission: &Submission, earlier: &Workload) -> Result<(), Flaw> {
    if submission
        .groups
        .iter()
        .all(|group| group.name.is_none() && group.after.is_empty())
    {
        return Ok(());
    }
    let flaw = |group: &Group, message| {
        Err(Flaw {
            line_number: group.line_number,
            message,
        })
    };
    let mut named: HashMap<&str, &Group> = HashMap::new();
    for group in &submission.groups {
        if let Some(name) = group
            .name
            .as_ref()
            .filter(|name| earlier.named(name).is_some())
        {
            return flaw(
                group,
                format!("the name `{name}` is already taken in this run; choose another"),
            );
        }
        if let Some(name) = &group.name
            && let Some(first) = named.insert(name, group)
        {
            return flaw(
                group,
                format!(
                    "the name `{name}` is already taken, on line {}",
                    first.line_number
                ),
            );
        }
    }

    let sweep_of = |group: &Group| &submission.specs[group.spec as usize].sweep;
    for group in &submission.groups {
        for (wait, name) in &group.after {
            let before = earlier.named(name).map(|id| &earlier.groups[id].spec.sweep);
            let Some(producers) =
                before.or_else(|| named.get(name.as_str()).map(|input| sweep_of(input)))
            else {
                let hint = nearest(name, named.keys().copied().chain(earlier.names()))
                    .map(|other| format!("did you mean `{other}`?"));
                return flaw(
                    group,
                    format!(
                        "nothing is named `{name}`; {}",
                        hint.unwrap_or("name what it waits for with --name".to_owned())
                    ),
                );
            };
            if *wait == Wait::Each {
                let pairing = Pairing::new(producers, sweep_of(group));
                if pairing.shares_nothing() {
                    return flaw(
                        group,
                        format!(
                            "--after-each pairs tasks by their variables, and this group shares none with `{name}`; give both the same --for or --table, or use --after"
                        ),
                    );
                }
                if let Some(key) = pairing.orphan(producers, sweep_of(group)) {
                    let values: Vec<String> = key
                        .iter()
                        .map(|(name, value)| format!("{name}={value}"))
                        .collect();
                    return flaw(
                        group,
                        format!(
                            "`{name}` has no task with {} to wait for; give both groups the same values",
                            values.join(" ")
                        ),
                    );
                }
            }
        }
    }

    let mut alone = Workload::default();
    let groups = alone.append(submission.clone(), false);
    let Err(cycle) = alone.in_dependency_order(groups) else {
        return Ok(());
    };
    let step = |&id: &GroupId| {
        format!(
            "`{}` (line {})",
            submission.groups[id].name.as_deref().unwrap_or_default(),
            submission.groups[id].line_number
        )
    };
    let mut steps: Vec<String> = cycle.iter().take(NAMES_SHOWN).map(step).collect();
    steps
        .extend((cycle.len() > NAMES_SHOWN).then(|| format!("{} more", cycle.len() - NAMES_SHOWN)));
    steps.push(step(&cycle[0]));
    flaw(
        &submission.groups[cycle[0]],
        format!(
            "the dependencies form a cycle, so none of these could start: {}",
            steps.join(" waits for ")
        ),
    )
}
