//! Native asynchronous I/O. The host does the work, on copies of the requests that hold its fds.

use sedge_pal::file::aio::{Extent, Operation, Request};
use sedge_pal::memory::heap::SharedHeap;
use sedge_pal::time::clock::{self, Timespec};

use crate::base::abi::signal::SigSet;
use crate::base::abi::{Buffers, Hex, TransferFlags};
use crate::base::deadline::Deadline;
use crate::base::prelude::*;
use crate::memory::aio::{Context, Submitted};
use crate::objects::host::size_limit;
use crate::process::Task;
use crate::process::signal::mask::with_mask;
use crate::vfs;
use crate::vfs::{File, Transfer};

syscalls! { Desc:
    io_setup(capacity: u32, context: InOut<GuestAddr>), partial("events come only through io_getevents, not a ring");
    io_destroy(context: Hex);
    io_submit(context: Hex, count: i64, requests: In<GuestAddr>);
    io_cancel(context: Hex, request: In<ControlBlock>, unused: GuestAddr);
    io_getevents(context: Hex, least: i64, most: i64, events: GuestAddr, timeout: Option<In<Timespec>>), blocking;
    io_pgetevents(context: Hex, least: i64, most: i64, events: GuestAddr, timeout: Option<In<Timespec>>,
        mask: Option<In<MaskArgument>>), blocking;
}

constants! {
    Opcode: u16 {
        IOCB_CMD_PREAD = 0, IOCB_CMD_PWRITE = 1, IOCB_CMD_FSYNC = 2, IOCB_CMD_FDSYNC = 3, IOCB_CMD_POLL = 5,
        IOCB_CMD_NOOP = 6, IOCB_CMD_PREADV = 7, IOCB_CMD_PWRITEV = 8,
    }
}

flags! { RequestFlags: u32 { IOCB_FLAG_RESFD = 1, IOCB_FLAG_IOPRIO = 2 } }

abi_struct! {
    ControlBlock {
        aio_data: u64, _key: u32, aio_rw_flags: TransferFlags, aio_lio_opcode: Opcode, aio_reqprio: i16,
        aio_fildes: Fd, aio_buf: GuestAddr, aio_nbytes: u64, aio_offset: i64, _reserved: u64,
        aio_flags: RequestFlags, aio_resfd: Fd,
    }
}

abi_struct! { MaskArgument { sigmask: GuestAddr, sigsetsize: usize } }

fn find(task: &Task, id: Hex) -> Result<Arc<Context>> {
    task.memory().lock().context(id.0)
}

fn io_setup(task: &Task, capacity: u32, pointer: InOut<GuestAddr>) -> Result<()> {
    if !pointer.read()?.is_null() {
        return Err(EINVAL);
    }
    let id = task.memory().lock().add_context(capacity)?;
    pointer.write(&GuestAddr(id)).inspect_err(|_| _ = io_destroy(task, Hex(id)))
}

fn io_destroy(task: &Task, id: Hex) -> Result<()> {
    let context = task.memory().lock().take_context(id.0)?;
    context.host.destroy()
}

fn io_submit(task: &Task, id: Hex, count: i64, requests: In<GuestAddr>) -> Result<usize> {
    let (count, context) = (usize::try_from(count).map_err(|_| EINVAL)?, find(task, id)?);
    for done in 0..count {
        if let Err(error) =
            requests.at(done).read().and_then(|original| submit(task, &context, original))
        {
            return if done == 0 { Err(error) } else { Ok(done) };
        }
    }
    Ok(count)
}

/// What the host reads in the place of a file that it cannot be given.
fn staged(task: &Task, file: &File, block: &ControlBlock) -> Result<Option<HostFd>> {
    let Err(refusal) = file.delegate(vfs::Operation::Aio) else { return Ok(None) };
    let buffers = match block.aio_lio_opcode {
        Opcode::IOCB_CMD_POLL => return Ok(None),
        Opcode::IOCB_CMD_PREAD => Buffers::One(block.aio_buf, block.aio_nbytes as usize),
        Opcode::IOCB_CMD_PREADV => Buffers::Many(block.aio_buf, block.aio_nbytes as usize),
        Opcode::IOCB_CMD_FSYNC | Opcode::IOCB_CMD_FDSYNC if file.operations().is_host_object() => {
            return Ok(None);
        }
        Opcode::IOCB_CMD_PWRITE | Opcode::IOCB_CMD_PWRITEV if !file.is_writable()? => {
            return Err(EBADF);
        }
        _ => return Err(refusal),
    };
    if !file.is_readable()? {
        return Err(EBADF);
    }
    let start = u64::try_from(block.aio_offset).or(Err(EINVAL))?;
    let len: usize = buffers.after(0)?.iter().map(|part| part.iov_len).sum();
    file.operations().stage(task, file, start..start + len as u64).map(Some)
}

