//! No two copies draw the same keys. `tests/apps` has node, GnuTLS, Go and Java.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::scene::{Scene, assert_has};

fn scene() -> Result<Scene> {
    let scene = Scene::new()?;
    scene.compile("draws", include_str!("draws.c")).map(|()| scene)
}

#[test]
fn a_seed_that_copies_would_share_is_refused_with_the_ways_out() -> Result<()> {
    let scene = scene()?;
    for steps in [
        "seed",
        "device",
        "buffered",
        "seed fork",
        "seed thread fork",
        "reseeds exec seed",
        "watch seed other-seed",
    ] {
        let said = scene.shell(&format!(
            "! $sedge run --snapshot-to saved draws.manifest {steps} 2>&1; [ ! -e saved ]"
        ))?;
        for part in ["/draws\" has seeded", "before that", "/dev/sedge/reseeds", "insecure__share"]
        {
            assert_has(&said, part);
        }
    }
    Ok(())
}

#[test]
fn other_draws_and_the_ways_out_allow_a_snapshot() -> Result<()> {
    let scene = scene()?;
    let sharing = scene.manifest("draws").set("sedge.insecure__share_random_state", true);
    scene.add("sharing", sharing)?;
    for words in [
        "draws.manifest short hash",
        "draws.manifest seed exec",
        "draws.manifest watch seed seed",
        "draws.manifest wiped",
        "draws.manifest seed reseeds device",
        "sharing.manifest seed",
        "--insecure-share-random-state draws.manifest seed",
    ] {
        let said = scene.shell(&format!(
            "exec 2>&1; $sedge run --snapshot-to saved {words}; $sedge restore saved; $sedge restore saved"
        ))?;
        assert_eq!(said, "saved\nrestored\nrestored\n", "{words}");
    }
    Ok(())
}

#[test]
fn a_seeded_instance_can_be_moved_but_not_copied() -> Result<()> {
    let said = scene()?.shell(
        r#"exec 2>&1; start draws seed wait
        try() { echo x | $sedge "$@" 2>said || echo $? $(grep -o 'has seeded' said); }
        try snapshot $name -o saved; [ ! -e saved ]
        try snapshot $name -o shared --insecure-share-random-state; try restore shared
        try snapshot $name -o saved --stop; grep -o 'restored once' said; wait $! || true
        mv draws away; try restore saved; mv away draws
        cp saved same; HOME=/nowhere try restore saved
        try restore saved; try restore same; try restore --insecure-share-random-state saved"#,
    )?;
    let expected = "125 has seeded\nwent on\nrestored once\n125\nwent on\n125 has seeded\n125 has seeded\nwent on\n";
    assert_eq!(said, expected);
    Ok(())
}

#[test]
fn openssl_reseeds_in_copies_of_copies_and_in_their_children() -> Result<()> {
    let scene = Scene::new()?;
    scene.add("python", scene.manifest("/usr/bin/python3"))?;
    scene.stage.write(
        "draws.py",
        r#"import multiprocessing, os, random, ssl, threading
pid = os.getpid()
def draw(): print(ssl.RAND_bytes(16).hex(), flush=True)
def is_copy(): return open("/dev/sedge/snapshot").read() == "restored\n"
draw()
if is_copy():
    draw()
    is_copy()
assert os.getpid() == pid
if os.fork(): os.wait()
draw()
thread = threading.Thread(target=draw); thread.start(); thread.join()"#,
    )?;
    let said = scene.shell(
        "$sedge run --snapshot-to saved python.manifest draws.py
        for _ in 1 2; do $sedge restore --snapshot-to again saved; $sedge restore again; done",
    )?;
    assert_eq!(said.lines().collect::<BTreeSet<_>>().len(), 23, "{said}");
    Ok(())
}
