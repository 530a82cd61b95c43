//! What each process said and failed to do last, and which of them died first.

use std::collections::{HashMap, VecDeque};

use crate::output::printable;
use crate::trace::{Call, Phase, Record, strings};

const MOST_PROCESSES: usize = 4096;
const FAILURES_KEPT: usize = 4;
const WORDS_KEPT: usize = 2048;
const LONGEST_SHOWN: usize = 200;

#[derive(Clone, Default)]
pub(super) struct Process {
    pub pid: i32,
    pub program: String,
    /// The end of what it wrote to stderr.
    words: Vec<u8>,
    pub failures: VecDeque<String>,
    /// As in `exited with status 1`.
    pub ending: String,
    /// The line of the trace on which it ended.
    pub line: u64,
}

/// `text`, fit for one line of a report.
pub(super) fn brief(text: &str) -> String {
    let end = text.floor_char_boundary(LONGEST_SHOWN);
    printable(&text[..end]) + if end < text.len() { "..." } else { "" }
}

impl Process {
    pub fn said(&self, text: &[u8]) -> bool {
        !text.is_empty() && self.words.windows(text.len()).any(|window| window == text)
    }

    pub fn last_words(&self) -> Option<String> {
        let words = String::from_utf8_lossy(&self.words);
        words.lines().rfind(|line| !line.trim().is_empty()).map(|line| brief(line.trim()))
    }

    /// How sure it is that this death was not meant. Scripts end many commands with a status or
    /// a broken pipe and go on.
    fn gravity(&self) -> u8 {
        match self.ending.strip_prefix("was killed by ") {
            Some("SIGPIPE" | "SIGTERM" | "SIGHUP") | None => u8::from(!self.words.is_empty()),
            Some(_) => 2,
        }
    }
}

#[derive(Default)]
pub(super) struct Processes {
    alive: HashMap<i32, Process>,
    /// The first to die among the gravest.
    pub culprit: Option<Process>,
    /// That of the trace's first line. Until then 0, as in a line that no guest process wrote.
    pub first_pid: i32,
    /// The first process, once it has ended.
    pub first: Option<Process>,
}

impl Processes {
    fn of(&mut self, record: &Record<'_>) -> &mut Process {
        if self.alive.len() >= MOST_PROCESSES && !self.alive.contains_key(&record.pid) {
            self.alive.retain(|&pid, _| pid == self.first_pid);
        }
        self.alive.entry(record.pid).or_default()
    }

    pub fn add_call(&mut self, record: &Record<'_>, call: &Call<'_>, line: u64) {
        match call.name {
            "write" | "writev"
                if call.phase != Phase::Return && call.arguments.starts_with("2, ") =>
            {
                let words = &mut self.of(record).words;
                words.extend(strings(call.arguments).flatten());
                words.drain(..words.len().saturating_sub(WORDS_KEPT));
            }
            // A process that is killed outright cannot log its own end.
            "kill" if call.error.is_none() && call.argument(1) == "SIGKILL" => {
                if let Ok(pid @ 1..) = call.argument(0).parse() {
                    self.end(pid, "", &format!("was sent SIGKILL by process {}", record.pid), line);
                }
            }
            _ => {}
        }
    }

    pub fn add_failure(&mut self, record: &Record<'_>) {
        let text = record.message.trim_start_matches("---- ").trim_start_matches("return from ");
        let (process, text) = (self.of(record), brief(text));
        if process.failures.len() == FAILURES_KEPT {
            process.failures.pop_front();
        }
        if process.failures.back() != Some(&text) {
            process.failures.push_back(text);
        }
    }

    pub fn end(&mut self, pid: i32, program: &str, ending: &str, line: u64) {
        let (program, ending) = (brief(program), brief(ending));
        let process =
            Process { pid, program, ending, line, ..self.alive.remove(&pid).unwrap_or_default() };
        let is_graver = self.culprit.as_ref().is_none_or(|old| process.gravity() > old.gravity());
        if is_graver && !is_success(&process.ending) {
            self.culprit = Some(process.clone());
        }
        if pid == self.first_pid {
            self.first = Some(process);
        }
    }

    /// The first process as it was when the trace broke off.
    pub fn unfinished(&mut self) -> Option<Process> {
        self.alive.remove(&self.first_pid)
    }
}

pub(super) fn is_success(ending: &str) -> bool {
    matches!(ending, "exited with status 0" | "exited with its last thread")
}
