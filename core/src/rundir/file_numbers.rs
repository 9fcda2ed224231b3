//! Gives each executor the number of a results file that nobody else is writing.

use std::collections::VecDeque;

/// Files that their last writer closed are used again, so that continuing a run adds no files.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FileNumbers {
    closed: VecDeque<u32>,
    first_unused: u32,
}

impl FileNumbers {
    pub fn new(closed: Vec<u32>, first_unused: u32) -> Self {
        Self {
            closed: closed.into(),
            first_unused,
        }
    }

    /// A number that has not been taken before.
    pub fn take(&mut self) -> u32 {
        if let Some(number) = self.closed.pop_front() {
            return number;
        }
        let number = self.first_unused;
        self.first_unused = number.saturating_add(1);
        number
    }
}
