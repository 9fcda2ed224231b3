//! Pure: no clock, file, variable, thread, socket or process.
//!
//! The limits that apply to a folder, and how much of each is used.

use std::fmt;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    Bytes,
    Files,
}

/// Whom a limit is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    User,
    Group,
    Fileset,
    Project,
    Folder,
    /// The filesystem's size, or a project quota that it presents as such.
    Filesystem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub scope: Scope,
    pub unit: Unit,
    pub used: u64,
    pub most: u64,
    /// Writes are sure to fail beyond it. Otherwise it may be a soft quota with grace left.
    pub is_hard: bool,
}

/// A quota as filesystems report it, where 0 means no limit.
#[derive(Clone, Copy, Debug)]
pub struct Quota {
    pub used: u64,
    pub soft: u64,
    pub hard: u64,
    pub grace_is_over: bool,
}

impl Quota {
    /// The limit at which writes fail, or the soft one if there is no other.
    pub fn limit(self, scope: Scope, unit: Unit) -> Option<Limit> {
        let soft_binds = self.hard == 0 || (self.grace_is_over && self.soft > 0);
        let most = if soft_binds { self.soft } else { self.hard };
        (most > 0).then_some(Limit {
            scope,
            unit,
            used: self.used,
            most,
            is_hard: self.hard > 0 || self.grace_is_over,
        })
    }
}

impl Limit {
    pub fn left(&self) -> u64 {
        self.most.saturating_sub(self.used)
    }

    /// The room that the run leaves unused, so that the user can still work when the run has paused.
    pub fn margin(&self) -> u64 {
        match self.unit {
            Unit::Bytes => (self.most / 20).clamp(64 << 10, 64 << 20),
            Unit::Files => (self.most / 20).min(100),
        }
    }

    /// Whether so little is left that the user should hear of it at the start.
    pub fn is_low(&self) -> bool {
        match self.unit {
            Unit::Bytes => self.left() < 1 << 30,
            Unit::Files => self.left() < 1000,
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scope = match self.scope {
            Scope::User => "user quota",
            Scope::Group => "group quota",
            Scope::Fileset => "fileset quota",
            Scope::Project => "project quota",
            Scope::Folder => "folder quota",
            Scope::Filesystem => "filesystem or project quota",
        };
        match self.unit {
            Unit::Bytes => {
                write!(
                    f,
                    "{} of {} left ({scope})",
                    ByteSize(self.left()),
                    ByteSize(self.most)
                )
            }
            Unit::Files => write!(f, "{} of {} files left ({scope})", self.left(), self.most),
        }
    }
}

/// All the limits that could be learnt. There may be others.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Headroom(pub Vec<Limit>);

impl Headroom {
    pub fn tightest(&self, unit: Unit) -> Option<&Limit> {
        self.0
            .iter()
            .filter(|limit| limit.unit == unit)
            .min_by_key(|limit| (limit.left(), !limit.is_hard))
    }

    /// The bytes that the run may write before it reaches the margin of a hard limit.
    pub fn spendable(&self) -> Option<u64> {
        self.0
            .iter()
            .filter(|limit| limit.unit == Unit::Bytes && limit.is_hard)
            .map(|limit| limit.left().saturating_sub(limit.margin()))
            .min()
    }
}
