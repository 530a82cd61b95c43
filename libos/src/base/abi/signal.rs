//! Signal numbers, sets, actions and `siginfo`, as the guest passes and sees them.

use core::fmt::{self, Formatter};

use sedge_pal::errno::EINVAL;
use sedge_pal::signal::SigInfo;
use sedge_pal::{GuestAddr, Result};
use serde::{Deserialize, Serialize};

use super::{In, Pid, Show, Shown, show_list};

abi_newtype!(Signal: i32);

const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD \
    CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";

impl Signal {
    pub fn is_valid(self) -> bool {
        (1..=64).contains(&self.0)
    }

    /// Refuses what is neither a signal nor 0.
    pub fn or_none(self) -> Result<Self> {
        if self.0 == 0 || self.is_valid() { Ok(self) } else { Err(EINVAL) }
    }

    pub fn is_real_time(self) -> bool {
        self.0 >= 32
    }
}

impl Show for Signal {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match NAMES.split(' ').nth(self.0.wrapping_sub(1) as usize) {
            Some(name) => write!(f, "SIG{name}"),
            None if self.is_valid() => write!(f, "SIGRT_{}", self.0 - 32),
            None => write!(f, "{}", self.0),
        }
    }
}

abi_newtype!(SigSet: u64);

impl SigSet {
    pub const UNBLOCKABLE: Self = Self::of(&[libc::SIGKILL, libc::SIGSTOP]);
    pub const STOPPING: Self =
        Self::of(&[libc::SIGSTOP, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU]);
    pub const IGNORED_BY_DEFAULT: Self =
        Self::of(&[libc::SIGCHLD, libc::SIGCONT, libc::SIGURG, libc::SIGWINCH]);
    /// What an instruction can raise. These are taken before all others.
    pub const SYNCHRONOUS: Self = Self::of(&[
        libc::SIGSEGV,
        libc::SIGBUS,
        libc::SIGILL,
        libc::SIGTRAP,
        libc::SIGFPE,
        libc::SIGSYS,
    ]);

    /// The signals must be valid.
    pub const fn of(signals: &[i32]) -> Self {
        match signals {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << (*first - 1) | Self::of(rest).0),
        }
    }

    #[inline]
    pub fn has(self, signal: i32) -> bool {
        self.0 >> (signal - 1) & 1 == 1
    }

    /// Reads a set whose size the guest gives too.
    pub fn read(set: In<Self>, size: usize) -> Result<Self> {
        if size == size_of::<Self>() { set.read() } else { Err(EINVAL) }
    }
}

impl Show for SigSet {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let is_inverted = self.0.count_ones() > 32;
        f.write_str(if is_inverted { "~" } else { "" })?;
        show_list(f, (1..=64).filter(|&signal| self.has(signal) != is_inverted).map(Signal))
    }
}

abi_newtype!(Handler: u64);

impl Handler {
    pub const DEFAULT: Self = Self(0);
    pub const IGNORE: Self = Self(1);
}

impl Show for Handler {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::DEFAULT => f.write_str("SIG_DFL"),
            Self::IGNORE => f.write_str("SIG_IGN"),
            Self(address) => GuestAddr(address).show(f),
        }
    }
}

flags! {
    ActionFlags: u64 {
        SA_NOCLDSTOP, SA_NOCLDWAIT, SA_SIGINFO, SA_EXPOSE_TAGBITS = 0x800, SA_RESTORER = 0x0400_0000,
        SA_ONSTACK, SA_RESTART, SA_NODEFER, SA_RESETHAND = 0x8000_0000,
    }
}

/// The kernel's `struct sigaction`.
#[derive(
    Clone,
    Copy,
    Default,
    PartialEq,
    Serialize,
    Deserialize,
    zerocopy::FromBytes,
    zerocopy::IntoBytes,
    zerocopy::Immutable,
)]
#[repr(C)]
pub(crate) struct Action {
    pub handler: Handler,
    pub flags: ActionFlags,
    pub restorer: GuestAddr,
    pub mask: SigSet,
}
show_fields!(Action { handler as "sa_handler", mask as "sa_mask", flags as "sa_flags" });

impl Action {
    /// For SIGCHLD: whether children leave no zombie.
    pub fn discards_children(&self) -> bool {
        self.handler == Handler::IGNORE || self.flags.contains(ActionFlags::SA_NOCLDWAIT)
    }

    pub fn ignores(&self, signal: i32) -> bool {
        self.handler == Handler::IGNORE
            || self.handler == Handler::DEFAULT && SigSet::IGNORED_BY_DEFAULT.has(signal)
    }
}

flags! { StackFlags: u32 { SS_ONSTACK, SS_DISABLE, SS_AUTODISARM = 1 << 31 } }

