//! The command line: its grammar, and which code each command runs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand, ValueHint};
use sedge_runtime::{Instance, Without};

use crate::load::Defines;
use crate::output::{self, FAILURE, Outcome};
use crate::{
    check, debug, doctor, explain, gramine, image, init, instances, load, oci, ps, run, snapshot,
    syscalls,
};

const EXIT_STATUS: &str = "Exit status: the guest's own; 128+N if signal N ended it; 125 for an \
    error of Sedge's; 126 if the program cannot run; 127 if it is missing.";

/// Run unmodified Linux programs inside the world that a manifest describes
#[derive(Parser)]
#[command(name = "sedge", bin_name = "sedge", version, after_help = EXIT_STATUS)]
struct Cli {
    /// For tests: have run, exec, restore or doctor leave these layers out of the wall
    #[arg(long, value_name = "LAYERS", hide_short_help = true)]
    insecure_without: Option<Without>,
    #[command(subcommand)]
    command: Command,
}

// Building every command's options would slow down each start. A doc comment on a struct of options
// would replace its command's summary, so those have plain ones.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run the program that a manifest describes
    Run(Box<run::RunArgs>),
    /// Run a command without a manifest: system directories read-only, a private /tmp, no network
    Exec(Box<crate::exec::Args>),
    /// Run a command once, and write a manifest that gives it what it used
    Init(init::Args),
    /// Save a running instance to a file, or show what such a file holds
    Snapshot(snapshot::Args),
    /// Start a copy of a saved instance
    Restore(Box<run::RestoreArgs>),
    /// List what a guest has added, changed and removed in the overlays of a store
    Diff(crate::changes::diff::Args),
    /// Make the changes that a store holds in the host's directories
    Apply(crate::changes::apply::Args),
    /// Pull, list or remove container images
    #[command(subcommand)]
    Image(image::Command),
    /// Write the changes to an image's root as a new image, and print its id
    Commit(image::CommitArgs),
    /// Report every mistake in a manifest without running it
    Check {
        #[command(flatten)]
        defines: Defines,
        /// A manifest, a template, NAME for NAME.manifest, or - for standard input
        #[arg(value_hint = ValueHint::FilePath)]
        manifest: PathBuf,
    },
    /// Print the manifest that a template gives
    Render {
        #[command(flatten)]
        defines: Defines,
        /// Write to FILE, not to standard output
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// A template, NAME for NAME.manifest.template, or - for standard input
        #[arg(value_hint = ValueHint::FilePath)]
        template: PathBuf,
    },
    /// Say what went wrong in a traced run, the likeliest cause first
    Explain {
        #[command(flatten)]
        views: explain::Views,
        /// A log at level trace, as text or JSON, or - for standard input
        #[arg(value_hint = ValueHint::FilePath)]
        trace: PathBuf,
    },
    /// List your running instances and their processes, with host pids
    Ps(ps::Args),
    /// Start another program in a running instance, behind the same wall
    Enter(instances::EnterArgs),
    /// Print what a detached instance has written
    Logs {
        /// Go on until the instance ends
        #[arg(short, long)]
        follow: bool,
        /// Its name or the start of its id, as `sedge ps --all` shows them
        instance: String,
    },
    /// Wait until an instance has ended, and exit with its status
    Wait {
        /// Its name or the start of its id, as `sedge ps --all` shows them
        instance: String,
    },
    /// Remove the output and the report of detached instances that have ended
    Rm {
        /// Their names or the starts of their ids, as `sedge ps --all` shows them
        #[arg(required = true)]
        instances: Vec<String>,
    },
    /// End an instance: SIGTERM to its processes, then SIGKILL
    Stop {
        /// How long the processes get before they are killed; 0 kills at once
        #[arg(short, long, value_name = "SECONDS", default_value_t = 10)]
        timeout: u32,
        /// Its name or the start of its id, as `sedge ps` shows them
        instance: String,
    },
    /// Be the OCI runtime of podman, Docker or containerd, with runc's commands
    #[command(disable_help_flag = true)]
    Oci {
        /// See `sedge oci --help`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Run a guest in gdb, or attach gdb to one
    Debug(debug::Args),
    /// Show how far each of Linux's syscalls is supported
    Syscalls {
        /// Print the whole table as a Markdown page
        #[arg(long, conflicts_with = "names")]
        markdown: bool,
        /// Only these calls or classes
        names: Vec<String>,
    },
    /// Tell what this host offers to confine a guest, and what follows from that
    Doctor,
    /// Make the links that let Sedge stand in for gramine-direct and Gramine's other commands
    GramineLinks {
        /// Replace files of the same names
        #[arg(long)]
        force: bool,
        /// Where the links go, usually a directory in PATH
        #[arg(value_name = "DIR", value_hint = ValueHint::DirPath)]
        directory: PathBuf,
    },
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    Man {
        /// Write a page for sedge and one for each command into DIR
        #[arg(short, long, value_name = "DIR", value_hint = ValueHint::DirPath)]
        output: Option<PathBuf>,
    },
}

