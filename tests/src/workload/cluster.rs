//! The examples that span two nodes. A node is a set of namespaces, with one instance in it.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::user::{dropping_privileges, in_namespaces};
use super::{Finished, Job, Runner, Stage, repository};

/// A job for the nodes `node0` (10.0.0.1) and `node1` (10.0.0.2).
#[derive(Clone, Copy)]
pub struct ClusterJob {
    example: &'static str,
    manifest: &'static str,
    /// Makes the copy of the example ready to run.
    set_up: fn(&Stage) -> Result<()>,
    /// The arguments on each node, with spaces between them.
    arguments: [&'static str; 2],
    /// The second node serves until it is stopped.
    has_server: bool,
}

impl ClusterJob {
    pub const TORCHRUN: Self = Self {
        example: "pytorch",
        manifest: "cluster",
        set_up: |_| Ok(()),
        arguments: ["./torchrun.sh 0 node0", "./torchrun.sh 1 node0"],
        has_server: false,
    };

    pub const PARAMETER_SERVER: Self = Self {
        arguments: [
            "python3 parameter_server.py --rank 0 --rendezvous tcp://node0:29500",
            "python3 parameter_server.py --rank 1 --rendezvous tcp://node0:29500",
        ],
        ..Self::TORCHRUN
    };

    pub const RAY: Self = Self {
        example: "ray",
        manifest: "ray",
        set_up: set_up_ray,
        arguments: ["head.sh 10.0.0.1", "worker.sh 10.0.0.2 10.0.0.1"],
        has_server: true,
    };

    pub const MPI: Self = Self {
        example: "mpi",
        manifest: "mpi",
        set_up: |stage| stage.shell("make").map(drop),
        arguments: ["launch.sh node0 node1", "serve.sh node1"],
        has_server: false,
    };

    /// Makes the directory that both nodes see.
    pub fn prepare(&self) -> Result<Stage> {
        let stage = Stage::of(self.example)?;
        (self.set_up)(&stage).map(|()| stage)
    }

    /// Fails if a node does, or if one tries to reach an address outside the cluster.
    pub fn run(&self, runner: &Runner, stage: &Stage) -> Result<Finished> {
        let mut nodes = in_namespaces();
        nodes.args(["bash", "-c", include_str!("nodes.sh"), "nodes.sh"]).arg(stage.tmp());
        nodes.arg(if self.has_server { "first" } else { "both" }).current_dir(stage.dir());
        for arguments in self.arguments {
            let arguments: Vec<_> = arguments.split(' ').collect();
            let words = dropping_privileges(&runner.command(stage, self.manifest, &arguments)?);
            let words: Option<Vec<_>> = words.iter().map(|word| word.to_str()).collect();
            nodes.arg(shlex::try_join(words.context("a path is not UTF-8")?)?);
        }
        Job::run(nodes)
    }
}

fn set_up_ray(stage: &Stage) -> Result<()> {
    stage.shell("umask 077; head -c 24 /dev/urandom | base64 >token")?;
    let installed = repository().join("target/ray");
    ensure!(installed.is_dir(), "Ray is not installed; run tests/apps/install-clusters");
    // The unprivileged user may not reach the checkout.
    let mut copy = Command::new("cp");
    copy.arg("--archive").arg(installed).arg(stage.dir().join("packages"));
    Job::run(copy).map(drop)
}
