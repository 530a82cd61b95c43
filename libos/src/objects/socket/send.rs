//! Sending.

use sedge_pal::broker::{self, Duties};
use sedge_pal::socket::{Address, Socket, Spans};

use super::address::{Family, InAddress, NetlinkAddress};
use super::control::Outgoing;
use super::message::{Batch, Header, HeaderArg, MessageFlags};
use super::{credentials, gateway, message, netlink, translate};
use crate::base::abi::{Buffers, InBytes};
use crate::base::prelude::*;
use crate::objects::host::timeouts::{Direction, block, was_cut_short};
use crate::process::Task;
use crate::vfs::File;

syscalls! { Network:
    sendto(fd: Fd, buffer: InBytes, len: usize, flags: MessageFlags, to: Option<InAddress>, to_len: u32), blocking;
    sendmsg(fd: Fd, message: HeaderArg<false>, flags: MessageFlags), blocking;
    sendmmsg(fd: Fd, messages: Batch<false>, count: u32, flags: MessageFlags), blocking;
}

fn sendto(
    task: &Task,
    fd: Fd,
    buffer: InBytes,
    len: usize,
    flags: MessageFlags,
    to: Option<InAddress>,
    to_len: u32,
) -> Result<usize> {
    let (file, data) = (task.file(fd)?, message::only_buffer(buffer.0, len));
    let to = to.map(|to| to.read_for(&file, to_len)).transpose()?;
    credentials::note_sender(task, None);
    send(task, &file, to, data, &[], flags - MessageFlags::MSG_CMSG_COMPAT)
}

fn sendmsg(task: &Task, fd: Fd, message: HeaderArg<false>, flags: MessageFlags) -> Result<usize> {
    let file = task.file(fd)?;
    let header =
        Header::read(message.0).or_else(|error| Family::of_socket(&file).and(Err(error)))?;
    send_message(task, &file, &header, flags)
}

/// An error is reported only if no message was sent.
fn sendmmsg(
    task: &Task,
    fd: Fd,
    messages: Batch<false>,
    count: u32,
    flags: MessageFlags,
) -> Result<usize> {
    let (file, count) = (task.file(fd)?, message::MOST.min(count as usize));
    if count == 0 {
        Family::of_socket(&file)?;
    }
    let send_one = |index| {
        let header = Header::read(messages.header(index))?;
        let len = send_message(task, &file, &header, flags | header.flags & MessageFlags::MSG_EOR)?;
        messages.moved(index).write(&(len as u32))?;
        Ok(message::rest(header.data(), len).is_empty())
    };
    for index in 0..count {
        match send_one(index) {
            Ok(true) => {}
            Ok(false) => return Ok(index + 1),
            Err(error) if index == 0 => return Err(error),
            Err(_) => return Ok(index),
        }
    }
    Ok(count)
}

#[inline]
fn send_message(task: &Task, file: &File, header: &Header, flags: MessageFlags) -> Result<usize> {
    let len = (header.name_len as u32).min(Address::ROOM as u32);
    let to =
        (!header.name.is_null() && len > 0).then(|| InAddress(header.name).read_for(file, len));
    let (to, control) = (to.transpose()?, Outgoing::new(task, header.control, header.control_len)?);
    credentials::note_sender(task, control.claim);
    send(task, file, to, header.data(), &control.bytes, flags)
}

#[inline]
pub(crate) fn send(
    task: &Task,
    file: &File,
    to: Option<Address>,
    data: Buffers,
    control: &[u8],
    flags: MessageFlags,
) -> Result<usize> {
    if broker::has(Duties::LOOPBACK) && file.downcast::<gateway::RelayedSocket>().is_some() {
        return gateway::send(&file.host, to, data);
    }
    let destination = to.map(|to| translate::recipient(task, file, to)).transpose()?;
    let to = destination.as_ref().map(|destination| &destination.address);
    netlink::before_sending(task, file)?;
    // The host refuses whatever is not for the kernel.
    if netlink::is_netlink(file)
        && to.is_none_or(|to| {
            NetlinkAddress::of(to).is_some_and(|it| (it.port, it.groups.0) == (0, 0))
        })
        && let Some(client) = netlink::client(task, file)?
    {
        return client.send(data);
    }
    let sent = block(task, &file.host, Direction::Send, || {
        let send = || {
            message::with_spans(data, |data| Socket(&file.host).send(to, data, control, flags.0))
        };
        destination.as_ref().map_or_else(send, |destination| destination.reach(task, send))
    })?;
    Ok(if data.exceeds(sent) { send_rest(task, file, data, sent, flags) } else { sent })
}

/// Goes on with a stream's data for as long as it is cut short by signals that run no handler.
#[cold]
fn send_rest(
    task: &Task,
    file: &File,
    data: Buffers,
    mut sent: usize,
    flags: MessageFlags,
) -> usize {
    // Having sent something, Linux raises no SIGPIPE.
    let flags = (flags - MessageFlags::MSG_FASTOPEN) | MessageFlags::MSG_NOSIGNAL;
    while data.exceeds(sent) && was_cut_short(task, &file.host) {
        let (rest, _progress) = (message::rest(data, sent), task.call().note_progress(sent));
        if rest.is_empty() || task.is_interrupted() {
            break;
        }
        let more = || Socket(&file.host).send(None, Spans::Listed(&rest), &[], flags.0);
        match block(task, &file.host, Direction::Send, more) {
            Ok(len @ 1..) => sent += len,
            _ => break,
        }
    }
    sent
}
