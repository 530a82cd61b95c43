//! What each process said and failed to do last, and which of them died first.

use std::collections::{HashMap, VecDeque};

use sedge_runtime::printable;

use crate::trace::{Call, Ending, Phase, Record};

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
    pub ending: Option<Ending>,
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
        match &self.ending {
            Some(Ending::Killed(by)) if !["SIGPIPE", "SIGTERM", "SIGHUP"].contains(&&**by) => 2,
            _ => u8::from(!self.words.is_empty()),
        }
    }

    pub fn has_succeeded(&self) -> bool {
        self.ending == Some(Ending::Exited(0))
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
    fn of(&mut self, record: &Record) -> &mut Process {
        if self.alive.len() >= MOST_PROCESSES && !self.alive.contains_key(&record.pid) {
            self.alive.retain(|&pid, _| pid == self.first_pid);
        }
        self.alive.entry(record.pid).or_default()
    }

    pub fn add_call(&mut self, record: &Record, call: &Call, line: u64) {
        match &*call.name {
            "write" | "writev" if call.phase != Phase::Return && call.args["fd"] == 2 => {
                let words = &mut self.of(record).words;
                words.extend(call.data());
                words.drain(..words.len().saturating_sub(WORDS_KEPT));
            }
            // A process that is killed outright cannot log its own end.
            "kill" if call.error.is_none() && call.args["signal"] == "SIGKILL" => {
                if let Some(Ok(pid @ 1..)) = call.args["pid"].as_i64().map(i32::try_from) {
                    self.end(pid, "", Ending::SentKill(record.pid), line);
                }
            }
            _ => {}
        }
    }

    pub fn add_failure(&mut self, record: &Record) {
        let text = record.message.trim_start_matches("---- ").trim_start_matches("return from ");
        let (process, text) = (self.of(record), brief(text));
        if process.failures.len() == FAILURES_KEPT {
            process.failures.pop_front();
        }
        if process.failures.back() != Some(&text) {
            process.failures.push_back(text);
        }
    }

    pub fn end(&mut self, pid: i32, program: &str, ending: Ending, line: u64) {
        let (program, ending) = (brief(program), Some(ending));
        let process =
            Process { pid, program, ending, line, ..self.alive.remove(&pid).unwrap_or_default() };
        let is_graver = self.culprit.as_ref().is_none_or(|old| process.gravity() > old.gravity());
        if is_graver && !process.has_succeeded() {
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
