//! Keeps nginx and redis under load while their workers are killed at random, and checks that
//! nothing grows and that no request fails without cause.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use rustix::process::{Pid, Signal};
use sedge_tests::workload::{Runner, SedgeCopy, Server};

const CLIENTS: u64 = 4;
const KEYS: u64 = 1000;
/// Memory may grow by this much after the first quarter of the run, as allocators settle.
const SLACK_KIB: u64 = 1024;
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Parser)]
#[command(name = "sedge-soak", about = "Runs nginx and redis under load, and kills their workers")]
struct Options {
    /// How long both servers run
    #[arg(long, default_value_t = 600)]
    seconds: u64,
    /// Chooses the victims
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

struct Subject {
    name: &'static str,
    request: fn(TcpStream, u64) -> Result<()>,
    /// Makes sure that there is a worker to kill.
    provoke: fn(u16) -> Result<()>,
    /// How many workers there are at rest.
    workers: usize,
    /// How many requests a killed worker can have in hand.
    losses_per_kill: u64,
}

fn connect(port: u16) -> Result<TcpStream> {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    Ok(stream)
}

fn fetch(mut stream: TcpStream, _: u64) -> Result<()> {
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    let page = include_str!("../../examples/nginx/site/index.html");
    ensure!(answer.starts_with("HTTP/1.1 200") && answer.ends_with(page), "got {answer:?}");
    Ok(())
}

fn store(mut stream: TcpStream, turn: u64) -> Result<()> {
    let key = turn % KEYS;
    stream.write_all(format!("SET {key} {key}\r\nGET {key}\r\n").as_bytes())?;
    let lines = BufReader::new(stream).lines().take(3).collect::<Result<Vec<_>, _>>()?;
    ensure!(lines.get(2) == Some(&key.to_string()), "got {lines:?}");
    Ok(())
}

/// Redis's workers are the children that save. This one is slowed, so that it can be caught.
fn start_saving(port: u16) -> Result<()> {
    let mut stream = connect(port)?;
    stream.write_all(
        b"CONFIG SET rdb-key-save-delay 1000 stop-writes-on-bgsave-error no\r\nBGSAVE\r\n",
    )?;
    ensure!(BufReader::new(stream).lines().nth(1).is_some(), "BGSAVE got no answer");
    Ok(())
}

/// The children of the guest's first process, below the front and the supervisor.
fn workers(server: &Server) -> Result<Vec<i32>> {
    let children = |pid: i32| -> Result<Vec<i32>> {
        let list = std::fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"))?;
        Ok(list.split_whitespace().map(str::parse).collect::<Result<_, _>>()?)
    };
    let only_child = |pid| children(pid)?.first().copied().context("the server has ended");
    children(only_child(only_child(server.job.pid())?)?)
}

/// Fds and memory in KiB of the whole instance, after each kill.
fn harass(subject: &Subject, server: &Server, options: &Options) -> Result<Vec<[u64; 2]>> {
    let (start, mut random, mut samples) = (Instant::now(), options.seed, Vec::new());
    while start.elapsed().as_secs() < options.seconds || samples.len() < 8 {
        random = random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (subject.provoke)(server.port)?;
        std::thread::sleep(Duration::from_millis(random >> 56));
        let candidates = workers(server)?;
        let Some(&victim) = candidates.get((random >> 33) as usize % candidates.len().max(1))
        else {
            continue;
        };
        rustix::process::kill_process(Pid::from_raw(victim).context("no pid")?, Signal::KILL)?;
        server.job.wait_until("the worker was replaced", || {
            workers(server).is_ok_and(|now| now.len() == subject.workers && !now.contains(&victim))
        })?;
        std::thread::sleep(Duration::from_millis(200));
        samples.push(server.job.usage()?.iter().fold([0, 0], |[fds, kib], process| {
            [fds + process.fds, kib + process.private_kib + process.shared_kib]
        }));
    }
    Ok(samples)
}

fn soak(subject: &Subject, runner: &Runner, options: &Options) -> Result<()> {
    let server = Server::start(runner, subject.name)?;
    let (is_over, made, failed) = (AtomicBool::new(false), AtomicU64::new(0), AtomicU64::new(0));
    let port = server.port;
    let load = || {
        while !is_over.load(SeqCst) {
            let turn = made.fetch_add(1, SeqCst);
            let outcome = connect(port).and_then(|stream| (subject.request)(stream, turn));
            failed.fetch_add(outcome.is_err().into(), SeqCst);
            // Closed connections linger, and the host would run out of ports.
            std::thread::sleep(Duration::from_millis(2));
        }
    };
    let samples = std::thread::scope(|scope| {
        (0..CLIENTS).for_each(|_| drop(scope.spawn(load)));
        let samples = harass(subject, &server, options);
        is_over.store(true, SeqCst);
        samples
    })?;

    let quarters: Vec<_> = samples.chunks(samples.len() / 4).collect();
    let least = |quarter: usize, index: usize| {
        quarters[quarter].iter().map(|sample| sample[index]).min().unwrap_or(0)
    };
    let [fds, kib] = [0, 1].map(|index| [least(1, index), least(3, index)]);
    let (name, kills, failed) = (subject.name, samples.len() as u64, failed.into_inner());
    println!(
        "{name}: {made:?} requests, {failed} failed, {kills} kills; fds {} to {}, KiB {} to {}",
        fds[0], fds[1], kib[0], kib[1]
    );
    ensure!(failed <= kills * subject.losses_per_kill, "{name}: too many requests failed");
    ensure!(fds[1] <= fds[0] + CLIENTS && kib[1] <= kib[0] + SLACK_KIB, "{name} has grown");
    Ok(())
}

fn main() -> Result<()> {
    let (options, sedge) = (Options::parse(), SedgeCopy::new()?);
    let runner = Runner::sedge(sedge.path());
    let nginx = Subject {
        name: "nginx",
        request: fetch,
        provoke: |_| Ok(()),
        workers: 2,
        losses_per_kill: CLIENTS,
    };
    let redis = Subject {
        name: "redis",
        request: store,
        provoke: start_saving,
        workers: 0,
        losses_per_kill: 0,
    };
    std::thread::scope(|scope| {
        let other = scope.spawn(|| soak(&redis, &runner, &options));
        soak(&nginx, &runner, &options).and(other.join().expect("the thread does not panic"))
    })
}
