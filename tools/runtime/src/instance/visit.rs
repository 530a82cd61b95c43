//! The caller's handle on a program that it has started in a running instance.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::process::Pid;

use crate::control::{self, Answer, Arrival, Entry};
use crate::error::{Error, Result, failed_to};
use crate::host;

/// A program that has entered an instance. Dropping this kills its process group.
///
/// Its fd becomes readable when the program has ended.
#[derive(Debug)]
pub struct Visit {
    /// The master of its terminal, if it has one.
    pub terminal: Option<File>,
    socket: OwnedFd,
    pidfd: OwnedFd,
}

impl Visit {
    /// Whether `fd` may be one of a visitor's streams. The wall knows of no file that comes later than itself.
    pub fn accepts(fd: impl AsFd) -> bool {
        const PIPEFS_MAGIC: i64 = 0x5049_5045;
        rustix::fs::fstatfs(fd).is_ok_and(|system| system.f_type == PIPEFS_MAGIC)
    }

    pub(super) fn start(
        entry: Entry,
        streams: [Option<OwnedFd>; 3],
        window: (u16, u16),
        instance: &str,
        ask: impl FnOnce(&[BorrowedFd<'_>]) -> Result<OwnedFd>,
    ) -> Result<Self> {
        if entry.arguments.is_empty() || !streams.iter().flatten().all(Self::accepts) {
            return Err(Error::Settings(
                "to enter an instance takes a program, and streams that are pipes".into(),
            ));
        }
        let arrival =
            Arrival { entry, is_on_terminal: streams.each_ref().map(Option::is_none), window };
        let request = control::in_memfd(&arrival).map_err(failed_to("write the request"))?;
        let socket = ask(&Vec::from_iter(
            [&request].into_iter().chain(streams.iter().flatten()).map(AsFd::as_fd),
        ))?;
        match control::receive(&socket).map(|(answer, fds)| (answer, fds.into_iter())) {
            Some((Answer::Entered, mut fds)) => {
                let pidfd = fds
                    .next()
                    .ok_or(rustix::io::Errno::MFILE)
                    .map_err(failed_to("enter the instance"))?;
                Ok(Self { terminal: fds.next().map(File::from), socket, pidfd })
            }
            Some((Answer::Refused(reason), _)) => {
                Err(Error::Start(format!("cannot enter {instance:?}: {reason}")))
            }
            _ => Err(Error::Ended(instance.into())),
        }
    }

    /// Until it has ended.
    pub(super) fn host_pid(&self) -> Option<Pid> {
        let about =
            std::fs::read_to_string(format!("/proc/self/fdinfo/{}", self.pidfd.as_raw_fd()));
        let id = about.ok().and_then(|text| {
            text.lines().find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok())
        });
        id.filter(|&id| id > 1).and_then(Pid::from_raw)
    }

    /// Sends a signal to the program, or to its whole process group, unless it has ended.
    pub fn signal(&self, signal: i32, to_group: bool) {
        match self.host_pid() {
            // SAFETY: takes no pointer.
            Some(leader) if to_group => _ = unsafe { libc::killpg(leader.as_raw_pid(), signal) },
            Some(process) => host::kill(process, signal),
            None => {}
        }
    }

    /// Waits for the program's end. If the instance ends first, it has been killed.
    pub fn wait(self) -> ExitStatus {
        self.take_status()
    }

    /// The same, for one who shares this. Only the first call gives the status.
    pub(crate) fn take_status(&self) -> ExitStatus {
        match control::receive(&self.socket) {
            Some((Answer::Ended(status), _)) => ExitStatus::from_raw(status),
            _ => ExitStatus::from_raw(libc::SIGKILL),
        }
    }
}

impl AsFd for Visit {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
