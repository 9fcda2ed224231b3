//! The values that options take: times, sizes, amounts, names and lists of ids.

use std::ops::Range;
use std::time::Duration;

use bstr::ByteSlice;
use hqt_core::ids::{IdSet, TaskId};
use hqt_core::ranks::MAX_RANKS;
use hqt_core::task::{Affinity, Gpus, Variable, Warning};
use nix::sys::signal::Signal;
use rangemap::RangeSet;

/// Longer than any allocation, and short enough to add to any clock.
const MAX_TIME: Duration = Duration::from_secs(100 * 365 * 86_400);

/// Why a value is refused. The text in each variant is the value as it was written.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ValueError {
    #[error("`{0}` needs a unit: write {0}s, {0}m or {0}h")]
    TimeWithoutUnit(String),
    #[error("`{0}` is not a time such as 90s, 1h30m or 1:30:00")]
    NotATime(String),
    #[error("the time must be more than 0")]
    ZeroTime,
    #[error("`{0}` needs a unit: write {0}K, {0}M or {0}G, or {0}B for bytes")]
    SizeWithoutUnit(String),
    #[error("`{0}` is not a size such as 500K, 64M or 30G")]
    NotASize(String),
    #[error("`{0}` is not a whole number in the range that this takes")]
    NotANumber(String),
    #[error("`{0}` is not a whole number from 1 to {MAX_RANKS}")]
    NotAWidth(String),
    #[error(
        "`{0}` is not the name of a plugin, such as pmix, pmi2 or none. `srun --mpi=list` shows the cluster's"
    )]
    NotAPlugin(String),
    #[error("`{0}` is neither a whole number of GPUs nor a part of one, such as 0.25")]
    NotGpus(String),
    #[error(
        "each size in `{0}` needs a unit, and must be larger than the one before, as in 2G,8G,32G"
    )]
    NotGrowing(String),
    #[error("`{0}` is not a signal that a program can handle, such as USR1")]
    NotASignal(String),
    #[error("`{0}` is not SIGNAL@TIME, such as USR1@5m")]
    NotAWarning(String),
    #[error("`{0}` is not an exit status from 1 to 255")]
    NotAStatus(String),
    #[error("`{0}` is not NAME=N")]
    NotAnAmount(String),
    #[error("`{0}` is not a list of numbers such as 7,10-20")]
    NotNumbers(String),
    #[error("`{0}` is not near, strict or none")]
    NotAnAffinity(String),
    #[error("`{0}` is neither true nor false")]
    NotASwitch(String),
    #[error("`{0}` is not NAME=VALUE")]
    NotAnAssignment(String),
    #[error("`{}` cannot be a name: it must not be empty or hold a comma", .0.escape_debug())]
    NotAGroupName(String),
    #[error("`{0}` cannot be a variable's name; use letters, digits and _, as in `{mended}`", mended = mended_name(.0))]
    NotAVariableName(String),
    #[error("`{0}` cannot be set: names that start with HQ_ and HQT_ are hqt's own")]
    ReservedVariable(String),
}

/// Only 0 means the same in every unit.
fn lacks_unit(text: &str) -> bool {
    text.parse::<f64>().is_ok_and(|number| number != 0.0)
}

/// `90s`, `1h30m`, or Slurm's `30:00`, `1:30:00`, `2-12` and `2-12:00:00`.
pub fn time(text: &str) -> Result<Duration, ValueError> {
    let text = text.trim();
    if lacks_unit(text) {
        return Err(ValueError::TimeWithoutUnit(text.to_owned()));
    }
    // In lower case, because humantime takes M for months.
    let time = slurm_time(text).or_else(|| humantime::parse_duration(&text.to_lowercase()).ok());
    time.filter(|time| *time <= MAX_TIME)
        .ok_or_else(|| ValueError::NotATime(text.to_owned()))
}

pub fn positive_time(text: &str) -> Result<Duration, ValueError> {
    let time = time(text)?;
    if time.is_zero() {
        return Err(ValueError::ZeroTime);
    }
    Ok(time)
}

/// Slurm's forms, but for a bare number of minutes.
pub fn slurm_time(text: &str) -> Option<Duration> {
    let (days, clock) = match text.split_once('-') {
        Some((days, clock)) => (Some(days.parse::<u32>().ok()?), clock),
        None => (None, text),
    };
    let parts: Vec<u64> = clock
        .split(':')
        .map(|part| part.parse::<u32>().ok().map(u64::from))
        .collect::<Option<_>>()?;
    let [hours, minutes, seconds] = match (days, parts.as_slice()) {
        (_, &[hours, minutes, seconds]) => [hours, minutes, seconds],
        (Some(_), &[hours, minutes]) => [hours, minutes, 0],
        (Some(_), &[hours]) => [hours, 0, 0],
        (None, &[minutes, seconds]) => [0, minutes, seconds],
        _ => return None,
    };
    let days = u64::from(days.unwrap_or(0));
    Some(Duration::from_secs(
        ((days * 24 + hours) * 60 + minutes) * 60 + seconds,
    ))
}

