//! Tells an outage of slurmctld from a refusal, and waits for its end.

use std::time::{Duration, Instant};

/// Slurm's ways of saying that the controller is away or too busy, and has not taken the request.
const UNREACHED: [&str; 3] = [
    "Unable to contact slurm controller",
    "standby mode",
    "Rate limit exceeded",
];
/// Our own words for an sbatch that had to be killed.
pub const SBATCH_HUNG: &str = "sbatch did not answer";
/// The ways of saying that the request went out, and no answer came.
const LOST_ANSWERS: [&str; 4] = [
    SBATCH_HUNG,
    "Socket timed out",
    "Zero Bytes were transmitted or received",
    "(receive failure)",
];

/// The pause between two tries doubles from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const LONGEST_OUTAGE: Duration = Duration::from_secs(60 * 60);

/// Whether a command's error `message` says that the controller is away or too busy to answer.
pub fn is_outage(message: &str) -> bool {
    is_lost_answer(message) || UNREACHED.iter().any(|words| message.contains(words))
}

/// Whether the controller may have carried the request out all the same.
pub fn is_lost_answer(message: &str) -> bool {
    LOST_ANSWERS.iter().any(|words| message.contains(words))
}

/// Repeats `request` for up to an hour, as long as it fails for an outage.
pub fn retry<T, E>(
    mut request: impl FnMut() -> Result<T, E>,
    is_outage: impl Fn(&E) -> bool,
) -> Result<T, E> {
    let began = Instant::now();
    let mut pause = FIRST_PAUSE;
    loop {
        match request() {
            Err(error) if is_outage(&error) && began.elapsed() < LONGEST_OUTAGE => {}
            outcome => return outcome,
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}
