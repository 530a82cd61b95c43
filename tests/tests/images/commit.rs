//! `sedge commit`: the new image is what the guest left, to Sedge and to other tools.

use std::fs;

use serde_json::Value;

use crate::build::{Layout, TAG};
use crate::cache::system;
use crate::scene::{Scene, has, refuse, succeed};

const CHANGES: &str = r#"cd /data
    echo more >> edited; chown 7:4000000 owned; chmod 4750 owned; rm removed; mv moved renamed
    rm -r emptied; mkdir -m 1777 emptied; echo new > emptied/new; rm -r turned; ln -s owned turned
    ln twin third; mv pair parted; mkfifo fifo; mknod device c 1 300; touch -d @-1.5 "$(printf 'line\nbreak%0200d' 0)"
    python3 -c 'import os; os.setxattr("edited", "user.note", b"a\nb")'"#;

const LISTING: &str = r#"cd /data
    find . -printf '%p %y %m %U:%G %n %T@ %l\n' | sort; grep -r -D skip . | sort; stat -c %t:%T device
    python3 -c 'import os; print(os.getxattr("edited", "user.note"))'"#;

fn base() -> Vec<u8> {
    let names =
        ["edited", "owned", "removed", "moved/deep/a", "emptied/old", "turned/a", "twin", "same"];
    let files = names.iter().fold(system(), |all, name| all.file(&format!("data/{name}"), name));
    files.hard_link("data/second", "data/twin").hard_link("data/pair", "data/same").tar()
}

fn json(scene: &Scene, path: &str) -> Value {
    serde_json::from_slice(&fs::read(scene.path(path)).unwrap()).unwrap()
}

fn blob_path(descriptor: &Value) -> String {
    format!("out/blobs/{}", descriptor["digest"].as_str().unwrap().replace(':', "/"))
}

#[test]
fn the_new_image_is_the_old_one_with_the_changes() {
    let scene = Scene::new();
    Layout::of(&[base()]).write(&scene.path("oci"));
    let options = ["--image", "oci:oci", "--changes", "store"];
    let left = succeed(scene.script(&options, &format!("{CHANGES}\n{LISTING}")));
    assert!(
        left.contains("./owned f 4750 7:4000000 1") && left.contains("./second f 644 0:0 3"),
        "{left}"
    );
    fs::remove_dir_all(scene.path("oci")).unwrap();
    let id = succeed(scene.sedge(&["commit", "store", "-o", "oci:out:new"]));
    assert_eq!(scene.pull("oci:out:new"), id);
    assert_eq!(succeed(scene.script(&["--image", "oci:out:new"], LISTING)), left);

    let manifest = json(&scene, &blob_path(&json(&scene, "out/index.json")["manifests"][0]));
    assert_eq!(json(&scene, &blob_path(&manifest["config"]))["config"]["Labels"]["kept"], "yes");
    assert_eq!(fs::read(scene.path(&blob_path(&manifest["layers"][0]))).unwrap(), base());
    let names = scene.shell(&format!(
        "tar -tf {} | grep ^data | grep -v line",
        blob_path(&manifest["layers"][1])
    ));
    assert_eq!(
        names.replace("data/", "").split_whitespace().collect::<Vec<_>>().join(" "),
        "device edited emptied/ emptied/new emptied/.wh.old fifo .wh.moved owned .wh.pair parted .wh.removed renamed/ \
         renamed/deep/ renamed/deep/a same second third turned twin"
    );
    if has(&["skopeo", "umoci"]) {
        let found = scene.shell(
            "skopeo --insecure-policy copy -q oci:out:new docker-archive:copy.tar
             umoci stat --image out:new | grep -c 'sedge commit'
             umoci unpack --rootless --image out:new bundle; cd bundle/rootfs/data
             ls -d *ed/* r*; stat -c %h second; cat edited",
        );
        assert_eq!(found, "1\nemptied/new\nrenamed\nrenamed/deep\n3\neditedmore");
    }
}

#[test]
fn a_tree_is_committed_whole_and_a_layout_keeps_its_other_images() {
    let scene = Scene::new();
    fs::write(scene.path("base.tar"), system().file("same", "1").file("gone", "1").tar()).unwrap();
    scene.shell("mkdir tree; tar -C tree -xf base.tar");
    let run = |script| succeed(scene.script(&["--root", "tree", "--changes", "store"], script));
    let committing = |output| scene.sedge(&["commit", "store", "-o", output]);
    run("rm /gone");
    let first = succeed(committing("oci:out:first"));
    succeed(committing("oci:out"));
    run("printf 2 > /new; chown 5 /new");
    let second = succeed(committing("oci:out"));
    let index = json(&scene, "out/index.json");
    let tags = index["manifests"].as_array().unwrap().iter().map(|it| &it["annotations"][TAG]);
    assert_eq!(Vec::from_iter(tags), ["first", "latest"]);
    assert_eq!([scene.pull("oci:out:first"), scene.pull("oci:out:latest")], [&*first, &*second]);
    assert_eq!(scene.tree(&second), "bin->usr/bin lib->usr/lib lib64->usr/lib64 new=2 same=1");
    let uids = ["same", "new"].map(|it| scene.view(&second).stat(it.as_bytes()).unwrap().uid);
    assert_eq!(uids, [0, 5]);

    refuse(committing("oci:tree"), "is no OCI layout");
    refuse(committing("oci:out:a b"), "is no tag");
    refuse(committing("app:1"), "must be oci:DIR");
    run("touch /.wh.same");
    refuse(committing("oci:out"), "cannot hold \".wh.same\"");
    run("rm /.wh.same; truncate -s 1T /hole");
    refuse(committing("oci:out"), "SEDGE_IMAGE_MAX_SIZE");
    assert_eq!(
        (json(&scene, "out/index.json"), scene.shell("ls -A out")),
        (index, "blobs\nindex.json\noci-layout".into())
    );
    succeed(scene.sedge(&["exec", "--cow", "tree", "--changes", "other", "--", "true"]));
    refuse(scene.sedge(&["commit", "other", "-o", "oci:out"]), "`sedge apply`");
}
