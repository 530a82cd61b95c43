//! `sedge.confinement`, `sedge doctor`, and what the user is told.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use sedge_tests::workload::unprivileged;
use sedge_tests::{can_make_containers, forbid_namespaces, in_container, not_judged};

use crate::host::{self, can_judge, is_up};
use crate::scene::{Scene, expect_status};

#[test]
fn an_open_gap_gets_one_warning_or_a_refusal() {
    let scene = Scene::with_probe();
    let run = |confinement, status| {
        let manifest = scene.manifest().set_str("sedge.limits.tmpfs_size", "1M");
        let manifest = manifest.set_str("sedge.confinement", confinement);
        expect_status(
            forbid_namespaces(&mut scene.command(&manifest, &["nothing"])).output(),
            status,
        )
    };
    assert_eq!(run("off", 0), ("ok".into(), String::new()));
    if can_judge("landlock", "a wall without namespaces") {
        let (stdout, stderr) = run("best-effort", 0);
        assert_eq!((&*stdout, stderr.lines().count()), ("ok", 1), "{stderr}");
        assert!(stderr.starts_with("sedge: warning: there are no namespaces"), "{stderr}");
        let (stdout, stderr) = run("required", 125);
        assert!(stdout.is_empty() && stderr.contains("\"required\", but there are no namespaces"));
    }
}

#[test]
fn a_gap_that_the_manifest_does_not_depend_on_is_none() {
    let scene = Scene::with_probe();
    for without in host::walled().filter(|it| is_up("namespaces", it) || is_up("landlock-3", it)) {
        for net in ["none", "host"] {
            let manifest = scene.manifest().set_str("sedge.confinement", "required");
            let mut command =
                scene.command_without(without, &manifest.set_str("sedge.net", net), &["nothing"]);
            let told = expect_status(command.output(), 0);
            assert_eq!(told, ("ok".into(), String::new()), "{net} without {without:?}");
        }
    }
}

#[test]
fn no_guest_runs_without_a_wall_unless_that_is_asked_for() {
    let scene = Scene::with_probe();
    let run = |manifest, status| {
        let mut command = scene.command_without(&["landlock"], &manifest, &["nothing"]);
        expect_status(forbid_namespaces(&mut command).output(), status)
    };
    let silent = scene.manifest().set_str("loader.log_level", "none");
    let (stdout, stderr) = run(silent.clone(), 125);
    assert!(stdout.is_empty() && stderr.contains("--confinement off"), "{stderr}");
    assert_eq!(run(silent.set_str("sedge.confinement", "off"), 0), ("ok".into(), String::new()));
}

#[test]
fn no_variable_takes_a_layer_away() {
    const ALL: &str = "privileges,namespaces,pids,landlock,seccomp,libos";
    let scene = Scene::with_probe();
    let canary = scene.canary("outside/canary");
    let mut command = scene.command(&scene.manifest(), &["write", &canary]);
    let usual = expect_status(command.output(), 0);
    assert_eq!(expect_status(command.env("SEDGE_WITHOUT", ALL).output(), 0), usual);
    assert_eq!(std::fs::read_to_string(&canary).unwrap(), "canary");
    let mut command = scene.command_without(&[ALL], &scene.manifest(), &["write", &canary]);
    assert_eq!(expect_status(command.output(), 0).0, "ok");

    let mut doctor = unprivileged(scene.path("sedge"));
    let usual = doctor.arg("doctor").output().unwrap();
    assert_eq!(doctor.env("SEDGE_WITHOUT", ALL).output().unwrap(), usual);
}

#[test]
fn the_first_example_runs_in_a_container_without_a_word() {
    if !can_make_containers() {
        not_judged("this host makes no container");
    } else if can_judge("landlock-3", "a container without a gap") {
        let mut sedge = Command::new(sedge_tests::sedge_binary());
        sedge.args([
            "run",
            concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/hello/hello.manifest"),
        ]);
        let (stdout, stderr) = expect_status(in_container(&mut sedge).output(), 0);
        assert!(stdout.starts_with("Hello from pid 2.") && stderr.is_empty(), "{stdout}{stderr}");
    }
}

#[test]
fn the_doctor_tells_what_the_host_offers() {
    let scene = Scene::with_probe();
    let mut doctor = unprivileged(scene.path("sedge"));
    doctor.arg("doctor");
    if can_judge("namespaces", "a whole wall") && can_judge("landlock-4", "a whole wall") {
        assert!(expect_status(doctor.output(), 0).0.ends_with("The wall is whole."));
    }
    let (report, _) = expect_status(forbid_namespaces(&mut doctor).output(), 1);
    assert!(report.contains("XSAVE") && !report.contains("FSGSBASE"), "{report}");
    assert!(report.contains("no: cannot make a user namespace"), "{report}");
    assert_eq!(report.contains("size of a tmpfs"), is_up("landlock", &[]), "{report}");
    let mut doctor = scene.sedge_without(&["landlock"]);
    let (report, _) = expect_status(forbid_namespaces(doctor.arg("doctor")).output(), 1);
    assert!(report.contains("There is no wall") && report.contains("Linux 5.14"), "{report}");
}

#[test]
fn the_doctor_offers_a_profile_where_apparmor_forbids_namespaces() {
    if !can_make_containers() {
        return not_judged("this host makes no mount namespace in which to mock the sysctl");
    }
    let scene = Scene::with_probe();
    let script = "mount -t tmpfs none /proc/sys/kernel && cd /proc/sys/kernel &&
        echo 1 >apparmor_restrict_unprivileged_userns && exec \"$0\" --insecure-without=namespaces doctor";
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(scene.path("sedge"));
    let (report, _) = expect_status(command.output(), 1);
    let profile =
        format!("profile sedge {:?} flags=(unconfined) {{\n  userns,\n}}", scene.path("sedge"));
    assert!(report.contains(&profile) && report.contains("apparmor_parser -r"), "{report}");
}

#[test]
fn a_source_that_takes_a_capability_is_explained() {
    let scene = Scene::with_probe();
    std::fs::set_permissions(scene.path("outside"), PermissionsExt::from_mode(0o000)).unwrap();
    let manifest = scene.manifest().read_only(scene.path("outside"));
    let is_root = rustix::process::geteuid().is_root();
    let ran = scene.own_command(&[], &manifest, &["nothing"]).output();
    std::fs::set_permissions(scene.path("outside"), PermissionsExt::from_mode(0o700)).unwrap();
    let (_, stderr) = expect_status(ran, if is_root { 125 } else { 0 });
    assert_eq!(stderr.contains("outside\": a guest has no capabilities"), is_root, "{stderr}");
}

#[test]
fn the_supervisor_survives_a_spoilt_registry() {
    let scene = Scene::with_probe();
    let mut command = scene.command_without(&["libos"], &scene.manifest(), &["spoil-registry"]);
    let told = expect_status(command.output(), 0);
    assert_eq!(told.0, "EPERM");
    assert!(
        told.1.is_empty() || !is_up("namespaces", &[]) && !is_up("landlock-3", &[]),
        "{told:?}"
    );
    assert!(scene.leftovers().is_empty());
}
