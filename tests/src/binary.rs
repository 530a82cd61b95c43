//! Finds or builds the `sedge` binary under test.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};

/// The `sedge` binary: `$SEDGE`, or else the workspace's, built in the profile of this program.
///
/// # Panics
/// When there is none, so that a test without it cannot pass.
pub fn sedge_binary() -> &'static Path {
    static BINARY: OnceLock<PathBuf> = OnceLock::new();
    BINARY.get_or_init(|| try_sedge_binary().unwrap_or_else(|error| panic!("{error:#}")))
}

/// [`sedge_binary`] for callers that report errors themselves. The path is absolute.
pub fn try_sedge_binary() -> Result<PathBuf> {
    match std::env::var_os("SEDGE") {
        Some(path) => {
            std::fs::canonicalize(&path).with_context(|| format!("cannot use SEDGE={path:?}"))
        }
        None => build(),
    }
}

/// Cargo's directory for the profile of this program, such as `target/debug`.
pub(crate) fn profile_dir() -> Result<PathBuf> {
    let program = std::env::current_exe().context("cannot find this program")?;
    let mut dir = program.parent().context("this program is in no directory")?;
    if dir.ends_with("deps") {
        dir = dir.parent().unwrap_or(dir);
    }
    Ok(dir.to_owned())
}

/// Cargo, without the variables that it has set for this program. Some build scripts run again when
/// those change, and all that depends on them would be built anew.
pub fn cargo() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| env!("CARGO").into()));
    let is_ours =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_ours)) {
        cargo.env_remove(name);
    }
    cargo
}

fn build() -> Result<PathBuf> {
    let dir = profile_dir()?;
    let profile = dir.file_name().filter(|name| *name != "debug").unwrap_or("dev".as_ref());
    // Cargo merges features over what it builds. These share the most with `test` and `install`.
    let scope: &[_] =
        if profile == "dev" { &["--workspace", "--test=cli"] } else { &["--package=sedge"] };
    let status = cargo()
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .args(["build", "--quiet", "--bin", "sedge", "--bin", "sedge-image", "--profile"])
        .arg(profile)
        .args(scope)
        .arg("--target-dir")
        .arg(dir.parent().unwrap_or(&dir))
        .stdin(Stdio::null())
        .status()
        .context("cannot run cargo to build sedge; set SEDGE to a binary instead")?;
    ensure!(status.success(), "cargo could not build sedge ({status})");
    Ok(dir.join("sedge"))
}
