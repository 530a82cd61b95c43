//! Starts the programs that enter a running instance.
//!
//! A wall that was put up again would be another one, and would keep its processes apart from the first's.
//! So the usher splits off the first process just before that becomes a guest. It makes only the host calls
//! that the wall allows. No guest can look into it, and one that kills it ends the instance.
//!
//! The first process is about to execute Sedge again, so the usher takes over its memory, and nothing is copied.

use std::convert::Infallible;
use std::ffi::c_void;
use std::fs::File;
use std::io::{self, BufReader, PipeWriter, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{
    DumpableBehavior, Pid, PidfdFlags, WaitId, WaitIdOptions, pidfd_open, set_dumpable_behavior,
};
use sedge_libos::config::{Config, Entrypoint};
use sedge_libos::{Registry, Resources, Visitor};
use sedge_pal::HostFd;
use sedge_pal::process::{FAILURE_STATUS, exit};

use crate::control::{self, Answer, Arrival, Ask};
use crate::host;

/// What a visitor is made from.
pub struct Usher {
    config: Config,
    /// The first program, for its environment and its limits.
    first: Entrypoint,
    /// The usher has the same fds, and never drops these.
    resources: ManuallyDrop<Resources>,
    /// Their numbers, in order.
    kept: Vec<i32>,
    registry: &'static Registry,
    /// From the supervisor, which passes a client's socket on with the fds of its request.
    door: OwnedFd,
}

struct Guest {
    pid: Pid,
    pidfd: OwnedFd,
    /// Until it has hung up.
    client: Option<OwnedFd>,
}

impl Usher {
    pub fn new(
        (config, first, resources): (&Config, &Entrypoint, &Resources),
        registry: &'static Registry,
        door: OwnedFd,
    ) -> Self {
        let Resources { registry: table, inodes, directory, binary, log, broker, .. } = resources;
        let own = [table.fd(), inodes.fd(), directory, binary, log].into_iter();
        let own = own.chain(broker.iter().map(|it| &it.0)).map(HostFd::number);
        let mut kept = Vec::from_iter(own.chain([0, 1, 2, door.as_raw_fd()]));
        kept.sort_unstable();
        // SAFETY: the copy is never dropped, and at once gives up the parts that the usher does not keep.
        let mut resources = ManuallyDrop::new(unsafe { std::ptr::read(resources) });
        std::mem::forget((resources.snapshot.take(), std::mem::take(&mut resources.inherited)));
        Self { config: config.clone(), first: first.clone(), resources, kept, registry, door }
    }

    /// Starts it as the reaper's child, and tells that its pid. The caller has one thread, and goes
    /// on to the LibOS, which closes its copy of the door.
    pub fn start(self, mut reaper: PipeWriter) -> io::Result<()> {
        const STACK: usize = 8 << 20;
        extern "C" fn run(this: *mut c_void) -> i32 {
            // SAFETY: it is the box below, which nothing changes or frees.
            unsafe { &*this.cast::<Usher>() }.serve()
        }
        // It has the caller's environment, and must be closed before any guest runs.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        let sharing = if self.resources.executes_again { libc::CLONE_VM } else { 0 };
        let this = Box::into_raw(Box::new(self));
        // SAFETY: the stack is new. Until the caller has left their memory, the usher writes only to that.
        let usher = unsafe {
            let (rights, kind) =
                (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
            match libc::mmap(std::ptr::null_mut(), STACK, rights, kind | libc::MAP_STACK, -1, 0) {
                libc::MAP_FAILED => -1,
                stack => libc::clone(
                    run,
                    stack.add(STACK),
                    sharing | libc::CLONE_PARENT | libc::SIGCHLD,
                    this.cast(),
                ),
            }
        };
        if usher == -1 {
            return Err(io::Error::last_os_error());
        } else if sharing == 0 {
            set_dumpable_behavior(DumpableBehavior::Dumpable)?;
        }
        reaper.write_all(&usher.to_ne_bytes())
    }

    /// Returns when someone wants to enter, and the memory is the usher's own. It allocates nothing.
    fn await_first_visitor(&self) {
        let _ = rustix::process::setpgid(None, None);
        // SAFETY: this process never returns to the owners of these fds. The calls cannot fail.
        unsafe {
            (0..3).for_each(|fd| _ = libc::dup3(self.resources.directory.number(), fd, 0));
            sedge_pal::fd::close_all_but(&self.kept);
        }
        let _ = poll(&mut [PollFd::new(&self.door, PollFlags::IN)], None);
        while !self.registry.board.has_started() {
            let _ = poll(&mut [], Some(&Timespec { tv_sec: 0, tv_nsec: 1_000_000 }));
        }
    }

    fn serve(&'static self) -> ! {
        self.await_first_visitor();
        if let Some((socket, duties)) = &self.resources.broker {
            sedge_pal::broker::install(socket, *duties);
        }
        let mut guests: Vec<Guest> = Vec::new();
        loop {
            let fds = guests
                .iter()
                .flat_map(|guest| guest.client.iter().chain([&guest.pidfd]))
                .chain([&self.door]);
            let mut watched: Vec<_> = fds.map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
            let _ = poll(&mut watched, None);
            let mut ready =
                Vec::from_iter(watched.iter().map(|fd| !fd.revents().is_empty())).into_iter();
            guests.retain_mut(|guest| {
                if guest.client.take_if(|_| ready.next() == Some(true)).is_some() {
                    let _ =
                        sedge_pal::signal::send_to_group(host::pal_pid(guest.pid), libc::SIGKILL);
                }
                ready.next() != Some(true) || !self.see_off(guest)
            });
            if ready.next() == Some(true) {
                let Some((Ask::Enter, fds)) = control::receive(&self.door) else { exit(0) };
                guests.extend(self.admit(fds));
            }
        }
    }

    /// Returns whether it has ended.
    fn see_off(&self, guest: &Guest) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG;
        let Ok(Some(ended)) = rustix::process::waitid(WaitId::Pid(guest.pid), options) else {
            return false;
        };
        self.registry.reaped(host::pal_pid(guest.pid));
        let status =
            ended.terminating_signal().or(ended.exit_status().map(|code| code << 8)).unwrap_or(0);
        guest
            .client
            .iter()
            .for_each(|client| _ = control::send(client, &Answer::Ended(status), &[]));
        true
    }

    fn admit(&self, fds: Vec<OwnedFd>) -> Option<Guest> {
        let mut fds = fds.into_iter();
        let (client, request) = (fds.next()?, fds.next()?);
        let refuse =
            |error: io::Error| _ = control::send(&client, &Answer::Refused(error.to_string()), &[]);
        let forked = host::fork().inspect_err(|_| self.registry.board.note_refused_process());
        let forked = forked.map_err(|_| io::Error::other("it has as many processes as it may"));
        let Some(pid) = forked.map_err(refuse).ok()? else {
            let Err(error) = self.arrive(&client, request.into(), fds);
            refuse(error);
            exit(FAILURE_STATUS)
        };
        // Without it the client could never be told. The child goes on, and is reaped with the instance.
        let pidfd = pidfd_open(pid, PidfdFlags::empty()).ok()?;
        Some(Guest { pid, pidfd, client: Some(client) })
    }

    /// In the child, which becomes a guest.
    fn arrive(
        &self,
        client: &OwnedFd,
        request: File,
        mut pipes: impl Iterator<Item = OwnedFd>,
    ) -> io::Result<Infallible> {
        let Arrival { entry, is_on_terminal, window } =
            serde_json::from_reader(BufReader::new(request))?;
        rustix::process::setsid()?;
        let terminal = is_on_terminal.contains(&true).then(|| open_terminal(window)).transpose()?;
        for (number, is_on_terminal) in (0..).zip(is_on_terminal) {
            let pipe = (!is_on_terminal).then(|| pipes.next()).flatten();
            let source = pipe
                .as_ref()
                .or(terminal.as_ref().map(|(_, peer)| peer))
                .ok_or(io::ErrorKind::InvalidInput)?;
            // SAFETY: the number only holds a place.
            unsafe { libc::dup3(source.as_raw_fd(), number, 0) };
        }
        let pidfd = pidfd_open(rustix::process::getpid(), PidfdFlags::empty())?;
        let fds: Vec<_> = [&pidfd]
            .into_iter()
            .chain(terminal.as_ref().map(|(master, _)| master))
            .map(AsFd::as_fd)
            .collect();
        control::send(client, &Answer::Entered, &fds)?;

        // SAFETY: this child never returns to the original.
        let mut resources: Resources = unsafe { std::ptr::read(&*self.resources) };
        // SAFETY: they have just been opened, and nothing owns them.
        resources.inherited = (0..3).map(|fd| unsafe { HostFd::adopt(fd) }).collect();
        (resources.ignored_signals, resources.blocked_signals) = (0, 0);
        if !resources.executes_again {
            set_dumpable_behavior(DumpableBehavior::Dumpable)?;
        }
        let Err(error) = sedge_libos::enter(self.config.clone(), self.visitor(entry), resources);
        let _ = writeln!(io::stderr(), "sedge: error: {error}");
        exit(FAILURE_STATUS)
    }

    fn visitor(&self, entry: control::Entry) -> Visitor {
        let arguments: Vec<_> = entry.arguments.into_iter().map(OsStringExt::into_vec).collect();
        let name =
            |variable: &[u8]| variable.split(|&byte| byte == b'=').next().map(<[u8]>::to_vec);
        let is_whole = entry.setup.is_some();
        let mut environment = if is_whole { Vec::new() } else { self.first.environment.clone() };
        for variable in entry.variables.into_iter().map(OsStringExt::into_vec) {
            environment.retain(|old| name(old) != name(&variable));
            environment.push(variable);
        }
        let directory =
            host::as_path(&self.first.directory).join(entry.directory.unwrap_or_default());
        let program = Entrypoint {
            path: arguments.first().cloned().unwrap_or_default(),
            arguments,
            environment,
            directory: host::path_bytes(&directory.components().collect::<std::path::PathBuf>()),
            searches_path: true,
            setup: entry.setup.or_else(|| self.first.setup.clone()),
            ..self.first
        };
        Visitor { program, ids: entry.ids }
    }
}

/// One of the instance's own, which controls the caller's session: its master, and its other side.
fn open_terminal((ws_row, ws_col): (u16, u16)) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = libc::O_RDWR | libc::O_NOCTTY;
    let master = sedge_pal::file::path::open_host(b"/dev/ptmx", flags).map_err(host::io_error)?;
    rustix::pty::unlockpt(host::borrow(&master))?;
    let peer = master.open_terminal_peer(flags as u32).map_err(host::io_error)?;
    let (master, peer) = (host::owned(master), host::owned(peer));
    rustix::termios::tcsetwinsize(
        &master,
        rustix::termios::Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 },
    )?;
    rustix::process::ioctl_tiocsctty(&peer)?;
    Ok((master, peer))
}
