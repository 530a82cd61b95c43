//! Watches `scale.c` from the host.

use anyhow::Result;

use super::{Job, Runner, Stage, Usage};

/// Builds `./scale` and writes `scale.manifest` for it.
pub fn build_scale(stage: &Stage) -> Result<()> {
    stage.compile("scale", include_str!("scale.c"))?;
    crate::ManifestBuilder::new(stage.dir().join("scale"))
        .system_dirs()
        .read_only(stage.dir())
        .write(stage.dir().join("scale.manifest"))?;
    Ok(())
}

/// Runs `./scale KIND`, and gives the usage of every host process at each of the two counts.
pub fn watch_scale(
    runner: &Runner,
    stage: &Stage,
    kind: &str,
    counts: [u32; 2],
) -> Result<[Vec<Usage>; 2]> {
    let [few, many] = counts.map(|count| count.to_string());
    let mut job = Job::spawn(runner.command(stage, "scale", &[kind, &few, &many])?)?;
    let mut stop_at = |count: &str| {
        let line = format!("reached {count}\n");
        job.wait_until(&format!("it reached {count}"), || job.stdout().contains(&line))?;
        let usage = job.usage()?;
        job.send("\n").map(|()| usage)
    };
    let usages = [stop_at(&few)?, stop_at(&many)?];
    job.succeed()?;
    Ok(usages)
}
