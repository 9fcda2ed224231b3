//! Pure: no clock, file, variable, thread, socket or process.
//!
//! Decodes a request, and checks all of it that does not depend on the state of the run.

use super::error::{ApiError, Malformation};
use super::request::{Addition, Call};
use crate::workload::MAX_TASKS;
use crate::workload::sweep::{Dimension, Sweep};

pub fn decode(body: &[u8]) -> Result<Call, ApiError> {
    postcard::from_bytes(body).map_err(|_| ApiError::Malformed(Malformation::Undecodable))
}

/// Returns the number of tasks. Once an addition has passed, its indices are in range and the
/// arithmetic on its sweeps cannot overflow.
pub fn check_addition(addition: &Addition) -> Result<u32, ApiError> {
    let submission = &addition.submission;
    let mut combinations = Vec::new();
    for spec in &submission.specs {
        combinations.push(count_combinations(&spec.sweep)?);
    }

    let mut lines = 0u64;
    let mut tasks = 0u64;
    for group in &submission.groups {
        let Some(repeats) = combinations.get(group.spec as usize) else {
            return Err(ApiError::Malformed(Malformation::MissingSpec));
        };
        lines += u64::from(group.lines);
        tasks += u64::from(group.lines) * repeats;
        if tasks > MAX_TASKS.into() {
            return Err(ApiError::TooManyTasks);
        }
    }
    // A missing or spare line would shift every later task of the run onto another's command.
    if lines != addition.lines.len() as u64 {
        return Err(ApiError::Malformed(Malformation::WrongLineCount));
    }
    Ok(tasks as u32)
}

fn count_combinations(sweep: &Sweep) -> Result<u64, ApiError> {
    let mut combinations = 1u64;
    for dimension in &sweep.0 {
        let has_whole_rows = match dimension {
            Dimension::Numbers { .. } => true,
            Dimension::Rows { names, cells } => !names.is_empty() && cells.len() % names.len() == 0,
        };
        if !has_whole_rows || dimension.count() == 0 {
            return Err(ApiError::Malformed(Malformation::BrokenSweep));
        }
        combinations *= u64::from(dimension.count());
        if combinations > MAX_TASKS.into() {
            return Err(ApiError::TooManyTasks);
        }
    }
    Ok(combinations)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::Command;
    use crate::workload::group::{Group, Line, Spec, Submission};

    fn numbers(count: u32) -> Dimension {
        Dimension::Numbers {
            name: "i".into(),
            first: 1,
            step: 1,
            count,
            width: 0,
        }
    }

    /// Two lines, each swept over `dimensions`.
    fn addition(dimensions: Vec<Dimension>) -> Addition {
        let spec = Spec {
            sweep: Sweep(dimensions),
            ..Spec::default()
        };
        let group = Group {
            name: None,
            line_number: 1,
            spec: 0,
            lines: 2,
            after: Vec::new(),
            after_tasks: Vec::new(),
        };
        let line = Line {
            number: 1,
            command: Command::Shell("true".into()),
        };
        Addition {
            submission: Submission {
                specs: vec![spec],
                groups: vec![group],
                ..Submission::default()
            },
            lines: vec![line; 2],
            wants_end: false,
            is_tied: false,
            must_fit: false,
        }
    }

    fn malformed(how: Malformation) -> Result<u32, ApiError> {
        Err(ApiError::Malformed(how))
    }

    #[test]
    fn a_sound_addition_is_counted() {
        let sound = addition(vec![numbers(3), numbers(5)]);
        assert_eq!(check_addition(&sound), Ok(30));
    }

    #[test]
    fn groups_must_match_their_options_and_lines() {
        let mut stray = addition(Vec::new());
        stray.submission.groups[0].spec = 1;
        assert_eq!(check_addition(&stray), malformed(Malformation::MissingSpec));

        for sent in [1, 3] {
            let mut shifted = addition(Vec::new());
            shifted.lines.resize(sent, shifted.lines[0].clone());
            assert_eq!(
                check_addition(&shifted),
                malformed(Malformation::WrongLineCount)
            );
        }
    }

    #[test]
    fn sweeps_must_be_whole_and_within_the_limit() {
        let ragged = Dimension::Rows {
            names: vec!["a".into(), "b".into()],
            cells: ["1"; 3].into_iter().collect(),
        };
        for broken in [ragged, numbers(0)] {
            assert_eq!(
                check_addition(&addition(vec![broken])),
                malformed(Malformation::BrokenSweep)
            );
        }
        for sweep in [vec![numbers(u32::MAX); 3], vec![numbers(MAX_TASKS)]] {
            assert_eq!(
                check_addition(&addition(sweep)),
                Err(ApiError::TooManyTasks)
            );
        }
    }
}
