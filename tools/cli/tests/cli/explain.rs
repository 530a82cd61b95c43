//! Broken manifests, each of which `explain` must name in its first three lines, and its views.

use std::io::Write;
use std::process::Stdio;

use serde_json::Value;

use crate::Scratch;
use crate::probe::{SYSTEM, assert_has};

/// Checks the live report and those on a stored trace in both formats.
#[track_caller]
fn explains(scratch: &Scratch, arguments: &[&str], cause: &[&str]) -> String {
    let top = |text: &str| {
        let report = text.lines().skip_while(|line| !line.starts_with("likely cause: "));
        report.take(3).collect::<Vec<_>>().join("\n")
    };
    let live = scratch.probe(&["--explain"], arguments);
    assert!(live.status != 0 && !top(&live.stderr).is_empty(), "{live:#?}");
    assert_has(&top(&live.stderr), cause);
    for format in ["text", "json"] {
        scratch
            .probe(&["--log-level=trace", "--log-format", format, "--log-file", format], arguments);
        let report = scratch.run(&["sedge", "explain", format]).expect(0, "").stdout;
        assert!(
            report.starts_with("likely cause: ") && !report.contains("ld.so.cache"),
            "{report}"
        );
        assert_has(&top(&report), cause);
    }
    live.stderr
}

/// Adds the mount that a report suggests, and expects the run to work.
#[track_caller]
fn mends(scratch: &Scratch, mounts: &str, report: &str, arguments: &[&str]) {
    let line = report.split_once("add to fs.mounts: ").unwrap().1.lines().next().unwrap();
    scratch.manifest(&format!("{mounts} {line}"), "");
    scratch.probe(&[], arguments).expect(0, "");
}

#[test]
fn a_file_that_is_not_mounted() {
    let scratch = Scratch::with_probe();
    scratch.write("my \"é\".conf", "");
    let path = scratch.absolute("my \"é\".conf");
    let arguments = ["read", "/etc/passwd", &path];
    let report = explains(&scratch, &arguments, &[".conf\" exists on the host but is not mounted"]);
    mends(&scratch, SYSTEM, &report, &arguments);
}

#[test]
fn a_program_that_a_child_cannot_execute() {
    let scratch = Scratch::with_probe();
    let arguments = ["spawn", &scratch.absolute("probe"), "calls"];
    let report =
        explains(&scratch, &arguments, &["/probe\" exists on the host but is not mounted"]);
    assert_has(
        &report,
        &[" (probe) died first: it exited with status 127", "execve(", "then process "],
    );
    mends(&scratch, SYSTEM, &report, &arguments);
}

#[test]
fn a_link_out_of_its_mount() {
    let scratch = Scratch::with_probe();
    scratch.write("target", "");
    scratch.write("data/other", "");
    scratch.link("data/link", &scratch.absolute("target"));
    let mounts = format!("{SYSTEM} {{ path = '/data', uri = 'file:data' }},");
    scratch.manifest(&mounts, "");
    let report = explains(
        &scratch,
        &["read", "/data/link"],
        &["/target\" exists", "\"/data/link\" links to it"],
    );
    mends(&scratch, &mounts, &report, &["read", "/data/link"]);
}

#[test]
fn a_missing_loader() {
    let scratch = Scratch::with_probe();
    scratch.manifest("", "");
    explains(
        &scratch,
        &["calls"],
        &["/ld-linux-x86-64.so.2\" exists on the host but is not mounted"],
    );
}

#[test]
fn a_missing_library() {
    let scratch = Scratch::with_probe();
    let loader =
        "{ path = '/lib64/ld-linux-x86-64.so.2', uri = 'file:/lib64/ld-linux-x86-64.so.2' },";
    scratch.manifest(loader, "");
    let report =
        explains(&scratch, &["calls"], &["/libc.so.6\" exists on the host but is not mounted"]);
    mends(&scratch, loader, &report, &["calls"]);
}

#[test]
fn a_write_to_a_read_only_mount() {
    let scratch = Scratch::with_probe();
    scratch.write("data/out/old", "");
    let mounts = format!("{SYSTEM} {{ path = '/data', uri = 'file:data', read_only = true }},");
    scratch.manifest(&mounts, "fs.start_dir = '/data'");
    let cause = ["\"/data/out/new\" cannot be written: the mount of \"/data\" is read-only"];
    let report = explains(&scratch, &["write", "out/new"], &cause);
    mends(&scratch, &mounts, &report, &["write", "/data/out/new"]);
}

