//! CephFS's quotas, which are extended attributes of a folder or of any folder above it.

use std::path::Path;

use hqt_core::storage::headroom::{Limit, Scope, Unit};

pub fn limits(folder: &Path) -> Vec<Limit> {
    collect(folder, |folder, name| {
        String::from_utf8(xattr::get(folder, name).ok()??).ok()
    })
}

fn collect(folder: &Path, attribute: impl Fn(&Path, &str) -> Option<String>) -> Vec<Limit> {
    let limit = |folder: &Path, unit, most, used| {
        let number = |name| attribute(folder, name)?.trim().parse().ok();
        Some(Limit {
            scope: Scope::Folder,
            unit,
            most: number(most).filter(|&most| most > 0)?,
            used: number(used)?,
        })
    };
    let limits_on = |folder| {
        [
            limit(
                folder,
                Unit::Bytes,
                "ceph.quota.max_bytes",
                "ceph.dir.rbytes",
            ),
            limit(
                folder,
                Unit::Files,
                "ceph.quota.max_files",
                "ceph.dir.rentries",
            ),
        ]
    };
    folder.ancestors().flat_map(limits_on).flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_further_up_applies_and_zero_means_none() {
        let attribute = |folder: &Path, name: &str| match (folder.to_str()?, name) {
            ("/ceph/lab", "ceph.quota.max_bytes") => Some("1000".to_owned()),
            (_, "ceph.quota.max_files") => Some("0".to_owned()),
            (_, "ceph.dir.rbytes" | "ceph.dir.rentries") => Some("400".to_owned()),
            _ => None,
        };
        let expected = Limit {
            scope: Scope::Folder,
            unit: Unit::Bytes,
            used: 400,
            most: 1000,
        };
        assert_eq!(collect(Path::new("/ceph/lab/run"), attribute), [expected]);
    }
}
