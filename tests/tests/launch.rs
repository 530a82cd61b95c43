//! What a guest is given at the start, what it can see of the host, and how a run ends.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Command, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use sedge_tests::{ManifestBuilder, sedge_binary};
use tempfile::TempDir;

/// A host directory with `secret` in it, of which the guest gets only `mounted`, as `/data`.
struct Host(TempDir);

impl Host {
    fn new() -> Self {
        let host = Self(tempfile::tempdir().unwrap());
        fs::create_dir(host.path().join("mounted")).unwrap();
        fs::write(host.path().join("secret"), "secret\n").unwrap();
        host
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn manifest(&self, entrypoint: &str) -> ManifestBuilder {
        ManifestBuilder::new(entrypoint)
            .set_str("fs.root.type", "tmpfs")
            .env("PATH", "/usr/bin:/bin")
            .system_dirs()
            .mount("/data", self.path().join("mounted"), false)
    }

    fn command(&self, manifest: &ManifestBuilder) -> Command {
        manifest.write(self.path().join("app.manifest")).unwrap();
        let mut command = Command::new(sedge_binary());
        command
            .current_dir(self.path())
            .env("SEDGE_RUNTIME_DIR", self.path())
            .args(["run", "app.manifest"]);
        command
    }

    fn shell(&self, script: &str) -> Output {
        self.command(&self.manifest("/bin/sh")).args(["-c", script]).output().unwrap()
    }
}

fn text(bytes: &[u8]) -> &str {
    std::str::from_utf8(bytes).unwrap()
}

#[test]
fn the_first_process_is_a_child_of_pid_1_and_sedge_says_nothing() {
    let host = Host::new();
    let ids = "echo $$ $PPID; cut -d' ' -f1,4-6 /proc/$$/stat /proc/1/stat";
    let output = host.shell(ids);
    assert_eq!((text(&output.stdout), text(&output.stderr)), ("2 1\n2 1 2 1\n1 0 1 1\n", ""));
    let mut as_pid_1 = host.command(&host.manifest("/bin/sh").set("sedge.as_pid_1", true));
    assert_eq!(
        text(&as_pid_1.args(["-c", ids]).output().unwrap().stdout),
        "1 0\n1 0 1 1\n1 0 1 1\n"
    );
}

#[test]
fn pid_1_adopts_orphans_and_takes_no_signal() {
    let orphan = "sh -c 'while [ $(cut -d\" \" -f4 /proc/$$/stat) != 1 ]; do :; done; echo $$' &";
    let script = format!(
        "kill -KILL 1 && orphan=$({orphan}) && while [ -e /proc/$orphan ]; do :; done; sh -c 'echo $PPID'; true"
    );
    let output = Host::new().shell(&script);
    assert_eq!((text(&output.stdout), text(&output.stderr)), ("2\n", ""));
}

#[test]
fn a_signal_to_the_first_group_spares_a_daemon() {
    let script = "mkfifo /f; setsid sh -c 'echo >/f; exec sleep 99' & read _ </f
        trap 'echo group' TERM; kill -TERM -$$; kill -KILL $!; wait $!; echo $?";
    assert_eq!(text(&Host::new().shell(script).stdout), "group\n137\n");
}

#[test]
fn the_first_process_cannot_start_a_session() {
    let host = Host::new();
    let mut command = host.command(&host.manifest("/usr/bin/perl"));
    let output = command.args(["-e", "print syscall(112), ' ', $! + 0"]).output().unwrap();
    assert_eq!(text(&output.stdout), format!("-1 {}", libc::EPERM));
}

#[test]
fn no_path_leads_to_a_host_file_outside_the_mounts() {
    let host = Host::new();
    let secret = host.path().join("secret");
    symlink("../secret", host.path().join("mounted/relative")).unwrap();
    symlink(&secret, host.path().join("mounted/absolute")).unwrap();
    symlink("/secret", host.path().join("mounted/own")).unwrap();
    let paths = format!(
        "{0} /proc/self/root{0} /data/absolute /data/relative /data/../secret /proc/self/cwd/../secret /data/own",
        secret.display()
    );
    let read_all = format!("for path in {paths}; do cat $path 2>/dev/null || echo none; done");
    let output = host.shell(&format!("cd /data; {read_all}; echo mine > /secret; {read_all}"));
    let lines: Vec<_> = text(&output.stdout).lines().collect();
    assert_eq!(lines[..10], ["none"; 10]);
    assert_eq!(lines[10..], ["mine"; 4]);
}

#[test]
fn the_exit_status_is_the_guests() {
    let host = Host::new();
    assert_eq!(host.shell("exit 42").status.code(), Some(42));
    assert_eq!(host.shell("kill -TERM $$").status.code(), Some(128 + libc::SIGTERM));
}

#[test]
fn a_run_that_cannot_start_says_why() {
    let host = Host::new();
    let file = |name: &str, text: &str, mode| {
        let path = host.path().join("mounted").join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
    };
    file("plain", "text", 0o644);
    file("garbage", "text", 0o755);
    file("script", "#!/no/shell\n", 0o755);
    for (manifest, status, cause) in [
        (host.manifest("/data/absent"), 127, "\"/data/absent\""),
        (host.manifest("/data/script"), 127, "interpreter \"/no/shell\""),
        (host.manifest("/data/plain"), 126, "not an executable file"),
        (host.manifest("/data/garbage"), 126, "neither an x86-64 ELF program nor"),
        (host.manifest("/bin/sh").start_dir("/nowhere"), 125, "fs.start_dir"),
        (host.manifest("/bin/sh").mount("/x", "absent", true), 125, "app.manifest:"),
    ] {
        let output = host.command(&manifest).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{output:?}");
        assert!(text(&output.stderr).contains(cause), "{output:?}");
        assert_eq!(output.stdout, b"");
    }
}

/// Starts `script`, and returns once it has printed a line.
fn start(
    host: &Host,
    manifest: &ManifestBuilder,
    script: &str,
) -> (std::process::Child, impl Read + use<>) {
    let mut command = host.command(manifest);
    let mut child =
        command.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    stdout.read_line(&mut String::new()).unwrap();
    (child, stdout)
}

#[test]
fn a_signal_to_sedge_reaches_the_guest() {
    let host = Host::new();
    let script = "trap 'exit 7' TERM; echo ready; while :; do sleep 0.01; done";
    let (mut child, _stdout) = start(&host, &host.manifest("/bin/sh"), script);
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(7));
}

