//! Which events are shown, by `HQT_LOG` and `-v`.

use std::fmt;
use std::str::FromStr;

use tracing_subscriber::filter::{LevelFilter, Targets};

pub const DEFAULT_LEVEL: LevelFilter = LevelFilter::WARN;

/// An event's target is the path of its module, which starts with one of these.
const CRATES: [&str; 4] = ["hqt", "hqt_core", "hqt_executor", "spank_hq_tasks"];

/// A level for each module that is named, and one for all the others.
#[derive(Clone, Debug, PartialEq)]
pub struct Filter(Targets);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "`{0}` is neither a level nor a part of hqt. Use error, warn, info, debug or trace, or a list such as debug,hqt_executor=trace"
)]
pub struct BadDirective(String);

impl FromStr for Filter {
    type Err = BadDirective;

    fn from_str(text: &str) -> Result<Self, BadDirective> {
        let mut targets = Targets::new().with_default(DEFAULT_LEVEL);
        for directive in text.split(',').map(str::trim) {
            if directive.is_empty() {
                continue;
            }
            let bad = || BadDirective(directive.escape_debug().to_string());
            let parsed: Targets = directive.parse().map_err(|_| bad())?;
            // The library takes any word for a target, so a misspelt level would show nothing.
            if !parsed.iter().all(|(target, _)| is_ours(target)) {
                return Err(bad());
            }
            if let Some(level) = parsed.default_level() {
                targets = targets.with_default(level);
            }
            targets = targets.with_targets(parsed);
        }
        Ok(Self(targets))
    }
}

fn is_ours(target: &str) -> bool {
    let first_name = target.split("::").next().unwrap_or(target);
    CRATES.contains(&first_name)
}

impl fmt::Display for Filter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl Filter {
    /// Raises the level of the modules that `filter` does not name: to debug for `-v`, and to trace
    /// for `-vv`.
    pub fn with_verbosity(filter: Option<Self>, verbosity: u8) -> Option<Self> {
        let level = match verbosity {
            0 => return filter,
            1 => LevelFilter::DEBUG,
            _ => LevelFilter::TRACE,
        };
        let targets = filter.map_or_else(Targets::new, |filter| filter.0);
        let level = level.max(targets.default_level().unwrap_or(DEFAULT_LEVEL));
        Some(Self(targets.with_default(level)))
    }

    pub fn targets(&self) -> Targets {
        self.0.clone()
    }
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    fn filter(text: &str) -> Filter {
        text.parse().unwrap()
    }

    #[test]
    fn a_level_may_be_spelt_in_any_case_or_as_a_number() {
        for text in ["debug", "DEBUG", "4", " debug,"] {
            assert_eq!(filter(text).to_string(), "debug");
        }
    }

    #[test]
    fn naming_one_module_keeps_the_warnings_of_the_others() {
        let targets = filter("hqt_executor::node=trace").targets();
        assert!(targets.would_enable("hqt_executor::node::link", &Level::TRACE));
        assert!(targets.would_enable("hqt::cli", &Level::WARN));
        assert!(!targets.would_enable("hqt::cli", &Level::INFO));
    }

    #[test]
    fn verbosity_raises_only_what_is_not_named() {
        let raised = |text, verbosity| Filter::with_verbosity(Some(filter(text)), verbosity);
        assert_eq!(Filter::with_verbosity(None, 0), None);
        assert_eq!(Filter::with_verbosity(None, 3), Some(filter("trace")));
        assert_eq!(raised("trace", 1), Some(filter("trace")));
        assert_eq!(
            raised("hqt_core=off", 1),
            Some(filter("debug,hqt_core=off"))
        );
    }

    #[test]
    fn a_filter_reaches_a_child_unchanged() {
        let parents = filter("info,hqt_core=off,hqt::slurm");
        assert_eq!(filter(&parents.to_string()), parents);
    }

    #[test]
    fn the_bad_part_of_a_value_is_named() {
        for (text, bad) in [("degub", "degub"), ("info,hqt=loud", "hqt=loud")] {
            assert_eq!(text.parse::<Filter>(), Err(BadDirective(bad.to_owned())));
        }
    }
}
