//! `futex`, and the calls that register a robust list.

use core::fmt::{self, Formatter};

use sedge_pal::ipc::futex::{ANY_BIT, Futex, Timeout};
use sedge_pal::time::clock::Timespec;

use super::{inherit, robust};
use crate::base::abi::{Arg, Call, Hex};
use crate::base::deadline::timeout_after;
use crate::base::prelude::*;
use crate::process::Task;
use crate::process::remote::inspected;
use crate::process::robust_list::Head;

constants! {
    Command: u32 {
        FUTEX_WAIT, FUTEX_WAKE, FUTEX_FD, FUTEX_REQUEUE, FUTEX_CMP_REQUEUE, FUTEX_WAKE_OP,
        FUTEX_LOCK_PI, FUTEX_UNLOCK_PI, FUTEX_TRYLOCK_PI, FUTEX_WAIT_BITSET, FUTEX_WAKE_BITSET,
        FUTEX_WAIT_REQUEUE_PI, FUTEX_CMP_REQUEUE_PI, FUTEX_LOCK_PI2,
    }
}

flags! { Operation: u32, with Command = 0x7f { FUTEX_PRIVATE_FLAG, FUTEX_CLOCK_REALTIME } }

impl Operation {
    fn command(self) -> Command {
        Command(self.0 & !Self::all().0)
    }
}

/// A pointer to a timeout, or a second count, as the command has it.
#[derive(Clone, Copy)]
struct TimeoutOrCount(u64);

impl TimeoutOrCount {
    fn is_timeout(command: Command) -> bool {
        matches!(
            command,
            Command::FUTEX_WAIT
                | Command::FUTEX_WAIT_BITSET
                | Command::FUTEX_LOCK_PI
                | Command::FUTEX_LOCK_PI2
                | Command::FUTEX_WAIT_REQUEUE_PI
        )
    }

    #[inline]
    fn timeout(self, operation: Operation) -> Result<Option<Timeout>> {
        let command = operation.command();
        if self.0 == 0 || !Self::is_timeout(command) {
            return Ok(None);
        }
        let at: Timespec = In::new(GuestAddr(self.0)).read()?;
        let realtime = operation.contains(Operation::FUTEX_CLOCK_REALTIME)
            || command == Command::FUTEX_LOCK_PI;
        match command {
            Command::FUTEX_WAIT => timeout_after(at).map(Some),
            _ if at.is_valid() => Ok(Some(Timeout { at, realtime })),
            _ => Err(EINVAL),
        }
    }
}

impl Arg for TimeoutOrCount {
    fn from_register(register: u64) -> Self {
        Self(register)
    }

    fn show_in(self, call: &Call<'_>, f: &mut Formatter<'_>) -> fmt::Result {
        match Self::is_timeout(call.neighbour::<Operation>(-2).command()) {
            true => call.neighbour::<In<Timespec>>(0).show_in(call, f),
            false => write!(f, "{}", self.0 as u32),
        }
    }
}

syscalls! { Ipc:
    futex(word: GuestAddr, operation: Operation, value: u32, timeout: TimeoutOrCount, other: GuestAddr, third: Hex),
        blocking_if(waits), partial("priority-inheritance locks lend no priority, and are not handed over in order");
    set_robust_list(head: GuestAddr, size: usize),
        partial("after a SIGKILL from outside, a lock is released only once another thread waits for it");
    get_robust_list(tid: Pid, head: Out<GuestAddr>, size: Out<usize>);
}

/// The commands that wait are those that take a timeout.
fn waits(&[_, operation, ..]: &[u64; 6]) -> bool {
    TimeoutOrCount::is_timeout(Operation::from_register(operation).command())
}

fn futex(
    task: &Task,
    address: GuestAddr,
    operation: Operation,
    value: u32,
    fourth: TimeoutOrCount,
    other: GuestAddr,
    Hex(third): Hex,
) -> Result<u64> {
    let (command, timeout) = (operation.command(), fourth.timeout(operation)?);
    let takes_clock = matches!(
        command,
        Command::FUTEX_WAIT_BITSET | Command::FUTEX_WAIT_REQUEUE_PI | Command::FUTEX_LOCK_PI2
    );
    if operation.contains(Operation::FUTEX_CLOCK_REALTIME) && !takes_clock {
        return Err(ENOSYS);
    }
    let futex = Futex { address, private: operation.contains(Operation::FUTEX_PRIVATE_FLAG) };
    let (count, third) = (fourth.0 as u32, third as u32);
    let wait = |bits| match robust::is_being_locked(task, futex) {
        true => robust::wait(task, futex, value, bits, timeout.as_ref()).map(|()| 0),
        false => task.block(|| futex.wait(value, bits, timeout.as_ref())).map(|()| 0),
    };
    match command {
        Command::FUTEX_WAIT => wait(ANY_BIT),
        Command::FUTEX_WAIT_BITSET => wait(third),
        Command::FUTEX_WAKE => futex.wake(value, ANY_BIT),
        Command::FUTEX_WAKE_BITSET => futex.wake(value, third),
        Command::FUTEX_REQUEUE => futex.requeue(value, count, other, None),
        Command::FUTEX_CMP_REQUEUE => futex.requeue(value, count, other, Some(third)),
        Command::FUTEX_WAKE_OP => futex.wake_and_change(value, count, other, third),
        Command::FUTEX_LOCK_PI | Command::FUTEX_LOCK_PI2 => {
            inherit::lock(task, futex, timeout.as_ref()).map(|()| 0)
        }
        Command::FUTEX_TRYLOCK_PI => inherit::try_lock(task, futex).map(|()| 0),
        Command::FUTEX_UNLOCK_PI => inherit::unlock(task, futex).map(|()| 0),
        Command::FUTEX_WAIT_REQUEUE_PI => {
            inherit::wait_then_lock(task, futex, value, other, timeout.as_ref()).map(|()| 0)
        }
        Command::FUTEX_CMP_REQUEUE_PI => inherit::requeue(task, futex, value, count, other, third),
        _ => Err(ENOSYS),
    }
}

fn set_robust_list(task: &Task, head: GuestAddr, size: usize) -> Result<()> {
    if size != size_of::<Head>() {
        return Err(EINVAL);
    }
    task.thread().set_robust_list(head.0);
    Ok(())
}

fn get_robust_list(task: &Task, tid: Pid, head: Out<GuestAddr>, size: Out<usize>) -> Result<()> {
    let tid = if tid == 0 { task.tid() } else { tid };
    let (member, _) = inspected(task, tid)?;
    let list = match member.pid == task.pid() {
        true => task.threads().get(&tid).map(|thread| thread.robust_list()),
        false => (task.thread_info(&member, tid).ok())
            .and_then(|info| task.peek(&member, tid, info.robust_list).ok()),
    };
    // A thread that has ended has none.
    let list = list.unwrap_or(0);
    size.write(&size_of::<Head>())?;
    head.write(&GuestAddr(list))
}
