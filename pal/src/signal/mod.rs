//! Host signals. Every one is caught; the LibOS decides what it means for the guest.

mod handler;

use core::sync::atomic::Ordering::Relaxed;

pub use crate::abi::SigInfo;
use crate::broker::{self, Duties, ProcessChange, Request};
use crate::context;
pub use crate::context::callbacks::Fault;
use crate::context::inbox::{CARRIER, KICK, SYNCHRONOUS, bit, block_all, set_mask};
use crate::errno::Result;
use crate::pid::{HostPid, host_pid, host_tid};

/// Marks a signal that a process of the instance sent.
const FROM_GUEST: u32 = 0x5ed6_e516;

/// A signal that reached this thread.
pub enum Received {
    /// From [`send`], with the guest's ids.
    FromGuest(SigInfo),
    /// From the host kernel or from outside the instance, with the host's ids.
    FromHost(SigInfo),
    /// The thread that forked this process has ended.
    ParentEnded,
}

/// The next signal that reached this thread.
pub fn receive() -> Option<Received> {
    let info = context::current().inbox.next()?;
    let [first, second, third, mark] = info.fields;
    Some(if info.code == libc::SI_QUEUE && (mark >> 32) as u32 == FROM_GUEST {
        let (signal, code) = (i32::from(mark as u8), mark as i32 >> 8);
        Received::FromGuest(SigInfo { signal, code, fields: [first, second, third, 0], ..info })
    } else if info.signal == KICK {
        Received::ParentEnded
    } else {
        Received::FromHost(info)
    })
}

/// Sends a guest's signal to another process of the instance, or to one of its threads.
///
/// It travels under its own number where it can, so that the host merges, cancels and continues as
/// Linux does. The last word of `info.fields`, which no sender may fill, says what it is.
pub fn send(process: HostPid, thread: Option<HostPid>, info: &SigInfo) -> Result<()> {
    let is_carried = info.signal != 0 && bit(info.signal) & (SYNCHRONOUS | bit(KICK)) != 0;
    send_as(if is_carried { CARRIER } else { info.signal }, process, thread, info)
}

/// Like [`send`], but the host does not act on it, even if it is SIGSTOP, and keeps the order.
pub fn carry(process: HostPid, thread: Option<HostPid>, info: &SigInfo) -> Result<()> {
    send_as(CARRIER, process, thread, info)
}

fn send_as(signal: i32, process: HostPid, thread: Option<HostPid>, info: &SigInfo) -> Result<()> {
    let mut wire = SigInfo { signal, for_thread: thread.is_some().into(), ..*info };
    wire.fields[3] = u64::from(FROM_GUEST) << 32 | u64::from((info.code << 8 | info.signal) as u32);
    queue(process, thread, &wire)
}

/// `rt_sigqueueinfo`, or with a thread `rt_tgsigqueueinfo`, with the code `SI_QUEUE`.
pub fn queue(process: HostPid, thread: Option<HostPid>, info: &SigInfo) -> Result<()> {
    let wire = SigInfo { code: libc::SI_QUEUE, ..*info };
    if broker::has(Duties::SIGNALS) {
        return broker::ask(Request::Process(process, ProcessChange::Queue(thread, wire)), &[]);
    }
    let (signal, wire) = (wire.signal, &raw const wire);
    // SAFETY: for this code the host reads the first 48 bytes of a siginfo_t.
    unsafe {
        match thread {
            Some(thread) => host!(SYS_rt_tgsigqueueinfo, process, thread, signal, wire),
            None => host!(SYS_rt_sigqueueinfo, process, signal, wire),
        }
    }
    .map(drop)
}

/// Sends SIGKILL or SIGSTOP to a host process group. Unlike a loop, this misses no new child.
pub fn send_to_group(group: HostPid, signal: i32) -> Result<()> {
    if broker::has(Duties::SIGNALS) {
        return broker::ask(Request::Process(group, ProcessChange::KillGroup(signal)), &[]);
    }
    // SAFETY: takes no pointer.
    unsafe { host!(SYS_kill, -group.raw().max(2), signal) }.map(drop)
}

/// `tgkill`.
pub fn kill_thread(process: HostPid, thread: HostPid, signal: i32) -> Result<()> {
    if broker::has(Duties::SIGNALS) {
        let change = ProcessChange::KillThread(thread, signal);
        return broker::ask(Request::Process(process, change), &[]);
    }
    // SAFETY: takes no pointer.
    unsafe { host!(SYS_tgkill, process, thread, signal) }.map(drop)
}

/// Interrupts a thread, so that its [`crate::thread::Guest::attention`] runs.
pub fn kick(process: HostPid, thread: HostPid) {
    // A thread that is gone needs no attention.
    let _ = kill_thread(process, thread, KICK);
}

