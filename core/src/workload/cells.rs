//! The values of a list or a table, in one buffer that all who use them share.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use bstr::{BStr, BString, ByteSlice};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_64;

/// A clone costs nothing, and neither does a hash or the comparison of two clones.
#[derive(Clone)]
pub struct Cells {
    buffer: Arc<CellBuffer>,
    hash: u64,
}

/// Cells while they are gathered.
#[derive(Default, PartialEq, Eq)]
pub struct CellBuffer {
    bytes: Vec<u8>,
    /// Where each cell ends in `bytes`.
    ends: Vec<u32>,
}

impl CellBuffer {
    /// The caller keeps all cells together below 4 GiB.
    pub fn push(&mut self, cell: &[u8]) {
        self.bytes.extend_from_slice(cell);
        self.ends.push(self.bytes.len() as u32);
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn finish(mut self) -> Cells {
        self.bytes.shrink_to_fit();
        self.ends.shrink_to_fit();
        Cells {
            hash: xxh3_64(&self.bytes),
            buffer: Arc::new(self),
        }
    }
}

impl Cells {
    /// Cuts `bytes` into cells of these lengths, unless those do not add up to it.
    pub fn cut(bytes: BString, lengths: Vec<u32>) -> Option<Self> {
        let mut ends = lengths;
        let mut total: u32 = 0;
        for end in &mut ends {
            total = total.checked_add(*end)?;
            *end = total;
        }
        let bytes = Vec::from(bytes);
        (total as usize == bytes.len()).then(|| CellBuffer { bytes, ends }.finish())
    }

    /// All cells, end to end.
    pub fn joined(&self) -> &BStr {
        self.buffer.bytes.as_bstr()
    }

    pub fn lengths(&self) -> Vec<u32> {
        self.iter().map(|cell| cell.len() as u32).collect()
    }

    pub fn len(&self) -> usize {
        self.buffer.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    /// A cell beyond the last is empty.
    pub fn get(&self, index: usize) -> &BStr {
        let CellBuffer { bytes, ends } = &*self.buffer;
        let end_of = |index: usize| ends.get(index).map(|&end| end as usize);
        let start = index.checked_sub(1).and_then(end_of).unwrap_or(0);
        let cell = end_of(index).and_then(|end| bytes.get(start..end));
        cell.unwrap_or_default().as_bstr()
    }

    pub fn iter(&self) -> impl Iterator<Item = &BStr> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// Whether the two are one in memory.
    pub fn is_shared_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.buffer, &other.buffer)
    }
}

impl Default for Cells {
    fn default() -> Self {
        CellBuffer::default().finish()
    }
}

impl<Cell: AsRef<[u8]>> FromIterator<Cell> for Cells {
    fn from_iter<Source: IntoIterator<Item = Cell>>(cells: Source) -> Self {
        let mut buffer = CellBuffer::default();
        for cell in cells {
            buffer.push(cell.as_ref());
        }
        buffer.finish()
    }
}

impl PartialEq for Cells {
    fn eq(&self, other: &Self) -> bool {
        self.is_shared_with(other) || (self.hash == other.hash && self.buffer == other.buffer)
    }
}

impl Eq for Cells {}

impl Hash for Cells {
    /// It covers where the cells end only by their number. Equality looks at the rest.
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.hash, self.len()).hash(state);
    }
}

impl fmt::Debug for Cells {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl Serialize for Cells {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.joined(), self.lengths()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Cells {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (bytes, lengths) = Deserialize::deserialize(deserializer)?;
        Self::cut(bytes, lengths).ok_or_else(|| D::Error::custom("the cells do not fit their text"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_read_back_and_differ_by_where_they_are_cut() {
        let cells = Cells::from_iter(["ab", "", "c"]);
        assert_eq!(Vec::from_iter(cells.iter()), ["ab", "", "c"]);
        assert_eq!(cells.get(3), "");
        assert_ne!(cells, Cells::from_iter(["a", "b", "c"]));
        assert_eq!(Cells::cut("abc".into(), cells.lengths()), Some(cells));
    }

    #[test]
    fn lengths_that_do_not_fit_the_text_are_refused() {
        for lengths in [vec![2], vec![2, 2], vec![u32::MAX, 4]] {
            assert_eq!(Cells::cut("abc".into(), lengths), None);
        }
    }
}
