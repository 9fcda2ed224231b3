//! Pure: no clock, file, variable, thread, socket or process.
//!
//! The value of `--array`, such as `0,6,16-32:4%10`.

use std::collections::BTreeSet;

use bstr::BString;
use hqt_core::job::INDEX;
use hqt_core::task::Variable;
use hqt_core::workload::MAX_TASKS;
use hqt_core::workload::sweep::Dimension;

use super::error::BatchError;

/// Of several ranges, each index is stored.
const MAX_LISTED: u32 = 4_000_000;
const EXPECTED: &str = "a list of indices such as 1-500, 0,6,16-32, 0-15:4 or 1-500%20, with up to 100 million in one range or 4 million in several";

#[derive(Debug, PartialEq)]
pub struct Array {
    pub indices: Dimension,
    pub throttle: Option<u32>,
    /// `SLURM_ARRAY_TASK_COUNT` and its kin.
    pub variables: Vec<Variable>,
}

#[derive(Clone, Copy)]
struct Stretch {
    first: u32,
    count: u32,
    step: u32,
}

impl Stretch {
    fn parse(text: &str) -> Option<Self> {
        let (range, step) = text.split_once(':').unwrap_or((text, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let first: u32 = first.parse().ok()?;
        let step: u32 = step.parse().ok()?;
        let steps = last
            .parse::<u32>()
            .ok()?
            .checked_sub(first)?
            .checked_div(step)?;
        (steps < MAX_TASKS && last.parse::<i32>().is_ok()).then(|| Self {
            first,
            count: steps + 1,
            step,
        })
    }

    fn index(self, row: u32) -> u32 {
        self.first + row * self.step
    }
}

impl Array {
    pub fn parse(text: &BString) -> Result<Self, BatchError> {
        Self::read(&text.to_string())
            .ok_or_else(|| BatchError::BadValue("array", text.clone(), EXPECTED))
    }

    fn read(text: &str) -> Option<Self> {
        let text = text.trim().replace(['[', ']'], "");
        let (list, throttle) = text.split_once('%').unwrap_or((&text, "0"));
        let stretches: Vec<Stretch> = list
            .trim_end_matches(',')
            .split(',')
            .map(Stretch::parse)
            .collect::<Option<_>>()?;
        let indices = match stretches[..] {
            [Stretch { first, count, step }] => Dimension::Numbers {
                name: INDEX.to_owned(),
                first: first.into(),
                step: step.into(),
                count,
                width: 0,
            },
            _ => listed(&stretches)?,
        };

        let facts = [
            ("COUNT", indices.count()),
            ("MIN", stretches.iter().map(|it| it.first).min()?),
            (
                "MAX",
                stretches.iter().map(|it| it.index(it.count - 1)).max()?,
            ),
            (
                "STEP",
                stretches
                    .iter()
                    .map(|it| it.step)
                    .find(|&step| step > 1)
                    .unwrap_or(1),
            ),
        ];
        let variable = |(name, value): (&str, u32)| {
            (format!("SLURM_ARRAY_TASK_{name}"), value.to_string().into())
        };
        Some(Self {
            indices,
            throttle: Some(throttle.parse().ok()?).filter(|&most| most > 0),
            variables: facts.map(variable).into(),
        })
    }
}

/// In ascending order, and each once.
fn listed(stretches: &[Stretch]) -> Option<Dimension> {
    let total: u64 = stretches.iter().map(|it| u64::from(it.count)).sum();
    if total > MAX_LISTED.into() {
        return None;
    }
    let indices: BTreeSet<u32> = stretches
        .iter()
        .flat_map(|&it| (0..it.count).map(move |row| it.index(row)))
        .collect();
    Some(Dimension::list(
        INDEX.to_owned(),
        indices.iter().map(u32::to_string),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn indices(text: &str) -> Option<String> {
        let array = Array::read(text)?;
        let rows = (0..array.indices.count()).map(|row| array.indices.row(row)[0].1.to_string());
        Some(Vec::from_iter(rows).join(" "))
    }

    #[test]
    fn every_form_of_slurms_is_read() {
        assert_eq!(indices("0-15:4").unwrap(), "0 4 8 12");
        assert_eq!(indices("16-18,0,6,17%2").unwrap(), "0 6 16 17 18");
        assert_eq!(indices("[1-2]").unwrap(), "1 2");
        assert_eq!(Array::read("1-9%4").unwrap().throttle, Some(4));
        for text in [
            "",
            "5-3",
            "1-4:0",
            "a",
            "1-4%x",
            "-1",
            "0-4294967295",
            "1,2-9000000",
        ] {
            assert_eq!(indices(text), None, "{text}");
        }
    }
}
