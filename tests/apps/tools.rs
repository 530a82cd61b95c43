//! Debuggers, sanitizers and programs that sandbox themselves, all inside one guest.

use std::process::Command;

use anyhow::{Context, Result};
use sedge_tests::workload::{Job, Runner, Stage, isolated, repository};

/// Runs `guest/tools/NAME.sh`, with these of the Python packages in `target`, and gives its output.
pub fn run(runner: &Runner, name: &str, packages: &[&str]) -> Result<String> {
    let stage = Stage::of("ray")?;
    let copy = |from: &str, to: &str| {
        let mut copy = Command::new("cp");
        copy.arg("-rT").arg(repository().join(from)).arg(stage.dir().join(to));
        Job::run(copy).context("tests/apps/run installs the packages")
    };
    copy("tests/apps/guest/tools", "scripts")?;
    stage.shell("cp scripts/* .")?;
    for package in packages {
        copy(&format!("target/{package}"), "packages")?;
    }
    Ok(Job::run(isolated(&runner.command(&stage, "ray", &[&format!("{name}.sh")])?))?.stdout)
}
