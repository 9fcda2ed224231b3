//! The placeholders of a COMMAND: GNU parallel's, and `{NAME}`.

use bstr::{BString, ByteSlice};

use crate::ids::TaskId;

pub const ENTRY_VARIABLE: &str = "HQ_ENTRY";

/// What a COMMAND can refer to. Any other braces are text.
#[derive(Clone, Copy)]
pub enum Fields<'a> {
    Entry,
    /// The entry, and the columns that `--colsep` has split it into.
    Columns,
    Variables(&'a [&'a str]),
}

#[derive(Clone, Copy, PartialEq)]
pub struct Placeholder<'a> {
    pub source: Source<'a>,
    pub part: Part,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Source<'a> {
    /// A column, counted from 1, or for 0 all of the entry.
    Entry(usize),
    Variable(&'a str),
    TaskId,
}

/// Of a path.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Whole,
    Stem,
    Name,
    Folder,
    NameStem,
}

impl Part {
    pub const ALL: [Self; 5] = [
        Self::Whole,
        Self::Stem,
        Self::Name,
        Self::Folder,
        Self::NameStem,
    ];

    /// How a placeholder asks for it, and how the name of its variable ends.
    fn marks(self) -> (&'static str, &'static str) {
        match self {
            Self::Whole => ("", ""),
            Self::Stem => (".", "_STEM"),
            Self::Name => ("/", "_NAME"),
            Self::Folder => ("//", "_FOLDER"),
            Self::NameStem => ("/.", "_NAME_STEM"),
        }
    }

    fn of(self, path: &[u8]) -> &[u8] {
        match self {
            Self::Whole => path,
            Self::Stem => stem(path),
            Self::Name => file_name(path),
            Self::Folder => folder(path),
            Self::NameStem => stem(file_name(path)),
        }
    }
}

impl<'a> Placeholder<'a> {
    /// The one that starts at `offset` in `text`, and its length.
    pub fn at(text: &[u8], offset: usize, fields: Fields<'a>) -> Option<(Self, usize)> {
        let rest = text[offset..].strip_prefix(b"{")?;
        let end = rest.find_byteset("{}").filter(|&end| rest[end] == b'}')?;
        let inside = rest[..end].to_str().ok()?;
        let (source, mark) = match fields {
            _ if inside == "#" => (Source::TaskId, ""),
            Fields::Entry => (Source::Entry(0), inside),
            _ if !inside.is_empty() && text[..offset].ends_with(b"$") => return None,
            Fields::Columns => {
                let mark = inside.trim_start_matches(|c: char| c.is_ascii_digit());
                let column = match &inside[..inside.len() - mark.len()] {
                    "" => 0,
                    digits => digits.parse().ok().filter(|&column| column > 0)?,
                };
                (Source::Entry(column), mark)
            }
            Fields::Variables(names) => (
                Source::Variable(names.iter().find(|&&it| it == inside)?),
                "",
            ),
        };
        let part = Part::ALL.into_iter().find(|part| part.marks().0 == mark)?;
        Some((Self { source, part }, end + 2))
    }

    /// Whether its value comes from the user's data, and so may be any bytes.
    pub fn is_data(self) -> bool {
        self.source != Source::TaskId
    }

    /// The variable that holds its value.
    pub fn variable(self) -> String {
        let start = if self.part == Part::Whole {
            ENTRY_VARIABLE
        } else {
            "HQT_ENTRY"
        };
        let (_, ending) = self.part.marks();
        match self.source {
            Source::Entry(0) => format!("{start}{ending}"),
            Source::Entry(column) => format!("{start}_{column}{ending}"),
            Source::Variable(name) => name.to_owned(),
            Source::TaskId => "HQ_TASK_ID".to_owned(),
        }
    }

    pub(super) fn value(self, entry: &[u8], columns: &[BString], task: TaskId) -> BString {
        match self.source {
            Source::Entry(0) => self.part.of(entry).into(),
            Source::Entry(column) => columns
                .get(column - 1)
                .map(|it| self.part.of(it).into())
                .unwrap_or_default(),
            Source::TaskId => task.to_string().into(),
            // Only a bash line has these, and bash fills them in.
            Source::Variable(_) => BString::default(),
        }
    }
}

pub fn placeholders_in<'a>(
    text: &[u8],
    fields: Fields<'a>,
) -> impl Iterator<Item = Placeholder<'a>> {
    text.find_iter("{")
        .filter_map(move |offset| Some(Placeholder::at(text, offset, fields)?.0))
}

/// The highest column that these words of a COMMAND name, or 0.
pub fn last_column_in(words: &[BString]) -> usize {
    let placeholders = words
        .iter()
        .flat_map(|word| placeholders_in(word, Fields::Columns));
    let columns = placeholders.filter_map(|placeholder| match placeholder.source {
        Source::Entry(column) => Some(column),
        Source::Variable(_) | Source::TaskId => None,
    });
    columns.max().unwrap_or(0)
}

pub(super) fn file_name(path: &[u8]) -> &[u8] {
    path.rfind_byte(b'/')
        .map_or(path, |slash| &path[slash + 1..])
}

fn stem(path: &[u8]) -> &[u8] {
    let name = file_name(path);
    name.rfind_byte(b'.')
        .map_or(path, |dot| &path[..path.len() - name.len() + dot])
}

/// As `dirname` has it.
fn folder(path: &[u8]) -> &[u8] {
    let without_slashes = |path: &'_ [u8]| path.rfind_not_byteset("/").map_or(0, |last| last + 1);
    match path[..without_slashes(path)].rfind_byte(b'/') {
        Some(slash) => &path[..without_slashes(&path[..slash]).max(1)],
        None if path.starts_with(b"/") => b"/",
        None => b".",
    }
}
