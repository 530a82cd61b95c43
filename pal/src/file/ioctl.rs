//! The closed table of `ioctl` requests for files and terminals.

use crate::broker::{self, Duties, FileChange};
use crate::errno::{EACCES, EIO, Result};
use crate::fd::HostFd;
use crate::guest::{GuestAddr, Source};
use crate::pid::HostPid;
use crate::signal;
use crate::system::procfs;

/// What a request's argument is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Argument {
    Nothing,
    Value,
    IntIn,
    IntOut,
    TermiosIn,
    TermiosOut,
    WindowIn,
    WindowOut,
    /// A pointer to something else.
    Pointer,
}

/// A request that holds no fd, process or user, so that the guest's argument serves the host as it is.
#[derive(Clone, Copy)]
pub struct Request {
    code: u32,
    pub argument: Argument,
}

macro_rules! requests {
    (@code $name:ident) => { libc::$name as u32 };
    (@code $name:ident = $code:literal) => { $code };
    ($($argument:ident: $($name:ident $(= $code:literal)?),*;)*) => {
        $($(const $name: u32 = requests!(@code $name $(= $code)?);)*)*

        /// Every request that this module makes, besides those that a manifest allows.
        pub(crate) const REQUESTS: &[u32] = &[
            $($($name,)*)*
            TIOCGPGRP, TIOCSPGRP, TIOCGSID, TIOCGPTPEER, TIOCSETD, FICLONE, FICLONERANGE,
        ];

        impl Request {
            pub fn known(code: u32) -> Option<Self> {
                match code {
                    $($($name)|* => Some(Self { code, argument: Argument::$argument }),)*
                    _ => None,
                }
            }

            pub fn name(self) -> Option<&'static str> {
                match self.code {
                    $($($name => Some(stringify!($name)),)*)*
                    _ => None,
                }
            }
        }
    };
}

requests! {
    Nothing: TIOCEXCL, TIOCNXCL, TIOCNOTTY, TIOCSBRK, TIOCCBRK;
    Value: TCSBRK, TCSBRKP, TCXONC, TCFLSH, TIOCSCTTY, TIOCSIG = 0x4004_5436,
        INOTIFY_IOC_SETNEXTWD = 0x4004_4900;
    IntIn: FIONBIO, FIOASYNC, TIOCPKT, TIOCSPTLCK, TIOCMSET, TIOCMBIS, TIOCMBIC, TIOCSSOFTCAR,
        FS_IOC_SETFLAGS;
    IntOut: FIONREAD, TIOCOUTQ, TIOCGETD, TIOCGPTN, TIOCGDEV, TIOCGPKT, TIOCGPTLCK, TIOCGEXCL,
        TIOCMGET, TIOCGSOFTCAR, FIGETBSZ = 2, FS_IOC_GETFLAGS, FS_IOC_GETVERSION, BLKSSZGET,
        BLKPBSZGET, RNDGETENTCNT = 0x8004_5200;
    TermiosIn: TCSETS, TCSETSW, TCSETSF, TCSETS2, TCSETSW2, TCSETSF2;
    TermiosOut: TCGETS, TCGETS2, TIOCGLCKTRMIOS;
    WindowIn: TIOCSWINSZ;
    WindowOut: TIOCGWINSZ;
    Pointer: TCGETA, TCSETA, TCSETAW, TCSETAF, TIOCGSERIAL, TIOCGICOUNT, FIOQSIZE,
        FS_IOC_FIEMAP = 0xc020_660b, FS_IOC_FSGETXATTR = 0x801c_581f, FS_IOC_FSSETXATTR = 0x401c_5820,
        BLKGETSIZE64 = 0x8008_1272, TFD_IOC_SET_TICKS = 0x4008_5400, EPIOCSPARAMS = 0x4008_8a01,
        EPIOCGPARAMS = 0x8008_8a02;
}

const TIOCGPGRP: u32 = libc::TIOCGPGRP as u32;
const TIOCSPGRP: u32 = libc::TIOCSPGRP as u32;
const TIOCGSID: u32 = libc::TIOCGSID as u32;
const TIOCGPTPEER: u32 = libc::TIOCGPTPEER as u32;
const TIOCSETD: u32 = libc::TIOCSETD as u32;
const FICLONE: u32 = libc::FICLONE as u32;
const FICLONERANGE: u32 = libc::FICLONERANGE as u32;

impl Request {
    /// A request that is not in the table, if the manifest lists it.
    pub fn allowed(code: u32, allowed: &[u32]) -> Option<Self> {
        allowed.contains(&code).then_some(Self { code, argument: Argument::Pointer })
    }

    /// Whether it changes the file even through an fd that is open only for reading.
    pub fn changes_file(self) -> bool {
        self.change_size().is_some()
    }

