//! A start that is refused changes nothing.
