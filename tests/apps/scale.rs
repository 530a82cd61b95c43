//! Ten times as many processes leave no host process with more fds or more memory.

use anyhow::{Result, ensure};
use sedge_tests::workload::{Runner, Stage, Usage, build_scale, watch_scale};

pub const FLAT: &str = "nothing grew";

/// Allocators take memory in steps. This is under 30 bytes for each fork of the longest row.
const PRIVATE_SLACK_KIB: u64 = 256;
/// A process may touch more of the instance's one process table, whose size is fixed.
const SHARED_SLACK_KIB: u64 = 2048;

pub fn flat(runner: &Runner, kind: &str, counts: [u32; 2]) -> Result<String> {
    let stage = Stage::empty()?;
    build_scale(&stage)?;
    let [few, many] = watch_scale(runner, &stage, kind, counts)?;

    let added = if kind == "row" { 0 } else { (counts[1] - counts[0]) as usize };
    let (before, after) = (few.len(), many.len());
    ensure!(after == before + added, "{before} host processes became {after}, not {added} more");

    let check = |what: &str, slack: u64, measure: fn(&Usage) -> u64| {
        let [before, after] = [&few, &many].map(|all| all.iter().map(measure).max().unwrap_or(0));
        ensure!(
            after <= before + slack,
            "the most {what} in a process grew from {before} to {after}"
        );
        Ok(())
    };
    check("fds", 0, |usage| usage.fds)?;
    check("private KiB", PRIVATE_SLACK_KIB, |usage| usage.private_kib)?;
    check("shared KiB", SHARED_SLACK_KIB, |usage| usage.shared_kib)?;
    Ok(FLAT.to_owned())
}
