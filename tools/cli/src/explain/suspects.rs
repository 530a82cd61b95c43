//! What may have gone wrong, ranked by how near it lies to the first death.

use std::collections::HashMap;

use super::processes::Process;

/// How likely each kind of suspect is, before the rest of the trace is heard.
pub(super) mod weight {
    pub const ERROR: u32 = 200;
    pub const START: u32 = 120;
    pub const REFUSAL: u32 = 70;
    pub const PROGRAM: u32 = 60;
    pub const FILE: u32 = 45;
    pub const UNSUPPORTED: u32 = 35;
    pub const GLANCE: u32 = 25;
    pub const PROBE: u32 = 0;
}

#[derive(Default)]
pub(super) struct Suspect {
    pub fix: Option<String>,
    pub weight: u32,
    /// What a program that gave up because of it would mention.
    pub mention: Vec<u8>,
    pub error: String,
    /// The name of a file that is no longer a suspect if it is found somewhere else.
    pub sought: Option<Vec<u8>>,
    pub pid: i32,
    pub line: u64,
}

/// The likeliest first. A suspect gains if a process that failed spoke of it, and if it came just
/// before the first death.
pub(super) fn rank<'a>(
    suspects: &'a HashMap<String, Suspect>,
    witnesses: &[&Process],
    culprit: Option<&Process>,
) -> Vec<(&'a String, &'a Suspect)> {
    let is_said = |text: &[u8]| witnesses.iter().any(|process| process.said(text));
    let mut newest_first: Vec<_> = suspects.iter().collect();
    newest_first.sort_by_key(|(what, suspect)| (std::cmp::Reverse(suspect.line), *what));
    let (mut scored, mut newer) = (Vec::new(), 0);
    for (what, suspect) in newest_first {
        let is_mentioned = suspect.mention.len() > 2 && is_said(&suspect.mention);
        if suspect.weight == weight::PROBE && !is_mentioned {
            continue;
        }
        let mut score = suspect.weight + if is_mentioned { 60 } else { 0 };
        score += if is_said(error_text(&suspect.error).as_bytes()) { 20 } else { 0 };
        if culprit.is_none_or(|dead| suspect.pid == dead.pid && suspect.line < dead.line) {
            newer += 1;
            score += 10 + 30 / newer;
        }
        scored.push((score, what, suspect));
    }
    scored.sort_by_key(|(score, ..)| std::cmp::Reverse(*score));
    scored.into_iter().map(|(_, what, suspect)| (what, suspect)).collect()
}

/// The part of `strerror` that programs leave as it is.
fn error_text(error: &str) -> &'static str {
    match error {
        "ENOENT" => "o such file",
        "EROFS" => "ead-only file system",
        "EACCES" => "ermission denied",
        "EPERM" => "not permitted",
        "EMFILE" => "oo many open files",
        "ENOSPC" => "o space left",
        "EADDRINUSE" => "already in use",
        _ => "",
    }
}
