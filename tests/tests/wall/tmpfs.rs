//! Where a `tmpfs` mount lies on the host.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use sedge_tests::workload::unprivileged;
use sedge_tests::{can_make_containers, in_container, not_judged, sedge_binary};

use crate::host::can_judge;
use crate::scene::{Scene, succeed, wait_until};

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
    let mut front = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut stdout = BufReader::new(front.stdout.take().unwrap());
    stdout.read_line(&mut String::new()).unwrap();

    scene.leftovers().iter().for_each(|it| std::fs::remove_dir_all(it.parent().unwrap()).unwrap());
    wait_until(|| succeed(&mut sedge(&["ps"])).lines().count() == 2);
    front.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert_eq!(std::io::read_to_string(stdout).unwrap(), "kept\ntmpfs\n");
    assert!(front.wait().unwrap().success() && scene.leftovers().is_empty());
}
