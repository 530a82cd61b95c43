//! How a thread stops for its tracer.

use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::cpu::{self, Registers};
use sedge_pal::ipc::futex::{ANY_BIT, Futex};
use sedge_pal::signal::SigInfo;

use super::abi::{CallStop, NO_CALL, Request};
use super::state::{attachment, local, notice, options, resumed_by};
use super::{job, notify, serve, watch};
use crate::base::abi::signal::{SigSet, plain_info, sender_field};
use crate::base::prelude::*;
use crate::base::registry::{Tracee, TraceeFlags, TraceeState};
use crate::process::signal::{deliver, route};
use crate::process::{Halt, Task, exit};

const TRAPS: TraceeFlags = TraceeFlags::TRAP_STOP.union(TraceeFlags::TRAP_NOTIFY);

/// While it lives, the process's signals go to other threads.
struct Held<'a>(&'a Task);

impl<'a> Held<'a> {
    fn new(task: &'a Task) -> Self {
        task.thread_signals().is_stopped.store(true, SeqCst);
        route::pass_on(task, SigSet(!0));
        Self(task)
    }

    /// Takes in signals and requests.
    fn listen(&self, at: Halt) {
        pal::thread::take_attention();
        route::collect(self.0);
        self.0.pause(at);
    }

    fn die_if_killed(&self) {
        if let Some(info) = deliver::take(self.0, SigSet::of(&[libc::SIGKILL])) {
            exit::die_of(self.0, &info);
        }
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.thread_signals().is_stopped.store(false, SeqCst);
        pal::thread::want_attention();
    }
}

/// Whether its process has stopped since the thread last told its tracer.
fn has_new_group_stop(task: &Task) -> bool {
    let job = job::own(task);
    job.stop_signal() != 0 && job.stop.load(SeqCst) != local(task).seen_stop.get()
}

/// Waits for the tracer, which sees `code` as the signal in the status, and `why` in SIGCHLD.
/// Returns the signal that it goes on with.
fn stop(task: &Task, code: i32, why: i32, info: Option<SigInfo>, message: u64) -> i32 {
    let Some((tracee, tracer)) = attachment(task).and_then(|it| Some((it, it.tracer()?))) else {
        return code;
    };
    let (local, interruption) = (local(task), &task.own_signals().interruption);
    let mut registers = cpu::registers();
    task.leave_trampoline(&mut registers);
    if let Some((number, error)) = interruption.take() {
        local.call.set(number);
        registers.rax = error.to_register();
    }
    cpu::set_registers(&registers);
    local.info.set(info);
    local.message.set(message);
    serve::show(task);

    let (held, uid) = (Held::new(task), task.credentials().uid.real);
    let is_exit = code >> 8 == libc::PTRACE_EVENT_EXIT;
    tracee.take(if code >> 8 == libc::PTRACE_EVENT_STOP { TRAPS } else { TraceeFlags::TRAP_STOP });
    tracee.uid.store(uid, SeqCst);
    tracee.signal.store(code, SeqCst);
    tracee.status.store(code << 8 | 0x7f, SeqCst);
    tracee.set_state(TraceeState::Stopped);
    let told =
        SigInfo { code: why, ..notify::describe((task.tid(), uid), (code & 0x7f) << 8 | 0x7f) };
    notify::send(task, tracer.pid, &told);
    loop {
        held.listen(Halt::BetweenCalls);
        if !is_exit {
            held.die_if_killed();
        }
        let state = tracee.state();
        let is_over = match state {
            TraceeState::Stopped | TraceeState::Listening if task.must_exit() && !is_exit => true,
            TraceeState::Stopped => attachment(task).is_none(),
            TraceeState::Listening => tracee.flags().intersects(TRAPS) || has_new_group_stop(task),
            _ => break,
        };
        if is_over {
            tracee.change_state(state, TraceeState::Running);
        } else {
            let _ = Futex::own(&tracee.state, false).wait(state as u32, ANY_BIT, None);
        }
    }
    local.call_stop.take();
    if task.must_exit() { 0 } else { tracee.signal.load(SeqCst) }
}

/// Has the call start again if the registers say so, as Linux does on the way back.
pub(super) fn note_restart(task: &Task) {
    let (number, Registers { rax, .. }) = (local(task).call.get(), cpu::registers());
    let cause = Errno::check(rax).err().filter(|it| it.is_restart() && number as i32 != -1);
    cause.inspect(|&cause| task.own_signals().note_interruption(number, cause));
}

/// Linux's `ptrace_notify`.
pub(super) fn trap(task: &Task, code: i32, message: u64) -> i32 {
    let why =
        if code >> 8 == libc::PTRACE_EVENT_STOP { libc::CLD_STOPPED } else { libc::CLD_TRAPPED };
    let fields = [sender_field(task.tid(), task.credentials().uid.real), 0, 0, 0];
    stop(task, code, why, Some(SigInfo { fields, ..plain_info(code & 0x7f, code) }), message)
}

/// Stops at one of the `PTRACE_EVENT_*` if the options ask for that, and returns whether they do.
pub(super) fn event(task: &Task, event: i32, message: u64) -> bool {
    let is_wanted = options(task).has_event(event);
    if is_wanted {
        trap(task, libc::SIGTRAP | event << 8, message);
    }
    is_wanted
}

