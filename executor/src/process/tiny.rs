//! A tiny task is brief and writes little. The next task in its slot is probably tiny too, and is left
//! alone for that long: it gets no out-of-memory score, and its pipes are not read. Waking for each pipe
//! as it closes would take two more context switches.

use std::time::Duration;

pub const TIME: Duration = Duration::from_millis(5);
/// Every pipe holds this much.
const OUTPUT_BYTES: u64 = 4096;

pub fn is_tiny(time: Duration, output_bytes: u64) -> bool {
    time < TIME && output_bytes <= OUTPUT_BYTES
}
