//! Measures Sedge against native Linux and against its peers, in one run.

mod chart;
mod clusters;
mod operate;
mod peers;
mod report;
mod rows;
mod warm;
mod work;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use rustix::thread::{CpuSet, sched_setaffinity};
use sedge_tests::workload::{Runner, SedgeCopy, Stage, selected};

use report::{Heading, Report, RowResult, RunnerResult, Spread};
use rows::Row;
use work::Sample;

const NATIVE: &str = "native";
const SEDGE: &str = "sedge";

/// Times Sedge against native and every installed peer. SEDGE=PATH names the binary to measure.
#[derive(Parser)]
struct Options {
    /// Run the rows whose names contain one of these
    filters: Vec<String>,
    /// Take at least this many samples of each row
    #[arg(long, default_value_t = 6, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Go on up to this many while a row's interval holds its target
    #[arg(long, value_name = "ROUNDS", default_value_t = 41, value_parser = clap::value_parser!(u32).range(..=999))]
    most_rounds: u32,
    /// Let the peers, which are slow, take part in only this many rounds
    #[arg(long, value_name = "ROUNDS", value_parser = clap::value_parser!(u32).range(1..))]
    peer_rounds: Option<u32>,
    /// Run everything, clients included, on this one CPU
    #[arg(long, value_name = "CPU")]
    pin: Option<usize>,
    /// Leave out runsc, proot, bwrap and Gramine
    #[arg(long)]
    no_peers: bool,
    /// Run native a second time in Sedge's place, which shows this machine's noise
    #[arg(long)]
    noise: bool,
    /// Run this other Sedge in native's place, which shows what a change has cost
    #[arg(long, value_name = "BINARY", conflicts_with = "noise")]
    baseline: Option<PathBuf>,
    /// Write every sample here
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Draw a chart here
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Name the rows and exit
    #[arg(long)]
    list: bool,
}

/// One runner's sample in one round, with that of the row's lighter work if it has any.
type Round = (Sample, Option<Sample>);

fn take_rounds(
    row: &Row,
    runners: &[(&str, Runner)],
    options: &Options,
) -> Result<Vec<Result<Vec<Round>>>> {
    let stage = row.work.prepare()?;
    let light = row.against.map(|work| work.prepare().map(|stage| (work, stage))).transpose()?;
    let take = |runner: &Runner| -> Result<Round> {
        let sample_light = |(work, stage): &(work::Work, Stage)| work.sample(runner, stage);
        Ok((row.work.sample(runner, &stage)?, light.as_ref().map(sample_light).transpose()?))
    };
    let mut results: Vec<Result<Vec<Round>>> = runners.iter().map(|_| Ok(Vec::new())).collect();
    let peer_rounds = options.peer_rounds.unwrap_or(options.rounds) as usize;
    let is_decided = |results: &[Result<Vec<Round>>]| {
        let native = results[0].as_deref().unwrap_or_default();
        score(row, SEDGE, &results[1], native).score.is_none_or(|it| it.decides(row.target.limit()))
    };
    // Round 0 warms each runner up, and is dropped.
    for round in 0..=options.rounds.max(options.most_rounds) as usize {
        if round > options.rounds as usize && is_decided(&results) {
            break;
        }
        let has_peers = round <= peer_rounds && !row.work.excludes_peers();
        let taking_part = if has_peers { runners.len() } else { 2 };
        // Each round starts with another runner, so that none always finds the caches cold.
        for index in (0..taking_part).map(|turn| (turn + round) % taking_part) {
            let Ok(taken) = &mut results[index] else { continue };
            match take(&runners[index].1) {
                Ok(sample) => taken.extend((round > 0).then_some(sample)),
                Err(error) => results[index] = Err(error),
            }
        }
    }
    Ok(results)
}

fn score(
    row: &Row,
    name: &'static str,
    own: &Result<Vec<Round>>,
    native: &[Round],
) -> RunnerResult {
    let mut error = own.as_ref().err().map(|error| format!("{error:#}"));
    let own = own.as_deref().unwrap_or_default();
    if let Some(((own, _), (native, _))) =
        own.iter().zip(native).find(|(a, b)| a.0.result != b.0.result)
    {
        error = Some(format!("it gave {:?}, but native gave {:?}", own.result, native.result));
    }
    let pairs = || own.iter().zip(native).filter(|_| error.is_none());
    let scores = pairs().map(|((sample, light), (native, _))| {
        row.target.score(sample.value, light.as_ref().unwrap_or(native).value)
    });
    let cpu = pairs().filter_map(|(own, native)| Some(own.0.server_cpu? / native.0.server_cpu?));
    RunnerResult {
        name,
        samples: own.iter().map(|(sample, _)| sample.value).collect(),
        score: Spread::of(scores),
        server_cpu_ratio: Spread::of(cpu),
        error,
    }
}

