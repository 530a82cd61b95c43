//! Runs test suites that other projects wrote, natively and under Sedge, and compares them.

mod catalogue;
mod score;
mod unit;

use std::collections::BTreeSet;
use std::fs;
use std::num::NonZero;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use sedge_tests::workload::{Job, Runner, SedgeCopy, Stage, isolated, repository};

use score::Score;
use unit::{Outcome, Unit};

/// Runs outside suites natively and under Sedge. SEDGE=PATH names the binary to test.
#[derive(Parser)]
struct Options {
    /// Run the units whose names start with one of these, such as `go` or `ltp/pipe`
    prefixes: Vec<String>,
    /// Run a small part of each suite
    #[arg(long)]
    quick: bool,
    /// An installed LTP, with runtest/syscalls and testcases/bin
    #[arg(long, value_name = "DIR")]
    ltp: Option<PathBuf>,
    /// A source tree of posixtestsuite, with its tests built
    #[arg(long, value_name = "DIR")]
    posix: Option<PathBuf>,
    /// Units to run at once
    #[arg(long, short, default_value = "2")]
    jobs: NonZero<usize>,
    /// Ignore the cached native results
    #[arg(long)]
    fresh: bool,
    /// Run native a second time in Sedge's place, which finds the cases that are flaky on Linux
    #[arg(long)]
    noise: bool,
    /// Name the units and exit
    #[arg(long)]
    list: bool,
}

fn select(options: &Options, shared: &Stage) -> Result<Vec<Unit>> {
    type Load<'a> = &'a dyn Fn() -> Option<Result<Vec<Unit>>>;
    let suites: [(&str, Load); 5] = [
        ("cpython", &|| Some(catalogue::cpython(shared))),
        ("go", &|| Some(catalogue::go(shared))),
        ("stress-ng", &|| Some(catalogue::stress_ng(shared))),
        ("posix", &|| options.posix.as_deref().map(catalogue::posix)),
        ("ltp", &|| options.ltp.as_deref().map(catalogue::ltp)),
    ];
    let everything = options.prefixes.is_empty();
    let mut units = Vec::new();
    for (suite, load) in suites {
        if everything || options.prefixes.iter().any(|text| text.split('/').next() == Some(suite)) {
            match load() {
                Some(loaded) => {
                    units.extend(loaded.with_context(|| format!("cannot load {suite}"))?)
                }
                None if everything => eprintln!("{suite} is not run: it needs --{suite} DIR"),
                None => anyhow::bail!("{suite} needs --{suite} DIR"),
            }
        }
    }
    units.retain(|unit| {
        everything || options.prefixes.iter().any(|text| unit.name.starts_with(text))
    });
    units.retain(|unit| unit.quick || !options.quick);
    ensure!(!units.is_empty(), "no unit is selected; --list names them");
    Ok(units)
}

/// Where the native result of `unit` is cached.
fn record_path(unit: &Unit) -> Result<PathBuf> {
    let dir = repository().join("target/suites");
    fs::create_dir_all(&dir)?;
    Ok(dir.join(unit.name.replace('/', "_")))
}

/// The cases of `unit` that pass natively. A cache file holds a stamp, then one case a line.
fn native_passes(unit: &Unit, fresh: bool) -> Result<BTreeSet<String>> {
    let path = record_path(unit)?;
    let stamp = unit.stamp()? + "\n";
    let cached = fs::read_to_string(&path).unwrap_or_default();
    if let Some(cases) = cached.strip_prefix(&stamp).filter(|_| !fresh) {
        return Ok(cases.lines().map(str::to_owned).collect());
    }
    let passed = if unit.attacks_the_kernel()? {
        BTreeSet::new()
    } else {
        unit.run(&Runner::Native)?.passed
    };
    fs::write(path, passed.iter().fold(stamp, |text, case| text + case + "\n"))?;
    Ok(passed)
}

/// Makes the program of `unit`, or takes the one that an earlier run made.
fn build(unit: &Unit, script: &str, shared: &Stage) -> Result<()> {
    let kept = record_path(unit)?.with_added_extension("program");
    let source_changed = unit.source.metadata()?.ctime();
    if kept.metadata().is_ok_and(|program| program.mtime() > source_changed) {
        fs::copy(&kept, &unit.argv[0])?;
    } else {
        shared.shell(script)?;
        let partial = kept.with_added_extension("partial");
        fs::copy(&unit.argv[0], &partial)?;
        fs::rename(partial, kept)?;
    }
    Ok(())
}

fn judge(
    unit: &Unit,
    options: &Options,
    sedge: &Runner,
    shared: &Stage,
    score: &Mutex<Score>,
) -> Result<()> {
    if let Some(script) = &unit.build {
        build(unit, script, shared)?;
    }
    let native = native_passes(unit, options.fresh)?;
    let outcome = (!native.is_empty()).then(|| unit.run(sedge)).transpose()?;
    let Outcome { passed, ending, log } = outcome.unwrap_or_default();
    let log_path = record_path(unit)?.with_added_extension("log");
    fs::write(&log_path, log)?;
    let mut score = score.lock().expect("no worker panics");
    eprintln!("{}: {} of {}", unit.name, native.intersection(&passed).count(), native.len());
    if score.add(unit.suite(), &native, &passed) {
        ending.lines().for_each(|line| eprintln!("    {line}"));
        eprintln!("    All the output is in {}", log_path.display());
    }
    Ok(())
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let shared = Stage::empty()?;
    let units = select(&options, &shared)?;
    if options.list {
        units.iter().for_each(|unit| println!("{}", unit.name));
        return Ok(ExitCode::SUCCESS);
    }
    Job::run(isolated(&shared.host_command("/bin/true"))).context("cannot make namespaces")?;
    let known = repository().join("tests/suites/known.toml");
    let known =
        toml::from_str(&fs::read_to_string(&known)?).with_context(|| format!("in {known:?}"))?;
    let copy = (!options.noise).then(SedgeCopy::new).transpose()?;
    let sedge = copy.as_ref().map_or(Runner::Native, |copy| Runner::sedge(copy.path()));

    let (queue, score) = (
        Mutex::new(units.iter()),
        Mutex::new(if options.noise { Score::default() } else { Score::new(known) }),
    );
    let next = || queue.lock().expect("no worker panics").next();
    let work = || -> Result<()> {
        while let Some(unit) = next() {
            judge(unit, &options, &sedge, &shared, &score).with_context(|| unit.name.clone())?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..options.jobs.get()).map(|_| scope.spawn(work)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("no worker panics"))
    })?;

    let score = score.into_inner().expect("no worker panics");
    print!("{score}");
    Ok(if score.is_green() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
