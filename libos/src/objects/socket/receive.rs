//! Receiving.

use memoffset::offset_of;
use sedge_pal::guest::Sink;
use sedge_pal::socket::{Address, Received, Socket, Spans};
use sedge_pal::time::clock::Timespec;

use super::address::{Family, OutAddress, SocketType};
use super::message::{Batch, Header, HeaderArg, MessageFlags};
use super::{control, message, netlink, translate};
use crate::base::abi::{Buffers, OutBytes};
use crate::base::deadline::Deadline;
use crate::base::prelude::*;
use crate::objects::host::timeouts::{Direction, block, may_have_lost_signal};
use crate::process::Task;
use crate::vfs::File;

syscalls! { Network:
    recvfrom(fd: Fd, buffer: OutBytes, len: usize, flags: MessageFlags, from: Option<OutAddress>,
        from_len: InOut<i32>), blocking;
    recvmsg(fd: Fd, message: HeaderArg<true>, flags: MessageFlags), blocking;
    recvmmsg(fd: Fd, messages: Batch<true>, count: u32, flags: MessageFlags,
        timeout: Option<InOut<Timespec>>), blocking,
        partial("an error after the first message is not kept for the next call");
}

fn recvfrom(
    task: &Task,
    fd: Fd,
    buffer: OutBytes,
    len: usize,
    flags: MessageFlags,
    from: Option<OutAddress>,
    from_len: InOut<i32>,
) -> Result<usize> {
    let (file, data) = (task.file(fd)?, message::only_buffer(buffer.0, len));
    let (mut sender, flags) = (Address::EMPTY, flags - MessageFlags::MSG_CMSG_COMPAT);
    let mut wanted = from.and(Some(&mut sender));
    let len = if file.is_plain() && !flags.contains(MessageFlags::MSG_WAITALL) {
        block(task, &file.host, Direction::Receive, || {
            Socket(&file.host).receive_from(
                wanted.as_deref_mut(),
                Sink::guest(buffer.0, len),
                flags.0,
            )
        })?
    } else {
        receive(task, &file, wanted, data, &mut [], flags)?.len
    };
    if let Some(from) = from {
        from.write(from_len, &translate::of_sender(task, &file, sender)?)?;
    }
    Ok(len)
}

fn recvmsg(task: &Task, fd: Fd, message: HeaderArg<true>, flags: MessageFlags) -> Result<usize> {
    receive_message(task, &*task.file(fd)?, message.0, flags).map(|received| received.len)
}

/// As on Linux, the timeout is looked at only after each message.
fn recvmmsg(
    task: &Task,
    fd: Fd,
    messages: Batch<true>,
    count: u32,
    mut flags: MessageFlags,
    timeout: Option<InOut<Timespec>>,
) -> Result<usize> {
    let deadline = Deadline::read(timeout.map(|timeout| timeout.0))?;
    let (file, mut done) = (task.file(fd)?, 0);
    if count == 0 {
        Family::of_socket(&file)?;
    }
    while done < count as usize {
        let result = receive_message(
            task,
            &file,
            messages.header(done),
            flags - MessageFlags::MSG_WAITFORONE,
        )
        .and_then(|received| messages.moved(done).write(&(received.len as u32)).map(|()| received));
        let received = match result {
            Ok(received) => received,
            Err(error) if done == 0 => return Err(error),
            Err(_) => break,
        };
        done += 1;
        if flags.contains(MessageFlags::MSG_WAITFORONE) {
            flags |= MessageFlags::MSG_DONTWAIT;
        }
        if deadline.has_passed() || MessageFlags(received.flags).contains(MessageFlags::MSG_OOB) {
            break;
        }
    }
    if let Some((timeout, left)) = timeout.zip(deadline.left()) {
        timeout.write(&left)?;
    }
    Ok(done)
}

