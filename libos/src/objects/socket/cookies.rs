//! The cookies of `mq_notify`.
//!
//! For `SIGEV_THREAD`, the C library waits on a netlink socket without a port for a cookie from the
//! kernel. No process may send to that socket, so its cookies are kept here.

use crate::base::prelude::*;
use crate::objects::store::{CONFLICT, Stored, retry, with_restart};
use crate::process::Task;

pub(crate) type Cookie = [u8; 32];

/// The cookies that have not been received, each with the inode of its socket.
fn read_cookies(task: &Task) -> Result<Stored<Vec<(u64, Cookie)>>> {
    Stored::open_or_default(task, "mq.cookies".into())
}

pub(crate) fn post(task: &Task, socket: u64, mut cookie: Cookie, cause: u8) -> Result<()> {
    /// Beyond this, the oldest are for sockets that have been closed.
    const KEPT: usize = 4096;
    cookie[cookie.len() - 1] = cause;
    retry(|| {
        let mut cookies = read_cookies(task)?;
        if cookies.len() >= KEPT {
            cookies.remove(0);
        }
        cookies.push((socket, cookie));
        cookies.commit(task)
    })
}

/// The next cookie for a netlink socket. Waits for one while `waits` says so, but asks it now and
/// then.
pub(super) fn take(
    task: &Task,
    socket: &HostFd,
    waits: impl Fn() -> bool,
) -> Result<Option<Cookie>> {
    const PAUSE: i64 = 100_000_000;
    let inode = socket.stat()?.inode;
    loop {
        let mut cookies = read_cookies(task)?;
        if let Some(at) = cookies.iter().position(|&(socket, _)| socket == inode) {
            let (_, cookie) = cookies.remove(at);
            match cookies.commit(task) {
                Err(CONFLICT) => continue,
                result => return result.map(|()| Some(cookie)),
            }
        }
        if !waits() {
            return Ok(None);
        }
        let at =
            pal::time::clock::Timespec::from_nanoseconds(pal::time::clock::monotonic() + PAUSE);
        match cookies.wait_for_change(task, Some(&pal::ipc::futex::Timeout { at, realtime: false }))
        {
            Ok(()) | Err(ETIMEDOUT) => {}
            Err(error) => return Err(with_restart(error)),
        }
    }
}
