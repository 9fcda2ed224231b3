//! Tells whether some text is a whole bash command, the start of one, or neither.
//!
//! Three readers are asked in turn, each slower than the last: that of simple commands, a whole
//! parser, and `bash -n`. Only bash itself can have a line refused.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use brush_parser::{ParseError, Parser, ParserOptions, Token, TokenizerError, ast};
use bstr::ByteSlice;
use hqt_core::shell::{self, mentions};

/// The parser takes stack and time for each level, so deeper text is left to bash.
const MAX_DEPTH: usize = 12;
/// The parser cannot take a descriptor's number with more digits.
const MAX_DIGITS: usize = 9;
/// Of one `[[ ... ]]`, each of which takes stack too.
const MAX_TERMS: usize = 500;
const OPENERS: [&str; 6] = ["if", "for", "while", "until", "case", "select"];

pub enum Verdict {
    /// With its tree, unless only bash can read it.
    Whole(Option<ast::Program>),
    Unfinished(Awaited),
    Invalid(SyntaxError),
}

/// What an unfinished command is in the middle of.
#[derive(Clone, Debug, PartialEq)]
pub enum Awaited {
    /// With the words that end those that are open.
    HereDocument(String),
    Quote(u8),
    /// A block, or the command after an operator.
    Command,
    Unknown,
}

pub struct SyntaxError {
    /// In bash's words.
    pub message: String,
    /// Among the lines of the text, from 0.
    pub line: usize,
    /// The byte of that line, if it is known.
    pub column: Option<usize>,
    pub token: String,
}

impl Awaited {
    pub fn description(&self) -> String {
        match self {
            Self::HereDocument(tags) => {
                format!("its here-document needs a line with just {tags} on it, not indented")
            }
            Self::Quote(quote) => format!("its {} is never closed", char::from(*quote)),
            Self::Command | Self::Unknown => {
                "a `done`, a `fi`, a bracket or the command after an operator is missing".to_owned()
            }
        }
    }
}

pub fn judge(text: &[u8]) -> Verdict {
    if !is_safe_to_parse(text) {
        return ask_bash(text, None);
    }
    let lossy = format!("{}\n", text.to_str_lossy());
    let error = match parse(&lossy) {
        // The parser does not look into a command substitution.
        Ok(program) if has_doubtful_substitution(&lossy) => {
            return match ask_bash(text, None) {
                invalid @ Verdict::Invalid(_) => invalid,
                _ => Verdict::Whole(Some(program)),
            };
        }
        Ok(program) => return Verdict::Whole(Some(program)),
        Err(error) => error,
    };
    match awaited_after(&error) {
        Some(awaited @ Awaited::HereDocument(_)) => Verdict::Unfinished(awaited),
        Some(awaited) if text.contains(&b'\n') || is_plainly_open(text) => {
            Verdict::Unfinished(awaited)
        }
        _ => ask_bash(text, Some(&error)),
    }
}

/// Whether any `$(...)` of `text` is not plainly a whole command.
fn has_doubtful_substitution(text: &str) -> bool {
    let is_whole = |inside: &str| {
        let mut ends = inside.match_indices(')').take(MAX_DEPTH);
        ends.any(|(end, _)| parse(&inside[..end]).is_ok())
    };
    let mut insides = text
        .match_indices("$(")
        .map(|(start, _)| &text[start + 2..]);
    insides.any(|inside| !inside.starts_with('(') && !is_whole(inside))
}

fn parse(text: &str) -> Result<ast::Program, ParseError> {
    Parser::new(text.as_bytes(), &ParserOptions::default()).parse_program()
}

/// Checks bash that stands alone, such as an option's value.
pub fn check(text: &[u8]) -> Result<(), String> {
    if shell::read(text).is_some() {
        return Ok(());
    }
    let verdict = match judge(text) {
        Verdict::Unfinished(_) => ask_bash(text, None),
        verdict => verdict,
    };
    match verdict {
        // Bash lets the end of the text end a here-document.
        Verdict::Whole(_) | Verdict::Unfinished(Awaited::HereDocument(_)) => Ok(()),
        Verdict::Unfinished(_) => {
            Err("bash cannot read this: a quote, a bracket or a block is not closed".to_owned())
        }
        Verdict::Invalid(error) => Err(format!("bash cannot read this: {}", error.message)),
    }
}

/// The quote that the first line of `command` leaves open, if it does.
pub fn quote_left_open(command: &[u8]) -> Option<char> {
    match judge(command.lines().next()?) {
        Verdict::Unfinished(Awaited::Quote(quote)) => Some(quote.into()),
        _ => None,
    }
}

/// Whether the end of `line` is in a comment.
pub fn ends_in_comment(line: &[u8]) -> bool {
    if !line.contains(&b'#') || !is_safe_to_parse(line) {
        return false;
    }
    let marked = format!("{} \0", line.to_str_lossy());
    let tokens = brush_parser::uncached_tokenize_str(&marked, &Default::default());
    tokens.is_ok_and(|tokens| !tokens.iter().any(|it: &Token| it.to_str().contains('\0')))
}

