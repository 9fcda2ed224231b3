//! Who may write a run, and what readers say of its owner.
