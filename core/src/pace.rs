//! Pure: no clock, file, variable, thread, socket or process.
//!
//! Lets news that comes thick and fast gather into batches, and holds up none that comes singly.

use std::time::Duration;

const FOR_EACH: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_millis(8);

/// How long after a batch of this size the next one should be taken. Above 1,000 items a second, each
/// batch is then larger than the last, until the longest pause is reached.
pub fn pause_after(batch_size: usize) -> Duration {
    let beyond_the_first = u32::try_from(batch_size.saturating_sub(1)).unwrap_or(u32::MAX);
    FOR_EACH.saturating_mul(beyond_the_first).min(LONGEST)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_single_item_holds_nothing_up_and_a_large_batch_only_a_little() {
        let millis = [0, 1, 2, 5, usize::MAX].map(|size| pause_after(size).as_millis());
        assert_eq!(millis, [0, 0, 1, 4, 8]);
    }
}
