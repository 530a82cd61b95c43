//! runc's command line.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use clap::{Parser, Subcommand, ValueEnum};

use crate::create::{self, Created};
use crate::signals::{self, Signals};
use crate::store::{self, Container};
use crate::{exec, features, foreground, host, lifecycle, log};

/// Run containers under Sedge. Engines call this as they call runc
#[derive(Parser)]
#[command(name = "sedge-oci", version = concat!("version ", env!("CARGO_PKG_VERSION")))]
struct Cli {
    /// Where the state of containers is kept [default: /run/sedge-oci, or that name in XDG_RUNTIME_DIR]
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Append errors and warnings to FILE
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// The shape of that file's lines
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: log::Format,
    /// Have systemd make the cgroup, which linux.cgroupsPath names as SLICE:PREFIX:NAME
    #[arg(long)]
    systemd_cgroup: bool,
    /// No effect: all that there is to say is always logged
    #[arg(long)]
    debug: bool,
    /// No effect: a cgroup that is neither named nor needed is left out if it is forbidden
    #[arg(long, value_parser = ["true", "false", "auto"])]
    rootless: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Table,
    Json,
}

#[derive(Subcommand)]
enum Command {
    /// Make a container from a bundle, and leave its program waiting for `start`
    Create(create::Args),
    /// Run the program of a container that has been created
    Start { id: String },
    /// Create and start a container, wait for it and delete it
    Run {
        /// Return once it has started
        #[arg(short, long)]
        detach: bool,
        /// Do not delete it
        #[arg(long)]
        keep: bool,
        #[command(flatten)]
        args: create::Args,
    },
    /// Start another program in a running container
    Exec(exec::Args),
    /// Print a container's state as JSON
    State { id: String },
    /// Send a signal to a container's first process
    Kill {
        /// Send it to all its processes
        #[arg(short, long)]
        all: bool,
        id: String,
        #[arg(default_value = "TERM", value_parser = signals::parse)]
        signal: i32,
    },
    /// Remove a container that is not running
    Delete {
        /// Kill it if it is
        #[arg(short, long)]
        force: bool,
        id: String,
    },
    /// Freeze a container's processes
    Pause { id: String },
    /// Thaw them
    Resume { id: String },
    /// Change a container's limits
    Update {
        /// A file like linux.resources in config.json, or - for standard input
        #[arg(short, long, value_name = "FILE")]
        resources: PathBuf,
        id: String,
    },
    /// List the containers
    List {
        #[arg(short, long, default_value = "table")]
        format: Format,
        /// Print only their names
        #[arg(short, long)]
        quiet: bool,
    },
    /// List the host's pids of a container's processes, with Sedge's own
    Ps {
        #[arg(short, long, default_value = "table")]
        format: Format,
        id: String,
    },
    /// Print what this runtime supports as JSON
    Features,
}

/// Runs this process's command line, and gives its exit code.
pub fn main() -> i32 {
    let ran = match Cli::try_parse() {
        Ok(cli) => run(cli),
        Err(error) if !error.use_stderr() || std::env::args_os().len() == 1 => error.exit(),
        Err(error) => {
            // An engine reads the cause from the log.
            let given = <Cli as clap::CommandFactory>::command().ignore_errors(true).get_matches();
            if let Some(path) = given.get_one::<PathBuf>("log") {
                let _ = log::open(
                    path,
                    given.get_one("log_format").copied().unwrap_or(log::Format::Text),
                );
            }
            Err(anyhow!("{}", error.to_string().trim_start_matches("error: ").trim_end()))
        }
    };
    ran.inspect_err(log::error).unwrap_or(1)
}

fn run(Cli { root, log, log_format, systemd_cgroup, command, .. }: Cli) -> Result<i32> {
    host::keep_fds(match &command {
        Command::Create(args) | Command::Run { args, .. } => args.preserve_fds,
        _ => 0,
    })?;
    log.map(|path| log::open(&path, log_format)).transpose()?;
    let root = &std::path::absolute(root.unwrap_or_else(store::default_root)).context("--root")?;
    let load = |id: &str| Container::load(root, id);
    match command {
        Command::Create(args) => drop(create::create(root, systemd_cgroup, &args, true)?),
        Command::Start { id } => lifecycle::start(&load(&id)?)?,
        Command::Run { detach, keep, args } => {
            if !detach {
                foreground::adopt_orphans()?;
            }
            return run_container(
                create::create(root, systemd_cgroup, &args, detach)?,
                detach,
                keep,
            );
        }
        Command::Exec(args) => return exec::exec(root, &args),
        Command::State { id } => print(format_args!("{:#}", load(&id)?.state()))?,
        Command::Kill { all, id, signal } => lifecycle::kill(&load(&id)?, signal, all)?,
        Command::Delete { force, id } => lifecycle::delete(root, &id, force)?,
        Command::Pause { id } => lifecycle::set_paused(&load(&id)?, true)?,
        Command::Resume { id } => lifecycle::set_paused(&load(&id)?, false)?,
        Command::Update { resources, id } => lifecycle::update(&load(&id)?, &resources)?,
        Command::List { format, quiet } => list(root, format, quiet)?,
        Command::Ps { format, id } => {
            let family =
                load(&id)?.process().map(|(init, _)| host::family(init)).unwrap_or_default();
            let mut pids = family.into_iter().map(|pid| pid.as_raw_pid());
            match format {
                Format::Json => print(serde_json::Value::from_iter(pids))?,
                Format::Table => print("PID").and_then(|()| pids.try_for_each(print))?,
            }
        }
        Command::Features => print(format_args!("{:#}", features::features()))?,
    }
    Ok(0)
}

fn run_container(
    Created { container, init, terminal }: Created,
    is_detached: bool,
    is_kept: bool,
) -> Result<i32> {
    let attend = || {
        let signals = Signals::catch()?;
        lifecycle::start(&container)?;
        if is_detached { Ok(0) } else { foreground::attend(init, &signals, terminal) }
    };
    let ran = attend();
    let stays = ran.is_ok() && (is_detached || is_kept);
    let removed = if stays { Ok(()) } else { lifecycle::destroy(&container) };
    ran.and_then(|code| removed.map(|()| code))
}

fn print(line: impl std::fmt::Display) -> Result<()> {
    writeln!(std::io::stdout(), "{line}").context("cannot write to standard output")
}

fn list(root: &Path, format: Format, is_quiet: bool) -> Result<()> {
    let all = Container::all(root);
    match format {
        _ if is_quiet => all.iter().try_for_each(|container| print(&container.id)),
        Format::Json => print(serde_json::Value::from_iter(all.iter().map(Container::state))),
        Format::Table => {
            let width = all.iter().map(|container| container.id.len()).fold(2, usize::max);
            print(format_args!("{:width$}  {:8}  {:8}  BUNDLE", "ID", "PID", "STATUS"))?;
            all.iter().try_for_each(|it| {
                let pid = it.process().map_or(0, |(pid, _)| pid.as_raw_pid());
                let bundle = sedge_runtime::printable(&it.record.bundle.to_string_lossy());
                print(format_args!("{:width$}  {pid:<8}  {:8}  {bundle}", it.id, it.status()))
            })
        }
    }
}
