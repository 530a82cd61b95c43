//! What a native run has no counterpart of: the guest's mount tree, and the file calls' refusals.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use sedge_tests::{ManifestBuilder, sedge_binary};
use tempfile::TempDir;

/// Runs a command that must succeed, and returns what it printed.
fn output(command: &mut Command) -> String {
    let result = command.stdin(Stdio::null()).output().unwrap();
    let [stdout, stderr] =
        [result.stdout, result.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(result.status.success(), "{command:?}: {}\n{stdout}{stderr}", result.status);
    stdout
}

/// A directory, by its canonical path, that holds `program` compiled from these sources.
fn build(sources: &[&str]) -> (TempDir, PathBuf) {
    let (dir, tests) =
        (tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(), env!("CARGO_MANIFEST_DIR"));
    let path = dir.path().canonicalize().unwrap();
    let mut compiler = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
    output(
        compiler
            .current_dir(tests)
            .args(["-static", "-Iconformance", "-o"])
            .arg(path.join("program"))
            .args(sources),
    );
    (dir, path)
}

fn under_sedge(dir: &Path, manifest: &ManifestBuilder, arguments: &[&str]) -> Command {
    let (path, mut command) = (dir.join("manifest"), Command::new(sedge_binary()));
    manifest.write(&path).unwrap();
    command.arg("run").arg(path).args(arguments);
    command
}

#[test]
fn mounts_act_as_bind_mounts_do() {
    run_cases("tests/files/mounts.c");
}

#[test]
fn sockets_and_passed_fds_keep_to_their_mounts() {
    run_cases("tests/files/sockets.c");
}

#[test]
fn what_stays_out_is_refused() {
    run_cases("tests/files/refusals.c");
}

#[test]
fn a_host_mount_gets_no_owner_set_id_bit_or_device() {
    const SCRIPT: &str = "touch program; chown 7:8 program; chmod 6755 program; mknod null c 1 3
        mkdir made kept/inner; chmod g+s made; chmod 770 kept; chmod g-s cleared
        stat -c '%n %u:%g %A' program null made kept kept/inner";
    const SEEN: &str = "program 7:8 -rwsr-sr-x\nnull 0:0 crw-r--r--\nmade 0:0 drwxr-sr-x\n\
        kept 0:0 drwxrws---\nkept/inner 0:0 drwxr-sr-x\n";
    for without in ["", "namespaces"] {
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let data = dir.path().canonicalize().unwrap().join("data");
        for name in ["kept", "cleared"] {
            fs::create_dir_all(data.join(name)).unwrap();
            fs::set_permissions(data.join(name), PermissionsExt::from_mode(0o2775)).unwrap();
        }
        let manifest = ManifestBuilder::new("/bin/sh").ids(0, 0).system_dirs().read_write(&data);
        let manifest = manifest.start_dir(&data).env("PATH", "/usr/bin:/bin");
        let run = |script: &str| {
            let run = under_sedge(dir.path(), &manifest, &["-ec", &format!("umask 022; {script}")]);
            let mut command = Command::new(run.get_program());
            output(command.arg(sedge_tests::without(&[without])).args(run.get_args()))
        };
        assert_eq!(run(SCRIPT), SEEN);
        let on_host = ["program", "null", "made", "kept", "kept/inner", "cleared"].map(|name| {
            let status = fs::symlink_metadata(data.join(name)).unwrap();
            assert_eq!(status.uid(), dir.path().metadata().unwrap().uid(), "{name}");
            status.mode()
        });
        assert_eq!(on_host, [0o100755, 0o100644, 0o40755, 0o42770, 0o42755, 0o40775]);
        assert_eq!(run("ls -A; stat -c %u program"), "cleared\nkept\nmade\nnull\nprogram\n0\n");
    }
}

/// Runs each case in a fresh tree of mounts.
fn run_cases(source: &str) {
    const FIBMAP: u32 = 1;
    let (_dir, dir) = build(&[source, "conformance/harness.c"]);
    let program = dir.join("program");
    let cases = output(Command::new(&program).arg("--list"));
    assert!(!cases.is_empty());
    for case in cases.lines() {
        let host = |name: &str| dir.join(case).join(name);
        for name in ["top/rw", "ro/directory", "rw", "down"] {
            fs::create_dir_all(host(name)).unwrap();
        }
        fs::write(host("ro/file"), "text").unwrap();
        symlink("../rw/made", host("ro/outward")).unwrap();
        let manifest = ManifestBuilder::new(&program)
            .ids(0, 0)
            .set("sys.allowed_ioctls", format!("[{{ request_code = {FIBMAP} }}]"))
            .read_only(&program)
            .mount("/top", host("top"), false)
            .mount("/top/ro", host("ro"), true)
            .mount("/top/rw", host("rw"), false)
            .mount("/top/single", host("ro/file"), true)
            .mount("/top/way/down", host("down"), false)
            .start_dir("/top");
        output(&mut under_sedge(&dir, &manifest, &[case]));
    }
}

/// A directory that is mounted on itself changes nothing that a path leads to, so the host is the
/// model for every way of cutting the tree into mounts.
#[test]
fn paths_resolve_as_on_the_host_in_random_trees() {
    const LAYOUTS: [&[&str]; 3] = [&[], &["."], &["a/b", "b/a", "c", "c/a", "b/f"]];
    let (_dir, dir) = build(&["tests/files/model.c"]);
    let program = dir.join("program");
    let check = |seed: String| {
        let own = dir.join(&seed);
        // No path goes up so far that it leaves `dir`.
        let tree = own.join("d/".repeat(6));
        fs::create_dir_all(&tree).unwrap();
        let native =
            |step: &str| output(Command::new(&program).args([step, &seed]).current_dir(&tree));
        native("build");
        let ways: [(_, fn(_, PathBuf) -> _); 2] =
            [("probe", ManifestBuilder::read_write), ("look", ManifestBuilder::immutable)];
        for (step, mount) in ways {
            let expected = native(step);
            assert!(expected.contains("cwd=") && expected.contains("ELOOP"));
            // The host follows no link in a mount that does not show its `/proc`.
            let whole = ManifestBuilder::new(&program).root("/");
            let part =
                ManifestBuilder::new(&program).set_str("fs.root.type", "tmpfs").read_write(&dir);
            let hosts = [(&whole, ""), (&whole, "namespaces"), (&part, "")];
            for (layout, (manifest, without)) in
                LAYOUTS.iter().flat_map(|it| hosts.map(|host| (it, host)))
            {
                let manifest = manifest.clone().start_dir(&tree);
                let point = |name| tree.join(name).canonicalize().unwrap();
                let manifest = layout.iter().map(point).fold(manifest, mount);
                let run = under_sedge(&own, &manifest, &[step, &seed]);
                let mut command = Command::new(run.get_program());
                let found =
                    output(command.arg(sedge_tests::without(&[without])).args(run.get_args()));
                for (found, expected) in found.lines().zip(expected.lines()) {
                    assert_eq!(found, expected, "{step} {seed}, {layout:?}, without {without:?}");
                }
                assert_eq!(found.len(), expected.len());
            }
        }
    };
    std::thread::scope(|scope| {
        (1..=6).for_each(|seed| _ = scope.spawn(move || check(seed.to_string())))
    });
}
