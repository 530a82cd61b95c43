//! What is measured, and the target of each row.

use std::path::Path;

use serde::Serialize;

use crate::work::{Load, Mounts, NOTHING, Program, Work};

pub struct Row {
    pub name: &'static str,
    pub work: Work,
    pub target: Target,
    /// Compare with the same runner's time for this lighter work, in place of native time.
    pub against: Option<Work>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Ratio(f64),
    /// A ratio of two amounts of memory.
    MemoryRatio(f64),
    ExtraKib(f64),
    ExtraMs(f64),
}

fn row(name: &'static str, ratio: f64, work: Work) -> Row {
    Row { name, work, target: Target::Ratio(ratio), against: None }
}

fn micro(name: &'static str, ratio: f64, args: &'static str) -> Row {
    row(name, ratio, Work::Micro(args, Mounts::Plain))
}

/// The heavy work must be no slower than the light.
fn flat(name: &'static str, light: &'static str, heavy: &'static str) -> Row {
    Row { against: Some(Work::Micro(light, Mounts::Plain)), ..micro(name, 1.0, heavy) }
}

fn flat_encrypted(name: &'static str, light: &'static str, heavy: &'static str) -> Row {
    let work = |args| Work::Micro(args, Mounts::Encrypted);
    Row { against: Some(work(light)), ..row(name, 1.0, work(heavy)) }
}

fn memory(name: &'static str, kib: f64, kind: &'static str) -> Row {
    Row { name, work: Work::Memory(kind), target: Target::ExtraKib(kib), against: None }
}

fn wall(name: &'static str, key: &'static str) -> Row {
    let against = Some(Work::Start("confinement = 'off'"));
    Row { name, work: Work::Start(key), target: Target::ExtraMs(2.0), against }
}

const PYTHON_START: Program =
    Program { argv: &["/usr/bin/python3", "-c", "pass"], runs: 20, ..NOTHING };

const BASH_LOOP: Program = Program {
    argv: &["/bin/bash", "-ec", "for n in {1..200}; do /bin/true; done; echo $n"],
    runs: 2,
    prints: "200\n",
    ..NOTHING
};

const SQLITE: Program = Program {
    argv: &["/usr/bin/sqlite3", "-batch", "-bail", "example.db", ".read commits.sql"],
    runs: 2,
    prints: "3000|9004500500\nok\n",
    ..NOTHING
};

const MAKE: Program = Program {
    setup: "mkdir -p build",
    argv: &["/usr/bin/make", "--always-make", "--old-file=build", "-j2", "check"],
    runs: 2,
    prints: "the parts are linked\n",
    ..NOTHING
};

/// 50,000 files in 500 directories, dated well before the index. The runners see different owners,
/// for which git would read every file again whenever another runner had written the index.
const TREE: &str = "git init -q tree; cd tree; git config core.checkStat minimal
    git config core.trustCtime false
    for dir in {1..500}; do mkdir $dir; touch -d 2020-01-01 $dir/{1..100}; done
    git add .; git -c user.name=x -c user.email=x@example.invalid commit -qm tree; touch new";

const GIT_STATUS: Program = Program {
    setup: TREE,
    argv: &["/usr/bin/git", "-C", "tree", "status", "--short"],
    runs: 2,
    prints: "?? new\n",
    ..NOTHING
};

const FIND: Program = Program {
    setup: TREE,
    argv: &[
        "/usr/bin/find",
        "tree",
        "-name",
        ".git",
        "-prune",
        "-o",
        "-empty",
        "-mtime",
        "-9",
        "-print",
    ],
    runs: 2,
    prints: "tree/new\n",
    ..NOTHING
};

/// An image rounds times to seconds, which would make compiled modules stale.
const IMPORTS: Program = Program {
    setup:
        "python3 -m pip install --quiet --no-compile --target packages numpy==2.2.6 pandas==2.3.3
        find packages -exec touch -d 2020-01-01 {} +; python3 -m compileall -qx /tests/ packages",
    argv: &[
        "/usr/bin/python3",
        "-BIc",
        "import sys; sys.path.insert(0, 'packages'); import pandas; print(pandas.Series([1, 2]).sum())",
    ],
    runs: 1,
    prints: "3\n",
    mounts: Mounts::Image("packages"),
};

const PIP_INSTALL: Program = Program {
    setup: "python3 -m pip download --quiet --dest wheels flask==3.1.0 requests==2.32.3",
    argv: &[
        "/bin/sh",
        "-ec",
        "python3 -m pip install -q --no-index --no-cache-dir -f wheels --target site flask requests
        ls -d site/flask; rm -r site",
    ],
    runs: 1,
    prints: "site/flask\n",
    ..NOTHING
};

