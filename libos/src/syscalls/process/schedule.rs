//! Scheduling policy and affinity. The host schedules, and judges what a thread may ask for.

use core::fmt::{self, Formatter};

use sedge_pal::guest::{Sink, Source};
use sedge_pal::thread::schedule::Scheduled;
use sedge_pal::time::clock::Timespec;
use zerocopy::{FromZeros, IntoBytes};

use crate::base::abi::Hex;
use crate::base::abi::{Arg, Call, Show, show_list};
use crate::base::prelude::*;
use crate::process::Task;
use crate::process::share::{self, Processors};

syscalls! { Process:
    sched_yield();
    rseq(area: GuestAddr, len: u32, flags: RseqFlags, signature: Hex);
    sched_getaffinity(tid: Pid, len: u32, mask: CpuSet);
    sched_setaffinity(tid: Pid, len: u32, mask: CpuSet);
    sched_getscheduler(tid: Pid);
    sched_setscheduler(tid: Pid, policy: PolicyWord, parameters: Option<In<Parameters>>);
    sched_getparam(tid: Pid, parameters: Option<Out<Parameters>>);
    sched_setparam(tid: Pid, parameters: Option<In<Parameters>>);
    sched_getattr(tid: Pid, attributes: Option<Out<Attributes>>, size: u32, flags: u32);
    sched_setattr(tid: Pid, attributes: Option<In<Attributes>>, flags: u32);
    sched_get_priority_max(policy: Policy);
    sched_get_priority_min(policy: Policy);
    sched_rr_get_interval(tid: Pid, slice: Out<Timespec>);
}

constants! {
    Policy: u32 {
        SCHED_OTHER, SCHED_FIFO, SCHED_RR, SCHED_BATCH, SCHED_IDLE, SCHED_DEADLINE, SCHED_EXT = 7,
    }
}

flags! { PolicyWord: u32, with Policy = 0xff { SCHED_RESET_ON_FORK } }

flags! {
    AttributeFlags: u64 {
        SCHED_FLAG_RESET_ON_FORK, SCHED_FLAG_RECLAIM, SCHED_FLAG_DL_OVERRUN, SCHED_FLAG_KEEP_POLICY,
        SCHED_FLAG_KEEP_PARAMS, SCHED_FLAG_UTIL_CLAMP_MIN, SCHED_FLAG_UTIL_CLAMP_MAX,
    }
}

abi_struct! { Parameters { sched_priority: i32 } }

abi_struct! {
    /// The first version of `struct sched_attr`.
    Attributes {
        size: u32, sched_policy: Policy, sched_flags: AttributeFlags, sched_nice: i32,
        sched_priority: i32, sched_runtime: u64, sched_deadline: u64, sched_period: u64,
    }
}

/// A mask of CPUs, whose size in bytes is the argument before it.
#[derive(Clone, Copy)]
struct CpuSet(GuestAddr);

impl Arg for CpuSet {
    const IS_OUTPUT: bool = true;

    fn from_register(register: u64) -> Self {
        Self(GuestAddr(register))
    }

    fn show_in(self, call: &Call<'_>, f: &mut Formatter<'_>) -> fmt::Result {
        let filled = call.success().filter(|&len| len != 0);
        let mut mask =
            vec![0u8; filled.unwrap_or(call.neighbour::<u32>(-1).into()).min(1024) as usize];
        match pal::guest::read(self.0, &mut mask) {
            Ok(()) => {
                show_list(f, (0..mask.len() * 8).filter(|cpu| mask[cpu / 8] >> (cpu % 8) & 1 == 1))
            }
            Err(_) => self.0.show(f),
        }
    }
}

/// The thread that a guest names, where 0 is the caller.
fn find(task: &Task, tid: Pid) -> Result<Scheduled> {
    Ok(Scheduled(if tid == 0 { HostPid::CURRENT } else { task.registry().thread(tid)?.1 }))
}

fn find_to_change(task: &Task, tid: Pid) -> Result<Scheduled> {
    if tid == 0 || tid == task.tid() {
        return Ok(Scheduled::CURRENT);
    }
    let (member, host) = task.registry().thread(tid)?;
    let is_allowed = task.credentials().may_schedule(&task.credentials_of(&member, tid));
    if is_allowed { Ok(Scheduled(host)) } else { Err(EPERM) }
}

fn not_negative(tid: Pid) -> Result<Pid> {
    if tid < 0 { Err(EINVAL) } else { Ok(tid) }
}

fn attributes_of(thread: Scheduled) -> Result<Attributes> {
    let mut attributes = Attributes::new_zeroed();
    thread.attributes(Sink::own(attributes.as_mut_bytes())).map(|()| attributes)
}

fn policy_of(thread: Scheduled) -> Result<PolicyWord> {
    let Attributes { sched_policy, sched_flags, .. } = attributes_of(thread)?;
    let mut word = PolicyWord(sched_policy.0);
    word.set(
        PolicyWord::SCHED_RESET_ON_FORK,
        sched_flags.contains(AttributeFlags::SCHED_FLAG_RESET_ON_FORK),
    );
    Ok(word)
}

fn sched_yield(_: &Task) -> Result<()> {
    pal::thread::yield_now();
    Ok(())
}

