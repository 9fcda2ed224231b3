//! CephFS's quotas, which are extended attributes of a folder or of any folder above it.

use std::path::Path;

use hqt_core::storage::headroom::{Limit, Scope, Unit};

pub fn limits(folder: &Path) -> Vec<Limit> {
    collect(folder, |folder, name| {
        String::from_utf8(xattr::get(folder, name).ok()??).ok()
    })
}

/// The names of the attributes that hold one kind of quota.
struct Attributes {
    unit: Unit,
    most: &'static str,
    used: &'static str,
}

const QUOTAS: [Attributes; 2] = [
    Attributes {
        unit: Unit::Bytes,
        most: "ceph.quota.max_bytes",
        used: "ceph.dir.rbytes",
    },
    Attributes {
        unit: Unit::Files,
        most: "ceph.quota.max_files",
        used: "ceph.dir.rentries",
    },
];

fn collect(folder: &Path, attribute: impl Fn(&Path, &str) -> Option<String>) -> Vec<Limit> {
    let mut limits = Vec::new();
    for folder in folder.ancestors() {
        let number = |name| attribute(folder, name)?.trim().parse::<u64>().ok();
        for quota in &QUOTAS {
            if let Some(most @ 1..) = number(quota.most)
                && let Some(used) = number(quota.used)
            {
                limits.push(Limit {
                    scope: Scope::Folder,
                    unit: quota.unit,
                    used,
                    most,
                    is_hard: true,
                });
            }
        }
    }
    limits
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
            is_hard: true,
        };
        assert_eq!(collect(Path::new("/ceph/lab/run"), attribute), [expected]);
    }
}
