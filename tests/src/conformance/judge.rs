//! Runs one case on both sides, and says whether and how they differ.

use anyhow::Result;

use super::Options;
use super::case::{Case, Mode, Standard};
use super::known::KnownDifferences;
use super::launch::Launcher;
use super::process::{self, End, Outcome};
use super::record::Record;
use super::stage::Slot;

/// How many lines of one kind a failure shows.
const EXCERPT: usize = 12;

pub enum Verdict {
    Passed,
    /// It differs, as the list of known differences says.
    Known(String),
    /// The native run sets no standard, or none for the whole of the case.
    NotJudged(String),
    Failed(String),
}

pub fn judge(
    case: &Case,
    options: &Options,
    launcher: &Launcher,
    known: &KnownDifferences,
    record: &Record,
) -> Result<Verdict> {
    process::check_interrupt()?;
    let slot = launcher.stage.slot()?;
    let verdict = compare_runs(case, options, launcher, known, record, &slot)
        .and_then(|verdict| slot.remove().map(|()| verdict));
    process::check_interrupt()?;
    Ok(verdict.unwrap_or_else(|error| Verdict::Failed(format!("{error:#}"))))
}

fn compare_runs(
    case: &Case,
    options: &Options,
    launcher: &Launcher,
    known: &KnownDifferences,
    record: &Record,
    slot: &Slot,
) -> Result<Verdict> {
    if launcher.is_for_root(case) && !launcher.stage.runner.is_root() {
        return Ok(Verdict::NotJudged("it needs a real root to run the suite".into()));
    }
    let native = launcher.run(case, slot, None)?;
    if options.verbose {
        print!("---- {} (native)\n{}", case.id, String::from_utf8_lossy(&native.stdout));
    }
    match (case.standard, native.end) {
        (Standard::Transcript, _) if !passes(&native) => {
            return Ok(Verdict::Failed(format!("native: {}", describe(&native, None))));
        }
        (_, End::Status(0)) => {}
        (Standard::Status, end) | (_, end @ (End::TimedOut | End::Status(126 | 127))) => {
            return Ok(Verdict::NotJudged(format!("native: {end}")));
        }
        _ => {}
    }
    let cut = cut_short(&native).filter(|_| case.standard == Standard::Transcript);
    let mut verdict = match &cut {
        Some((_, need)) => Verdict::NotJudged(format!("it needs {need}")),
        None => Verdict::Passed,
    };
    if options.native || cut.as_ref().is_some_and(|(start, _)| start.is_empty()) {
        return Ok(verdict);
    }

    for mode in options.mode.map_or_else(|| case.modes(), |mode| vec![mode]) {
        let mut guest = launcher.run(case, slot, Some(mode))?;
        if options.records(mode)
            && let Some(fault) = record.check(&case.id, &mut guest.stderr)
        {
            return Ok(Verdict::Failed(fault));
        }
        if options.trace {
            print!("---- {} ({mode})\n{}", case.id, String::from_utf8_lossy(&guest.stderr));
        }
        let compared = (case.standard != Standard::Status).then_some(&native);
        let agrees = match &cut {
            // Sedge may have what the host lacks, and go on.
            Some((start, _)) => guest.stdout.starts_with(start),
            None => {
                guest.end == native.end
                    && compared.is_none_or(|native| native.stdout == guest.stdout)
            }
        };
        let failure = match (agrees, known.cause(&case.id, mode)) {
            (true, None) => continue,
            // What a copy loses shows only at some moments.
            (true, Some(_)) if mode == Mode::Snapshot => continue,
            (true, Some(_)) if cut.is_some() => continue,
            (false, Some(cause)) => {
                verdict = Verdict::Known(cause.to_owned());
                continue;
            }
            (true, Some(_)) => "agrees now: remove it from the known differences".to_owned(),
            (false, None) => describe(&guest, compared),
        };
        return Ok(Verdict::Failed(format!("{mode}: {failure}")));
    }
    Ok(verdict)
}

/// If `NEEDS` ended the run: the transcript before that, and what was needed.
fn cut_short(outcome: &Outcome) -> Option<(&[u8], String)> {
    let last = outcome.stdout.split_inclusive(|&byte| byte == b'\n').next_back()?;
    let need = String::from_utf8_lossy(last.strip_prefix(b"NEEDS ")?).into_owned();
    Some((outcome.stdout.strip_suffix(last)?, need))
}

fn lines(bytes: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(bytes).lines().map(str::to_owned).collect()
}

fn failures(outcome: &Outcome) -> Vec<String> {
    lines(&outcome.stdout)
        .into_iter()
        .filter_map(|line| Some(line.strip_prefix("FAIL ")?.to_owned()))
        .collect()
}

fn passes(outcome: &Outcome) -> bool {
    outcome.end == End::Status(0) && failures(outcome).is_empty()
}

/// The status, the failed expectations or else the first difference, and the end of stderr.
fn describe(outcome: &Outcome, native: Option<&Outcome>) -> String {
    let mut text = vec![match native {
        Some(native) if native.end != End::Status(0) => {
            format!("{}, natively {}", outcome.end, native.end)
        }
        _ => outcome.end.to_string(),
    }];
    let (failures, got) = (failures(outcome), lines(&outcome.stdout));
    text.extend(failures.iter().take(EXCERPT).cloned());
    if failures.len() > EXCERPT {
        text.push(format!("and {} more", failures.len() - EXCERPT));
    }
    match native {
        Some(native) if failures.is_empty() && native.stdout != outcome.stdout => {
            let want = lines(&native.stdout);
            let index = want.iter().zip(&got).take_while(|(want, got)| want == got).count();
            for (side, lines) in [("native", &want), ("sedge ", &got)] {
                let line = lines.get(index).map_or("(no more output)", String::as_str);
                text.push(format!("line {}, {side}: {line}", index + 1));
            }
        }
        _ if failures.is_empty() || outcome.end != End::Status(1) => {
            text.extend(got.last().map(|line| format!("last line: {line}")));
        }
        _ => {}
    }
    let stderr = lines(&outcome.stderr);
    text.extend(
        stderr[stderr.len().saturating_sub(EXCERPT)..].iter().map(|line| format!("stderr: {line}")),
    );
    text.join("\n")
}
