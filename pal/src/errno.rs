//! Linux error numbers. The host's value is carried to the guest unchanged.

use core::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T> = core::result::Result<T, Errno>;

/// A positive Linux error number.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{self:?}")]
pub struct Errno(pub(crate) u16);

impl Errno {
    /// Interrupted while asleep: starts again after a handler that has `SA_RESTART`.
    pub const ERESTARTSYS: Self = Self(512);
    /// Interrupted before it began: starts again after any handler.
    pub const ERESTARTNOINTR: Self = Self(513);
    /// Starts again unless a handler runs. Like the next, only a traced call ends so.
    pub const ERESTARTNOHAND: Self = Self(514);
    /// Goes on by `restart_syscall` unless a handler runs.
    pub const ERESTART_RESTARTBLOCK: Self = Self(516);

    /// Splits a syscall's return register into a value or an error.
    #[inline]
    pub fn check(register: u64) -> Result<u64> {
        match register.wrapping_neg() {
            number @ 1..=4095 => Err(Self(number as u16)),
            _ => Ok(register),
        }
    }

    /// The negated number, as a syscall returns it.
    #[inline]
    pub fn to_register(self) -> u64 {
        u64::from(self.0).wrapping_neg()
    }

    pub fn number(self) -> i32 {
        self.0.into()
    }

    /// Whether a signal, and not the call itself, is the cause.
    #[inline]
    pub fn is_interruption(self) -> bool {
        self == EINTR || self.is_restart()
    }

    /// Whether it is one of the numbers that no program sees.
    #[inline]
    pub fn is_restart(self) -> bool {
        matches!(self.0, 512..=514 | 516)
    }
}

impl fmt::Debug for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => f.write_str(name),
            None => write!(f, "errno {}", self.0),
        }
    }
}

macro_rules! errors {
    ($($name:ident)*) => {
        $(pub const $name: Errno = Errno(libc::$name as u16);)*

        impl Errno {
            pub fn name(self) -> Option<&'static str> {
                match self {
                    $($name => Some(stringify!($name)),)*
                    Self::ERESTARTSYS => Some("ERESTARTSYS"),
                    Self::ERESTARTNOINTR => Some("ERESTARTNOINTR"),
                    Self::ERESTARTNOHAND => Some("ERESTARTNOHAND"),
                    Self::ERESTART_RESTARTBLOCK => Some("ERESTART_RESTARTBLOCK"),
                    _ => None,
                }
            }
        }
    };
}

errors! {
    EPERM ENOENT ESRCH EINTR EIO ENXIO E2BIG ENOEXEC EBADF ECHILD EAGAIN ENOMEM EACCES EFAULT
    ENOTBLK EBUSY EEXIST EXDEV ENODEV ENOTDIR EISDIR EINVAL ENFILE EMFILE ENOTTY ETXTBSY EFBIG
    ENOSPC ESPIPE EROFS EMLINK EPIPE EDOM ERANGE EDEADLK ENAMETOOLONG ENOLCK ENOSYS ENOTEMPTY ELOOP
    ENOMSG EIDRM ECHRNG EL2NSYNC EL3HLT EL3RST ELNRNG EUNATCH ENOCSI EL2HLT EBADE EBADR EXFULL
    ENOANO EBADRQC EBADSLT EBFONT ENOSTR ENODATA ETIME ENOSR ENONET ENOPKG EREMOTE ENOLINK EADV
    ESRMNT ECOMM EPROTO EMULTIHOP EDOTDOT EBADMSG EOVERFLOW ENOTUNIQ EBADFD EREMCHG ELIBACC ELIBBAD
    ELIBSCN ELIBMAX ELIBEXEC EILSEQ ERESTART ESTRPIPE EUSERS ENOTSOCK EDESTADDRREQ EMSGSIZE
    EPROTOTYPE ENOPROTOOPT EPROTONOSUPPORT ESOCKTNOSUPPORT EOPNOTSUPP EPFNOSUPPORT EAFNOSUPPORT
    EADDRINUSE EADDRNOTAVAIL ENETDOWN ENETUNREACH ENETRESET ECONNABORTED ECONNRESET ENOBUFS EISCONN
    ENOTCONN ESHUTDOWN ETOOMANYREFS ETIMEDOUT ECONNREFUSED EHOSTDOWN EHOSTUNREACH EALREADY
    EINPROGRESS ESTALE EUCLEAN ENOTNAM ENAVAIL EISNAM EREMOTEIO EDQUOT ENOMEDIUM EMEDIUMTYPE
    ECANCELED ENOKEY EKEYEXPIRED EKEYREVOKED EKEYREJECTED EOWNERDEAD ENOTRECOVERABLE ERFKILL
    EHWPOISON
}
