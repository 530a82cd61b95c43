//! Every kind of state is saved, or refused by name.

use std::os::unix::fs::MetadataExt;

use anyhow::Result;

use crate::scene::{Scene, assert_has};

#[test]
fn common_state_survives_in_the_original_and_in_copies() -> Result<()> {
    let scene = Scene::new()?;
    scene.compile("state", include_str!("state.c"))?;
    assert_eq!(scene.shell("$sedge run --snapshot-to saved state.manifest 2>&1")?, "saved\n");
    assert_eq!(scene.stage.dir().join("saved").metadata()?.mode() & 0o777, 0o600);
    assert_eq!(scene.shell("$sedge restore saved 2>&1")?, "restored\n");
    assert_eq!(scene.shell("$sedge restore --verify -e A=b saved x y")?, "restored\nx\0y\0A=b\0");
    let shown = scene.shell("$sedge snapshot --inspect saved")?;
    for part in [
        "read-only  \"/usr\"",
        "\"/usr/bin:/bin\"",
        "process 2 (parent 1): state, threads: 2",
        "a zombie",
        "7 bytes unread",
        "listening socket, port",
    ] {
        assert_has(&shown, part);
    }
    Ok(())
}

#[test]
fn each_kind_survives_with_and_without_namespaces() -> Result<()> {
    let scene = Scene::new()?;
    let source = include_str!("kinds.c");
    scene.compile("kinds", source)?;
    let kinds =
        source.lines().filter_map(|line| line.strip_prefix("    KIND(")?.strip_suffix(");"));
    for (kind, without) in kinds.flat_map(|kind| [(kind, ""), (kind, "namespaces")]) {
        let said = scene.shell(&format!(
            "sedge=\"$sedge --insecure-without={without}\"; rm -f data/*
            $sedge run --snapshot-to saved kinds.manifest {kind}
            $sedge restore saved; $sedge restore saved"
        ))?;
        assert_eq!(said, "saved\nrestored\nrestored\n", "{kind}");
        let len = scene.stage.dir().join("saved").metadata()?.len();
        assert!(len < 2 << 20, "the snapshot of {kind} has {len} bytes");
    }
    Ok(())
}

#[test]
fn what_cannot_be_saved_is_named_and_the_app_goes_on() -> Result<()> {
    let scene = Scene::new()?;
    scene.compile("refused", include_str!("refused.c"))?;
    for (kind, name) in [
        ("terminal", "process 2: fd 4: a terminal whose master is closed"),
        ("events", "an inotify instance with unread events"),
        ("netlink", "a netlink socket"),
        ("cpu-timer", "a POSIX timer on a CPU clock"),
        ("lease", "a file with a lease"),
        ("notify", "F_NOTIFY"),
        ("directory", "has been removed"),
        ("mode", "/data/file\": it could not be opened again"),
        ("filter", "a BPF filter"),
        ("multicast", "multicast memberships"),
        ("passing", "fds on their way"),
        ("credentials", "credentials on their way"),
        ("waiting", "has connections or datagrams waiting"),
        ("stopped", "process 3 is stopped"),
    ] {
        let said =
            scene.shell(&format!("$sedge run --snapshot-to saved refused.manifest {kind} 2>&1"))?;
        assert_has(&said, name);
        assert!(said.ends_with("\nsaved\n"), "{said}");
    }
    Ok(())
}

#[test]
fn a_refusal_with_stop_ends_nothing() -> Result<()> {
    let said = Scene::new()?.shell(
        "start bash -c 'mkdir /tmp/d; exec 5</tmp/d; rmdir /tmp/d; echo started; read word; echo $word'
        $sedge snapshot $name -o saved --stop 2>&1 || echo $?
        [ ! -e saved ]; echo unharmed >&7; wait $!; tail -n 1 output",
    )?;
    assert_has(&said, "has been removed");
    assert!(said.ends_with("125\nunharmed\n"), "{said}");
    Ok(())
}

#[test]
fn no_snapshot_holds_a_key_or_an_encrypted_mount() -> Result<()> {
    let scene = Scene::new()?;
    let key = scene.manifest("/bin/bash").set_str("fs.insecure__keys.main", &"0f".repeat(16));
    scene.add("key", key)?;
    let mount = r#"{ type = "encrypted", path = "/vault", uri = "file:data" }"#;
    let plain = scene.manifest("/bin/bash").to_string();
    scene.stage.write(
        "vault.manifest",
        &plain.replacen("mounts = [", &format!("mounts = [{mount},"), 1),
    )?;
    for (manifest, name) in
        [("key", "the key \"main\""), ("vault", "the encrypted mount \"/vault\"")]
    {
        assert_has(&scene.refusal(&format!("run --snapshot-to saved {manifest}.manifest"))?, name);
        let said = scene.shell(&format!(
            "start {manifest} -c 'echo started; read word'
            $sedge snapshot $name -o saved 2>&1 || [ ! -e saved ]; echo >&7; wait $!"
        ))?;
        assert_has(&said, name);
    }
    Ok(())
}

