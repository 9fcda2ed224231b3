//! Pure: no clock, file, variable, thread, socket or process.
//!
//! How long an executor may go on running tasks when its coordinator cannot hear it.
//!
//! A coordinator that hears nothing from a node for a lease, the grace period and a margin starts
//! the node's tasks elsewhere, so the node must have ended them by then. What counts is whether the
//! coordinator's *host* acknowledges what the executor sends. A stopped coordinator (Ctrl-Z) says
//! nothing, but starts nothing either, and it will read everything when it continues. Hearing the
//! coordinator proves nothing, since a link can fail in one direction.

use std::time::Duration;

/// What the kernel knows of the data sent to the coordinator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivery {
    /// Since the connection was made.
    pub acknowledged_bytes: u64,
    /// Data or a probe is on its way, and the coordinator's host has not answered it.
    pub awaits_answer: bool,
}

/// All times are awake time, measured from any fixed moment.
#[derive(Clone, Debug)]
pub struct Lease {
    length: Duration,
    renewed_at: Duration,
    acknowledged_bytes: u64,
}

impl Lease {
    pub fn new(length: Duration, now: Duration) -> Self {
        Self {
            length,
            renewed_at: now,
            acknowledged_bytes: 0,
        }
    }

    pub fn length(&self) -> Duration {
        self.length
    }

    /// Changes the length without renewing the lease.
    pub fn set_length(&mut self, length: Duration) {
        self.length = length;
    }

    /// Call this several times a second. The executor sends a heartbeat or a probe every second, so
    /// renewals end within about a second of the link's failure.
    pub fn observe(&mut self, now: Duration, delivery: Delivery) {
        let has_advanced = delivery.acknowledged_bytes > self.acknowledged_bytes;
        if has_advanced || !delivery.awaits_answer {
            self.renewed_at = now;
        }
        self.acknowledged_bytes = delivery.acknowledged_bytes;
    }

    pub fn has_lapsed(&self, now: Duration) -> bool {
        now.saturating_sub(self.renewed_at) >= self.length
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LENGTH: Duration = Duration::from_secs(60);

    /// The first second of a day at which the lease has lapsed.
    fn lapse(delivery_at: impl Fn(u64) -> Delivery) -> Option<u64> {
        let mut lease = Lease::new(LENGTH, Duration::ZERO);
        for second in 0..86_400 {
            let now = Duration::from_secs(second);
            lease.observe(now, delivery_at(second));
            if lease.has_lapsed(now) {
                return Some(second);
            }
        }
        None
    }

    #[test]
    fn a_busy_link_that_always_has_data_on_its_way_keeps_the_lease() {
        let busy = |second| Delivery {
            acknowledged_bytes: second * 1000,
            awaits_answer: true,
        };
        assert_eq!(lapse(busy), None);
    }

    #[test]
    fn a_host_that_takes_no_more_data_but_answers_probes_keeps_the_lease() {
        let full = |second| Delivery {
            acknowledged_bytes: 65_536,
            awaits_answer: second % 10 == 0,
        };
        assert_eq!(lapse(full), None);
    }

    #[test]
    fn the_lease_lapses_one_length_after_the_last_answer() {
        let cut = |second: u64| Delivery {
            acknowledged_bytes: second.min(1000),
            awaits_answer: second > 1000,
        };
        assert_eq!(lapse(cut), Some(1060));
    }

    #[test]
    fn outages_shorter_than_the_lease_do_not_add_up() {
        let flapping = |second| Delivery {
            acknowledged_bytes: second / 59,
            awaits_answer: true,
        };
        assert_eq!(lapse(flapping), None);
    }
}
