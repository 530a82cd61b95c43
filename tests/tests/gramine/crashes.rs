//! Ends a writer of encrypted files at random moments. Each run first checks what the last has left.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use sedge_tests::sedge_binary;

use crate::Scratch;

const SQLITE: &str = "/usr/bin/sqlite3";

/// How a run ends, with the milliseconds for which it writes.
#[derive(Clone, Copy, Debug)]
enum End {
    Exit(u64),
    Kill(u64),
    /// A kill whose time counts from when both the writer and SQLite have synced something.
    LateKill(u64),
}

/// What the writer and SQLite have said to be on the disk.
#[derive(Debug, Default)]
struct Promises {
    generation: u64,
    commits: u64,
    with_sqlite: bool,
}

/// `data` holds the directory `enc` and the file `single`.
fn write_manifest(scratch: &Scratch, data: &Path, keys: &str) {
    let mount = |name| {
        format!(
            "{{ type = 'encrypted', path = '/{name}', uri = 'file:{}' }}",
            data.join(name).display()
        )
    };
    let system = ["/usr", "/lib", "/lib64"]
        .map(|it| format!("{{ path = '{it}', uri = 'file:{it}', read_only = true }}"));
    let mounts = [mount("enc"), mount("single")].into_iter().chain(system).collect::<Vec<_>>();
    scratch.manifest(&format!("{}\n{keys}", crate::encrypted::KEY), &mounts.join(", "));
}

impl Promises {
    /// A power cut may cut a line short, which makes its number smaller.
    fn note(&mut self, line: &str) {
        match line.split_once(' ').map(|(word, number)| (word, number.parse().unwrap_or(0))) {
            Some(("synced", number)) => self.generation = self.generation.max(number),
            Some(("committed", number)) => self.commits = self.commits.max(number),
            _ => assert!("synced".starts_with(line) || "committed".starts_with(line), "{line}"),
        }
    }

    /// `sedge` is a command that runs Sedge with the arguments that it is given.
    fn run(&mut self, mut sedge: Command, scratch: &Scratch, end: End) {
        let lifetime = if let End::Exit(time) = end { time as i64 } else { -1 };
        sedge.args(["run", "app.manifest", "--", "--helper", "write_until_stopped"]);
        sedge
            .args([self.generation.to_string(), lifetime.to_string()])
            .args(self.with_sqlite.then_some(SQLITE));
        sedge.current_dir(&scratch.0).stdin(Stdio::null()).stdout(Stdio::piped()).process_group(0);
        let mut child = sedge.spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap())
            .split(b'\n')
            .map(|line| String::from_utf8(line.unwrap()).unwrap());
        if self.with_sqlite {
            assert_eq!(lines.next().as_deref(), Some("ok"), "integrity_check, after {self:?}");
            let found: u64 = lines.next().unwrap().strip_prefix("found ").unwrap().parse().unwrap();
            assert!(found >= self.commits, "{found} commits, after {self:?}");
        }
        assert_eq!(lines.next().as_deref(), Some("checked"), "after {self:?}");
        let old = (self.generation, self.commits);
        while matches!(end, End::LateKill(_)) && (self.generation == old.0 || self.commits == old.1)
        {
            self.note(&lines.next().unwrap());
        }
        if let End::Kill(time) | End::LateKill(time) = end {
            std::thread::sleep(Duration::from_millis(time));
            kill_process_group(Pid::from_child(&child), Signal::KILL).unwrap();
        }
        lines.for_each(|line| self.note(&line));
        let expected = matches!(end, End::Exit(_)).then_some(0);
        assert_eq!(child.wait().unwrap().code(), expected, "{end:?}, after {self:?}");
    }
}

fn exits_and_kills(count: u32, with_sqlite: bool) {
    let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(1));
    scratch.write("single", "");
    scratch.write("key", Vec::from_iter(0..16));
    write_manifest(&scratch, Path::new(""), "");
    let mut promises = Promises { with_sqlite, ..Promises::default() };
    // Long enough to get somewhere, however slow the build and the machine are.
    let mut longest = 25;
    while promises.generation == 0 || with_sqlite && promises.commits < 3 {
        longest *= 2;
        assert!(longest < 60_000);
        promises.run(Command::new(sedge_binary()), &scratch, End::Exit(longest));
    }
    for _ in 0..count {
        let end = if random.bool() { End::Exit } else { End::Kill }(random.u64(1..longest));
        promises.run(Command::new(sedge_binary()), &scratch, end);
        let ran = scratch.run(&[
            "gramine-sgx-pf-crypt",
            "decrypt",
            "-V",
            "-w",
            "key",
            "-i",
            "enc",
            "-o",
            "plain",
        ]);
        assert_eq!(ran.status, 0, "{ran:?}");
    }
    promises.run(Command::new(sedge_binary()), &scratch, End::Exit(0));
    println!("{promises:?}");
}

#[test]
fn a_few_exits_and_kills_lose_nothing() {
    exits_and_kills(6, false);
}

#[test]
#[ignore = "takes minutes, and needs sqlite3"]
fn a_thousand_exits_and_kills_lose_nothing() {
    exits_and_kills(1000, true);
}

fn power_cuts(count: u32, kernel: &str) {
    // The machine sees the target directory.
    let scratch = Scratch::within(env!("CARGO_TARGET_TMPDIR"));
    let mut random = fastrand::Rng::with_seed(1);
    write_manifest(&scratch, Path::new("/disk"), "loader.env.OWN_DISK = '1'");
    let machine = || {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/vm/run"));
        // The kernel also writes pages back by itself all the while, in its own order.
        let eager = "sysctl.vm.dirty_expire_centisecs=10 sysctl.vm.dirty_writeback_centisecs=10";
        command.env("SEDGE", sedge_binary()).args(["--kernel", kernel, "--disk", "disk"]);
        // Without these, an emulated boot on a busy host can panic.
        command.args(["--append", "maxcpus=1 no_timer_check"]);
        command.args(["--append", eager, "--", "sh", "-c"]);
        let script =
            "test -e /disk/single || { touch /disk/single; sync; }; exec \"$SEDGE\" \"$@\"";
        command.args([script, "sh"]);
        command
    };
    let mut promises = Promises { with_sqlite: true, ..Promises::default() };
    for _ in 0..count {
        promises.run(machine(), &scratch, End::LateKill(random.u64(0..3000)));
        println!("Linux {kernel}: {promises:?}");
    }
    promises.run(machine(), &scratch, End::Exit(0));
}

#[test]
#[ignore = "takes minutes, and needs sqlite3 and qemu"]
fn ten_power_cuts_on_linux_6_1_lose_nothing() {
    power_cuts(10, "6.1");
}

#[test]
#[ignore = "takes minutes, and needs sqlite3 and qemu"]
fn ten_power_cuts_on_linux_6_12_lose_nothing() {
    power_cuts(10, "6.12");
}
