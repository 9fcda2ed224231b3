//! Pure: no clock, file, variable, thread, socket or process.
//!
//! The `%j` and the like in the file names of `-o`, `-e` and `-i`.

use std::path::PathBuf;

use crate::paths::path;
use bstr::{BString, ByteSlice};

/// Slurm pads no number to more digits.
const MAX_WIDTH: usize = 10;
/// What `%a` is outside an array.
const NO_INDEX: u32 = 0xffff_fffe;

pub struct NameFacts {
    pub job: u32,
    pub step: u32,
    /// The array's job and the element's index.
    pub array: Option<(u32, u32)>,
    pub node: String,
    pub job_name: BString,
    pub user: String,
}

impl NameFacts {
    /// As srun does for the first rank.
    pub fn expand(&self, pattern: &[u8]) -> PathBuf {
        path(&self.fill(pattern, true)).to_owned()
    }

    /// Fills in only what is the job's, and leaves a pattern for Slurm's own srun.
    pub fn expand_jobs_part(&self, pattern: &[u8]) -> BString {
        self.fill(pattern, false)
    }

    fn fill(&self, mut pattern: &[u8], fills_all: bool) -> BString {
        let (array_job, index) = self.array.unwrap_or((self.job, NO_INDEX));
        let mut name = Vec::new();
        while let Some((text, rest)) = pattern.split_once_str("%") {
            let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
            let (written_width, rest) = rest.split_at(digits);
            let width = written_width
                .to_str_lossy()
                .parse()
                .unwrap_or(0)
                .min(MAX_WIDTH);
            let padded = |number: u32| format!("{number:0width$}");
            let value = match rest.first() {
                Some(b'j') => padded(self.job),
                Some(b'A') => padded(array_job),
                Some(b'a') => padded(index),
                Some(b'J') if !fills_all => format!("{}.%s", padded(self.job)),
                Some(b'x') if !fills_all => self.job_name.to_string().replace('%', "%%"),
                Some(&other) if !fills_all => {
                    format!("%{}{}", written_width.as_bstr(), char::from(other))
                }
                Some(b'J') => format!("{}.{}", padded(self.job), self.step),
                Some(b's') => padded(self.step),
                Some(b'n' | b't') => padded(0),
                Some(b'N') => self.node.clone(),
                Some(b'u') => self.user.clone(),
                Some(b'x') => self.job_name.to_string(),
                Some(b'%') | None => "%".to_owned(),
                Some(other) => format!("%{}", char::from(*other)),
            };
            name.extend_from_slice(text);
            name.extend_from_slice(value.as_bytes());
            pattern = rest.get(1..).unwrap_or_default();
        }
        name.extend_from_slice(pattern);
        name.into()
    }
}