#[test]
fn orphans_go_on_unless_the_manifest_says_otherwise() {
    let script = "exec 3<&0; echo ready; (read line <&3; echo late) &";
    for (orphans, expected) in [("keep", "late\n"), ("kill", "")] {
        let host = Host::new();
        let (mut child, stdout) =
            start(&host, &host.manifest("/bin/sh").set_str("sedge.orphans", orphans), script);
        let stdin = child.stdin.take();
        assert!(child.wait().unwrap().success());
        drop(stdin);
        assert_eq!(std::io::read_to_string(stdout).unwrap(), expected);
    }
}

#[test]
fn killing_sedge_ends_every_process() {
    let host = Host::new();
    let script = "trap '' HUP TERM; (sleep 1000 &); echo ready; sleep 1000";
    let (mut child, stdout) = start(&host, &host.manifest("/bin/sh"), script);
    child.kill().unwrap();
    child.wait().unwrap();
    // Each guest process holds the pipe, so its end shows that all are gone.
    assert_eq!(std::io::read_to_string(stdout).unwrap(), "");
}

/// How often the first and the last child trap, as the program `name`. Each prints its number.
fn traps_of_children(name: &str, command: &str) -> (u32, u32) {
    let host = Host::new();
    let manifest = host.manifest("/bin/sh").set_str("loader.log_level", "debug");
    let script = format!("n=0; while [ $((n += 1)) -le 40 ]; do {command}; done");
    let output = host.command(&manifest).args(["-c", &script]).output().unwrap();
    assert!(text(&output.stdout).lines().map(|line| line.parse::<u32>().unwrap()).eq(1..=40));
    let is_child = |line: &&str| line.contains(&format!(":{name}]")) && !line.starts_with("[P2:");
    let traps = text(&output.stderr).lines().filter(is_child);
    let traps =
        traps.filter_map(|line| line.strip_suffix(" trapped")?.rsplit(' ').next()?.parse().ok());
    let [first, .., last] = traps.collect::<Vec<u32>>()[..] else { panic!("{output:?}") };
    (first, last)
}

#[test]
fn later_children_find_the_sites_of_earlier_ones_patched() {
    for (name, command) in [("echo", "/bin/echo $n"), ("sh", "(echo $n)")] {
        let (first, last) = traps_of_children(name, command);
        assert!(last * 2 < first, "{name}: {first} traps, and then {last}");
    }
}

#[test]
fn a_path_that_has_ended_in_a_link_is_looked_up_afresh() {
    let script = "cd /data; mkdir d; touch f; ln -s d l
        for change in : 'ln -sfn f l' 'rm l' 'mkdir l' 'rmdir l' 'ln -s l l' 'ln -sfn /data/d l'; do
            $change; [ -d l ] && printf d; [ -f l ] && printf f; printf ,
        done";
    assert_eq!(text(&Host::new().shell(script).stdout), "d,f,,d,,,d,");
}

#[test]
fn a_socket_that_is_given_is_listed_whoever_owns_it() {
    let host = Host::new();
    let [given, other] = [(); 2].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let ports = [&given, &other].map(|it| format!(":{:04X} ", it.local_addr().unwrap().port()));
    // Only root can give it away.
    let _ = std::os::unix::fs::fchown(&given, Some(12345), None);
    let mut command = host.command(&host.manifest("/bin/cat"));
    let output = command.arg("/proc/net/tcp").stdin(std::os::fd::OwnedFd::from(given)).output();
    let table = output.unwrap().stdout;
    assert_eq!(ports.map(|port| text(&table).contains(&port)), [true, false]);
}
