//! The report on a guest that dies of a fault.

use std::path::PathBuf;
use std::process::Stdio;

use sedge_libos::Crash;

use crate::Scratch;
use crate::probe::assert_has;

const SEGV: i32 = 128 + libc::SIGSEGV;

#[test]
fn names_the_fault_and_unwinds_through_a_library() {
    let ran = Scratch::with_probe_as_pid_1().probe(&[], &["null"]);
    let ran = ran.expect(SEGV, "process 1 (probe) died of SIGSEGV (SEGV_MAPERR) in thread 1");
    let frames = [
        "address 0x0: not mapped",
        "#0 ",
        " store at ",
        "probe.c:",
        "(/probe+0x",
        " middle ",
        " compare ",
        "libc.so",
        " main ",
    ];
    assert_has(&ran.stderr, &frames);
}

#[test]
fn places_the_address() {
    let scratch = Scratch::with_probe();
    for (what, parts) in [
        ("constant", &["SEGV_ACCERR", ": in /probe (0x", " r--p)", " store "][..]),
        ("overflow", &["below [stack]", "overflowed", " descend ", " descend ", "..."]),
        ("jump", &["address 0x10: not mapped", "(no code)", "#1 ", " main "]),
    ] {
        assert_has(&scratch.probe(&[], &[what]).expect(SEGV, "died of SIGSEGV").stderr, parts);
    }
}

#[test]
fn a_parent_sees_the_signal_and_level_none_is_silent() {
    let scratch = Scratch::with_probe();
    for (level, told) in [("error", "process 3 (probe) died of SIGSEGV"), ("none", "")] {
        let ran = scratch.probe(&["--log-level", level], &["spawn", "/probe", "null"]);
        assert_eq!(ran.expect(1, told).stdout, "signal 11\n");
    }
    scratch.probe(&[], &["ring"]).expect(128 + libc::SIGABRT, "(probe) died of SIGABRT");
}

/// Writes into the instance's directory what a guest could.
#[test]
fn a_forged_dump_reads_no_other_file_and_cannot_act_on_the_terminal() {
    use std::os::unix::fs::MetadataExt;
    let scratch = Scratch::with_probe();
    std::fs::copy(scratch.path("probe"), scratch.path("private")).unwrap();
    let mut guest = scratch.waiting_guest("politely", Stdio::piped());
    let instances = std::fs::read_dir(scratch.path("run")).unwrap().next().unwrap().unwrap().path();
    let instance = std::fs::read_dir(instances).unwrap().next().unwrap().unwrap().path();
    let listing = scratch.run(&["sedge", "ps"]).stdout;
    let host_pid = listing.lines().nth(1).unwrap().split_whitespace().nth(3).unwrap();
    let shared = PathBuf::from(format!("/proc/{host_pid}/root{}/shared", instance.display()));

    let inode = scratch.path("private").metadata().unwrap().ino();
    let name = format!("/usr/..{}", scratch.absolute("private"));
    let crash = Crash {
        pid: 9,
        tid: 9,
        program: "\x1b[2J\nx".into(),
        signal: "SIGSEGV".into(),
        code: String::new(),
        address: Some(u64::MAX),
        rip: 0x1400,
        rsp: u64::MAX,
        rbp: u64::MAX,
        maps: format!("1000-2000 r-xp 1000 00:00 {inode} {name}\nnonsense").into(),
        stack: vec![0xff; 3],
    };
    std::fs::write(shared.join(Crash::file_name(9)), crash.encode().unwrap()).unwrap();
    std::fs::write(shared.join(Crash::file_name(8)), [0xff; 64]).unwrap();
    std::fs::write(shared.join(Crash::FIFO), [7, 8, 9].map(i32::to_ne_bytes).concat()).unwrap();
    drop(guest.stdin.take());
    let output = guest.wait_with_output().unwrap();
    let report = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success());
    assert_has(
        &report,
        &["process 9 (\\u{1b}[2J\\nx) died", &format!("#0  0x000000001400 ({name}+0x1400)\n")],
    );
}
