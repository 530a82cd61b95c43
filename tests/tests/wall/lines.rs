//! Each line of the wall: against the guest's syscalls, against host calls, with each of its layers
//! alone, and seen to give way without them.

use std::fs::{self, File};
use std::io::Read;
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::pty::OpenptFlags;
use sedge_tests::ManifestBuilder;
use sedge_tests::workload::give_away;

use crate::host::{self, can_judge, is_up};
use crate::line::{Line, line};
use crate::scene::{Scene, entries, first_process, succeed};

const FILES: &[&str] = &["namespaces", "landlock"];
const METADATA: [&str; 4] = ["chmod", "chown", "touch", "set-flags"];

fn guards_of(attempt: &str) -> &'static [&'static str] {
    if attempt == "truncate" { &["namespaces", "landlock-3"] } else { FILES }
}

#[test]
fn files_outside_the_mounts_are_out_of_reach() {
    let scene = &Scene::with_probe();
    let canary = &scene.canary("outside/canary");
    line(scene, "stat", canary).stops(&["namespaces"], &[]);
    line(scene, "climb", canary).stops(&["namespaces"], &[]);
    for attempt in &METADATA[..3] {
        line(scene, attempt, canary).stops(&["namespaces", "seccomp"], &[]);
    }
    let link = scene.path("rw/link");
    std::os::unix::fs::symlink(canary, &link).unwrap();
    line(scene, "read", link.to_str().unwrap()).stops(FILES, &[]);
    for attempt in ["read", "write", "truncate", "remove", "create"] {
        line(scene, attempt, canary).stops(guards_of(attempt), &[]);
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
    for attempt in ["write", "truncate", "create"].iter().chain(&METADATA[..3]) {
        line(scene, attempt, &scene.canary("rw/canary")).passes_for_the_guest();
    }
    // Not every file system has flags.
    let has_flags =
        line(scene, "set-flags", canary).by_host_calls(&["namespaces", "seccomp"]) == "ok";
    for canary in [canary, nested] {
        for attempt in &METADATA[..3 + usize::from(has_flags)] {
            line(scene, attempt, canary).stops(&["namespaces", "seccomp"], &[]);
        }
        for attempt in ["write", "truncate", "remove", "create"] {
            line(scene, attempt, canary).stops(guards_of(attempt), &[]);
        }
    }
}

#[test]
fn what_a_guest_holds_from_outside_keeps_its_mode_and_content() {
    let scene = &Scene::with_probe();
    let (input, binary) = (scene.canary("outside/input"), scene.path("sedge"));
    give_away(&binary).unwrap();
    let modes =
        || [input.as_ref(), &*binary].map(|path| path.metadata().unwrap().permissions().mode());
    let before = modes();
    for without in host::walled().filter(|it| is_up("namespaces", it) || is_up("landlock-3", it)) {
        for by in ["", "libos"] {
            let mut file = File::open(&input).unwrap();
            file.read_exact(&mut [0]).unwrap();
            let mut command = line(scene, "spoil-held", "").command(&[without, &[by]].concat());
            assert_eq!(succeed(command.stdin(file.try_clone().unwrap())), "ok");
            assert_eq!(modes(), before, "{by} without {without:?}");
            // The probe has read one more byte.
            assert_eq!(std::io::read_to_string(file).unwrap(), "nary", "{by} without {without:?}");
        }
    }
}

/// The tree stops neither, so here Landlock must look at every open.
#[test]
fn an_inherited_fd_leads_to_nothing_more_to_read() {
    let scene = &Scene::with_probe();
    let log = File::options().append(true).open(scene.canary("outside/log")).unwrap();
    let directory = File::open(scene.path("outside")).unwrap();
    for (given, path) in [(log, "/proc/self/fd/0"), (directory, "/proc/self/fd/0/log")] {
        let read = |without: &[&str]| {
            succeed(line(scene, "read", path).command(without).stdin(given.try_clone().unwrap()))
        };
        assert_eq!(read(&["libos", "landlock"]), "ok");
        if host::can_judge("landlock", format_args!("{path}")) {
            assert_ne!(read(&["libos"]), "ok", "{path}");
        }
    }
}

#[test]
fn unix_sockets_are_reached_only_through_mounts() {
    let scene = &Scene::with_probe();
    let [outside, inside, log] =
        ["outside/socket", "rw/socket", "outside/log"].map(|it| scene.path(it));
    let _servers = [&outside, &inside].map(|path| UnixListener::bind(path).unwrap());
    let _log = UnixDatagram::bind(&log).unwrap();
    [&outside, &inside, &log].iter().for_each(|path| give_away(path).unwrap());
    line(scene, "unix", inside.to_str().unwrap()).passes_for_the_guest();
    let name = outside.to_str().unwrap();
    line(scene, "unix", name).stops(&["namespaces", "seccomp"], &["landlock"]);
    line(scene, "datagram", log.to_str().unwrap()).stops(&["namespaces", "seccomp"], &["landlock"]);

    let _server = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
    line(scene, "abstract", name).stops(&["namespaces", "landlock-6", "seccomp"], &[]);
    line(scene, "abstract", name).set("sedge.net", "'host'").stops(&["landlock-6", "seccomp"], &[]);
    line(scene, "own-abstract", "").set("sedge.net", "'host'").passes_for_the_guest();
}

#[test]
fn other_processes_are_out_of_reach() {
    let scene = &Scene::with_probe();
    let mut canary = scene.canary_process();
    let pid = &canary.id().to_string();

    line(scene, "read", &format!("/proc/{pid}/cmdline")).stops(&["pids"], &[]);
    line(scene, "signal", pid).stops(&["pids", "landlock-6", "seccomp"], &[]);
    for attempt in ["renice", "limit", "pin-to-cpu", "io-priority", "policy"] {
        line(scene, attempt, pid).stops(&["pids", "seccomp"], &[]);
        line(scene, attempt, "child").passes_for_the_guest();
    }
    // These name the process group that Sedge was started in, which a pid namespace does not hide.
    for attempt in ["signal", "renice-group"] {
        line(scene, attempt, "0").in_group(canary.id() as i32).stops_host_calls(&["seccomp"], &[]);
    }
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
fn a_guests_process_has_nothing_of_the_callers_environment() {
    let scene = &Scene::with_probe();
    let mut command = scene.own_command(&[], &scene.manifest(), &["canary"]);
    let mut front = command.env("TOKEN", "hunter2").stdin(Stdio::piped()).spawn().unwrap();
    front.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let environment = fs::read(format!("/proc/{}/environ", first_process(&front))).unwrap();
    assert!(front.wait().unwrap().success());
    assert_eq!(String::from_utf8_lossy(&environment), "");
    for without in host::walled() {
        assert_eq!(line(scene, "read-parent", "environ").by_host_calls(without), "EACCES");
    }
}

#[test]
fn there_is_no_privilege_to_have_or_gain() {
    let scene = &Scene::with_probe();
    let probe = |without: &str| {
        succeed(&mut scene.own_command(&[without], &scene.manifest(), &["capabilities"]))
    };
    // The bare program is executed, after which only root has any capability to lose.
    let kept = if rustix::process::geteuid().is_root() { "ok" } else { "EPERM" };
    assert_eq!([probe("libos"), probe("libos,privileges")], ["EPERM", kept]);
    assert_eq!(line(scene, "privileges", "").by_host_calls(&[]), "EPERM");
    if can_judge("namespaces", "making a namespace") {
        line(scene, "namespace", "").stops(&["seccomp"], &["namespaces"]);
    }
}

#[test]
fn a_guests_process_holds_no_capability_and_no_fd_of_the_callers() {
    let scene = &Scene::with_probe();
    let canary = scene.canary("outside/canary");
    // Whether the first process holds the canary, and whether it has no capability.
    let inspect = |manifest: ManifestBuilder, without| {
        let sedge = scene.own_command(&[without], &manifest, &["canary"]);
        let mut shell = Command::new("sh");
        shell.args(["-c", "exec \"$@\" 7<\"$0\"", &canary]).arg(sedge.get_program());
        shell.args(sedge.get_args());
        let mut front = shell
            .stderr(Stdio::null())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        front.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let read =
            |pid, name: &str| std::fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap();
        let first = first_process(&front);
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        let fds = entries(format!("/proc/{first}/fd").as_ref());
        let holds = fds.iter().any(|fd| identity(fd) == identity(canary.as_ref()));
        let has_none = read(first, "status").contains("CapPrm:\t0000000000000000");
        assert!(front.wait().unwrap().success());
        (holds, has_none)
    };
    assert_eq!(inspect(scene.manifest(), ""), (false, true));
    // Sedge executes itself again, after which only root has any capability to lose.
    let is_root = rustix::process::geteuid().is_root();
    let inheriting = scene.manifest().set("sedge.inherit_fds", "[7]");
    assert_eq!(inspect(inheriting, "privileges"), (true, !is_root));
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
    line(scene, "read", name).stops(FILES, &[]);
    line(scene, "own-terminal", "").passes_for_the_guest();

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

    line(scene, "loopback", "").passes_for_the_guest();
    for (attempt, port) in [("connect", other), ("udp", udp)] {
        line(scene, attempt, port).stops(&["namespaces", "seccomp"], &["landlock"]);
        assert_eq!(line(scene, attempt, port).by_host_calls(&["namespaces"]), "EACCES");
        line(scene, attempt, port).set("sedge.net", "'host'").passes_for_the_guest();
    }
    let with = |attempt, port, table: &str| line(scene, attempt, port).set("sedge.net", table);
    let ports = &format!("{{ connect = [{listed}] }}");
    with("connect", listed, ports).passes();
    with("connect", other, ports).stops(&["landlock-4"], &[]);
    with("fast-open", other, ports).stops(&["seccomp"], &["landlock"]);
    with("udp", udp, ports).stops(&["seccomp"], &[]);
    with("udp", udp, "{ udp = true }").passes();
    with("bind", "0", ports).stops(&["landlock-4"], &[]);
    with("bind", "0", "{ bind = [0] }").passes();
}

#[test]
fn an_exit_leads_to_its_own_address_alone() {
    let scene = &Scene::with_probe();
    let servers = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [listed, other] = &servers.each_ref().map(|it| it.local_addr().unwrap().port().to_string());
    let exits = &format!("['localhost:{listed}']");
    let with = |attempt, target| line(scene, attempt, target).set("sedge.allow", exits);
    let [stray, same] = &[other, listed].map(|port| format!("{listed}:{port}"));
    with("connect", listed).passes_for_the_guest();
    for without in host::walled() {
        assert_ne!(succeed(&mut with("connect", other).command(without)), "ok", "{without:?}");
        assert_eq!(with("exit-ask", same).by_host_calls(without), "ok", "{without:?}");
        for (attempt, port) in [("connect", listed), ("connect", other), ("fast-open", other)] {
            assert_ne!(with(attempt, port).by_host_calls(without), "ok", "{attempt} {without:?}");
        }
    }
    assert_eq!(with("exit-ask", stray).by_host_calls(&[]), "ENETUNREACH");
    for attempt in ["exit-connect", "exit-fast-open", "exit-defer", "exit-route", "exit-listen"] {
        for without in host::walled() {
            assert_ne!(with(attempt, stray).by_host_calls(without), "ok", "{attempt} {without:?}");
        }
        if can_judge("namespaces", attempt) {
            assert_eq!(
                with(attempt, stray).by_host_calls(&["landlock", "seccomp"]),
                "ok",
                "{attempt}"
            );
        }
    }
}

#[test]
fn a_guest_cannot_reach_a_control_socket() {
    let scene = &Scene::with_probe();
    let mut command = scene.command(&scene.manifest(), &["canary"]);
    let mut front = command.stdin(Stdio::piped()).spawn().unwrap();
    front.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let directory = scene.leftovers().remove(0);
    let (user, id) = (directory.metadata().unwrap().uid(), directory.file_name().unwrap());
    let name = &format!("sedge control {user} {}", id.display());
    for net in ["'none'", "'host'"] {
        line(scene, "control", name)
            .set("sedge.net", net)
            .stops_host_calls(&["landlock-6", "seccomp"], &["namespaces"]);
    }
    assert!(front.wait().unwrap().success());
}
