//! Pages of results, and their index, to and from the form that both formats give them.

use super::each;
use crate::format::v1::results as v1;
use crate::ids::TaskId;
use crate::rundir::results::record::{End, Page, Piece, Record, Span, Start, Tally};
use crate::task::{Attempt, Failure, Interruption, Outcome, Place, Stream, Usage};

/// A failure to start whose cause begins with this is a [`Failure::NodeSetup`].
const NODE_SETUP: &str = "the node's setup failed: ";

impl From<Page> for v1::Page {
    fn from(page: Page) -> Self {
        let Page {
            epoch,
            node,
            output_at,
            records,
        } = page;
        Self {
            epoch,
            node,
            output_at,
            records: each(records),
        }
    }
}

impl<R> From<v1::Page<R>> for Page
where
    Record: From<R>,
{
    fn from(page: v1::Page<R>) -> Self {
        Self {
            epoch: page.epoch,
            node: page.node,
            output_at: page.output_at,
            records: each(page.records),
        }
    }
}

impl From<Record> for v1::Record {
    fn from(record: Record) -> Self {
        match record {
            Record::Piece(piece) => Self::Piece(piece.into()),
            Record::Started(start) => Self::Started(start.into()),
            Record::Ended(end) => match end.value_size {
                Some(size) => Self::Returned(end.into(), size),
                None => Self::Ended(end.into()),
            },
        }
    }
}

impl From<v1::Record> for Record {
    fn from(record: v1::Record) -> Self {
        match record {
            v1::Record::Piece(piece) => Self::Piece(piece.into()),
            v1::Record::Started(start) => Self::Started(start.into()),
            v1::Record::Ended(end) => Self::Ended(end.into()),
            v1::Record::Returned(end, size) => Self::Ended(End {
                value_size: Some(size),
                ..end.into()
            }),
        }
    }
}

impl From<Attempt> for v1::Attempt {
    fn from(Attempt { task, number }: Attempt) -> Self {
        Self {
            task: task.0,
            number,
        }
    }
}

impl From<v1::Attempt> for Attempt {
    fn from(attempt: v1::Attempt) -> Self {
        Self {
            task: TaskId(attempt.task),
            number: attempt.number,
        }
    }
}

impl From<Piece> for v1::Piece {
    fn from(piece: Piece) -> Self {
        let Piece {
            attempt,
            stream,
            offset,
            length,
        } = piece;
        let stream = match stream {
            Stream::Stdout => v1::Stream::Stdout,
            Stream::Stderr => v1::Stream::Stderr,
            Stream::Value => v1::Stream::Value,
        };
        Self {
            attempt: attempt.into(),
            stream,
            offset,
            length,
        }
    }
}

impl From<v1::Piece> for Piece {
    fn from(piece: v1::Piece) -> Self {
        let stream = match piece.stream {
            v1::Stream::Stdout => Stream::Stdout,
            v1::Stream::Stderr => Stream::Stderr,
            v1::Stream::Value => Stream::Value,
        };
        Self {
            attempt: piece.attempt.into(),
            stream,
            offset: piece.offset,
            length: piece.length,
        }
    }
}

impl From<Start> for v1::Start {
    fn from(start: Start) -> Self {
        let Start {
            attempt,
            unix_millis,
            place,
        } = start;
        let Place { cpus, gpus, numa } = place;
        Self {
            attempt: attempt.into(),
            unix_millis,
            cpus,
            gpus,
            numa,
        }
    }
}

impl From<v1::Start> for Start {
    fn from(start: v1::Start) -> Self {
        Self {
            attempt: start.attempt.into(),
            unix_millis: start.unix_millis,
            place: Place {
                cpus: start.cpus,
                gpus: start.gpus,
                numa: start.numa,
            },
        }
    }
}