#[test]
fn a_pipeline_goes_on_in_mid_stream() -> Result<()> {
    let said = Scene::new()?.shell(
        "start bash -c 'exec 3<&0
            seq 200000 | { read -r first; echo $first; read -u 3 word; echo $word; cat; } |
            { read -r first; echo started; sha256sum; }'
        $sedge snapshot $name -o saved --stop; wait $! || [ $? = 137 ]
        echo 1 | $sedge restore saved; seq 200000 | sha256sum",
    )?;
    let sums: Vec<_> = said.lines().collect();
    assert!(sums.len() == 2 && sums[0] == sums[1], "{said}");
    Ok(())
}

#[test]
fn a_shell_that_keeps_forking_goes_on_through_many_copies() -> Result<()> {
    let said = Scene::new()?.shell(
        "start bash -c 'echo started; until [ -e enough ]; do
            ((++n)); [ $(echo $n | cat | tr -d x) = $n ] || exit 1; done; echo sound'
        for _ in {1..8}; do
            until $sedge snapshot $name -o saved --stop 2>>errors; do kill -0 $!; done
            wait $! || [ $? = 137 ]; $sedge restore saved &
            sleep 0.05
        done
        touch enough; wait $!; grep -v 'no running instance' errors || true",
    )?;
    assert_eq!(said, "sound\n");
    Ok(())
}

#[test]
fn a_terminal_gets_its_modes_and_foreground_job_back() -> Result<()> {
    let scene = Scene::new()?;
    scene.stage.write(
        "job",
        "stty -echo; read -r line </dev/sedge/snapshot; read -r word; echo $line $word; stty",
    )?;
    let said = scene.shell(
        r#"on_terminal() { echo $1 | SHELL=/bin/bash script -qec "$sedge ${*:2}" /dev/null; }
        on_terminal one "run --snapshot-to saved bash.manifest -mc 'bash job; true'" >/dev/null
        on_terminal two restore saved"#,
    )?;
    assert_has(&said, "restored two");
    assert_has(&said, "-echo");
    Ok(())
}

#[test]
fn a_copy_can_be_saved_in_turn() -> Result<()> {
    let scene = Scene::new()?;
    scene.save_shell(
        "big=$(seq 100000); echo 1 >/tmp/file",
        "echo 2 >>/tmp/file; read -r line </dev/sedge/snapshot
        echo $line $(md5sum <<<$big) $(cat /tmp/file) $(tr -d '\\0' </dev/sedge/arguments)",
    )?;
    let said = scene.shell(
        "$sedge restore --snapshot-to again saved first; rm saved; $sedge restore again second",
    )?;
    let sum = scene.shell("echo -n $(seq 100000 | md5sum)")?;
    assert_eq!(said, format!("saved {sum} 1 2 first\nrestored {sum} 1 2 second\n"));
    Ok(())
}

#[test]
fn the_device_needs_a_destination() -> Result<()> {
    let said = Scene::new()?
        .shell("$sedge run bash.manifest -c 'cat /dev/sedge/snapshot' 2>&1 || true")?;
    assert_has(&said, "started without --snapshot-to");
    assert_has(&said, "No such device or address");
    Ok(())
}

/// `sedge-conformance --mode snapshot` runs them all.
#[test]
fn conformance_cases_agree_with_linux_across_a_snapshot() -> Result<()> {
    let mut runner = std::process::Command::new(env!("CARGO_BIN_EXE_sedge-conformance"));
    runner.env("SEDGE", sedge_tests::sedge_binary());
    runner.args(["--mode", "snapshot", "--timeout", "30"]);
    let output = runner.args(["fork", "pipes", "futex", "locks"]).output()?;
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{report}{}", String::from_utf8_lossy(&output.stderr));
    let restored = |line: &str| line.split_once(" runs went on from")?.0.parse::<u32>().ok();
    assert!(report.lines().find_map(restored).is_some_and(|count| count >= 20), "{report}");
    Ok(())
}

#[test]
fn a_listener_may_share_its_port_with_a_bound_socket() -> Result<()> {
    let scene = Scene::new()?;
    scene.compile("port", include_str!("shared_port.c"))?;
    assert_eq!(scene.shell("$sedge run --snapshot-to saved port.manifest 2>&1")?, "saved\n");
    assert_eq!(scene.shell("$sedge restore saved 2>&1")?, "restored\n");
    Ok(())
}