/// Asks for [`Received::ParentEnded`].
pub fn watch_parent() {
    // SAFETY: takes no pointer.
    let _ = unsafe { host!(SYS_prctl, libc::PR_SET_PDEATHSIG, KICK) };
}

/// Ends the process as the default action of `signal` does, but without the host's core file.
pub fn die_of(signal: i32) -> ! {
    // SAFETY: takes no pointer.
    let _ = unsafe { host!(SYS_prctl, libc::PR_SET_DUMPABLE, 0) };
    set_mask(!bit(signal));
    let _ = set_action(signal, libc::SIG_DFL, 0);
    let _ = kill_thread(host_pid(), host_tid(), signal);
    crate::exit::exit(128 + signal as u8)
}

/// Stops the process as the default action of `signal` does, until it is continued. It counts as
/// sleeping, so that it does not happen if a SIGCONT has come in meanwhile.
pub fn stop_for(signal: i32) -> Result<()> {
    let _ = set_action(signal, libc::SIG_DFL, 0);
    let (process, thread) = (host_pid(), host_tid());
    // SAFETY: neither call takes a pointer.
    let result = unsafe {
        if broker::has(Duties::SIGNALS) {
            host_blocking!(SYS_getpid).and_then(|_| kill_thread(process, thread, signal))
        } else {
            host_blocking!(SYS_tgkill, process, thread, signal).map(drop)
        }
    };
    catch(signal, 0);
    result
}

/// Whether the host reports children that stop and continue, and leaves zombies of those that end.
/// It reports those in any case.
pub fn configure_children(reports_stops: bool, leaves_zombies: bool) {
    let stops = if reports_stops { 0 } else { libc::SA_NOCLDSTOP };
    catch(libc::SIGCHLD, stops | if leaves_zombies { 0 } else { libc::SA_NOCLDWAIT });
}

/// Throws away a SIGCHLD that the host holds back. Children are then treated as by default.
pub fn forget_child_signals() {
    let _ = set_action(libc::SIGCHLD, libc::SIG_DFL, 0);
    configure_children(true, true);
}

/// Blocks those of SIGTTIN and SIGTTOU that are in `signals` on this thread. A terminal looks at
/// that to decide between stopping a background process and letting it go on.
#[inline]
pub fn hold_terminal_signals(signals: u64) {
    let block = context::current();
    let held = signals & (bit(libc::SIGTTIN) | bit(libc::SIGTTOU));
    if block.inbox.held.load(Relaxed) != held {
        block_all();
        block.inbox.held.store(held, Relaxed);
        block.inbox.unblock();
    }
}

/// Leaves further instances of a real-time signal in the host's queue, whose limit then tells the
/// sender to wait. The carrier of other signals is never deferred.
pub fn defer(signal: i32) {
    let added = bit(signal) & !bit(CARRIER);
    if context::current().inbox.deferred.fetch_or(added, Relaxed) & added != added {
        // SAFETY: reads the mask, and cannot fail.
        let _ = unsafe { host!(SYS_rt_sigprocmask, libc::SIG_BLOCK, &raw const added, 0, 8) };
    }
}

/// The signals that this thread has deferred.
#[inline]
pub fn deferred() -> u64 {
    context::current().inbox.deferred.load(Relaxed)
}

/// Lets deferred signals reach this thread again.
pub fn resume(signals: u64) {
    let block = context::current();
    block_all();
    block.inbox.deferred.fetch_and(!signals, Relaxed);
    block.inbox.unblock();
}

/// Leaves further signals with the host, for a thread that is ending or executing Sedge again.
/// Those in the inbox can still be taken.
pub fn stop_receiving() {
    block_all();
    context::current().inbox.throttled.store(false, Relaxed);
}

/// Installs the handler for every signal that can have one.
pub(crate) fn catch_all() {
    for signal in (1..=64).filter(|&signal| signal != libc::SIGKILL && signal != libc::SIGSTOP) {
        catch(signal, 0);
    }
}

fn catch(signal: i32, flags: i32) {
    // With SA_RESTART the host rewinds exactly those calls that Linux would start again.
    let flags = flags | libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
    let _ = set_action(signal, handler::enter as *const () as usize, flags);
}

fn set_action(signal: i32, handler: usize, flags: i32) -> Result<u64> {
    const SA_RESTORER: u64 = 0x0400_0000;
    #[unsafe(naked)]
    extern "C" fn restore() {
        core::arch::naked_asm!("mov eax, {}", "syscall", const crate::allowlist::SYS_rt_sigreturn.number());
    }
    let restorer = restore as *const () as u64;
    let action = [handler as u64, u64::from(flags as u32) | SA_RESTORER, restorer, u64::MAX];
    // SAFETY: `action` has the kernel's layout, and the handler is the default or ours.
    unsafe { host!(SYS_rt_sigaction, signal, action.as_ptr(), 0, 8) }
}
