//! The parameter server, arranged in each way that it can run.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use sedge_tests::workload::{Job, Runner, Stage, isolated};

pub const TRAINED: &str = "the loss fell";
pub const SCRIPT: &str = "parameter_server.py";

pub fn transcript(stdout: &str) -> Result<String> {
    let losses: Vec<f64> =
        stdout.lines().filter_map(|line| line.split_once("loss ")?.1.parse().ok()).collect();
    ensure!(losses.len() == 3 && losses.is_sorted_by(|a, b| a > b), "no progress:\n{stdout}");
    Ok(format!("{stdout}{TRAINED}"))
}

pub fn one_instance(runner: &Runner) -> Result<String> {
    let stage = Stage::of("pytorch")?;
    transcript(&Job::run(runner.command(&stage, "pytorch", &[SCRIPT])?)?.stdout)
}

pub fn two_instances(runner: &Runner) -> Result<String> {
    let stage = Stage::of("pytorch")?;
    let rank = |rank| {
        let args = [SCRIPT, "--rank", rank, "--rendezvous", "meet"];
        Job::spawn(runner.command(&stage, "pytorch", &args)?)
    };
    let (mut server, mut trainer) = (rank("0")?, rank("1")?);
    let trained =
        trainer.succeed().with_context(|| format!("rank 0:{}\nrank 1", server.last_words()))?;
    server.succeed().context("rank 0")?;
    transcript(&trained.stdout)
}

/// PyTorch's TCP store listens on every interface, so it gets a network of its own.
pub fn tcp_store(runner: &Runner) -> Result<String> {
    let stage = Stage::of("pytorch")?;
    let args = [SCRIPT, "--rendezvous", "tcp://127.0.0.1:29500"];
    transcript(&Job::run(isolated(&runner.command(&stage, "pytorch", &args)?))?.stdout)
}

pub fn conda(runner: &Runner, prefix: &Path) -> Result<String> {
    let stage = Stage::of("pytorch")?;
    std::os::unix::fs::symlink(prefix, stage.dir().join("conda"))?;
    transcript(&Job::run(runner.command(&stage, "conda", &[SCRIPT])?)?.stdout)
}
