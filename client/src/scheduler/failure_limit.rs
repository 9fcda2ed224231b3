//! `--max-fails`: when to stop starting tasks, and when to cancel the rest.
//!
//! Only final failures reach the limit, so a broken node cannot end the run. But starts stop as soon
//! as the failures that have been seen would reach it, until it is known whether they count.

/// Which nodes may start tasks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Gate {
    #[default]
    Open,
    /// The limit is reached only if the failures on suspect nodes count.
    ClosedToSuspects,
    Closed,
}

/// The failures that have been seen in this epoch.
#[derive(Clone, Copy, Debug, Default)]
pub struct FailureCounts {
    pub confirmed: u32,
    /// Provisional or not stored yet, on nodes that are not under suspicion.
    pub likely: u32,
    /// The same on suspect nodes.
    pub doubtful: u32,
}

#[derive(Debug)]
pub struct FailureLimit {
    most: Option<u32>,
    gate: Gate,
    is_reached: bool,
}

impl FailureLimit {
    pub fn new(most: Option<u32>) -> Self {
        Self {
            most,
            gate: Gate::Open,
            is_reached: false,
        }
    }

    pub fn gate(&self) -> Gate {
        self.gate
    }

    /// Whether this many failures would reach the limit.
    pub fn would_reach(&self, failures: u32) -> bool {
        self.most.is_some_and(|most| failures >= most)
    }

    pub fn is_set(&self) -> bool {
        self.most.is_some()
    }

    pub fn update_gate(&mut self, failures: FailureCounts) {
        let without_suspects = failures.confirmed + failures.likely;
        self.gate = if self.would_reach(without_suspects) {
            Gate::Closed
        } else if self.would_reach(without_suspects + failures.doubtful) {
            Gate::ClosedToSuspects
        } else {
            Gate::Open
        };
    }

    /// True for the first call at which the `confirmed` failures reach the limit.
    pub fn is_newly_reached(&mut self, confirmed: u32) -> bool {
        let was_reached = self.is_reached;
        self.is_reached |= self.would_reach(confirmed);
        self.is_reached && !was_reached
    }
}
