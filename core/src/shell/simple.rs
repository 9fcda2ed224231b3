//! Reads the bash lines that most task files consist of, many times faster than a whole parser.
//!
//! It knows simple commands with assignments and redirections, joined by `|`, `&&`, `||` and `;`.
//! A line that it reads is sure to be valid bash. Of any other line it says nothing, valid or not.

use bstr::ByteSlice;

use super::names::leading_name;

/// Bash uses the last two to mark up its own strings.
const NEVER_READ: [u8; 3] = *b"\n\x01\x7f";
/// Of `$(...)` within each other.
const MAX_DEPTH: u32 = 8;

#[derive(Debug, Default, PartialEq)]
pub struct SimpleCommand<'a> {
    pub assignments: Vec<Assignment<'a>>,
    pub words: Vec<Word<'a>>,
    pub redirections: Vec<Redirection<'a>>,
    /// What joins it to the next command.
    pub joint: Option<Joint>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Joint {
    Pipe,
    And,
    Or,
    Semicolon,
}

#[derive(Debug, PartialEq)]
pub struct Assignment<'a> {
    pub name: &'a [u8],
    pub value: Word<'a>,
}

#[derive(Debug, PartialEq)]
pub struct Word<'a> {
    /// As it was written.
    pub source: &'a [u8],
}

impl<'a> Word<'a> {
    /// The check of a task file needs none of these, so they are not kept. The word is read again,
    /// which succeeds as it did the first time.
    pub fn parts(&self) -> Vec<Part<'a>> {
        let mut parts = Vec::new();
        Reader::new(self.source).parts(|part| parts.push(part));
        parts
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part<'a> {
    /// Without its quotes.
    Text(&'a [u8]),
    Variable(&'a [u8]),
    QuotedVariable(&'a [u8]),
    /// A glob, a tilde, a brace, a command substitution or any other expansion.
    ForBash,
}

#[derive(Debug, PartialEq)]
pub struct Redirection<'a> {
    /// The number before the operator, if one was written.
    pub descriptor: Option<u8>,
    pub operator: Operator,
    pub target: Word<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Read,
    Write,
    Append,
    WriteBoth,
    AppendBoth,
    /// Its target is one digit.
    Duplicate,
}

impl Operator {
    /// Each comes before those that it starts with.
    const ALL: [Self; 6] = [
        Self::AppendBoth,
        Self::WriteBoth,
        Self::Append,
        Self::Duplicate,
        Self::Write,
        Self::Read,
    ];

    pub fn symbol(self) -> &'static str {
        match self {
            Self::Read => "<",
            Self::Write => ">",
            Self::Append => ">>",
            Self::WriteBoth => "&>",
            Self::AppendBoth => "&>>",
            Self::Duplicate => ">&",
        }
    }
}

/// The commands of `line`, or `None` if it takes a whole parser to read it.
pub fn read(line: &[u8]) -> Option<Vec<SimpleCommand<'_>>> {
    if line.find_byteset(NEVER_READ).is_some() {
        return None;
    }
    let mut reader = Reader::new(line);
    let commands = reader.commands()?;
    reader.is_at_end().then_some(commands)
}

/// The program of a line that is just plain words, as in `./align data/7.fastq`. [`read`] would
/// find one command in it, and take several times as long.
pub fn program_of_plain_words(line: &[u8]) -> Option<&[u8]> {
    let program = line.split(|&byte| byte == b' ').next()?;
    let is_program = !matches!(program, [] | [b'#', ..]) && !is_reserved(program);
    let is_assignment = program.contains(&b'=');
    let are_plain = line.iter().all(|&byte| byte == b' ' || is_plain(byte));
    let is_read = line.find_byteset(NEVER_READ).is_none();
    (is_program && !is_assignment && are_plain && is_read).then_some(program)
}

