//! Encrypted mounts, and `gramine-sgx-pf-crypt`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use crate::{Scratch, cases};

pub const KEY: &str = "fs.insecure__keys.default = '000102030405060708090a0b0c0d0e0f'";
const MOUNT: &str = "{ type = 'encrypted', path = '/enc', uri = 'file:./enc/' }";
const SIZES: [usize; 5] = [0, 100, 3072, 3073, 410_000];

fn with_mount(mount: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("key", Vec::from_iter(0..16));
    scratch.manifest(&format!("{KEY}\nfs.start_dir = '/enc'"), mount);
    scratch
}

fn with_samples() -> Scratch {
    let (scratch, tests) = (with_mount(MOUNT), env!("CARGO_MANIFEST_DIR"));
    for name in SIZES.map(|size| format!("enc/{size}.bin")) {
        scratch.write(&name, fs::read(format!("{tests}/../libos/tests/data/{name}")).unwrap());
    }
    scratch
}

/// Runs `gramine-sgx-pf-crypt`, asserts its status, and returns its stderr.
#[track_caller]
fn crypt(scratch: &Scratch, arguments: &str, status: i32) -> String {
    let words: Vec<_> = ["gramine-sgx-pf-crypt"].into_iter().chain(arguments.split(' ')).collect();
    let ran = scratch.run(&words);
    assert_eq!(ran.status, status, "{ran:?}");
    ran.stderr
}

/// Whatever a case leaves must be whole, bound to its path, and free of the text that cases write.
fn run_cases(mount: &str, prefix: &str) {
    for case in cases(prefix) {
        let scratch = with_mount(mount);
        // A child that is meant to fault gets a crash report. Sedge has nothing else to say.
        let log = scratch.pass(&case);
        assert!(
            log.lines().all(|line| line.contains(" died of ") || line.starts_with("  ")),
            "{case}: {log}"
        );
        crypt(&scratch, "decrypt -V -w key -i enc -o plain", 0);
        for entry in fs::read_dir(scratch.path("enc")).unwrap().flatten() {
            let stored = fs::read(entry.path()).unwrap_or_default();
            let has_journal = stored.chunks(4096).any(|node| node.starts_with(b"SEDGE_JOURNAL"));
            assert!(!has_journal || case.contains("kill"), "{case}: {entry:?}");
            assert!(!stored.windows(6).any(|bytes| bytes == b"secret"), "{case}: {entry:?}");
        }
    }
}

#[test]
fn files_act_as_on_linux() {
    for case in cases("file_") {
        let scratch = Scratch::new();
        let mut native = std::process::Command::new(crate::program());
        let output = native.arg(&case).current_dir(&scratch.0).output().unwrap();
        assert!(output.status.success(), "{case} fails natively: {output:?}");
    }
    run_cases(MOUNT, "file_");
}

#[test]
fn what_the_format_cannot_hold_is_refused() {
    run_cases(MOUNT, "refused_");
}

#[test]
fn a_killed_writer_leaves_whole_content() {
    run_cases(MOUNT, "recovery_");
}

#[test]
fn an_exit_leaves_files_that_gramine_reads() {
    run_cases(&format!("{MOUNT}, {{ path = '/raw', uri = 'file:enc' }}"), "exits_");
}

#[test]
fn gramines_files_read_back() {
    let scratch = with_samples();
    assert_eq!(scratch.pass("samples_read_back"), "");
    crypt(&scratch, "decrypt -V -w key -i ./enc/ -o plain", 0);
    for size in SIZES {
        let expected = (0..size).map(|index| (index % 251) as u8);
        assert!(scratch.read(&format!("plain/{size}.bin")).into_iter().eq(expected));
    }
}

#[test]
fn damage_gives_errors_that_name_it() {
    let scratch = with_samples();
    for (name, at) in [("enc/100.bin", 500), ("enc/410000.bin", 5 * 4096)] {
        let mut bytes = scratch.read(name);
        bytes[at] ^= 1;
        scratch.write(name, bytes);
    }
    scratch.write("enc/moved", scratch.read("enc/3072.bin"));
    scratch.write("enc/plain", "text");
    scratch.write("enc/cut", "");
    let mount = format!("{MOUNT}, {{ path = '/raw', uri = 'file:enc' }}");
    scratch.manifest(&format!("{KEY}\nfs.start_dir = '/enc'"), &mount);
    let log = scratch.pass("samples_are_damaged");
    for cause in ["header has been changed", "node 5", "\"enc/3072.bin\"", "not an encrypted file"]
    {
        assert!(log.contains(cause), "{cause}: {log}");
    }
}

#[test]
fn a_mapping_and_its_fsync_decrypt_only_what_is_touched() {
    let scratch = with_mount(&format!("{MOUNT}, {{ path = '/raw', uri = 'file:enc' }}"));
    let ran =
        scratch.run(&["gramine-direct", "app", "damage_shows_in_a_mapping_where_it_is_touched"]);
    assert!(ran.status == 0 && !ran.stdout.is_empty(), "{ran:?}");
    if ran.stdout.contains("NEEDS") {
        sedge_tests::not_judged("this host cannot guard the pages of a file");
    }
}