fn measure(row: &Row, runners: &[(&'static str, Runner)], options: &Options) -> RowResult {
    let results = take_rounds(row, runners, options).unwrap_or_else(|error| {
        runners.iter().map(|_| Err(anyhow::anyhow!("in the set-up: {error:#}"))).collect()
    });
    let native = results[0].as_deref().unwrap_or_default();
    let runners =
        runners.iter().zip(&results).map(|((name, _), own)| score(row, name, own, native));
    RowResult { name: row.name, target: row.target, runners: runners.collect() }
}

fn describe_machine(options: &Options) -> Result<Report> {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    Ok(Report {
        cpu: model.map_or("unknown", |(_, name)| name).to_owned(),
        cpus: std::thread::available_parallelism()?.get(),
        kernel: fs::read_to_string("/proc/sys/kernel/osrelease")?.trim().to_owned(),
        pinned_to: options.pin,
        rows: Vec::new(),
    })
}

fn save(report: &Report, options: &Options) -> Result<()> {
    if let Some(path) = &options.json {
        let json = serde_json::to_string_pretty(report)? + "\n";
        fs::write(path, json).with_context(|| format!("cannot write {path:?}"))?;
    }
    if let Some(path) = &options.svg {
        svg::save(path, &chart::draw(report)).with_context(|| format!("cannot write {path:?}"))?;
    }
    Ok(())
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let mut rows = rows::all();
    rows.extend(operate::rows());
    rows.extend(clusters::rows());
    rows.retain(|row| selected(&options.filters, row.name));
    ensure!(!rows.is_empty(), "no row is selected; --list names them");
    if options.list {
        rows.iter().for_each(|row| println!("{}", row.name));
        return Ok(ExitCode::SUCCESS);
    }
    ensure!(
        options.noise || !cfg!(debug_assertions) || std::env::var_os("SEDGE").is_some(),
        "this would measure a debug build; use `cargo run --release`, or set SEDGE"
    );

    let copy = (!options.noise).then(SedgeCopy::new).transpose()?;
    let second = copy.as_ref().map(|copy| (SEDGE, Runner::sedge(copy.path())));
    let baseline = options.baseline.as_deref().map(SedgeCopy::of).transpose()?;
    let first = baseline.as_ref().map_or(Runner::Native, |copy| Runner::sedge(copy.path()));
    let mut runners = vec![(NATIVE, first), second.unwrap_or((NATIVE, Runner::Native))];
    if !options.no_peers {
        runners.extend(peers::installed());
    }
    let mut report = describe_machine(&options)?;
    if let Some(cpu) = options.pin {
        ensure!(cpu < CpuSet::MAX_CPU, "there is no CPU {cpu}");
        let mut only = CpuSet::new();
        only.set(cpu);
        sched_setaffinity(None, &only).with_context(|| format!("cannot pin to CPU {cpu}"))?;
    }

    // Checked first and saved after each row, so that neither a bad path nor Ctrl-C loses a long run.
    for path in options.json.iter().chain(&options.svg) {
        let opened = fs::OpenOptions::new().append(true).create(true).open(path);
        opened.with_context(|| format!("cannot write {path:?}"))?;
    }
    println!("{}, {} CPUs, Linux {}", report.cpu, report.cpus, report.kernel);
    print!("{}", Heading(&runners[1..].iter().map(|(name, _)| *name).collect::<Vec<_>>()));
    for row in &rows {
        let result = measure(row, &runners, &options);
        print!("{result}");
        report.rows.push(result);
        save(&report, &options)?;
    }

    let mut failed = false;
    for row in &report.rows {
        for runner in &row.runners {
            let Some(error) = &runner.error else { continue };
            eprintln!("{} [{}]: {error}", row.name, runner.name);
            failed |= [NATIVE, SEDGE].contains(&runner.name);
        }
    }
    Ok(if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
