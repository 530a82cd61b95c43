//! `sedge run` and `sedge restore`, and what `sedge exec` shares with them.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum, ValueHint};
use sedge_manifest::{Confinement, LogLevel, Manifest, Parsed};
use sedge_runtime::launcher::{Launcher, Start};
use sedge_runtime::{Options, Without, exit_code};

use crate::load::{self, Defines};
use crate::output::{FAILURE, Failed, Outcome, print_report, tell};
use crate::settings::Settings;
use crate::{check, explain};

/// The shape of log lines.
#[derive(Clone, Copy, Default, ValueEnum)]
enum LogFormat {
    /// Lines with Gramine's prefix
    #[default]
    Text,
    /// JSON Lines, with times and durations
    Json,
}

// The options of every command that starts a guest: its wall, its log and its snapshots.
#[derive(Args)]
pub struct LaunchArgs {
    /// What to do when the host lacks a layer of the wall, in place of sedge.confinement
    #[arg(long, value_name = "MODE", value_parser = one_of(&Confinement::NAMES))]
    confinement: Option<Confinement>,
    /// How much to log, in place of loader.log_level
    #[arg(long, value_name = "LEVEL", value_parser = one_of(&LogLevel::NAMES))]
    #[arg(conflicts_with_all = READERS)]
    log_level: Option<LogLevel>,
    /// Append the log to FILE, in place of loader.log_file or standard error
    #[arg(long, value_name = "FILE", conflicts_with_all = READERS)]
    log_file: Option<PathBuf>,
    /// The shape of log lines
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t, conflicts_with_all = READERS)]
    log_format: LogFormat,
    /// Trace the syscalls that SELECTOR names; implies --log-level trace
    #[arg(long, value_name = "SELECTOR")]
    trace: Option<String>,
    /// Where a snapshot goes when the guest reads /dev/sedge/snapshot
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    snapshot_to: Option<PathBuf>,
    /// Let copies from snapshots draw the same keys, as sedge.insecure__share_random_state does
    #[arg(long)]
    insecure_share_random_state: bool,
    /// Trace the run, and say on standard error what went wrong
    #[arg(long)]
    pub explain: bool,
    #[arg(skip)]
    pub setup: explain::Setup,
    #[command(flatten)]
    views: explain::Views,
    #[command(flatten)]
    pub settings: Settings,
}

/// With these, Sedge reads the trace itself and writes no log.
const READERS: [&str; 3] = ["explain", "summary", "perfetto"];