    /// The size of the argument of a request that [`Self::changes_file`].
    pub fn change_size(self) -> Option<usize> {
        match self.code {
            FS_IOC_SETFLAGS => Some(4),
            FS_IOC_FSSETXATTR => Some(28),
            _ => None,
        }
    }
}

impl HostFd {
    /// `argument` is the guest's own. May sleep.
    pub fn request(&self, request: Request, argument: u64) -> Result<u64> {
        if let Some(size) = request.change_size().filter(|_| broker::has(Duties::METADATA)) {
            let bytes = broker::copy(Source::guest(GuestAddr(argument), size), size)?;
            return self.ask_to_change(FileChange::Flags(request.code, &bytes)).map(|()| 0);
        }
        // SAFETY: if the argument is a pointer, it is the guest's.
        unsafe { host_blocking!(SYS_ioctl, self, request.code, argument) }
    }

    fn terminal_id(&self, code: u32) -> Result<HostPid> {
        let mut id = HostPid::NONE;
        // SAFETY: the requests that come here write an int.
        unsafe { host!(SYS_ioctl, self, code, &raw mut id) }?;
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
        unsafe { host_blocking!(SYS_ioctl, self, TIOCSPGRP, &raw const group) }.map(drop)
    }

    /// Like [`Self::set_foreground_group`], for a caller that may be in the background.
    pub fn force_foreground_group(&self, group: HostPid) -> Result<()> {
        // SAFETY: reads a pid.
        signal::while_blocked(|| unsafe { host!(SYS_ioctl, self, TIOCSPGRP, &raw const group) })
            .map(drop)
    }

    /// Whether the caller is in the background of this, its controlling terminal, which is open
    /// with `O_NONBLOCK`. Unlike a comparison of groups, this works outside the pid namespace.
    pub fn has_caller_in_background(&self) -> bool {
        // SAFETY: writes nothing.
        signal::while_blocked(|| unsafe { host!(SYS_read, self, c"".as_ptr(), 0) }) == Err(EIO)
    }

    /// Does what `open` does for a terminal without `O_NOCTTY`.
    pub(crate) fn offer_as_controlling_terminal(&self) {
        let is_master = self.terminal_index().is_ok();
        if !is_master {
            // SAFETY: takes no pointer.
            let _ = unsafe { host!(SYS_ioctl, self, TIOCSCTTY, 0) };
        }
    }

    /// The number in `/dev/pts` of a master's other side.
    pub fn terminal_index(&self) -> Result<u32> {
        self.terminal_id(TIOCGPTN).map(|index| index.raw() as u32)
    }

    /// Opens the other side of a pseudo-terminal's master.
    pub fn open_terminal_peer(&self, flags: u32) -> Result<Self> {
        let flags = flags | libc::O_CLOEXEC as u32;
        // SAFETY: takes no pointer.
        match Self::opened(unsafe { host!(SYS_ioctl, self, TIOCGPTPEER, flags) }) {
            Err(EACCES) if broker::has(Duties::TERMINALS) => {
                let known = libc::O_ACCMODE | libc::O_NOCTTY | libc::O_NONBLOCK | libc::O_APPEND;
                procfs::Source::Terminal(self.terminal_index()?).open(flags as i32 & known)
            }
            opened => opened,
        }
    }

    /// Selects `N_TTY`. May sleep.
    pub fn set_default_discipline(&self) -> Result<()> {
        let discipline = 0i32;
        // SAFETY: reads an int.
        unsafe { host_blocking!(SYS_ioctl, self, TIOCSETD, &raw const discipline) }.map(drop)
    }

    /// The kernel's `struct termios`.
    pub fn terminal_modes(&self) -> Result<[u32; 9]> {
        let mut modes = [0; 9];
        // SAFETY: writes a struct termios, which has that size.
        unsafe { host!(SYS_ioctl, self, TCGETS, modes.as_mut_ptr()) }.map(|_| modes)
    }

    pub fn set_terminal_modes(&self, modes: &[u32; 9]) -> Result<()> {
        // SAFETY: reads a struct termios.
        unsafe { host!(SYS_ioctl, self, TCSETS, modes.as_ptr()) }.map(drop)
    }

    pub fn is_terminal(&self) -> bool {
        let mut discipline = 0i32;
        // SAFETY: writes an int.
        unsafe { host!(SYS_ioctl, self, TIOCGETD, &raw mut discipline) }.is_ok()
    }

    /// Shares `source`'s blocks: all, or those at its offset, of a length, at this file's offset.
    pub fn clone_blocks(&self, source: &Self, range: Option<[u64; 3]>) -> Result<()> {
        let range = range.map(|[from, len, to]| [source.0 as u64, from, len, to]);
        // SAFETY: one takes no pointer, and the other reads a struct file_clone_range.
        unsafe {
            match &range {
                None => host!(SYS_ioctl, self, FICLONE, source),
                Some(range) => host!(SYS_ioctl, self, FICLONERANGE, range.as_ptr()),
            }
        }
        .map(drop)
    }
}
