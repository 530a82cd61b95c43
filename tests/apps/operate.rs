//! Operating instances as a platform does: the manual's example, runtimes under limits, copies, and a fleet.

use anyhow::{Result, bail, ensure};
use sedge_tests::workload::{Job, Runner, Stage, isolated};

/// Runs a script in namespaces of its own, with `sedge` in its `PATH`. Its output must have each of `expected`.
fn prints(sedge: &Runner, stage: &Stage, script: &str, expected: &[&str]) -> Result<()> {
    let Runner::Sedge { binary, .. } = sedge else { bail!("not Sedge") };
    let prelude =
        "PATH=$0:$PATH; mkdir run; export SEDGE_RUNTIME_DIR=$PWD/run SEDGE_OVERLAY_DIR=$PWD/run
        await() { for _ in {1..1200}; do \"$@\" &>/dev/null && return; sleep 0.05; done; \"$@\"; }";
    let mut command = stage.host_command("bash");
    command.args(["-euc", &format!("{prelude}\n{script}")]).arg(binary.with_file_name(""));
    let said = Job::run(isolated(&command))?.stdout;
    ensure!(expected.iter().all(|part| said.contains(part)), "expected {expected:?} in:\n{said}");
    Ok(())
}

/// The first two blocks of commands in the manual.
pub fn example(sedge: &Runner) -> Result<()> {
    let manual = include_str!("../../docs/instances.md").split("```sh\n").skip(1);
    let blocks: Vec<_> = manual.filter_map(|rest| rest.split("```").next()).collect();
    let script = format!(
        "{}until sedge logs job | grep passed; do sedge ps job >/dev/null; sleep 0.1; done
        {}ls project; cat report.json",
        blocks[0], blocks[1]
    );
    let expected = [
        "passed.\n",
        "\nOK\n",
        "+# Reviewed.\n",
        "+Ran 1 test",
        "job.sh\ntest_words.py\n{",
        "\"network\": []",
    ];
    prints(sedge, &Stage::of("workspace")?, &script, &expected)
}

pub fn runtimes_size_themselves(sedge: &Runner) -> Result<()> {
    let stage = Stage::empty()?;
    stage.write("a.go", "package main\nimport (\"fmt\"; \"runtime\")\nfunc main() { fmt.Println(\"go\", runtime.GOMAXPROCS(0)) }")?;
    let script = r#"go build a.go; box="sedge exec --ro . --memory 512M --cpus 1"; $box ./a
        $box java -Xlog:gc+init -version | grep -o -e 'CPUs: .*' -e 'Heap Max Capacity: .*'
        $box node -p '["node", os.totalmem() >> 20, os.cpus().length, v8.getHeapStatistics().heap_size_limit < 2 ** 29].join()'"#;
    prints(
        sedge,
        &stage,
        script,
        &["go 1\n", " 1 available\n", "Capacity: 128M\n", "node,512,1,true\n"],
    )
}

pub fn snapshot_tmux(sedge: &Runner) -> Result<()> {
    let script = r#"sedge exec -d --name one -e SHELL=/bin/sh -- sh -c 'tmux new -d "bash --norc"; exec sleep infinity'
        shows() { sedge enter $1 -- tmux capture-pane -p | grep "$2"; }
        await sedge enter one -- tmux send-keys 'kept=6; echo before$kept; sleep 600' Enter; await shows one before6
        await sedge snapshot one -o saved --stop; sedge restore -d --name two saved
        sedge enter two -- tmux send-keys C-c; await shows two '\^C'
        sedge enter two -- tmux send-keys 'echo after$((kept * 7))' Enter; await shows two after42; shows two '^[a-z]*[0-9]*$'"#;
    prints(sedge, &Stage::empty()?, script, &["before6\n", "after42\n"])
}

pub fn snapshot_sqlite(sedge: &Runner) -> Result<()> {
    let script = r#"sedge exec --snapshot-to saved --insecure-share-random-state python3 -c 'import sqlite3
base = sqlite3.connect("/tmp/base"); base.executescript("create table t (n); insert into t values (20)")
state = open("/dev/sedge/snapshot").read().strip()
base.executescript("insert into t values (22)"); print(state, *base.execute("select sum(n) from t").fetchone())'
        sedge restore saved"#;
    prints(sedge, &Stage::empty()?, script, &["saved 42\nrestored 42\n"])
}

pub fn snapshot_mariadb(sedge: &Runner) -> Result<()> {
    let script = r#"options='--no-defaults --datadir=/tmp/data --innodb-log-file-size=8M --innodb-buffer-pool-size=16M'
        sedge exec -d --name original -p 4000:3306 --insecure-share-random-state -- sh -c "
            mariadb-install-db $options >/dev/null; exec mariadbd $options --socket=/tmp/socket --skip-grant-tables"
        ask() { mariadb --no-defaults -h 127.0.0.1 -P $1 -NBe "$2" test; }
        await ask 4000 'select 1'; ask 4000 'create table t (n int); insert into t values (40)'
        sedge snapshot original -o saved --stop
        for n in 1 2; do sedge restore -d --name copy$n -p 400$n:3306 saved; done
        for n in 1 2; do ask 400$n "insert into t values ($n); select sum(n) from t"; done
        sedge stop copy1; sedge wait copy1"#;
    prints(sedge, &Stage::empty()?, script, &["\n41\n42\n"])
}

pub fn fleet(sedge: &Runner) -> Result<()> {
    let expected = ["200 run, 200 answer\n", "left: 0 processes, 0 ports, 0 files\n"];
    prints(sedge, &Stage::empty()?, include_str!("fleet.sh"), &expected)
}
