//! Runs real applications natively and under Sedge, and compares what they print.

mod cases;
mod debuggers;
mod gramine;
mod install;
mod newcomer;
mod operate;
mod pytorch;
mod scale;
mod snapshot;
mod terminal;
mod tools;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;
use sedge_tests::workload::{Caller, Runner, SedgeCopy, selected};

use cases::{Case, Check};

/// Tests real applications natively and under Sedge. SEDGE=PATH names the binary to test.
#[derive(Parser)]
struct Options {
    /// Run the cases whose names contain one of these
    filters: Vec<String>,
    /// Leave out the cases whose names contain this
    #[arg(long, value_name = "TEXT")]
    skip: Vec<String>,
    /// Run only the native half, to check the cases themselves
    #[arg(long)]
    native: bool,
    #[command(flatten)]
    caller: Caller,
    /// Run the jobs on two nodes, in place of the other cases
    #[arg(long)]
    clusters: bool,
    /// Run lldb, Firefox and the other large tools, in place of the other cases
    #[arg(long, conflicts_with = "clusters")]
    large_tools: bool,
    /// Also train on the PyTorch in this conda prefix
    #[arg(long, value_name = "DIR")]
    conda: Option<PathBuf>,
    /// Name the cases and exit
    #[arg(long)]
    list: bool,
}

#[derive(Default)]
struct Tally {
    passed: u32,
    failed: u32,
    /// Who starts Sedge. The native half is the same for all, since some programs refuse root.
    caller: Caller,
}

impl Tally {
    fn record<T>(&mut self, name: &str, way: &str, run: impl FnOnce() -> Result<T>) -> Option<T> {
        let start = Instant::now();
        let result = run();
        let verdict = if result.is_ok() { "ok" } else { "FAILED" };
        println!("{verdict:6} {name} [{way}] {:.1?}", start.elapsed());
        match &result {
            Ok(_) => self.passed += 1,
            Err(error) => {
                self.failed += 1;
                format!("{error:#}").lines().for_each(|line| println!("         {line}"));
            }
        }
        result.ok()
    }

    fn run(&mut self, case: &Case, sedges: &[(&str, Runner)]) {
        let caller = self.caller;
        match &case.check {
            Check::Agrees { expected, transcript } => {
                let native = self.record(case.name, "native", || {
                    let text = transcript(&Runner::Native)?;
                    ensure!(text.contains(expected), "expected {expected:?} in:\n{text}");
                    Ok(text)
                });
                for (way, runner) in sedges {
                    self.record(case.name, way, || {
                        let Some(native) = &native else { anyhow::bail!("it fails natively") };
                        let text = caller.during(|| transcript(runner))?;
                        ensure!(text == *native, "native:\n{native}\nunder Sedge:\n{text}");
                        Ok(())
                    });
                }
            }
            Check::BothPaths(check) => {
                for (way, runner) in sedges {
                    self.record(case.name, way, || caller.during(|| check(runner)));
                }
            }
            Check::Once(check) => {
                if let Some((way, runner)) = sedges.first() {
                    self.record(case.name, way, || caller.during(|| check(runner)));
                }
            }
        }
    }
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let is_root = rustix::process::geteuid().is_root();
    ensure!(is_root || !options.caller.stay_root, "--stay-root needs root");
    let conda = options.conda.map(std::path::absolute).transpose()?;
    let mut cases = match options {
        Options { clusters: true, .. } => cases::clusters(),
        Options { large_tools: true, .. } => cases::large_tools(),
        _ => cases::all(conda),
    };
    cases.retain(|case| selected(&options.filters, case.name));
    cases.retain(|case| !options.skip.iter().any(|text| case.name.contains(text)));
    ensure!(!cases.is_empty(), "no case is selected; --list names them");
    if options.list {
        cases.iter().for_each(|case| println!("{}", case.name));
        return Ok(ExitCode::SUCCESS);
    }

    let copy = (!options.native).then(SedgeCopy::new).transpose()?;
    let mut sedges = Vec::new();
    if let Some(copy) = &copy {
        let trapping = Runner::Sedge { binary: copy.path(), patch: false, options: Vec::new() };
        sedges = vec![("sedge", Runner::sedge(copy.path())), ("no patch", trapping)];
    }
    let mut tally = Tally { caller: options.caller, ..Tally::default() };
    for case in &cases {
        tally.run(case, &sedges);
    }
    println!("{} passed, {} failed", tally.passed, tally.failed);
    Ok(if tally.failed == 0 && tally.passed > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
