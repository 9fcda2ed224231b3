//! Quotas on an NFS server, from `quota`, which asks its rquota service.

use hqt_core::storage::headroom::{Limit, Scope};

use super::tool::{ask, classic_table, unix_seconds};

pub fn limits(mount: &str, group: u32) -> Vec<Limit> {
    let arguments = [
        "--user",
        "--group",
        "--verbose",
        "--no-wrap",
        "--raw-grace",
        "--filesystem-list",
        mount,
    ];
    parse(&ask("quota", &arguments), group, unix_seconds())
}

/// There is a section for the user and one for each group, of which only `group` owns new files.
fn parse(text: &str, group: u32, now: u64) -> Vec<Limit> {
    let limits_in = |section: &str| {
        let scope = match section.split_once(':') {
            Some((title, _)) if title.starts_with("user ") => Scope::User,
            Some((title, _)) if title.ends_with(&format!("(gid {group})")) => Scope::Group,
            _ => return Vec::new(),
        };
        classic_table(section, scope, |grace| {
            grace.parse().is_ok_and(|ends: u64| ends > 0 && ends <= now)
        })
    };
    text.split("Disk quotas for ").flat_map(limits_in).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_user_and_the_owning_group_count() {
        let heading = "Filesystem blocks quota limit grace files quota limit grace";
        let text = format!(
            "Disk quotas for user u (uid 7): \n{heading}\nserver:/home 30* 20 40 900 5 0 0 0\n\
             Disk quotas for group other (gid 18): \n{heading}\nserver:/home 1 0 2 0 5 0 0 0\n\
             Disk quotas for group lab (gid 8): \n{heading}\nserver:/home 30 0 0 0 5 0 9 0\n"
        );
        let figures = |now| {
            parse(&text, 8, now)
                .iter()
                .map(|limit| (limit.scope, limit.most))
                .collect::<Vec<_>>()
        };
        assert_eq!(figures(800), [(Scope::User, 40 << 10), (Scope::Group, 9)]);
        assert_eq!(figures(901)[0], (Scope::User, 20 << 10));
    }
}
