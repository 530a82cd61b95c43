//! `futex_waitv`, and the calls that each stand for one operation of `futex`.

use sedge_pal::ipc::futex::{Futex, Timeout};
use sedge_pal::time::clock::Timespec;

use crate::base::abi::Hex;
use crate::base::error::unsupported;
use crate::base::prelude::*;
use crate::process::Task;
use crate::process::clock::Clock;

const NO_NODES: &str = "FUTEX2_NUMA and FUTEX2_MPOL get EINVAL";

syscalls! { Ipc:
    futex_waitv(list: In<Waiter>, count: u32, flags: u32, end: Option<In<Timespec>>, clock: Clock), blocking;
    futex_wait(word: GuestAddr, expected: u64, bits: Hex, flags: Flags, end: Option<In<Timespec>>, clock: Clock),
        blocking, partial(NO_NODES);
    futex_wake(word: GuestAddr, bits: Hex, count: i32, flags: Flags), partial(NO_NODES);
    futex_requeue(pair: In<[Waiter; 2]>, flags: u32, count: u32, moved: u32), partial(NO_NODES);
}

constants! { Size: u32 { FUTEX2_SIZE_U8 = 0, FUTEX2_SIZE_U16 = 1, FUTEX2_SIZE_U32 = 2, FUTEX2_SIZE_U64 = 3 } }
flags! { Flags: u32, with Size = 3 { FUTEX2_NUMA = 4, FUTEX2_MPOL = 8, FUTEX2_PRIVATE = 128 } }

abi_struct! { Waiter { val: u64, uaddr: GuestAddr, flags: Flags, _reserved: u32 } }

fn find(address: GuestAddr, flags: Flags) -> Result<Futex> {
    let nodes = flags.known()? & (Flags::FUTEX2_NUMA | Flags::FUTEX2_MPOL);
    if !nodes.is_empty() {
        return Err(unsupported(format_args!("futex with a NUMA node"), EINVAL));
    }
    let futex = Futex { address, private: flags.contains(Flags::FUTEX2_PRIVATE) };
    if Size(flags.0 & 3) == Size::FUTEX2_SIZE_U32 { Ok(futex) } else { Err(EINVAL) }
}

fn narrow(value: u64) -> Result<u32> {
    value.try_into().or(Err(EINVAL))
}

fn read_timeout(end: Option<In<Timespec>>, clock: Clock) -> Result<Option<Timeout>> {
    let Some(end) = end else { return Ok(None) };
    if ![libc::CLOCK_REALTIME, libc::CLOCK_MONOTONIC].contains(&clock.0) {
        return Err(EINVAL);
    }
    Ok(Some(Timeout { at: end.read()?, realtime: clock.0 == libc::CLOCK_REALTIME }))
}

fn futex_waitv(
    task: &Task,
    list: In<Waiter>,
    count: u32,
    flags: u32,
    end: Option<In<Timespec>>,
    clock: Clock,
) -> Result<u64> {
    let timeout = if flags == 0 { read_timeout(end, clock)? } else { return Err(EINVAL) };
    task.block(|| pal::ipc::futex::wait_for_any(list.0, count, timeout.as_ref()))
}

fn futex_wait(
    task: &Task,
    word: GuestAddr,
    expected: u64,
    bits: Hex,
    flags: Flags,
    end: Option<In<Timespec>>,
    clock: Clock,
) -> Result<()> {
    let (futex, expected, bits) = (find(word, flags)?, narrow(expected)?, narrow(bits.0)?);
    let timeout = read_timeout(end, clock)?;
    // Unlike `futex`, this starts again after a handler even if it has a timeout.
    let woken = task.block(|| futex.wait(expected, bits, timeout.as_ref()));
    woken.map_err(|error| if error == EINTR { Errno::ERESTARTSYS } else { error })
}

fn futex_wake(_: &Task, word: GuestAddr, bits: Hex, count: i32, flags: Flags) -> Result<u64> {
    let (futex, bits) = (find(word, flags)?, narrow(bits.0)?);
    // `futex` would take a count of zero as one.
    if count == 0 && bits != 0 {
        futex.requeue(0, 0, word, None)
    } else {
        futex.wake(count as u32, bits)
    }
}

fn futex_requeue(
    _: &Task,
    pair: In<[Waiter; 2]>,
    flags: u32,
    count: u32,
    moved: u32,
) -> Result<u64> {
    let [from, to] =
        if flags == 0 && !pair.0.is_null() { pair.read()? } else { return Err(EINVAL) };
    if from._reserved | to._reserved != 0 || from.flags != to.flags {
        return Err(EINVAL);
    }
    narrow(to.val)?;
    find(from.uaddr, from.flags)?.requeue(count, moved, to.uaddr, Some(narrow(from.val)?))
}
