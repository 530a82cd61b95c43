//! The mode `snapshot`: a case is saved and ended at a random moment, and its copy must finish it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::process::{End, Outcome};
use super::stage::Slot;

/// How many moments are tried, until one gives a copy.
const MOMENTS: u32 = 4;

/// How a run has gone.
#[derive(Clone, Copy, PartialEq)]
enum Course {
    Restored,
    /// The instance was not there yet, or had ended.
    Missed,
    Refused,
    /// The snapshot says that a copy loses a connection or a datagram, as it is meant to.
    Disconnected,
}

static COUNTS: [AtomicUsize; 4] = [const { AtomicUsize::new(0) }; 4];

/// What became of the cases at the last moment that was tried.
pub fn summary() -> String {
    let [restored, missed, refused, disconnected] =
        COUNTS.each_ref().map(|count| count.load(Ordering::Relaxed));
    format!(
        "{restored} runs went on from a snapshot; {missed} ended first, {refused} held what is \
         refused, and {disconnected} held a connection"
    )
}

/// `start` gives the case's `sedge run`. A first run shows how long that takes.
pub fn run(
    start: impl Fn() -> Result<Command>,
    run: impl Fn(Command) -> Result<Outcome> + Sync,
    slot: &Slot,
    (seed, no_namespaces): (impl Hash, bool),
) -> Result<Outcome> {
    let (mut hasher, began) = (DefaultHasher::new(), Instant::now());
    let (mut outcome, mut course) = (run(start()?)?, Course::Missed);
    let whole = began.elapsed();
    for moment in 0..MOMENTS {
        (&seed, moment).hash(&mut hasher);
        let delay = whole.mul_f64((hasher.finish() % 1000) as f64 / 1250.0);
        let judged;
        (course, judged) = interrupt(start()?, &run, slot, (delay, no_namespaces))?;
        // A refusal must leave the case unharmed, so a run that differs is not tried again.
        let differs = judged
            .as_ref()
            .is_some_and(|it| (it.end, &it.stdout) != (outcome.end, &outcome.stdout));
        outcome = judged.unwrap_or(outcome);
        if course == Course::Restored || differs {
            break;
        }
    }
    COUNTS[course as usize].fetch_add(1, Ordering::Relaxed);
    Ok(outcome)
}

fn interrupt(
    original: Command,
    run: &(impl Fn(Command) -> Result<Outcome> + Sync),
    slot: &Slot,
    (delay, no_namespaces): (Duration, bool),
) -> Result<(Course, Option<Outcome>)> {
    let file = slot.fresh_snapshot()?;
    let [mut save, mut inspect, mut restore] =
        [(); 3].map(|()| Command::new(original.get_program()));
    save.args(["snapshot", "--stop", &slot.instance(), "-o"]);
    inspect.args(["snapshot", "--verify", "--inspect"]);
    restore.arg("restore");
    for command in [&mut save, &mut inspect, &mut restore] {
        command.arg(&file).env_clear().current_dir("/");
    }
    if no_namespaces {
        crate::forbid_namespaces(&mut restore);
    }
    let (first, saved) = std::thread::scope(|scope| {
        let saving = scope.spawn(|| {
            std::thread::sleep(delay);
            run(save)
        });
        (run(original), saving.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let (first, saved) = (first?, saved?);
    if saved.end != End::Status(0) {
        let said = String::from_utf8_lossy(&saved.stderr);
        let is_missed = ["no running instance", "has ended"].iter().any(|it| said.contains(it));
        return Ok((if is_missed { Course::Missed } else { Course::Refused }, Some(first)));
    }
    let shown = run(inspect)?;
    ensure!(shown.end == End::Status(0), "{}", String::from_utf8_lossy(&shown.stderr));
    if String::from_utf8_lossy(&shown.stdout).contains("which comes back") {
        return Ok((Course::Disconnected, None));
    }
    let copy = run(restore)?;
    // A first process that ended by itself has left only orphans in the snapshot.
    let end = if first.end == End::Status(128 + libc::SIGKILL) { copy.end } else { first.end };
    let (stdout, stderr) = ([first.stdout, copy.stdout], [first.stderr, copy.stderr]);
    Ok((Course::Restored, Some(Outcome { end, stdout: stdout.concat(), stderr: stderr.concat() })))
}
