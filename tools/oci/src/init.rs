//! The process that an engine knows as the container. It is pid 1 of the container's pid namespace,
//! so all of the instance ends with it. It mounts the tree, waits for `start`, and stands in for the guest.

use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::fs::Mode;
use sedge_libos::config::Setup;
use sedge_runtime::{Child, exit_code};

use crate::channel::Channel;
use crate::identity::Identity;
use crate::namespaces::Namespaces;
use crate::rootfs::{self, Layout, Tree};
use crate::signals::Signals;
use crate::spec::{Hook, Process};
use crate::store::{Container, Status};
use crate::{hooks, host, instance, log, terminal};

pub struct Init<'a> {
    pub container: &'a Container,
    pub process: &'a Process,
    pub setup: Setup,
    pub identity: Identity,
    pub namespaces: &'a Namespaces,
    pub console: Option<UnixStream>,
    pub gate: UnixListener,
    /// Those that the guest gets besides 0, 1 and 2.
    pub fds: Vec<i32>,
}

/// A failure of Sedge's own.
const FAILURE: i32 = 125;

impl Init<'_> {
    /// Gives its exit code.
    pub fn run(mut self, mounts: rootfs::Plan, creator: Channel) -> i32 {
        let created = self.create(mounts, &creator).inspect_err(|error| creator.fail(error));
        let Ok((layout, signals)) = created else { return FAILURE };
        drop(creator);
        let starter = match self.await_start(&signals) {
            Ok(starter) => starter,
            Err(code) => return code,
        };
        let Ok(child) = self.start(&layout).inspect_err(|error| starter.fail(error)) else {
            return FAILURE;
        };
        starter.send(());
        host::release([0, 1].into_iter().chain(self.fds));
        drop((starter, self.gate));
        stand_in(child, &signals).inspect_err(log::error).unwrap_or(FAILURE)
    }

    fn create(&mut self, mounts: rootfs::Plan, creator: &Channel) -> Result<(Layout, Signals)> {
        let spec = &self.container.spec;
        creator.receive::<()>()?;
        rustix::process::setsid()?;
        self.namespaces.settle(spec)?;
        let umask = rustix::process::umask(Mode::empty());
        let tree = Tree::mount(mounts, spec)?;
        rustix::process::umask(umask);
        if let Some(console) = self.console.take() {
            tree.mount_terminals()?;
            tree.add_console(&terminal::open(&console, self.process)?)?;
        }
        let await_hooks = || {
            creator.send(());
            creator.receive::<()>()?;
            hooks::run("createContainer", &spec.hooks.create_container, &self.state())
        };
        let has_hooks = hooks::by_name(&spec.hooks)[..3].iter().any(|(_, list)| !list.is_empty());
        if has_hooks && self.container.record.rootfs.parent().is_some() {
            tree.lend_to_hooks(await_hooks)?;
        } else {
            await_hooks()?;
        }
        let layout = tree.finish(spec)?;
        rustix::process::chdir("/")?;
        self.identity.assume()?;
        let signals = Signals::catch()?;
        creator.send(());
        creator.receive::<()>().map(|()| (layout, signals))
    }

    /// As seen from inside.
    fn state(&self) -> String {
        self.container.state_as(Status::Created, Some(1)).to_string()
    }

    /// The error is the exit code, after a signal that would end a program.
    fn await_start(&self, signals: &Signals) -> Result<Channel, i32> {
        use libc::{SIGCHLD, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH};
        while host::await_any([signals.as_fd(), self.gate.as_fd()], None)[0] {
            match signals.next().or(Err(FAILURE))?.signal {
                SIGCHLD | SIGCONT | SIGTSTP | SIGTTIN | SIGTTOU | SIGURG | SIGWINCH => {}
                signal => return Err(128 + signal),
            }
        }
        self.gate.accept().map(|(starter, _)| Channel(starter)).or(Err(FAILURE))
    }

    fn start(&self, layout: &Layout) -> Result<Child> {
        for hook in &self.container.spec.hooks.start_container {
            let launch = |streams| self.run_hook(hook, layout, streams);
            hooks::run_by("startContainer", hook, &self.state(), launch)?;
        }
        let program = (self.process, self.setup.clone());
        let mut child = instance::command(layout, &self.identity, program, &self.fds)?.spawn()?;
        // Pid 1 loses a signal that comes before its handler, so the program must at least be there.
        while child.instance().is_some_and(|it| !it.has_started()) && child.try_wait()?.is_none() {
            std::thread::sleep(Duration::from_micros(200));
        }
        Ok(child)
    }

    /// It is one of the container's own files, so it runs behind a wall too.
    fn run_hook(
        &self,
        hook: &Hook,
        layout: &Layout,
        streams: [Stdio; 3],
    ) -> Result<std::process::ExitStatus> {
        let path = hook.path.to_string_lossy().into_owned();
        let args = [path].into_iter().chain(hook.args.iter().skip(1).cloned()).collect();
        let process = Process { args, env: hook.env.clone(), ..self.process.clone() };
        let command =
            instance::command(layout, &self.identity, (&process, self.setup.clone()), &[])?;
        let ([stdin, stdout, stderr], start) = (streams, Instant::now());
        let mut child = command.stdin(stdin).stdout(stdout).stderr(stderr).spawn()?;
        let Some(seconds) = hook.timeout else { return Ok(child.wait()?) };
        let left = Duration::from_secs(seconds.get()).saturating_sub(start.elapsed());
        match host::await_some(left, || child.try_wait().transpose()) {
            Some(status) => Ok(status?),
            None => bail!("it has run past its timeout of {seconds} s"),
        }
    }
}

/// Passes signals on until the first process ends. A terminal's reach that without help, but for a hangup.
fn stand_in(mut child: Child, signals: &Signals) -> Result<i32> {
    loop {
        let status = child.try_wait().context("the instance has failed");
        child.take_notices().into_iter().for_each(log::warn);
        if let Some(status) = status? {
            return Ok(exit_code(status));
        }
        let caught = signals.next()?;
        if caught.is_sent || caught.signal == libc::SIGHUP {
            child.signal(caught.signal)?;
        }
    }
}
