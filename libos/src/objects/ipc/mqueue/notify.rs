//! `mq_notify`.
//!
//! A registration ends when its process closes any fd of the queue. So does a POSIX record lock on
//! the host, and the process holds one on the queue's FIFO for that reason.

use super::Queue;
use crate::base::abi::signal::Signal;
use crate::base::prelude::*;
use crate::base::schema::{ProcessId, QueueNotice as Notice, QueueRegistration as Registration};
use crate::objects::socket::cookies;
use crate::objects::socket::netlink::is_netlink;
use crate::objects::store::retry;
use crate::process::Task;
use crate::process::signal::kill;
use crate::vfs::File;

syscalls! { Ipc:
    mq_notify(fd: Fd, event: Option<In<Event>>),
        partial("a SIGEV_THREAD cookie can be received, but not polled for");
}

/// What a cookie's last byte says.
const WOKEN: u8 = 1;
const REMOVED: u8 = 2;

constants! { Method: i32 { SIGEV_SIGNAL, SIGEV_NONE, SIGEV_THREAD } }

abi_struct! {
    /// Linux's `struct sigevent`. For `SIGEV_THREAD` it holds a cookie's address and a socket.
    Event { sigev_value: GuestAddr, sigev_signo: Signal, sigev_notify: Method, _rest: [u64; 6] }
}

impl Registration {
    pub fn is_of(&self, task: &Task) -> bool {
        self.process == ProcessId::of(task)
    }

    /// Whether its process has kept all its fds of `queue` open since.
    pub fn stands(&self, queue: &File) -> bool {
        pal::ipc::is_marked(&queue.host, self.process.pid)
    }

    /// The method, the signal and the process.
    pub fn summary(&self) -> [i32; 3] {
        match self.notice {
            Notice::Silent => [Method::SIGEV_NONE.0, 0, self.process.pid],
            Notice::Signal { signal, .. } => [Method::SIGEV_SIGNAL.0, signal, self.process.pid],
            Notice::Cookie { .. } => [Method::SIGEV_THREAD.0, 0, self.process.pid],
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
                    true => kill::send_to_process(task, &task.member(), &info),
                    false => pal::signal::send(self.process.host, None, &info),
                }
            }
            Notice::Cookie { socket, cookie } => cookies::post(task, socket, cookie, WOKEN),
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
                stat if is_netlink(&socket) => Ok(Notice::Cookie { socket: stat.inode, cookie }),
                stat => Err(if stat.file_type() == libc::S_IFSOCK { EINVAL } else { ENOTSOCK }),
            }
        }
        _ => Err(EINVAL),
    }
}

fn mq_notify(task: &Task, fd: Fd, event: Option<In<Event>>) -> Result<()> {
    let notice = event.map(|event| read_notice(task, event.read()?)).transpose()?;
    let file = task.file(fd)?;
    let ended = retry(|| {
        let mut queue = Queue::read(task, &file, 0)?;
        let ended = match notice {
            Some(_) if queue.registration.as_ref().is_some_and(|it| it.stands(&file)) => {
                return Err(EBUSY);
            }
            Some(notice) => {
                pal::ipc::mark(&file.host, task.pid())?;
                queue.registration = Some(Registration { process: ProcessId::of(task), notice });
                None
            }
            None => queue.registration.take_if(|it| it.is_of(task)).map(|it| it.notice),
        };
        queue.commit(task).map(|()| ended)
    })?;
    match ended {
        Some(Notice::Cookie { socket, cookie }) => cookies::post(task, socket, cookie, REMOVED),
        _ => Ok(()),
    }
}
