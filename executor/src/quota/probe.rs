//! Asks a folder's filesystem for its limits, in that filesystem's own way.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use hqt_core::storage::headroom::Headroom;
use nix::unistd::{getegid, geteuid};
use procfs::process::{MountInfo, Process};

use super::{beegfs, ceph, gpfs, local, lustre, nfs};

/// The limits on `folder`. A dead filesystem blocks this for ever, so call it on a thread that
/// nothing waits for.
pub fn headroom(folder: &Path) -> Headroom {
    let mut limits = local::space(folder);
    if let Ok(folder) = folder.canonicalize()
        && let Some(mount) = mount_of(&folder)
    {
        let user = geteuid().as_raw();
        let group = owning_group(&folder);
        let point = mount.mount_point.to_string_lossy();
        let device = mount.mount_source.unwrap_or_default();
        limits.extend(match mount.fs_type.as_str() {
            "lustre" => lustre::limits(&point, user, group),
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
