//! Divides a spool's headroom among the executors, so that together they stop short of the limit.

use serde::{Deserialize, Serialize};

/// What one executor may write to one spool until it hears again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Allowance {
    /// Nothing is known, so only a failed write can tell.
    Unknown,
    Bytes(u64),
    /// Its next write does not fit.
    Refused,
}

/// An allowance for each executor, given the size of the write that each is waiting with, or 0.
pub fn divide(spendable: Option<u64>, waiting: &[u64]) -> Vec<Allowance> {
    let Some(mut left) = spendable else {
        return vec![Allowance::Unknown; waiting.len()];
    };
    let mut serve = |&need: &u64| {
        left = left.checked_sub(need)?;
        Some(need)
    };
    let served: Vec<Option<u64>> = waiting.iter().map(&mut serve).collect();
    let each = left / served.iter().flatten().count().max(1) as u64;
    served
        .into_iter()
        .map(|need| need.map_or(Allowance::Refused, |need| Allowance::Bytes(need + each)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::Allowance::{Bytes, Refused, Unknown};
    use super::*;

    #[test]
    fn those_who_wait_come_first_and_the_sum_stays_within_the_headroom() {
        assert_eq!(divide(Some(90), &[0, 0, 0]), [Bytes(30); 3]);
        assert_eq!(
            divide(Some(90), &[0, 70, 50]),
            [Bytes(10), Bytes(80), Refused]
        );
        assert_eq!(divide(None, &[5]), [Unknown]);
    }
}
