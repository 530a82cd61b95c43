//! Limits, a host that runs out of things, and processes that are killed.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use rustix::process::{Pid, Resource, Rlimit, Signal};
use sedge_tests::forbid_namespaces;
use sedge_tests::workload::unprivileged;

use crate::host::{self, can_judge};
use crate::scene::{Scene, children, expect_status, succeed, wait_until};

const KILLED: i32 = 128 + libc::SIGKILL;

fn scene() -> Scene {
    Scene::new(&["tests/wall/faults.c", "conformance/harness.c"])
}

fn with_host_limit(mut command: Command, resource: Resource, limit: u64) -> Command {
    let limit = Rlimit { current: Some(limit), maximum: Some(limit) };
    // SAFETY: makes one syscall.
    unsafe { command.pre_exec(move || Ok(rustix::process::setrlimit(resource, limit)?)) };
    command
}

/// Returns when the guest says that it is ready.
fn start(mut command: Command) -> Child {
    let mut front = command.stdin(Stdio::piped()).spawn().unwrap();
    // A warning of a gap may come first.
    let mut said = BufReader::with_capacity(1, front.stderr.as_mut().unwrap()).split(b'!');
    let before = String::from_utf8(said.next().unwrap().unwrap()).unwrap();
    assert!(before.lines().all(|line| line.starts_with("sedge: warning: ")), "{before}");
    front
}

#[test]
fn limits_give_the_errors_of_linux() {
    let scene = scene();
    for (key, value, case) in [
        ("tmpfs_size", "'1M'", "fill_the_disk"),
        ("open_files", "32", "use_up_fds"),
        ("processes", "8", "use_up_processes"),
    ] {
        if key == "tmpfs_size" && !can_judge("namespaces", key) {
            continue;
        }
        let manifest = scene.manifest().set(&format!("sedge.limits.{key}"), value);
        succeed(&mut scene.command(&manifest, &[case]));
        let unlimited = scene.command(&scene.manifest(), &[case]).output().unwrap();
        assert!(!unlimited.status.success(), "{case} passes without its limit");
    }
}

#[test]
fn a_host_that_runs_out_gives_the_errors_of_linux() {
    let scene = scene();
    let command = |case| scene.command(&scene.manifest(), &[case]);
    succeed(&mut with_host_limit(command("use_up_fds"), Resource::Nofile, 64));
    succeed(&mut with_host_limit(command("use_up_memory"), Resource::As, 200 << 20));

    // The host counts a user's processes by user namespace, so the limit is set in the instance's.
    if !can_judge("namespaces", "RLIMIT_NPROC") {
        return;
    }
    let front = start(command("use_up_the_hosts_processes"));
    let first = (0..3).fold(front.id() as i32, |pid, _| children(pid)[0]);
    succeed(unprivileged("/usr/bin/prlimit").arg("--nproc=8").arg(format!("--pid={first}")));
    expect_status(front.wait_with_output(), 0);
}

#[test]
fn a_start_without_resources_names_the_cause_and_leaves_nothing() {
    let scene = scene();
    let fds = (4..40).map(|limit| (Resource::Nofile, limit, "Too many open files"));
    for (resource, limit, cause) in fds.chain([(Resource::Nproc, 1, "cannot start")]) {
        let command = scene.command(&scene.manifest(), &["--helper", "nothing"]);
        let output = with_host_limit(command, resource, limit).output().unwrap();
        let told = String::from_utf8_lossy(&output.stderr);
        let is_explained = told.contains(cause) || told.contains("EMFILE");
        let is_refused = matches!(output.status.code(), Some(125 | 126));
        assert!(output.status.success() || is_refused && is_explained, "{limit}: {output:?}");
    }
    succeed(&mut scene.command(&scene.manifest(), &["--helper", "nothing"]));
    assert!(scene.leftovers().is_empty());
}

#[test]
fn a_log_that_cannot_be_written_does_not_harm_the_guest() {
    let scene = scene();
    let run = |path| {
        let manifest = scene.manifest().set_str("loader.log_level", "trace");
        scene.command(&manifest.set_str("loader.log_file", path), &["--helper", "nothing"]).output()
    };
    expect_status(run("/dev/full"), 0);
    assert!(expect_status(run("missing/log"), 125).1.contains("cannot open the log file"));

    let manifest = scene.manifest().set_str("loader.log_level", "trace");
    let (_, unread) = std::io::pipe().unwrap();
    succeed(scene.command(&manifest, &["--helper", "nothing"]).stderr(unread));
}

#[test]
fn a_mapped_file_may_be_truncated_from_outside() {
    let scene = scene();
    let front = start(scene.command(&scene.manifest(), &["map_a_file_that_shrinks"]));
    fs::write(scene.path("rw/shrinks"), "").unwrap();
    expect_status(front.wait_with_output(), 0);
}

