//! Readers name output that is missing, stale or damaged.