impl From<End> for v1::End {
    fn from(end: End) -> Self {
        let End {
            start,
            fingerprint,
            outcome,
            usage,
            streams,
            stderr_tail,
            value_size: _,
        } = end;
        let Usage {
            wall_micros,
            cpu_micros,
            max_rss_kib,
            setup_micros: _,
        } = usage;
        Self {
            start: start.into(),
            fingerprint,
            outcome: outcome.into(),
            wall_micros,
            cpu_micros,
            max_rss_kib,
            streams: streams.map(|Tally { kept, dropped }| v1::Tally { kept, dropped }),
            stderr_tail,
        }
    }
}

impl From<v1::End> for End {
    fn from(end: v1::End) -> Self {
        let tally = |v1::Tally { kept, dropped }| Tally { kept, dropped };
        Self {
            start: end.start.into(),
            fingerprint: end.fingerprint,
            outcome: end.outcome.into(),
            usage: Usage {
                wall_micros: end.wall_micros,
                cpu_micros: end.cpu_micros,
                max_rss_kib: end.max_rss_kib,
                setup_micros: 0,
            },
            streams: end.streams.map(tally),
            stderr_tail: end.stderr_tail,
            value_size: None,
        }
    }
}

impl From<Outcome> for v1::Outcome {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Succeeded => Self::Succeeded,
            Outcome::Failed(failure) => Self::Failed(failure.into()),
            Outcome::Interrupted(cause) => Self::Interrupted(cause.into()),
            Outcome::Cancelled => Self::Cancelled,
        }
    }
}

impl From<v1::Outcome> for Outcome {
    fn from(outcome: v1::Outcome) -> Self {
        match outcome {
            v1::Outcome::Succeeded => Self::Succeeded,
            v1::Outcome::Failed(failure) => Self::Failed(failure.into()),
            v1::Outcome::Interrupted(cause) => Self::Interrupted(cause.into()),
            v1::Outcome::Cancelled => Self::Cancelled,
        }
    }
}

impl From<Failure> for v1::Failure {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Exit(status) => Self::Exit(status),
            Failure::Signal(signal) => Self::Signal(signal),
            Failure::TimeLimit(limit) => Self::TimeLimit(limit),
            Failure::MemoryLimit(limit) => Self::MemoryLimit(limit),
            Failure::OutOfMemory => Self::OutOfMemory,
            Failure::CannotStart(cause) => Self::CannotStart(cause),
            Failure::NodeSetup(cause) => Self::CannotStart(format!("{NODE_SETUP}{cause}")),
        }
    }
}

impl From<v1::Failure> for Failure {
    fn from(failure: v1::Failure) -> Self {
        match failure {
            v1::Failure::Exit(status) => Self::Exit(status),
            v1::Failure::Signal(signal) => Self::Signal(signal),
            v1::Failure::TimeLimit(limit) => Self::TimeLimit(limit),
            v1::Failure::MemoryLimit(limit) => Self::MemoryLimit(limit),
            v1::Failure::OutOfMemory => Self::OutOfMemory,
            v1::Failure::CannotStart(cause) => match cause.strip_prefix(NODE_SETUP) {
                Some(cause) => Self::NodeSetup(cause.to_owned()),
                None => Self::CannotStart(cause),
            },
        }
    }
}

impl From<Interruption> for v1::Interruption {
    fn from(cause: Interruption) -> Self {
        match cause {
            // The journal tells the two apart.
            Interruption::Stopped | Interruption::Saved => Self::Stopped,
            Interruption::Full(folder) => Self::Full(folder),
        }
    }
}

impl From<v1::Interruption> for Interruption {
    fn from(cause: v1::Interruption) -> Self {
        match cause {
            v1::Interruption::Stopped => Self::Stopped,
            v1::Interruption::Full(folder) => Self::Full(folder),
        }
    }
}

impl From<Span> for v1::Span {
    fn from(Span { bytes, tasks }: Span) -> Self {
        Self {
            bytes,
            tasks: tasks.start().0..=tasks.end().0,
        }
    }
}

impl From<v1::Span> for Span {
    fn from(v1::Span { bytes, tasks }: v1::Span) -> Self {
        Self {
            bytes,
            tasks: TaskId(*tasks.start())..=TaskId(*tasks.end()),
        }
    }
}
