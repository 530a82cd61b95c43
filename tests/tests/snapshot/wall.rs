//! A copy is confined like a fresh instance, whatever the guest has put in the snapshot.

use anyhow::Result;
use sedge_tests::{can_make_containers, not_judged};

use crate::format::Parts;
use crate::scene::{Scene, assert_has};

#[test]
fn a_copy_has_the_wall_and_the_limits_of_a_fresh_instance() -> Result<()> {
    let scene = Scene::new()?;
    let manifest =
        scene.manifest("/bin/bash").set_str("sedge.net", "none").set("sedge.limits.open_files", 40);
    scene.add("small", manifest.set_str("sedge.limits.tmpfs_size", "1M"))?;
    let said = scene.shell(
        r#"wall() {
            local host=/proc/$($sedge ps $name | awk '$3 == 2 { print $4 }')
            grep -E '^(NoNewPrivs|Seccomp|CapEff)' $host/status; grep -c : $host/net/dev
            grep files $host/limits
            cut -d ' ' -f 5,6 $host/mountinfo | grep -vE '^/proc/[0-9]|/sedge-[0-9]+/'
        }
        start small -c 'head -c 600000 /dev/urandom >/tmp/a; echo started; read word; echo $word
            read word; cp /tmp/a /tmp/b; wc -c </tmp/a; touch here' 
        wall >fresh; $sedge snapshot $name -o saved --stop; wait $! || true
        $sedge restore saved <input >output 2>&1 & exec 7>input; echo awake >&7
        until grep -q awake output; do sleep 0.02; done
        wall | diff fresh -; echo >&7; wait $! || true; cat fresh output"#,
    )?;
    for part in ["NoNewPrivs:\t1", "Seccomp:\t2", "\n600000\n", "Read-only file system"] {
        assert_has(&said, part);
    }
    match can_make_containers() {
        true => assert_has(&said, "No space left"),
        false => not_judged("the size of a tmpfs, since this host forbids namespaces"),
    }
    Ok(())
}

#[test]
fn the_state_cannot_name_a_file_outside_the_mounts() -> Result<()> {
    let (scene, outside) = (Scene::new()?, Scene::new()?);
    let [own, other] = [(&scene, "own"), (&outside, "secret")].map(|(scene, text)| {
        scene.stage.write("note", text).map(|path| path.into_os_string().into_encoded_bytes())
    });
    let (own, other) = (own?, other?);
    let mut parts = Parts::of(&scene.save_shell("exec 5<note", "cat <&5")?);
    assert_eq!(scene.shell("$sedge restore saved")?, "own");
    let at = parts.state.windows(own.len()).position(|bytes| bytes == own).expect("the path");
    parts.state[at..at + own.len()].copy_from_slice(&other);
    scene.put("forged", &parts.join())?;
    let with_all = if can_make_containers() { "ENOENT" } else { "EACCES" };
    for (without, reason) in [("", with_all), ("namespaces", "EACCES")] {
        let said = scene.shell(&format!(
            "$sedge --insecure-without={without} restore forged 2>&1 || echo $?"
        ))?;
        assert!(
            said.contains(reason) && said.ends_with("125\n") && !said.contains("secret"),
            "{said}"
        );
    }
    Ok(())
}

#[test]
fn a_link_that_the_guest_leaves_moves_neither_the_file_nor_a_mount() -> Result<()> {
    let (scene, outside) = (Scene::new()?, Scene::new()?);
    let inner = scene.stage.dir().join("data/inner");
    scene.add("nested", scene.manifest("/bin/bash").mount("/inner", inner, false))?;
    let said = scene.shell(&format!(
        "mkdir data/out data/inner
        $sedge run --snapshot-to data/out/saved nested.manifest -c '
            cd data; mv out moved; ln -s {0} out; cat /dev/sedge/snapshot; ! mv inner old 2>/dev/null' 2>&1
        mv data/inner data/old; ln -s {0} data/inner",
        outside.stage.dir().display()
    ))?;
    assert!(said == "saved\n" && !outside.stage.dir().join("saved").exists(), "{said}");
    assert_has(&scene.refusal("restore data/moved/saved")?, "/data/inner\", and now leads to");
    Ok(())
}

#[test]
fn a_guest_cannot_put_another_manifest_in_the_place_of_its_snapshot() -> Result<()> {
    let scene = Scene::new()?;
    scene.add("wider", scene.manifest("/bin/bash").read_write(scene.stage.dir()))?;
    let script = "cat /dev/sedge/snapshot >/dev/null; echo ran";
    scene.shell(&format!("$sedge run --snapshot-to other wider.manifest -c '{script}'"))?;
    let start =
        "rm -rf data/*; mkdir data/out; $sedge run --snapshot-to data/out/saved bash.manifest";
    let said =
        scene.shell(&format!("{start} -c '{script}' 2>&1; $sedge restore data/out/saved"))?;
    assert_eq!(said, "ran\nran\n");
    for change in [
        "cat other >data/out/saved",
        "ln -sf ../../other data/out/saved",
        "rm -r data/out; mkdir data/new; cp other data/new/saved; ln -s new data/out",
    ] {
        scene.shell(&format!("{start} -c '{script}; {change}'"))?;
        for command in ["restore data/out/saved", "snapshot --inspect data/../data/out/saved"] {
            assert_has(&scene.refusal(command)?, "does not hold the manifest that Sedge saved");
        }
    }
    // Nor need it ever ask for one.
    scene.shell("$sedge run --snapshot-to data/never bash.manifest -c 'cp other data/never'")?;
    assert_has(&scene.refusal("restore data/never")?, "does not hold the manifest");
    // Sedge itself may put another there.
    let said = scene.shell(&format!(
        "rm -rf data/*; mkdir data/out
        $sedge run --snapshot-to data/out/saved wider.manifest -c '{script}'
        $sedge restore data/out/saved"
    ))?;
    assert_eq!(said, "ran\nran\n");
    Ok(())
}
