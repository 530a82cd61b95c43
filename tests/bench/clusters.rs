//! The jobs on two nodes, each timed from the start of its nodes to its end.

use anyhow::{Result, ensure};
use sedge_tests::workload::{ClusterJob, Runner, Stage};

use crate::rows::{Row, Target};
use crate::work::{Sample, Work};

pub fn rows() -> [Row; 4] {
    [
        ("two nodes: torchrun", ClusterJob::TORCHRUN),
        ("two nodes: parameter server", ClusterJob::PARAMETER_SERVER),
        ("two nodes: Ray", ClusterJob::RAY),
        ("two nodes: mpirun", ClusterJob::MPI),
    ]
    .map(|(name, job)| Row {
        name,
        work: Work::Cluster(job),
        target: Target::Ratio(1.1),
        against: None,
    })
}

pub fn sample(job: &ClusterJob, runner: &Runner, stage: &Stage) -> Result<Sample> {
    let run = job.run(runner, stage)?;
    ensure!(!run.stdout.is_empty(), "the job printed nothing");
    Ok(Sample { result: run.stdout, ..run.elapsed.as_secs_f64().into() })
}
