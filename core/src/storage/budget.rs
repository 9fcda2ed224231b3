//! Pure: no clock, file, variable, thread, socket or process.
//!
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
///
/// The waiting writes are granted in order, as far as they fit. The rest of the headroom is shared
/// evenly among the executors that were not refused.
pub fn divide(spendable: Option<u64>, waiting: &[u64]) -> Vec<Allowance> {
    let Some(mut left) = spendable else {
        return vec![Allowance::Unknown; waiting.len()];
    };

    let mut allowances = Vec::new();
    let mut granted: u64 = 0;
    for &need in waiting {
        if need <= left {
            left -= need;
            granted += 1;
            allowances.push(Allowance::Bytes(need));
        } else {
            allowances.push(Allowance::Refused);
        }
    }

    for allowance in &mut allowances {
        if let Allowance::Bytes(bytes) = allowance {
            *bytes += left / granted;
        }
    }
    allowances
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
