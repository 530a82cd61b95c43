//! A message queue as a file. Reading it gives one line about the queue.
//!
//! The FIFO has no offset, so its `O_APPEND` flag says that this open file has been read to the end.

use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::file::fcntl::Control;
use sedge_pal::file::path::OpenHow;

use super::{MessageQueue, Names, Queue, show_level};
use crate::base::abi::{Buffers, TransferFlags, Whence};
use crate::base::accessor::Accessor;
use crate::base::caller::Caller;
use crate::base::credentials::capabilities::{Capability, require};
use crate::base::owners::Owners;
use crate::base::prelude::*;
use crate::base::schema::QueueRegistration as Registration;
use crate::base::state::{Outcome, decode, encode};
use crate::objects::ipc::permissions::{READ, WRITE};
use crate::objects::store::retry;
use crate::process::Task;
use crate::vfs::{File, FileOperations, Operation, Transfer};

const AT_END: u32 = libc::O_APPEND as u32;

fn describe(task: &Task, file: &File) -> Result<String> {
    let queue = Queue::read(task, file, READ)?;
    Ok(line(&queue, queue.registration.as_ref().filter(|it| it.stands(file))))
}

fn line(queue: &Queue, registration: Option<&Registration>) -> String {
    let size = queue.messages.bytes();
    let [method, signal, pid] = registration.map_or([0; 3], Registration::summary);
    format!("QSIZE:{size:<10} NOTIFY:{method:<5} SIGNO:{signal:<5} NOTIFY_PID:{pid:<6}\n")
}

pub(crate) fn names(task: &Task) -> Result<Vec<String>> {
    Ok(Names::read(task)?.ids.keys().flat_map(|name| String::from_utf8(name.clone())).collect())
}

/// The owners, the size and the line of a queue. To open it would end the caller's registration.
pub(crate) fn named(task: &Task, name: &[u8]) -> Result<(Owners, i64, String)> {
    let id = *Names::read(task)?.ids.get(name).ok_or(ENOENT)?;
    let queue = Queue::open(task, id).or(Err(ENOENT))?;
    Ok((queue.owners, queue.size, line(&queue, queue.registration.as_ref())))
}

impl MessageQueue {
    fn check_writable(&self) -> Result<()> {
        if self.rights & WRITE == 0 { Err(EBADF) } else { Ok(()) }
    }
}

impl FileOperations for MessageQueue {
    fn name() -> &'static str {
        "message queue"
    }

    fn save(&self) -> Outcome<Option<Vec<u8>>> {
        Ok(Some(encode(self)))
    }

    fn load(saved: &[u8]) -> Outcome<Self> {
        decode(saved)
    }

    fn read(&self, caller: &dyn Caller, file: &File, to: Buffers, how: Transfer) -> Result<usize> {
        let (line, flags) = (describe(Task::of(caller), file)?, file.host.status_flags()?);
        if !TransferFlags::RWF_HIPRI.contains(how.flags) {
            return Err(EOPNOTSUPP.because("a message queue takes no flag but RWF_HIPRI"));
        }
        let own = if flags & AT_END == 0 { 0 } else { line.len() };
        let start = how.offset.map_or(own, |offset| offset as usize);
        let done = to.scatter(line.as_bytes().get(start..).unwrap_or_default())?;
        if how.offset.is_none() && done > 0 {
            file.host.control(Control::SetStatusFlags, (flags | AT_END).into())?;
        }
        Ok(done)
    }

    fn write(&self, _: &dyn Caller, file: &File, _: Buffers, _: Transfer) -> Result<usize> {
        self.check_writable().and_then(|()| Err(file.refusal(EINVAL, "cannot be written")))
    }

    /// It can go back to its start, and to nowhere else.
    fn seek(&self, _: &dyn Caller, file: &File, offset: i64, whence: Whence) -> Result<u64> {
        let flags = file.host.status_flags()?;
        match (offset, whence) {
            (0, Whence::SEEK_SET) => {
                file.host.control(Control::SetStatusFlags, (flags & !AT_END).into())
            }
            (0, Whence::SEEK_CUR) if flags & AT_END == 0 => Ok(0),
            _ => Err(file.refusal(ESPIPE, "can only be rewound")),
        }
    }

    fn poll(&self, caller: &dyn Caller, file: &File) {
        let task = Task::of(caller);
        task.registry().has_polled_queues.store(1, SeqCst);
        let _ = Queue::read(task, file, 0).and_then(|queue| show_level(task, queue, &file.host));
    }

    fn size(&self, caller: &dyn Caller, file: &File) -> Result<Option<i64>> {
        Ok(Some(Queue::read(Task::of(caller), file, 0)?.size))
    }

    fn owners(&self, caller: &dyn Caller, file: &File) -> Result<Option<Owners>> {
        Ok(Some(Queue::read(Task::of(caller), file, 0)?.owners))
    }

    /// The VFS leaves the mode of a file without a mount to whoever holds it.
    fn set_owners(&self, caller: &dyn Caller, file: &File, owners: Owners) -> Result<()> {
        let (task, who) = (Task::of(caller), Accessor::of(caller));
        retry(|| {
            let mut queue = Queue::read(task, file, 0)?;
            let may_change_mode = who.uid == queue.owners.uid || who.can(Capability::CAP_FOWNER);
            require(owners.mode == queue.owners.mode || may_change_mode)?;
            queue.owners = owners;
            queue.commit(task)
        })
    }

    fn truncate(&self, caller: &dyn Caller, file: &File, len: i64) -> Result<()> {
        let task = Task::of(caller);
        self.check_writable().or(Err(EINVAL))?;
        retry(|| {
            let mut queue = Queue::read(task, file, WRITE)?;
            queue.size = len;
            queue.commit(task)
        })
    }

    fn delegate(&self, file: &File, operation: Operation) -> Result<()> {
        match operation {
            Operation::Allocate => self.check_writable().and(Err(EOPNOTSUPP)),
            Operation::Lease => operation.refuse(file),
            _ => operation.refuse_as_regular(file),
        }
    }

    /// It is always empty.
    fn page_cache(&self) -> Result<Option<HostFd>> {
        pal::fd::memfd(b"cache", libc::MFD_CLOEXEC).map(Some)
    }

    fn reopen(&self, file: &File, how: OpenHow) -> Result<Option<File>> {
        let rights = [READ, WRITE, READ | WRITE, 0][how.flags as usize & 3];
        let host = file.host.reopen_own(libc::O_RDWR | how.flags as i32 & libc::O_NONBLOCK)?;
        Ok(Some(File::new(host, Self { rights, ..*self })))
    }

    fn link_text(&self, caller: &dyn Caller) -> Option<Vec<u8>> {
        let names = Names::read(Task::of(caller)).ok()?;
        let name = names.ids.iter().find(|(_, id)| **id == self.id).map(|(name, _)| &name[..]);
        Some([b"/", name.unwrap_or(b"mqueue (deleted)")].concat())
    }
}
