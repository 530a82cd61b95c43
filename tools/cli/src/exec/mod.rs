//! `sedge exec`: a manifest from options.

mod hints;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use clap::{ArgGroup, ValueHint};
use sedge_manifest::{Bind, ExecError, ExecRequest, ExecRoot, Manifest, OuterEnv, Variable};
use sedge_runtime::Without;
use sedge_runtime::launcher::Start;

use crate::explain::Setup;
use crate::load::Defines;
use crate::output::{FAILURE, Failed, Outcome, tell};
use crate::run::{Changes, LaunchArgs};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("system").args(["image", "root"]))]
pub struct Args {
    /// Run in a container image: a name such as python:3.12, oci:DIR[:TAG], oci-archive:FILE or docker-archive:FILE
    #[arg(long, value_name = "REF", value_parser = NonEmptyStringValueParser::new())]
    image: Option<String>,
    /// Run in the unpacked system DIR, which itself stays as it is
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    root: Option<PathBuf>,
    /// The user of the image to run as, by name or number
    #[arg(short, long, value_name = "USER[:GROUP]", requires = "system")]
    user: Option<String>,
    /// Run PROGRAM in place of the image's entrypoint and command; "" for no entrypoint
    #[arg(long, value_name = "PROGRAM", requires = "system")]
    entrypoint: Option<OsString>,
    /// Mount a host directory or file read-only, at the same path or at DST
    #[arg(long, value_name = "SRC[:DST]", value_hint = ValueHint::AnyPath)]
    ro: Vec<OsString>,
    /// Mount a host directory or file for writing, at the same path or at DST
    #[arg(long, value_name = "SRC[:DST]", value_hint = ValueHint::AnyPath)]
    rw: Vec<OsString>,
    /// Mount a host directory as an overlay: the guest can change it, and the host's stays as it is
    #[arg(long, value_name = "SRC[:DST]", value_hint = ValueHint::DirPath)]
    cow: Vec<OsString>,
    /// Mount an empty directory in memory
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    tmpfs: Vec<PathBuf>,
    #[command(flatten)]
    changes: Changes,
    /// Start in DIR, in place of your working directory or the image's
    #[arg(short, long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    workdir: Option<PathBuf>,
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
    #[command(flatten)]
    launch: LaunchArgs,
    #[command(flatten)]
    defines: Defines,
    /// The program, which is looked up in PATH, and its arguments; by default the image's
    #[arg(trailing_var_arg = true, num_args = 1.., value_names = ["CMD", "ARGS"])]
    #[arg(required_unless_present = "system", value_hint = ValueHint::CommandWithArguments)]
    words: Vec<OsString>,
}

