//! Pure: no clock, file, variable, thread, socket or process.
//!
//! Which stretch of a file mentions which tasks.

use std::ops::{Range, RangeInclusive};

use super::record::{Record, Span};
use crate::ids::{IdSet, TaskId};

const MAX_SPANS: usize = 2048;
/// A span is read whole, and none is worth an entry in the index while it is smaller than this.
const SMALL_SPAN: u64 = 32 << 10;

/// Neighbouring spans merge as the file grows, so that there are never more than [`MAX_SPANS`].
#[derive(Default)]
pub struct Index {
    spans: Vec<Span>,
}

impl From<Vec<Span>> for Index {
    fn from(spans: Vec<Span>) -> Self {
        Self { spans }
    }
}

impl Index {
    /// Notes the page that takes up `bytes` of the file.
    pub fn add(&mut self, bytes: Range<u64>, records: &[Record]) {
        let tasks = records.iter().map(|record| record.attempt().task);
        if let Some((lowest, highest)) = tasks.clone().min().zip(tasks.max()) {
            self.add_span(bytes, lowest..=highest);
        }
    }

    /// Notes that these bytes, which follow all that are noted, mention some of `tasks`.
    pub fn add_span(&mut self, bytes: Range<u64>, tasks: RangeInclusive<TaskId>) {
        let span = Span { bytes, tasks };
        let small = SMALL_SPAN.max(span.bytes.end / MAX_SPANS as u64);
        match self.spans.last_mut() {
            Some(last) if span.bytes.end.saturating_sub(last.bytes.start) <= small => {
                *last = joined(last, &span)
            }
            _ => self.spans.push(span),
        }

        if self.spans.len() > MAX_SPANS {
            let pairs = self.spans.chunks(2);
            self.spans = pairs
                .map(|pair| joined(&pair[0], &pair[pair.len() - 1]))
                .collect();
        }
    }

    /// The parts of the file that may mention a `wanted` task.
    pub fn parts_for(&self, wanted: &IdSet) -> Vec<Range<u64>> {
        let is_wanted =
            |span: &&Span| wanted.overlaps(&(*span.tasks.start()..*span.tasks.end() + 1));
        let spans = self.spans.iter().filter(is_wanted);
        spans.map(|span| span.bytes.clone()).collect()
    }

    pub fn into_spans(self) -> Vec<Span> {
        self.spans
    }
}

fn joined(first: &Span, second: &Span) -> Span {
    let lowest = first.tasks.start().min(second.tasks.start());
    let highest = first.tasks.end().max(second.tasks.end());
    Span {
        bytes: first.bytes.start..second.bytes.end,
        tasks: *lowest..=*highest,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_index_stays_bounded_and_covers_every_page() {
        let page_of = |task: u32| u64::from(task) * SMALL_SPAN..u64::from(task + 1) * SMALL_SPAN;
        let mut index = Index::default();
        for task in 1..20_000 {
            index.add_span(page_of(task), TaskId(task)..=TaskId(task));
            assert!(index.spans.len() <= MAX_SPANS);
        }
        for task in 1..20_000 {
            let page = page_of(task);
            let span = &index.spans[index
                .spans
                .partition_point(|span| span.bytes.end < page.end)];
            assert!(span.bytes.start <= page.start && span.tasks.contains(&TaskId(task)));
        }
    }
}
