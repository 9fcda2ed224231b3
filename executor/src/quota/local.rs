//! What the kernel itself knows: free space, and quotas on ext4 and XFS.

use std::ffi::CString;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::SystemTime;

use hqt_core::storage::headroom::{Limit, Quota, Scope, Unit};
use nix::sys::statvfs::statvfs;

use crate::sys::quotactl::{self, Holder};

/// Asked of the folder itself, this shows its project quota where it has one.
pub fn space(folder: &Path) -> Vec<Limit> {
    let Ok(figures) = statvfs(folder) else {
        return Vec::new();
    };
    let limit = |unit, most: u64, left: u64| {
        (most > 0).then(|| Limit {
            scope: Scope::Filesystem,
            unit,
            used: most.saturating_sub(left),
            most,
        })
    };
    let bytes = |blocks: u64| blocks.saturating_mul(figures.fragment_size());
    let limits = [
        limit(
            Unit::Bytes,
            bytes(figures.blocks()),
            bytes(figures.blocks_available()),
        ),
        limit(Unit::Files, figures.files(), figures.files_available()),
    ];
    limits.into_iter().flatten().collect()
}

pub fn quotas(folder: &Path, device: &str, user: u32, group: u32) -> Vec<Limit> {
    let (Ok(folder), Ok(device)) = (File::open(folder), CString::new(device)) else {
        return Vec::new();
    };
    let now = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs();
    let limits_of = |(holder, scope)| {
        let reply = quotactl::get(folder.as_fd(), &device, holder).ok()?;
        let quota = |used, soft, hard, grace_ends: u64| Quota {
            used,
            soft,
            hard,
            grace_is_over: grace_ends > 0 && grace_ends <= now,
        };
        // The limits are in KiB, and the usage in bytes.
        let [soft, hard] =
            [reply.dqb_bsoftlimit, reply.dqb_bhardlimit].map(|limit| limit.saturating_mul(1024));
        let bytes = quota(reply.dqb_curspace, soft, hard, reply.dqb_btime);
        let files = quota(
            reply.dqb_curinodes,
            reply.dqb_isoftlimit,
            reply.dqb_ihardlimit,
            reply.dqb_itime,
        );
        Some([
            bytes.limit(scope, Unit::Bytes),
            files.limit(scope, Unit::Files),
        ])
    };
    let holders = [
        (Holder::User(user), Scope::User),
        (Holder::Group(group), Scope::Group),
    ];
    holders
        .into_iter()
        .filter_map(limits_of)
        .flatten()
        .flatten()
        .collect()
}
