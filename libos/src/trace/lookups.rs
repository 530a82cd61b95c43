//! The answers of name servers, from which `sedge init` learns the names of the hosts that a guest reaches.

use sedge_pal::socket::Socket;
use syscalls::Sysno;
use zerocopy::IntoBytes;

use crate::base::prelude::*;
use crate::process::Task;

/// Logs what a call has received, if that is `len` bytes which may be such an answer.
pub(super) fn log(
    task: &Task,
    number: u64,
    &[fd, argument, ..]: &[u64; 6],
    len: u64,
) -> Option<()> {
    const HEADER: u64 = 12;
    const LONGEST: u64 = 4096;
    const MSG_IOV: u64 = 16;
    let pointer_at = |address: u64| {
        let mut pointer = 0_u64;
        pal::guest::read(GuestAddr(address), pointer.as_mut_bytes()).ok().map(|()| pointer)
    };
    let buffer = match Sysno::new(number as usize).filter(|_| (HEADER..=LONGEST).contains(&len))? {
        Sysno::read | Sysno::recvfrom => argument,
        Sysno::recvmsg => pointer_at(pointer_at(argument.wrapping_add(MSG_IOV))?)?,
        _ => return None,
    };
    let file = task.file(Fd(fd as i32)).ok()?;
    (Socket(&file.host).option(libc::SO_PROTOCOL) == Ok(libc::IPPROTO_UDP)).then_some(())?;
    let mut bytes = vec![0; len as usize];
    pal::guest::read(GuestAddr(buffer), &mut bytes).ok()?;
    let digits: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let is_response = bytes[2] & 0x80 != 0;
    is_response.then(|| tracing::debug!(event = "lookup", "{digits}"))
}
