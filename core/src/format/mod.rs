//! Pure: no clock, file, variable, thread, socket or process.
//!
//! The bytes of a run directory.
//!
//! Nothing here changes when the types in memory do: each format has types of its own, pinned by
//! golden bytes, and `rundir::convert` translates. `docs/run-directory.md` describes the formats.

pub mod too_new;

pub mod frames;

pub mod v1;

pub mod fingerprint;
pub mod v2;

/// The number in a run directory's marker. A directory may hold frames of all earlier formats too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    V1,
    V2,
}

impl Format {
    pub const CURRENT: Self = Self::V2;

    pub fn number(self) -> u32 {
        match self {
            Self::V1 => 1,
            Self::V2 => 2,
        }
    }

    pub fn with_number(number: u32) -> Option<Self> {
        match number {
            1 => Some(Self::V1),
            2 => Some(Self::V2),
            _ => None,
        }
    }
}
