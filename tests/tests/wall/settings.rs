//! `sedge.confinement`, `sedge doctor`, and what the user is told.

use std::os::unix::fs::PermissionsExt;

use sedge_tests::forbid_namespaces;
use sedge_tests::workload::unprivileged;

use crate::scene::{Scene, expect_status};

#[test]
fn a_missing_layer_gets_one_warning_or_a_refusal() {
    let scene = Scene::with_probe();
    let run = |confinement, status| {
        let manifest = scene.manifest().set_str("sedge.confinement", confinement);
        expect_status(
            forbid_namespaces(&mut scene.command(&manifest, &["nothing"])).output(),
            status,
        )
    };
    let (stdout, stderr) = run("best-effort", 0);
    assert_eq!((&*stdout, stderr.lines().count()), ("ok", 1), "{stderr}");
    assert!(stderr.starts_with("sedge: warning: there are no namespaces"), "{stderr}");
    let (stdout, stderr) = run("required", 125);
    assert!(stdout.is_empty() && stderr.contains("\"required\", but there are no namespaces"));
    assert_eq!(run("off", 0), ("ok".into(), String::new()));

    let manifest = scene.manifest().set_str("sedge.confinement", "required");
    assert_eq!(expect_status(scene.command(&manifest, &["nothing"]).output(), 0).1, "");
}

#[test]
fn the_doctor_tells_what_the_host_offers() {
    let scene = Scene::with_probe();
    let mut doctor = unprivileged(scene.path("sedge"));
    assert!(expect_status(doctor.arg("doctor").output(), 0).0.ends_with("The wall is whole."));
    let (report, _) = expect_status(forbid_namespaces(&mut doctor).output(), 1);
    assert!(
        report.contains("no: cannot make a user namespace") && report.contains("size of a tmpfs")
    );
}

#[test]
fn a_source_that_takes_a_capability_is_explained() {
    let scene = Scene::with_probe();
    std::fs::set_permissions(scene.path("outside"), PermissionsExt::from_mode(0o000)).unwrap();
    let manifest = scene.manifest().read_only(scene.path("outside"));
    let is_root = rustix::process::geteuid().is_root();
    let ran = scene.own_command(&manifest, &["nothing"]).output();
    std::fs::set_permissions(scene.path("outside"), PermissionsExt::from_mode(0o700)).unwrap();
    let (_, stderr) = expect_status(ran, if is_root { 125 } else { 0 });
    assert_eq!(stderr.contains("outside\": a guest has no capabilities"), is_root, "{stderr}");
}

#[test]
fn the_supervisor_survives_a_spoilt_registry() {
    let scene = Scene::with_probe();
    let mut command = scene.command(&scene.manifest(), &["spoil-registry"]);
    let told = expect_status(command.env("SEDGE_WITHOUT", "libos").output(), 0);
    assert_eq!(told, ("EPERM".into(), String::new()));
    assert!(scene.leftovers().is_empty());
}
