//! The names of variables, and quoting.

use bstr::ByteSlice;

/// Bash acts on these, or replaces them. So it does with those that start with `BASH`.
const BASH_VARIABLES: [&str; 18] = [
    "COMP_WORDBREAKS",
    "DIRSTACK",
    "EPOCHREALTIME",
    "EPOCHSECONDS",
    "EXECIGNORE",
    "FUNCNAME",
    "HISTCMD",
    "IFS",
    "LINENO",
    "OPTERR",
    "OPTIND",
    "PIPESTATUS",
    "POSIXLY_CORRECT",
    "PPID",
    "PS4",
    "RANDOM",
    "SECONDS",
    "SHELLOPTS",
];

/// Whether bash treats a variable of this name as more than a string.
pub fn is_bashs_own(name: &[u8]) -> bool {
    name.starts_with(b"BASH")
        || name == b"SRANDOM"
        || BASH_VARIABLES.iter().any(|it| it.as_bytes() == name)
}

pub fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// The variable's name that `text` starts with, which is empty if there is none.
pub fn leading_name(text: &[u8]) -> &[u8] {
    if text.first().is_some_and(u8::is_ascii_digit) {
        return b"";
    }
    let length = text.iter().take_while(|&&byte| is_name_byte(byte)).count();
    &text[..length]
}

/// `text` as one word of bash.
pub fn quoted(text: &[u8]) -> Vec<u8> {
    [b"'", text.replace("'", r"'\''").as_slice(), b"'"].concat()
}
