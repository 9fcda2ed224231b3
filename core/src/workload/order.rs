//! Sorts groups by their dependencies.
//!
//! It is a depth-first search, with a stack of its own since a chain can be 100,000 groups long.
//! The search starts from the groups that nothing waits for, so that the inputs of one consumer
//! come together, and that consumer can start early.

use std::ops::Range;

use super::TaskGroup;
use crate::ids::{GroupId, IdRange};

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Unvisited,
    OnPath,
    Sorted,
}

/// A group on the search's path.
struct Step {
    group: GroupId,
    inputs_visited: usize,
}

struct Search<'a> {
    all: &'a [TaskGroup],
    first: GroupId,
    /// For the groups from `first` on.
    marks: Vec<Mark>,
    order: Vec<GroupId>,
}

/// The `groups`, which are the last of `all`, each after its inputs; or else a cycle.
pub(super) fn sort(
    all: &[TaskGroup],
    groups: Range<GroupId>,
) -> Result<Vec<GroupId>, Vec<GroupId>> {
    let first = groups.start;
    let mut is_input = vec![false; groups.size() as usize];
    for group in groups.iter() {
        for &(_, input) in &all[group.0 as usize].after {
            if input >= first {
                is_input[(input - first) as usize] = true;
            }
        }
    }

    let mut search = Search {
        all,
        first,
        marks: vec![Mark::Unvisited; is_input.len()],
        order: Vec::with_capacity(is_input.len()),
    };
    let final_consumers = groups
        .iter()
        .filter(|&group| !is_input[(group - first) as usize]);
    // Only a cycle leaves groups that no final consumer leads to.
    for root in final_consumers.chain(groups.iter()) {
        search.visit(root)?;
    }
    Ok(search.order)
}

impl Search<'_> {
    fn visit(&mut self, root: GroupId) -> Result<(), Vec<GroupId>> {
        let mut path = Vec::new();
        self.enter(root, &mut path)?;
        while let Some(step) = path.last_mut() {
            let group = step.group;
            let next_input = self.all[group.0 as usize].after.get(step.inputs_visited);
            step.inputs_visited += 1;
            match next_input {
                Some(&(_, input)) if input < self.first => {}
                Some(&(_, input)) => self.enter(input, &mut path)?,
                None => {
                    *self.mark(group) = Mark::Sorted;
                    self.order.push(group);
                    path.pop();
                }
            }
        }
        Ok(())
    }

    fn enter(&mut self, group: GroupId, path: &mut Vec<Step>) -> Result<(), Vec<GroupId>> {
        match *self.mark(group) {
            Mark::Unvisited => {
                *self.mark(group) = Mark::OnPath;
                path.push(Step {
                    group,
                    inputs_visited: 0,
                });
                Ok(())
            }
            Mark::OnPath => {
                let groups = path.iter().map(|step| step.group);
                Err(groups.skip_while(|&other| other != group).collect())
            }
            Mark::Sorted => Ok(()),
        }
    }

    fn mark(&mut self, group: GroupId) -> &mut Mark {
        &mut self.marks[(group - self.first) as usize]
    }
}
