//! The closed tables of `ioctl` requests.

use super::Call;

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

/// A request that has been declared here or in the manifest.
///
/// Those of the tables that other crates can make hold no fd, process or user, so that the guest's
/// argument serves the host as it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Request {
    code: u32,
    pub argument: Argument,
}

macro_rules! code {
    ($name:ident) => {
        libc::$name as u32
    };
    ($name:ident = $code:literal) => {
        $code
    };
}

macro_rules! requests {
    ($table:ident; $($argument:ident: $($name:ident $(= $code:literal)?),*;)*) => {
        $($(
            pub(crate) const $name: Request =
                Request { code: code!($name $(= $code)?), argument: Argument::$argument };
        )*)*

        const $table: Table = Table {
            requests: &[$($($name,)*)*],
            names: concat!($($(stringify!($name), " ",)*)*),
        };
    };
}

struct Table {
    requests: &'static [Request],
    /// One string, since each pointer would be a relocation at start-up.
    names: &'static str,
}

impl Table {
    fn find(&self, code: u32) -> Option<Request> {
        self.requests.iter().copied().find(|request| request.code == code)
    }
}

// A guest may make these of a file or a terminal.
requests! {
    FOR_FILES;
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

// A guest may ask these of a socket.
requests! {
    FOR_SOCKETS;
    IntOut: SIOCATMARK = 0x8905, SIOCOUTQNSD;
    Pointer: SIOCGSTAMP = 0x8906, SIOCGSTAMPNS = 0x8907, SIOCGSTAMP_NEW = 0x8010_8906,
        SIOCGSTAMPNS_NEW = 0x8010_8907, SIOCGIFNAME, SIOCGIFCONF, SIOCGIFFLAGS, SIOCGIFADDR,
        SIOCGIFDSTADDR, SIOCGIFBRDADDR, SIOCGIFNETMASK, SIOCGIFMETRIC, SIOCGIFMTU, SIOCGIFHWADDR,
        SIOCGIFINDEX, SIOCGIFTXQLEN, SIOCGIFMAP, SIOCGARP;
}

// Each of these has a typed function.
requests! {
    TYPED;
    Value: TIOCGPTPEER, FICLONE, PERF_EVENT_IOC_ENABLE = 0x2400, PERF_EVENT_IOC_DISABLE = 0x2401,
        PERF_EVENT_IOC_REFRESH = 0x2402, PERF_EVENT_IOC_RESET = 0x2403,
        PERF_EVENT_IOC_SET_OUTPUT = 0x2405, PERF_EVENT_IOC_PAUSE_OUTPUT = 0x4004_2409;
    IntIn: TIOCSPGRP, TIOCSETD;
    IntOut: TIOCGPGRP, TIOCGSID;
    Pointer: FICLONERANGE, PERF_EVENT_IOC_PERIOD = 0x4008_2404, PERF_EVENT_IOC_ID = 0x8008_2407;
}

/// The codes of the `ioctl` requests, besides those that a manifest allows.
pub fn requests() -> impl Iterator<Item = u32> {
    [FOR_FILES, FOR_SOCKETS, TYPED].into_iter().flat_map(|table| table.requests).map(|it| it.code)
}

impl Request {
    /// A request for files and terminals.
    pub fn known(code: u32) -> Option<Self> {
        FOR_FILES.find(code)
    }

    pub(crate) fn for_socket(code: u32) -> Option<Self> {
        FOR_SOCKETS.find(code)
    }

    pub fn name(self) -> Option<&'static str> {
        FOR_FILES.names.split(' ').nth(FOR_FILES.requests.iter().position(|&it| it == self)?)
    }

    pub(crate) fn code(self) -> u32 {
        self.code
    }

    /// The host call that makes it, and that call's arguments.
    #[inline(always)]
    pub(crate) fn call(self, fd: u64, argument: u64) -> (Call, [u64; 6]) {
        (Call(libc::SYS_ioctl), [fd, self.code.into(), argument, 0, 0, 0])
    }

    /// A request that is not in the table. The wall passes only those that the manifest allows.
    pub fn unlisted(code: u32) -> Self {
        Self { code, argument: Argument::Pointer }
    }

    /// Whether it changes the file even through an fd that is open only for reading.
    pub fn changes_file(self) -> bool {
        self.change_size().is_some()
    }

    /// The size of the argument of a request that [`Self::changes_file`].
    pub fn change_size(self) -> Option<usize> {
        match self.code {
            code if code == FS_IOC_SETFLAGS.code => Some(4),
            code if code == FS_IOC_FSSETXATTR.code => Some(28),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_needs_translation_cannot_be_made_by_its_code() {
        for (request, name) in TYPED.requests.iter().zip(TYPED.names.split(' ')) {
            assert!(Request::known(request.code).is_none(), "{name}");
            assert!(Request::for_socket(request.code).is_none(), "{name}");
        }
        let known = Request::known(libc::TCGETS as u32).unwrap();
        assert!(known.name() == Some("TCGETS") && known.argument == Argument::TermiosOut);
    }
}
