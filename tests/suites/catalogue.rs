//! The units of each suite.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sedge_tests::workload::Stage;

use crate::unit::{Unit, Verdict};

const CPYTHON_QUICK: &str = "epoll fcntl fileio glob mmap openpty os pathlib popen posix posixpath
    pty resource select shutil stat tempfile";
const CPYTHON_REST: &str = "file_eintr fork1 ioctl poll selectors signal socket subprocess thread
    threading threadsignals time wait3 wait4
    asyncio.test_events asyncio.test_sendfile asyncio.test_sock_lowlevel asyncio.test_streams
    asyncio.test_subprocess asyncio.test_unix_events
    multiprocessing_fork multiprocessing_forkserver multiprocessing_spawn";

const GO_QUICK: &str = "os syscall";
const GO_REST: &str = "net os/exec os/signal os/user runtime time";

const STRESSORS_QUICK: &str = "access chmod clock copy-file dup eventfd fallocate fcntl fifo fork
    futex getdent kcmp mmap msg pipe pthread sem-sysv sigfd xattr";

/// These work on the machine's devices, mounts or raw network, or use up its memory.
const STRESSORS_LEFT_OUT: &str = "bigheap bind-mount cpu-online icmp-flood klog kvm loop mmapfork
    oom-pipe pageswap quota ramfs rawpkt reboot rtc swap sysfs tun umount";

/// Forks until the pids wrap around.
const LTP_LEFT_OUT: &str = "fork13";

/// The quick part takes one in this many of a suite's small units.
const QUICK_STRIDE: usize = 16;

fn unit(name: String, argv: &[&str], home: &Path, seconds: u64, verdict: Verdict) -> Unit {
    Unit {
        name,
        argv: argv.iter().map(|&arg| arg.to_owned()).collect(),
        start_dir: None,
        home: home.to_owned(),
        source: home.join(argv[0]),
        build: None,
        timeout: Duration::from_secs(seconds),
        verdict,
        quick: false,
    }
}

fn sampled(mut units: Vec<Unit>) -> Result<Vec<Unit>> {
    ensure!(!units.is_empty(), "found no tests");
    units.sort_by(|a, b| a.name.cmp(&b.name));
    units.iter_mut().step_by(QUICK_STRIDE).for_each(|unit| unit.quick = true);
    Ok(units)
}

fn quick_first(
    quick: &'static str,
    rest: &'static str,
) -> impl Iterator<Item = (&'static str, bool)> {
    let names = |list: &'static str, quick| list.split_whitespace().map(move |name| (name, quick));
    names(quick, true).chain(names(rest, false))
}

pub fn cpython(shared: &Stage) -> Result<Vec<Unit>> {
    let driver = shared.write("cpython.py", include_str!("cpython.py"))?;
    let source = shared.shell("python3 -Bc 'import test.test_os as t; print(t.__file__)'")?.stdout;
    let module = |(name, quick)| {
        let name = format!("test_{name}");
        let argv = ["/usr/bin/python3", &driver.to_string_lossy(), &name];
        let unit = unit(format!("cpython/{name}"), &argv, shared.dir(), 900, Verdict::Lines);
        Unit { source: source.trim().into(), quick, ..unit }
    };
    Ok(quick_first(CPYTHON_QUICK, CPYTHON_REST).map(module).collect())
}

pub fn go(shared: &Stage) -> Result<Vec<Unit>> {
    let root = PathBuf::from(shared.shell("go env GOROOT")?.stdout.trim());
    let package = |(name, quick): (&str, bool)| {
        let program = format!("{}.test", name.replace('/', "-"));
        let path = shared.dir().join(&program);
        let argv = [&path.to_string_lossy(), "-test.short", "-test.v"];
        // Debian leaves out the archive of time zones, without which these tests do not start.
        let tags = if name == "time" { "timetzdata" } else { "" };
        Unit {
            start_dir: Some(root.join("src").join(name)),
            source: root.join("VERSION"),
            build: Some(format!("go test -c -vet=off -tags={tags} -o {program} {name}")),
            quick,
            ..unit(format!("go/{name}"), &argv, shared.dir(), 900, Verdict::Lines)
        }
    };
    Ok(quick_first(GO_QUICK, GO_REST).map(package).collect())
}

pub fn stress_ng(shared: &Stage) -> Result<Vec<Unit>> {
    let listing = shared.shell("stress-ng --verifiable")?.stdout;
    let names = listing.lines().filter(|line| !line.ends_with(':')).flat_map(str::split_whitespace);
    let stressor = |name: &str| {
        let option = format!("--{name}");
        let argv = ["/usr/bin/stress-ng", &option, "1", "--verify", "--timeout", "1"];
        let unit = unit(format!("stress-ng/{name}"), &argv, shared.dir(), 60, Verdict::StressNg);
        Unit { quick: STRESSORS_QUICK.split_whitespace().any(|quick| quick == name), ..unit }
    };
    let wanted = |name: &&str| !STRESSORS_LEFT_OUT.split_whitespace().any(|out| out == *name);
    let units: Vec<_> = names.filter(wanted).map(stressor).collect();
    ensure!(!units.is_empty(), "stress-ng names no stressor that can verify");
    Ok(units)
}

/// `dir` is a source tree of posixtestsuite in which the `.test` programs have been built.
pub fn posix(dir: &Path) -> Result<Vec<Unit>> {
    let dir = dir.canonicalize()?;
    let mut units = Vec::new();
    for interface in fs::read_dir(dir.join("conformance/interfaces"))? {
        let interface = interface?;
        for entry in fs::read_dir(interface.path()).into_iter().flatten() {
            let path = entry?.path();
            let file = path.file_name().unwrap_or_default().to_string_lossy();
            let Some(case) = file.strip_suffix(".test") else { continue };
            let name = format!("posix/{}/{case}", interface.file_name().display());
            units.push(unit(name, &[&path.to_string_lossy()], &dir, 120, Verdict::Status));
        }
    }
    sampled(units)
}

/// `dir` is an installation of LTP, with `runtest/syscalls` and `testcases/bin`.
pub fn ltp(dir: &Path) -> Result<Vec<Unit>> {
    let list = fs::read_to_string(dir.join("runtest/syscalls")).context("no runtest/syscalls")?;
    let bin = dir.join("testcases/bin").canonicalize().context("no testcases/bin")?;
    let entry = |line: &str| {
        let words: Vec<&str> = line.split_whitespace().collect();
        let (name, argv) = words.split_first().filter(|(_, argv)| !argv.is_empty())?;
        let wanted = !name.starts_with('#') && *name != LTP_LEFT_OUT;
        wanted.then(|| unit(format!("ltp/{name}"), argv, &bin, 10, Verdict::Ltp))
    };
    // LTP builds only the tests that suit the machine.
    sampled(list.lines().filter_map(entry).filter(|unit| unit.source.exists()).collect())
}
