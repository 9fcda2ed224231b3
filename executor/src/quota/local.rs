//! What the kernel itself knows: free space, and quotas on ext4 and XFS.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use hqt_core::storage::headroom::{Limit, Quota, Scope, Unit};
use nix::sys::statvfs::statvfs;

use super::tool::{limits_of, unix_seconds};
use crate::sys::quotactl::{self, Holder};

/// Asked of the folder itself, this shows its project quota where it has one, and of that the soft
/// limit. So none of these limits is known to be hard.
pub fn space(folder: &Path) -> Vec<Limit> {
    let figures = match statvfs(folder) {
        Ok(figures) => figures,
        Err(error) => {
            tracing::debug!(folder = %folder.display(), %error, "cannot read the free space");
            return Vec::new();
        }
    };
    let limit = |unit, most: u64, left: u64| Limit {
        scope: Scope::Filesystem,
        unit,
        used: most.saturating_sub(left),
        most,
        is_hard: false,
    };
    let in_bytes = |blocks: u64| blocks.saturating_mul(figures.fragment_size());
    let all_bytes = in_bytes(figures.blocks());
    let mut limits = vec![
        limit(Unit::Bytes, all_bytes, in_bytes(figures.blocks_available())),
        limit(Unit::Files, figures.files(), figures.files_available()),
    ];
    // A filesystem that does not count gives a size of 0.
    limits.retain(|limit| limit.most > 0);
    limits
}

/// As [`space`], on a local filesystem. A limit that its mount point has too is no project's.
pub fn space_on_local_disk(folder: &Path, mount_point: &Path) -> Vec<Limit> {
    let of_filesystem = space(mount_point);
    let mut limits = space(folder);
    for limit in &mut limits {
        let is_same = |whole: &Limit| (whole.unit, whole.most) == (limit.unit, limit.most);
        limit.is_hard = of_filesystem.iter().any(is_same);
    }
    limits
}

pub fn quotas(folder: &Path, device: &str, user: u32, group: u32) -> Vec<Limit> {
    let mut limits = Vec::new();
    for (holder, scope) in [
        (Holder::User(user), Scope::User),
        (Holder::Group(group), Scope::Group),
    ] {
        match ask_kernel(folder, device, holder) {
            Ok(reply) => limits.extend(limits_in(&reply, scope)),
            // Most local filesystems have no quotas.
            Err(error) => tracing::trace!(?holder, %error, "no quota is known"),
        }
    }
    limits
}

fn ask_kernel(folder: &Path, device: &str, holder: Holder) -> io::Result<libc::dqblk> {
    quotactl::get(File::open(folder)?.as_fd(), &CString::new(device)?, holder)
}

fn limits_in(reply: &libc::dqblk, scope: Scope) -> Vec<Limit> {
    let is_over = |grace_ends: u64| grace_ends > 0 && grace_ends <= unix_seconds();
    // The limits are in KiB, and the usage in bytes.
    let bytes = Quota {
        used: reply.dqb_curspace,
        soft: reply.dqb_bsoftlimit.saturating_mul(1024),
        hard: reply.dqb_bhardlimit.saturating_mul(1024),
        grace_is_over: is_over(reply.dqb_btime),
    };
    let files = Quota {
        used: reply.dqb_curinodes,
        soft: reply.dqb_isoftlimit,
        hard: reply.dqb_ihardlimit,
        grace_is_over: is_over(reply.dqb_itime),
    };
    limits_of(scope, bytes, files)
}
