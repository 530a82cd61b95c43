//! Which image a reference to a layout or an archive picks.

use std::fs;

use sedge_runtime::image::Digest;
use serde_json::json;
use tar::EntryType;

use crate::build::{Layout, config_for, filter, layer};
use crate::scene::{Scene, has, refuse, succeed};

#[test]
fn a_tag_and_a_platform_pick_the_image() {
    let (scene, mut layout) = (Scene::new(), Layout::of(&[layer().file("a", "1").tar()]));
    let all = layout.index(&[("arm64", "v8"), ("amd64", "v3"), ("amd64", ""), ("unknown", "")]);
    let foreign = layout.index(&[("arm64", ""), ("riscv64", "")]);
    let mut config = config_for(&[]);
    config["architecture"] = "s390x".into();
    let alone = layout.image(&config, &[]);
    for (tag, descriptor) in [("all", all), ("foreign", foreign), ("alone", alone)] {
        layout.tag(tag, descriptor);
    }
    refuse(scene.pulling_layout(&layout), r#"add :TAG; it has "v1", "all", "foreign", "alone""#);
    assert_eq!(scene.tree(&scene.pull("oci:oci:v1")), "a=1");
    assert_eq!(scene.tree(&scene.pull("oci:oci:all")), "for=amd64");
    assert_eq!(scene.tree(&scene.pull("oci:oci:@0")), "a=1");
    refuse(scene.pulling("oci:oci:foreign"), "only for linux/arm64, linux/riscv64");
    refuse(scene.pulling("oci:oci:alone"), "it is for linux/s390x");
    refuse(scene.pulling("oci:oci:v2"), "it has no image \"v2\"");
    refuse(scene.pulling("oci:nowhere"), "nowhere/index.json\": No such file");
    refuse(scene.pulling("./oci"), "before a path, write oci:");
}

#[test]
fn what_skopeo_archives_is_the_same_image() {
    if !has(&["skopeo"]) {
        return;
    }
    let scene = Scene::new();
    Layout::of(&[layer().file("a", "1").tar(), layer().file("b", "2").tar()])
        .write(&scene.path("oci"));
    scene.shell(
        "for to in oci-archive:oci.tar:v1 docker-archive:docker.tar:app:1; do
             skopeo --insecure-policy copy oci:oci:v1 $to
         done
         gzip -k docker.tar",
    );
    for reference in [
        "oci-archive:oci.tar",
        "oci-archive:oci.tar:v1",
        "docker-archive:docker.tar",
        "docker-archive:docker.tar.gz:docker.io/library/app:1",
    ] {
        let id = scene.pull(reference);
        assert_eq!(scene.tree(&id), "a=1 b=2");
        succeed(scene.sedge(&["image", "remove", &id]));
    }
    let piped = scene
        .shell("cat oci.tar | SEDGE_IMAGE_CACHE=own ./sedge image pull oci-archive:/dev/stdin");
    assert_eq!(piped, scene.pull("oci:oci"));
    refuse(scene.pulling("oci-archive:docker.tar"), "write docker-archive:");
    refuse(scene.pulling("docker-archive:docker.tar:app:2"), "it has \"docker.io/library/app:1\"");
}

#[test]
fn an_archive_of_dockers_has_links_that_stay_inside_it() {
    let (scene, tar) = (Scene::new(), layer().file("a", "1").tar());
    let config = config_for(&[tar.clone(), tar.clone()]).to_string();
    let pulling = |name: &str, blob: &[u8], link: &str| {
        let manifest =
            json!([{ "Config": name, "RepoTags": null, "Layers": ["1/layer.tar", "2/layer.tar"] }]);
        let archive = (layer().entry(EntryType::Regular, "1/layer.tar", blob, |_| {}))
            .symlink("2/layer.tar", link)
            .file(name, &config)
            .file("manifest.json", &manifest.to_string());
        fs::write(scene.path("saved.tar"), archive.tar()).unwrap();
        scene.pulling("docker-archive:saved.tar")
    };
    let [right, wrong] =
        [config.as_bytes(), b""].map(|it| format!("{}.json", Digest::of(it).hex()));
    fs::write(scene.path("host.tar"), &tar).unwrap();
    refuse(
        pulling(&right, &tar, scene.path("host.tar").to_str().unwrap()),
        "has no file \"2/layer.tar\"",
    );
    refuse(pulling(&right, &tar, "layer.tar"), "has no file \"2/layer.tar\"");
    refuse(pulling(&wrong, &tar, "../1/layer.tar"), "its config: its digest is");
    refuse(pulling(&right, &layer().tar(), "../1/layer.tar"), "diff_id");
    assert_eq!(
        scene.tree(&succeed(pulling(&right, &filter(&["gzip"], &tar), "../1/layer.tar"))),
        "a=1"
    );
}
