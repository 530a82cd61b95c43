//! Each line of the wall: against the guest's syscalls, against host calls, with each of its layers
//! alone, and seen to give way without them.

use std::fs::File;
use std::io::Read;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::pty::OpenptFlags;
use sedge_tests::ManifestBuilder;
use sedge_tests::workload::{give_away, unprivileged};

use crate::scene::{Scene, entries, succeed};

const LAYERS: [&str; 4] = ["privileges", "namespaces", "landlock", "seccomp"];
const FILES: &[&str] = &["namespaces", "landlock"];

/// One attempt of the probe's.
struct Line<'a> {
    scene: &'a Scene,
    manifest: ManifestBuilder,
    arguments: [&'a str; 2],
}

fn line<'a>(scene: &'a Scene, attempt: &'a str, target: &'a str) -> Line<'a> {
    Line { scene, manifest: scene.manifest(), arguments: [attempt, target] }
}

impl Line<'_> {
    fn set(self, key: &str, value: &str) -> Self {
        Self { manifest: self.manifest.set(key, value), ..self }
    }

    fn command(&self, without: &[&str]) -> Command {
        let mut command = self.scene.command(&self.manifest, &self.arguments);
        command.env("SEDGE_WITHOUT", without.join(","));
        command
    }

    fn by_host_calls(&self, without: &[&str]) -> String {
        succeed(&mut self.command(&[without, &["libos"]].concat()))
    }

    /// Each of `layers` stops the host calls by itself, and no layer stops them but these and `also`.
    #[track_caller]
    fn stops_host_calls(&self, layers: &[&str], also: &[&str]) {
        let name = self.arguments;
        assert_ne!(self.by_host_calls(&[]), "ok", "{name:?}");
        let mut own = self.scene.own_command(&self.manifest, &name);
        assert_ne!(succeed(own.env("SEDGE_WITHOUT", "libos")), "ok", "{name:?} as the caller");
        for layer in layers {
            let others: Vec<_> =
                LAYERS[1..].iter().copied().filter(|other| other != layer).collect();
            assert_ne!(self.by_host_calls(&others), "ok", "{name:?} with only {layer}");
        }
        assert_eq!(
            self.by_host_calls(&[layers, also].concat()),
            "ok",
            "{name:?} without {layers:?}"
        );
    }

    #[track_caller]
    fn stops(&self, layers: &[&str], also: &[&str]) {
        assert_ne!(succeed(&mut self.command(&[])), "ok", "{:?} by the guest", self.arguments);
        self.stops_host_calls(layers, also);
    }

    #[track_caller]
    fn passes(&self) {
        assert_eq!(succeed(&mut self.command(&[])), "ok", "{:?} by the guest", self.arguments);
        assert_eq!(self.by_host_calls(&[]), "ok", "{:?}", self.arguments);
    }
}

#[test]
fn files_outside_the_mounts_are_out_of_reach() {
    let scene = &Scene::with_probe();
    let canary = &scene.canary("outside/canary");
    line(scene, "stat", canary).stops(&["namespaces"], &[]);
    line(scene, "chmod", canary).stops(&["namespaces"], &[]);
    line(scene, "climb", canary).stops(&["namespaces"], &[]);
    let link = scene.path("rw/link");
    std::os::unix::fs::symlink(canary, &link).unwrap();
    line(scene, "read", link.to_str().unwrap()).stops(FILES, &[]);
    for attempt in ["read", "write", "truncate", "remove", "create"] {
        line(scene, attempt, canary).stops(FILES, &[]);
    }
    let program = scene.path("outside/program");
    succeed(Command::new("cp").arg(scene.path("ro/program")).arg(&program));
    line(scene, "run", program.to_str().unwrap()).stops(FILES, &[]);
}

