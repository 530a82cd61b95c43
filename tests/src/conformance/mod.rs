//! The conformance runner: runs cases natively and under Sedge, and requires that they agree.

mod case;
mod compile;
mod interrupt;
mod judge;
mod known;
mod launch;
mod options;
mod outside;
mod process;
mod record;
mod report;
mod root;
mod stage;

use std::path::Path;
use std::sync::Mutex;

use anyhow::{Result, ensure};

use case::{Case, Filters, Mode};
use judge::Verdict;
use known::KnownDifferences;
use launch::Launcher;
pub use options::Options;
use record::Record;
use report::Report;
use stage::Stage;

const SUITE_DIR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/conformance");

/// Runs what `options` select and prints the report. Returns whether everything passed.
pub fn run(options: &Options) -> Result<bool> {
    let sedge =
        if options.native || options.list { None } else { Some(crate::try_sedge_binary()?) };
    process::catch_interrupts();
    let stage = Stage::create(options)?;
    let filters = Filters::new(&options.filters);
    let suite = options.suite.as_deref().unwrap_or(Path::new(SUITE_DIR));
    let mut report = Report::default();

    let mut cases = match &options.dir {
        Some(dir) => outside::cases(dir, options, &stage)?,
        None => compile::cases(suite, &filters, options, &stage, &mut report)?,
    };
    cases.retain(|case| filters.selects(&case.id));
    let selected: Vec<String> = cases.iter().map(|case| case.id.clone()).collect();
    cases.retain(|case| case.may_run_in(options.mode));
    if report.all_passed() {
        filters.require_matches(&cases)?;
    }
    if options.list {
        cases.iter().for_each(|case| println!("{}", case.id));
        return Ok(report.all_passed());
    }

    let launcher = Launcher::new(options, &stage, sedge.as_deref())?;
    if options.command {
        ensure!(cases.len() == 1, "--command needs one case, but {} are selected", cases.len());
        let mode = (!options.native).then(|| options.mode.unwrap_or(Mode::Default));
        println!("{}", launcher.shell_command(&cases[0], mode)?);
        eprintln!("Remove {} when you are done.", stage.keep()?.display());
        return Ok(true);
    }

    let mut known = match (&options.known, &options.dir) {
        (Some(file), _) => KnownDifferences::read(file)?,
        (None, None) => KnownDifferences::read(&suite.join("known-differences.txt"))?,
        (None, Some(_)) => KnownDifferences::default(),
    };
    if options.suite.is_none() && options.dir.is_none() && launcher.lacks_datagrams()? {
        known.extend(KnownDifferences::read(&suite.join("known-without-datagrams.txt"))?);
    }
    let record =
        if options.records(Mode::NoPatch) { Record::new(suite)? } else { Record::default() };
    for id in known.ids().chain(record.nameless.ids()).filter(|id| filters.selects(id)) {
        if !selected.iter().any(|case| case == id) {
            report.add(id, Verdict::Failed("a known difference, but there is no such case".into()));
        }
    }

    let rounds: Vec<&Case> = (0..options.repeat).flat_map(|_| &cases).collect();
    let shared_report = Mutex::new(&mut report);
    in_parallel(&rounds, options.jobs, |case| {
        let verdict = judge::judge(case, options, &launcher, &known, &record)?;
        shared_report.lock().expect("no thread panics while it reports").add(&case.id, verdict);
        Ok(())
    })?;
    if let Some(sedge) = sedge.as_deref().filter(|_| options.records_all()) {
        let is_whole = report.judged_all();
        for call in record.unreached(sedge)? {
            let verdict = match is_whole {
                true => Verdict::Failed("shown as supported, but no case makes the call".into()),
                false => Verdict::NotJudged("no case makes the call on this host".into()),
            };
            report.add(&format!("syscalls/{call}"), verdict);
        }
    }
    if options.mode == Some(Mode::Snapshot) {
        println!("{}", interrupt::summary());
    }
    print!("{report}");
    ensure!(
        options.dir.is_none() || report.judged_any(),
        "no program ran well enough natively to be judged"
    );
    Ok(report.all_passed())
}

/// Maps `items` on `jobs` threads, and keeps their order. A thread stops at its first error.
fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    jobs: usize,
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let queue = Mutex::new(items.iter().enumerate());
    let take = || queue.lock().expect("taking an item cannot panic").next();
    let worker = || -> Result<Vec<(usize, R)>> {
        std::iter::from_fn(take).map(|(index, item)| Ok((index, work(item)?))).collect()
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..jobs.max(1)).map(|_| scope.spawn(worker)).collect();
        let mut results = Vec::new();
        for thread in threads {
            results.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        results.sort_by_key(|(index, _)| *index);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    })
}