/// Stops at the entry or the exit of a syscall.
pub(super) fn at_call(task: &Task, which: CallStop) {
    let is_marked = options(task).contains(super::abi::Options::PTRACE_O_TRACESYSGOOD);
    local(task).call_stop.set(which);
    let code = libc::SIGTRAP | if is_marked { 0x80 } else { 0 };
    let (was_traced, signal) = (attachment(task).is_some(), trap(task, code, which as u64));
    if was_traced && (1..=64).contains(&signal) {
        route::to_thread(task, task.thread(), &plain_info(signal, libc::SI_KERNEL));
    }
}

/// See [`crate::process::ptrace_hooks::Ptrace::signal_stop`].
pub(super) fn for_signal(task: &Task, info: SigInfo) -> Option<SigInfo> {
    let tracer = attachment(task).and_then(Tracee::tracer).filter(|_| info.signal != libc::SIGKILL);
    let Some(tracer) = tracer else { return Some(info) };
    let signal = stop(task, info.signal, libc::CLD_TRAPPED, Some(info), 0);
    note_restart(task);
    let chosen = match local(task).info.take() {
        _ if !(1..=64).contains(&signal) => return None,
        Some(info) if info.signal == signal => info,
        _ => {
            let process = task.registry().process(tracer.pid);
            let uid = process.map_or(0, |it| task.credentials_of(&it, tracer.tid).uid.real);
            SigInfo {
                fields: [sender_field(tracer.tid, uid), 0, 0, 0],
                ..plain_info(signal, libc::SI_USER)
            }
        }
    };
    if task.thread_signals().mask().has(signal) {
        task.thread_signals().pending.add(&chosen);
        return None;
    }
    Some(chosen)
}

/// Reports the `execve` that has started this program, and then its return.
fn after_exec(task: &Task, tracee: &Tracee) {
    let set_result = |rax| cpu::set_registers(&Registers { rax, ..cpu::registers() });
    local(task).call.set(libc::SYS_execve as u64);
    set_result(ENOSYS.to_register());
    if !event(task, libc::PTRACE_EVENT_EXEC, tracee.former_tid.load(SeqCst) as u64)
        && !tracee.flags().contains(TraceeFlags::SEIZED)
    {
        let fields = [sender_field(task.pid(), task.credentials().uid.real), 0, 0, 0];
        route::to_thread(
            task,
            task.thread(),
            &SigInfo { fields, ..plain_info(libc::SIGTRAP, libc::SI_USER) },
        );
    }
    set_result(0);
    after_call(task);
}

/// Makes the stop that is due when a syscall has returned.
pub(super) fn after_call(task: &Task) {
    match resumed_by(task) {
        Request::PTRACE_SYSCALL => at_call(task, CallStop::Exit),
        request if request.steps() && !request.emulates() => {
            let fields = [cpu::registers().rip, 0, 0, 0];
            let info = SigInfo { fields, ..plain_info(libc::SIGTRAP, libc::TRAP_BRKPT) };
            deliver::force(task, &info);
        }
        _ => {}
    }
}

/// Notices a new tracer, and makes the stops that are not for a signal. A traced thread stops only
/// between calls, where its tracer can change it.
pub(super) fn attend(task: &Task, at: Halt) {
    let job = job::own(task);
    while !task.must_exit() && !task.is_exiting() {
        notice(task, task.registry().tracee(task.tid()));
        let (stop_count, signal) = (job.stop.load(SeqCst), job.stop_signal());
        let Some(tracee) = attachment(task) else {
            if signal == 0 {
                return;
            }
            let held = Held::new(task);
            held.listen(at);
            held.die_if_killed();
            if task.registry().tracee(task.tid()).is_none() && !task.must_exit() {
                let _ = Futex::own(&job.stop, false).wait(stop_count, ANY_BIT, None);
            }
            continue;
        };
        watch::start(task);
        if at != Halt::BetweenCalls {
            return;
        }
        if tracee.take(TraceeFlags::SIGSTOP) {
            task.thread_signals().pending.add(&plain_info(libc::SIGSTOP, libc::SI_USER));
        }
        let is_group_stop = has_new_group_stop(task);
        if tracee.take(TraceeFlags::EXECUTED) {
            after_exec(task, tracee);
        } else if tracee.flags().contains(TraceeFlags::SEIZED)
            && (is_group_stop || tracee.take(TRAPS))
        {
            local(task).seen_stop.set(stop_count);
            let signal = if signal == 0 { libc::SIGTRAP } else { signal };
            trap(task, signal | libc::PTRACE_EVENT_STOP << 8, 0);
        } else if is_group_stop {
            local(task).seen_stop.set(stop_count);
            stop(task, signal, libc::CLD_STOPPED, None, 0);
        } else {
            return;
        }
        note_restart(task);
    }
}

/// See [`crate::process::ptrace_hooks::Ptrace::is_stop_due`].
pub(super) fn is_due(task: &Task) -> bool {
    let pending = task.thread_signals().pending.set().0 | task.process_signals().pending.set().0;
    task.must_exit()
        || attachment(task).is_some_and(|tracee| {
            pending & !task.thread_signals().mask().0 != 0
                || tracee.flags().intersects(TRAPS)
                || has_new_group_stop(task)
        })
}

/// The thread is back on its way to the guest.
pub(super) fn forget_call(task: &Task) {
    local(task).call.set(NO_CALL);
}
