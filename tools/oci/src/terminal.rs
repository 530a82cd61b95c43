//! A process's terminal, whose master goes to the engine over the console socket.

use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, bail};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, Winsize};

use crate::host;
use crate::spec::Process;

/// The two ends of the way that a master takes.
#[derive(Default)]
pub struct Console {
    pub sender: Option<UnixStream>,
    /// If it comes back to the caller, which then copies to and from its own streams.
    pub receiver: Option<UnixStream>,
}

impl Console {
    pub fn new(has_terminal: bool, socket: Option<&Path>, is_detached: bool) -> Result<Self> {
        match (has_terminal, socket) {
            (false, None) => Ok(Self::default()),
            (false, Some(_)) => bail!("--console-socket needs process.terminal"),
            (true, None) if is_detached => bail!("process.terminal needs --console-socket"),
            (true, None) => {
                let (sender, receiver) = UnixStream::pair().context("cannot make a socket")?;
                Ok(Self { sender: Some(sender), receiver: Some(receiver) })
            }
            (true, Some(path)) => {
                let sender = UnixStream::connect(path)
                    .with_context(|| format!("cannot connect to {path:?}"))?;
                Ok(Self { sender: Some(sender), receiver: None })
            }
        }
    }

    /// The master, if it comes back. It has been sent by now.
    pub fn receive(self) -> Result<Option<File>> {
        let Some(socket) = self.receiver else { return Ok(None) };
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
        rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut [0; 64])], &mut control, flags)?;
        match control.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(mut fds)) => Ok(fds.next().map(File::from)),
            _ => bail!("the terminal has not arrived"),
        }
    }
}

pub fn send(socket: &UnixStream, master: impl AsFd) -> Result<()> {
    let (fds, mut space) =
        ([master.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&fds));
    let sent = rustix::net::sendmsg(
        socket,
        &[IoSlice::new(b"/dev/ptmx")],
        &mut control,
        SendFlags::NOSIGNAL,
    );
    sent.map(drop).context("cannot send the terminal over the console socket")
}

/// The rows and columns that a process's terminal starts with.
pub fn size(process: &Process) -> (u16, u16) {
    let own =
        || termios::tcgetwinsize(rustix::stdio::stdout()).ok().map(|it| (it.ws_row, it.ws_col));
    process.console_size.map(|it| (it.height, it.width)).or_else(own).unwrap_or_default()
}

/// Makes a terminal that controls the caller's session and is its fds 0 to 2, and sends the master.
pub fn open(socket: &UnixStream, process: &Process) -> Result<OwnedFd> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let make = || -> Result<_> {
        let master = File::options().read(true).write(true).open("/dev/pts/ptmx")?;
        pty::unlockpt(&master)?;
        let (peer, (ws_row, ws_col)) = (pty::ioctl_tiocgptpeer(&master, flags)?, size(process));
        termios::tcsetwinsize(&master, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })?;
        rustix::process::ioctl_tiocsctty(&peer)?;
        Ok((master, peer))
    };
    let (master, peer) = make().context("cannot make a terminal")?;
    // A user namespace may lack that user.
    let _ = std::os::unix::fs::fchown(&peer, Some(process.user.uid), None);
    host::redirect(&peer, 0..3);
    send(socket, master).map(|()| peer)
}
