//! What is measured, and the target of each row.

use std::path::Path;

use serde::Serialize;

use crate::work::{Load, Mounts, Program, Work};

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

fn memory(name: &'static str, kib: f64, kind: &'static str) -> Row {
    Row { name, work: Work::Memory(kind), target: Target::ExtraKib(kib), against: None }
}

fn wall(name: &'static str, key: &'static str) -> Row {
    let against = Some(Work::Start("confinement = 'off'"));
    Row { name, work: Work::Start(key), target: Target::ExtraMs(2.0), against }
}

const PYTHON_START: Program =
    Program { setup: "", argv: &["/usr/bin/python3", "-c", "pass"], runs: 20, prints: "" };

const BASH_LOOP: Program = Program {
    setup: "",
    argv: &["/bin/bash", "-ec", "for n in {1..200}; do /bin/true; done; echo $n"],
    runs: 2,
    prints: "200\n",
};

const SQLITE: Program = Program {
    setup: "",
    argv: &["/usr/bin/sqlite3", "-batch", "-bail", "example.db", ".read commits.sql"],
    runs: 2,
    prints: "3000|9004500500\nok\n",
};

const MAKE: Program = Program {
    setup: "mkdir -p build",
    argv: &["/usr/bin/make", "--always-make", "--old-file=build", "-j2", "check"],
    runs: 2,
    prints: "the parts are linked\n",
};

/// 50,000 files in 500 directories, dated well before the index. The runners see different owners,
/// for which git would read every file again whenever another runner had written the index.
const TREE: &str = "git init -q tree; cd tree; git config core.checkStat minimal
    for dir in {1..500}; do mkdir $dir; touch -d 2020-01-01 $dir/{1..100}; done
    git add .; git -c user.name=x -c user.email=x@example.invalid commit -qm tree; touch new";

const GIT_STATUS: Program = Program {
    setup: TREE,
    argv: &["/usr/bin/git", "-C", "tree", "status", "--short"],
    runs: 2,
    prints: "?? new\n",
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
    let mut rows = vec![
        micro("getppid", 0.4, "getppid"),
        micro("sigprocmask", 0.4, "sigprocmask"),
        micro("signal to oneself", 0.4, "signal"),
        micro("clock_gettime", 1.1, "clock_gettime"),
        micro("pread, 4 KiB", 1.4, "pread"),
        micro("pread, two threads and fds", 1.4, "pread-pair"),
        micro("sendto, loopback", 1.4, "sendto"),
        micro("stat", 1.5, "stat"),
        row("stat, immutable = true", 0.3, Work::Micro("stat", Mounts::Immutable)),
        micro("open, close", 1.5, "open"),
        micro("chmod", 1.5, "chmod"),
        micro("connect, Unix", 1.5, "connect"),
        micro("pipe ping-pong", 1.15, "pipe"),
        micro("futex ping-pong", 1.15, "futex"),
        micro("mmap, touch, munmap", 1.15, "mmap"),
        micro("thread create, join", 1.3, "thread"),
        micro("fork, wait", 1.4, "fork"),
        micro("fork, wait, 1 GiB dirty", 1.1, "fork heap=1024"),
        micro("fork, exec", 1.4, "exec"),
        row("python3 -c pass", 1.3, Work::Program("python", PYTHON_START)),
        wall("the wall", "net = 'host'"),
        wall("the wall, net = \"none\"", "net = 'none'"),
        row("bash, 200 commands", 1.4, Work::Program("bash", BASH_LOOP)),
        row("sqlite inserts", 1.07, Work::Program("sqlite", SQLITE)),
        row("make -j2", 1.2, Work::Program("make", MAKE)),
        row("git status, 50,000 files", 1.2, Work::Program("git", GIT_STATUS)),
        row("find, 50,000 files", 1.2, Work::Program("git", FIND)),
        row("redis GET", 1.07, Work::Server(REDIS_GET)),
        row("redis SET", 1.07, Work::Server(REDIS_SET)),
        row("nginx, static file", 1.07, Work::Server(NGINX)),
        row("pgbench", 1.07, Work::Server(PGBENCH)),
        row("pytorch, per step", 1.03, Work::Training),
        row("trace, against strace -f", 0.1, Work::Traced("sqlite", SQLITE)),
        flat("flat: posix_spawn, small to 1 GiB", "spawn", "spawn heap=1024"),
        flat("flat: open, 1k to 10k fds", "open fds=1000", "open fds=10000"),
        flat("flat: mmap, 1k to 10k mappings", "mmap maps=1000", "mmap maps=10000"),
        flat("flat: signal, 1k to 10k threads", "signal threads=1000", "signal threads=10000"),
        flat("flat: thread, 1k to 10k threads", "thread threads=1000", "thread threads=10000"),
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
