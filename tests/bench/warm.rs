//! Starts `warm.py` from a snapshot under Sedge, and from cold anywhere else.

use std::process::Command;

use anyhow::Result;
use sedge_tests::workload::{Job, Runner, Stage, unprivileged};

use crate::work::Sample;

pub fn prepare() -> Result<Stage> {
    let stage = Stage::of("pytorch")?;
    stage.write("warm.py", include_str!("warm.py")).map(|_| stage)
}

fn command(runner: &Runner, stage: &Stage, load: &str) -> Result<Command> {
    if load == "torch" && !stage.dir().join("model.pt").exists() {
        stage.shell("/usr/bin/python3 warm.py make")?;
    }
    let args: Vec<_> = ["warm.py"].into_iter().chain(load.split(' ')).collect();
    let run = |runner: &Runner| runner.command(stage, "pytorch", &args);
    let Runner::Sedge { binary, .. } = runner else { return run(runner) };
    // Each build restores a snapshot of its own.
    let saved = &format!("{:x}.snapshot", crc32fast::hash(binary.as_os_str().as_encoded_bytes()));
    if let Some(saving) = runner.with_options(&["--snapshot-to", saved])
        && !stage.dir().join(saved).exists()
    {
        Job::run(run(&saving)?)?;
    }
    let mut command = unprivileged(binary);
    command.args(["restore", saved]).current_dir(stage.dir());
    Ok(command)
}

/// The time until it has answered and ended.
pub fn time(runner: &Runner, stage: &Stage, load: &str) -> Result<Sample> {
    let run = Job::run(command(runner, stage, load)?)?;
    Ok(Sample { result: run.stdout, ..run.elapsed.as_secs_f64().into() })
}

/// The summed PSS of this many copies with a heap of 100 MiB, once all have answered.
pub fn memory(runner: &Runner, stage: &Stage, count: usize) -> Result<Sample> {
    let start = |_| Job::spawn(command(runner, stage, "100 touch")?);
    let jobs = (0..count).map(start).collect::<Result<Vec<_>>>()?;
    jobs.iter().try_for_each(|job| job.wait_until("it answered", || !job.stdout().is_empty()))?;
    let usage = jobs.iter().map(Job::usage).collect::<Result<Vec<_>>>()?;
    Ok(usage.iter().flatten().map(|usage| usage.proportional_kib as f64).sum::<f64>().into())
}
