//! Lustre's user, group and project quotas, from `lfs`.

use hqt_core::storage::headroom::{Limit, Scope};

use super::tool::{ask, classic_table};

pub fn limits(folder: &str, mount: &str, user: u32, group: u32) -> Vec<Limit> {
    let ask_for = |flag, id: u32| ask("lfs", &["quota", "-q", flag, &id.to_string(), mount]);
    let mut limits = parse(&ask_for("-u", user), Scope::User);
    limits.extend(parse(&ask_for("-g", group), Scope::Group));
    if let Some(project) = project_in(&ask("lfs", &["project", "-d", folder])) {
        limits.extend(parse(&ask_for("-p", project), Scope::Project));
    }
    limits
}

/// Reads `ID FLAG PATH`. New files belong to the project only if the flag is `P`.
fn project_in(text: &str) -> Option<u32> {
    let mut words = text.split_whitespace();
    let project = words.next()?.parse().ok()?;
    (project > 0 && words.next() == Some("P")).then_some(project)
}

fn parse(text: &str, scope: Scope) -> Vec<Limit> {
    classic_table(text, scope, |grace| matches!(grace, "none" | "expired"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figures(text: &str) -> Vec<(u64, u64)> {
        parse(text, Scope::User)
            .iter()
            .map(|limit| (limit.used, limit.most))
            .collect()
    }

    #[test]
    fn a_project_counts_if_new_files_inherit_it() {
        assert_eq!(project_in(" 4711 P /lustre/lab/run\n"), Some(4711));
        assert_eq!(project_in(" 4711 - /lustre/lab/run\n"), None);
        assert_eq!(project_in("    0 P /lustre\n"), None);
    }

    #[test]
    fn wrapped_starred_and_incomplete_rows_are_read() {
        let wrapped = "/lustre/a-long-mount-point\n   1500*  1000  2000  6d23h  [12]  0  50  -\nuid 7 is using default file quota setting\n";
        assert_eq!(figures(wrapped), [(1500 << 10, 2000 << 10), (12, 50)]);
        assert_eq!(
            figures("  /l  1500*  1000  2000  none  12  0  0  -\n"),
            [(1500 << 10, 1000 << 10)]
        );
        assert_eq!(figures("user quotas are not enabled.\n"), []);
    }
}
