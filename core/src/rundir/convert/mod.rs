//! Translates between the types in memory and the stored types of `format`.
//!
//! Every field and variant is spelled out, so that the compiler points here when one is added in
//! memory. `docs/run-directory.md` says what to do then.

mod catalog_v1;
mod catalog_v2;
mod job_v2;
mod journal_v1;
mod journal_v2;
mod results;
mod setup_v2;
mod varying_v2;

#[cfg(test)]
mod tests;

/// Converts each item of a list.
fn each<A, B: From<A>>(items: Vec<A>) -> Vec<B> {
    items.into_iter().map(B::from).collect()
}
