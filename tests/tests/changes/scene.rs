//! An ordinary user's directory with Sedge, a `tree` for an overlay, and a `model` of that tree.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use sedge_tests::workload::{give_away, unprivileged};
use sedge_tests::{sedge_binary, without};
use tempfile::TempDir;

pub struct Scene {
    dir: TempDir,
    /// The layers that the guest's wall lacks.
    pub without: &'static str,
}

/// The exit status, stdout and stderr.
pub fn outcome(command: &mut Command) -> (i32, String, String) {
    let output = command.stdin(Stdio::null()).output().unwrap();
    let [out, error] = [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into());
    (output.status.code().unwrap_or(-1), out, error)
}

/// Returns stdout.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let (status, out, error) = outcome(command);
    assert_eq!(status, 0, "{command:?}\n{out}\n{error}");
    out
}

#[track_caller]
pub fn assert_same_lines(found: &str, expected: &str, what: &str) {
    let (found, expected) = (Vec::from_iter(found.lines()), Vec::from_iter(expected.lines()));
    if let Some(at) = (0..=found.len()).find(|&at| found.get(at) != expected.get(at)) {
        let before = found[at.saturating_sub(8)..at].join("\n");
        panic!(
            "{what}, after\n{before}\nfound    {:?}\nexpected {:?}",
            found.get(at),
            expected.get(at)
        );
    }
}

impl Scene {
    pub fn new() -> Self {
        // Not /tmp, which a tmpfs covers in the guest.
        let base = std::env::var_os("SEDGE_TEST_DIR").unwrap_or("/var/tmp".into());
        let mut builder = tempfile::Builder::new();
        builder.prefix("sedge-changes-").permissions(PermissionsExt::from_mode(0o755));
        let dir = builder.tempdir_in(fs::canonicalize(base).unwrap()).unwrap();
        let scene = Self { dir, without: "" };
        give_away(scene.dir.path()).unwrap();
        scene.host("mkdir bin run tree model");
        // `apply` waits for the disk, which a copy would keep busy.
        if fs::hard_link(sedge_binary(), scene.path("bin/sedge")).is_err() {
            succeed(Command::new("cp").arg(sedge_binary()).arg(scene.path("bin/sedge")));
        }
        scene
    }

    /// With a tree that `setup` has made, and that a guest has changed with `script`.
    pub fn after(setup: &str, script: &str) -> Self {
        let scene = Self::new();
        scene.host(&format!("cd tree; {setup}"));
        scene.guest(script);
        scene
    }

    pub fn compile(&self, name: &str) {
        let mut compiler = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
        compiler.current_dir(env!("CARGO_MANIFEST_DIR")).arg(format!("tests/changes/{name}.c"));
        succeed(compiler.arg("-o").arg(self.path("bin").join(name)));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn command(&self, script: &str) -> Command {
        let mut bash = unprivileged("/bin/bash");
        bash.args(["-euo", "pipefail", "-c", &format!("umask 022\n{script}"), "bash"]);
        bash.env("PATH", format!("{}:/usr/bin:/bin", self.path("bin").display()));
        bash.env("SEDGE_RUNTIME_DIR", self.path("run")).current_dir(self.dir.path());
        bash
    }

    /// Runs a script that must succeed.
    #[track_caller]
    pub fn host(&self, script: &str) -> String {
        succeed(&mut self.command(script))
    }

    /// Returns the stderr of a script that ends with this status, without the scene's own path.
    #[track_caller]
    pub fn messages(&self, script: &str, expected: i32) -> String {
        let (status, out, error) = outcome(&mut self.command(script));
        assert_eq!(status, expected, "{script}\n{out}\n{error}");
        error.replace(&format!("{}/", self.dir.path().display()), "")
    }

    /// Runs a script with `options` for `sedge exec`. It starts in `/work`.
    #[track_caller]
    pub fn guest_with(&self, options: &str, script: &str) -> String {
        let without = without(&[self.without]);
        let exec = format!("sedge {without} exec {options} --ro bin:/opt/bin --workdir /work");
        let script = format!("PATH=/opt/bin:$PATH; umask 022\n{script}");
        succeed(self.command(&format!("{exec} -- bash -euo pipefail -c \"$1\"")).arg(script))
    }

    /// Runs a script in an overlay of `tree`, whose changes are kept in `store`.
    #[track_caller]
    pub fn guest(&self, script: &str) -> String {
        self.guest_with("--cow tree:/work --changes store", script)
    }

    /// The names, types, modes, link counts, targets and contents below a directory.
    pub fn show(&self, directory: &str) -> String {
        self.host(&format!(
            "cd {directory}; find . -printf '%p %y %m %n %l\\n' -type f -exec cksum {{}} + | sort"
        ))
    }
}

impl Drop for Scene {
    /// A test that does not run as root could not empty a read-only directory.
    fn drop(&mut self) {
        outcome(&mut self.command("find . -type d ! -perm -700 -exec chmod u+rwx {} ';'"));
    }
}
