//! Reads a log in either format, a line at a time and in bounded memory.

mod call;
#[cfg(test)]
mod checks;

use std::borrow::Cow;
use std::io::{self, BufRead, Read};

pub use call::{Call, Phase, first_quoted, strings};
use serde::Deserialize;
use serde_json::value::RawValue;

/// The LibOS writes no longer line. A longer one is the guest's own output.
const LONGEST_LINE: u64 = 16 << 10;

/// A line of the log.
pub struct Record<'a> {
    pub pid: i32,
    pub tid: i32,
    pub program: Cow<'a, str>,
    pub level: &'a str,
    pub message: Cow<'a, str>,
    /// Nanoseconds since 1970. Only JSON has it, and the duration.
    pub time: Option<u64>,
    pub duration: Option<u64>,
}

#[derive(Deserialize)]
struct JsonLine<'a> {
    #[serde(borrow)]
    time: &'a RawValue,
    pid: i32,
    tid: i32,
    #[serde(borrow)]
    exe: Cow<'a, str>,
    level: &'a str,
    #[serde(borrow)]
    message: Cow<'a, str>,
    duration_ns: Option<u64>,
}

impl<'a> Record<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        if line.starts_with("{\"time\":") {
            return Self::from_json(line);
        }
        // What ends a process is written without a prefix, whatever the format.
        let (pid, tid, program, level, message) = match line.strip_prefix("sedge: ") {
            Some(message) => (0, 0, "sedge", "error", message.trim_start_matches("error: ")),
            None => {
                let (pid, rest) = line.strip_prefix("[P")?.split_once(":T")?;
                let (tid, rest) = rest.split_once(':')?;
                let (program, rest) = rest.split_once(']')?;
                let (level, message) = rest.strip_prefix(' ')?.split_once(": ")?;
                (pid.parse().ok()?, tid.parse().ok()?, program, level, message)
            }
        };
        let (program, message) = (program.into(), message.into());
        Some(Self { pid, tid, program, level, message, time: None, duration: None })
    }

    fn from_json(line: &'a str) -> Option<Self> {
        let JsonLine { time, pid, tid, exe, level, message, duration_ns } =
            serde_json::from_str(line).ok()?;
        let time = time.get().replace('.', "").parse().ok();
        Some(Self { pid, tid, program: exe, level, message, time, duration: duration_ns })
    }

    pub fn call(&self) -> Option<Call<'_>> {
        Call::parse(self.message.strip_prefix("---- ")?)
    }

    /// How the process ended, if the line says that: `exited with status 1`, `was killed by SIGHUP`.
    pub fn ending(&self) -> Option<&str> {
        let rest = self.message.strip_prefix("process ").filter(|_| self.level == "debug")?;
        Some(rest.split_once(' ')?.1)
    }
}

/// Hands each record to `visit` and skips other lines. Returns how many records there were.
pub fn read(mut log: impl BufRead, mut visit: impl FnMut(&Record<'_>)) -> io::Result<u64> {
    let (mut line, mut count) = (Vec::new(), 0);
    loop {
        line.clear();
        match log.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? as u64 {
            0 => return Ok(count),
            LONGEST_LINE if !line.ends_with(b"\n") => drop(log.skip_until(b'\n')?),
            _ => {
                let text = str::from_utf8(line.trim_ascii_end());
                if let Some(record) = text.ok().and_then(Record::parse) {
                    visit(&record);
                    count += 1;
                }
            }
        }
    }
}
