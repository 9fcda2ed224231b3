//! The log: what has happened to a run, over all its continuations.