#[inline]
fn receive_message(
    task: &Task,
    file: &File,
    at: GuestAddr,
    flags: MessageFlags,
) -> Result<Received> {
    let header = Header::read(at).or_else(|error| Family::of_socket(file).and(Err(error)))?;
    let (mut sender, mut room) =
        (Address::EMPTY, control::room(header.control, header.control_len));
    let wants_name = !header.name.is_null();
    let mut received =
        receive(task, file, wants_name.then_some(&mut sender), header.data(), &mut room, flags)?;

    if received.control_len > 0 {
        let close_on_exec = flags.contains(MessageFlags::MSG_CMSG_CLOEXEC);
        control::deliver(task, &mut room, &mut received, header.control, close_on_exec);
    }
    if wants_name {
        let len = InOut::new(at + offset_of!(Header, name_len));
        OutAddress(header.name).write(len, &translate::of_sender(task, file, sender)?)?;
    }
    Out::new(at + offset_of!(Header, flags)).write(&received.flags)?;
    Out::new(at + offset_of!(Header, control_len)).write(&received.control_len)?;
    Ok(received)
}

#[inline]
pub(crate) fn receive(
    task: &Task,
    file: &File,
    mut from: Option<&mut Address>,
    data: Buffers,
    control: &mut [u8],
    flags: MessageFlags,
) -> Result<Received> {
    if netlink::is_netlink(file) {
        if let Some(len) = netlink::receive_cookie(task, file, data, flags)? {
            return Ok(Received { len, ..Received::default() });
        } else if let Some(client) = netlink::client(task, file)? {
            return client.receive(from, data, flags);
        }
    }
    let mut received = block(task, &file.host, Direction::Receive, || {
        message::with_spans(data, |data| {
            Socket(&file.host).receive(from.as_deref_mut(), data, control, flags.0)
        })
    })?;
    if netlink::is_netlink(file) {
        netlink::after_receiving(task, data, received.len)?;
    } else if flags.contains(MessageFlags::MSG_WAITALL) && data.exceeds(received.len) {
        receive_rest(task, file, data, control, flags, &mut received);
    }
    Ok(received)
}

/// Goes on with `MSG_WAITALL` for as long as it is cut short by signals that run no handler.
#[cold]
fn receive_rest(
    task: &Task,
    file: &File,
    data: Buffers,
    control: &mut [u8],
    flags: MessageFlags,
    received: &mut Received,
) {
    let socket = Socket(&file.host);
    let is_single = flags.intersects(MessageFlags::MSG_OOB | MessageFlags::MSG_ERRQUEUE);
    if is_single || socket.option(libc::SO_TYPE) != Ok(SocketType::SOCK_STREAM) {
        return;
    }
    // Another sender's credentials end a read too, and a peek ends with the queue.
    let would_wait = |received: &Received| {
        received.control_len == 0
            && !flags.intersects(MessageFlags::MSG_DONTWAIT | MessageFlags::MSG_PEEK)
    };
    let was_cut_short = |received: &Received| {
        pal::thread::wants_attention()
            || would_wait(received) && may_have_lost_signal(task, &file.host, Direction::Receive)
    };
    while received.len > 0 && was_cut_short(received) {
        // Fds end a read on Linux too.
        let has_ended = control::holds_fds(&control[..received.control_len])
            || message::rest(data, received.len).is_empty();
        let kept = if flags.contains(MessageFlags::MSG_PEEK) { 0 } else { received.len };
        let _progress = task.call().note_progress(kept);
        if has_ended || task.is_interrupted() {
            return;
        }
        let rest = message::rest(data, kept);
        let more = || socket.receive(None, Spans::Listed(&rest), control, flags.0);
        match block(task, &file.host, Direction::Receive, more) {
            Ok(Received { len: 0, .. }) | Err(_) => return,
            Ok(more) => {
                *received =
                    Received { len: kept + more.len, flags: received.flags | more.flags, ..more }
            }
        }
    }
}
