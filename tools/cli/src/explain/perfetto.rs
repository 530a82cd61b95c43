//! Writes a trace in the Trace Event format, which Perfetto and Chrome open.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::output::{Outcome, cannot, tell};
use crate::trace::{Event, Phase, Record};

/// A forged trace may name any number of threads.
const MOST_THREADS: usize = 1 << 15;

pub(super) struct Timeline {
    path: PathBuf,
    file: BufWriter<File>,
    /// The first failure to write.
    written: io::Result<()>,
    separator: &'static str,
    /// When the first line was written, if the trace has times.
    start: Option<u64>,
    lines: u64,
    /// What each thread has been named.
    threads: HashMap<(i32, i32), String>,
}

impl Timeline {
    pub fn create(path: &Path) -> Outcome<Self> {
        // It holds the start of all that the guest reads and writes, as a log file does.
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
        let file = file.map_err(|error| cannot("write", path, &error))?;
        let (path, file, threads) = (path.into(), BufWriter::new(file), HashMap::new());
        Ok(Self { path, file, written: Ok(()), separator: "[\n", start: None, lines: 0, threads })
    }

    fn emit(&mut self, record: &Record, mut event: Value) {
        (event["pid"], event["tid"]) = (record.pid.into(), record.tid.into());
        if self.written.is_ok() {
            let separator = std::mem::replace(&mut self.separator, ",\n");
            self.written = write!(self.file, "{separator}{event}");
        }
    }

    /// Names a thread and its process when they appear, and again when they execute a program.
    fn introduce(&mut self, record: &Record, now: f64) {
        let (key, name) = ((record.pid, record.tid), &*record.program);
        if self.threads.get(&key).is_some_and(|known| known == name) {
            return;
        }
        if self.threads.len() == MOST_THREADS {
            self.threads.clear();
        }
        if self.threads.insert(key, name.chars().take(256).collect()).is_some() {
            self.emit(record, json!({ "ph": "i", "s": "t", "ts": now, "name": name }));
        }
        for kind in ["process_name", "thread_name"] {
            self.emit(record, json!({ "ph": "M", "name": kind, "args": { "name": name } }));
        }
    }

    pub fn add(&mut self, record: &Record) {
        self.lines += 1;
        let microseconds = |nanoseconds: u64| nanoseconds as f64 / 1e3;
        let now = match record.time {
            Some(time) => microseconds(time.saturating_sub(*self.start.get_or_insert(time))),
            None => self.lines as f64,
        };
        self.introduce(record, now);
        let message = record.message.trim_start_matches("---- ");
        let Event::Call(call) = &record.event else {
            let name = match &record.event {
                Event::Exit(ending) => ending.to_string(),
                _ => message.split(" {").next().unwrap_or(message).into(),
            };
            let args = json!({ "message": message });
            return self.emit(
                record,
                json!({ "ph": "i", "s": "t", "ts": now, "name": name, "args": args }),
            );
        };
        let duration = call.duration.map_or(0.5, microseconds);
        let mut event = match call.phase {
            // These have no return to end them.
            Phase::Entry if call.name.starts_with("exit") || call.name.starts_with("execve") => {
                json!({ "ph": "i", "s": "t", "ts": now })
            }
            Phase::Return if call.name.starts_with("execve") => {
                json!({ "ph": "i", "s": "t", "ts": now })
            }
            Phase::Entry => json!({ "ph": "B", "ts": now }),
            Phase::Return => json!({ "ph": "E", "ts": now }),
            Phase::Whole => json!({ "ph": "X", "ts": (now - duration).max(0.0), "dur": duration }),
        };
        event["name"] = call.name.as_str().into();
        event["args"] =
            json!({ if call.phase == Phase::Entry { "entry" } else { "call" }: message });
        self.emit(record, event);
    }

    pub fn finish(mut self) -> Outcome<()> {
        if self.start.is_none() {
            tell("sedge: note: a text trace has no times, so the timeline shows only the order");
        }
        let written = self.written.and_then(|()| self.file.write_all(b"\n]\n"));
        written
            .and_then(|()| self.file.flush())
            .map_err(|error| cannot("write", &self.path, &error))
    }
}
