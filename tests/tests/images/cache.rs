//! What the cache keeps, when it looks again, and that it stays sound.

use std::fs;
use std::io::Write;
use std::sync::{Arc, RwLock};

use sedge_runtime::image::Digest;
use sedge_tests::workload::{Job, Terminal};

use crate::build::{Layer, Layout, layer};
use crate::scene::{Scene, refuse, succeed};
use crate::server::{Server, serve};

/// With the host's `/usr`, it is a system.
pub fn system() -> Layer {
    ["bin", "lib", "lib64"]
        .iter()
        .fold(layer(), |all, name| all.symlink(name, &format!("usr/{name}")))
}

fn version(text: &str) -> Layout {
    Layout::of(&[system().tar(), layer().file("version", text).tar()])
}

#[test]
fn a_cached_tag_needs_no_network_until_it_is_pulled_again() {
    let current = Arc::new(RwLock::new(version("1")));
    let served = current.clone();
    let registry = Server::start(move |request, _| serve(&served.read().unwrap(), request));
    let (scene, name) = (Scene::new(), &format!("{}/app:v1", registry.host));
    let run = || succeed(scene.script(&["--image", name], "cat /version"));
    assert_eq!(run(), "1");
    *current.write().unwrap() = version("2");
    let before = registry.requests("").len();
    assert_eq!((run(), registry.requests("").len()), ("1".into(), before));
    let id = scene.pull(name);
    assert_eq!(run(), "2");
    assert_eq!(registry.requests(Digest::of(&system().tar()).as_str()).len(), 1);

    let list = || succeed(scene.sedge(&["image", "list"]));
    let columns = |line: &str| line.split_whitespace().take(2).collect::<Vec<_>>().join(" ");
    let rows = Vec::from_iter(list().lines().map(columns));
    assert_eq!(rows[..2], ["NAME ID".into(), format!("{name} {}", &id[7..19])]);
    assert!(rows.len() == 3 && rows[2].starts_with("<none>"), "{rows:?}");
    succeed(scene.sedge(&["image", "remove", "--unnamed"]));
    assert_eq!((list().lines().count(), scene.count("blobs")), (2, 2));
}

#[test]
fn a_layout_or_an_archive_is_read_again_only_when_it_has_changed() {
    let scene = Scene::new();
    for text in ["1", "2"] {
        version(text).write(&scene.path("oci"));
        scene.shell("tar -C oci -cf oci.tar .; touch -d @0 oci.tar");
        for has_tool in [true, false] {
            for reference in ["oci:oci:v1", "oci-archive:oci.tar"] {
                assert_eq!(succeed(scene.script(&["--image", reference], "cat /version")), text);
            }
            scene.shell(if has_tool { "mv sedge-image away" } else { "mv away sedge-image" });
        }
    }
    scene.shell("rm sedge-image");
    refuse(scene.pulling("oci:oci"), "must be installed beside it");
}

#[test]
fn an_image_goes_with_its_last_name_unless_it_is_in_use() {
    let scene = Scene::new();
    let id = succeed(scene.pulling_layout(&version("1")));
    let mut guest =
        Job::spawn(scene.script(&["--image", "oci:oci:v1"], "echo up; read line")).unwrap();
    guest.wait_until("it ran", || guest.stdout() == "up\n").unwrap();
    let removing = |name| scene.sedge(&["image", "remove", name]);
    refuse(removing(&id[7..13]), "is in use");
    refuse(removing("unknown"), "has no image \"unknown\"");
    assert!(!succeed(removing("oci:oci")).contains("removed image"));
    refuse(removing("oci:oci:v1"), "is in use");
    guest.send("\n").and_then(|()| guest.succeed()).unwrap();
    assert!(succeed(removing("oci:oci:v1")).ends_with(&format!("removed image {}", &id[7..19])));
    assert_eq!(["images", "tags", "blobs", "tmp"].map(|it| scene.count(it)), [0; 4]);
}

#[test]
fn a_damaged_blob_in_the_cache_is_fetched_again() {
    let scene = Scene::new();
    succeed(scene.pulling_layout(&version("1")));
    fs::write(scene.cache("blobs").join(Digest::of(&system().tar()).hex()), "junk").unwrap();
    assert!(scene.tree(&succeed(scene.pulling_layout(&version("2")))).starts_with("bin->usr/bin"));
}

#[test]
fn killed_and_concurrent_pulls_leave_the_cache_sound() {
    let gate = Arc::new(RwLock::new(()));
    let (closed, waited) = (gate.write().unwrap(), gate.clone());
    let [first, last] = [system(), layer().file("version", "1")].map(|it| Digest::of(&it.tar()));
    let slow = last.clone();
    let registry = Server::start(move |request, mut stream| {
        let mut answer = serve(&version("1"), request);
        if request.target.ends_with(slow.as_str()) {
            let _ = stream.write_all(answer.drain(..1000).as_slice());
            drop(waited.read());
        }
        answer
    });
    let (scene, name) = (Scene::new(), &format!("{}/app:v1", registry.host));
    let is_halfway = |job: &Job| job.stderr().contains("unpacking layer 1");
    let mut killed = Job::spawn(scene.pulling(name)).unwrap();
    killed
        .wait_until("it was halfway", || {
            is_halfway(&killed) && !registry.requests(last.hex()).is_empty()
        })
        .unwrap();
    let pid = rustix::process::Pid::from_raw(killed.pid()).unwrap();
    rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
    killed.finish(Job::PATIENCE).unwrap();
    assert_eq!(["images", "tags", "tmp"].map(|it| scene.count(it)), [0, 0, 1]);

    let mut jobs = vec![Job::spawn(scene.pulling(name)).unwrap()];
    jobs[0].wait_until("it was halfway", || is_halfway(&jobs[0])).unwrap();
    jobs.extend([(); 2].map(|()| Job::spawn(scene.pulling(name)).unwrap()));
    for job in &jobs[1..] {
        job.wait_until("it waited", || job.stderr().contains("waiting for another")).unwrap();
    }
    succeed(scene.sedge(&["image", "remove", "--unnamed"]));
    drop(closed);
    for job in &mut jobs {
        assert!(scene.tree(job.succeed().unwrap().stdout.trim()).ends_with("version=1"));
    }
    assert_eq!([first, last].map(|it| registry.requests(it.hex()).len()), [1, 2]);
    assert_eq!(["images", "tags", "tmp"].map(|it| scene.count(it)), [1, 1, 0]);
}

#[test]
fn a_terminal_gets_bars() {
    let scene = Scene::new();
    let mut command = scene.pulling_layout(&version("1"));
    command.env("TERM", "xterm");
    let mut terminal = Terminal::start(command).unwrap();
    terminal.ask("", "KiB of ").unwrap();
    terminal.leave("").unwrap();
}
