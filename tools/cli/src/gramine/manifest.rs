//! `gramine-manifest` and `gramine-manifest-check`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::Parser;
use sedge_manifest::{Manifest, Severity, Source};

use super::{FAILURE, USAGE};
use crate::load::{self, Defines};
use crate::output::{self, Failed, Outcome, tell};

/// Render a manifest template, check it, and hash its trusted files
#[derive(Parser)]
#[command(name = "gramine-manifest", args_override_self = true)]
struct Render {
    #[command(flatten)]
    defines: Defines,
    /// Check the keys and their types (the default)
    #[arg(long, overrides_with = "no_check")]
    check: bool,
    /// Check only that the result is TOML
    #[arg(long)]
    no_check: bool,
    /// Hash the trusted files inside DIR
    #[arg(long, value_name = "DIR")]
    chroot: Option<PathBuf>,
    /// The template's text, in place of INFILE
    #[arg(short = 'c', long, value_name = "TEMPLATE", conflicts_with = "infile")]
    #[arg(allow_hyphen_values = true)]
    string: Option<String>,
    /// The template, or - for standard input
    #[arg(required_unless_present = "string")]
    infile: Option<PathBuf>,
    /// The manifest to write; by default, or for -, standard output
    outfile: Option<PathBuf>,
}

/// Check the keys and types of a rendered manifest
#[derive(Parser)]
#[command(name = "gramine-manifest-check")]
struct Check {
    /// The manifest, or - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
}

pub(super) fn render(args: &[OsString]) -> i32 {
    const NAME: &str = "gramine-manifest";
    let args = match Render::try_parse_from(args) {
        Ok(args) => args,
        Err(error) => return output::usage(&error, USAGE),
    };
    let template = match &args.infile {
        Some(path) => load::read(path),
        None => Ok(Source::new("<string>", args.string.as_deref().unwrap_or_default())),
    };
    // To Gramine, naming a file that is not there is a usage error.
    let is_missing = |path: &PathBuf| path != Path::new("-") && !path.exists();
    let status = if args.infile.as_ref().is_some_and(is_missing) { USAGE } else { FAILURE };
    let outcome = template.map_err(Failed::from).and_then(|template| write(&template, &args));
    outcome.map_or_else(|failed| failed.report(NAME, status), |()| 0)
}

fn write(template: &Source, args: &Render) -> Outcome<()> {
    let source = template.render(&args.defines.list)?;
    let parsed = Manifest::parse(&source);
    let manifest = if args.no_check {
        parsed.draft.ok_or(parsed.diagnostics)?
    } else {
        let notes = parsed.diagnostics.clone();
        parsed.into_result().inspect(|_| notes.iter().for_each(tell))?
    };
    let text = sedge_manifest::expand(&source, &manifest, args.chroot.as_deref())?;
    output::write(args.outfile.as_deref(), &text)
}

pub(super) fn check(args: &[OsString]) -> i32 {
    const NAME: &str = "gramine-manifest-check";
    let parsed = match Check::try_parse_from(args).map(|args| load::read(&args.file)) {
        Ok(Ok(source)) => Manifest::parse(&source),
        Ok(Err(unreadable)) => return Failed::from(unreadable).report(NAME, USAGE),
        Err(error) => return output::usage(&error, USAGE),
    };
    if parsed.draft.is_none() {
        return Failed::from(parsed.diagnostics).report(NAME, USAGE);
    }
    let (errors, notes): (Vec<_>, Vec<_>) =
        parsed.diagnostics.iter().partition(|found| found.severity == Severity::Error);
    notes.iter().for_each(tell);
    let report: String =
        errors.iter().map(|found| format!("error in manifest: {found}\n")).collect();
    match output::write(None, report.as_bytes()) {
        Ok(()) if errors.is_empty() => 0,
        Ok(()) => FAILURE,
        Err(failed) => failed.report(NAME, FAILURE),
    }
}
