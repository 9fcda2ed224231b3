//! Pure: no clock, file, variable, thread, socket or process.
//!
//! What can be told of bash from its text alone.

mod names;

pub mod mentions;
mod simple;

pub use self::names::{is_bashs_own, is_name_byte, leading_name, quoted};
pub use self::simple::{
    Assignment, Joint, Operator, Part, Redirection, SimpleCommand, Word, program_of_plain_words,
    read,
};
