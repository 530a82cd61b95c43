//! Makes OpenSSL's generators reseed in a copy.
//!
//! Before each draw, such a generator compares `getpid` with the pid that it keeps, and reseeds from
//! the host if they differ. A copy has the same pids, so that one caller gets another answer there.
//! It is known by the word that it is about to compare, which lies just before a generator's
//! parameters. That needs no symbol and no history, so it works in a stripped, static program and
//! in a snapshot of any version.

use core::ops::Range;

use super::operands::{Access, accesses};
use super::{peek, word};
use crate::base::prelude::*;
use crate::memory::AddressSpace;
use crate::memory::seeds::{Check, MOST_SITES, Notice, Preparation};
use crate::process::task::Task;

/// The code on one side of a call. OpenSSL may take a lock and test its arguments in between.
type Code = [u8; 256];
/// A new generator stores the pid within this many bytes.
const AT_ONCE: usize = 32;

/// No key is this long, so whoever asks for it keeps the bytes to hand out later. A request for
/// more comes in pieces of the longest length, and is data.
const POOLS: Range<u64> = 1025..LONGEST_REQUEST;
const LONGEST_REQUEST: u64 = 1 << 16;

/// If the parameters of an SP 800-90A generator follow `pid`, as in OpenSSL 3 or 1.1.1, gives the
/// address of its longest request.
pub(super) fn find_parameters(space: &AddressSpace, pid: u64) -> Option<u64> {
    let are_parameters = |[strength, longest_request, least_entropy, most_entropy]: [u64; 4]| {
        matches!(strength as u32, 128 | 192 | 256)
            && longest_request == LONGEST_REQUEST
            && (16..=most_entropy).contains(&least_entropy)
            && most_entropy <= i32::MAX as u64
    };
    let mut starts = [8, 24].into_iter().map(|gap| pid.wrapping_add(gap));
    starts.find(|&start| peek(space, start).is_some_and(are_parameters)).map(|start| start + 8)
}

/// The answer to the current call of `getpid`.
#[inline]
pub(crate) fn getpid(task: &Task) -> Pid {
    // The C library's function has no frame.
    match word(pal::cpu::registers().rsp) {
        Some(caller) if caller != task.random_state().plain_caller.get() => answer(task, caller),
        _ => task.pid(),
    }
}

#[inline(never)]
fn answer(task: &Task, caller: u64) -> Pid {
    let state = task.random_state();
    let known = state.last_check.get().filter(|known| known.caller == caller);
    let Some(Check { kept, asked, .. }) = known.or_else(|| study(task, caller)) else {
        return task.pid();
    };
    if asked.is_some_and(|asked| POOLS.contains(&asked.value())) {
        task.memory().lock().seeds.add(caller, Notice::Pool, 0..u64::MAX);
    }
    let shown = shown_pid(task);
    let is_news = In::new(GuestAddr(kept.address())).read() != Ok(shown);
    state.preparation.set(is_news.then_some((caller, Preparation::Pid(kept.address()))));
    shown
}

/// Notes what `caller` does with the pid.
fn study(task: &Task, caller: u64) -> Option<Check> {
    let (state, mut space) = (task.random_state(), task.memory().lock());
    let code_at = |start| peek::<Code>(&space, start).unwrap_or([0; _]);
    let after = code_at(caller);
    let mut reads = accesses(&after).filter(|it| !it.is_store && !it.is_wide);
    let found = reads.find_map(|it| Some((it.field, find_parameters(&space, it.field.address())?)));
    let Some((kept, longest)) = found else {
        // A new generator has no parameters yet.
        match accesses(&after[..AT_ONCE]).find(Access::stores_result) {
            Some(it) => state.preparation.set(Some((caller, Preparation::Pid(it.field.address())))),
            None => state.plain_caller.set(caller),
        }
        return None;
    };
    let before = code_at(caller.wrapping_sub(size_of::<Code>() as u64));
    let tests_request = |it: &Access| it.is_wide && it.field.address() == longest;
    let asked = accesses(&before).chain(accesses(&after)).find(tests_request);
    let check = Check { caller, kept, asked: asked.and_then(Access::compared_with) };
    let checks = &mut space.seeds.checks;
    checks.extend((checks.len() < MOST_SITES).then_some(caller));
    state.last_check.set(Some(check));
    Some(check)
}

/// In a copy, a number that is no pid, and that differs between processes and between copies.
fn shown_pid(task: &Task) -> Pid {
    const NO_PID: i32 = 1 << 30;
    let [a, b, c, d, ..] = task.config().instance_id;
    let is_copy = pal::time::clock::offset(libc::CLOCK_MONOTONIC) != 0;
    if is_copy { (i32::from_le_bytes([a, b, c, d]) ^ task.pid()) | NO_PID } else { task.pid() }
}
