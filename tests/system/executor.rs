//! An executor under suspension, limits and hostile tasks.