/// `30G` and the like, in powers of 1024 as in Slurm.
pub fn size(text: &str) -> Result<u64, ValueError> {
    let text = text.trim();
    if lacks_unit(text) {
        return Err(ValueError::SizeWithoutUnit(text.to_owned()));
    }
    parse_size::Config::new()
        .with_binary()
        .parse_size(text)
        .map_err(|_| ValueError::NotASize(text.to_owned()))
}

/// A size, in MiB if it has no unit.
pub fn memory(text: &str) -> Result<u64, ValueError> {
    if lacks_unit(text.trim()) {
        size(&format!("{}M", text.trim()))
    } else {
        size(text)
    }
}

/// One size of memory, or several to try in turn.
pub fn memory_sizes(text: &str) -> Result<Vec<u64>, ValueError> {
    let sizes: Vec<u64> = text.split(',').map(memory).collect::<Result<_, _>>()?;
    let grows = sizes.is_sorted_by(|size, next| 0 < *size && size < next);
    // `1,5G` is a fraction with a decimal comma.
    let has_units = sizes.len() == 1 || !text.split(',').any(|it| lacks_unit(it.trim()));
    if !grows || !has_units {
        return Err(ValueError::NotGrowing(text.to_owned()));
    }
    Ok(sizes)
}

/// A signal that a program can handle: `USR1`, `SIGUSR1` or `10`.
pub fn signal(text: &str) -> Result<Signal, ValueError> {
    let name = text.trim().to_ascii_uppercase();
    let signal = match name.parse::<i32>() {
        Ok(number) => Signal::try_from(number),
        Err(_) => format!("SIG{}", name.trim_start_matches("SIG")).parse(),
    };
    let can_be_handled = |signal: &Signal| !matches!(signal, Signal::SIGKILL | Signal::SIGSTOP);
    signal
        .ok()
        .filter(can_be_handled)
        .ok_or_else(|| ValueError::NotASignal(text.to_owned()))
}

/// `USR1@5m`. A bare number is seconds, as in Slurm's `--signal`.
pub fn warning(text: &str) -> Result<Warning, ValueError> {
    let (name, time) = text
        .split_once('@')
        .ok_or_else(|| ValueError::NotAWarning(text.to_owned()))?;
    let unit = if lacks_unit(time.trim()) { "s" } else { "" };
    Ok(Warning {
        signal: signal(name)? as i32,
        before: positive_time(&format!("{}{unit}", time.trim()))?,
    })
}

pub fn failing_status(text: &str) -> Result<i32, ValueError> {
    match text.trim().parse() {
        Ok(status @ 1..=255) => Ok(status),
        _ => Err(ValueError::NotAStatus(text.to_owned())),
    }
}

pub fn number<T: std::str::FromStr>(text: &str) -> Result<T, ValueError> {
    text.trim()
        .parse()
        .map_err(|_| ValueError::NotANumber(text.to_owned()))
}

pub fn gpus(text: &str) -> Result<Gpus, ValueError> {
    match text.trim().parse::<f64>() {
        // In thousandths, rounded down so that three tasks of 0.3333 fit on one GPU.
        Ok(amount) if (0.001..1.0).contains(&amount) => Ok(Gpus((amount * 1000.0 + 1e-6) as u32)),
        Ok(amount) if amount.fract() == 0.0 && (0.0..=1e6).contains(&amount) => {
            Ok(Gpus::whole(amount as u32))
        }
        _ => Err(ValueError::NotGpus(text.to_owned())),
    }
}

/// `NAME=N`, for a pool or a share of one.
pub fn amount_of(text: &str) -> Result<(String, u32), ValueError> {
    let (name, amount) = text
        .split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .ok_or_else(|| ValueError::NotAnAmount(text.to_owned()))?;
    Ok((name.to_owned(), number(amount)?))
}

/// Task ids, such as `7,10-20`.
pub fn ids(text: &str) -> Result<IdSet, ValueError> {
    let ranges = numbers(text)?.into_iter();
    Ok(ranges
        .map(|range| TaskId(range.start)..TaskId(range.end))
        .collect())
}

/// A list of numbers, such as the CPUs `7,10-20`.
pub fn numbers(text: &str) -> Result<RangeSet<u32>, ValueError> {
    let ids: Option<RangeSet<u32>> = text
        .split([',', ' ', '\n'])
        .filter(|part| !part.is_empty())
        .map(number_range)
        .collect();
    ids.filter(|ids| !ids.is_empty())
        .ok_or_else(|| ValueError::NotNumbers(text.to_owned()))
}

/// `7` or `10-20`.
fn number_range(text: &str) -> Option<Range<u32>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let first: u32 = first.parse().ok()?;
    let last: u32 = last.parse().ok()?;
    if first > last {
        return None;
    }
    Some(first..last.checked_add(1)?)
}

