//! The hashes by which a task is recognised when its run is continued. Frozen.
//!
//! Every stored result holds its task's fingerprint, so these hashes must never change. They are
//! taken of the few values named here, and not of any structure in memory. Whatever joins a task's
//! identity later must leave the hash as it is for the tasks that do not use it.

use bstr::{BStr, BString};
use serde::Serialize;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// Room for most of the values that are hashed, of which every task has several.
const USUAL_SIZE: usize = 256;

#[derive(Clone, Copy, Serialize)]
pub enum Command<'a> {
    Shell(&'a BStr),
    Words(&'a [BString]),
}

/// All that identifies the tasks of one line, except for their combination of the sweep.
#[derive(Serialize)]
pub struct LineIdentity<'a> {
    pub command: Command<'a>,
    pub template: Option<Command<'a>>,
    pub cwd: &'a BStr,
    pub variables: &'a [(String, BString)],
}

pub fn of_line(line: &LineIdentity<'_>) -> u64 {
    hash(line)
}

/// The hash of a line that assigns, changes the folder or defines a function, after `earlier` ones.
pub fn of_definition(earlier: Option<u64>, text: &BString) -> u64 {
    hash(&(earlier, text))
}

/// The hash of a line below such `definitions`, whose streams go to these `files`.
pub fn in_context(line_hash: u64, definitions: Option<u64>, files: &[Option<BString>; 2]) -> u64 {
    if definitions.is_none() && *files == [None, None] {
        return line_hash;
    }
    hash(&(line_hash, definitions, files))
}

/// The hash of a line whose `place` in its file bears on what it does.
pub fn at_place(line_hash: u64, place: Option<(u32, u32)>) -> u64 {
    place.map_or(line_hash, |place| hash(&(line_hash, place)))
}

/// The fingerprint of the task that a line gives with these values of its sweep.
pub fn of_task(line_hash: u64, swept: &[(String, BString)]) -> u64 {
    // A sum, so that the order of the `--for` options does not matter.
    let mut sum = line_hash;
    for variable in swept {
        let term = xxh3_64_with_seed(&hash(variable).to_le_bytes(), line_hash);
        sum = sum.wrapping_add(term);
    }
    sum
}

pub(crate) fn hash(value: &impl Serialize) -> u64 {
    let bytes = postcard::to_extend(value, Vec::with_capacity(USUAL_SIZE));
    debug_assert!(bytes.is_ok(), "strings and lists can always be encoded");
    xxh3_64(&bytes.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are those that version 0.1.0 computes.
    #[test]
    fn fingerprints_never_change() {
        let words = ["gzip".into(), "{}".into()];
        let plain = of_line(&LineIdentity {
            command: Command::Shell("echo $n".into()),
            template: None,
            cwd: "/data".into(),
            variables: &[],
        });
        let with_template = of_line(&LineIdentity {
            command: Command::Shell("a.txt".into()),
            template: Some(Command::Words(&words)),
            cwd: "/data".into(),
            variables: &[("E".into(), "1".into())],
        });
        let swept = [("n".into(), "01".into()), ("word".into(), "b".into())];
        assert_eq!(plain, 0x0580_fb78_de0c_4ec8);
        assert_eq!(with_template, 0x77ba_bf45_6642_bf6b);
        assert_eq!(of_task(plain, &[]), plain);
        assert_eq!(in_context(plain, None, &[None, None]), plain);
        assert_eq!(of_task(plain, &swept), 0x6ce1_d8d9_78be_f350);
    }
}
