//! Terminals: their groups, modes and other sides.

use alloc::format;

use super::path;
use crate::allowlist::ioctl::{
    Request, TCGETS, TCSETS, TIOCGETD, TIOCGPGRP, TIOCGPTN, TIOCGPTPEER,
};
use crate::allowlist::ioctl::{
    TCXONC, TIOCEXCL, TIOCGDEV, TIOCGEXCL, TIOCGPKT, TIOCGPTLCK, TIOCGSID, TIOCGWINSZ,
};
use crate::allowlist::ioctl::{
    TIOCNXCL, TIOCPKT, TIOCSCTTY, TIOCSETD, TIOCSPGRP, TIOCSPTLCK, TIOCSWINSZ,
};
use crate::broker::{self, Duties};
use crate::context::inbox::while_blocked;
use crate::errno::{EACCES, EIO, Result};
use crate::fd::HostFd;
use crate::pid::HostPid;

/// What can be on or off in a pseudo-terminal. The first two are its master's, and the last its slave's.
#[derive(Clone, Copy)]
pub enum Switch {
    Lock,
    Packets,
    Exclusive,
}

impl HostFd {
    fn terminal_id(&self, request: Request) -> Result<HostPid> {
        let mut id = HostPid::NONE;
        // SAFETY: the requests that come here write an int.
        unsafe { ioctl!(self, request, &raw mut id) }?;
        Ok(id)
    }

    /// 0 if there is none, or it lies outside the pid namespace.
    pub fn foreground_group(&self) -> Result<HostPid> {
        self.terminal_id(TIOCGPGRP)
    }

    pub fn terminal_session(&self) -> Result<HostPid> {
        self.terminal_id(TIOCGSID)
    }

    /// May sleep, since a caller in the background is stopped.
    pub fn set_foreground_group(&self, group: HostPid) -> Result<()> {
        // SAFETY: reads a pid.
        unsafe { ioctl!(blocking: self, TIOCSPGRP, &raw const group) }.map(drop)
    }

    /// Like [`Self::set_foreground_group`], for a caller that may be in the background.
    pub fn force_foreground_group(&self, group: HostPid) -> Result<()> {
        // SAFETY: reads a pid.
        while_blocked(|| unsafe { ioctl!(self, TIOCSPGRP, &raw const group) }).map(drop)
    }

    /// Whether the caller is in the background of this, its controlling terminal, which is open
    /// with `O_NONBLOCK`. Unlike a comparison of groups, this works outside the pid namespace.
    pub fn has_caller_in_background(&self) -> bool {
        // SAFETY: writes nothing.
        while_blocked(|| unsafe { host!(SYS_read, self, c"".as_ptr(), 0) }) == Err(EIO)
    }

    /// The number in `/dev/pts` of a master's other side.
    pub fn terminal_index(&self) -> Result<u32> {
        self.terminal_id(TIOCGPTN).map(|index| index.raw() as u32)
    }

    /// Opens the other side of a pseudo-terminal's master.
    pub fn open_terminal_peer(&self, flags: u32) -> Result<Self> {
        let flags = flags | libc::O_CLOEXEC as u32;
        // SAFETY: takes no pointer.
        match Self::opened(unsafe { ioctl!(self, TIOCGPTPEER, flags) }) {
            Err(EACCES) if broker::has(Duties::TERMINALS) => {
                let known = libc::O_ACCMODE | libc::O_NOCTTY | libc::O_NONBLOCK | libc::O_APPEND;
                let path = format!("/dev/pts/{}", self.terminal_index()?);
                path::open_host(path.as_bytes(), flags as i32 & known)
            }
            opened => opened,
        }
    }

    /// Selects `N_TTY`. May sleep.
    pub fn set_default_discipline(&self) -> Result<()> {
        let discipline = 0i32;
        // SAFETY: reads an int.
        unsafe { ioctl!(blocking: self, TIOCSETD, &raw const discipline) }.map(drop)
    }

    /// The kernel's `struct termios`.
    pub fn terminal_modes(&self) -> Result<[u32; 9]> {
        let mut modes = [0; 9];
        // SAFETY: writes a struct termios, which has that size.
        unsafe { ioctl!(self, TCGETS, modes.as_mut_ptr()) }.map(|_| modes)
    }

    pub fn set_terminal_modes(&self, modes: &[u32; 9]) -> Result<()> {
        // SAFETY: reads a struct termios.
        unsafe { ioctl!(self, TCSETS, modes.as_ptr()) }.map(drop)
    }

    /// The kernel's `struct winsize`.
    pub fn window(&self) -> Result<[u16; 4]> {
        let mut window = [0; 4];
        // SAFETY: writes a struct winsize, which has that size.
        unsafe { ioctl!(self, TIOCGWINSZ, window.as_mut_ptr()) }.map(|_| window)
    }

    pub fn set_window(&self, window: &[u16; 4]) -> Result<()> {
        // SAFETY: reads a struct winsize.
        unsafe { ioctl!(self, TIOCSWINSZ, window.as_ptr()) }.map(drop)
    }

    /// The device that an fd on `/dev/tty`, or a master, stands for.
    pub fn terminal_device(&self) -> Result<u64> {
        self.terminal_id(TIOCGDEV).map(|device| (device.raw() as u32).into())
    }

    pub fn terminal_switch(&self, switch: Switch) -> Result<bool> {
        let request = [TIOCGPTLCK, TIOCGPKT, TIOCGEXCL][switch as usize];
        self.terminal_id(request).map(|value| value.raw() != 0)
    }

    pub fn set_terminal_switch(&self, switch: Switch, is_on: bool) -> Result<()> {
        let request =
            [TIOCSPTLCK, TIOCPKT, if is_on { TIOCEXCL } else { TIOCNXCL }][switch as usize];
        let value = i32::from(is_on);
        // SAFETY: reads at most an int.
        unsafe { ioctl!(self, request, &raw const value) }.map(drop)
    }

    /// Lets output flow, whatever has stopped it.
    pub fn restart_output(&self) -> Result<()> {
        // SAFETY: takes no pointer.
        [libc::TCOOFF, libc::TCOON]
            .into_iter()
            .try_for_each(|action| unsafe { ioctl!(self, TCXONC, action) }.map(drop))
    }

    /// Makes it the controlling terminal of the caller, which leads a session.
    pub fn take_control(&self) -> Result<()> {
        // SAFETY: takes no pointer.
        unsafe { ioctl!(self, TIOCSCTTY, 0) }.map(drop)
    }

    pub fn is_terminal(&self) -> bool {
        let mut discipline = 0i32;
        // SAFETY: writes an int.
        unsafe { ioctl!(self, TIOCGETD, &raw mut discipline) }.is_ok()
    }
}