fn one_of<T>(choices: &'static [(&str, T)]) -> impl TypedValueParser<Value = T>
where
    T: Copy + Send + Sync,
{
    PossibleValuesParser::new(choices.iter().map(|&(name, _)| name)).try_map(|text| {
        let found = choices.iter().find(|(name, _)| *name == text);
        found.map(|&(_, value)| value).ok_or("not one of the choices")
    })
}

impl LaunchArgs {
    fn options(&self, insecure_without: Without) -> Options {
        Options {
            confinement: self.confinement,
            log_level: self.log_level,
            log_file: self.log_file.clone(),
            log_format: match self.log_format {
                LogFormat::Text => sedge_runtime::LogFormat::Text,
                LogFormat::Json => sedge_runtime::LogFormat::Json,
            },
            trace: self.trace.clone(),
            snapshot_to: self.snapshot_to.clone(),
            insecure_share_random_state: self.insecure_share_random_state,
            insecure_without,
            names_refusals: self.explain,
            ..self.settings.options()
        }
    }

    /// Runs the guest to its end and gives the exit status.
    pub fn launch(
        mut self,
        start: Start,
        arguments: &[OsString],
        without: Without,
    ) -> Outcome<i32> {
        // A restore changes the working directory.
        if let Some(path) = &mut self.views.perfetto {
            *path = std::path::absolute(&path).unwrap_or_else(|_| path.clone());
        }
        let launcher = prepare(start, arguments, self.options(without))?;
        if self.explain || self.views.summary || self.views.perfetto.is_some() {
            return explain::live(launcher, self.explain.then_some(self.setup), &self.views);
        }
        Ok(to_end(launcher))
    }
}

// The `--changes` option.
#[derive(Args)]
pub struct Changes {
    /// Keep what the guest changes in overlays and images in STORE, and go on from what is there
    #[arg(long = "changes", value_name = "STORE", value_hint = ValueHint::DirPath)]
    pub store: Option<PathBuf>,
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    launch: LaunchArgs,
    #[command(flatten)]
    defines: Defines,
    /// A manifest, a template, or NAME for NAME.manifest; then the guest's arguments
    #[arg(required = true, trailing_var_arg = true, num_args = 1.., value_names = ["MANIFEST", "ARGS"])]
    #[arg(value_hint = ValueHint::FilePath)]
    words: Vec<OsString>,
}

#[derive(Args)]
pub struct RestoreArgs {
    #[command(flatten)]
    launch: LaunchArgs,
    /// Read every page and compare the checksum, even if the file is known to be sound
    #[arg(long)]
    verify: bool,
    /// A variable for the guest to read from /dev/sedge/environment
    #[arg(short, long, value_name = "NAME=VALUE")]
    env: Vec<OsString>,
    /// The snapshot; then arguments for the guest to read from /dev/sedge/arguments
    #[arg(required = true, trailing_var_arg = true, num_args = 1.., value_names = ["FILE", "ARGS"])]
    #[arg(value_hint = ValueHint::FilePath)]
    words: Vec<OsString>,
}

/// The file that the words begin with, and the guest's arguments.
fn split(words: &[OsString]) -> (&Path, &[OsString]) {
    let (file, arguments) = words.split_first().expect("clap requires a file");
    (file.as_ref(), arguments.strip_prefix(&["--".into()]).unwrap_or(arguments))
}

/// `sedge run`.
pub fn run(args: RunArgs, without: Without) -> Outcome<i32> {
    let (name, arguments) = split(&args.words);
    let mut manifest =
        accept(load::manifest(name, &args.defines.list)?, &args.launch.options(without))?;
    if args.changes.store.is_some() {
        if !manifest.fs.all_mounts().any(|mount| mount.is_overlay()) {
            let problem = "--changes has nothing to keep, since the manifest has no overlay";
            return Err(format!("{problem}; give a mount the type \"overlay\" or \"image\"").into());
        }
        manifest.sedge.changes = args.changes.store;
    }
    let is_explained = args.launch.explain;
    let status = args.launch.launch(Start::Program(manifest.clone().into()), arguments, without)?;
    if !is_explained {
        tell_why_not_started(&manifest, status);
    }
    Ok(status)
}

/// The LibOS knows only an errno for a program that cannot run, and `sedge check` knows the fix.
/// Gives whether there was a cause to tell, since a guest may also exit with such a status.
pub fn tell_why_not_started(manifest: &Manifest, status: i32) -> bool {
    let errors =
        if matches!(status, 126 | 127) { check::start_errors(manifest) } else { Vec::new() };
    errors.iter().for_each(tell);
    !errors.is_empty()
}

/// `sedge restore`.
pub fn restore(args: RestoreArgs, without: Without) -> Outcome<i32> {
    let RestoreArgs { launch, verify, env: environment, words } = args;
    if let Some(word) = environment.iter().find(|word| !word.as_bytes().contains(&b'=')) {
        return Err(format!("--env takes NAME=VALUE, and not {word:?}").into());
    }
    let (path, arguments) = split(&words);
    launch.launch(Start::Snapshot { path: path.into(), environment, verify }, arguments, without)
}

/// The manifest, once its notes are printed.
pub fn accept(parsed: Parsed, options: &Options) -> Outcome<Manifest> {
    let remarks = parsed.diagnostics.clone();
    let manifest = parsed.into_result()?;
    if options.log_level_for(&manifest) != LogLevel::None {
        remarks.iter().for_each(tell);
    }
    Ok(manifest)
}

pub fn prepare(start: Start, arguments: &[OsString], options: Options) -> Outcome<Launcher> {
    Ok(Launcher::prepare(start, arguments, options, &print_report)?)
}

/// Gives the exit status, once a failure has been printed.
pub fn to_end(launcher: Launcher) -> i32 {
    // SAFETY: this is the `sedge` executable, and no command starts a thread before it launches.
    let ran = unsafe { launcher.run() };
    ran.map_or_else(|error| Failed::from(error).report("sedge", FAILURE), exit_code)
}
