//! `SECCOMP_RET_USER_NOTIF`: a filter hands a call to whoever has its listener.
//!
//! The listener is a socket. Each notification brings a socket of its own for the answer, so either
//! side sees at once when the other has given up.

use alloc::collections::BTreeMap;

use sedge_pal::file::poll::{PollTimeout, Watch, poll};
use sedge_pal::guest::Sink;
use sedge_pal::socket::{Socket, envelope};
use zerocopy::{FromZeros, IntoBytes};

use super::bpf::Data;
use crate::base::caller::Caller;
use crate::base::prelude::*;
use crate::base::seccomp::Filter;
use crate::base::state::{Outcome, refuse};
use crate::process::{Subsystem, Task};
use crate::vfs::{File, FileOperations, passing};

abi_struct! { Notification { id: u64, pid: Pid, flags: u32, _data: Data } }
abi_struct! { Response { id: u64, value: u64, error: i32, flags: u32 } }
abi_struct! { AddFd { id: u64, flags: u32, source: Fd, target: Fd, target_flags: u32 } }

/// `struct seccomp_notif_sizes`.
pub(super) const SIZES: [u16; 3] =
    [size_of::<Notification>() as u16, size_of::<Response>() as u16, size_of::<Data>() as u16];
const CONTINUE: u32 = 1;
const AT_NUMBER: u32 = 1;
const IS_ANSWER: u32 = 2;

constants! {
    Request: u32 {
        SECCOMP_IOCTL_NOTIF_RECV = 0xc050_2100, SECCOMP_IOCTL_NOTIF_SEND = 0xc018_2101,
        SECCOMP_IOCTL_NOTIF_ID_VALID = 0x4008_2102, SECCOMP_IOCTL_NOTIF_ID_VALID_WRONG_DIR = 0x8008_2102,
        SECCOMP_IOCTL_NOTIF_ADDFD = 0x4018_2103, SECCOMP_IOCTL_NOTIF_SET_FLAGS = 0x4008_2104,
    }
}

/// Gives the filter a listener.
pub(super) fn listen(filter: &mut Filter) -> Result<File> {
    let [listener, sender] = envelope::pair()?;
    filter.listener = Some(sender);
    Ok(File::new(listener, Listener(filter.id)))
}

fn wait_for(task: &Task, socket: &HostFd, event: i16) -> Result<usize> {
    let ready = task.block(|| poll(&mut [Watch::new(socket, event as u16)], PollTimeout::Infinite));
    ready.map_err(|error| if error.is_interruption() { Errno::ERESTARTSYS } else { error })
}

/// Waits for the listener's answer to a call. `None` means that the call is to be made after all.
pub(super) fn ask(task: &Task, filter: &Filter, data: &Data) -> Result<Option<u64>> {
    let (listener, [own, theirs]) = (filter.listener.as_ref().ok_or(ENOSYS)?, envelope::pair()?);
    let mut notification = Notification { id: 0, pid: task.tid(), flags: 0, _data: *data };
    pal::system::random(Sink::own(notification.id.as_mut_bytes()), libc::GRND_INSECURE)?;
    wait_for(task, listener, libc::POLLOUT)?;
    Socket(listener).send_own(notification.as_bytes(), Some(&theirs), 0).or(Err(ENOSYS))?;
    drop(theirs);
    loop {
        wait_for(task, &own, libc::POLLIN)?;
        let mut response = Response::new_zeroed();
        match Socket(&own).receive_own(response.as_mut_bytes(), 0)? {
            (0, _) => return Err(ENOSYS),
            (_, None) if response.flags == CONTINUE => return Ok(None),
            (_, None) => {
                return Ok(Some(if response.error == 0 {
                    response.value
                } else {
                    response.error as u64
                }));
            }
            (_, Some(host)) => {
                let request: AddFd = zerocopy::transmute!(response);
                let added = add_fd(task, &request, host).map(|fd| fd.0 as u64);
                let _ = Socket(&own).send_own(
                    added.unwrap_or_else(Errno::to_register).as_bytes(),
                    None,
                    0,
                );
                if request.flags & IS_ANSWER != 0 && added.is_ok() {
                    return added.map(Some);
                }
            }
        }
    }
}

fn add_fd(task: &Task, request: &AddFd, host: HostFd) -> Result<Fd> {
    let (file, close_on_exec) = (passing::unpack(task, host)?, request.target_flags != 0);
    match request.flags & AT_NUMBER {
        0 => Ok(task.install_received(task.files().reserve()?, file, close_on_exec)),
        _ => task.files().replace(request.target, file, close_on_exec).map(|_| request.target),
    }
}

/// The notifications that the process has received, by id: whose they are, and where the answer goes.
#[derive(Default)]
pub(crate) struct Received(Mutex<BTreeMap<u64, (Listener, Arc<HostFd>)>>);