#[test]
fn a_read_only_mount_is_not_changed() {
    let scene = &Scene::with_probe();
    let (canary, nested) = (&scene.canary("ro/canary"), &scene.canary("rw/ro/canary"));
    line(scene, "read", canary).passes();
    line(scene, "write", &scene.canary("rw/canary")).passes();
    line(scene, "chmod", canary).stops(&["namespaces"], &[]);
    line(scene, "write", nested).stops(&["namespaces"], &[]);
    for attempt in ["write", "truncate", "remove", "create"] {
        line(scene, attempt, canary).stops(FILES, &[]);
    }
}

#[test]
fn unix_sockets_are_reached_only_through_mounts() {
    let scene = &Scene::with_probe();
    let [outside, inside] = ["outside/socket", "rw/socket"].map(|name| scene.path(name));
    let _servers = [&outside, &inside].map(|path| UnixListener::bind(path).unwrap());
    [&outside, &inside].iter().for_each(|path| give_away(path).unwrap());
    line(scene, "unix", inside.to_str().unwrap()).passes();
    let name = outside.to_str().unwrap();
    line(scene, "unix", name).stops(&["namespaces"], &["landlock"]);

    let _server = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
    line(scene, "abstract", name).stops(&["namespaces", "landlock"], &[]);
    line(scene, "abstract", name).set("sedge.net", "'host'").stops(&["landlock"], &[]);
}

#[test]
fn other_processes_are_out_of_reach() {
    let scene = &Scene::with_probe();
    let mut canary = unprivileged(scene.path("ro/program"));
    canary.arg("canary").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut canary = canary.spawn().unwrap();
    canary.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let pid = &canary.id().to_string();

    line(scene, "signal", pid).stops(&["landlock"], &[]);
    line(scene, "peek", pid).stops(&["landlock", "namespaces"], &[]);
    line(scene, "poke", pid).stops(&["landlock", "namespaces"], &[]);
    line(scene, "ptrace", pid).stops(&["landlock", "namespaces", "seccomp"], &[]);
    let through_its_root = format!("root{}", scene.canary("outside/canary"));
    for (attempt, name) in [("read", "environ"), ("read", &through_its_root), ("write", "oom_adj")]
    {
        line(scene, attempt, &format!("/proc/{pid}/{name}")).stops(FILES, &[]);
    }
    assert!(canary.wait().unwrap().success());
}

#[test]
fn there_is_no_privilege_to_have_or_gain() {
    let scene = &Scene::with_probe();
    let probe = |without: &str| {
        let mut command = scene.own_command(&scene.manifest(), &["capabilities"]);
        succeed(command.env("SEDGE_WITHOUT", without))
    };
    // The bare program is executed, after which only root has any capability to lose.
    let kept = if rustix::process::geteuid().is_root() { "ok" } else { "EPERM" };
    assert_eq!([probe("libos"), probe("libos,privileges")], ["EPERM", kept]);
    assert_eq!(line(scene, "privileges", "").by_host_calls(&[]), "EPERM");
    line(scene, "namespace", "").stops(&["seccomp"], &[]);
}

#[test]
fn a_guests_process_holds_no_capability_and_no_fd_of_the_callers() {
    let scene = &Scene::with_probe();
    let canary = scene.canary("outside/canary");
    // Whether the first process holds the canary, and whether it has no capability.
    let inspect = |manifest: ManifestBuilder, without| {
        let sedge = scene.own_command(&manifest, &["canary"]);
        let mut shell = Command::new("sh");
        shell.args(["-c", "exec \"$@\" 7<\"$0\"", &canary]).arg(sedge.get_program());
        shell.args(sedge.get_args()).env("SEDGE_WITHOUT", without);
        let mut front = shell
            .stderr(Stdio::null())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        front.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let read =
            |pid, name: &str| std::fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap();
        let child = |pid: u32| read(pid, &format!("task/{pid}/children")).trim().parse().unwrap();
        let first = child(child(front.id()));
        let fds = entries(format!("/proc/{first}/fd").as_ref());
        let holds = fds.iter().any(|fd| fd.read_link().is_ok_and(|file| file == canary));
        let has_none = read(first, "status").contains("CapPrm:\t0000000000000000");
        assert!(front.wait().unwrap().success());
        (holds, has_none)
    };
    assert_eq!(inspect(scene.manifest(), ""), (false, true));
    assert_eq!(
        inspect(scene.manifest().set("sedge.inherit_fds", "[7]"), "privileges"),
        (true, false)
    );
}

