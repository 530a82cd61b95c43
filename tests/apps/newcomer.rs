//! `sedge init` on real programs, and `sedge run --explain` on a classic mistake.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;

use anyhow::{Result, bail, ensure};
use sedge_tests::workload::{Job, Runner, Stage};

use crate::pytorch;

/// `sedge WORDS` in the stage, with a user's usual environment.
pub fn sedge(runner: &Runner, stage: &Stage, words: &[&str]) -> Result<Command> {
    let Runner::Sedge { binary, .. } = runner else { bail!("not Sedge") };
    let mut command = stage.host_command(binary);
    command.args(words).envs([("GLOO_SOCKET_IFNAME", "lo"), ("TP_SOCKET_IFNAME", "lo")]);
    Ok(command)
}

/// Writes a manifest for `command`, runs `between`, and then the manifest. Gives what that printed.
fn init_and_run(runner: &Runner, stage: &Stage, command: &[&str], between: &str) -> Result<String> {
    let run = |words: &[&str]| Job::run(sedge(runner, stage, words)?);
    run(&[&["init", "-o", "made.manifest", "--"], command].concat())?;
    let manifest = stage.shell(&format!("cat made.manifest; {between}"))?.stdout;
    let is_writable = |line: &&str| line.contains("uri") && !line.contains("read_only");
    let is_system = |line: &str| {
        ["/usr", "/lib", "/etc", "/\""].iter().any(|top| line.contains(&format!("file:{top}")))
    };
    ensure!(!manifest.lines().filter(is_writable).any(is_system), "too generous:\n{manifest}");
    ensure!(manifest.lines().count() <= 70, "too long:\n{manifest}");
    let ran = run(&["check", "made.manifest"])
        .and_then(|_| run(&[&["run", "made.manifest"], &command[1..]].concat()));
    Ok(ran.map_err(|error| error.context(manifest))?.stdout)
}

fn expect(output: &str, expected: &str) -> Result<()> {
    ensure!(output.contains(expected), "expected {expected:?} in:\n{output}");
    Ok(())
}

pub fn numpy(runner: &Runner) -> Result<()> {
    let stage = Stage::empty()?;
    stage.write("solve.py", "import numpy\nprint(numpy.linalg.solve([[2, 0], [0, 4]], [2, 8]))")?;
    expect(&init_and_run(runner, &stage, &["python3", "solve.py"], "")?, "[1. 2.]")
}

pub fn node(runner: &Runner) -> Result<()> {
    let output = init_and_run(runner, &Stage::of("node")?, &["node", "workload.js"], "")?;
    expect(&output, "worker: 2178309\nhttp: 200")
}

pub fn java(runner: &Runner) -> Result<()> {
    let output = init_and_run(runner, &Stage::of("java")?, &["java", "Workload.java"], "")?;
    expect(&output, "nulls: 4\ncaught a stack overflow\n")
}

pub fn curl(runner: &Runner) -> Result<()> {
    let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let port = server.local_addr()?.port();
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten().take(2) {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            let _ = client.write_all(b"HTTP/1.0 200 OK\r\nContent-Length: 6\r\n\r\nserved");
        }
    });
    let (stage, url) = (Stage::empty()?, format!("http://127.0.0.1:{port}/"));
    expect(&init_and_run(runner, &stage, &["curl", "-sS", &url], "")?, "served")?;
    expect(&stage.shell("cat made.manifest")?.stdout, &format!("allow = [\"127.0.0.1:{port}\"]"))
}

pub fn gcc(runner: &Runner) -> Result<()> {
    let stage = Stage::empty()?;
    stage.write("a.c", "#include <stdio.h>\nint main(void) { puts(\"compiled\"); }")?;
    init_and_run(runner, &stage, &["gcc", "-o", "a", "a.c", "-lm"], "rm a")?;
    expect(&stage.shell("./a")?.stdout, "compiled")
}

pub fn pytorch(runner: &Runner) -> Result<()> {
    let output = init_and_run(runner, &Stage::of("pytorch")?, &["python3", pytorch::SCRIPT], "")?;
    pytorch::transcript(&output).map(drop)
}

/// Python starts, but a child that it runs through `sys.executable` does not.
pub fn missing_executable(runner: &Runner) -> Result<()> {
    let stage = Stage::empty()?;
    let manifest = r#"
        libos.entrypoint = "/python"
        loader.argv = ["/usr/bin/python3", "-c", "import subprocess, sys; subprocess.run([sys.executable, '-V'])"]
        fs.root.type = "tmpfs"
        fs.mounts = [
          { path = "/python", uri = "file:/usr/bin/python3" },
          { path = "/lib", uri = "file:/lib" },
          { path = "/lib64", uri = "file:/lib64" },
          { path = "/usr/lib", uri = "file:/usr/lib" },
        ]"#;
    stage.write("app.manifest", manifest)?;
    let ran =
        Job::spawn(sedge(runner, &stage, &["run", "--explain", "app"])?)?.finish(Job::PATIENCE)?;
    expect(&ran.stderr, "likely cause: \"/usr/bin/python3\" exists on the host but is not mounted")
}
