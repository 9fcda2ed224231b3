//! Asks a folder's filesystem for its limits, in that filesystem's own way.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hqt_core::storage::headroom::{Headroom, Limit, Unit};
use nix::unistd::{getegid, geteuid};
use procfs::process::{MountInfo, Process};

use super::{beegfs, ceph, gpfs, local, lustre, nfs};

/// Any other filesystem is taken to be shared, so that a new kind is treated with care.
const LOCAL: &str = "bcachefs btrfs devtmpfs exfat ext2 ext3 ext4 f2fs fuseblk jfs ntfs3 overlay ramfs rootfs tmpfs vfat xfs zfs";

/// The limits on `folder`. A dead filesystem blocks this for ever, so call it on a thread that
/// nothing waits for.
pub fn headroom(folder: &Path) -> Headroom {
    let mut limits = local::space(folder);
    if let Ok(folder) = folder.canonicalize()
        && let Some(mount) = mount_of(&folder)
    {
        if is_local(&mount.fs_type) {
            limits = local::space_on_local_disk(&folder, &mount.mount_point);
        }
        let user = geteuid().as_raw();
        let group = owning_group(&folder);
        let point = mount.mount_point.to_string_lossy();
        let device = mount.mount_source.unwrap_or_default();
        limits.extend(match mount.fs_type.as_str() {
            "lustre" => lustre::limits(&folder.to_string_lossy(), &point, user, group),
            "gpfs" => gpfs::limits(&folder.to_string_lossy(), &device, user, group),
            "nfs" | "nfs4" => nfs::limits(&point, group),
            "ceph" | "fuse.ceph-fuse" => ceph::limits(&folder),
            "beegfs" => beegfs::limits(&point, user, group),
            _ => local::quotas(&folder, &device, user, group),
        });
    }
    tracing::trace!(folder = %folder.display(), ?limits, "read the limits");
    Headroom(limits)
}

/// The type of the filesystem that holds `folder`, such as `ext4`.
pub fn filesystem(folder: &Path) -> Option<String> {
    Some(mount_of(&folder.canonicalize().ok()?)?.fs_type)
}

/// Whether other machines may use the filesystem that holds `folder`.
pub fn is_shared(folder: &Path) -> bool {
    filesystem(folder).is_some_and(|kind| !is_local(&kind))
}

fn is_local(kind: &str) -> bool {
    LOCAL.split(' ').any(|local| local == kind)
}

/// What `statvfs` says of the bytes in `folder`, which takes no tool.
pub fn free_bytes(folder: &Path) -> Option<Limit> {
    Headroom(local::space(folder))
        .tightest(Unit::Bytes)
        .copied()
}

fn mount_of(folder: &Path) -> Option<MountInfo> {
    let mounts = Process::myself().ok()?.mountinfo().ok()?.into_iter();
    mounts
        .filter(|mount| folder.starts_with(&mount.mount_point))
        .max_by_key(|mount| mount.mount_point.as_os_str().len())
}

/// The group that new files in `folder` are charged to.
fn owning_group(folder: &Path) -> u32 {
    match folder.metadata() {
        Ok(metadata) if metadata.mode() & libc::S_ISGID != 0 => metadata.gid(),
        _ => getegid().as_raw(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_filesystem_that_is_known_to_be_local_counts_as_such() {
        assert!(super::is_local("xfs"));
        for kind in ["nfs4", "lustre", "wekafs", "panfs", "dvs", "fuse.daos"] {
            assert!(!super::is_local(kind), "{kind}");
        }
    }
}
