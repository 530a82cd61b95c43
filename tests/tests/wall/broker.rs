//! Requests that the probe sends to the broker itself, past the LibOS.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use sedge_tests::workload::give_away;

use crate::host::{self, can_judge};
use crate::line::line;
use crate::scene::{Scene, succeed};

/// A host on which the broker has every duty that can touch what is outside.
const UBUNTU: &[&str] = &["namespaces", "landlock-5"];

#[test]
fn it_acts_only_inside_the_instance() {
    if !can_judge("landlock", "the broker") {
        return;
    }
    let scene = &Scene::with_probe();
    let ask = |request, target: &str| line(scene, request, target).by_host_calls(UBUNTU);
    let [outside, nested, inside] = ["outside/a", "rw/ro/a", "rw/a"].map(|name| scene.canary(name));
    for request in ["ask-chmod", "ask-write", "ask-link", "ask-remove"] {
        assert_ne!(ask(request, &outside), "ok", "{request}");
        assert_ne!(ask(request, &nested), "ok", "{request}");
        assert_eq!(ask(request, &inside), "ok", "{request}");
    }
    assert_eq!(ask("ask-remove", scene.path("rw/ro").to_str().unwrap()), "EBUSY");
    assert_eq!(ask("ask-remove-path", "../outside/a"), "EINVAL");

    let sockets = ["outside/socket", "rw/socket"].map(|name| scene.path(name));
    let _servers = sockets.each_ref().map(|path| UnixListener::bind(path).unwrap());
    sockets.iter().for_each(|path| give_away(path).unwrap());
    assert_eq!(sockets.map(|path| ask("ask-connect", path.to_str().unwrap())), ["EACCES", "ok"]);

    let mut canary = scene.canary_process();
    for request in ["ask-renice", "ask-signal", "ask-oom"] {
        assert_eq!(
            [ask(request, &canary.id().to_string()), ask(request, "child")],
            ["EPERM", "ok"]
        );
    }
    // The probe is in that group too.
    let group = canary.id().to_string();
    let shared = line(scene, "ask-signal-group", &group).in_group(canary.id() as i32);
    assert_eq!(shared.by_host_calls(UBUNTU), "EPERM");
    assert!(canary.wait().unwrap().success());
}

#[test]
fn neither_it_nor_seccomp_gives_the_host_a_set_id_bit_or_a_device() {
    let scene = &Scene::with_probe();
    let (file, new) = (&scene.canary("rw/a")[..], "rw/new");
    let calls = [
        ("set-user-id", file),
        ("leave-whiteout", file),
        ("make-set-id", new),
        ("make-whiteout", new),
    ];
    for (call, target) in calls {
        assert_eq!(line(scene, call, target).by_host_calls(&[]), "EPERM", "{call}");
    }
    if can_judge("landlock", "the broker") {
        for request in ["ask-set-group-id", "ask-make-whiteout"] {
            assert_eq!(line(scene, request, file).by_host_calls(UBUNTU), "EPERM", "{request}");
        }
    }
}

#[test]
fn it_leaves_the_hosts_own_refusal_as_it_is() {
    let scene = &Scene::with_probe();
    for name in ["ro/secret", "rw/secret"] {
        let secret = scene.canary(name);
        std::fs::set_permissions(&secret, PermissionsExt::from_mode(0o000)).unwrap();
        for without in host::walled() {
            assert_eq!(succeed(&mut line(scene, "read", &secret).command(without)), "EACCES");
        }
    }
}

#[test]
fn it_survives_nonsense() {
    if can_judge("landlock", "the broker") {
        let scene = &Scene::with_probe();
        let inside = scene.canary("rw/a");
        assert_eq!(line(scene, "ask-nonsense", &inside).by_host_calls(UBUNTU), "ok");
    }
}