/// Cuts a write to what `RLIMIT_FSIZE` allows. With nothing left it gives the error for its event.
#[cold]
fn shorten(task: &Task, file: &File, block: &mut ControlBlock) -> Result<Option<Errno>> {
    let from = match block.aio_lio_opcode {
        Opcode::IOCB_CMD_PWRITE => Buffers::One(block.aio_buf, block.aio_nbytes as usize),
        Opcode::IOCB_CMD_PWRITEV => Buffers::Many(block.aio_buf, block.aio_nbytes as usize),
        _ => return Ok(None),
    };
    let how = Transfer { offset: Some(block.aio_offset), flags: block.aio_rw_flags };
    let Some(room) = size_limit::room(task, file, how)?.filter(|room| from.exceeds(room.len))
    else {
        return Ok(None);
    };
    // A vector is cut between its parts, unless the first that holds anything is too long.
    let (parts, mut left) = (from.parts()?, room.len);
    let fits = |len| left.checked_sub(len).map(|rest| left = rest).is_some();
    let whole = parts.iter().map(|part| part.iov_len).map(fits).take_while(|&it| it).count();
    match parts.get(whole).filter(|_| left == room.len) {
        None => block.aio_nbytes = whole as u64,
        Some(first) => {
            block.aio_lio_opcode = Opcode::IOCB_CMD_PWRITE;
            (block.aio_buf, block.aio_nbytes) = (first.iov_base, left as u64);
        }
    }
    Ok((room.len == 0).then(|| size_limit::exceeded(task)))
}

fn submit(task: &Task, context: &Context, original: GuestAddr) -> Result<()> {
    let mut block = In::<ControlBlock>::new(original).read()?;
    if block._reserved != 0 {
        return Err(EINVAL);
    }
    let file = task.file(block.aio_fildes)?;
    let notifies = block.aio_flags.contains(RequestFlags::IOCB_FLAG_RESFD);
    let notified = notifies.then(|| task.file(block.aio_resfd)).transpose()?;
    let copy = staged(task, &file, &block)?;
    Out::<u32>::new(original + memoffset::offset_of!(ControlBlock, _key)).write(&0)?;
    let error = if size_limit::is_set(task) { shorten(task, &file, &mut block)? } else { None };

    let operation = Operation {
        transfer_flags: block.aio_rw_flags.0,
        opcode: block.aio_lio_opcode.0,
        priority: block.aio_reqprio,
    };
    let extent = Extent { buffer: block.aio_buf, len: block.aio_nbytes, offset: block.aio_offset };
    let notified = notified.as_ref().map(|file| &file.host);
    let shared = SharedHeap::enter();
    let request = Arc::new(Request::new(
        block.aio_data,
        operation,
        extent,
        block.aio_flags.0,
        copy.as_ref().unwrap_or(&file.host),
        notified,
    ));
    // Another thread may take the event before the host call returns.
    let submitted = Submitted { request: request.clone(), original, error };
    context.requests.lock().insert(request.identity(), submitted);
    drop(shared);
    context
        .host
        .submit(&request)
        .inspect_err(|_| drop(context.requests.lock().remove(&request.identity())))
}

fn io_cancel(task: &Task, id: Hex, original: In<ControlBlock>, _: GuestAddr) -> Result<()> {
    if original.read()?._key != 0 {
        return Err(EINVAL);
    }
    let context = find(task, id)?;
    let wanted = |it: &Submitted| (it.original == original.0).then(|| it.request.clone());
    let request = context.requests.lock().values().find_map(wanted).ok_or(EINVAL)?;
    context.host.cancel(&request)
}

fn io_getevents(
    task: &Task,
    id: Hex,
    least: i64,
    most: i64,
    events: GuestAddr,
    timeout: Option<In<Timespec>>,
) -> Result<i64> {
    let timeout = timeout.map(In::read).transpose()?;
    let after =
        |time: Timespec| Deadline::after(Timespec::from_nanoseconds(time.as_nanoseconds().max(0)));
    let deadline = timeout.map(after).transpose()?.and_then(|deadline| deadline.instant());
    let (context, events) = (find(task, id)?, InOut::<[u64; 4]>::new(events));
    let mut taken = 0;
    loop {
        let room = events.at(taken as usize);
        let (_progress, mut are_concluded) = (task.call().note_progress(taken as usize), false);
        let result = task.block(|| {
            let mut finished = context.finished.lock();
            if let Some(event) =
                finished.front().filter(|_| (0..=most).contains(&least) && taken < most)
            {
                are_concluded = true;
                return room.write(event).map(|()| finished.pop_front()).map(|_| 1);
            }
            drop(finished);
            let left = deadline.map(|deadline| {
                Timespec::from_nanoseconds(deadline.saturating_sub(clock::monotonic()).max(0))
            });
            context.host.take_events(
                least - taken.min(least.max(0)),
                most - taken,
                room.0,
                left.as_ref(),
            )
        });
        let count = match result {
            Err(error) if taken == 0 => return Err(error),
            result => result.unwrap_or(0),
        };
        for event in (0..count).filter(|_| !are_concluded).map(|index| room.at(index)) {
            event.write(&context.conclude(event.read()?))?;
        }
        taken += count as i64;
        if are_concluded && taken < most {
            continue;
        }
        // Any host signal ends the wait with the events so far.
        if count == 0 || taken >= least || !pal::thread::wants_attention() || task.is_interrupted()
        {
            return Ok(taken);
        }
    }
}

fn io_pgetevents(
    task: &Task,
    id: Hex,
    least: i64,
    most: i64,
    events: GuestAddr,
    timeout: Option<In<Timespec>>,
    mask: Option<In<MaskArgument>>,
) -> Result<i64> {
    let mask = match mask.map(In::read).transpose()?.filter(|mask| !mask.sigmask.is_null()) {
        Some(mask) if mask.sigsetsize != size_of::<SigSet>() => return Err(EINVAL),
        mask => mask.map(|mask| In::<SigSet>::new(mask.sigmask).read()).transpose()?,
    };
    with_mask(task, mask, || io_getevents(task, id, least, most, events, timeout))
}
