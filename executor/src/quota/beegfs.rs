//! BeeGFS's user and group quotas, from `beegfs-ctl`.

use hqt_core::storage::headroom::{Limit, Quota, Scope};

use super::tool::{ask, limits_of};

pub fn limits(mount: &str, user: u32, group: u32) -> Vec<Limit> {
    let mount = format!("--mount={mount}");
    let ask_for = |flag, id: u32| {
        let arguments = ["--getquota", "--csv", &mount, flag, &id.to_string()];
        ask("beegfs-ctl", &arguments)
    };
    let mut limits = parse(&ask_for("--uid", user), Scope::User);
    limits.extend(parse(&ask_for("--gid", group), Scope::Group));
    limits
}

/// The first row is for the default storage pool.
fn parse(text: &str, scope: Scope) -> Vec<Limit> {
    let first_row = text.lines().find_map(|line| parse_row(line, scope));
    first_row.unwrap_or_default()
}

/// A row is `name,id,size,hard,files,hard`. A limit that is no number is `unlimited`.
fn parse_row(line: &str, scope: Scope) -> Option<Vec<Limit>> {
    let numbers: Vec<Option<u64>> = line
        .split(',')
        .map(|cell| cell.trim().parse().ok())
        .collect();
    let &[.., Some(bytes), most_bytes, Some(files), most_files] = numbers.as_slice() else {
        return None;
    };
    let quota = |used, hard: Option<u64>| Quota {
        used,
        soft: 0,
        hard: hard.unwrap_or(0),
        grace_is_over: false,
    };
    Some(limits_of(
        scope,
        quota(bytes, most_bytes),
        quota(files, most_files),
    ))
}

#[cfg(test)]
mod tests {
    use hqt_core::storage::headroom::Unit;

    use super::*;

    #[test]
    fn unlimited_is_no_limit() {
        let text = "\nQuota information for storage pool Default (ID: 1):\n\nname,id,size,hard,files,hard\nu,7,4096,1048576,3,unlimited\n";
        assert_eq!(
            parse(text, Scope::User),
            [Limit {
                scope: Scope::User,
                unit: Unit::Bytes,
                used: 4096,
                most: 1 << 20
            }]
        );
    }
}
