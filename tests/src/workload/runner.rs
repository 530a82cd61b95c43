//! The ways to run the program that a manifest describes.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;
use tempfile::TempDir;

use super::{Job, Stage, scratch_dir, unprivileged};

/// Has the tests leave layers of the wall out, to stand in for another host.
const WITHOUT: &str = "SEDGE_TEST_WITHOUT";
/// Terminal programs get the plainest terminal, so that their output can be read.
const TERM: &str = "dumb";

/// The `sedge` under test, copied to where the unprivileged user can run it.
pub struct SedgeCopy(TempDir);

impl SedgeCopy {
    pub fn new() -> Result<Self> {
        Self::of(&crate::try_sedge_binary()?)
    }

    pub fn of(binary: &Path) -> Result<Self> {
        let copy = Self(scratch_dir()?);
        std::fs::copy(binary, copy.path()).with_context(|| format!("cannot copy {binary:?}"))?;
        // Few runs need it, so it is not copied where it can be linked. A peer has none.
        let [from, to] = [binary, &copy.path()].map(|path| path.with_file_name("sedge-image"));
        if from.exists() && std::fs::hard_link(&from, &to).is_err() {
            std::fs::copy(&from, to).with_context(|| format!("cannot copy {from:?}"))?;
        }
        Ok(copy)
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("sedge")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Runner {
    /// The manifest's entrypoint, arguments and environment, straight on the host.
    Native,
    Sedge {
        binary: PathBuf,
        patch: bool,
        options: Vec<String>,
    },
    /// Like `Native`, behind a command such as `proot` or `strace`.
    Behind(Vec<String>),
    Gramine,
}

impl Runner {
    /// Sedge with its default settings.
    pub fn sedge(binary: PathBuf) -> Self {
        Self::Sedge { binary, patch: true, options: Vec::new() }
    }

    /// Adds options of `sedge run`. Gives `None` unless this is Sedge.
    pub fn with_options(&self, more: &[&str]) -> Option<Self> {
        let mut runner = self.clone();
        let Self::Sedge { options, .. } = &mut runner else { return None };
        options.extend(more.iter().map(|&option| option.to_owned()));
        Some(runner)
    }

    /// The command that runs the stage's `NAME.manifest` with `args`.
    pub fn command(&self, stage: &Stage, name: &str, args: &[&str]) -> Result<Command> {
        let mut command = match self {
            Self::Native => direct(stage, name, &[])?,
            Self::Behind(prefix) => direct(stage, name, prefix)?,
            Self::Sedge { binary, patch, options } => {
                let mut command = unprivileged(binary);
                command.env("TERM", TERM).envs((!patch).then_some(("SEDGE_NO_PATCH", "1")));
                command.env("SEDGE_IMAGE_CACHE", stage.tmp().join("images"));
                command.args(std::env::var(WITHOUT).map(|layers| crate::without(&[&layers])));
                command.arg("run").args(options).arg(format!("{name}.manifest"));
                command
            }
            Self::Gramine => gramine(stage, name)?,
        };
        command.args(args).current_dir(stage.dir());
        Ok(command)
    }
}

/// The keys that mean something outside a library OS.
#[derive(Deserialize)]
struct Program {
    libos: Libos,
    #[serde(default)]
    loader: Loader,
}

#[derive(Deserialize)]
struct Libos {
    entrypoint: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Loader {
    argv: Vec<String>,
    env: BTreeMap<String, toml::Value>,
}

fn direct(stage: &Stage, name: &str, prefix: &[String]) -> Result<Command> {
    let Program { libos, loader } = stage.manifest(name)?.try_into()?;
    let entrypoint = stage.dir().join(libos.entrypoint);
    let mut command = unprivileged(prefix.first().map_or(entrypoint.as_path(), Path::new));
    if let Some(wrapper_args) = prefix.get(1..) {
        command.args(wrapper_args).arg(entrypoint);
    } else if let Some(arg0) = loader.argv.first() {
        command.arg0(arg0);
    }
    command.args(loader.argv.iter().skip(1)).env("TERM", TERM).env("TMPDIR", stage.tmp());
    for (name, value) in &loader.env {
        match value.as_str() {
            Some("/tmp") => command.env(name, stage.tmp()),
            Some(text) => command.env(name, text),
            None => continue,
        };
    }
    Ok(command)
}

/// Gramine runs the same manifest, on the host's own libc, once its tool has filled in the loader.
fn gramine(stage: &Stage, name: &str) -> Result<Command> {
    let mut manifest = stage.manifest(name)?;
    manifest.extend(toml::toml! {
        [sgx]
        file_check_policy = "allow_all_but_log"
        [sys]
        stack = { size = "8M" }
        brk = { max_size = "256M" }
        fds = { limit = 65536 }
        experimental__enable_flock = true
    });
    let template = stage.write("gramine.template", &manifest.to_string())?;
    let mut render = stage.host_command("gramine-manifest");
    render.env("PATH", std::env::var_os("PATH").unwrap_or_default());
    render.arg("--no-check").arg(template).arg("gramine.manifest");
    Job::run(render)?;
    let mut command = stage.host_command("gramine-direct");
    command.env("PATH", std::env::var_os("PATH").unwrap_or_default()).arg("gramine");
    Ok(command)
}