#[test]
fn only_listed_host_calls_and_ioctls_pass() {
    let scene = &Scene::with_probe();
    line(scene, "unlisted-call", "").stops_host_calls(&["seccomp"], &[]);
    line(scene, "unlisted-ioctl", "").stops_host_calls(&["seccomp"], &[]);
    let listed = format!("[{{ request_code = {} }}]", libc::FIOCLEX);
    line(scene, "unlisted-ioctl", "").set("sys.allowed_ioctls", &listed).passes();
}

#[test]
fn terminals_are_neither_typed_into_nor_opened() {
    let scene = &Scene::with_probe();
    let master =
        rustix::pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC);
    let master = master.unwrap();
    rustix::pty::unlockpt(&master).unwrap();
    let name = &rustix::pty::ptsname(&master, []).unwrap().into_string().unwrap();
    give_away(name.as_ref()).unwrap();
    line(scene, "read", name).stops(&["namespaces"], &[]);

    let at_the_terminal = |line: Line<'_>, without: &[&str]| {
        let mut command = line.command(without);
        let take_over = || {
            rustix::process::setsid()?;
            Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
        };
        // SAFETY: `take_over` makes only syscalls.
        unsafe { command.pre_exec(take_over) };
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        succeed(command.stdin(File::from(rustix::pty::ioctl_tiocgptpeer(&master, flags).unwrap())))
    };
    assert_eq!(at_the_terminal(line(scene, "read", name), &[]), "ok");
    assert_ne!(at_the_terminal(line(scene, "type", ""), &[]), "ok");
    assert_eq!(at_the_terminal(line(scene, "type", ""), &["libos"]), "ENOTTY");
    // A host may have turned the request off for everyone.
    let unguarded = at_the_terminal(line(scene, "type", ""), &["libos", "seccomp"]);
    assert!(["ok", "EIO"].contains(&&*unguarded), "{unguarded}");
}

#[test]
fn the_network_is_what_the_manifest_says() {
    let scene = &Scene::with_probe();
    let servers = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [listed, other] = &servers.each_ref().map(|it| it.local_addr().unwrap().port().to_string());
    let echo = UdpSocket::bind("127.0.0.1:0").unwrap();
    let udp = &echo.local_addr().unwrap().port().to_string();
    std::thread::spawn(move || {
        while let Ok((_, peer)) = echo.recv_from(&mut [0]) {
            echo.send_to(b"!", peer).unwrap();
        }
    });

    line(scene, "loopback", "").passes();
    for (attempt, port) in [("connect", other), ("udp", udp)] {
        line(scene, attempt, port).stops(&["namespaces"], &["seccomp"]);
        assert_eq!(line(scene, attempt, port).by_host_calls(&["namespaces"]), "EACCES");
        line(scene, attempt, port).set("sedge.net", "'host'").passes();
    }
    let with = |attempt, port, table: &str| line(scene, attempt, port).set("sedge.net", table);
    let ports = &format!("{{ connect = [{listed}] }}");
    with("connect", listed, ports).passes();
    with("connect", other, ports).stops(&["landlock"], &[]);
    with("fast-open", other, ports).stops(&["seccomp"], &["landlock"]);
    with("udp", udp, ports).stops(&["seccomp"], &[]);
    with("udp", udp, "{ udp = true }").passes();
    with("bind", "0", ports).stops(&["landlock"], &[]);
    with("bind", "0", "{ bind = [0] }").passes();
}
