//! The keys of Gramine's that act at run time, through the real binary.

mod crashes;
mod encrypted;
mod keys;
mod policy;

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use sedge_tests::sedge_binary;
use tempfile::TempDir;

/// All the cases of this directory's C files, as one static program.
fn program() -> &'static Path {
    static PROGRAM: OnceLock<PathBuf> = OnceLock::new();
    PROGRAM.get_or_init(|| {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("gramine-cases");
        let sources = ["crashes", "encrypted", "keys", "policy"]
            .map(|name| format!("tests/gramine/{name}.c"));
        let mut compiler = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
        compiler.current_dir(env!("CARGO_MANIFEST_DIR")).args(["-static", "-Iconformance", "-o"]);
        let status = compiler.arg(&path).args(sources).arg("conformance/harness.c").status();
        assert!(status.unwrap().success());
        path
    })
}

/// The cases whose names start with `prefix`.
fn cases(prefix: &str) -> Vec<String> {
    let listed = Command::new(program()).arg("--list").output().unwrap().stdout;
    let listed = String::from_utf8(listed).unwrap();
    let found: Vec<_> =
        listed.lines().filter(|it| it.starts_with(prefix)).map(String::from).collect();
    assert!(!found.is_empty());
    found
}

/// A working directory. Its manifests run `program` from it, as `/program`. It is not in the target
/// directory, which in `tests/vm` is an overlay and so has no `O_TMPFILE` on Linux 6.1.
struct Scratch(TempDir);

#[derive(Debug)]
struct Ran {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Scratch {
    fn new() -> Self {
        Self::within("/var/tmp")
    }

    fn within(parent: &str) -> Self {
        let scratch = Self(tempfile::tempdir_in(parent).unwrap());
        scratch.link("program", program());
        scratch
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn link(&self, name: &str, target: impl AsRef<Path>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target, self.path(name)).unwrap();
    }

    /// Writes `app.manifest`, with a root that holds nothing.
    fn manifest(&self, keys: &str, mounts: &str) {
        let text = format!(
            "libos.entrypoint = '/program'\nloader.insecure__use_cmdline_argv = true\n\
             fs.root.type = 'tmpfs'\n{keys}\n\
             fs.mounts = [{{ path = '/program', uri = 'file:program' }}, {mounts}]\n"
        );
        self.write("app.manifest", text);
    }

    /// `words` start with the name of one of Gramine's commands.
    fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(sedge_binary());
        command.arg0(words[0]).args(&words[1..]).current_dir(&self.0).stdin(Stdio::null());
        command
    }

    fn run(&self, words: &[&str]) -> Ran {
        let output = self.command(words).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let status = output.status.code().unwrap();
        Ran { status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Runs a case, which must pass, and returns the log.
    #[track_caller]
    fn pass(&self, case: &str) -> String {
        let Ran { status, stdout, stderr } = self.run(&["gramine-direct", "app", case]);
        assert!(status == 0 && !stdout.is_empty(), "{case} ended with {status}:\n{stdout}{stderr}");
        stderr
    }

    /// What the guest reads in a file, or the error's name.
    fn cat(&self, path: &str) -> String {
        self.run(&["gramine-direct", "app", "--helper", "cat", path]).stdout
    }
}
