//! Instances that run at the same time share no socket name, port id or IPC key.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use sedge_tests::{ManifestBuilder, sedge_binary};

#[test]
fn two_instances_hold_the_same_names() {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let [program, manifest] = ["claim", "manifest"].map(|name| dir.path().join(name));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/instances/claim.c");
    let mut compiler = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
    assert!(
        compiler.args([source, "-static", "-lrt", "-o"]).arg(&program).status().unwrap().success()
    );
    ManifestBuilder::new(&program).read_only(&program).write(&manifest).unwrap();

    let mut command = Command::new(sedge_binary());
    command.arg("run").arg(&manifest).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut instances = [(); 2].map(|()| command.spawn().unwrap());
    for instance in &mut instances {
        let line = BufReader::new(instance.stdout.take().unwrap()).lines().next();
        assert_eq!(line.unwrap().unwrap(), "short long port shm sem msg mq ");
    }
    for mut instance in instances {
        assert!(instance.wait().unwrap().success());
    }
}
