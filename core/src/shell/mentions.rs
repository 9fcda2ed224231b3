//! What a piece of bash reads. It goes by the text, and errs on the side of finding too much.

use bstr::{BString, ByteSlice};

use super::names::{is_name_byte, leading_name};

/// Each reading of these gives another value.
const VOLATILE: [&str; 6] = [
    "RANDOM",
    "SRANDOM",
    "SECONDS",
    "EPOCHSECONDS",
    "EPOCHREALTIME",
    "BASHPID",
];
const THIS_FOLDER: [&str; 4] = ["$(pwd)", "$(pwd -P)", "$(pwd -L)", "`pwd`"];

/// Every word of `text` that could be a name.
pub fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let pieces = text.split(|&byte| !is_name_byte(byte));
    pieces.map(leading_name).filter(|name| !name.is_empty())
}

/// The variables that `text` may read.
pub fn variables(text: &[u8]) -> Vec<&[u8]> {
    let mut names = Vec::new();
    for after_dollar in text.split_str("$").skip(1) {
        let inside = after_dollar.strip_prefix(b"{");
        let start = inside.map_or(after_dollar, |it| {
            it.trim_start_with(|c| c == '#' || c == '!')
        });
        names.push(leading_name(start));
        // A subscript and an offset are arithmetic, which needs no `$`.
        if let Some(inside) = inside.and_then(|it| it.split_str("}").next())
            && inside.find_byteset("[:").is_some()
        {
            names.extend(words(inside));
        }
    }
    for arithmetic in text.split_str("((").skip(1) {
        names.extend(words(arithmetic.split_str("))").next().unwrap_or_default()));
    }
    names.retain(|name| !name.is_empty());
    names
}

/// `text` without what quotes or a backslash keep bash from expanding.
pub fn expanded_part(text: &[u8]) -> BString {
    let mut kept = BString::default();
    let mut is_in_double_quotes = false;
    let mut bytes = text.iter().copied();
    while let Some(byte) = bytes.next() {
        is_in_double_quotes ^= byte == b'"';
        if byte == b'\\' {
            bytes.next();
        } else if byte == b'\'' && !is_in_double_quotes {
            bytes.find(|&byte| byte == b'\'');
        } else {
            kept.push(byte);
        }
    }
    kept
}

/// Whether `expanded` text runs a command for its output, other than `pwd`.
pub fn substitutes(expanded: &[u8]) -> bool {
    let mut text = expanded.replace("$((", "");
    for harmless in THIS_FOLDER {
        text = text.replace(harmless, "");
    }
    text.contains_str("$(") || text.contains(&b'`')
}

/// Whether `expanded` text could give another value on another node, or at another time.
pub fn is_volatile(expanded: &[u8]) -> bool {
    let is_listed = |name: &&[u8]| VOLATILE.iter().any(|it| it.as_bytes() == *name);
    substitutes(expanded)
        || expanded.contains_str("$$")
        || variables(expanded).iter().any(is_listed)
}
