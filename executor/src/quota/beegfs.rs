//! BeeGFS's user and group quotas: from `beegfs` in version 8, and from `beegfs-ctl` before.
//!
//! In both, the first row is for the default storage pool.

use hqt_core::storage::headroom::{Limit, Quota, Scope, Unit};

use super::tool::ask;

pub fn limits(mount: &str, user: u32, group: u32) -> Vec<Limit> {
    let mount = format!("--mount={mount}");
    let mut limits = Vec::new();
    for (flag, id, scope) in [("--uid", user, Scope::User), ("--gid", group, Scope::Group)] {
        let ids = format!("{flag}s={id}");
        let table = ask("beegfs", &["quota", "list-usage", "--raw", &mount, &ids]);
        if table.is_empty() {
            let arguments = ["--getquota", "--csv", &mount, flag, &id.to_string()];
            limits.extend(parse_csv(&ask("beegfs-ctl", &arguments), scope));
        } else {
            limits.extend(parse_table(&table, scope));
        }
    }
    limits
}

/// A row ends in `USED/LIMIT` for bytes, and again for files.
fn parse_table(text: &str, scope: Scope) -> Vec<Limit> {
    for line in text.lines() {
        let words: Vec<&str> = line.split_whitespace().collect();
        if let [.., bytes, files] = words[..]
            && let (Some(bytes), Some(files)) = (bytes.split_once('/'), files.split_once('/'))
        {
            return limits_in(bytes, files, scope);
        }
    }
    Vec::new()
}

/// A row is `name,id,size,hard,files,hard`.
fn parse_csv(text: &str, scope: Scope) -> Vec<Limit> {
    for line in text.lines() {
        let cells: Vec<&str> = line.split(',').collect();
        if let [.., bytes, most_bytes, files, most_files] = cells[..]
            && number(bytes).is_some()
        {
            return limits_in((bytes, most_bytes), (files, most_files), scope);
        }
    }
    Vec::new()
}

/// Each pair is what is used and the limit. Either may be unknown, or `unlimited`, on its own.
fn limits_in(bytes: (&str, &str), files: (&str, &str), scope: Scope) -> Vec<Limit> {
    let limit = |(used, hard), unit| {
        let quota = Quota {
            used: number(used)?,
            soft: 0,
            hard: number(hard)?,
            grace_is_over: false,
        };
        quota.limit(scope, unit)
    };
    let limits = [limit(bytes, Unit::Bytes), limit(files, Unit::Files)];
    limits.into_iter().flatten().collect()
}

/// A count that some storage targets could not add to ends in `+`.
fn number(cell: &str) -> Option<u64> {
    cell.trim().trim_end_matches('+').parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figures(limits: &[Limit]) -> Vec<(u64, u64)> {
        limits.iter().map(|it| (it.used, it.most)).collect()
    }

    #[test]
    fn the_limit_on_bytes_counts_whatever_is_said_of_files() {
        let heading =
            "\nQuota information for storage pool Default (ID: 1):\n\nname,id,size,hard,files,hard";
        for (files, of_files) in [("3,unlimited", None), ("-,9", None), ("3+,9", Some((3, 9)))] {
            let limits = parse_csv(
                &format!("{heading}\nu,7,4096,1048576,{files}\n"),
                Scope::User,
            );
            let expected = Vec::from_iter([(4096, 1 << 20)].into_iter().chain(of_files));
            assert_eq!(figures(&limits), expected, "{files}");
        }
    }

    #[test]
    fn the_table_of_version_8_is_read() {
        let text = "NAME  ID  TYPE  POOL  SPACE  INODE\nu  7  user  storage_pool_default  4096/8192  3/∞\n";
        assert_eq!(figures(&parse_table(text, Scope::User)), [(4096, 8192)]);
    }
}