/// At the start of a command, these begin or end a construct.
fn is_reserved(word: &[u8]) -> bool {
    matches!(
        word,
        b"!" | b"[["
            | b"]]"
            | b"case"
            | b"coproc"
            | b"do"
            | b"done"
            | b"elif"
            | b"else"
            | b"esac"
            | b"fi"
            | b"for"
            | b"function"
            | b"if"
            | b"in"
            | b"select"
            | b"then"
            | b"time"
            | b"until"
            | b"while"
            | b"{"
            | b"}"
    )
}

const fn ends_word(byte: u8) -> bool {
    matches!(
        byte,
        b' ' | b'\t' | b'|' | b'&' | b';' | b'<' | b'>' | b'(' | b')'
    )
}

const fn is_for_bash(byte: u8) -> bool {
    matches!(byte, b'*' | b'?' | b'[' | b']' | b'{' | b'}' | b'~')
}

/// This is asked of nearly every byte of a task file, so the answers are in a table.
fn is_plain(byte: u8) -> bool {
    static IS_PLAIN: [bool; 256] = {
        let mut table = [true; 256];
        let mut byte = 0;
        while byte < 128 {
            let quotes_or_expands = matches!(byte, b'\\' | b'\'' | b'"' | b'$' | b'`');
            table[byte as usize] = !ends_word(byte) && !is_for_bash(byte) && !quotes_or_expands;
            byte += 1;
        }
        table
    };
    IS_PLAIN[usize::from(byte)]
}

/// Each method returns `None` where it meets what it does not know.
struct Reader<'a> {
    rest: &'a [u8],
    depth: u32,
}

impl<'a> Reader<'a> {
    fn new(text: &'a [u8]) -> Self {
        Self {
            rest: text,
            depth: 0,
        }
    }

