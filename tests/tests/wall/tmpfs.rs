//! Where a `tmpfs` mount lies on the host.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use sedge_tests::workload::unprivileged;
use sedge_tests::{can_make_containers, in_container, not_judged, sedge_binary};

use crate::host::can_judge;
use crate::scene::{Scene, expect_status, succeed, wait_until};

#[test]
fn it_is_in_memory_and_runs_programs_although_dev_shm_is_noexec() {
    if !can_make_containers() {
        return not_judged("this host makes no container");
    }
    // Sedge reports the type that a guest expects, so this asks the host.
    let guest = "cp /bin/echo /tmp && /tmp/echo ran && read _";
    let script = format!(
        "mkfifo /dev/shm/hold; \"$0\" exec -- sh -c '{guest}' <>/dev/shm/hold |
        (read word; echo $word; find /dev/shm -name echo | wc -l; echo >/dev/shm/hold)"
    );
    let mut shell = Command::new("sh");
    shell.args(["-c", &script]).arg(sedge_binary()).env_remove("XDG_RUNTIME_DIR");
    let told = succeed(in_container(shell.env_remove("SEDGE_RUNTIME_DIR")));
    // Where the host's /tmp is in memory too, that serves.
    let is_tmp_in_memory = rustix::fs::statfs("/tmp").unwrap().f_type == libc::TMPFS_MAGIC;
    assert_eq!(told, if is_tmp_in_memory { "ran\n0" } else { "ran\n1" });
}

#[test]
fn it_outlives_a_clean_up_of_the_runtime_directory() {
    if !can_judge("namespaces", "a private tmpfs") {
        return;
    }
    let scene = Scene::with_probe();
    let sedge = |words: &[&str]| {
        let mut command = unprivileged(scene.path("sedge"));
        command.env("SEDGE_RUNTIME_DIR", scene.path("run")).args(words).current_dir("/");
        command
    };
    let script = "echo kept >/tmp/a; queue=$(ipcmk -Q); echo ready; read _
        cat /tmp/a; ls / >/dev/shm/b && ipcrm -q ${queue##* } && stat -fc %T /tmp";
    let mut command = sedge(&["exec", "--", "/bin/sh", "-c", script]);
    command.stderr(Stdio::piped());
    let mut front = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut stdout = BufReader::new(front.stdout.take().unwrap());
    stdout.read_line(&mut String::new()).unwrap();

    scene.leftovers().iter().for_each(|it| std::fs::remove_dir_all(it.parent().unwrap()).unwrap());
    wait_until(|| succeed(&mut sedge(&["ps"])).lines().count() == 2);
    front.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert_eq!(std::io::read_to_string(stdout).unwrap(), "kept\ntmpfs\n");
    assert_eq!(expect_status(front.wait_with_output(), 0).1, "");
    assert!(scene.leftovers().is_empty());
}

/// Runs `script` on a host with a fresh `/dev/shm` of 64 MiB, and a `/tmp` with these options.
/// `start GUEST` starts a shell there without namespaces, and returns once it has made `/tmp/a`.
/// `finish` lets that shell run `GUEST`, and waits for it. `logout` does what systemd does.
fn on_host_with(tmp_options: &str, script: &str) -> Option<(String, String)> {
    if !can_make_containers() {
        not_judged("this host makes no mount namespace");
        return None;
    }
    let prelude = format!(
        r#"set -e; sedge=$0; cd /
        mount -t tmpfs -o size=64m none /dev/shm; mount -t tmpfs -o {tmp_options} none /tmp
        mkfifo /tmp/in /tmp/out
        start() {{
            $sedge --insecure-without=namespaces exec -- \
                sh -c "echo kept >/tmp/a; echo; read _; $1" </tmp/in >/tmp/out &
            exec 3>/tmp/in 4</tmp/out; read _ <&4
        }}
        finish() {{ echo >&3; cat <&4; wait; }}
        logout() {{
            rm -r /dev/shm/*
            for _ in $(seq 1200); do $sedge ps | grep -q ' sh$' && return; sleep 0.05; done; false
        }}"#
    );
    let scene = Scene::with_probe();
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", &format!("{prelude}\n{script}")]);
    command.arg(scene.path("sedge")).env_remove("SEDGE_RUNTIME_DIR").env_remove("XDG_RUNTIME_DIR");
    can_judge("landlock-3", "a tmpfs without namespaces")
        .then(|| expect_status(command.output(), 0))
}

#[test]
fn without_namespaces_it_outlives_a_logout_if_tmp_is_in_memory() {
    let script = "mkdir -m 700 /tmp/sedge-0; mkdir -p /tmp/sedge-0/leftover/tmpfs0
        start 'cat /tmp/a; ipcmk -Q >/dev/shm/b && echo works'
        ls /dev/shm/sedge-0/*; logout; finish; find /tmp/sedge-0 /dev/shm/sedge-0 -mindepth 1";
    if let Some(told) = on_host_with("size=64m", script) {
        assert_eq!(told, ("command\nregistry\nkept\nworks".into(), String::new()));
    }
}

#[test]
fn where_tmp_is_a_worse_place_a_logout_is_reported_once() {
    let script = "start 'cat /tmp/a 2>/dev/null || echo lost'; logout; logout; finish; ls /tmp";
    for options in ["size=1m", "size=64m,noexec"] {
        let Some((stdout, stderr)) = on_host_with(options, script) else { return };
        assert_eq!((&*stdout, stderr.lines().count()), ("lost\nin\nout", 1), "{stderr}");
        assert!(stderr.starts_with("sedge: warning: \"/dev/shm/sedge-0/"), "{stderr}");
        assert!(stderr.contains("was removed") && stderr.contains("enable-linger"), "{stderr}");
    }
}
