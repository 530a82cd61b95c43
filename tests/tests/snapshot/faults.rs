//! A snapshot that does not finish leaves the app running and the older file whole.

use anyhow::Result;
use sedge_tests::{can_make_containers, not_judged};

use crate::scene::{Scene, assert_has};

/// It grows by 20 MB for each line that is `grow`, and ends with the first other line.
const APP: &str = r#"start bash -c 'echo started
    while read word; [ $word = grow ]; do big+=$(printf %020000000d 1); echo grown; done
    echo $word ${#big}'
    grow() { echo grow >&7; until grep -q grown output; do sleep 0.02; done; }"#;

#[test]
fn a_full_disk() -> Result<()> {
    if !can_make_containers() {
        not_judged("this host forbids namespaces");
        return Ok(());
    }
    let scene = Scene::new()?;
    let script = format!(
        "{APP}; $sedge snapshot $name -o small/saved; cp small/saved older; grow
        $sedge snapshot $name -o small/saved --stop 2>&1 || echo $?
        cmp small/saved older; ls -A small
        echo original >&7; wait $!; tail -n 1 output; echo copy | $sedge restore --verify small/saved"
    );
    scene.stage.write("script", &script)?;
    let said = scene.shell(
        "mkdir small; export sedge name; export -f start
        unshare --map-current-user --keep-caps --mount bash -c 'mount -t tmpfs -o size=8m,noexec tmpfs small &&
            setpriv --inh-caps=-all --ambient-caps=-all bash -eu script'",
    )?;
    assert_has(&said, "cannot write \"small/saved\": No space left on device");
    assert!(said.ends_with("\n125\nsaved\noriginal 20000000\ncopy 0\n"), "{said}");
    Ok(())
}

#[test]
fn a_killed_command() -> Result<()> {
    let said = Scene::new()?.shell(&format!(
        r#"{APP}; app=$!; mkdir out; $sedge snapshot $name -o out/saved; cp out/saved older; grow
        # The host kills it when it has written 8 MiB.
        (ulimit -f 8192 -c 0; exec $sedge snapshot $name -o out/saved --stop) || echo $?
        cmp out/saved older; ls -A out
        for delay in 0.004 0.008 0.012 0.016 0.02 0.03 0.045 0.06 0.08; do
            timeout -s KILL $delay $sedge snapshot $name -o out/saved || true
            $sedge snapshot --inspect out/saved --verify >/dev/null
        done
        $sedge snapshot $name -o out/saved
        echo original >&7; wait $app; tail -n 1 output; echo copy | $sedge restore out/saved"#
    ))?;
    assert_eq!(said, "153\nsaved\noriginal 20000000\ncopy 20000000\n");
    Ok(())
}

#[test]
fn several_at_once_take_turns() -> Result<()> {
    let said = Scene::new()?.shell(&format!(
        r#"{APP}; grow; seq 4 | xargs -P 4 -I N $sedge snapshot $name -o savedN
        echo original >&7; wait $!; for n in 1 2 3 4; do echo $n | $sedge restore saved$n; done"#
    ))?;
    assert_eq!(said, "1 20000000\n2 20000000\n3 20000000\n4 20000000\n");
    Ok(())
}

#[test]
fn a_destination_that_cannot_be_written_is_named_at_once() -> Result<()> {
    let scene = Scene::new()?;
    for (path, reason) in [("none/saved", "No such file"), ("data", "is not a regular file")] {
        let said =
            scene.refusal(&format!("run --snapshot-to {path} bash.manifest -c 'echo ran'"))?;
        assert!(said.contains(path) && said.contains(reason) && !said.contains("ran\n"), "{said}");
    }
    Ok(())
}
