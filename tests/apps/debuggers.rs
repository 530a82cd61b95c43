//! Real gdb and real memray on guests.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use sedge_tests::workload::{Job, Runner, Stage, repository};

use crate::newcomer::sedge;

fn expect_in_order(output: &str, parts: &[&str]) -> Result<()> {
    let after = |rest, part| str::split_once(rest, part).map(|(_, rest)| rest).ok_or(part);
    match parts.iter().copied().try_fold(output, after) {
        Ok(_) => Ok(()),
        Err(part) => anyhow::bail!("no {part:?} in its place in:\n{output}"),
    }
}

/// A stage with `app.manifest`, which mounts it at its own path.
fn stage_for(entrypoint: &str) -> Result<Stage> {
    let stage = Stage::empty()?;
    let here = stage.dir().display();
    let manifest = format!(
        r#"libos.entrypoint = "{entrypoint}"
        loader.insecure__use_cmdline_argv = true
        loader.env.PYTHONPATH = "{here}/memray"
        fs.root.type = "tmpfs"
        fs.start_dir = "{here}"
        fs.mounts = [
          {{ path = "/lib", uri = "file:/lib" }},
          {{ path = "/lib64", uri = "file:/lib64" }},
          {{ path = "/usr", uri = "file:/usr" }},
          {{ path = "/tmp", type = "tmpfs" }},
          {{ path = "{here}", uri = "file:." }},
        ]"#
    );
    stage.write("app.manifest", &manifest)?;
    Ok(stage)
}

fn c_stage() -> Result<Stage> {
    let stage = stage_for("debugged")?;
    stage.write("debugged.c", include_str!("guest/debugged.c"))?;
    stage.shell("cc -g -pthread -o debugged debugged.c -ldl")?;
    Ok(stage)
}

/// The stage has a list of instances to itself.
fn command(runner: &Runner, stage: &Stage, words: &[&str]) -> Result<Command> {
    let mut command = sedge(runner, stage, words)?;
    command.env("SEDGE_RUNTIME_DIR", stage.dir()).env("PYTHONPATH", stage.dir().join("memray"));
    Ok(command)
}

fn debug(runner: &Runner, stage: &Stage, commands: &[&str], words: &[&str]) -> Result<String> {
    let mut gdb = command(runner, stage, &["debug", "--batch"])?;
    gdb.args(commands.iter().flat_map(|command| ["--ex", command])).args(words);
    let ran = Job::run(gdb)?;
    let all = ran.stdout + &ran.stderr;
    ensure!(
        !["SIGSYS", "Python Exception", "Traceback"].iter().any(|noise| all.contains(noise)),
        "{all}"
    );
    Ok(all)
}

fn start(runner: &Runner, stage: &Stage, arguments: &[&str]) -> Result<Job> {
    let job = Job::spawn(command(runner, stage, &[&["run", "app"], arguments].concat())?)?;
    job.wait_until("it was ready", || job.stdout().contains("ready"))?;
    Ok(job)
}

pub fn gdb_starts(runner: &Runner) -> Result<()> {
    let stage = c_stage()?;
    let commands = [
        "break twice",
        "break cbrt",
        "continue",
        "next",
        "next",
        "print doubled",
        "bt",
        "continue",
        "bt",
        "continue",
    ];
    let expected = [
        "twice (number=21)",
        "return doubled",
        "$1 = 42",
        "in main (",
        "cbrt",
        "in main (",
        "answers 42 3",
    ];
    let output = debug(runner, &stage, &commands, &["app"])?;
    expect_in_order(&output, &expected)?;
    ensure!(!output.contains("signal SIGSEGV), "), "{output}");
    let output = debug(runner, &stage, &["continue", "bt"], &["app", "a b"])?;
    expect_in_order(&output, &["SIGSEGV", "main (argc=2"])
}

pub fn gdb_attaches(runner: &Runner) -> Result<()> {
    let stage = c_stage()?;
    let mut guest = start(runner, &stage, &[])?;
    let commands = ["thread apply all bt", "sedge-leave", "print twice(4)"];
    let output = debug(runner, &stage, &commands, &["--attach", "app:2"])?;
    expect_in_order(&output, &["Thread 2", "wait_for_input (", "Thread 1", "in main (", "$1 = 8"])?;
    ensure!(!output.contains("PID namespaces"), "{output}");
    expect_in_order(&guest.succeed()?.stdout, &["answers 42 3"])
}

pub fn gramine_gdb(runner: &Runner) -> Result<()> {
    let stage = c_stage()?;
    Job::run(command(runner, &stage, &["gramine-links", "."])?)?;
    stage.write("commands", "break twice\ncontinue\nbt\ndelete\ncontinue\n")?;
    // A program with a hash runs from a copy, whose original has the symbols.
    let lists = "sgx.trusted_files = ['file:debugged']\n\
        sgx.allowed_files = ['file:/lib/', 'file:/lib64/', 'file:/usr/']\n";
    stage.write("lists", lists)?;
    stage.shell("cat lists app.manifest >template && ./gramine-manifest template app.manifest")?;
    let ran = stage.shell("GDB=1 GDB_SCRIPT=commands ./gramine-direct app")?;
    expect_in_order(&ran.stdout, &["twice (number=21)", "in main (", "answers 42 3"])
}

fn memray_stage() -> Result<Stage> {
    let stage = stage_for("/usr/bin/python3")?;
    stage.write("allocate.py", include_str!("guest/allocate.py"))?;
    let mut copy = Command::new("cp");
    copy.arg("-r").arg(repository().join("target/memray")).arg(stage.dir());
    Job::run(copy).context("tests/apps/run installs memray")?;
    Ok(stage)
}

/// The stack of each large allocation in `profile`, one a line.
fn large_allocations(stage: &Stage, stack: &str) -> Result<String> {
    let script = format!(
        "import memray\nfor one in memray.FileReader('profile').get_allocation_records():
        if one.size >= 5_000_000: print(*(frame[0] for frame in one.{stack}()))"
    );
    stage.write("report.py", &script)?;
    Ok(stage.shell("PYTHONPATH=memray python3 report.py")?.stdout)
}

pub fn memray_native(runner: &Runner) -> Result<()> {
    let stage = memray_stage()?;
    let arguments = ["-m", "memray", "run", "--native", "-o", "profile", "allocate.py"];
    start(runner, &stage, &arguments)?.succeed()?;
    let stacks = large_allocations(&stage, "hybrid_stack_trace")?;
    expect_in_order(&stacks, &["PyByteArray_Resize", "hoard", "PyEval_EvalCode"])
}

pub fn memray_attaches(runner: &Runner) -> Result<()> {
    let stage = memray_stage()?;
    let mut guest = start(runner, &stage, &["allocate.py"])?;
    let tool = ["python3", "-m", "memray", "attach", "--method=gdb", "-o", "profile", "{pid}"];
    Job::run(command(runner, &stage, &[&["debug", "--attach", "app", "--"], &tool[..]].concat())?)?;
    expect_in_order(&guest.succeed()?.stdout, &["done"])?;
    expect_in_order(&large_allocations(&stage, "stack_trace")?, &["hoard"])
}
