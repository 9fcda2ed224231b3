//! GPFS's user, group and fileset quotas, from `mmlsquota -Y`.

use hqt_core::storage::headroom::{Limit, Quota, Scope, Unit};

use super::report::ask;

const TOOLS: &str = "/usr/lpp/mmfs/bin";

pub fn limits(folder: &str, device: &str, user: u32, group: u32) -> Vec<Limit> {
    let attributes = ask(&format!("{TOOLS}/mmlsattr"), &["-L", folder]);
    let fileset = attributes
        .lines()
        .find_map(|line| line.strip_prefix("fileset name:"))
        .map_or("root", str::trim);
    let of = |flag, name: &str, scope| {
        parse(
            &ask(&format!("{TOOLS}/mmlsquota"), &["-Y", flag, name, device]),
            fileset,
            scope,
        )
    };
    [
        of("-u", &user.to_string(), Scope::User),
        of("-g", &group.to_string(), Scope::Group),
        of("-j", fileset, Scope::Fileset),
    ]
    .concat()
}

/// The columns vary between releases, so they are found by name. There may be a row per fileset.
fn parse(text: &str, fileset: &str, scope: Scope) -> Vec<Limit> {
    let mut rows = text
        .lines()
        .filter(|line| line.starts_with("mmlsquota:"))
        .map(|line| line.split(':').collect::<Vec<_>>());
    let heading = rows.next().unwrap_or_default();
    let limits_in = |row: Vec<&str>| {
        let cell = |name: &str| {
            row.get(heading.iter().position(|title| *title == name)?)
                .copied()
        };
        let limit = |prefix: &str, unit, scale: u64| {
            cell("filesetname")
                .is_none_or(|name| name.is_empty() || name == fileset)
                .then_some(())?;
            let number = |name: &str| {
                cell(&format!("{prefix}{name}"))?
                    .parse::<u64>()
                    .ok()?
                    .checked_mul(scale)
            };
            // What is in doubt has been promised to other nodes, and counts against the limit.
            let used = number("Usage")?.saturating_add(number("InDoubt").unwrap_or(0));
            let grace_is_over = cell(&format!("{prefix}Grace")) == Some("expired");
            Quota {
                used,
                soft: number("Quota")?,
                hard: number("Limit")?,
                grace_is_over,
            }
            .limit(scope, unit)
        };
        [
            limit("block", Unit::Bytes, 1024),
            limit("files", Unit::Files, 1),
        ]
    };
    rows.flat_map(limits_in).flatten().collect()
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
