//! `sedge run` and `sedge exec`, up to the launch.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum, ValueHint};
use sedge_manifest::{
    Confinement, ExecError, ExecRequest, LogLevel, Manifest, Net, OuterEnv, Parsed, Variable,
};

use crate::cli::Defines;
use crate::output::{FAILURE, Failed, Outcome, tell};
use crate::{explain, launch, load, resolver, snapshot};

/// The shape of log lines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    /// Lines with Gramine's prefix
    #[default]
    Text,
    /// JSON Lines, with times and durations
    Json,
}

// The options of every command that starts a guest: its wall, its log and its snapshots.
#[derive(Args, Default)]
pub struct LogArgs {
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

impl LogArgs {
    pub fn json() -> Self {
        Self { log_format: LogFormat::Json, ..Self::default() }
    }

    /// Makes the paths absolute, before the working directory changes.
    pub fn anchor(&mut self) {
        for path in [&mut self.log_file, &mut self.snapshot_to, &mut self.views.perfetto]
            .into_iter()
            .flatten()
        {
            *path = std::path::absolute(&path).unwrap_or_else(|_| path.clone());
        }
    }

    pub fn apply(&self, manifest: &mut Manifest) {
        manifest.sedge.confinement = self.confinement.unwrap_or(manifest.sedge.confinement);
        manifest.sedge.share_random_state |= self.insecure_share_random_state;
        let implied = self.trace.is_some().then_some(LogLevel::Trace);
        manifest.log_level = self.log_level.or(implied).unwrap_or(manifest.log_level);
        if self.log_file.is_some() {
            manifest.log_file.clone_from(&self.log_file);
        }
    }
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    log: LogArgs,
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
    log: LogArgs,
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

/// `sedge run`.
pub fn run(args: RunArgs) -> Outcome<i32> {
    let (name, arguments) = args.words.split_first().expect("clap requires a manifest");
    let arguments = arguments.strip_prefix(&["--".into()]).unwrap_or(arguments);
    let manifest = accept(load::manifest(Path::new(name), &args.defines.list)?, &args.log)?;
    start(&manifest, arguments, args.log)
}

/// `sedge exec`.
pub fn exec(args: ExecArgs) -> Outcome<i32> {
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
    args.log.apply(&mut manifest);
    start(&manifest, arguments, args.log)
}

/// The manifest of `sedge exec`, or the exit status for a failure that has been reported.
pub fn built_in_manifest(
    command: &OsString,
    read_only: Vec<PathBuf>,
    read_write: Vec<PathBuf>,
) -> Outcome<Result<Manifest, i32>> {
    let cwd = std::env::current_dir();
    let request = ExecRequest {
        command: command.clone(),
        read_only,
        read_write,
        cwd: cwd.map_err(|error| format!("cannot find the working directory: {error}"))?,
        search_path: std::env::var_os("PATH"),
        uid: rustix::process::geteuid().as_raw(),
        gid: rustix::process::getegid().as_raw(),
    };
    Ok(Manifest::for_exec(&request).map_err(|error| {
        let status = match error {
            ExecError::BadMount(..) => FAILURE,
            ExecError::NotExecutable(_) => 126,
            ExecError::NotFound(_) => 127,
        };
        Failed::from(error.to_string()).report("sedge", status)
    }))
}

/// The manifest with the options applied, once its notes are printed.
pub fn accept(parsed: Parsed, log: &LogArgs) -> Outcome<Manifest> {
    let remarks = parsed.diagnostics.clone();
    let mut manifest = parsed.into_result()?;
    log.apply(&mut manifest);
    if manifest.log_level != LogLevel::None {
        remarks.iter().for_each(tell);
    }
    Ok(manifest)
}

/// Runs the guest to its end and gives the exit status.
pub fn start(manifest: &Manifest, arguments: &[OsString], log: LogArgs) -> Outcome<i32> {
    begin(manifest, Beginning::Arguments(arguments), log)
}

/// What an instance starts from.
pub enum Beginning<'a> {
    Arguments(&'a [OsString]),
    Snapshot(snapshot::Restored),
}

pub fn begin(manifest: &Manifest, beginning: Beginning<'_>, log: LogArgs) -> Outcome<i32> {
    let LogArgs { log_format, trace, snapshot_to, .. } = log;
    if log.explain || log.views.summary || log.views.perfetto.is_some() {
        let traced = LogArgs { trace, snapshot_to, ..LogArgs::json() };
        let start = |manifest: &Manifest| begin(manifest, beginning, traced);
        return explain::live(manifest, log.explain, &log.views, start);
    }
    let (argv, env, restored) = match beginning {
        Beginning::Snapshot(restored) => (Vec::new(), Vec::new(), Some(restored)),
        Beginning::Arguments(words) => {
            let arguments: Vec<_> = words.iter().map(|word| word.as_bytes().to_vec()).collect();
            if manifest.log_level != LogLevel::None {
                manifest.dropped_arguments(&arguments).iter().for_each(tell);
            }
            (manifest.argv(&arguments)?, manifest.environment(&load::host_environment())?, None)
        }
    };
    let snapshots = snapshot::Options { destination: snapshot_to, restored };
    Ok(launch::run(manifest, launch::Options { argv, env, log_format, trace, snapshots }))
}