fn sched_getaffinity(task: &Task, tid: Pid, len: u32, mask: CpuSet) -> Result<u64> {
    if len == 0 || !len.is_multiple_of(8) {
        return Err(EINVAL);
    }
    let Some(cpus) = Processors::of(task) else {
        return find(task, tid)?.affinity(Sink::guest(mask.0, len as usize));
    };
    let mut bytes = vec![0; Processors::LONGEST_MASK.min(len as usize)];
    let len = find(task, tid)?.affinity(Sink::own(&mut bytes))?;
    let hidden: Vec<_> = share::members(&bytes).skip(cpus.shown.len()).collect();
    hidden.into_iter().for_each(|cpu| bytes[cpu / 8] &= !(1 << (cpu % 8)));
    pal::guest::write(mask.0, &bytes[..len as usize]).map(|()| len)
}

fn sched_setaffinity(task: &Task, tid: Pid, len: u32, mask: CpuSet) -> Result<()> {
    let (thread, given) = (find_to_change(task, tid)?, Source::guest(mask.0, len as usize));
    let Some(cpus) = Processors::of(task) else { return thread.set_affinity(given) };
    let mut bytes = vec![0; Processors::LONGEST_MASK.min(len as usize)];
    pal::guest::read(mask.0, &mut bytes)?;
    // To ask for all that it is shown must not crowd every instance onto the host's first ones.
    let wants_all = cpus.shown.iter().all(|cpu| share::members(&bytes).any(|asked| asked == *cpu));
    thread.set_affinity(Source::own(if wants_all { &cpus.hosts } else { &bytes }))
}

fn sched_getscheduler(task: &Task, tid: Pid) -> Result<u32> {
    policy_of(find(task, not_negative(tid)?)?).map(|policy| policy.0)
}

fn sched_setscheduler(
    task: &Task,
    tid: Pid,
    policy: PolicyWord,
    parameters: Option<In<Parameters>>,
) -> Result<()> {
    let (policy, tid) = (not_negative(policy.0 as i32)?, not_negative(tid)?);
    let priority = parameters.ok_or(EINVAL)?.read()?.sched_priority;
    set_policy(task, tid, policy, priority)
}

/// As on Linux, a policy or a priority that nobody may have comes before `EPERM`.
fn set_policy(task: &Task, tid: Pid, policy: i32, priority: i32) -> Result<()> {
    let is_valid = match policy & !libc::SCHED_RESET_ON_FORK {
        libc::SCHED_FIFO | libc::SCHED_RR => (1..=99).contains(&priority),
        libc::SCHED_OTHER | libc::SCHED_BATCH | libc::SCHED_IDLE => priority == 0,
        _ => false,
    };
    match find_to_change(task, tid) {
        Err(EPERM) if !is_valid => Err(EINVAL),
        thread => thread?.set_policy(policy, priority),
    }
}

fn sched_getparam(task: &Task, tid: Pid, parameters: Option<Out<Parameters>>) -> Result<()> {
    let parameters = parameters.ok_or(EINVAL)?;
    let Attributes { sched_priority, .. } = attributes_of(find(task, not_negative(tid)?)?)?;
    parameters.write(&Parameters { sched_priority })
}

fn sched_setparam(task: &Task, tid: Pid, parameters: Option<In<Parameters>>) -> Result<()> {
    let tid = not_negative(tid)?;
    let priority = parameters.ok_or(EINVAL)?.read()?.sched_priority;
    set_policy(task, tid, policy_of(find(task, tid)?)?.0 as i32, priority)
}

fn sched_getattr(
    task: &Task,
    tid: Pid,
    to: Option<Out<Attributes>>,
    size: u32,
    flags: u32,
) -> Result<()> {
    let fits = (size_of::<Attributes>()..=4096).contains(&(size as usize));
    let to = to.filter(|_| fits && flags == 0).ok_or(EINVAL)?;
    find(task, not_negative(tid)?)?.attributes(Sink::guest(to.0, size as usize))
}

fn sched_setattr(task: &Task, tid: Pid, from: Option<In<Attributes>>, flags: u32) -> Result<()> {
    let from = from.filter(|_| flags == 0).ok_or(EINVAL)?;
    find_to_change(task, not_negative(tid)?)?.set_attributes(from.0)
}

fn priorities(policy: Policy) -> Result<(u32, u32)> {
    match policy {
        Policy::SCHED_FIFO | Policy::SCHED_RR => Ok((1, 99)),
        _ => policy.name().map(|_| (0, 0)).ok_or(EINVAL),
    }
}

fn sched_get_priority_max(_: &Task, policy: Policy) -> Result<u32> {
    priorities(policy).map(|(_, highest)| highest)
}

fn sched_get_priority_min(_: &Task, policy: Policy) -> Result<u32> {
    priorities(policy).map(|(lowest, _)| lowest)
}

fn sched_rr_get_interval(task: &Task, tid: Pid, slice: Out<Timespec>) -> Result<()> {
    slice.write(&find(task, not_negative(tid)?)?.time_slice()?)
}

flags! { RseqFlags: u32 { RSEQ_FLAG_UNREGISTER = 1 } }

fn rseq(_: &Task, area: GuestAddr, len: u32, flags: RseqFlags, signature: Hex) -> Result<()> {
    let registration = pal::thread::rseq::Rseq { area: area.0, len, signature: signature.0 as u32 };
    pal::thread::rseq::call(registration, flags.known()?.0)
}