/// The inverse of [`numbers`].
pub fn number_list(ids: &RangeSet<u32>) -> String {
    let mut parts = Vec::new();
    for range in ids.iter() {
        if range.len() == 1 {
            parts.push(range.start.to_string());
        } else {
            parts.push(format!("{}-{}", range.start, range.end - 1));
        }
    }
    parts.join(",")
}

pub fn affinity(text: &str) -> Result<Affinity, ValueError> {
    match text.to_ascii_lowercase().as_str() {
        "near" => Ok(Affinity::Near),
        "strict" => Ok(Affinity::Strict),
        "none" => Ok(Affinity::None),
        _ => Err(ValueError::NotAnAffinity(text.to_owned())),
    }
}

/// `true` or `false`.
pub fn switch(text: &str) -> Result<bool, ValueError> {
    text.parse()
        .map_err(|_| ValueError::NotASwitch(text.to_owned()))
}

pub fn group_name(name: &str) -> Result<String, ValueError> {
    if name.trim().is_empty() || name.contains(',') || name.contains(char::is_control) {
        return Err(ValueError::NotAGroupName(name.to_owned()));
    }
    Ok(name.trim().to_owned())
}

/// `NAME=VALUE`, for a variable that a task is to be given.
pub fn variable(assignment: &[u8]) -> Result<Variable, ValueError> {
    let Some((name, value)) = assignment.split_once_str("=") else {
        return Err(ValueError::NotAnAssignment(
            assignment.as_bstr().to_string(),
        ));
    };
    Ok((variable_name(&name.to_str_lossy())?, value.into()))
}

pub fn variable_name(name: &str) -> Result<String, ValueError> {
    let starts_with_digit = name.starts_with(|c: char| c.is_ascii_digit());
    if name.is_empty() || starts_with_digit || !name.chars().all(is_name_character) {
        return Err(ValueError::NotAVariableName(name.to_owned()));
    }
    if name.starts_with("HQ_") || name.starts_with("HQT_") {
        return Err(ValueError::ReservedVariable(name.to_owned()));
    }
    Ok(name.to_owned())
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// A name like `name` that a variable may have.
fn mended_name(name: &str) -> String {
    let from_first_letter = name.trim_start_matches(|c: char| !c.is_ascii_alphabetic());
    if from_first_letter.is_empty() {
        return "sample".to_owned();
    }
    from_first_letter.replace(|c| !is_name_character(c), "_")
}

/// A number of ranks or nodes.
pub fn width(text: &str) -> Result<u32, ValueError> {
    match number(text) {
        Ok(count @ 1..=MAX_RANKS) => Ok(count),
        _ => Err(ValueError::NotAWidth(text.to_owned())),
    }
}

/// One of Slurm's MPI plugins.
pub fn plugin(text: &str) -> Result<String, ValueError> {
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
    if text.is_empty()
        || ["list", "openmpi", "mpich", "intel"].contains(&text)
        || !text.bytes().all(is_plain)
    {
        return Err(ValueError::NotAPlugin(text.to_owned()));
    }
    Ok(text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_and_slurm_write_them() {
        for (text, seconds) in [
            ("90s", 90),
            ("1h30m", 5400),
            ("1H30M", 5400),
            ("1:30:00", 5400),
            ("30:05", 1805),
            ("1-2", 93_600),
            ("1-0:01", 86_460),
            ("0", 0),
        ] {
            assert_eq!(time(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
        let message = time("90").unwrap_err().to_string();
        assert!(message.contains("write 90s, 90m or 90h"));
    }

    #[test]
    fn sizes_need_a_unit_except_for_memory() {
        assert_eq!(
            (size("1.5K"), memory("192000"), memory("30gb")),
            (Ok(1536), Ok(192_000 << 20), Ok(30 << 30))
        );
        let message = size("100").unwrap_err().to_string();
        assert!(message.contains("needs a unit"));
        assert_eq!(
            (gpus("0.25"), gpus("0.3333"), gpus("2.0")),
            (Ok(Gpus(250)), Ok(Gpus(333)), Ok(Gpus(2000)))
        );
        assert!(
            ["1.5", "-1", "nan", "0.0001"]
                .iter()
                .all(|text| gpus(text).is_err())
        );
    }

    #[test]
    fn any_text_is_read_or_refused_and_id_lists_come_back_the_same() {
        let mut random = fastrand::Rng::with_seed(5);
        let pieces = [
            "0",
            "1",
            "7",
            "4294967295",
            "99999999999999999999",
            "-",
            ":",
            ",",
            ".",
            "e",
            "s",
            "d",
            "G",
            " ",
            "é",
        ];
        for _ in 0..20_000 {
            let text: String = (0..random.usize(..6))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            assert!(!time(&text).is_ok_and(|time| time > MAX_TIME));
            assert!(!gpus(&text).is_ok_and(|gpus| gpus > Gpus::ONE && gpus.0 % 1000 != 0));
            assert!(size(&text).is_err() || memory(&text).is_ok(), "{text}");
            assert!(
                !numbers(&text).is_ok_and(|set| numbers(&number_list(&set)) != Ok(set)),
                "{text}"
            );
        }
    }
}