#[test]
fn an_output_directory_that_is_not_mounted() {
    let scratch = Scratch::with_probe();
    scratch.write("out/old", "");
    let arguments = ["write", &scratch.absolute("out/new")];
    let report = explains(&scratch, &arguments, &["/out\" exists on the host but is not mounted"]);
    mends(&scratch, SYSTEM, &report, &arguments);
}

#[test]
fn a_wrong_start_directory() {
    explains(
        &Scratch::with_probe(),
        &["read", "probe.c"],
        &["\"probe.c\" is in the current directory", "fs.start_dir"],
    );
}

#[test]
fn too_few_fds() {
    let scratch = Scratch::with_probe();
    scratch.manifest(SYSTEM, "sys.fds.limit = 20");
    explains(&scratch, &["hoard"], &["ran out of file descriptors", "sys.fds.limit"]);
}

#[test]
fn forbidden_subprocesses() {
    let scratch = Scratch::with_probe();
    scratch.manifest(SYSTEM, "sys.disallow_subprocesses = true");
    explains(&scratch, &["spawn", "/probe", "calls"], &["sys.disallow_subprocesses"]);
}

#[test]
fn an_unsupported_call_before_an_abort() {
    let cause = ["does not support system call io_uring_setup", "killed by SIGABRT"];
    explains(&Scratch::with_probe(), &["ring"], &cause);
}

#[test]
fn a_run_that_goes_well_has_no_cause() {
    let ran = Scratch::with_probe().probe(&["--explain"], &["calls"]);
    assert_eq!((ran.status, &*ran.stderr), (0, "The first process exited with status 0.\n"));
}

#[test]
fn summary_and_timeline() {
    let scratch = Scratch::with_probe();
    let table = scratch.probe(&["--summary", "--perfetto", "live.json"], &["threads"]).stderr;
    let row = table.lines().find(|row| row.starts_with("rename ")).expect(&table);
    let numbers: Vec<f64> =
        row.split_whitespace().skip(1).map(|word| word.parse().unwrap()).collect();
    assert!(numbers[..2] == [400.0, 400.0] && numbers[2] > 0.0, "{table}");

    scratch.probe(&["--log-level", "trace", "--log-file", "log"], &["threads"]);
    let ran = scratch.run(&["sedge", "explain", "--perfetto", "stored.json", "log"]);
    ran.expect(0, "no times");
    for name in ["live.json", "stored.json"] {
        let events: Vec<Value> = serde_json::from_str(&scratch.read(name)).unwrap();
        for tid in 3..=6 {
            let count = |name| {
                events.iter().filter(|event| event["tid"] == tid && event["name"] == name).count()
            };
            assert_eq!((count("thread_name"), count("rename")), (1, 100));
        }
    }
    scratch
        .run(&["sedge", "explain", "--perfetto", "log", "log"])
        .expect(125, "overwrite the trace");
    scratch.run(&["sedge", "explain", "probe.c"]).expect(125, "no line of a Sedge log");
}

/// Each line brings a new process, complaint or name, and one line never seems to end.
#[test]
fn memory_does_not_grow_with_the_trace() {
    let peak_kib = |rounds| {
        let scratch = Scratch::new();
        let mut command = scratch.command(&["sedge", "explain", "-"]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        let (mut input, padding) = (child.stdin.take().unwrap(), "x".repeat(200));
        for n in 0..rounds {
            let lines = format!(
                "[P{n}:T1:a] trace: ---- write(2, \"{padding}\", 200) ...\n[P{n}:T1:a] error: {n}{padding}\n"
            );
            input.write_all(lines.as_bytes()).unwrap();
        }
        input.write_all(&vec![b'x'; rounds * 500]).unwrap();
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        drop(input);
        assert!(child.wait().unwrap().success());
        let peak = status.split_once("VmHWM:").unwrap().1.split_whitespace().next();
        peak.unwrap().parse::<u64>().unwrap()
    };
    let (small, large) = (peak_kib(10_000), peak_kib(50_000));
    assert!(large < small + 4096 && large < 100_000, "{small} KiB, then {large} KiB");
}

#[test]
fn the_first_process_is_that_of_the_first_line() {
    let scratch = Scratch::new();
    for (first, child) in [(1, 2), (2, 3)] {
        let log = format!(
            "[P{first}:T{first}:] debug: mount \"/\" as tmpfs
[P{child}:T{child}:cc] debug: process {child} was killed by SIGSEGV
[P{first}:T{first}:make] debug: process {first} exited with status 2"
        );
        scratch.write("log", &log);
        let report = scratch.run(&["sedge", "explain", "log"]).expect(0, "").stdout;
        let told =
            [format!("process {child} (cc) died first"), format!("then process {first} (make)")];
        assert_has(&report, &told.each_ref().map(String::as_str));
    }
}