pub fn command(mut args: Args, without: Without) -> Outcome<i32> {
    if !args.defines.list.is_empty() {
        tell("sedge: warning: -D has no effect, since exec has no template");
    }
    let root = args.image.map(ExecRoot::Image).or(args.root.map(ExecRoot::Tree));
    let (command, arguments) = match &root {
        Some(_) => (args.entrypoint.clone().unwrap_or_default(), &args.words[..]),
        None => (args.words[0].clone(), &args.words[1..]),
    };
    if args.changes.store.is_some() && root.is_none() && args.cow.is_empty() {
        let problem = "--changes has nothing to keep, since there is no overlay";
        return Err(format!("{problem}; give --cow DIR, --image REF or --root DIR").into());
    }
    let binds = |words: &[OsString]| words.iter().map(|word| Bind::parse(word)).collect();
    let request = ExecRequest {
        root: root.unwrap_or_default(),
        read_only: binds(&args.ro),
        read_write: binds(&args.rw),
        copy_on_write: binds(&args.cow),
        tmpfs: args.tmpfs,
        workdir: args.workdir,
        ..request(command)?
    };
    let mut manifest = match built_in_manifest(&request) {
        Ok(manifest) => manifest,
        Err(status) => return Ok(status),
    };
    if let Some(defaults) = &mut manifest.image_defaults {
        defaults.user = args.user;
        if args.entrypoint.is_some() {
            defaults.entrypoint.get_or_insert_default();
        }
    }
    let has_gateway =
        !args.launch.settings.allow.is_empty() || !args.launch.settings.publish.is_empty();
    if args.net == "host" && has_gateway {
        return Err(String::from(
            "--allow and --publish are for a private network; leave out --net host",
        )
        .into());
    } else if args.net == "host" {
        sedge_runtime::use_host_network(&mut manifest);
    }
    if args.keep_env {
        manifest.env.outer = OuterEnv::Host;
    }
    args.env.into_iter().for_each(|variable| manifest.env.add(variable));
    manifest.sedge.as_pid_1 = args.as_pid_1;
    manifest.sedge.changes = args.changes.store;
    manifest.sedge.inherit_fds = named_fds(arguments);
    let tools = (request.root == ExecRoot::Host).then(|| hints::Tools::new(&request, &manifest));
    if tools.is_some() {
        hints::check_directory(&request, &manifest, arguments)?;
    }
    if args.launch.explain {
        args.launch.setup = setup(&request, &manifest);
    }
    let status = args.launch.launch(Start::Program(manifest.into()), arguments, without)?;
    if let Some(tools) = tools.filter(|_| (1..128).contains(&status) && status != FAILURE) {
        tools.advise(arguments, status);
    }
    Ok(status)
}

/// The pipes and files that arguments name, by themselves or after an option, as a shell's `<(...)`
/// becomes `/dev/fd/63`.
fn named_fds(arguments: &[OsString]) -> Vec<i32> {
    let named = |argument: &OsString| {
        let mut parts = argument.as_bytes().rsplitn(2, |&byte| byte == b'/');
        let (number, start) = (parts.next()?, parts.next()?);
        let option = start.strip_suffix(b"/dev/fd").or(start.strip_suffix(b"/proc/self/fd"))?;
        let is_fd = option.iter().all(|byte| byte.is_ascii_graphic() && *byte != b'/');
        let fd = str::from_utf8(number).ok()?.parse().ok().filter(|&fd| is_fd && fd > 2)?;
        let kind = std::fs::metadata(format!("/proc/self/fd/{fd}")).ok()?.file_type();
        (kind.is_fifo() || kind.is_file()).then_some(fd)
    };
    Vec::from_iter(arguments.iter().filter_map(named).collect::<std::collections::BTreeSet<_>>())
}

/// What `--explain` must know to advise options.
fn setup(request: &ExecRequest, manifest: &Manifest) -> Setup {
    let (fs, cwd) = (&manifest.fs, &request.cwd);
    let is_lost = request.root == ExecRoot::Host
        && request.workdir.is_none()
        && fs.start_dir.value != *cwd
        && fs.guest_path_of(cwd).is_none();
    let place = |bind: &Bind| bind.target.clone().or(cwd.join(&bind.source).canonicalize().ok());
    Setup::Exec {
        net: manifest.sedge.net.clone(),
        lost_directory: is_lost.then(|| cwd.clone()),
        read_only: request.read_only.iter().filter_map(place).collect(),
    }
}

/// A request of this process's.
pub fn request(command: OsString) -> Outcome<ExecRequest> {
    Ok(ExecRequest::new(command)
        .map_err(|error| format!("cannot find the working directory: {error}"))?)
}

/// The manifest of `sedge exec`, or the exit status for a failure that has been reported.
pub fn built_in_manifest(request: &ExecRequest) -> Result<Manifest, i32> {
    Manifest::for_exec(request).map_err(|error| {
        let status = match error {
            ExecError::BadMount(..) => FAILURE,
            ExecError::NotExecutable(_) => 126,
            ExecError::NotFound(_) => 127,
        };
        Failed::from(error.to_string()).report("sedge", status)
    })
}
