//! Servers that go on from a snapshot once the original is gone, and the keys that copies draw.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use sedge_tests::workload::{Job, Runner, Server, Stage, repository, unprivileged};

/// Snapshots and ends the instance that `job` started, and restores it.
fn replace(sedge: &Runner, stage: &Stage, job: &mut Job) -> Result<Job> {
    let Runner::Sedge { binary, .. } = sedge else { bail!("not Sedge") };
    // The instance is the one whose first process descends from the job's.
    stage.shell(&format!(
        r#"id= pid={front}
        while [ -z "$id" ]; do
            pid=$(pgrep -o -P $pid); id=$({sedge} ps | awk -v pid=$pid '$4 == pid {{ print $1 }}')
        done
        {sedge} snapshot --stop -o saved $id"#,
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

/// A stage with the programs that print a key after a snapshot.
struct Draws {
    stage: Stage,
    sedge: String,
}

impl Draws {
    fn new(sedge: &Runner) -> Result<Self> {
        let Runner::Sedge { binary, .. } = sedge else { bail!("not Sedge") };
        let stage = Stage::empty()?;
        for entry in std::fs::read_dir(repository().join("tests/apps/guest/draws"))? {
            let entry = entry?;
            let text = std::fs::read_to_string(entry.path())?;
            stage.write(&entry.file_name().to_string_lossy(), &text)?;
        }
        Ok(Self { stage, sedge: binary.display().to_string() })
    }

    /// The original and two copies must each print another line.
    fn differ(&self, command: &str) -> Result<()> {
        let sedge = &self.sedge;
        let script = format!(
            "{sedge} exec --ro . --snapshot-to saved {command}; {sedge} restore saved; {sedge} restore saved"
        );
        let said = self.stage.shell(&script)?.stdout;
        ensure!(said.lines().collect::<BTreeSet<_>>().len() == 3, "{command} printed {said}");
        Ok(())
    }

    fn is_refused(&self, command: &str, reason: &str) -> Result<()> {
        let script = format!(
            "rm -f saved; ! {} exec --ro . --snapshot-to saved {command} 2>&1; [ ! -e saved ]",
            self.sedge
        );
        let said = self.stage.shell(&script)?.stdout;
        ensure!(
            said.contains(reason) && said.contains("the same keys"),
            "{command} printed {said}"
        );
        Ok(())
    }
}

pub fn openssl_keys(sedge: &Runner) -> Result<()> {
    let draws = Draws::new(sedge)?;
    draws.stage.shell("cc -O2 -static -s -o static openssl.c -lcrypto")?;
    ["node draws.js", "python3 draws.py", "./static"].iter().try_for_each(|it| draws.differ(it))?;
    // Node draws many UUIDs at once.
    draws.is_refused("node -e 'crypto.randomUUID(); require(\"./draws.js\")'", "filled a pool")
}

pub fn gnutls_keys(sedge: &Runner) -> Result<()> {
    let draws = Draws::new(sedge)?;
    draws.stage.shell("cc -O2 -o gnutls gnutls.c -lgnutls")?;
    draws.differ("./gnutls")?;
    draws.is_refused("./gnutls seeded", "libgnutls")
}

pub fn go_keys(sedge: &Runner) -> Result<()> {
    let draws = Draws::new(sedge)?;
    draws.stage.shell("go build draws.go")?;
    draws.differ("./draws")
}

pub fn java_keys(sedge: &Runner) -> Result<()> {
    let draws = Draws::new(sedge)?;
    draws.stage.shell("javac Draws.java")?;
    draws.differ("java Draws")?;
    ["NativePRNG", "DRBG", "SHA1PRNG"]
        .iter()
        .try_for_each(|name| draws.is_refused(&format!("java Draws {name}"), "libjava"))
}

/// It draws entropy for many things, and none is a generator of keys.
pub fn pytorch(sedge: &Runner) -> Result<()> {
    Draws::new(sedge)?.differ(
        r#"python3 -c 'import os, torch
torch.rand(1); open("/dev/sedge/snapshot").read(); print(os.urandom(8).hex())'"#,
    )
}
