//! Runs whose jobs are suspended, requeued or left behind, as other commands see them.
