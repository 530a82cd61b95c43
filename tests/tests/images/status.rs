//! `stat` is answered from an image's index only for what the guest has not changed.

use crate::build::{Layout, layer};
use crate::scene::{Scene, succeed};

#[test]
fn a_status_by_name_is_never_stale() {
    let mut tree = layer().symlink("lib", "usr/lib").symlink("lib64", "usr/lib64");
    for directory in ["t", "t/a", "t/a/a", "t/a/b", "t/b", "t/b/a"] {
        let file = format!("{directory}/f");
        tree =
            tree.directory(directory).file(&file, "text").symlink(&format!("{directory}/l"), "a");
    }
    let scene = Scene::new();
    scene.stage.compile("status", include_str!("status.c")).unwrap();
    succeed(scene.pulling_layout(&Layout::of(&[tree.hard_link("t/b/b", "t/a/f").tar()])));
    for seed in 1..=4 {
        let options = ["--image", "oci:oci", "--ro", "status:/status"];
        assert_eq!(succeed(scene.script(&options, &format!("/status {seed}"))), "12 changes");
    }
}
