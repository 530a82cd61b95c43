//! `sedge run`, `sedge exec` and `sedge restore`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum, ValueHint};
use sedge_manifest::{
    Confinement, ExecError, ExecRequest, LogLevel, Manifest, Net, OuterEnv, Parsed, Variable,
};
use sedge_runtime::launcher::{Launcher, Start};
use sedge_runtime::{Options, Without, exit_code};

use crate::load::{self, Defines};
use crate::output::{FAILURE, Failed, Outcome, print_report, tell};
use crate::{explain, resolver};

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
struct LaunchArgs {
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
    explain: bool,
    #[command(flatten)]
    views: explain::Views,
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
        }
    }

    /// Runs the guest to its end and gives the exit status.
    fn launch(mut self, start: Start, arguments: &[OsString], without: Without) -> Outcome<i32> {
        // A restore changes the working directory.
        if let Some(path) = &mut self.views.perfetto {
            *path = std::path::absolute(&path).unwrap_or_else(|_| path.clone());
        }
        let launcher = prepare(start, arguments, self.options(without))?;
        if self.explain || self.views.summary || self.views.perfetto.is_some() {
            return explain::live(launcher, self.explain, &self.views);
        }
        Ok(to_end(launcher))
    }
}

#[derive(Args)]
pub struct RunArgs {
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
pub struct ExecArgs {
    #[command(flatten)]
    launch: LaunchArgs,
    #[command(flatten)]
    defines: Defines,
    /// Mount a host directory or file read-only, at the same path
    #[arg(long, value_name = "DIR", value_hint = ValueHint::AnyPath)]
    ro: Vec<PathBuf>,
    /// Mount a host directory or file for writing, at the same path
    #[arg(long, value_name = "DIR", value_hint = ValueHint::AnyPath)]
    rw: Vec<PathBuf>,
    /// The guest's network
    #[arg(long, value_parser = ["none", "host"], default_value = "none")]
    net: String,
    /// Pass on or set a variable, besides those for the terminal, locale, user and PATH
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<Variable>,
    /// Pass on the whole environment, secrets included
    #[arg(long)]
    keep_env: bool,
    /// Make the program pid 1, and not a child of it
    #[arg(long)]
    as_pid_1: bool,
    /// The program, which is looked up in PATH, and its arguments
    #[arg(required = true, trailing_var_arg = true, num_args = 1.., value_names = ["CMD", "ARGS"])]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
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
    let manifest =
        accept(load::manifest(name, &args.defines.list)?, &args.launch.options(without))?;
    args.launch.launch(Start::Program(manifest.into()), arguments, without)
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

/// `sedge exec`.
pub fn exec(args: ExecArgs, without: Without) -> Outcome<i32> {
    let (command, arguments) = args.words.split_first().expect("clap requires a command");
    if !args.defines.list.is_empty() {
        tell("sedge: warning: -D has no effect, since exec has no template");
    }
    let mut manifest = match built_in_manifest(command, args.ro, args.rw)? {
        Ok(manifest) => manifest,
        Err(status) => return Ok(status),
    };
    if args.net == "host" {
        manifest.sedge.net = Net::Host;
        resolver::mount_link_targets(&mut manifest);
    }
    if args.keep_env {
        manifest.env.outer = OuterEnv::Host;
    }
    args.env.into_iter().for_each(|variable| manifest.env.add(variable));
    manifest.sedge.as_pid_1 = args.as_pid_1;
    args.launch.launch(Start::Program(manifest.into()), arguments, without)
}

/// The manifest of `sedge exec`, or the exit status for a failure that has been reported.
pub fn built_in_manifest(
    command: &OsString,
    read_only: Vec<PathBuf>,
    read_write: Vec<PathBuf>,
) -> Outcome<Result<Manifest, i32>> {
    let request = ExecRequest::new(command)
        .map_err(|error| format!("cannot find the working directory: {error}"))?;
    let request = ExecRequest { read_only, read_write, ..request };
    Ok(Manifest::for_exec(&request).map_err(|error| {
        let status = match error {
            ExecError::BadMount(..) => FAILURE,
            ExecError::NotExecutable(_) => 126,
            ExecError::NotFound(_) => 127,
        };
        Failed::from(error.to_string()).report("sedge", status)
    }))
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
