//! The numbers of `ptrace`.

constants! {
    Request: u64 {
        PTRACE_TRACEME, PTRACE_PEEKTEXT, PTRACE_PEEKDATA, PTRACE_PEEKUSER, PTRACE_POKETEXT,
        PTRACE_POKEDATA, PTRACE_POKEUSER, PTRACE_CONT, PTRACE_KILL, PTRACE_SINGLESTEP, PTRACE_GETREGS,
        PTRACE_SETREGS, PTRACE_GETFPREGS, PTRACE_SETFPREGS, PTRACE_ATTACH, PTRACE_DETACH,
        PTRACE_OLDSETOPTIONS = 21, PTRACE_SYSCALL, PTRACE_ARCH_PRCTL = 30, PTRACE_SYSEMU = 31,
        PTRACE_SYSEMU_SINGLESTEP = 32, PTRACE_SINGLEBLOCK = 33, PTRACE_SETOPTIONS, PTRACE_GETEVENTMSG,
        PTRACE_GETSIGINFO, PTRACE_SETSIGINFO, PTRACE_GETREGSET, PTRACE_SETREGSET, PTRACE_SEIZE,
        PTRACE_INTERRUPT, PTRACE_LISTEN, PTRACE_PEEKSIGINFO, PTRACE_GETSIGMASK = 0x420a,
        PTRACE_SETSIGMASK = 0x420b, PTRACE_SECCOMP_GET_FILTER = 0x420c,
        PTRACE_SECCOMP_GET_METADATA = 0x420d, PTRACE_GET_SYSCALL_INFO = 0x420e,
        PTRACE_GET_RSEQ_CONFIGURATION = 0x420f, PTRACE_SET_SYSCALL_INFO = 0x4212,
    }
}

impl Request {
    pub fn steps(self) -> bool {
        matches!(
            self,
            Self::PTRACE_SINGLESTEP | Self::PTRACE_SYSEMU_SINGLESTEP | Self::PTRACE_SINGLEBLOCK
        )
    }

    /// Whether the tracer makes the thread's syscalls in the kernel's place.
    pub fn emulates(self) -> bool {
        matches!(self, Self::PTRACE_SYSEMU | Self::PTRACE_SYSEMU_SINGLESTEP)
    }
}

flags! {
    Options: u32 {
        PTRACE_O_TRACESYSGOOD, PTRACE_O_TRACEFORK, PTRACE_O_TRACEVFORK, PTRACE_O_TRACECLONE,
        PTRACE_O_TRACEEXEC, PTRACE_O_TRACEVFORKDONE, PTRACE_O_TRACEEXIT, PTRACE_O_TRACESECCOMP,
        PTRACE_O_EXITKILL, PTRACE_O_SUSPEND_SECCOMP,
    }
}

impl Options {
    /// Whether they ask for a stop at one of the `PTRACE_EVENT_*`.
    pub fn has_event(self, event: i32) -> bool {
        self.0 >> event & 1 == 1
    }
}

/// What a stop has to do with a syscall: the `op` of `struct ptrace_syscall_info`.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum CallStop {
    #[default]
    None,
    Entry,
    Exit,
    Seccomp,
}

/// In `orig_rax`: the thread is in no syscall.
pub(super) const NO_CALL: u64 = u64::MAX;