#[test]
fn the_guest_can_set_a_key() {
    let scratch = with_samples();
    scratch.manifest("fs.insecure__keys.other = '61616161616161616161616161616161'", MOUNT);
    assert!(scratch.pass("samples_need_their_key").contains("the key \"default\" is not set"));
}

#[test]
fn a_second_instance_is_refused_while_one_writes() {
    let scratch = with_samples();
    for (held, expected) in [("r", ["", "EBUSY"]), ("w", ["EBUSY", "EBUSY"])] {
        let mut command =
            scratch.command(&["gramine-direct", "app", "--helper", "hold", "0.bin", held]);
        let mut holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(holder.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "open\n");
        let writer = scratch.run(&["gramine-direct", "app", "--helper", "hold", "0.bin", "w"]);
        assert_eq!([scratch.cat("0.bin"), writer.stdout], expected);
        assert!(holder.wait().unwrap().success());
    }
    assert_eq!(scratch.cat("0.bin"), "");
}

#[test]
fn a_passed_file_does_not_give_its_key_away() {
    let (scratch, (inside, outside)) = (with_mount(MOUNT), UnixStream::pair().unwrap());
    let mut sender = scratch.command(&["gramine-direct", "app", "outside_sends"]);
    assert!(sender.stdin(OwnedFd::from(inside)).status().unwrap().success());
    let mut receiver = std::process::Command::new(crate::program());
    let ran = receiver.arg("outside_receives_no_key").stdin(OwnedFd::from(outside)).output();
    assert!(ran.as_ref().unwrap().status.success(), "{ran:?}");
}

#[test]
fn a_single_file_or_a_read_only_directory_can_be_mounted() {
    let scratch = with_mount(MOUNT);
    scratch.write("in/deep/note", "secret");
    crypt(&scratch, "encrypt -w key -i in -o enc", 0);
    let single = "{ type = 'encrypted', path = '/note', uri = 'file:enc/deep/note' }";
    let fixed = "{ type = 'encrypted', path = '/enc', uri = 'file:enc', read_only = true }";
    scratch.manifest(KEY, &format!("{single}, {fixed}"));
    assert_eq!([scratch.cat("/note"), scratch.cat("/enc/deep/note")], ["secret", "secret"]);
    for (path, expected) in
        [("/note", "open\n"), ("/enc/deep/note", "EROFS"), ("/enc/new", "EROFS")]
    {
        assert_eq!(
            scratch.run(&["gramine-direct", "app", "--helper", "hold", path, "w"]).stdout,
            expected
        );
    }
    scratch.manifest(KEY, &single.replace(" }", ", enable_recovery = true }"));
    assert_eq!(scratch.cat("/note"), "secret");
}

/// As a writer leaves it that was killed after the flag and one node, under `enable_recovery`.
#[test]
fn a_recovery_file_still_counts_and_does_not_show() {
    const FLAGS: usize = 58;
    let scratch = with_samples();
    let mut bytes = scratch.read("enc/3073.bin");
    let record = |number: usize| [&number.to_le_bytes(), &bytes[number * 4096..][..4096]].concat();
    scratch.write("enc/3073.bin.gramine.recovery", [2, 1, 0].map(record).concat());
    scratch.write("enc/left/gone.gramine.recovery", "");
    bytes[FLAGS] = 1;
    bytes[2 * 4096..].fill(7);
    scratch.write("enc/3073.bin", bytes);
    scratch.pass("samples_read_back");
    scratch.pass("samples_hide_recovery_files");
    assert!(!scratch.path("enc/3073.bin.gramine.recovery").exists());
    scratch.pass("samples_read_back");
}

#[test]
fn the_tool_loses_nothing_on_bad_input() {
    let scratch = with_samples();
    crypt(&scratch, "gen-key -w new", 0);
    crypt(&scratch, "g --wrap-key newer", 0);
    assert!(scratch.read("new").len() == 16 && scratch.read("new") != scratch.read("newer"));
    scratch.write("out", "kept");
    scratch.write("moved", scratch.read("enc/100.bin"));
    scratch.write("cut", &scratch.read("enc/410000.bin")[..400_000]);
    for (arguments, cause) in [
        ("decrypt -w new -i enc/100.bin -o out", "the key is wrong"),
        ("decrypt -w out -i enc/100.bin -o out", "exactly 16"),
        ("decrypt -w key -i cut -o out", "cut off"),
        ("decrypt -V -w key -i moved -o out", "bound to the path \"enc/100.bin\""),
        ("encrypt -w key -i missing -o out", "No such file"),
        ("encrypt -w key -i out", "--output"),
        ("zip -w key", "gen-key, encrypt or decrypt"),
    ] {
        assert!(crypt(&scratch, arguments, 255).contains(cause), "{arguments}");
        assert_eq!(scratch.read("out"), b"kept");
    }
    crypt(&scratch, "decrypt -w key -i moved -o moved", 0);
    assert_eq!(scratch.read("moved").len(), 100);
}
