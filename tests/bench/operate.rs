//! Entering an instance, and traffic through an exit or a published port.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::Command;

use anyhow::Result;
use sedge_tests::workload::{Job, Runner, Stage};

use crate::rows::{Row, Target};
use crate::work::{Sample, Work};

/// Two scripts, which find their port in `$0`. Under Sedge one of them is the guest.
#[derive(Clone, Copy)]
pub struct Traffic {
    server: &'static str,
    client: &'static str,
    is_published: bool,
}

const BULK: Traffic = Traffic {
    server: "exec python3 -c 'import socket, sys
server, block = socket.create_server((\"127.0.0.1\", int(sys.argv[1]))), bytearray(1 << 20)
while client := server.accept()[0]:
    while client.recv_into(block): pass' $0",
    client: "dd if=/dev/zero bs=1M count=2048 status=none >/dev/tcp/127.0.0.1/$0",
    is_published: false,
};

const REDIS: Traffic = Traffic {
    server: "exec redis-server --bind 127.0.0.1 --port $0 --save ''",
    client: "redis-benchmark -p $0 -q -n 50000 -t set >/dev/null; redis-cli -p $0 dbsize | grep -x 1",
    is_published: false,
};

pub fn rows() -> [Row; 5] {
    let row = |name, target, work| Row { name, work, target, against: None };
    let through = |name, ratio, traffic, is_published| {
        row(name, Target::Ratio(ratio), Work::Traffic(Traffic { is_published, ..traffic }))
    };
    [
        row("operate: enter", Target::ExtraMs(5.0), Work::Enter),
        through("operate: bulk, an exit", 1.25, BULK, false),
        through("operate: bulk, published", 1.25, BULK, true),
        through("operate: redis, an exit", 1.15, REDIS, false),
        through("operate: redis, published", 1.15, REDIS, true),
    ]
}

/// `words`, and under Sedge `sedge` and its own before them.
fn command(runner: &Runner, stage: &Stage, sedges: &[&str], words: &[&str]) -> Command {
    let (mut command, first) = match runner {
        Runner::Sedge { binary, .. } => (stage.host_command(binary), [sedges, &["--"]].concat()),
        _ => (stage.host_command(words[0]), Vec::new()),
    };
    command.args(&first).args(&words[usize::from(first.is_empty())..]);
    command
}

pub fn enter(runner: &Runner, stage: &Stage) -> Result<Sample> {
    const RUNS: u32 = 40;
    let name = &format!("bench{}", std::process::id());
    let instance = Job::spawn(command(runner, stage, &["exec", "--name", name], &["cat"]))?;
    let visit = || Job::run(command(runner, stage, &["enter", name], &["/bin/true"]));
    instance.wait_until("it could be entered", || visit().is_ok())?;
    let times = (0..RUNS).map(|_| Ok(visit()?.elapsed.as_secs_f64() / f64::from(RUNS)));
    times.sum::<Result<f64>>().map(Sample::from)
}

impl Traffic {
    pub fn sample(&self, runner: &Runner, stage: &Stage) -> Result<Sample> {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let port = &address.port().to_string();
        let side = |is_guest: bool, option: String, script| {
            let runner = if is_guest { runner } else { &Runner::Native };
            command(runner, stage, &["exec", &option], &["bash", "-ec", script, port])
        };
        let server = Job::spawn(side(self.is_published, format!("-p{port}:{port}"), self.server))?;
        server.wait_until("it listened", || TcpStream::connect(address).is_ok())?;
        let client = Job::run(side(!self.is_published, format!("--allow={address}"), self.client))?;
        Ok(client.elapsed.as_secs_f64().into())
    }
}
