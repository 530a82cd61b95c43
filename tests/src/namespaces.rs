//! A host that forbids namespaces, as a container's seccomp profile does.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, sock_filter};

/// Makes `unshare` fail with `EPERM` for the command and all that it starts.
pub fn forbid_namespaces(command: &mut Command) -> &mut Command {
    let install = || {
        let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
        let mut code = [
            step(BPF_LD | BPF_ABS, 0, 0),
            step(BPF_JMP | BPF_JEQ, libc::SYS_unshare as u32, 1),
            step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
            step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        ];
        let program = libc::sock_fprog { len: code.len() as u16, filter: code.as_mut_ptr() };
        rustix::thread::set_no_new_privs(true)?;
        // SAFETY: reads the program.
        match unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    // SAFETY: `install` makes only syscalls.
    unsafe { command.pre_exec(install) }
}
