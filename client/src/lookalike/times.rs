//! Times as Slurm's commands write and read them.

use std::time::Duration;

use jiff::civil::{DateTime, Time};
use jiff::{SignedDuration, Timestamp, Zoned};

use super::error::LookalikeError;

pub struct Clock {
    now: Zoned,
}

impl Clock {
    pub fn now() -> Self {
        Self { now: Zoned::now() }
    }

    pub fn millis(&self) -> u64 {
        self.now.timestamp().as_millisecond().unsigned_abs()
    }

    /// In local time.
    pub fn moment(&self, unix_millis: u64) -> String {
        let time = Timestamp::from_second((unix_millis / 1000).cast_signed()).unwrap_or_default();
        self.now.time_zone().to_datetime(time).to_string()
    }

    pub fn date_line(&self) -> String {
        self.now.strftime("%a %b %d %H:%M:%S %Y").to_string()
    }

    /// A value of sacct's `--starttime` or `--endtime`, in milliseconds.
    pub fn parse(&self, text: &str) -> Result<u64, LookalikeError> {
        let moment = self.read(&text.to_lowercase());
        let moment =
            moment.ok_or_else(|| LookalikeError::Invalid("time specification", text.to_owned()))?;
        Ok(moment.timestamp().as_millisecond().max(0).unsigned_abs())
    }

    fn read(&self, text: &str) -> Option<Zoned> {
        let local: DateTime = match text.strip_prefix("now") {
            Some("") => return Some(self.now.clone()),
            Some(offset) => {
                let unit = if offset.ends_with(|it: char| it.is_ascii_digit()) {
                    "s"
                } else {
                    ""
                };
                let length =
                    humantime::parse_duration(&format!("{}{unit}", offset.get(1..)?)).ok()?;
                let length = SignedDuration::try_from(length).ok()?;
                return self
                    .now
                    .checked_add(if offset.starts_with('-') {
                        -length
                    } else {
                        length
                    })
                    .ok();
            }
            None if text == "today" || text == "midnight" => self.now.date().into(),
            None if text.contains(':') && !text.contains('-') => {
                self.now.date().to_datetime(text.parse::<Time>().ok()?)
            }
            None => text.parse().ok()?,
        };
        local.to_zoned(self.now.time_zone().clone()).ok()
    }
}

/// `[D-]HH:MM:SS`.
pub fn long(time: Duration) -> String {
    let seconds = time.as_secs();
    let clock = format!(
        "{:02}:{:02}:{:02}",
        seconds / 3600 % 24,
        seconds / 60 % 60,
        seconds % 60
    );
    match seconds / 86_400 {
        0 => clock,
        days => format!("{days}-{clock}"),
    }
}

/// As squeue has it: `M:SS`, `H:MM:SS` or `D-HH:MM:SS`.
pub fn short(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..3600 => format!("{}:{:02}", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!(
            "{}:{:02}:{:02}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60
        ),
        _ => long(time),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ends_of_saccts_window_are_read_in_local_time() {
        let clock = Clock {
            now: "2026-03-04T05:06:07+02:00[+02:00]".parse().unwrap(),
        };
        for (text, expected) in [
            ("now", "2026-03-04T05:06:07"),
            ("now-2days", "2026-03-02T05:06:07"),
            ("now+60", "2026-03-04T05:07:07"),
            ("midnight", "2026-03-04T00:00:00"),
            ("01:30", "2026-03-04T01:30:00"),
            ("2026-01-02", "2026-01-02T00:00:00"),
            ("2026-01-02T03:00", "2026-01-02T03:00:00"),
        ] {
            assert_eq!(clock.moment(clock.parse(text).unwrap()), expected, "{text}");
        }
        assert!(clock.parse("0102").is_err());
    }
}
