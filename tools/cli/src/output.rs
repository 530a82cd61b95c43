//! How commands write their results and their failures.

use std::fmt::Display;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use sedge_manifest::Diagnostic;
use sedge_manifest::path::quote;
use sedge_runtime::launcher::Report;
use sedge_runtime::{Error, Notice};

/// The exit status for an error of Sedge's own.
pub const FAILURE: i32 = sedge_pal::process::FAILURE_STATUS as i32;

/// Why a command stopped.
#[derive(Debug)]
pub enum Failed {
    /// Mistakes in a manifest.
    Manifest(Vec<Diagnostic>),
    Other(String),
}

pub type Outcome<T> = Result<T, Failed>;

impl Failed {
    /// Prints the failure on stderr and gives back `status`.
    pub fn report(&self, program: &str, status: i32) -> i32 {
        match self {
            Self::Manifest(diagnostics) => diagnostics.iter().for_each(tell),
            Self::Other(message) => tell(format_args!("{program}: error: {message}")),
        }
        status
    }
}

impl From<Vec<Diagnostic>> for Failed {
    /// The worst come first, so that notes do not push the cause off the top.
    fn from(mut diagnostics: Vec<Diagnostic>) -> Self {
        diagnostics.sort_by_key(|found| std::cmp::Reverse(found.severity));
        Self::Manifest(diagnostics)
    }
}

impl From<Diagnostic> for Failed {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Manifest(vec![diagnostic])
    }
}

impl From<Error> for Failed {
    fn from(error: Error) -> Self {
        match error {
            Error::Manifest(diagnostics) => diagnostics.into(),
            _ => Self::Other(error.to_string()),
        }
    }
}

impl From<String> for Failed {
    fn from(message: String) -> Self {
        Self::Other(message)
    }
}

/// The failure to do something to a file.
pub fn cannot(verb: &str, path: &Path, error: &io::Error) -> Failed {
    format!("cannot {verb} {}: {error}", quote(path)).into()
}

/// Prints a line on stderr in one write. If that fails, there is nowhere left to say so.
pub fn tell(message: impl Display) {
    /// It takes no lock, since the supervisor forks while its threads report.
    struct Stderr;

    impl Write for Stderr {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            Ok(rustix::io::write(rustix::stdio::stderr(), bytes)?)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let _ = Stderr.write_all(format!("{message}\n").as_bytes());
}

/// Prints what an instance's processes have to tell.
pub fn print_report(report: Report) {
    match report {
        Report::Started(_) => {}
        Report::Detached(id) => _ = write(None, format!("{id}\n").as_bytes()),
        Report::Failed(error) => _ = Failed::from(error).report("sedge", FAILURE),
        Report::Notice(notice) => {
            let prefix = match notice {
                Notice::Manifest(_) | Notice::Backtrace(_) => "",
                Notice::Limit(_)
                | Notice::Refused(_)
                | Notice::Crash(_)
                | Notice::TooManyCrashes => "sedge: ",
                Notice::SnapshotFailed(_) | Notice::SnapshotChanged => "sedge: error: ",
                _ => "sedge: warning: ",
            };
            tell(format_args!("{prefix}{notice}"));
        }
    }
}

/// Prints help, the version or a usage error, and gives 0 or, for an error, `status`.
pub fn usage(error: &clap::Error, status: i32) -> i32 {
    let printed = error.print().and_then(|()| io::stdout().flush());
    if error.use_stderr() || printed.is_err() { status } else { 0 }
}

/// Writes to a file, or to stdout for `None` and `-`.
pub fn write(path: Option<&Path>, bytes: &[u8]) -> Outcome<()> {
    match path.filter(|path| *path != Path::new("-")) {
        Some(path) => replace_with(path, |mut file| file.write_all(bytes))
            .map_err(|error| cannot("write", path, &error)),
        None => {
            let mut stdout = io::stdout().lock();
            let written = stdout.write_all(bytes).and_then(|()| stdout.flush());
            Ok(written.map_err(|error| format!("cannot write to standard output: {error}"))?)
        }
    }
}

/// A regular file is replaced whole or not at all: `make` would take half of one for up to date.
pub fn replace_with<E: From<io::Error>>(
    path: &Path,
    fill: impl FnOnce(&fs::File) -> Result<(), E>,
) -> Result<(), E> {
    let old = path.symlink_metadata().ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return fill(&fs::File::create(path)?);
    }
    let draft = path.with_file_name(format!(".sedge-{}.tmp", std::process::id()));
    let file = fs::File::create_new(&draft)?;
    let finish = || {
        old.map_or(Ok(()), |old| file.set_permissions(old.permissions()))?;
        fill(&file)?;
        Ok(fs::rename(&draft, path)?)
    };
    finish().inspect_err(|_| drop(fs::remove_file(&draft)))
}
