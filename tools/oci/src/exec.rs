//! `exec`: starts another program in a container, by its instance's control socket.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sedge_runtime::launcher::attend_for_engine;
use sedge_runtime::{Entry, exit_code};

use crate::rootfs::stage;
use crate::signals::Signals;
use crate::spec::{self, Process};
use crate::store::{Container, Status};
use crate::terminal::{self, Console};
use crate::{foreground, host, process, visit};

#[derive(clap::Args)]
pub struct Args {
    /// Take all about the process from FILE, which is like `process` in config.json
    #[arg(short, long, value_name = "FILE", conflicts_with = "command")]
    process: Option<PathBuf>,
    /// Return once it has started
    #[arg(short, long)]
    detach: bool,
    /// Give it a terminal
    #[arg(short, long)]
    tty: bool,
    /// Send the master of the terminal to this Unix socket
    #[arg(long, value_name = "SOCKET")]
    console_socket: Option<PathBuf>,
    /// Write the pid of the process to FILE
    #[arg(long, value_name = "FILE")]
    pid_file: Option<PathBuf>,
    /// Its working directory
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// Set a variable
    #[arg(short, long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// Its user, by number
    #[arg(short, long, value_name = "UID[:GID]")]
    user: Option<String>,
    /// Add a group
    #[arg(short = 'g', long, value_name = "GID")]
    additional_gids: Vec<u32>,
    /// Add a capability, such as CAP_KILL
    #[arg(short, long, value_name = "NAME")]
    cap: Vec<String>,
    /// Set no_new_privs
    #[arg(long)]
    no_new_privs: bool,
    /// Refused, unless it is 0
    #[arg(long, value_name = "N", default_value_t = 0)]
    preserve_fds: u16,
    /// The container's name, and then the program with its arguments
    #[arg(value_name = "ID")]
    id: String,
    #[arg(
        trailing_var_arg = true,
        allow_hyphen_values = true,
        required_unless_present = "process"
    )]
    command: Vec<String>,
}

impl Args {
    fn process(&self, first: &Process) -> Result<Process> {
        let mut process = match &self.process {
            Some(path) => std::fs::read(path)
                .map_err(Into::into)
                .and_then(|text| spec::read(&text, true))
                .with_context(|| format!("{path:?}"))?,
            None => Process { args: self.command.clone(), terminal: false, ..first.clone() },
        };
        process.terminal |= self.tty;
        process.no_new_privileges |= self.no_new_privs;
        process.cwd = self.cwd.clone().unwrap_or(process.cwd);
        process.env.extend_from_slice(&self.env);
        process.user.additional_gids.extend(&self.additional_gids);
        if let Some(user) = &self.user {
            let number = |text: &str| {
                text.parse().with_context(|| format!("--user: {user:?} is not UID[:GID]"))
            };
            let (uid, gid) =
                user.split_once(':').map_or((&**user, None), |(uid, gid)| (uid, Some(gid)));
            (process.user.uid, process.user.gid) =
                (number(uid)?, gid.map_or(Ok(process.user.gid), number)?);
        }
        if !self.cap.is_empty() {
            let sets = process
                .capabilities
                .get_or_insert_with(|| first.capabilities.clone().unwrap_or_default());
            for set in
                [&mut sets.bounding, &mut sets.effective, &mut sets.permitted, &mut sets.ambient]
            {
                set.extend_from_slice(&self.cap);
            }
        }
        ensure!(
            process
                .oom_score_adj
                .is_none_or(|score| Some(score) == first.oom_score_adj.or(Some(0))),
            "process.oomScoreAdj cannot be honoured: it differs from the container's"
        );
        Ok(process)
    }
}

pub fn exec(root: &Path, args: &Args) -> Result<i32> {
    ensure!(
        args.preserve_fds == 0,
        "--preserve-fds cannot be honoured: no further fd gets behind a wall that is up"
    );
    let container = Container::load(root, &args.id)?;
    container.require(Status::Running)?;
    let process = args.process(container.spec.process.as_ref().context("process is missing")?)?;
    let setup = process::setup(&process, &container.spec)?;
    visit::identity_of(&container)?.check_visitor(&setup)?;
    let mut console = Console::new(process.terminal, args.console_socket.as_deref(), args.detach)?;
    if !args.detach {
        foreground::adopt_orphans()?;
    }
    let socket = console.sender.take();
    let stand_in = visit::inside(&container, |instance, caller| {
        let variables = process::environment(&process, || stage::home_of(setup.uid));
        let entry = Entry {
            arguments: process.args.iter().map(Into::into).collect(),
            variables: variables
                .iter()
                .map(|(name, value)| format!("{name}={value}").into())
                .collect(),
            directory: Some(process.cwd.clone()),
            ids: None,
            setup: Some(setup),
        };
        let window = process.terminal.then(|| terminal::size(&process));
        let status = attend_for_engine(&instance, entry, window, |master| {
            if let Some((socket, master)) = socket.zip(master) {
                terminal::send(&socket, master).map_err(std::io::Error::other)?;
                host::release(0..3);
            }
            caller.send(());
            Ok(())
        });
        Ok(exit_code(status?))
    })?;
    let written =
        args.pid_file.iter().try_for_each(|file| host::replace(file, stand_in.to_string()));
    written.inspect_err(|_| crate::signals::send(stand_in, libc::SIGKILL))?;
    if args.detach {
        Ok(0)
    } else {
        foreground::attend(stand_in, &Signals::catch()?, console.receive()?)
    }
}
