//! Makes the frames of an executor's file.

use std::io;

use super::record::{Page, Span};
use crate::format::frames::Payload;
use crate::format::v1::results as stored;

/// The bytes of the pieces of one page, end to end.
pub fn output(bytes: &[u8]) -> io::Result<Payload> {
    Payload::of_bytes(stored::OUTPUT, bytes)
}

pub fn page(page: Page) -> io::Result<Payload> {
    Payload::of(stored::PAGE, &stored::Page::from(page))
}

pub fn index(spans: Vec<Span>) -> io::Result<Payload> {
    let spans: Vec<stored::Span> = spans.into_iter().map(Into::into).collect();
    Payload::of(stored::INDEX, &spans)
}

/// The frame that ends a file which has no writer.
pub fn trailer(index_offset: u64) -> io::Result<Payload> {
    Payload::of(stored::CLOSED, &index_offset)
}
