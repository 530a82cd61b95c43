//! Stores that this run did not make: an old one, and ones that have been tampered with.

use std::fs;

use serde_json::json;

use crate::scene::Scene;

#[test]
fn what_is_planted_in_the_upper_tree_is_neither_read_nor_waited_for() {
    let scene = Scene::after("echo secret > ../file", "mkdir dir; echo a > dir/file");
    scene.host("mv store sound");
    for tampering in [
        "ln -sf \"$OLDPWD/file\" upper/dir/file",
        "rm upper/dir/file; mkfifo upper/dir/file",
        "rm -r upper/dir; ln -s \"$OLDPWD\" upper/dir",
        "rm -r upper; mkdir ../other; ln -s \"$OLDPWD\" ../other/dir; ln -s ../other upper",
        "rm upper/dir/file",
        "rm state; mkfifo state",
        "truncate -s -3 state",
    ] {
        scene.host(&format!("rm -rf store; cp -a sound store; cd store/0; {tampering}"));
        for command in ["diff --patch", "apply --force"] {
            let error = scene.messages(&format!("sedge {command} store >&2"), 125);
            assert!(
                !error.contains("secret") && !error.contains("internal"),
                "{tampering}: {error}"
            );
        }
        assert_eq!(scene.host("ls -A tree"), "", "{tampering}");
    }
}

/// What this release has stored must open in every later one.
#[test]
fn a_store_of_version_1_opens() {
    let scene = Scene::new();
    fs::write(scene.path("old.tar"), include_bytes!("version-1.tar")).unwrap();
    scene.host(r#"tar -xpf old.tar; sed -i "s|/TREE|$PWD/tree|" store/store.json"#);
    let expected = "removed  /work/dir/
removed  /work/dir/in
changed  /work/edited (content)
added    /work/fifo (fifo)
removed  /work/gone
added    /work/link (symlink to edited)
changed  /work/mode (mode 0644 -> 4755)
added    /work/moved/
added    /work/moved/in (was /work/dir/in)
added    /work/twin (hard link to /work/edited)
";
    assert_eq!(scene.host("sedge diff store"), expected);
    let read = "cat link moved/in mode untouched; stat -c %h twin; ls | xargs";
    let seen =
        "edited\nmore\ndir/in\nmode\nuntouched\n2\nedited fifo link mode moved twin untouched\n";
    assert_eq!(scene.guest(read), seen);
    // It is that of an `apply` which was killed as it began.
    let apply = "mv journal store/apply; sedge apply store";
    assert_eq!(scene.host(&format!("{apply}; cd tree; {read}")), seen);
}

#[test]
fn the_changes_to_an_image_are_for_commit() {
    let scene = Scene::new();
    let base = json!({"image": {"reference": "oci:/nowhere", "id": "sha256:0"}});
    let list = json!({"version": 1, "overlays": [{"path": "/", "base": base, "ids": [0, 0]}]});
    fs::write(scene.path("tree/store.json"), list.to_string()).unwrap();
    let error = scene.messages("sedge apply tree", 125);
    assert!(error.contains("is an image") && error.contains("sedge commit"), "{error}");
}
