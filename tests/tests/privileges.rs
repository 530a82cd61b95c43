//! Being root, performance counters, and what no manifest grants. These cases do not hold
//! natively everywhere, so they are not in the conformance suite, whose harness they use.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use sedge_tests::{ManifestBuilder, not_judged, sedge_binary};

fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}

/// Builds `programs/NAME.c`.
fn compile(name: &str) -> PathBuf {
    // Another user may have run the tests before, as root does outside the virtual machine.
    let own = format!("privileges-{}", rustix::process::geteuid().as_raw());
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(own);
    fs::create_dir_all(&directory).unwrap();
    let program = directory.join(name);
    stdout_of(
        Command::new(std::env::var_os("CC").unwrap_or("cc".into()))
            .current_dir(env!("CARGO_MANIFEST_DIR"))
            .args(["-Iconformance", "conformance/harness.c", &format!("programs/{name}.c"), "-o"])
            .arg(&program),
    );
    program
}

/// Runs each case of a program under a manifest that `grant` has added to.
fn run_cases(program: &Path, grant: impl FnOnce(ManifestBuilder) -> ManifestBuilder) {
    let manifest = program.with_extension("manifest");
    let base = ManifestBuilder::new(program).system_dirs().read_only(program.parent().unwrap());
    grant(base).write(&manifest).unwrap();
    let cases = stdout_of(Command::new(program).arg("--list"));
    assert!(!cases.is_empty());
    for case in cases.lines() {
        let said = stdout_of(
            Command::new("timeout")
                .arg("60")
                .arg(sedge_binary())
                .arg("run")
                .arg(&manifest)
                .arg(case),
        );
        if let Some(need) = said.lines().find_map(|line| line.strip_prefix("NEEDS ")) {
            not_judged(format_args!("{case}, which needs {need}"));
        }
    }
}

#[test]
fn root_has_what_the_host_can_give() {
    let grant =
        |manifest: ManifestBuilder| manifest.ids(0, 0).tmpfs("/tmp").set_str("sedge.net", "none");
    run_cases(&compile("root"), grant);
}

#[test]
fn what_stays_out_fails_with_its_documented_error() {
    run_cases(&compile("refused"), |manifest| manifest.ids(0, 0));
}

#[test]
fn counters_work_when_the_manifest_allows_them() {
    let program = compile("perf");
    // The wall takes root's capabilities.
    let mut native = Command::new("setpriv");
    native.args(rustix::process::geteuid().is_root().then_some("--securebits=+noroot"));
    native.args(["--inh-caps=-all".as_ref(), program.as_os_str()]);
    if !native.arg("a_counter_counts_while_it_is_enabled").output().unwrap().status.success() {
        return not_judged("this host forbids performance counters");
    }
    run_cases(&program, |manifest| manifest.set("sedge.allow_perf_events", true));
}
