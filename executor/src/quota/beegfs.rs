//! BeeGFS's user and group quotas, from `beegfs-ctl`.

use hqt_core::storage::headroom::{Limit, Scope, Unit};

use super::report::ask;

pub fn limits(mount: &str, user: u32, group: u32) -> Vec<Limit> {
    let of = |flag, id: u32, scope| {
        parse(
            &ask(
                "beegfs-ctl",
                &[
                    "--getquota",
                    "--csv",
                    &format!("--mount={mount}"),
                    flag,
                    &id.to_string(),
                ],
            ),
            scope,
        )
    };
    [
        of("--uid", user, Scope::User),
        of("--gid", group, Scope::Group),
    ]
    .concat()
}

/// A row is `name,id,size,hard,files,hard`, and the first is for the default storage pool.
fn parse(text: &str, scope: Scope) -> Vec<Limit> {
    let row = |line: &str| {
        let numbers: Vec<Option<u64>> = line
            .split(',')
            .map(|cell| cell.trim().parse().ok())
            .collect();
        let &[.., Some(bytes), most_bytes, Some(files), most_files] = numbers.as_slice() else {
            return None;
        };
        let limit = |unit, used, most: Option<u64>| {
            most.filter(|&most| most > 0).map(|most| Limit {
                scope,
                unit,
                used,
                most,
            })
        };
        Some([
            limit(Unit::Bytes, bytes, most_bytes),
            limit(Unit::Files, files, most_files),
        ])
    };
    text.lines()
        .find_map(row)
        .into_iter()
        .flatten()
        .flatten()
        .collect()
}

#[cfg(test)]
mod tests {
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
