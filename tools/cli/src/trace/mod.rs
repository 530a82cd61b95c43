//! Reads a log as typed events, a line at a time and in bounded memory.
//!
//! A JSON line has the fields of its event. `text.rs` gives a text line the same ones.

mod call;
#[cfg(test)]
mod checks;
mod fields;
mod text;

use std::fmt;
use std::io::{self, BufRead, Read};
use std::path::PathBuf;

pub use call::{Call, Phase};
pub use fields::Level;
use fields::{Fields, to_path};

/// The LibOS writes no longer line. A longer one is the guest's own output.
const LONGEST_LINE: u64 = 16 << 10;

/// A line of the log.
pub struct Record {
    pub pid: i32,
    pub tid: i32,
    pub program: String,
    pub level: Level,
    /// For people to read. The facts are in `event`.
    pub message: String,
    /// Nanoseconds since 1970. Only JSON has it.
    pub time: Option<u64>,
    pub event: Event,
}

pub enum Event {
    Call(Call),
    Exit(Ending),
    /// `source` is the host's path, if the mount has one.
    Mount {
        path: PathBuf,
        source: Option<PathBuf>,
        read_only: bool,
        is_overlay: bool,
    },
    Interpreter(PathBuf),
    /// What the guest asked for, as in `system call bpf`.
    Unsupported(String),
    /// Sedge itself did not find this file in the guest's tree.
    Missing(PathBuf),
    /// The gateway has refused something, and this exit would allow it.
    Refusal(String),
    /// A message of a name server's.
    Lookup(Vec<u8>),
    Other,
}

/// How a process ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Exited(u8),
    /// By the signal of this name.
    Killed(String),
    /// Only the call of the process with this pid shows it.
    SentKill(i32),
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(status) => write!(f, "exited with status {status}"),
            Self::Killed(signal) => write!(f, "was killed by {}", signal.escape_debug()),
            Self::SentKill(pid) => write!(f, "was sent SIGKILL by process {pid}"),
        }
    }
}

impl Event {
    fn take_from(fields: &mut Fields) -> Option<Self> {
        let path = fields.path.as_deref().map(to_path);
        Some(match fields.event.as_deref() {
            Some("enter") => Self::Call(Call::take_from(fields, Phase::Entry)?),
            Some("return") => Self::Call(Call::take_from(fields, Phase::Return)?),
            Some("call") => Self::Call(Call::take_from(fields, Phase::Whole)?),
            Some("exit") => {
                let killed =
                    fields.signal.take().filter(|name| name.len() < 32).map(Ending::Killed);
                Self::Exit(fields.status.map(Ending::Exited).or(killed)?)
            }
            Some("mount") => {
                let source = fields.source.as_deref().map(to_path);
                Self::Mount {
                    path: path?,
                    source,
                    read_only: fields.read_only,
                    is_overlay: fields.overlay,
                }
            }
            Some("refusal") => Self::Refusal(fields.allow.take()?),
            Some("lookup") => Self::Lookup(hex::decode(&fields.message).ok()?),
            Some("interpreter") => Self::Interpreter(path?),
            _ if fields.errno.as_deref() == Some("ENOENT") => Self::Missing(path?),
            _ => Self::Unsupported(fields.unsupported.take()?),
        })
    }
}

impl From<Fields> for Record {
    fn from(mut fields: Fields) -> Self {
        let event = Event::take_from(&mut fields).unwrap_or(Event::Other);
        let Fields { pid, tid, exe, level, message, time, .. } = fields;
        let time = time.and_then(|seconds| seconds.get().replace('.', "").parse().ok());
        Self { pid, tid, program: exe, level, message, time, event }
    }
}

/// Hands each record to `visit` and skips other lines. Returns how many records there were.
pub fn read(mut log: impl BufRead, mut visit: impl FnMut(&Record)) -> io::Result<u64> {
    let (mut line, mut count, text) = (Vec::new(), 0, text::Reader::new());
    loop {
        line.clear();
        let fields = match log.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? as u64 {
            0 => return Ok(count),
            LONGEST_LINE if !line.ends_with(b"\n") => log.skip_until(b'\n').map(|_| None)?,
            _ if line.starts_with(b"{\"time\":") => serde_json::from_slice(&line).ok(),
            _ => str::from_utf8(line.trim_ascii_end()).ok().and_then(|line| text.read(line)),
        };
        if let Some(fields) = fields {
            visit(&fields.into());
            count += 1;
        }
    }
}
