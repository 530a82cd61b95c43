//! Opens the described files again, in a restored instance.

use alloc::collections::BTreeMap;

use sedge_pal::file::fcntl::{Control, LockCommand};
use sedge_pal::file::poll::{EpollChange, EpollEvent};
use sedge_pal::time::clock::{self, Timespec};
use sedge_pal::time::timer::Itimerspec;
use zerocopy::IntoBytes;

use super::{Description, Slot, Table, What};
use crate::base::prelude::*;
use crate::base::state::{About, Outcome, quoted};
use crate::process::Task;

impl Table {
    /// Opens every description, in order. The clocks have their offsets, and the host fds in
    /// `fillers` are free to be overwritten.
    pub fn restore(
        &self,
        task: &Task,
        objects: &[HostFd],
        inherited_fds: &BTreeMap<i32, HostFd>,
        fillers: &BTreeMap<i32, HostFd>,
    ) -> Outcome<Vec<HostFd>> {
        for inherited_fd in self.impatient.iter().filter_map(|number| inherited_fds.get(number)) {
            // A terminal's flags are also those of the shell that it comes from.
            if inherited_fd.stat()?.file_type() != libc::S_IFCHR {
                let flags = inherited_fd.status_flags()? | libc::O_NONBLOCK as u32;
                inherited_fd.control(Control::SetStatusFlags, flags.into())?;
            }
        }
        let pipes = self.pipes.iter().map(|pipe| pipe.restore(objects));
        let mut pipes = pipes.collect::<Outcome<Vec<_>>>().about("a pipe")?;
        let (mut opened, mut peers) = (Vec::new(), BTreeMap::new());
        for (index, Description { flags, locks, what }) in (0..).zip(&self.descriptions) {
            let fd = match what {
                What::File { object, offset } => {
                    let object = objects.get(*object as usize).ok_or(EIO)?;
                    let fd = object.reopen_own(flags & !(libc::O_NOFOLLOW | libc::O_TMPFILE));
                    let fd = fd.about(quoted(&object.host_name()?))?;
                    if *offset != 0 {
                        // ext4 cannot rewind a directory whose first read was at its end.
                        let _ = fd.entry_names();
                        fd.seek(*offset, libc::SEEK_SET as u32)?;
                    }
                    fd
                }
                What::Pipe(pipe) => {
                    pipes.get_mut(*pipe as usize).ok_or(EIO)?.open(flags & libc::O_ACCMODE)?
                }
                What::Socket(_) if peers.contains_key(&index) => peers.remove(&index).ok_or(EIO)?,
                What::Socket(socket) => {
                    let peer = socket.peer().and_then(|peer| {
                        match &self.descriptions.get(peer as usize)?.what {
                            What::Socket(peer) => Some(peer),
                            _ => None,
                        }
                    });
                    let (fd, other) = socket.restore(task, peer)?;
                    peers.extend(socket.peer().zip(other));
                    fd
                }
                What::Counter { count, is_semaphore } => {
                    let fd = pal::file::poll::eventfd(
                        0,
                        if *is_semaphore { libc::EFD_SEMAPHORE as u32 } else { 0 },
                    )?;
                    fd.write_all(count.as_bytes()).map(|()| fd)?
                }
                &What::Timer { clock, ticks, flags, left, interval, end } => {
                    let is_dated = flags & libc::TFD_TIMER_ABSTIME as u32 != 0;
                    let next = if is_dated || clock::offset(clock) != 0 {
                        end
                    } else {
                        clock::now(clock)?.as_nanoseconds().saturating_add(left)
                    };
                    // Ticks that have not been read come from a first expiry in the past.
                    let first = match (left, ticks) {
                        (0, 0) => 0,
                        (0, _) => 1,
                        _ => next
                            .saturating_sub(ticks.saturating_mul(interval.as_nanoseconds()))
                            .max(1),
                    };
                    let fd = pal::time::timer::timerfd(clock, false)?;
                    let value = clock::to_host(clock, Timespec::from_nanoseconds(first));
                    fd.set_timer_schedule(
                        flags | libc::TFD_TIMER_ABSTIME as u32,
                        &Itimerspec { value, interval },
                    )?;
                    fd
                }
                What::Epoll(_) => pal::file::poll::new_epoll()?,
            };
            if !matches!(what, What::File { .. }) {
                fd.control(Control::SetStatusFlags, *flags as u64)?;
            }
            locks.iter().try_for_each(|lock| lock.take(&fd, LockCommand::SetOpenFile))?;
            opened.push(fd);
        }
        for (fd, description) in opened.iter().zip(&self.descriptions) {
            if let What::Socket(socket) = &description.what {
                socket.listen_again(fd)?;
            }
        }
        for (epoll, description) in opened.iter().zip(&self.descriptions) {
            let What::Epoll(entries) = &description.what else { continue };
            let add = |&(slot, number, events, data): &(Slot, i32, u32, u64)| {
                let (target, event) =
                    (slot.find(&opened, inherited_fds)?, EpollEvent { events, data });
                let change = EpollChange { epoll, operation: libc::EPOLL_CTL_ADD, target, event };
                let added = match fillers.get(&number) {
                    Some(filler) => filler
                        .replace_with(target)
                        .and_then(|()| EpollChange { target: filler, ..change }.apply()),
                    None => change.apply_as(number),
                };
                match added {
                    // The new standard input may be a file, which epoll does not take.
                    Err(EPERM) if matches!(slot, Slot::InheritedFd(_)) => Ok(()),
                    added => added.about("an epoll entry"),
                }
            };
            // A one-shot entry that has fired lacks even this event, which adding gives to all.
            let is_spent = |entry: &&(_, _, u32, _)| entry.2 & libc::EPOLLHUP as u32 == 0;
            entries.iter().filter(is_spent).try_for_each(add)?;
            for _ in entries.iter().filter(is_spent) {
                epoll.discard_event()?;
            }
            entries.iter().filter(|entry| !is_spent(entry)).try_for_each(add)?;
        }
        Ok(opened)
    }
}
