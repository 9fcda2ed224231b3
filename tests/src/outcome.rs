//! What a command did.

use serde_json::Value;

#[derive(Debug)]
pub struct Outcome {
    pub script: String,
    /// 128 and the signal's number, if a signal ended it.
    pub status: i32,
    pub bytes: Vec<u8>,
    pub errors: String,
}

impl Outcome {
    #[track_caller]
    fn check(self, holds: bool, wanted: std::fmt::Arguments<'_>) -> Self {
        let output = String::from_utf8_lossy(&self.bytes[..self.bytes.len().min(4000)]);
        assert!(
            holds,
            "expected {wanted} from: {}\nstatus: {}\nstdout:\n{output}\nstderr:\n{}",
            self.script, self.status, self.errors
        );
        self
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        let holds = self.status == status;
        self.check(holds, format_args!("status {status}"))
    }

    /// Its stderr has `text` in it.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let holds = self.errors.contains(text);
        self.check(holds, format_args!("{text:?} on stderr"))
    }

    #[track_caller]
    pub fn says_times(self, text: &str, times: usize) -> Self {
        let holds = self.errors.matches(text).count() == times;
        self.check(holds, format_args!("{text:?} {times} times on stderr"))
    }

    /// Its stdout is exactly `text`.
    #[track_caller]
    pub fn prints(self, text: impl AsRef<[u8]>) -> Self {
        let holds = self.bytes == text.as_ref();
        self.check(
            holds,
            format_args!("exactly {:?}", String::from_utf8_lossy(text.as_ref())),
        )
    }

    /// Its stdout has `text` in it.
    #[track_caller]
    pub fn shows(self, text: &str) -> Self {
        let holds = self.text().contains(text);
        self.check(holds, format_args!("{text:?} on stdout"))
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).trim_end().to_owned()
    }

    pub fn lines(&self) -> Vec<String> {
        self.text().lines().map(str::to_owned).collect()
    }

    #[track_caller]
    pub fn number(&self) -> u64 {
        self.text()
            .trim()
            .parse()
            .unwrap_or_else(|_| panic!("not a number: {self:?}"))
    }

    /// A value for each line of stdout.
    pub fn json(&self) -> Vec<Value> {
        self.lines()
            .iter()
            .map(|line| serde_json::from_str(line).expect(line))
            .collect()
    }
}
