//! Writes and installs the seccomp filters with which tests imitate other hosts.

use std::io;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, c_int, c_long, sock_filter};

/// Offsets in `struct seccomp_data`.
const NUMBER: u32 = 0;
const FIRST_ARGUMENT: u32 = 16;

/// A filter that allows every call that it is not told to refuse.
pub struct Filter(Vec<sock_filter>);

fn step(code: u32, k: u32, jt: usize, jf: usize) -> sock_filter {
    let jump = |distance: usize| distance.try_into().expect("a rule is short");
    sock_filter { code: code as u16, jt: jump(jt), jf: jump(jf), k }
}

fn load(offset: u32) -> sock_filter {
    step(BPF_LD | BPF_ABS, offset, 0, 0)
}

fn fail(errno: c_int) -> sock_filter {
    step(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32, 0, 0)
}

fn allow() -> sock_filter {
    step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0)
}

impl Filter {
    pub fn new() -> Self {
        Self(vec![load(NUMBER), allow()])
    }

    /// `body` decides the call, and must return.
    fn rule(mut self, call: c_long, body: &[sock_filter]) -> Self {
        self.0.pop();
        self.0.push(step(BPF_JMP | BPF_JEQ, call as u32, 0, body.len()));
        self.0.extend(body);
        self.0.push(allow());
        self
    }

    pub fn refuse(self, calls: &[c_long], errno: c_int) -> Self {
        calls.iter().fold(self, |filter, &call| filter.rule(call, &[fail(errno)]))
    }

    /// Gives `EPERM` where the first argument has one of `flags`.
    pub fn refuse_flags(self, call: c_long, flags: c_int) -> Self {
        let test = step(BPF_JMP | BPF_JSET, flags as u32, 0, 1);
        self.rule(call, &[load(FIRST_ARGUMENT), test, fail(libc::EPERM), allow()])
    }

    /// Gives `EPERM` unless the first argument is one of `values`.
    pub fn allow_only(self, call: c_long, values: impl IntoIterator<Item = u32>) -> Self {
        let mut body = vec![load(FIRST_ARGUMENT)];
        for value in values {
            body.extend([step(BPF_JMP | BPF_JEQ, value, 0, 1), allow()]);
        }
        body.push(fail(libc::EPERM));
        self.rule(call, &body)
    }

    /// Makes only a syscall. The caller needs `CAP_SYS_ADMIN` or `no_new_privs`.
    pub fn install(&self) -> io::Result<()> {
        let program =
            libc::sock_fprog { len: self.0.len() as u16, filter: self.0.as_ptr().cast_mut() };
        // SAFETY: only reads the program.
        match unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
