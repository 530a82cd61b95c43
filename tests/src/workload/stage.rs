//! A scratch copy of an example, which a run may change.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;
use toml::Table;

use super::user::{give_away, system_command};
use super::{Finished, Job};

/// What examples leave behind when they are run in place.
const LEFTOVERS: &str = include_str!("../../../examples/.gitignore");

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is inside the workspace")
}

/// A temporary directory of the unprivileged user's, who may not reach the checkout.
pub fn scratch_dir() -> Result<TempDir> {
    let mode = Permissions::from_mode(0o755);
    let dir = tempfile::Builder::new().prefix("sedge-stage-").permissions(mode).tempdir()?;
    give_away(dir.path())?;
    Ok(dir)
}

/// The directory that a workload is launched from.
pub struct Stage {
    dir: TempDir,
    tmp: TempDir,
}

impl Stage {
    pub fn empty() -> Result<Self> {
        Ok(Self { dir: scratch_dir()?, tmp: scratch_dir()? })
    }

    /// Copies `examples/NAME`.
    pub fn of(example: &str) -> Result<Self> {
        let stage = Self::empty()?;
        copy_example(Path::new(example), stage.dir())
            .with_context(|| format!("cannot copy examples/{example}"))?;
        Ok(stage)
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Stands in for the guest's private `/tmp` in a run outside Sedge.
    pub(super) fn tmp(&self) -> &Path {
        self.tmp.path()
    }

    pub fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        let path = self.dir().join(name);
        fs::write(&path, text).with_context(|| format!("cannot write {path:?}"))?;
        give_away(&path)?;
        Ok(path)
    }

    /// Reads `NAME.manifest`.
    pub fn manifest(&self, name: &str) -> Result<Table> {
        let text = fs::read_to_string(self.dir().join(format!("{name}.manifest")));
        Ok(text.with_context(|| format!("cannot read {name}.manifest"))?.parse()?)
    }

    /// A host program to run in this directory, such as a compiler or a client.
    pub fn host_command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = system_command(program);
        command.current_dir(self.dir()).env("HOME", self.tmp());
        command
    }

    /// Runs a bash script on the host, in this directory.
    pub fn shell(&self, script: &str) -> Result<Finished> {
        let mut command = self.host_command("bash");
        command.args(["-euo", "pipefail", "-c", script]);
        Job::run(command).with_context(|| format!("in {script:?}"))
    }

    /// Compiles C source into the program `./NAME`.
    pub fn compile(&self, name: &str, source: &str) -> Result<()> {
        let source = self.write(&format!("{name}.c"), source)?;
        let mut command = self.host_command("cc");
        command.args(["-O2", "-Wall", "-Wextra", "-pthread", "-o", name]).arg(source);
        Job::run(command).map(drop)
    }
}

/// `from` is relative to `examples/`.
fn copy_example(from: &Path, to: &Path) -> Result<()> {
    for entry in fs::read_dir(repository().join("examples").join(from))? {
        let entry = entry?;
        let (source, target) = (from.join(entry.file_name()), to.join(entry.file_name()));
        if LEFTOVERS.lines().any(|line| source == Path::new(line.trim_matches('/'))) {
            continue;
        }
        if entry.file_type()?.is_dir() {
            fs::create_dir(&target)?;
            copy_example(&source, &target)?;
        } else {
            fs::copy(entry.path(), &target)?;
        }
        give_away(&target)?;
    }
    Ok(())
}
