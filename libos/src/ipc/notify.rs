//! `mq_notify`.
//!
//! A registration ends when its process closes any fd of the queue. So does a POSIX record lock on
//! the host, and the process holds one on the queue's FIFO for that reason.
//!
//! For `SIGEV_THREAD`, the C library waits on a netlink socket without a port for a cookie from the
//! kernel. No process may send to that socket, so its cookies are kept here.

use super::Party;
use super::queue::Queue;
use super::store::Locked;
use crate::fd::Kind;
use crate::prelude::*;
use crate::signal::{Signal, kill};

syscalls! { Ipc:
    mq_notify(fd: Fd, event: Option<In<Event>>),
        partial("a SIGEV_THREAD cookie can be received, but not polled for");
}

pub(crate) type Cookie = [u8; 32];
/// What a cookie's last byte says.
const WOKEN: u8 = 1;
const REMOVED: u8 = 2;

constants! { Method: i32 { SIGEV_SIGNAL, SIGEV_NONE, SIGEV_THREAD } }

abi_struct! {
    /// Linux's `struct sigevent`. For `SIGEV_THREAD` it holds a cookie's address and a socket.
    Event { sigev_value: GuestAddr, sigev_signo: Signal, sigev_notify: Method, _rest: [u64; 6] }
}

#[derive(Serialize, Deserialize)]
enum Notice {
    Silent,
    Signal { signal: i32, value: u64 },
    Cookie { socket: u64, cookie: Cookie },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Registration {
    party: Party,
    notice: Notice,
}

impl Registration {
    pub fn is_of(&self, task: &Task) -> bool {
        self.party == Party::of(task)
    }

    /// Whether its process has kept all its fds of `queue` open since.
    pub fn stands(&self, queue: &File) -> bool {
        pal::ipc::is_marked(&queue.host, self.party.pid)
    }

    /// The method, the signal and the process.
    pub fn summary(&self) -> [i32; 3] {
        match self.notice {
            Notice::Silent => [Method::SIGEV_NONE.0, 0, self.party.pid],
            Notice::Signal { signal, .. } => [Method::SIGEV_SIGNAL.0, signal, self.party.pid],
            Notice::Cookie { .. } => [Method::SIGEV_THREAD.0, 0, self.party.pid],
        }
    }

    /// Nobody is there to be told of a failure.
    pub fn fire(self, task: &Task) {
        let _ = match self.notice {
            Notice::Silent => Ok(()),
            Notice::Signal { signal, value } => {
                let mut info = kill::from_caller(task, Signal(signal), libc::SI_MESGQ);
                info.fields[1] = value;
                // It is sent as by the kernel, so whose the process is does not matter.
                match self.is_of(task) {
                    true => kill::send_to_process(task, &task.process.member, &info),
                    false => pal::signal::send(self.party.host, None, &info),
                }
            }
            Notice::Cookie { socket, cookie } => post(task, socket, cookie, WOKEN),
        };
    }
}

fn read_notice(task: &Task, event: Event) -> Result<Notice> {
    match (event.sigev_notify, event.sigev_signo.0) {
        (Method::SIGEV_NONE, _) | (Method::SIGEV_SIGNAL, 0) => Ok(Notice::Silent),
        (Method::SIGEV_SIGNAL, signal @ 1..=64) => {
            Ok(Notice::Signal { signal, value: event.sigev_value.0 })
        }
        (Method::SIGEV_THREAD, fd) => {
            let (cookie, socket) = (In::new(event.sigev_value).read()?, task.file(Fd(fd))?);
            match socket.host.stat()? {
                stat if matches!(socket.kind, Kind::Netlink) => {
                    Ok(Notice::Cookie { socket: stat.inode, cookie })
                }
                stat => Err(if stat.file_type() == libc::S_IFSOCK { EINVAL } else { ENOTSOCK }),
            }
        }
        _ => Err(EINVAL),
    }
}

fn mq_notify(task: &Task, fd: Fd, event: Option<In<Event>>) -> Result<()> {
    let notice = event.map(|event| read_notice(task, event.read()?)).transpose()?;
    let file = task.file(fd)?;
    let mut queue = Queue::lock(task, &file, 0)?;
    match notice {
        Some(_) if queue.registration.as_ref().is_some_and(|it| it.stands(&file)) => {
            return Err(EBUSY);
        }
        Some(notice) => {
            pal::ipc::mark(&file.host, task.pid())?;
            queue.registration = Some(Registration { party: Party::of(task), notice });
        }
        None => {
            let ended = queue.registration.take_if(|it| it.is_of(task)).map(|it| it.notice);
            if let Some(Notice::Cookie { socket, cookie }) = ended {
                post(task, socket, cookie, REMOVED)?;
            }
        }
    }
    queue.commit()
}

/// The cookies that have not been received, each with the inode of its socket.
fn lock_cookies(task: &Task) -> Result<Locked<Vec<(u64, Cookie)>>> {
    Locked::open_or_default(task, "mq.cookies".into())
}

fn post(task: &Task, socket: u64, mut cookie: Cookie, cause: u8) -> Result<()> {
    /// Beyond this, the oldest are for sockets that have been closed.
    const KEPT: usize = 4096;
    let mut cookies = lock_cookies(task)?;
    cookie[cookie.len() - 1] = cause;
    if cookies.len() >= KEPT {
        cookies.remove(0);
    }
    cookies.push((socket, cookie));
    cookies.commit()
}

/// The next cookie for a netlink socket. Waits for one while `waits` says so, but asks it now and
/// then.
pub(crate) fn take_cookie(
    task: &Task,
    socket: &HostFd,
    waits: impl Fn() -> bool,
) -> Result<Option<Cookie>> {
    const PAUSE: i64 = 100_000_000;
    let inode = socket.stat()?.inode;
    loop {
        let mut cookies = lock_cookies(task)?;
        if let Some(at) = cookies.iter().position(|&(socket, _)| socket == inode) {
            let (_, cookie) = cookies.remove(at);
            return cookies.commit().map(|()| Some(cookie));
        }
        if !waits() {
            return Ok(None);
        }
        let at =
            pal::time::clock::Timespec::from_nanoseconds(pal::time::clock::monotonic() + PAUSE);
        match cookies.wait_for_change(task, Some(&pal::ipc::futex::Timeout { at, realtime: false }))
        {
            Ok(()) | Err(ETIMEDOUT) => {}
            Err(error) => return Err(super::queue::with_restart(error)),
        }
    }
}