stateless!(Received, |this| this.0.lock().clear());

impl Subsystem for Received {
    fn name() -> &'static str {
        "seccomp notifications"
    }
}

fn is_given_up(socket: &HostFd) -> bool {
    poll(&mut [Watch::new(socket, 0)], PollTimeout::Zero) == Ok(1)
}

/// It holds its filter's id.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Listener(u64);

impl Listener {
    fn receive(self, task: &Task, file: &File, to: InOut<Notification>) -> Result<()> {
        if to.read()?.as_bytes().iter().any(|&byte| byte != 0) {
            return Err(EINVAL);
        }
        let mut notification = Notification::new_zeroed();
        let socket = loop {
            wait_for(task, &file.host, libc::POLLIN)?;
            match Socket(&file.host).receive_own(notification.as_mut_bytes(), libc::MSG_DONTWAIT) {
                Err(EAGAIN) => {}
                received => break received?.1.filter(|it| !is_given_up(it)).ok_or(ENOENT)?,
            }
        };
        let mut received = task.subsystem::<Received>().0.lock();
        received.retain(|_, (_, socket)| !is_given_up(socket));
        received.insert(notification.id, (self, Arc::new(socket)));
        to.write(&notification)
    }

    fn find(self, task: &Task, id: u64) -> Result<Arc<HostFd>> {
        let found = task.subsystem::<Received>().0.lock().get(&id).cloned();
        found
            .filter(|(listener, socket)| *listener == self && !is_given_up(socket))
            .map(|it| it.1)
            .ok_or(ENOENT)
    }

    fn send(self, task: &Task, response: &Response) -> Result<()> {
        if response.flags > CONTINUE
            || response.flags == CONTINUE && (response.error, response.value) != (0, 0)
        {
            return Err(EINVAL);
        }
        Socket(&*self.find(task, response.id)?)
            .send_own(response.as_bytes(), None, 0)
            .or(Err(ENOENT))?;
        task.subsystem::<Received>().0.lock().remove(&response.id);
        Ok(())
    }

    fn add_fd(self, task: &Task, request: &AddFd) -> Result<u64> {
        if request.flags & !(AT_NUMBER | IS_ANSWER) != 0
            || request.target_flags & !(libc::O_CLOEXEC as u32) != 0
            || request.target.0 != 0 && request.flags & AT_NUMBER == 0
        {
            return Err(EINVAL);
        }
        let (file, socket) = (task.file(request.source)?, self.find(task, request.id)?);
        let packed = passing::pack(task, &file)?;
        let (socket, mut result) = (Socket(&socket), ESRCH.to_register());
        socket
            .send_own(request.as_bytes(), Some(packed.as_ref().unwrap_or(&file.host)), 0)
            .or(Err(ENOENT))?;
        let _ = socket.receive_own(result.as_mut_bytes(), 0);
        Errno::check(result)
    }
}

impl FileOperations for Listener {
    fn name() -> &'static str {
        "seccomp listener"
    }

    fn save(&self) -> Outcome<Option<Vec<u8>>> {
        refuse("a seccomp listener cannot be saved")
    }

    fn ioctl(
        &self,
        caller: &dyn Caller,
        file: &Arc<File>,
        code: u32,
        argument: u64,
    ) -> Result<u64> {
        let (task, address) = (Task::of(caller), GuestAddr(argument));
        match Request(code) {
            Request::SECCOMP_IOCTL_NOTIF_RECV => {
                self.receive(task, file, InOut::new(address)).map(|()| 0)
            }
            Request::SECCOMP_IOCTL_NOTIF_SEND => {
                self.send(task, &In::new(address).read()?).map(|()| 0)
            }
            Request::SECCOMP_IOCTL_NOTIF_ID_VALID
            | Request::SECCOMP_IOCTL_NOTIF_ID_VALID_WRONG_DIR => {
                self.find(task, In::new(address).read()?).map(|_| 0)
            }
            Request::SECCOMP_IOCTL_NOTIF_ADDFD => self.add_fd(task, &In::new(address).read()?),
            // The one flag is a hint for the scheduler.
            Request::SECCOMP_IOCTL_NOTIF_SET_FLAGS if argument <= 1 => Ok(0),
            _ => Err(EINVAL),
        }
    }

    /// With its last fd go the notifications that were not answered.
    fn flush(&self, caller: &dyn Caller, _: &File) -> Result<()> {
        let task = Task::of(caller);
        if !task.files().list().iter().any(|open| open.file.downcast() == Some(self)) {
            task.subsystem::<Received>().0.lock().retain(|_, (listener, _)| listener != self);
        }
        Ok(())
    }

    fn link_text(&self, _: &dyn Caller) -> Option<Vec<u8>> {
        Some(b"anon_inode:seccomp notify".to_vec())
    }
}
