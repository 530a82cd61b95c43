//! Instances that this program, which has many threads, launches through `sedge-runtime`.

use std::fs;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::Barrier;

use sedge_runtime::manifest::{Confinement, ExecRequest, Manifest, MountKind};
use sedge_runtime::snapshot::{self, SaveOptions};
use sedge_runtime::{Child, Command, Error, Notice, Options};

use crate::{Scratch, binary};

fn shell() -> Manifest {
    Manifest::for_exec(&ExecRequest::new("/bin/sh").unwrap()).unwrap()
}

fn in_scratch(command: Command, scratch: &Scratch) -> Command {
    command.launcher(binary()).env("SEDGE_RUNTIME_DIR", scratch.path("run"))
}

fn script(scratch: &Scratch, manifest: Manifest, script: &str) -> Command {
    in_scratch(Command::new(manifest), scratch).args(["-c", script])
}

/// Returns once the script has written an empty line.
fn start(command: Command) -> Child {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    child
}

/// What a launcher would change if it ran in this process.
fn own_state() -> impl PartialEq + std::fmt::Debug {
    let status = fs::read_to_string("/proc/thread-self/status").unwrap();
    let is_state =
        |line: &&str| ["SigBlk", "SigIgn", "Umask"].iter().any(|it| line.starts_with(it));
    let lines: Vec<_> = status.lines().filter(is_state).map(String::from).collect();
    (lines, std::env::current_dir().unwrap(), rustix::process::child_subreaper().unwrap())
}

#[test]
fn threads_run_instances_side_by_side() {
    const THREADS: usize = 6;
    let (scratch, all_run) = (&Scratch::new(), &Barrier::new(THREADS));
    let run = |index: usize| {
        let before = own_state();
        let guest =
            format!("echo {index} >/tmp/own; echo; read word; echo $word $$; exit $(cat /tmp/own)");
        let mut child = start(script(scratch, shell(), &guest));
        all_run.wait();
        assert_eq!(child.try_wait().unwrap(), None);
        let instance = child.instance().unwrap();
        assert_eq!((&*instance.name, instance.processes()[0].pid), ("sh", 2));
        writeln!(child.stdin.as_ref().unwrap(), "thread{index}").unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.stdout, format!("thread{index} 2\n").as_bytes());
        assert_eq!((output.status.code(), own_state()), (Some(index as i32), before));
    };
    std::thread::scope(|scope| (0..THREADS).for_each(|index| _ = scope.spawn(move || run(index))));
    let user = fs::read_dir(scratch.path("run")).unwrap().next().unwrap().unwrap();
    assert_eq!(fs::read_dir(user.path()).unwrap().count(), 0);
}

#[test]
fn a_signal_reaches_the_guest_and_differs_from_an_exit_code() {
    let scratch = &Scratch::new();
    for (guest, ending) in [("trap 'exit 143' TERM", (Some(143), None)), (":", (None, Some(15)))] {
        let guest = format!("{guest}; echo; while :; do sleep 0.01; done");
        let mut manifest = shell();
        manifest.sedge.orphans = sedge_runtime::manifest::Orphans::Kill;
        let mut child = start(script(scratch, manifest, &guest));
        child.signal(libc::SIGTERM).unwrap();
        let status = child.wait().unwrap();
        assert_eq!((status.code(), status.signal()), ending);
        assert_eq!(child.try_wait().unwrap(), Some(status));
    }
}

#[test]
fn kill_ends_the_orphans_too() {
    let scratch = &Scratch::new();
    let mut child = start(script(scratch, shell(), "sleep 999 & echo"));
    assert!(child.wait().unwrap().success() && child.instance().is_some());
    child.kill().unwrap();
    assert!(child.instance().is_none());
    assert_eq!(child.stdout.unwrap().read(&mut [0]).unwrap(), 0);
}

#[test]
fn failures_are_typed_and_not_printed() {
    let scratch = &Scratch::new();
    let failure = |command: Command| {
        let stderr = fs::File::create(scratch.path("stderr")).unwrap();
        let error = command.stderr(stderr).status().unwrap_err();
        assert_eq!(scratch.read("stderr"), "");
        error
    };
    let mut manifest = shell();
    manifest.fs.root.kind = MountKind::Chroot { source: scratch.path("missing"), device: false };
    let error = failure(script(scratch, manifest, ":"));
    assert!(matches!(&error, Error::Manifest(found) if found[0].key == "fs.root"), "{error:?}");

    // This one arises in the first process.
    let insecure_without = "seccomp".parse().unwrap();
    let options = Options {
        confinement: Some(Confinement::Required),
        insecure_without,
        ..Options::default()
    };
    let error = failure(script(scratch, shell(), ":").options(options));
    assert!(matches!(error, Error::Gaps(_)), "{error:?}");

    let error = failure(script(scratch, shell(), ":").launcher(scratch.path("missing")));
    assert!(matches!(&error, Error::Host { error, .. } if error.kind() == ErrorKind::NotFound));
    let error = failure(script(scratch, shell(), ":").launcher("/bin/true"));
    assert!(matches!(error, Error::WrongLauncher), "{error:?}");
}

#[test]
fn notices_go_to_the_caller() {
    let scratch = &Scratch::new();
    let mut manifest = shell();
    manifest.sedge.limits.wall_time = Some(std::time::Duration::from_millis(200));
    let mut child = script(scratch, manifest, "sleep 999").stderr(Stdio::piped()).spawn().unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGKILL));
    assert!(matches!(
        child.take_notices().last(),
        Some(Notice::Limit(sedge_runtime::Reason::Time))
    ));
    assert_eq!(std::io::read_to_string(child.stderr.unwrap()).unwrap(), "");
}

#[test]
fn no_guest_holds_the_callers_socket() {
    let scratch = &Scratch::new();
    let options = Options { confinement: Some(Confinement::Off), ..Options::default() };
    let command = script(scratch, shell(), "echo; read _").options(options);
    let mut child = start(command.stderr(Stdio::null()));
    let host_pid = child.instance().unwrap().processes()[0].host_pid;
    let fds = fs::read_dir(format!("/proc/{host_pid}/fd")).unwrap();
    let files: Vec<_> = fds.map(|fd| fd.unwrap().path().read_link().unwrap()).collect();
    child.wait().unwrap();
    let count = |kind| files.iter().filter(|it| it.to_string_lossy().starts_with(kind)).count();
    assert!(count("pipe:") >= 2 && count("socket:") == 0, "{files:?}");
}

#[test]
fn threads_save_and_restore_their_own_instances() {
    let scratch = &Scratch::new();
    let run = |name: &str| {
        let guest = format!("name={name}; echo; read word; echo $name $word");
        let mut original = start(script(scratch, shell(), &guest).stderr(Stdio::null()));
        let (path, options) =
            (scratch.path(name), SaveOptions { stop: true, ..Default::default() });
        assert_eq!(snapshot::save(&original.instance().unwrap(), &path, options).unwrap(), None);
        original.wait().unwrap();
        let command = in_scratch(Command::restore(&path), scratch);
        let mut copy = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        writeln!(copy.stdin.as_ref().unwrap(), "again").unwrap();
        let line = BufReader::new(copy.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        assert_eq!((line, copy.wait().unwrap().code()), (format!("{name} again"), Some(0)));
    };
    std::thread::scope(|scope| {
        ["one", "two"].into_iter().for_each(|it| _ = scope.spawn(move || run(it)))
    });
}
