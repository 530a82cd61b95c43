//! `create`: checks a bundle, and starts the container's init in its cgroup and namespaces.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, WaitOptions, waitpid};

use crate::cgroup::Cgroup;
use crate::channel::Channel;
use crate::identity::Identity;
use crate::init::Init;
use crate::namespaces::Namespaces;
use crate::spec::{self, Spec};
use crate::store::{Container, Status};
use crate::terminal::Console;
use crate::{hooks, host, lifecycle, log, process, rootfs};

#[derive(clap::Args)]
pub struct Args {
    /// The directory that holds config.json
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    bundle: PathBuf,
    /// Send the master of the terminal to this Unix socket
    #[arg(long, value_name = "SOCKET")]
    console_socket: Option<PathBuf>,
    /// Write the pid of the container's process to FILE
    #[arg(long, value_name = "FILE")]
    pid_file: Option<PathBuf>,
    /// Give the container this many more fds, from 3 on
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub preserve_fds: u16,
    /// No effect: the wall needs no pivot_root
    #[arg(long)]
    no_pivot: bool,
    /// Refused: a guest's keyrings are its instance's own
    #[arg(long)]
    no_new_keyring: bool,
    /// The container's name
    pub id: String,
}

pub struct Created {
    pub container: Container,
    pub init: Pid,
    /// The master of its terminal, if that has gone to no console socket.
    pub terminal: Option<File>,
}

fn read_bundle(bundle: &Path) -> Result<(Spec, Vec<u8>, [PathBuf; 2])> {
    let bundle = std::path::absolute(bundle)?;
    let path = bundle.join("config.json");
    let text = fs::read(&path).with_context(|| format!("cannot read {path:?}"))?;
    let spec: Spec = spec::read(&text, true).with_context(|| format!("{path:?}"))?;
    let version = &spec.oci_version;
    ensure!(
        version.starts_with("1."),
        "ociVersion: {version:?} cannot be honoured, since it is not 1.x"
    );
    let root = bundle.join(&spec.root.as_ref().context("root is missing")?.path);
    let root = root.canonicalize().with_context(|| format!("root.path: cannot find {root:?}"))?;
    ensure!(root.is_dir(), "root.path: {root:?} is no directory");
    hooks::check(&spec.hooks).map(|()| (spec, text, [bundle, root]))
}

/// It lies beside this program.
fn launcher() -> Result<PathBuf> {
    let path = std::env::current_exe().context("cannot find this program")?.with_file_name("sedge");
    ensure!(
        path.is_file(),
        "containers need {path:?}, which is built with sedge-oci and must be installed beside it"
    );
    Ok(path)
}

pub fn create(root: &Path, by_systemd: bool, args: &Args, is_detached: bool) -> Result<Created> {
    ensure!(
        !args.no_new_keyring,
        "--no-new-keyring cannot be honoured: a guest's keyrings are its instance's own"
    );
    let (spec, text, paths) = read_bundle(&args.bundle)?;
    let mut container = Container::add(root, &args.id, (spec, &text), paths)?;
    match start_init(&mut container, by_systemd, args, is_detached) {
        Ok((init, terminal)) => Ok(Created { container, init, terminal }),
        Err(error) => {
            lifecycle::destroy(&container)
                .unwrap_or_else(|error| log::warn(format_args!("{error:#}")));
            Err(error)
        }
    }
}

/// Two children take turns with the caller: one that enters the namespaces, and its child, the init.
/// Each ends if the caller goes away.
fn start_init(
    container: &mut Container,
    by_systemd: bool,
    args: &Args,
    is_detached: bool,
) -> Result<(Pid, Option<File>)> {
    let first = container.spec.process.clone().context("process is missing")?;
    let setup = process::setup(&first, &container.spec)?;
    let identity = Identity::of(&container.spec, &setup)?;
    let (namespaces, launcher) = (Namespaces::of_spec(&container.spec)?, launcher()?);
    let mut console = Console::new(first.terminal, args.console_socket.as_deref(), is_detached)?;
    let init = Init {
        container,
        process: &first,
        setup,
        identity,
        namespaces: &namespaces,
        console: console.sender.take(),
        gate: container.make_gate()?,
        fds: (3..3 + i32::from(args.preserve_fds)).collect(),
    };
    let (child, channel) = Channel::fork(|creator| {
        let Container { spec, record, .. } = init.container;
        let guards_devices = creator.receive()?;
        process::prepare_host(&first)?;
        namespaces.enter()?;
        creator.send(());
        creator.receive::<()>()?;
        let mounts =
            rootfs::Plan::open(spec, (&record.bundle, &record.rootfs), &launcher, guards_devices)?;
        namespaces.become_root()?;
        creator.pass_on(|creator| init.run(mounts, creator))
    })?;
    let mut enter = || {
        // It is on record first, so that `delete` finds it even if this process is killed.
        container.record.cgroup =
            Cgroup::choose(&container.spec.linux, &container.id, by_systemd, child)?;
        container.save()?;
        container.record.cgroup.set_up(&container.spec.linux, child)?;
        channel.send(container.record.cgroup.guards_devices());
        channel.receive::<()>()?;
        namespaces.map_ids(child, &container.spec)?;
        channel.send(());
        channel.receive_pid()
    };
    let init = enter().inspect_err(|_| crate::signals::send(child, libc::SIGKILL));
    let _ = waitpid(Some(child), WaitOptions::empty());
    let init = init?;
    container.set_process(init)?;
    channel.send(());

    channel.receive::<()>()?;
    let state = container.state_as(Status::Created, None).to_string();
    hooks::run("prestart", &container.spec.hooks.prestart, &state)?;
    hooks::run("createRuntime", &container.spec.hooks.create_runtime, &state)?;
    channel.send(());
    channel.receive::<()>()?;
    let terminal = console.receive()?;
    container.record.is_created = true;
    container.save()?;
    args.pid_file.iter().try_for_each(|file| host::replace(file, init.to_string()))?;
    channel.send(());
    Ok((init, terminal))
}
