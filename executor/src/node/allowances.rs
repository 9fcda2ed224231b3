//! Pure: no clock, file, variable, thread, socket or process.
//!
//! How much the coordinator lets this executor write to each spool, and when to ask for more.
//!
//! A write that its allowance does not cover waits while the coordinator is asked. The write is
//! refused only by an answer that came after the question, since room may have been freed since an
//! older one. Without any useful answer it is tried in the end, and the filesystem decides.

use std::time::Duration;

use hqt_core::storage::budget::Allowance;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug, PartialEq, Eq)]
pub enum Decision {
    /// Write this many of the chunks.
    Write(usize),
    /// Ask the coordinator for this much, and wait.
    Ask {
        bytes: u64,
    },
    Wait,
    Refuse,
}

#[derive(Default)]
pub struct Allowances {
    by_spool: Vec<Allowance>,
    question: Option<Question>,
}

/// The request for the write that is waiting. Only one write waits at a time.
struct Question {
    first_asked_at: Duration,
    is_answered: bool,
}

impl Allowances {
    pub fn replace(&mut self, by_spool: Vec<Allowance>) {
        self.by_spool = by_spool;
        if let Some(question) = &mut self.question {
            question.is_answered = true;
        }
    }

    pub fn spend(&mut self, spool: usize, bytes: u64) {
        if let Some(Allowance::Bytes(left)) = self.by_spool.get_mut(spool) {
            *left = left.saturating_sub(bytes);
        }
    }

    pub fn decide(&mut self, spool: usize, sizes: &[u64], now: Duration) -> Decision {
        let question = self.question.take();
        let covered = self.covered_chunks(spool, sizes);
        if covered > 0 || sizes.is_empty() {
            return Decision::Write(covered);
        }

        let (first_asked_at, must_ask) = match question {
            None => (now, true),
            Some(question) if question.is_answered && self.is_refused(spool) => {
                return Decision::Refuse;
            }
            Some(question) => (question.first_asked_at, question.is_answered),
        };
        if now.saturating_sub(first_asked_at) >= ANSWER_TIMEOUT {
            return Decision::Write(sizes.len());
        }

        self.question = Some(Question {
            first_asked_at,
            is_answered: false,
        });
        if must_ask {
            Decision::Ask { bytes: sizes[0] }
        } else {
            Decision::Wait
        }
    }

    /// A stopping executor may have nobody left to ask. It tries to store finished work regardless,
    /// unless the spool is known to be at its margin.
    pub fn decide_without_asking(&self, spool: usize, sizes: &[u64]) -> Decision {
        if self.is_refused(spool) {
            return Decision::Refuse;
        }
        Decision::Write(self.covered_chunks(spool, sizes).max(1).min(sizes.len()))
    }

    fn is_refused(&self, spool: usize) -> bool {
        self.by_spool.get(spool) == Some(&Allowance::Refused)
    }

    fn covered_chunks(&self, spool: usize, sizes: &[u64]) -> usize {
        let mut left = match self.by_spool.get(spool) {
            Some(&Allowance::Bytes(left)) => left,
            Some(Allowance::Refused) => return 0,
            Some(Allowance::Unknown) | None => return sizes.len(),
        };
        let mut covered = 0;
        for &size in sizes {
            if size > left {
                break;
            }
            left -= size;
            covered += 1;
        }
        covered
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Duration = Duration::ZERO;

    fn with(allowance: Allowance) -> Allowances {
        let mut allowances = Allowances::default();
        allowances.replace(vec![allowance]);
        allowances
    }

    #[test]
    fn writes_use_up_the_allowance_and_then_ask_once_for_more() {
        let mut allowances = with(Allowance::Bytes(100));
        assert_eq!(allowances.decide(0, &[40; 3], START), Decision::Write(2));
        allowances.spend(0, 80);
        let question = Decision::Ask { bytes: 40 };
        assert_eq!(allowances.decide(0, &[40], START), question);
        assert_eq!(allowances.decide(0, &[40], START), Decision::Wait);
        allowances.replace(vec![Allowance::Bytes(40)]);
        assert_eq!(allowances.decide(0, &[40], START), Decision::Write(1));
    }

    #[test]
    fn only_a_fresh_answer_refuses_a_write() {
        let mut allowances = with(Allowance::Refused);
        let question = Decision::Ask { bytes: 40 };
        assert_eq!(allowances.decide(0, &[40], START), question);
        allowances.replace(vec![Allowance::Refused]);
        assert_eq!(allowances.decide(0, &[40], START), Decision::Refuse);
        assert_eq!(allowances.decide(0, &[40], START), question);
    }

    #[test]
    fn without_an_answer_the_write_is_tried_in_the_end() {
        let mut allowances = with(Allowance::Bytes(0));
        allowances.decide(0, &[40, 40], START);
        let decision = allowances.decide(0, &[40, 40], ANSWER_TIMEOUT);
        assert_eq!(decision, Decision::Write(2));
    }

    #[test]
    fn a_stopping_executor_writes_unless_it_was_refused() {
        let decide = |allowance| with(allowance).decide_without_asking(0, &[40, 40]);
        assert_eq!(decide(Allowance::Bytes(0)), Decision::Write(1));
        assert_eq!(decide(Allowance::Refused), Decision::Refuse);
    }
}
