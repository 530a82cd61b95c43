//! What `/proc`, `/sys` and `/dev` keep from a guest. Linux has nothing to compare this with.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use rustix::pty::{self, OpenptFlags};
use sedge_tests::{ManifestBuilder, sedge_binary};

/// The output of a shell script in a new instance, which has `data` at `/on/the/way/data`.
fn run(data: &Path, script: &str) -> String {
    let directory = tempfile::tempdir().unwrap();
    let (root, manifest) = (directory.path().join("root"), directory.path().join("sh.manifest"));
    std::fs::create_dir(&root).unwrap();
    let builder =
        ManifestBuilder::new("/bin/sh").root(root).system_dirs().env("PATH", "/usr/bin:/bin");
    builder.mount("/on/the/way/data", data, false).write(&manifest).unwrap();
    let output = Command::new(sedge_binary())
        .arg("run")
        .arg(manifest)
        .args(["-c", script])
        .output()
        .unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn run_alone(script: &str) -> String {
    run(tempfile::tempdir().unwrap().path(), script)
}

#[test]
fn only_the_instances_processes_are_listed() {
    assert_eq!(run_alone("echo /proc/[0-9]*"), "/proc/1 /proc/2\n");
}

#[test]
fn no_host_path_shows() {
    let data = tempfile::tempdir().unwrap();
    std::fs::copy("/bin/sh", data.path().join("sh")).unwrap();
    let inner = "cd /proc/$$; cat maps smaps mounts mountinfo cgroup cmdline; ls -l . fd/";
    let text = run(data.path(), &format!("cd /on/the/way/data; ./sh -c '{inner}' 5>file"));
    assert!(
        text.contains("exe -> /on/the/way/data/sh") && text.contains("5 -> /on/the/way/data/file"),
        "{text}"
    );
    for host in [data.path(), sedge_binary()] {
        assert!(!text.contains(host.to_str().unwrap()), "{} is in {text}", host.display());
    }
}

#[test]
fn instances_can_be_told_apart() {
    let script =
        "cat /proc/sys/kernel/random/boot_id; readlink /proc/self/ns/net /proc/self/ns/pid";
    let (one, other) = (run_alone(script), run_alone(script));
    assert_eq!(one.lines().zip(other.lines()).filter(|(one, other)| one != other).count(), 3);
}

#[test]
fn the_terminals_of_other_programs_are_missing() {
    let master =
        pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    let name = pty::ptsname(&master, []).unwrap().into_string().unwrap();
    assert_eq!(run_alone(&format!("test -e {name} || echo missing")), "missing\n");
}

#[test]
fn the_sockets_of_other_programs_are_missing() {
    let _listener = TcpListener::bind("127.0.0.1:0").unwrap();
    assert_eq!(run_alone("wc -l </proc/net/tcp"), "1\n");
    if ["/usr/bin/ss", "/bin/ss"].iter().any(|ss| Path::new(ss).exists()) {
        assert_eq!(run_alone("ss -Hatux"), "");
    }
}

#[test]
fn a_directory_on_the_way_to_a_mount_is_empty_and_read_only() {
    let text =
        run_alone("cd /on/the; ls -a; pwd -P; (mkdir new; touch new) 2>&1 | grep -c Read-only");
    assert_eq!(text, ".\n..\nway\n/on/the\n2\n");
}