/// With the toolchain that builds Sedge, copied to where its user can read it.
const CARGO_BUILD: Program = Program {
    setup: r#"toolchain/bin/cargo new -q --vcs none app
        for n in {1..8}; do
            toolchain/bin/cargo new -q --vcs none --lib app/part$n
            echo "part$n.path = 'part$n'" >>app/Cargo.toml
        done"#,
    argv: &[
        "/bin/sh",
        "-ec",
        "export PATH=$PWD/toolchain/bin:$PATH CARGO_HOME=$PWD/home; cd app; cargo run -q; rm -r target",
    ],
    runs: 1,
    prints: "Hello, world!\n",
    ..NOTHING
};

/// It names the processes, since natively there are all the host's besides.
const PS: Program = Program {
    argv: &[
        "/bin/bash",
        "-ec",
        "for n in {1..50}; do sleep 60 & all+=$!,; done
        for n in {1..100}; do ps uq ${all%,}; done | wc -l; kill ${all//,/ }",
    ],
    runs: 1,
    prints: "5100\n",
    ..NOTHING
};

const REDIS_GET: Load = Load {
    example: "redis",
    setup: "redis-cli -p $port set key:__rand_int__ value",
    requests: r"redis-benchmark -p $port -q -n 50000 -t get >/dev/null
        redis-cli -p $port info stats | sed -n 's/^keyspace_hits://p'",
};

const REDIS_SET: Load = Load {
    example: "redis",
    setup: "",
    requests: r"redis-benchmark -p $port -q -n 50000 -t set >/dev/null
        redis-cli -p $port info commandstats |
            sed -n 's/^cmdstat_set:calls=\([0-9]*\),.*failed_calls=0.*/\1/p'",
};

const NGINX: Load = Load {
    example: "nginx",
    setup: "curl -sf --noproxy '*' http://127.0.0.1:$port/ | cmp - site/index.html",
    requests: "wrk -t 1 -c 16 -d 1s http://127.0.0.1:$port/ |
        awk '/Non-2xx|Socket errors/ { exit 1 } /requests in/ { print $1 }'",
};

const PGBENCH: Load = Load {
    example: "postgres",
    setup: "export PGHOST=127.0.0.1 PGPORT=$port PGUSER=postgres
        until pg_isready -q; do sleep 0.1; done; pgbench --initialize --quiet",
    requests: r"PGOPTIONS='-c synchronous_commit=off' \
        pgbench -h 127.0.0.1 -p $port -U postgres -c 2 -t 1500 postgres |
            sed -n 's|.*actually processed: 3000/||p'",
};

pub fn all() -> Vec<Row> {
    let among_mounts = |count| Work::Micro("stat", Mounts::Extra(count));
    let in_image = |program| Program { mounts: Mounts::Image("tree"), ..program };
    let mut rows = vec![
        micro("getppid", 0.4, "getppid"),
        micro("sigprocmask", 0.4, "sigprocmask"),
        micro("signal to oneself", 0.4, "signal"),
        // gVisor's is slow in its first two seconds.
        micro("clock_gettime", 1.1, "clock_gettime warm=3"),
        micro("pread, 4 KiB", 1.2, "pread"),
        micro("pread, two threads and fds", 1.4, "pread-pair"),
        micro("sendto, loopback", 1.4, "sendto"),
        micro("stat", 1.2, "stat"),
        micro("stat, through a link", 1.6, "stat path=deep/b/c/d/link"),
        micro("stat, through ..", 1.6, "stat cd=deep/b/c path=../c/d/../d/file"),
        micro("stat, through ../..", 1.6, "stat cd=deep/b/c path=../../b/c/d/file"),
        row("stat, immutable = true", 0.3, Work::Micro("stat", Mounts::Immutable)),
        micro("open, close", 1.25, "open"),
        micro("chmod", 1.5, "chmod"),
        micro("connect, Unix", 1.5, "connect"),
        micro("pipe ping-pong", 1.15, "pipe"),
        micro("futex ping-pong", 1.15, "futex"),
        micro("mmap, touch, munmap", 1.15, "mmap"),
        micro("thread create, join", 1.3, "thread"),
        micro("fork, wait", 1.35, "fork"),
        micro("fork, wait, 1 GiB dirty", 1.1, "fork heap=1024"),
        micro("fork, exec", 1.2, "exec"),
        micro("posix_spawn", 1.2, "spawn"),
        micro("posix_spawn, 10,000 fds", 1.2, "spawn fds=10000"),
        row("python3 -c pass", 1.2, Work::Program("python", PYTHON_START)),
        wall("the wall", "net = 'host'"),
        wall("the wall, net = \"none\"", "net = 'none'"),
        row("start, against bwrap", 1.0, Work::StartOrBubblewrap),
        row("bash, 200 commands", 1.25, Work::Program("bash", BASH_LOOP)),
        row("sqlite inserts", 1.1, Work::Program("sqlite", SQLITE)),
        row("make -j2", 1.1, Work::Program("make", MAKE)),
        row("git status, 50,000 files", 1.1, Work::Program("git", GIT_STATUS)),
        row("find, 50,000 files", 1.2, Work::Program("git", FIND)),
        row("pip install", 1.1, Work::Program("python", PIP_INSTALL)),
        row("cargo build", 1.1, Work::Program("", CARGO_BUILD)),
        row("image: stat", 0.3, Work::Micro("stat", Mounts::Image("deep"))),
        row(
            "image: a missing name",
            0.3,
            Work::Micro("missing path=deep/b/c/d/none", Mounts::Image("deep")),
        ),
        row("image: git status", 0.7, Work::Program("git", in_image(GIT_STATUS))),
        row("image: find", 0.7, Work::Program("git", in_image(FIND))),
        row("image: numpy and pandas", 1.0, Work::Program("python", IMPORTS)),
        micro("/proc/self/stat", 2.0, "cat path=/proc/self/stat maps=6000 threads=100"),
        micro("/proc/self/statm", 2.0, "cat path=/proc/self/statm maps=6000 threads=100"),
        micro("/proc/self/status", 2.0, "cat path=/proc/self/status maps=6000 threads=100"),
        micro("/proc/self/smaps", 2.0, "cat path=/proc/self/smaps maps=2000"),
        micro("/proc/self/smaps_rollup", 2.0, "cat path=/proc/self/smaps_rollup maps=2000"),
        row("ps, 50 processes", 1.5, Work::Program("bash", PS)),
        micro("System V queue", 2.0, "msg"),
        micro("System V queue, 100 queued", 2.0, "msg size=100"),
        micro("System V semaphore", 2.0, "sem"),
        micro("System V semaphore, one of 100", 2.0, "sem size=100"),
        micro("System V shmat, shmdt", 2.0, "shm"),
        micro("POSIX queue", 2.0, "mq"),
        micro("passing a file", 2.0, "pass"),
        micro("passing a socket", 2.0, "pass size=1"),
        row(
            "encrypted: rereading 4 KiB",
            3.0,
            Work::Micro("reread path=secret/file", Mounts::Encrypted),
        ),
        row(
            "encrypted: appending 100 bytes",
            10.0,
            Work::Micro("append path=secret/file", Mounts::Encrypted),
        ),
        row("redis GET", 1.07, Work::Server(REDIS_GET)),
        row("redis SET", 1.07, Work::Server(REDIS_SET)),
        row("nginx, static file", 1.1, Work::Server(NGINX)),
        row("pgbench", 1.07, Work::Server(PGBENCH)),
        row("pytorch, per step", 1.03, Work::Training),
        row("trace, against strace -f", 0.1, Work::Traced("sqlite", SQLITE)),
        flat("flat: posix_spawn, small to 1 GiB", "spawn", "spawn heap=1024"),
        flat("flat: open, 1k to 10k fds", "open fds=1000", "open fds=10000"),
        flat("flat: mmap, 1k to 10k mappings", "mmap maps=1000", "mmap maps=10000"),
        flat("flat: signal, 1k to 10k threads", "signal threads=1000", "signal threads=10000"),
        flat("flat: thread, 1k to 10k threads", "thread threads=1000", "thread threads=10000"),
        flat(
            "flat: head of maps, 1k to 10k mappings",
            "head path=/proc/self/maps maps=1000",
            "head path=/proc/self/maps maps=10000",
        ),
        flat(
            "flat: /proc/net/tcp, 20 to 200 processes",
            "cat path=/proc/net/tcp children=20",
            "cat path=/proc/net/tcp children=200",
        ),
        flat("flat: queue, 20 to 200 messages", "msg size=20", "msg size=200"),
        flat("flat: semaphore, sets of 100 to 1k", "sem size=100", "sem size=1000"),
        flat_encrypted(
            "flat: encrypted mmap, 5 to 50 MiB",
            "touch path=secret/file size=5",
            "touch path=secret/file size=50",
        ),
        flat_encrypted(
            "flat: encrypted fsync, 5 to 50 MiB",
            "fsync path=secret/file size=5",
            "fsync path=secret/file size=50",
        ),
        Row {
            against: Some(among_mounts(10)),
            ..row("flat: stat, 10 to 100 mounts", 1.0, among_mounts(100))
        },
        row("snapshot: first inference", 0.05, Work::Restore("torch")),
        Row {
            against: Some(Work::Restore("100")),
            ..row("snapshot: 100 MiB to 1 GiB", 2.0, Work::Restore("1024"))
        },
        Row {
            target: Target::MemoryRatio(2.0),
            against: Some(Work::Copies(1)),
            ..row("snapshot: memory, 1 to 10 copies", 2.0, Work::Copies(10))
        },
        memory("memory per process", 2048.0, "processes"),
        memory("memory per thread", 64.0, "threads"),
    ];
    if Path::new("/dev/nvidiactl").exists() {
        rows.push(row("CUDA kernel launch", 1.05, Work::Launch));
    }
    rows
}
