//! No syscall, whatever its arguments, makes Sedge panic or hang.

use sedge_tests::workload::isolated;

use crate::host::can_judge;
use crate::scene::{Scene, expect_status};

/// `SEDGE_SEED` chooses the first round's seed.
fn run_rounds(helper: &str, count: u32) {
    if !can_judge("namespaces", "random calls, which need namespaces around them") {
        return;
    }
    let scene = Scene::new(&["tests/wall/random_calls.c", "conformance/harness.c"]);
    let manifest = scene
        .manifest()
        .ids(0, 0)
        .set_str("sedge.confinement", "required")
        .set_str("sedge.limits.tmpfs_size", "64M")
        .set("sedge.limits.processes", 256);
    let seed = std::env::var("SEDGE_SEED").unwrap_or("1".into());
    let sedge = scene.command(&manifest, &["--helper", helper, &seed, &count.to_string()]);
    let (summary, log) = expect_status(isolated(&sedge).output(), 0);
    println!("{summary}");
    // A guest may well crash, and Sedge then reports it. Nothing else is expected of Sedge.
    let is_crash_report =
        |line: &str| line.contains(" died of ") || line.contains("further crashes");
    let has_failed = log.lines().any(|line| line.contains("sedge: ") && !is_crash_report(line));
    assert!(summary.ends_with(" 0 findings") && !has_failed, "{summary}\n{log}");
}

#[test]
fn some_random_syscalls() {
    run_rounds("drive", 20_000);
}

#[test]
#[ignore = "takes minutes"]
fn a_million_random_syscalls() {
    run_rounds("drive", 1_000_000);
}

#[test]
fn damaged_programs_are_loaded_or_refused() {
    run_rounds("damage_programs", 300);
}
