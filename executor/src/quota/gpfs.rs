//! GPFS's user, group and fileset quotas, from `mmlsquota -Y`.

use std::collections::HashMap;

use hqt_core::storage::headroom::{Limit, Quota, Scope, Unit};

use super::tool::ask;

const TOOLS: &str = "/usr/lpp/mmfs/bin";

pub fn limits(folder: &str, device: &str, user: u32, group: u32) -> Vec<Limit> {
    let attributes = ask(&format!("{TOOLS}/mmlsattr"), &["-L", folder]);
    let fileset = attributes
        .lines()
        .find_map(|line| line.strip_prefix("fileset name:"))
        .map_or("root", str::trim);

    let mut limits = Vec::new();
    for (flag, holder, scope) in [
        ("-u", user.to_string(), Scope::User),
        ("-g", group.to_string(), Scope::Group),
        ("-j", fileset.to_owned(), Scope::Fileset),
    ] {
        let reply = ask(
            &format!("{TOOLS}/mmlsquota"),
            &["-Y", flag, &holder, device],
        );
        limits.extend(parse(&reply, fileset, scope));
    }
    limits
}

/// The cells of a row by the titles of their columns, which vary between releases.
type Row<'a> = HashMap<&'a str, &'a str>;

/// There may be a row for each fileset, of which only `fileset`'s applies.
fn parse(text: &str, fileset: &str, scope: Scope) -> Vec<Limit> {
    let mut lines = text.lines().filter(|line| line.starts_with("mmlsquota:"));
    let heading = lines.next().unwrap_or_default();

    let mut limits = Vec::new();
    for line in lines {
        let row: Row<'_> = heading.split(':').zip(line.split(':')).collect();
        let rows_fileset = row.get("filesetname").copied().unwrap_or_default();
        if !rows_fileset.is_empty() && rows_fileset != fileset {
            continue;
        }
        for (prefix, unit, scale) in [("block", Unit::Bytes, 1024), ("files", Unit::Files, 1)] {
            if let Some(quota) = quota_in(&row, prefix, scale) {
                limits.extend(quota.limit(scope, unit));
            }
        }
    }
    limits
}

/// The quota in the columns whose titles start with `prefix`.
fn quota_in(row: &Row<'_>, prefix: &str, scale: u64) -> Option<Quota> {
    let cell = |name: &str| row.get(format!("{prefix}{name}").as_str()).copied();
    let number = |name: &str| cell(name)?.parse::<u64>().ok()?.checked_mul(scale);
    // Room that is "in doubt" has been promised to other nodes, and counts against the limit.
    let in_doubt = number("InDoubt").unwrap_or(0);
    Some(Quota {
        used: number("Usage")?.saturating_add(in_doubt),
        soft: number("Quota")?,
        hard: number("Limit")?,
        grace_is_over: cell("Grace") == Some("expired"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADING: &str = "mmlsquota:user:HEADER:version:reserved:reserved:filesystemName:quotaType:id:name:blockUsage:\
        blockQuota:blockLimit:blockInDoubt:blockGrace:filesUsage:filesQuota:filesLimit:filesInDoubt:filesGrace:remarks:fid:filesetname:\n";

    #[test]
    fn the_row_of_the_folders_fileset_counts_with_what_is_in_doubt() {
        let rows = "mmlsquota:user:0:1:::fs:USR:7:u:1:2:3:0:none:1:0:0:0:none::1:home:\n\
                    mmlsquota:user:0:1:::fs:USR:7:u:100:200:300:16:none:60:50:90:2:expired::2:work:\n";
        let limits = parse(&format!("{HEADING}{rows}"), "work", Scope::User);
        assert_eq!(
            limits
                .iter()
                .map(|limit| (limit.used, limit.most))
                .collect::<Vec<_>>(),
            [(116 << 10, 300 << 10), (62, 50)]
        );
        assert_eq!(parse(HEADING, "work", Scope::User), []);
    }
}
