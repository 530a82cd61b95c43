//! `sedge explain` and `sedge run --explain`: what a trace says, in a few lines.

mod causes;
mod fixes;
mod mounts;
mod perfetto;
mod processes;
mod refusals;
mod summary;
mod suspects;

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use causes::Causes;
pub use causes::is_bytecode_cache;
pub use fixes::Setup;
use indicatif::{ProgressBar, ProgressStyle};
use perfetto::Timeline;
use sedge_manifest::path::quote;
use sedge_runtime::launcher::Launcher;
use summary::Summary;

use crate::output::{self, Outcome, cannot, tell};
use crate::trace::{self, Event};
use crate::traced;

// What to make of a trace besides the explanation.
#[derive(clap::Args, Default)]
pub struct Views {
    /// Print calls, errors and time for each syscall
    #[arg(long)]
    pub summary: bool,
    /// Write a timeline by process and thread, which Perfetto opens
    #[arg(long, value_name = "FILE")]
    pub perfetto: Option<PathBuf>,
}

struct Analysis {
    causes: Option<Causes>,
    summary: Option<Summary>,
    timeline: Option<Timeline>,
}

impl Analysis {
    fn new(explain: Option<Setup>, views: &Views) -> Outcome<Self> {
        Ok(Self {
            causes: explain.map(Causes::new),
            summary: views.summary.then(Summary::default),
            timeline: views.perfetto.as_deref().map(Timeline::create).transpose()?,
        })
    }

    fn read(&mut self, log: impl BufRead) -> io::Result<u64> {
        trace::read(log, |record| {
            if let Some(causes) = &mut self.causes {
                causes.add(record);
            }
            if let (Some(summary), Event::Call(call)) = (&mut self.summary, &record.event) {
                summary.add(call);
            }
            if let Some(timeline) = &mut self.timeline {
                timeline.add(record);
            }
        })
    }

    /// `status` is the guest's, if it is known.
    fn finish(self, status: Option<i32>) -> Outcome<String> {
        self.timeline.map(Timeline::finish).transpose()?;
        let causes = self.causes.map(|causes| causes.report(status));
        Ok(causes.into_iter().chain(self.summary.map(Summary::report)).collect())
    }
}

/// `sedge explain`.
pub fn command(path: &Path, views: &Views) -> Outcome<()> {
    let source = if path == Path::new("-") { Path::new("/dev/stdin") } else { path };
    let unreadable = |error| cannot("read", path, &error);
    let file = File::open(source).map_err(unreadable)?;
    let about = file.metadata().map_err(unreadable)?;
    if views
        .perfetto
        .as_ref()
        .is_some_and(|to| to.canonicalize().ok() == source.canonicalize().ok())
        && about.is_file()
    {
        return Err(format!("the timeline would overwrite the trace {}", quote(path)).into());
    }
    let mut analysis =
        Analysis::new((!views.summary && views.perfetto.is_none()).then(Setup::default), views)?;
    let progress = progress(about.is_file().then_some(about.len()));
    let count = analysis.read(BufReader::with_capacity(1 << 18, progress.wrap_read(file)));
    progress.finish_and_clear();
    if count.map_err(unreadable)? == 0 {
        let hint = "record one with `sedge run --log-level trace --log-file FILE`";
        return Err(format!("{} holds no line of a Sedge log; {hint}", quote(path)).into());
    }
    output::write(None, analysis.finish(None)?.as_bytes())
}

/// It shows only when stderr is a terminal.
fn progress(len: Option<u64>) -> ProgressBar {
    let (bar, template) = match len {
        Some(len) => {
            (ProgressBar::new(len), "reading {wide_bar} {bytes}/{total_bytes}, {eta} left")
        }
        None => (ProgressBar::no_length(), "reading {bytes}"),
    };
    bar.with_style(ProgressStyle::with_template(template).expect("the template is valid"))
}

/// Runs a guest, and reports on stderr when its first process has ended.
pub fn live(launcher: Launcher, explain: Option<Setup>, views: &Views) -> Outcome<i32> {
    let mut analysis = Analysis::new(explain, views)?;
    let read = move |log: &mut dyn BufRead| Ok((analysis.read(log)? > 0).then_some(analysis));
    traced::run(launcher, read, |analysis, status| {
        // With no trace, the launch has failed and has said why.
        if let Some(analysis) = analysis {
            let report = analysis.finish(Some(status))?;
            if !report.is_empty() {
                tell(report.trim_end());
            }
        }
        Ok(())
    })
}
