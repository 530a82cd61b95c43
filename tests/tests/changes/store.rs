//! Stores that this run did not make: an old one, and ones that have been tampered with.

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
