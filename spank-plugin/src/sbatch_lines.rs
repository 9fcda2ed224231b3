//! Finds the `#SBATCH` lines at the top of a task file, for sbatch's first look at the options.
//!
//! `hqt` reads the file properly afterwards, and reports whatever is wrong with it.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

const BYTES_READ: u64 = 64 << 10;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Each line ends in a newline. A pipe can be read only once, and is left to `hqt`.
pub fn of(file: &Path) -> Vec<u8> {
    let is_stream = !file.is_file() || (file.starts_with("/dev") && !file.starts_with("/dev/shm"));
    if is_stream {
        return Vec::new();
    }
    match File::open(file) {
        Ok(file) => at_top(BufReader::new(file.take(BYTES_READ))),
        Err(_) => Vec::new(),
    }
}

fn at_top(text: impl BufRead) -> Vec<u8> {
    let mut found = Vec::new();
    for line in text.split(b'\n').map_while(Result::ok) {
        let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line);
        let line = line.trim_ascii();
        let rest = line.strip_prefix(b"#SBATCH");
        if rest.is_some_and(|rest| rest.first().is_some_and(u8::is_ascii_whitespace)) {
            found.extend(line);
            found.push(b'\n');
        } else if !line.is_empty() && !line.starts_with(b"#") {
            break;
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_lines_above_the_first_command_count() {
        let text = "\u{feff}#SBATCH -A lab\r\n\n#HQ --cpus=2\n #SBATCH -N2\ntrue\n#SBATCH -N3\n";
        assert_eq!(at_top(text.as_bytes()), b"#SBATCH -A lab\n#SBATCH -N2\n");
    }
}
