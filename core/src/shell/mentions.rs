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
/// In `[[ ]]`, both sides of these are arithmetic.
pub const COMPARISONS: [&str; 6] = ["-eq", "-ne", "-lt", "-le", "-gt", "-ge"];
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
    names.extend(arithmetic_in(text).into_iter().flat_map(words));
    names.retain(|name| !name.is_empty());
    names
}

/// The pieces of `text` in which a bare name reads a variable.
fn arithmetic_in(text: &[u8]) -> Vec<&[u8]> {
    let mut pieces = Vec::new();
    for (opener, brackets) in [("((", b"()"), ("$[", b"[]")] {
        let mut rest = text;
        while let Some(start) = rest.find(opener) {
            let inside = up_to_closing(&rest[start + 1..], brackets);
            pieces.push(inside);
            rest = &rest[start + 1 + inside.len()..];
        }
    }
    // As in `list[i]=x`.
    for before in text.rsplit_str("]=").skip(1) {
        pieces.extend(before.rsplit_once_str("[").map(|(_, subscript)| subscript));
    }
    let has_test = text.contains_str("[[");
    for command in text.split(|byte| b";&|\n".contains(byte)) {
        let mut fields: Vec<&[u8]> = command.fields().collect();
        if has_test {
            for three in fields.windows(3) {
                if COMPARISONS.iter().any(|it| it.as_bytes() == three[1]) {
                    pieces.extend([three[0], three[2]]);
                }
            }
        }
        if fields.first().is_some_and(|it| *it == b"let") || declares_by_name(command) {
            fields.retain(|field| !field.starts_with(b"-"));
            pieces.extend(&fields[1..]);
        }
    }
    pieces
}

/// `text` up to where the first bracket in it has been closed.
fn up_to_closing<'a>(text: &'a [u8], [opening, closing]: &[u8; 2]) -> &'a [u8] {
    let mut depth = 0;
    for (index, byte) in text.iter().enumerate() {
        depth += i32::from(byte == opening) - i32::from(byte == closing);
        if depth == 0 {
            return &text[..index];
        }
    }
    text
}

/// Whether `command` declares an integer or a reference. A name that is assigned to one is read.
pub fn declares_by_name(command: &[u8]) -> bool {
    let is_option = |field: &[u8]| field.starts_with(b"-") && field.find_byteset("in").is_some();
    matches!(first_field(command), b"declare" | b"typeset" | b"local")
        && command.fields().any(is_option)
}

/// What stands before the first space of `text`, after any that it starts with.
pub fn first_field(text: &[u8]) -> &[u8] {
    let mut fields = text.trim_ascii_start().split(u8::is_ascii_whitespace);
    fields.next().unwrap_or_default()
}

/// Whether `text` reads a variable whose name is in another, as `${!name}` does.
pub fn reads_indirectly(text: &[u8]) -> bool {
    let lists_keys = |rest: &[u8]| {
        let after_name = &rest[leading_name(rest).len()..];
        after_name.starts_with(b"[@]") || after_name.starts_with(b"[*]")
    };
    text.split_str("${!").skip(1).any(|rest| !lists_keys(rest))
}

/// Whether `word` has a `*` or a `?` that stands for the names of files.
pub fn has_glob(word: &[u8]) -> bool {
    let expanded = expanded_part(word);
    let mut unquoted = expanded.split_str("\"").step_by(2);
    unquoted.any(|piece| {
        let after_variables = piece.rsplit_str("}").next().unwrap_or_default();
        let before_variables = piece.split_str("$").next().unwrap_or_default();
        after_variables.find_byteset("*?").is_some() || before_variables.contains(&b'*')
    })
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
