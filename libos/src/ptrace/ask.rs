//! Asking a thread of another process to read or change itself.
//!
//! The question stays in the asker's memory and the answer in the other's, and each copies from the
//! other. A signal carries the address of the first, and the registry that of the second.

use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::ipc::futex::{ANY_BIT, Futex, Timeout};
use sedge_pal::signal::SigInfo;
use sedge_pal::time::clock::{self, Timespec};

use super::state::local;
use super::{job, watch};
use crate::base::abi::signal::plain_info;
use crate::base::prelude::*;
use crate::base::registry::Member;
use crate::base::state::encode;
use crate::process::Task;
use crate::process::signal::route;

/// The code of the signal.
const QUESTION: i32 = -0x5e_d612;
/// More than any question or answer has.
const LONGEST: u64 = 2 << 20;

#[derive(Serialize, Deserialize)]
pub(super) enum Question {
    /// The answer is as long as what was written.
    WriteMemory(u64, Vec<u8>),
    LoadPages,
    Get(Part),
    Set(Part, Vec<u8>),
}

/// What a stopped thread has.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Part {
    Registers,
    FloatingPoint,
    Extended,
    /// The word at this offset in `struct user`.
    User(u64),
    SignalInfo,
    Mask,
    Message,
    Call,
    Rseq,
    Pending {
        is_shared: bool,
    },
    /// The program, or the flags, of a seccomp filter, counted from the oldest.
    Filter(u64),
    FilterFlags(u64),
}

pub(super) fn is_question(info: &SigInfo) -> bool {
    (info.signal, info.code) == (libc::SIGSYS, QUESTION)
}

/// Asks the thread `tid` of `process`, or any of its threads. Gives `ESRCH` if that has ended.
pub(super) fn ask(
    task: &Task,
    process: &Member,
    tid: Option<Pid>,
    question: &Question,
) -> Result<Vec<u8>> {
    let (registry, bytes) = (task.registry(), encode(question));
    let answer = registry.answer(task.tid()).ok_or(ESRCH)?;
    let thread = tid.map(|tid| registry.thread(tid).map(|(_, host)| host)).transpose()?;
    let ticket = answer.ticket.load(SeqCst).wrapping_add(2) | 1;
    answer.ticket.store(ticket, SeqCst);
    let asker = u64::from(ticket) << 32 | task.tid() as u64;
    let fields = [bytes.as_ptr() as u64, bytes.len() as u64, asker, 0];
    pal::signal::carry(
        process.host,
        thread,
        &SigInfo { fields, ..plain_info(libc::SIGSYS, QUESTION) },
    )?;

    let is_gone =
        || watch::is_gone(task, process.pid) || tid.is_some_and(|it| registry.thread(it).is_err());
    let mut check = clock::monotonic() + watch::PERIOD_NANOSECONDS / 10;
    while answer.ticket.load(SeqCst) == ticket {
        // The other process may be asking this one.
        pal::thread::take_attention();
        route::collect(task);
        let timeout = Timeout { at: Timespec::from_nanoseconds(check), realtime: false };
        if Futex::own(&answer.ticket, false).wait(ticket, ANY_BIT, Some(&timeout)) == Err(ETIMEDOUT)
        {
            if is_gone() || task.must_exit() {
                answer.result.store(ESRCH.to_register(), SeqCst);
                answer.ticket.store(ticket.wrapping_add(1), SeqCst);
            }
            job::take_over(task, process);
            check = clock::monotonic() + watch::PERIOD_NANOSECONDS;
        }
    }
    pal::thread::want_attention();
    let mut copy = vec![0; Errno::check(answer.result.load(SeqCst))?.min(LONGEST) as usize];
    if let Some(tid) = tid.filter(|_| !copy.is_empty()) {
        task.peek_into(process, tid, answer.address.load(SeqCst), &mut copy).or(Err(ESRCH))?;
    }
    Ok(copy)
}

/// Reads the question that `info` carries, and gives what `serve` makes of it.
pub(super) fn answer(task: &Task, info: &SigInfo, serve: impl FnOnce(Question) -> Result<Vec<u8>>) {
    let [address, len, asker, _] = info.fields;
    let (registry, tid, ticket) = (task.registry(), asker as Pid, (asker >> 32) as u32);
    let (Some(answer), Ok(process)) = (registry.answer(tid), registry.process(tid)) else { return };
    let mut bytes = vec![0; len.min(LONGEST) as usize];
    let read = task.peek_into(&process, tid, address, &mut bytes);
    if answer.ticket.load(SeqCst) != ticket {
        return;
    }
    let result = read.and_then(|()| postcard::from_bytes(&bytes).or(Err(EIO))).and_then(serve);
    let len = result.map(|bytes| {
        let len = bytes.len() as u64;
        answer.address.store(bytes.as_ptr() as u64, SeqCst);
        local(task).answer.replace(bytes);
        len
    });
    answer.result.store(len.unwrap_or_else(Errno::to_register), SeqCst);
    let _ = answer.ticket.compare_exchange(ticket, ticket.wrapping_add(1), SeqCst, SeqCst);
    let _ = Futex::own(&answer.ticket, false).wake(1, ANY_BIT);
}