/// Runs the command line `args`, `argv[0]` included, and gives the exit status. Nothing is left
/// in a buffer.
pub fn main(args: Vec<OsString>) -> i32 {
    let name = args.first().and_then(|program| Path::new(program).file_name());
    if let Some(personality) = name.and_then(gramine::personality) {
        return personality(&args);
    }
    if name.is_some_and(|name| name == oci::PROGRAM) {
        return oci::hand_over(&args[1..]);
    }
    match Cli::try_parse_from(args) {
        Ok(cli) => dispatch(cli).unwrap_or_else(|failed| failed.report("sedge", FAILURE)),
        Err(error) => output::usage(&error, FAILURE),
    }
}

fn dispatch(cli: Cli) -> Outcome<i32> {
    let without = cli.insecure_without.unwrap_or_default();
    if let Command::Ps(_)
    | Command::Logs { .. }
    | Command::Wait { .. }
    | Command::Rm { .. }
    | Command::Stop { .. } = cli.command
    {
        Instance::sweep();
    }
    match cli.command {
        Command::Run(args) => return run::run(*args, without),
        Command::Exec(args) => return crate::exec::command(*args, without),
        Command::Init(args) => return init::command(&args),
        Command::Oci { arguments } => return Ok(oci::hand_over(&arguments)),
        Command::Debug(args) => return debug::command(&args),
        Command::Restore(args) => return run::restore(*args, without),
        Command::Snapshot(args) => snapshot::command(args)?,
        Command::Diff(args) => crate::changes::diff::command(&args)?,
        Command::Apply(args) => crate::changes::apply::command(&args)?,
        Command::Image(command) => image::command(command)?,
        Command::Commit(args) => image::commit(args)?,
        Command::Check { defines, manifest } => check::command(&manifest, &defines.list)?,
        Command::Render { defines, output, template } => {
            let rendered = load::read(&load::find(&template, true))?.render(&defines.list)?;
            output::write(output.as_deref(), rendered.text().as_bytes())?;
        }
        Command::Explain { views, trace } => explain::command(&trace, &views)?,
        Command::Ps(args) => ps::list(&args)?,
        Command::Enter(args) => return instances::enter(args),
        Command::Logs { follow, instance } => instances::logs(&instance, follow)?,
        Command::Wait { instance } => return instances::wait(&instance),
        Command::Rm { instances } => instances::remove(&instances)?,
        Command::Stop { timeout, instance } => {
            Instance::find(&instance)?.stop(Duration::from_secs(timeout.into()))?
        }
        Command::Syscalls { markdown, names } => syscalls::command(&names, markdown)?,
        Command::Doctor => return doctor::command(without),
        Command::GramineLinks { force, directory } => gramine::make_links(&directory, force)?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "sedge", &mut script);
            output::write(None, &script)?;
        }
        Command::Man { output } => man(output.as_deref())?,
    }
    Ok(0)
}

fn man(directory: Option<&Path>) -> Outcome<()> {
    let Some(directory) = directory else {
        let mut page = Vec::new();
        clap_mangen::Man::new(Cli::command()).render(&mut page).map_err(|e| e.to_string())?;
        return output::write(None, &page);
    };
    std::fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), directory))
        .map_err(|error| output::cannot("write to", directory, &error))
}
