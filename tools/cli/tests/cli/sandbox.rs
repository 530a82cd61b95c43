//! The library's `Sandbox`, in what only Rust can see. `tools/python/tests` has the rest.

use std::fs;
use std::io::{ErrorKind, Write};
use std::time::Duration;

use sedge_runtime::sandbox::{Job, Sandbox, Settings, Stream};
use sedge_runtime::{Error, Instance, Reason};

use crate::binary;

fn start(settings: Settings) -> Sandbox {
    Sandbox::start(&Settings { launcher: Some(binary()), ..settings }).unwrap()
}

#[test]
fn it_runs_commands_and_its_copy_is_independent() {
    let project = tempfile::tempdir().unwrap();
    let cow = vec![format!("{}:/work", project.path().display())];
    let sandbox = start(Settings { cow, workdir: Some("/work".into()), ..Settings::default() });
    sandbox.write("note", b"hello").unwrap();
    let slow = sandbox.run(Job::new(["sleep", "100"]).timeout(Duration::from_millis(50))).unwrap();
    assert_eq!(slow.reason, Reason::Timeout);

    let copy = sandbox.fork(&Default::default()).unwrap();
    assert_eq!(copy.run(Job::shell("cat note && rm note")).unwrap().stdout, b"hello");
    let Err(Error::Host { error, .. }) = copy.read("note") else { panic!("it is still there") };
    assert_eq!(error.kind(), ErrorKind::NotFound);
    let [overlay] = &sandbox.diff().unwrap()[..] else { panic!("one overlay has changed") };
    assert_eq!(overlay.path_of(&overlay.changes[0]).to_str(), Some("/work/note"));
    assert_eq!(fs::read_dir(project.path()).unwrap().count(), 0);
}

#[test]
fn dropping_ends_a_command_and_a_sandbox() {
    let sandbox = std::thread::spawn(|| start(Settings::default())).join().unwrap();
    let mut cat = sandbox.spawn(Job::new(["cat"])).unwrap();
    cat.stdin.as_mut().unwrap().write_all(b"x").unwrap();
    assert_eq!(cat.read(), Some((Stream::Stdout, &b"x"[..])));
    assert_eq!(sandbox.instance().processes().len(), 2);
    drop(cat);
    assert_eq!(sandbox.instance().processes().len(), 1);

    let (id, cat) = (sandbox.instance().id.clone(), sandbox.spawn(Job::new(["cat"])).unwrap());
    drop(sandbox);
    assert!(matches!(Instance::find(&id), Err(Error::NoSuchInstance(_))));
    assert_eq!(cat.wait().reason, Reason::Closed);
}
