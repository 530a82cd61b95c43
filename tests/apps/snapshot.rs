//! Servers that go on from a snapshot once the original is gone.

use anyhow::{Result, bail, ensure};
use sedge_tests::workload::{Job, Runner, Server, Stage, unprivileged};

/// Snapshots and ends the instance that `job` started, and restores it.
fn replace(sedge: &Runner, stage: &Stage, job: &mut Job) -> Result<Job> {
    let Runner::Sedge { binary, .. } = sedge else { bail!("not Sedge") };
    // The instance is the one whose first process is a grandchild of the job's.
    stage.shell(&format!(
        r#"first=$(pgrep -o -P "$(pgrep -P {front})")
        {sedge} snapshot --stop -o saved "$({sedge} ps | awk -v pid=$first '$4 == pid {{ print $1 }}')""#,
        front = job.pid(),
        sedge = binary.display(),
    ))?;
    job.finish(Job::PATIENCE)?;
    let mut command = unprivileged(binary);
    command.args(["restore", "saved"]).current_dir(stage.dir());
    Job::spawn(command)
}

pub fn redis(sedge: &Runner) -> Result<()> {
    let mut server = Server::start(sedge, "redis")?;
    let cli = format!("redis-cli -p {}", server.port);
    server.stage.shell(&format!("seq 5000 | sed 's/.*/set key& &/' | {cli}"))?;
    let copy = replace(sedge, &server.stage, &mut server.job)?;
    copy.wait_until("it answered", || server.stage.shell(&format!("{cli} ping")).is_ok())?;
    let said = server.stage.shell(&format!("{cli} incr key77; {cli} dbsize; {cli} save"))?.stdout;
    ensure!(said == "78\n5000\nOK\n", "{said}");
    Ok(())
}

/// Its master and workers share a listener and memory, and talk over socket pairs.
pub fn nginx(sedge: &Runner) -> Result<()> {
    let mut server = Server::start(sedge, "nginx")?;
    let get = format!("curl -sf --noproxy '*' http://127.0.0.1:{}/", server.port);
    let page = server.stage.shell(&get)?.stdout;
    let mut copy = replace(sedge, &server.stage, &mut server.job)?;
    let is_same = || server.stage.shell(&get).is_ok_and(|run| run.stdout == page);
    copy.wait_until("it served the same page", is_same)?;
    copy.terminate()?;
    copy.succeed().map(drop)
}

/// The program prints its port, and answers each HTTP request with a count of them.
fn counts_on(sedge: &Runner, stage: &Stage, name: &str) -> Result<()> {
    let mut job = Job::spawn(sedge.command(stage, name, &[])?)?;
    job.wait_until("it listened", || job.stdout().ends_with('\n'))?;
    let get = format!("curl -sf --noproxy '*' http://127.0.0.1:{}/", job.stdout().trim());
    stage.shell(&format!("{get}; {get}"))?;
    let (copy, mut said) = (replace(sedge, stage, &mut job)?, String::new());
    copy.wait_until("it answered", || stage.shell(&get).map(|run| said = run.stdout).is_ok())?;
    said += &stage.shell(&get)?.stdout;
    ensure!(said == "34", "it counted {said}");
    Ok(())
}

pub fn java(sedge: &Runner) -> Result<()> {
    let stage = Stage::of("java")?;
    stage.write("Workload.java", include_str!("guest/Counter.java"))?;
    counts_on(sedge, &stage, "java")
}

pub fn go(sedge: &Runner) -> Result<()> {
    let stage = Stage::of("go")?;
    stage.write("workload.go", include_str!("guest/counter.go"))?;
    stage.shell("make")?;
    counts_on(sedge, &stage, "go")
}