pub fn ends_in_operator(line: &[u8]) -> bool {
    let line = line.trim_ascii_end();
    (line.ends_with(b"&&") || line.ends_with(b"|")) && line.find_byteset("#\\").is_none()
}

fn is_plainly_open(line: &[u8]) -> bool {
    let first = mentions::first_field(line);
    ends_in_operator(line)
        || line.ends_with(b" {")
        || OPENERS.iter().any(|it| it.as_bytes() == first)
}

fn is_safe_to_parse(text: &[u8]) -> bool {
    let mut depth: usize = 0;
    let mut digits = 0;
    for &byte in text {
        match byte {
            b'(' | b'{' => depth += 1,
            b')' | b'}' => depth = depth.saturating_sub(1),
            b'<' | b'>' if digits > MAX_DIGITS => return false,
            _ => {}
        }
        digits = if byte.is_ascii_digit() { digits + 1 } else { 0 };
        if depth > MAX_DEPTH {
            return false;
        }
    }
    if text.contains_str("[[")
        && text.find_iter("&&").chain(text.find_iter("||")).count() > MAX_TERMS
    {
        return false;
    }
    let mut depth: usize = 0;
    for word in text.split(|byte| b" \t\n;&|".contains(byte)) {
        match word {
            // The parser tries each branch several times over.
            b"case" => depth += 2 * MAX_DEPTH,
            b"esac" => depth = depth.saturating_sub(2 * MAX_DEPTH),
            b"fi" | b"done" | b"]]" => depth = depth.saturating_sub(1),
            b"!" | b"coproc" => depth += 1,
            _ => depth += usize::from(OPENERS.iter().any(|it| it.as_bytes() == word)),
        }
        if depth > 8 * MAX_DEPTH {
            return false;
        }
    }
    true
}

fn awaited_after(error: &ParseError) -> Option<Awaited> {
    let ParseError::Tokenizing { inner, .. } = error else {
        return matches!(error, ParseError::ParsingAtEndOfInput).then_some(Awaited::Command);
    };
    match inner {
        TokenizerError::UnterminatedHereDocuments(tags, _) => {
            Some(Awaited::HereDocument(tags.clone()))
        }
        TokenizerError::UnterminatedSingleQuote(_) => Some(Awaited::Quote(b'\'')),
        TokenizerError::UnterminatedDoubleQuote(_) => Some(Awaited::Quote(b'"')),
        _ => inner.is_incomplete().then_some(Awaited::Unknown),
    }
}

/// `error` is the parser's, which knows the place better.
fn ask_bash(text: &[u8], error: Option<&ParseError>) -> Verdict {
    // An earlier line may turn extglob on.
    let output = Command::new("bash")
        .args(["--norc", "-n", "-O", "extglob", "-c", "--"])
        .arg(OsStr::from_bytes(text))
        .env("LC_ALL", "C.UTF-8")
        .env_remove("LANGUAGE")
        .env_remove("BASH_ENV")
        .stdin(Stdio::null())
        .output();
    // Without bash here, the nodes' bash will have to say.
    let Ok(output) = output else {
        return Verdict::Whole(None);
    };
    let errors = output.stderr.to_str_lossy();
    if let Some((_, tag)) = errors.split_once("delimited by end-of-file (wanted ") {
        let tag = tag
            .lines()
            .next()
            .unwrap_or_default()
            .trim_matches(['`', '\'', ')']);
        return Verdict::Unfinished(Awaited::HereDocument(tag.to_owned()));
    }
    if output.status.success() {
        return Verdict::Whole(None);
    }
    if errors.contains("unexpected end of file") || errors.contains("unexpected EOF") {
        return Verdict::Unfinished(error.and_then(awaited_after).unwrap_or(Awaited::Unknown));
    }

    // It starts as "bash: -c: line 2: syntax error near unexpected token `)'".
    let first = errors
        .lines()
        .find_map(|it| it.split_once(": line ")?.1.split_once(": "));
    let (number, message) = first.unwrap_or(("1", "syntax error"));
    let line = number.parse::<usize>().unwrap_or(1).saturating_sub(1);
    let token = message
        .split_once('`')
        .map_or("", |(_, rest)| rest.strip_suffix('\'').unwrap_or(rest));
    let column = match error {
        Some(ParseError::ParsingNear(place)) if place.line == line + 1 => {
            let text = text.lines().nth(line).unwrap_or_default();
            let character = text.char_indices().nth(place.column.saturating_sub(1));
            character.map(|(start, ..)| start)
        }
        _ => None,
    };
    Verdict::Invalid(SyntaxError {
        message: message.to_owned(),
        line,
        column,
        token: token.to_owned(),
    })
}
