//! What a guest was started from is read-only to it, even in a writable mount.

use std::fs;
use std::process::Command;

use sedge_tests::ManifestBuilder;
use sedge_tests::workload::give_away;

use crate::host;
use crate::scene::{Scene, expect_status, succeed};

fn sedge_in_rw(scene: &Scene, without: &[&str]) -> Command {
    let mut sedge = scene.sedge_without(without);
    sedge.current_dir(scene.path("rw")).env("SEDGE_RUNTIME_DIR", scene.path("run"));
    sedge
}

/// Writes `rw/conf/NAME`, to which the link `rw/link` leads too. The guest's root is `rw`.
fn write_manifest(scene: &Scene, name: &str, manifest: &ManifestBuilder) {
    fs::create_dir_all(scene.path("rw/conf")).unwrap();
    manifest.write(scene.path("rw/conf").join(name)).unwrap();
    let _ = std::os::unix::fs::symlink("conf", scene.path("rw/link"));
    for name in ["rw/conf", &format!("rw/conf/{name}")] {
        give_away(&scene.path(name)).unwrap();
    }
}

fn shell() -> ManifestBuilder {
    ManifestBuilder::new("/bin/sh").system_dirs().env("PATH", "/usr/bin:/bin")
}

/// Prints the attempts on `$0` that work.
const ATTEMPTS: &str = r#"exec 2>/dev/null
    for attempt in "echo x >>$0" "chmod 666 $0" "rm $0" "mv $0 moved" "touch new && mv new $0" \
        "ln $0 twin && echo x >>twin" "mv conf moved" "rm link"; do
        eval "$attempt" && echo "$attempt"
    done; true"#;

#[test]
fn a_guest_cannot_change_its_manifest_or_template() {
    let scene = &Scene::with_probe();
    for name in ["app.manifest", "other.manifest.template"] {
        write_manifest(scene, name, &shell());
        for without in host::walled() {
            let (named, path) = (format!("link/{name}"), format!("conf/{name}"));
            let told =
                succeed(sedge_in_rw(scene, without).args(["run", &named, "-c", ATTEMPTS, &path]));
            assert_eq!(told, "", "without {without:?}");
        }
    }
}

#[test]
fn host_calls_cannot_change_it_either() {
    let scene = &Scene::with_probe();
    write_manifest(scene, "app.manifest", &scene.manifest());
    for without in host::walled() {
        for (attempt, name) in [
            ("write", "rw/conf/app.manifest"),
            ("chmod", "rw/conf/app.manifest"),
            ("remove", "rw/conf/app.manifest"),
            ("rename", "rw/conf"),
            ("remove", "rw/link"),
        ] {
            let mut sedge = sedge_in_rw(scene, &[without, &["libos"]].concat());
            let told =
                succeed(sedge.args(["run", "link/app.manifest", attempt]).arg(scene.path(name)));
            assert_ne!(told, "ok", "{attempt} {name} without {without:?}");
        }
    }
}

#[test]
fn a_guest_cannot_leave_a_link_for_the_next_run_to_follow() {
    let scene = &Scene::with_probe();
    let manifest = shell().mount("/data", "conf/data", false).set_str("loader.log_file", "log");
    write_manifest(scene, "app.manifest", &manifest.set_str("loader.log_level", "warning"));
    fs::create_dir(scene.path("rw/conf/data")).unwrap();
    give_away(&scene.path("rw/conf/data")).unwrap();
    let script = "exec 2>/dev/null; touch /data/a && rm conf/data/a && echo writable
        rmdir conf/data || mv conf/data moved || rm log || echo pinned";
    for without in host::walled() {
        let mut sedge = sedge_in_rw(scene, without);
        let told = succeed(sedge.args(["run", "conf/app.manifest", "-c", script]));
        assert_eq!(told, "writable\npinned", "without {without:?}");
    }
}

#[test]
fn all_around_it_stays_writable() {
    let scene = &Scene::with_probe();
    write_manifest(scene, "app.manifest", &shell());
    let script = "set -e; umask 027; cd conf; mkdir d; echo 1 >d/a; echo 2 >>d/a; ln d/a b; ln -s b c
        mkfifo f; cat f >/dev/null & echo >f; wait; perl -e 'rename q(b), q(../b) or die; truncate q(d/a), 2 or die'
        cp /bin/cat d; d/cat ../b; stat -c %a d d/a; rm -r d ../b c f; ls";
    for without in host::walled() {
        let mut sedge = sedge_in_rw(scene, without);
        let told = succeed(sedge.args(["run", "conf/app.manifest", "-c", script]));
        assert_eq!(told, "1\n750\n640\napp.manifest", "without {without:?}");
    }
}

#[test]
fn a_copy_cannot_change_its_snapshot() {
    let scene = &Scene::with_probe();
    write_manifest(scene, "app.manifest", &shell());
    let script = format!("read word </dev/sedge/snapshot; [ $word = saved ] && exit; {ATTEMPTS}");
    let mut sedge = sedge_in_rw(scene, &[]);
    sedge.args([
        "run",
        "--snapshot-to",
        "conf/snap",
        "conf/app.manifest",
        "-c",
        &script,
        "conf/snap",
    ]);
    succeed(&mut sedge);
    let restored = sedge_in_rw(scene, &[]).args(["restore", "link/snap"]).output();
    assert_eq!(expect_status(restored, 0).0, "");
}

#[test]
fn a_file_that_the_broker_made_is_closed_when_the_guest_closes_it() {
    let scene = &Scene::with_probe();
    write_manifest(scene, "app.manifest", &shell());
    let script = "cd conf; perl -e 'for (1..200) {
        open my $file, q(>), q(f) or die; flock $file, 6 or die; chmod 0644, $file; close $file;
        open $file, q(<), q(f) or die; flock $file, 6 or die qq(still locked in round $_);
        unlink q(f) } print q(free)'";
    for without in host::walled() {
        let mut sedge = sedge_in_rw(scene, without);
        let told = succeed(sedge.args(["run", "conf/app.manifest", "-c", script]));
        assert_eq!(told, "free", "without {without:?}");
    }
}