#[test]
fn wall_time_ends_an_instance_even_if_nobody_reads_its_log() {
    let scene = scene();
    let manifest = scene.manifest().set_str("sedge.limits.wall_time", "300ms");
    let ran = scene.command(&manifest, &["be_a_family"]).output();
    assert!(expect_status(ran, KILLED).1.contains("sedge.limits.wall_time"));

    let manifest = manifest.set_str("loader.log_level", "trace");
    let mut front = scene.command(&manifest, &["flood_the_log"]).spawn().unwrap();
    assert_eq!(front.wait().unwrap().code(), Some(KILLED));
    wait_until(|| scene.processes().is_empty());
}

#[test]
fn whichever_process_is_killed_nothing_stays() {
    let scene = scene();
    let manifest = scene.manifest();
    // The front, the supervisor, the reaper, the first process and its child.
    let statuses = [None, Some(125), Some(KILLED), Some(KILLED), Some(0)];
    for (generation, status) in statuses.into_iter().enumerate() {
        let front = start(scene.command(&manifest, &["be_a_family"]));
        // With the usher and a daemon.
        assert_eq!(scene.processes().len(), 7);
        let victim = (0..generation).fold(front.id() as i32, |pid, _| children(pid)[0]);
        rustix::process::kill_process(Pid::from_raw(victim).unwrap(), Signal::KILL).unwrap();
        assert_eq!(front.wait_with_output().unwrap().status.code(), status);
        wait_until(|| scene.processes().is_empty());
        assert!(scene.leftovers().is_empty());
        assert_eq!(fs::read_to_string(scene.path("rw/synced")).unwrap(), "kept");
    }
}

#[test]
fn a_kill_at_any_moment_loses_nothing_that_was_synced() {
    const KILLS: u32 = 60;
    let scene = scene();
    let command = || scene.command(&scene.manifest(), &["--helper", "count_rounds"]);
    let (file, began) = (scene.canary("rw/round"), Instant::now());
    assert_eq!(succeed(&mut command()).as_bytes(), [1, 2, 3, 4]);
    let whole_run = began.elapsed();
    let mut cut_short = 0;
    for turn in 0..KILLS {
        fs::write(&file, [0]).unwrap();
        let front = command().spawn().unwrap();
        std::thread::sleep(whole_run * (turn / 5) / (KILLS / 5));
        // The front, the supervisor, the reaper, the first process or its child, or the last that there is.
        let line = std::iter::successors(Some(front.id() as i32), |&pid| children(pid).pop());
        let victim = line.take(1 + turn as usize % 5).last().and_then(Pid::from_raw).unwrap();
        let _ = rustix::process::kill_process(victim, Signal::KILL);
        let output = front.wait_with_output().unwrap();
        let is_explained = match output.status.code() {
            Some(125) => output.stderr.starts_with(b"sedge: "),
            status => matches!(status, None | Some(0 | KILLED)),
        };
        assert!(is_explained, "{output:?}");
        wait_until(|| scene.processes().is_empty());
        let told = output.stdout.len() as u8;
        assert!([told, told + 1].contains(&fs::read(&file).unwrap()[0]), "{output:?}");
        cut_short += u32::from(told < 4);
    }
    assert!(cut_short > 0);
    wait_until(|| {
        succeed(&mut scene.command(&scene.manifest(), &["--helper", "nothing"]));
        scene.leftovers().is_empty()
    });
}

#[test]
fn a_guest_does_not_outlive_the_front_and_the_supervisor() {
    let scene = scene();
    for without in host::walled().take(2) {
        let command = scene.command_without(without, &scene.manifest(), &["be_a_family"]);
        let mut front = start(command);
        let both = [front.id() as i32, children(front.id() as i32)[0]].map(Pid::from_raw);
        for signal in [Signal::STOP, Signal::KILL] {
            both.iter()
                .flatten()
                .for_each(|&pid| rustix::process::kill_process(pid, signal).unwrap());
        }
        wait_until(|| scene.processes().is_empty());
        front.wait().unwrap();
    }
}

#[test]
fn the_next_start_removes_what_a_wholly_killed_instance_left() {
    let scene = scene();
    let mut front = start(scene.command(&scene.manifest(), &["be_a_family"]));
    let processes = scene.processes();
    for signal in [Signal::STOP, Signal::KILL] {
        for &pid in &processes {
            let _ = rustix::process::kill_process(Pid::from_raw(pid).unwrap(), signal);
        }
    }
    front.wait().unwrap();
    wait_until(|| scene.processes().is_empty());
    // A process lets go of its fds, and so of the directory's lock, after it has vanished from there.
    wait_until(|| {
        succeed(&mut scene.command(&scene.manifest(), &["--helper", "nothing"]));
        scene.leftovers().is_empty()
    });
}

#[test]
fn cleaning_up_follows_no_link_and_reaches_any_depth() {
    let scene = scene();
    let canary = scene.canary("outside/canary");
    fs::set_permissions(scene.path("outside"), PermissionsExt::from_mode(0o755)).unwrap();
    let command = scene.command(&scene.manifest(), &["leave_a_mess"]);
    succeed(forbid_namespaces(&mut with_host_limit(command, Resource::Nofile, 128)));
    assert!(scene.leftovers().is_empty());
    assert_eq!(fs::read_to_string(canary).unwrap(), "canary");
    assert_eq!(scene.path("outside").metadata().unwrap().permissions().mode() & 0o777, 0o755);
}
