//! `cargo install` gives a binary that works away from the checkout.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use sedge_tests::workload::{Job, Runner, repository, scratch_dir};

const BUILD_TIME: Duration = Duration::from_secs(1200);

pub fn from_path() -> Result<()> {
    // The checkout's target directory already holds this very build.
    let target = repository().join("target");
    install(|cargo| {
        cargo.arg("--path").arg(repository().join("tools/cli")).arg("--target-dir").arg(&target)
    })
}

/// Installs what is committed, so changes in the work tree do not count. It builds from nothing:
/// in the checkout's target directory, Cargo would take the work tree's build for this one.
/// [`from_path`] has tried the release profile, which takes three times as long.
pub fn from_git() -> Result<()> {
    let mut url = std::ffi::OsString::from("file://");
    url.push(repository());
    install(|cargo| {
        cargo
            .arg("--git")
            .arg(&url)
            .args(["--debug", "sedge"])
            .env("CARGO_PROFILE_DEV_DEBUG", "false")
    })
}

fn install(source: impl Fn(&mut Command) -> &mut Command) -> Result<()> {
    let root = scratch_dir()?;
    let mut cargo = sedge_tests::cargo();
    cargo.current_dir(root.path()).args(["install", "--locked", "--root"]).arg(root.path());
    source(&mut cargo);
    let mut job = Job::spawn(cargo)?;
    ensure!(job.finish(BUILD_TIME)?.status.success(), "cargo install failed{}", job.last_words());

    let installed = std::fs::read_dir(root.path().join("bin"))?.count();
    ensure!(installed == 3, "{installed} binaries were installed");
    crate::cases::hello(&Runner::sedge(root.path().join("bin/sedge")))
}
