//! Pure: no clock, file, variable, thread, socket or process.
//!
//! What a task's shell is like, and when a task needs none.
//!
//! A node runs a file's setup once, in a bash that then describes itself: that is a `snapshot`. The
//! exported part of it becomes the tasks' `environment`. The rest becomes a script, which the bash of
//! each task reads in place of `$BASH_ENV`. A line for which bash would only start a program is
//! started `direct`ly.

pub mod environment;

pub mod job_variables;
pub mod script;
pub mod snapshot;

pub mod task_shell;

pub mod direct;
