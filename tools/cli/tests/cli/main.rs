//! The `sedge` binary's commands.

mod check;
mod container;
mod crash;
mod exec;
mod explain;
mod gramine;
mod init;
mod instances;
mod library;
mod oci;
mod probe;
mod sandbox;
mod syscalls;
mod trace;
mod usage;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

/// The Sedge under test: `$SEDGE`, or else the one that was just built.
fn binary() -> PathBuf {
    std::env::var_os("SEDGE").map_or(env!("CARGO_BIN_EXE_sedge").into(), PathBuf::from)
}

/// A working directory with its own cache, and with Gramine's commands in `bin/`.
struct Scratch(tempfile::TempDir);

#[derive(Debug)]
struct Ran {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Scratch {
    fn new() -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        fs::create_dir(scratch.path("run")).unwrap();
        scratch.run(&["sedge", "gramine-links", "bin"]).expect(0, "");
        scratch
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes an executable file.
    fn write(&self, name: &str, text: &str) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn link(&self, name: &str, target: &str) {
        std::os::unix::fs::symlink(target, self.path(name)).unwrap();
    }

    fn command(&self, words: &[&str]) -> Command {
        let program = match words[0] {
            "sedge" => binary(),
            name if name.starts_with("gramine-") => self.path("bin").join(name),
            name => name.into(),
        };
        let mut command = Command::new(program);
        command.args(&words[1..]).current_dir(&self.0).env("SEDGE_CACHE_DIR", self.path("cache"));
        command.env("SEDGE_IMAGE_CACHE", self.path("images"));
        command.env("SEDGE_RUNTIME_DIR", self.path("run"));
        command
    }

    fn run(&self, words: &[&str]) -> Ran {
        Ran::from(&mut self.command(words))
    }

    /// Runs with only `PATH` and these variables.
    fn run_with(&self, variables: &[(&str, &str)], words: &[&str]) -> Ran {
        let mut command = self.command(words);
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"SEDGE_"))
        {
            command.env_remove(name);
        }
        Ran::from(command.env("PATH", "/usr/bin:/bin").envs(variables.iter().copied()))
    }
}

impl Scratch {
    /// Runs a line of bash, in which `sedge` is the one under test and `home/` is the home.
    fn bash(&self, line: &str) -> Ran {
        let (sedge, home) = (binary(), self.path("home"));
        let variables = [("SEDGE_", sedge.to_str().unwrap()), ("HOME", home.to_str().unwrap())];
        let script = format!("sedge() {{ \"$SEDGE_\" \"$@\"; }}\n{line}");
        self.run_with(&variables, &["bash", "--norc", "-c", &script])
    }
}

impl From<&mut Command> for Ran {
    fn from(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let status = output.status.code().unwrap();
        Self { status, stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Ran {
    /// Asserts the status, and that stderr has `told` in its first three lines, or for "" is empty.
    #[track_caller]
    fn expect(self, status: i32, told: &str) -> Self {
        let top: Vec<_> = self.stderr.lines().take(3).collect();
        let is_told = if told.is_empty() { top.is_empty() } else { top.join("\n").contains(told) };
        assert!(self.status == status && is_told, "expected {status} and {told:?}: {self:#?}");
        self
    }
}
