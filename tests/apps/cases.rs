//! The list of cases, and those that only need to run an example.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use sedge_tests::workload::{ClusterJob, Job, Runner, Server, Stage};

use crate::{
    debuggers, gramine, install, newcomer, operate, pytorch, scale, snapshot, terminal, tools,
};

pub struct Case {
    pub name: &'static str,
    pub check: Check,
}

type Transcript = Box<dyn Fn(&Runner) -> Result<String>>;

pub enum Check {
    /// The native transcript must contain `expected`, and Sedge's must equal it on both paths.
    Agrees { expected: &'static str, transcript: Transcript },
    /// Holds only under Sedge, with patching on and off.
    BothPaths(fn(&Runner) -> Result<()>),
    /// Holds under Sedge with its default settings.
    Once(fn(&Runner) -> Result<()>),
}

fn agrees(
    name: &'static str,
    expected: &'static str,
    transcript: impl Fn(&Runner) -> Result<String> + 'static,
) -> Case {
    Case { name, check: Check::Agrees { expected, transcript: Box::new(transcript) } }
}

fn example(name: &'static str, args: &'static [&str], expected: &'static str) -> Case {
    agrees(name, expected, move |runner| stdout(runner, &Stage::of(name)?, name, args))
}

/// An example whose program is built on the host first.
fn compiled(name: &'static str, expected: &'static str) -> Case {
    agrees(name, expected, move |runner| {
        let stage = Stage::of(name)?;
        stage.shell("make")?;
        stdout(runner, &stage, name, &[])
    })
}

/// A script from `guest/`, run under the manifest of the example `interpreter`.
fn script(
    name: &'static str,
    interpreter: &'static str,
    source: &'static str,
    expected: &'static str,
) -> Case {
    agrees(name, expected, move |runner| {
        let stage = Stage::of(interpreter)?;
        stage.write("script", source)?;
        stdout(runner, &stage, interpreter, &["script"])
    })
}

/// A script from `guest/tools`, with the Python packages that it needs.
fn tool(name: &'static str, packages: &'static [&str], expected: &'static str) -> Case {
    agrees(name, expected, move |runner| {
        tools::run(runner, name.trim_start_matches("inside-"), packages)
    })
}

/// A server that its `client.sh` drives from the host, and that SIGTERM then ends cleanly.
fn server(name: &'static str, expected: &'static str) -> Case {
    agrees(name, expected, move |runner| {
        let mut server = Server::start(runner, name)?;
        let client = server.stage.shell(&format!("./client.sh {}", server.job.pid()));
        let client =
            client.with_context(|| format!("the server said:{}\n", server.job.last_words()))?;
        server.job.terminate()?;
        server.job.succeed().context("stopping the server")?;
        Ok(client.stdout)
    })
}

pub fn all(conda: Option<PathBuf>) -> Vec<Case> {
    let mut cases = vec![
        Case { name: "hello", check: Check::BothPaths(hello) },
        example("busybox", &[], "tree/a/numbers 8893 2 640\n"),
        compiled("musl", "threads counted to 400000\n"),
        compiled("go", "primes below a million: 78498\n"),
        compiled(
            "profiler",
            "samples: all mapped, some in /workload\ncallers: all mapped, some in /workload\nblocks: all mapped, some in [heap]\n",
        ),
        example("python", &["workload.py"], "SIGALRM ended the sleep\nchild: 42\n"),
        example("sqlite", &[], "3000|9004500500\nok\n"),
        Case { name: "sqlite-patched", check: Check::Once(mostly_patched) },
        example("node", &[], "worker: 2178309\nhttp: 200"),
        example("java", &[], "nulls: 4\ncaught a stack overflow\n"),
        example("bash", &["pipelines.sh"], "statuses after SIGPIPE: 141 0\n"),
        example("make", &["-j4", "check"], "multiples of 9 add up to 55944\n"),
        example("git", &[], "Merge branch 'topic'"),
        server("redis", "counter: 5000\nBackground saving started\nrdb_last_bgsave_status:ok"),
        server("nginx", "reloaded\n"),
        server("postgres", "history: 400, balanced: true\n"),
        Case { name: "gramine-bash", check: Check::BothPaths(gramine::bash) },
        Case { name: "gramine-python", check: Check::BothPaths(gramine::python) },
        Case { name: "gramine-redis", check: Check::BothPaths(gramine::redis) },
        Case { name: "gramine-nginx", check: Check::BothPaths(gramine::nginx) },
        Case { name: "gramine-sqlite", check: Check::BothPaths(gramine::sqlite) },
        agrees("terminal-python", "exit status: 3", terminal::python),
        agrees("terminal-bash", "exit status: 3", terminal::bash),
        script("tmux", "bash", include_str!("guest/tmux.sh"), "size 24 40\n"),
        script("ps", "bash", include_str!("guest/ps.sh"), "stopped: T\n"),
        script("top", "bash", include_str!("guest/top.sh"), "S sleep\n"),
        script("lsof", "bash", include_str!("guest/lsof.sh"), "f7\naw\ntREG\nnWORK/held\n"),
        script("lscpu", "bash", include_str!("guest/lscpu.sh"), "Architecture: x86_64\n"),
        script("psutil", "python", include_str!("guest/inspect_processes.py"), "LISTEN"),
        agrees("pytorch-one-instance", pytorch::TRAINED, pytorch::one_instance),
        agrees("pytorch-two-instances", pytorch::TRAINED, pytorch::two_instances),
        agrees("pytorch-tcp-store", pytorch::TRAINED, pytorch::tcp_store),
        agrees("scale-row", scale::FLAT, |runner| scale::flat(runner, "row", [1000, 10_000])),
        agrees("scale-chain", scale::FLAT, |runner| scale::flat(runner, "chain", [20, 200])),
        agrees("scale-live", scale::FLAT, |runner| scale::flat(runner, "processes", [50, 500])),
        Case { name: "init-numpy", check: Check::Once(newcomer::numpy) },
        Case { name: "init-node", check: Check::Once(newcomer::node) },
        Case { name: "init-java", check: Check::Once(newcomer::java) },
        Case { name: "init-curl", check: Check::Once(newcomer::curl) },
        Case { name: "init-gcc", check: Check::Once(newcomer::gcc) },
        Case { name: "init-pytorch", check: Check::Once(newcomer::pytorch) },
        Case { name: "explain-python", check: Check::Once(newcomer::missing_executable) },
        Case { name: "gdb-start", check: Check::Once(debuggers::gdb_starts) },
        Case { name: "gdb-attach", check: Check::Once(debuggers::gdb_attaches) },
        Case { name: "gdb-gramine", check: Check::Once(debuggers::gramine_gdb) },
        Case { name: "memray-native", check: Check::Once(debuggers::memray_native) },
        Case { name: "memray-attach", check: Check::Once(debuggers::memray_attaches) },
        tool("inside-gdb", &[], "Old value = 0\nNew value = 42\n"),
        tool("inside-core", &[], "terminated with signal SIGABRT"),
        tool("inside-strace", &[], "+++ killed by SIGUSR1 +++\n"),
        tool("inside-asan", &[], "clean\nanswer 42\nstatus 1\ndetected memory leaks\n"),
        tool("inside-py-spy", &["py-spy"], "doze (waits.py:4)"),
        Case { name: "snapshot-redis", check: Check::Once(snapshot::redis) },
        Case { name: "snapshot-nginx", check: Check::Once(snapshot::nginx) },
        Case { name: "snapshot-java", check: Check::Once(snapshot::java) },
        Case { name: "snapshot-go", check: Check::Once(snapshot::go) },
        Case { name: "snapshot-keys-openssl", check: Check::Once(snapshot::openssl_keys) },
        Case { name: "snapshot-keys-gnutls", check: Check::Once(snapshot::gnutls_keys) },
        Case { name: "snapshot-keys-go", check: Check::Once(snapshot::go_keys) },
        Case { name: "snapshot-keys-java", check: Check::Once(snapshot::java_keys) },
        Case { name: "snapshot-pytorch", check: Check::Once(snapshot::pytorch) },
        Case { name: "snapshot-tmux", check: Check::Once(operate::snapshot_tmux) },
        Case { name: "snapshot-sqlite", check: Check::Once(operate::snapshot_sqlite) },
        Case { name: "operate-example", check: Check::Once(operate::example) },
        Case { name: "operate-runtimes", check: Check::Once(operate::runtimes_size_themselves) },
        Case { name: "operate-fleet", check: Check::Once(operate::fleet) },
        Case { name: "install-path", check: Check::Once(|_| install::from_path()) },
        Case { name: "install-git", check: Check::Once(|_| install::from_git()) },
    ];
    cases.extend(conda.map(|prefix| {
        agrees("pytorch-conda", pytorch::TRAINED, move |runner| pytorch::conda(runner, &prefix))
    }));
    cases
}

pub fn large_tools() -> Vec<Case> {
    vec![
        tool("inside-lldb", &[], "(int) $0 = 42\n"),
        tool(
            "inside-ray",
            &["ray", "memray"],
            "allocated by {'hoard'}\nthe actor goes on: 5000000\n",
        ),
        tool("inside-firefox", &[], "(200, 100) (0, 42, 255) text: True\n"),
        Case { name: "snapshot-mariadb", check: Check::Once(operate::snapshot_mariadb) },
    ]
}

pub fn clusters() -> Vec<Case> {
    let on_two_nodes =
        |job: ClusterJob| move |runner: &Runner| Ok(job.run(runner, &job.prepare()?)?.stdout);
    let parameter_server = on_two_nodes(ClusterJob::PARAMETER_SERVER);
    vec![
        agrees(
            "torchrun",
            "2 of 2 ranks hold the same model\n",
            on_two_nodes(ClusterJob::TORCHRUN),
        ),
        agrees("parameter-server", pytorch::TRAINED, move |runner| {
            pytorch::transcript(&parameter_server(runner)?)
        }),
        agrees(
            "ray",
            "40 arrays read in shared memory\nthe actors ran on 2 nodes\n",
            on_two_nodes(ClusterJob::RAY),
        ),
        agrees("mpi", "4 ranks with 8 threads on 2 nodes\n", on_two_nodes(ClusterJob::MPI)),
    ]
}

fn stdout(runner: &Runner, stage: &Stage, manifest: &str, args: &[&str]) -> Result<String> {
    Ok(Job::run(runner.command(stage, manifest, args)?)?.stdout)
}

/// The first process sees only its mounts, and Sedge itself says nothing.
pub fn hello(sedge: &Runner) -> Result<()> {
    let stage = Stage::of("hello")?;
    let run = Job::run(sedge.command(&stage, "hello", &[])?)?;
    let expected =
        "Hello from pid 2. This is my whole world:\nbin\ndev\nlib\nlib64\nproc\nsys\nusr\n";
    ensure!(run.stdout == expected, "expected:\n{expected}\nunder Sedge:\n{}", run.stdout);
    ensure!(run.stderr.is_empty(), "unexpected stderr:\n{}", run.stderr);
    Ok(())
}

fn mostly_patched(sedge: &Runner) -> Result<()> {
    let sedge = sedge.with_options(&["--log-level", "debug"]).context("not Sedge")?;
    let stage = Stage::of("sqlite")?;
    let log = Job::run(sedge.command(&stage, "sqlite", &[])?)?.stderr;
    let counts = |line: &str| -> Option<(u64, u64)> {
        let (patched, rest) = line.split_once("syscalls: ")?.1.split_once(" patched, ")?;
        Some((patched.parse().ok()?, rest.split_once(" trapped")?.0.parse().ok()?))
    };
    let (patched, trapped) =
        log.lines().filter_map(counts).fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
    ensure!(patched + trapped > 3000, "the log counts only {} calls", patched + trapped);
    ensure!(patched > 99 * trapped, "{patched} calls were patched and {trapped} trapped");
    Ok(())
}