    fn take(&mut self, length: usize) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(length.min(self.rest.len()));
        self.rest = rest;
        taken
    }

    fn take_while(&mut self, is_wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let wanted = self.rest.iter().take_while(|&&byte| is_wanted(byte));
        self.take(wanted.count())
    }

    fn skip(&mut self, text: &str) -> bool {
        let is_next = self.rest.starts_with(text.as_bytes());
        if is_next {
            self.take(text.len());
        }
        is_next
    }

    fn expect(&mut self, text: &str) -> Option<()> {
        self.skip(text).then_some(())
    }

    fn skip_blanks(&mut self) {
        self.take_while(|byte| byte == b' ' || byte == b'\t');
    }

    /// Between words, where `#` starts a comment.
    fn is_at_end(&self) -> bool {
        matches!(self.rest, [] | [b'#', ..])
    }

    fn commands(&mut self) -> Option<Vec<SimpleCommand<'a>>> {
        let mut commands = Vec::with_capacity(1);
        loop {
            commands.push(SimpleCommand::default());
            let command = commands.last_mut()?;
            self.command(command)?;
            command.joint = self.joint();
            self.skip_blanks();
            let is_last = match command.joint {
                Some(Joint::Semicolon) => self.is_at_end(),
                joint => joint.is_none(),
            };
            if is_last {
                return Some(commands);
            }
        }
    }

    fn joint(&mut self) -> Option<Joint> {
        let joints = [
            ("&&", Joint::And),
            ("||", Joint::Or),
            ("|&", Joint::Pipe),
            ("|", Joint::Pipe),
            (";", Joint::Semicolon),
        ];
        // These end a branch of `case`.
        if self.rest.starts_with(b";&") || self.rest.starts_with(b";;") {
            return None;
        }
        for (symbol, joint) in joints {
            if self.skip(symbol) {
                return Some(joint);
            }
        }
        None
    }

    fn command(&mut self, command: &mut SimpleCommand<'a>) -> Option<()> {
        loop {
            self.skip_blanks();
            if let Some((descriptor, operator)) = self.operator() {
                let redirection = self.redirection(descriptor, operator)?;
                command.redirections.push(redirection);
            } else if self.is_at_end() || self.rest.first().copied().is_some_and(ends_word) {
                return (*command != SimpleCommand::default()).then_some(());
            } else if !command.words.is_empty() {
                command.words.push(self.argument()?);
            } else if let Some(name) = self.assigned_name() {
                let value = self.word()?;
                command.assignments.push(Assignment { name, value });
            } else {
                command.words.push(self.program()?);
            }
        }
    }

    fn operator(&mut self) -> Option<(Option<u8>, Operator)> {
        let (descriptor, rest) = match self.rest {
            [digit @ b'0'..=b'9', b'<' | b'>', ..] => (Some(digit - b'0'), &self.rest[1..]),
            [b'<' | b'>' | b'&', ..] => (None, self.rest),
            _ => return None,
        };
        let is_next = |operator: &Operator| rest.starts_with(operator.symbol().as_bytes());
        let operator = Operator::ALL.into_iter().find(is_next)?;
        self.rest = &rest[operator.symbol().len()..];
        Some((descriptor, operator))
    }

    fn redirection(
        &mut self,
        descriptor: Option<u8>,
        operator: Operator,
    ) -> Option<Redirection<'a>> {
        self.skip_blanks();
        if self.is_at_end() {
            return None;
        }
        let target = self.argument()?;
        let is_valid = match operator {
            Operator::Duplicate => matches!(target.source, [b'0'..=b'9']),
            _ => !target.source.is_empty(),
        };
        is_valid.then_some(Redirection {
            descriptor,
            operator,
            target,
        })
    }

    fn assigned_name(&mut self) -> Option<&'a [u8]> {
        let name = leading_name(self.rest);
        if name.is_empty() || self.rest.get(name.len()) != Some(&b'=') {
            return None;
        }
        self.take(name.len() + 1);
        Some(name)
    }

    fn program(&mut self) -> Option<Word<'a>> {
        let word = self.argument()?;
        let name = leading_name(word.source);
        let is_other_assignment =
            !name.is_empty() && matches!(word.source[name.len()..], [b'[' | b'+', ..]);
        // As in `g++`, a plus is mostly just that.
        let is_doubtful = is_other_assignment && word.source.find_byteset("[=").is_some();
        (!is_reserved(word.source) && !is_doubtful).then_some(word)
    }

    /// A word that is not a descriptor's number or name for the redirection after it.
    fn argument(&mut self) -> Option<Word<'a>> {
        let word = self.word()?;
        let may_be_descriptor =
            word.source.iter().all(u8::is_ascii_digit) || word.source.starts_with(b"{");
        let is_before_redirection = matches!(self.rest, [b'<' | b'>', ..]);
        (!(may_be_descriptor && is_before_redirection)).then_some(word)
    }

    fn word(&mut self) -> Option<Word<'a>> {
        let start = self.rest;
        self.parts(|_| {})?;
        let source = &start[..start.len() - self.rest.len()];
        Some(Word { source })
    }

    /// Reads one word, and shows its parts to `visit`.
    fn parts(&mut self, mut visit: impl FnMut(Part<'a>)) -> Option<()> {
        while let Some(&byte) = self.rest.first()
            && !ends_word(byte)
        {
            if is_plain(byte) {
                visit(Part::Text(self.take_while(is_plain)));
                continue;
            }
            self.take(1);
            match byte {
                b'\\' if !self.rest.is_empty() => visit(Part::Text(self.take(1))),
                b'\'' => {
                    visit(Part::Text(self.take_while(|byte| byte != b'\'')));
                    self.expect("'")?;
                }
                b'"' => self.double_quoted(&mut visit)?,
                b'$' => visit(self.expansion(Part::Variable)?),
                _ if is_for_bash(byte) => visit(Part::ForBash),
                _ => return None,
            }
        }
        Some(())
    }

    fn double_quoted(&mut self, mut visit: impl FnMut(Part<'a>)) -> Option<()> {
        let is_special = |byte| matches!(byte, b'"' | b'\\' | b'$' | b'`');
        loop {
            visit(Part::Text(self.take_while(|byte| !is_special(byte))));
            match self.take(1) {
                b"\"" => return Some(()),
                b"$" => visit(self.expansion(Part::QuotedVariable)?),
                b"\\" if is_special(*self.rest.first()?) => visit(Part::Text(self.take(1))),
                backslash @ b"\\" => visit(Part::Text(backslash)),
                _ => return None,
            }
        }
    }

    /// What follows a `$`.
    fn expansion(&mut self, variable: fn(&'a [u8]) -> Part<'a>) -> Option<Part<'a>> {
        let is_harmless = |byte| !b"{}()[]'\"\\`".contains(&byte);
        let name = leading_name(self.rest);
        if !name.is_empty() {
            return Some(variable(self.take(name.len())));
        }
        if self.skip("{") {
            let inside = self.take_while(is_harmless);
            self.expect("}")?;
            if !inside.is_empty() && leading_name(inside) == inside {
                return Some(variable(inside));
            }
        } else if self.skip("((") {
            self.take_while(|byte| is_harmless(byte) && byte != b'#');
            self.expect("))")?;
        } else if self.depth < MAX_DEPTH && self.skip("(") {
            self.depth += 1;
            self.commands()?;
            self.depth -= 1;
            self.expect(")")?;
        } else if !matches!(self.take(1), [b'0'..=b'9' | b'?' | b'@' | b'*' | b'#']) {
            return None;
        }
        Some(Part::ForBash)
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::process::Command;

    use super::*;

    #[test]
    fn the_parts_of_an_everyday_line_are_found() {
        let commands = read(br#"cd "$d" && N=1 ./run 'a b'$x\; 2>>${x}.err # why"#).unwrap();
        let [cd, run] = commands.as_slice() else {
            panic!("{commands:?}")
        };
        assert_eq!(cd.joint, Some(Joint::And));
        assert!(cd.words[1].parts().contains(&Part::QuotedVariable(b"d")));
        assert_eq!(run.assignments[0].name, b"N");
        assert_eq!(
            run.words[1].parts(),
            [Part::Text(b"a b"), Part::Variable(b"x"), Part::Text(b";")]
        );
        let redirection = &run.redirections[0];
        assert_eq!(redirection.descriptor, Some(2));
        assert_eq!(redirection.operator, Operator::Append);
        assert!(read(b"g++ *.c | tee $(basename ${f%.c}) >&2; x $((n + 1));").is_some());
    }

    #[test]
    fn a_line_of_plain_words_is_one_command() {
        let pieces = [
            "a", "./b", "2", "+", " ", " ", "=", "#", "if", "!", "é", "\n", "\x01", ";", "'",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        let mut plain_lines = 0;
        for _ in 0..20_000 {
            let line: String = (0..random.usize(1..6))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            if let Some(program) = program_of_plain_words(line.as_bytes()) {
                let commands = read(line.as_bytes()).unwrap_or_default();
                assert_eq!(commands.len(), 1, "{line:?}");
                assert_eq!(commands[0].assignments, [], "{line:?}");
                assert_eq!(commands[0].words[0].source, program, "{line:?}");
                plain_lines += 1;
            }
        }
        assert!(plain_lines > 1000);
    }

    /// One bash checks many lines, each as the body of a function that is never called.
    #[test]
    fn every_line_that_is_read_is_valid_bash() {
        let pieces =
            "a|a|b1| | | |2|=|'|\"|\\|$|${|}|{|$(|)|(|$((|))|[|]|#|;|&|&&|>|<|>&|`|!|if|+|*";
        let mut pieces: Vec<&str> = pieces.split('|').collect();
        pieces.push("|");
        let mut random = fastrand::Rng::with_seed(1);
        let mut lines = std::collections::BTreeSet::new();
        while lines.len() < 5000 {
            let line: String = (0..random.usize(1..10))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            if read(line.as_bytes()).is_some() {
                lines.insert(line);
            }
        }
        let check = r#"for line; do eval "f() { $line"$'\n}' || { echo "$line"; exit 1; }; done"#;
        let output = Command::new("bash")
            .args(["-c", check, "bash"])
            .args(lines.iter().map(|line| OsStr::from_bytes(line.as_bytes())))
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}