/// `stack_t`. A size of zero means that there is no alternate stack.
#[derive(
    Clone,
    Copy,
    Default,
    Serialize,
    Deserialize,
    zerocopy::FromBytes,
    zerocopy::IntoBytes,
    zerocopy::Immutable,
)]
#[repr(C)]
pub(crate) struct AltStack {
    pub start: GuestAddr,
    pub flags: StackFlags,
    pub padding: u32,
    pub size: u64,
}
show_fields!(AltStack { start as "ss_sp", flags as "ss_flags", size as "ss_size" });

/// The whole 128 bytes of a `siginfo_t`.
#[derive(Clone, Copy, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
#[repr(C)]
pub(crate) struct FullSigInfo(pub SigInfo, [u64; 10]);

impl From<SigInfo> for FullSigInfo {
    fn from(info: SigInfo) -> Self {
        Self(SigInfo { for_thread: 0, ..info }, [0; _])
    }
}

impl Show for FullSigInfo {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.show(f)
    }
}

/// The first field of a signal that a process sent, or that tells of a child.
pub(crate) fn sender_field(pid: Pid, uid: u32) -> u64 {
    u64::from(pid as u32) | u64::from(uid) << 32
}

/// A signal with nothing to say but its number and code.
pub(crate) fn plain_info(signal: i32, code: i32) -> SigInfo {
    SigInfo { signal, code, ..SigInfo::default() }
}

constants! { AnyCode: i32 { SI_USER, SI_KERNEL, SI_QUEUE, SI_TIMER, SI_MESGQ, SI_ASYNCIO, SI_SIGIO, SI_TKILL, SI_ASYNCNL } }

fn code_names(signal: i32) -> &'static str {
    match signal {
        libc::SIGILL => {
            "ILL_ILLOPC ILL_ILLOPN ILL_ILLADR ILL_ILLTRP ILL_PRVOPC ILL_PRVREG ILL_COPROC ILL_BADSTK"
        }
        libc::SIGFPE => {
            "FPE_INTDIV FPE_INTOVF FPE_FLTDIV FPE_FLTOVF FPE_FLTUND FPE_FLTRES FPE_FLTINV FPE_FLTSUB"
        }
        libc::SIGSEGV => "SEGV_MAPERR SEGV_ACCERR SEGV_BNDERR SEGV_PKUERR",
        libc::SIGBUS => "BUS_ADRALN BUS_ADRERR BUS_OBJERR BUS_MCEERR_AR BUS_MCEERR_AO",
        libc::SIGTRAP => "TRAP_BRKPT TRAP_TRACE TRAP_BRANCH TRAP_HWBKPT TRAP_UNK TRAP_PERF",
        libc::SIGSYS => "SYS_SECCOMP SYS_USER_DISPATCH",
        libc::SIGCHLD => "CLD_EXITED CLD_KILLED CLD_DUMPED CLD_TRAPPED CLD_STOPPED CLD_CONTINUED",
        _ => "POLL_IN POLL_OUT POLL_MSG POLL_ERR POLL_PRI POLL_HUP",
    }
}

/// The name of a signal's `si_code`.
pub(crate) fn show_code(info: &SigInfo) -> impl fmt::Display {
    let index = info.code.wrapping_sub(1) as usize;
    let (name, code) = (code_names(info.signal).split(' ').nth(index), AnyCode(info.code));
    fmt::from_fn(move |f| if let Some(name) = name { f.write_str(name) } else { code.show(f) })
}

impl Show for SigInfo {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let [first, second, ..] = self.fields;
        let sender = format_args!("si_pid={}, si_uid={}", first as i32, first >> 32);
        write!(f, "{{si_signo={}, si_code={}", Signal(self.signal), show_code(self))?;
        match self.code {
            libc::SI_KERNEL => Ok(()),
            libc::SI_USER | libc::SI_TKILL => write!(f, ", {sender}"),
            libc::SI_TIMER => {
                write!(f, ", si_timerid={}, si_overrun={}", first as i32, first >> 32)
            }
            ..0 => write!(f, ", {sender}, si_value={second:#x}"),
            _ if self.signal == libc::SIGCHLD => {
                write!(f, ", {sender}, si_status={}", second as i32)
            }
            _ if Signal(self.signal).is_valid() && SigSet::SYNCHRONOUS.has(self.signal) => {
                write!(f, ", si_addr={}", Shown(&GuestAddr(first)))
            }
            _ => write!(f, ", si_band={first:#x}, si_fd={}", second as i32),
        }?;
        f.write_str("}")
    }
}

/// In the last word of a queued signal, which Linux leaves unused: a POSIX timer sent it.
pub(crate) const FROM_TIMER: u64 = u64::MAX;

/// Whether a queued signal is from a POSIX timer.
pub(crate) fn is_from_timer(info: &SigInfo) -> bool {
    info.code == libc::SI_TIMER && info.fields[3] == FROM_TIMER
}
