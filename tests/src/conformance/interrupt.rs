//! The mode `snapshot`: a case is saved and ended at a random moment, and its copy must finish it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use anyhow::Result;

use super::process::{End, Outcome};
use super::stage::Slot;

static RESTORED: AtomicUsize = AtomicUsize::new(0);

/// The other runs ended first, or held something that cannot be saved.
pub fn restored() -> usize {
    RESTORED.load(Ordering::Relaxed)
}

/// `start` gives the case's `sedge run`. A first run shows how long that takes.
pub fn run(
    start: impl Fn() -> Result<Command>,
    run: impl Fn(Command) -> Result<Outcome> + Sync,
    slot: &Slot,
    seed: impl Hash,
) -> Result<Outcome> {
    let (mut hasher, began) = (DefaultHasher::new(), Instant::now());
    run(start()?)?;
    seed.hash(&mut hasher);
    let delay = began.elapsed().mul_f64((hasher.finish() % 1000) as f64 / 1500.0);

    let (original, file) = (start()?, slot.fresh_snapshot()?);
    let [mut save, mut restore] = [(); 2].map(|()| {
        let mut command = Command::new(original.get_program());
        command.env_clear().current_dir("/");
        command
    });
    save.args(["snapshot", "--stop", &slot.instance(), "-o"]).arg(&file);
    restore.arg("restore").arg(&file);
    let (first, saved) = std::thread::scope(|scope| {
        let saving = scope.spawn(|| {
            std::thread::sleep(delay);
            run(save)
        });
        (run(original), saving.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let first = first?;
    // A case that ended by itself has left only orphans in the snapshot.
    if saved?.end != End::Status(0) || first.end != End::Status(128 + libc::SIGKILL) {
        return Ok(first);
    }
    RESTORED.fetch_add(1, Ordering::Relaxed);
    let Outcome { end, stdout, stderr } = run(restore)?;
    Ok(Outcome {
        end,
        stdout: [first.stdout, stdout].concat(),
        stderr: [first.stderr, stderr].concat(),
    })
}
