//! The syscall: what a tracer asks for.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use sedge_pal::system::procfs::HostTask;
use sedge_pal::system::task::TaskStat;
use zerocopy::IntoBytes;

use super::abi::{Options, Request};
use super::ask::{Part, Question, ask};
use super::registers::UserRegisters;
use super::serve::Shown;
use super::state::notice;
use super::{job, memory, notify, release, watch};
use crate::base::abi::signal::{FullSigInfo, plain_info};
use crate::base::abi::{Hex, Iovec};
use crate::base::credentials::capabilities::Capability;
use crate::base::prelude::*;
use crate::base::registry::{Member, Tracee, TraceeFlags, TraceeState, Tracer};
use crate::process::signal::kill;
use crate::process::{Task, remote};

syscalls! { Process:
    ptrace(request: Request, tid: Pid, address: Hex, data: Hex),
        partial("a watchpoint slows its thread to single steps, and misses a write of the same value");
}

abi_struct! { PeekArguments { offset: u64, flags: u32, count: i32 } }

/// Where `struct user` has the FS base, with the GS base after it.
const FS_BASE: u64 = 168;

fn ptrace(
    task: &Task,
    request: Request,
    tid: Pid,
    Hex(address): Hex,
    Hex(data): Hex,
) -> Result<u64> {
    match request {
        Request::PTRACE_TRACEME => trace_me(task).map(|()| 0),
        Request::PTRACE_ATTACH => attach(task, tid, None).map(|()| 0),
        Request::PTRACE_SEIZE => {
            task.registry().thread(tid)?;
            let options = if address == 0 { check_options(task, data) } else { Err(EINVAL) };
            attach(task, tid, Some(options.map_err(|it| if it == EINVAL { EIO } else { it })?))
                .map(|()| 0)
        }
        _ => {
            let own = Tracer { pid: task.pid(), tid: task.tid() };
            let tracee = task.registry().tracee(tid).filter(|it| it.tracer() == Some(own));
            let tracee =
                tracee.ok_or_else(|| ESRCH.because("the caller does not trace that thread"))?;
            let process = task.registry().process(tracee.pid.load(SeqCst))?;
            Target { task, process, tid, tracee }.serve(request, address, data)
        }
    }
}

fn check_options(task: &Task, word: u64) -> Result<Options> {
    let options = Options(word.try_into().or(Err(EINVAL))?).known()?;
    if options.contains(Options::PTRACE_O_SUSPEND_SECCOMP) && !may_see_filters(task) {
        return Err(EPERM);
    }
    Ok(options)
}

fn may_see_filters(task: &Task) -> bool {
    task.credentials().can(Capability::CAP_SYS_ADMIN) && task.thread().seccomp().mode() == 0
}

fn capable(task: &Task) -> TraceeFlags {
    let can = task.credentials().can(Capability::CAP_SYS_PTRACE);
    if can { TraceeFlags::CAPABLE } else { TraceeFlags::empty() }
}

fn trace_me(task: &Task) -> Result<()> {
    let (registry, record) = (task.registry(), task.member().record);
    let (pid, maker) = (record.parent.get().0, record.parent_thread.load(Relaxed));
    let is_there = registry.process(maker).is_ok_and(|it| it.pid == pid);
    let tracer = Tracer { pid, tid: if is_there { maker } else { pid } };
    let tracee = registry.attach((task.pid(), task.tid()), tracer, 0, capable(task))?;
    tracee.uid.store(task.credentials().uid.real, SeqCst);
    notice(task, Some(tracee));
    watch::start(task);
    notify::wake(task, pid);
    Ok(())
}

/// With options, it seizes the thread.
fn attach(task: &Task, tid: Pid, options: Option<Options>) -> Result<()> {
    let (registry, (process, thread)) = (task.registry(), task.registry().thread(tid)?);
    let host =
        TaskStat::read(HostTask { process: process.host, thread: Some(thread) }).or(Err(ESRCH))?;
    if process.pid == task.pid() || process.is_reaper() || host.state.is_zombie() {
        return Err(EPERM);
    } else if !remote::may_inspect(task, &process, tid, false) {
        return Err(EPERM.because("the thread is another user's, or is not dumpable"));
    }
    // A thread that the LibOS holds has not noticed that its tracer was killed.
    if let Some(old) =
        registry.tracee(tid).filter(|it| it.tracer().is_some_and(|it| watch::is_gone(task, it.pid)))
    {
        release::orphan(task, tid, old);
    }
    let flags = capable(task) | options.map_or(TraceeFlags::empty(), |_| TraceeFlags::SEIZED);
    let (tracer, parent) =
        (Tracer { pid: task.pid(), tid: task.tid() }, process.record.parent.get().0);
    let tracee =
        registry.attach((process.pid, tid), tracer, options.unwrap_or_default().0, flags)?;
    tracee.uid.store(task.credentials_of(&process, tid).uid.real, SeqCst);
    if registry.thread(tid).is_err() {
        registry.detach(tid);
        return Err(ESRCH);
    }
    if tid == process.pid && parent != task.pid() {
        let defers = host.exit_signal == Some(libc::SIGCHLD as u8);
        job::of(task, &process).defers_sigchld.store(defers.into(), SeqCst);
        notify::wake(task, parent);
    }
    watch::start(task);
    notify::wake(task, task.pid());
    match options {
        Some(_) => release::alert(task, tid),
        None => pal::signal::carry(
            process.host,
            Some(thread),
            &plain_info(libc::SIGSTOP, libc::SI_KERNEL),
        )?,
    }
    job::take_over(task, &process);
    let deadline = pal::time::clock::monotonic() + 20 * watch::PERIOD_NANOSECONDS;
    // As on Linux, a thread that was stopped is its tracer's by the time that this returns.
    while job::of(task, &process).stop_signal() != 0
        && tracee.state() == TraceeState::Running
        && registry.thread(tid).is_ok()
        && !watch::is_gone(task, process.pid)
        && pal::time::clock::monotonic() < deadline
    {
        pal::thread::yield_now();
    }
    Ok(())
}

/// A thread that the caller traces.
struct Target<'a> {
    task: &'a Task,
    process: Member,
    tid: Pid,
    tracee: &'static Tracee,
}

impl Target<'_> {
    fn get(&self, part: Part) -> Result<Vec<u8>> {
        let shown =
            self.task.peek::<Shown>(&self.process, self.tid, self.tracee.shown.load(SeqCst));
        match shown.or(Err(ESRCH))?.part(part) {
            Some(bytes) => Ok(bytes.into()),
            None => ask(self.task, &self.process, Some(self.tid), &Question::Get(part)),
        }
    }

    /// Returns how many bytes were used.
    fn set(&self, part: Part, bytes: Vec<u8>) -> Result<usize> {
        Ok(ask(self.task, &self.process, Some(self.tid), &Question::Set(part, bytes))?.len())
    }

    fn copy_out(&self, part: Part, to: u64) -> Result<u64> {
        pal::guest::write(GuestAddr(to), &self.get(part)?).map(|()| 0)
    }

    fn copy_in(&self, part: Part, from: u64, len: usize) -> Result<usize> {
        let mut bytes = vec![0; len];
        pal::guest::read(GuestAddr(from), &mut bytes)?;
        self.set(part, bytes)
    }

    fn is_seized(&self) -> bool {
        self.tracee.flags().contains(TraceeFlags::SEIZED)
    }

    fn serve(&self, request: Request, address: u64, data: u64) -> Result<u64> {
        match request {
            Request::PTRACE_KILL => {
                let _ = kill::kill(
                    self.task,
                    &self.process,
                    &plain_info(libc::SIGKILL, libc::SI_KERNEL),
                );
            }
            Request::PTRACE_INTERRUPT if !self.is_seized() => return Err(EIO),
            Request::PTRACE_INTERRUPT => {
                self.tracee.raise(TraceeFlags::TRAP_STOP);
                release::alert(self.task, self.tid);
            }
            _ if self.tracee.state() != TraceeState::Stopped => {
                return Err(ESRCH.because("the thread is not stopped"));
            }
            Request::PTRACE_CONT
            | Request::PTRACE_SYSCALL
            | Request::PTRACE_SINGLESTEP
            | Request::PTRACE_SINGLEBLOCK
            | Request::PTRACE_SYSEMU
            | Request::PTRACE_SYSEMU_SINGLESTEP
            | Request::PTRACE_DETACH => self.resume(request, data)?,
            Request::PTRACE_LISTEN => self.listen()?,
            Request::PTRACE_SETOPTIONS | Request::PTRACE_OLDSETOPTIONS => {
                self.tracee.options.store(check_options(self.task, data)?.0, SeqCst);
            }
            _ => return self.inspect(request, address, data),
        }
        Ok(0)
    }

    fn resume(&self, request: Request, signal: u64) -> Result<()> {
        if signal > 64 {
            return Err(EIO);
        }
        self.tracee.signal.store(signal as i32, SeqCst);
        self.tracee.status.store(0, SeqCst);
        if request == Request::PTRACE_DETACH {
            release::detach(self.task, self.tid, self.tracee);
        } else {
            self.tracee.resumed_by.store(request.0 as u32, SeqCst);
            self.tracee.change_state(TraceeState::Stopped, TraceeState::Running);
            release::wake(self.tracee);
        }
        Ok(())
    }

    fn listen(&self) -> Result<()> {
        let info = self.get(Part::SignalInfo).ok().filter(|_| self.is_seized()).ok_or(EIO)?;
        let code = info.as_chunks().0.get(2).map_or(0, |&word| i32::from_ne_bytes(word));
        if code >> 8 != libc::PTRACE_EVENT_STOP {
            return Err(EIO);
        }
        self.tracee.change_state(TraceeState::Stopped, TraceeState::Listening);
        release::wake(self.tracee);
        Ok(())
    }

    /// The requests that read and change a stopped thread.
    fn inspect(&self, request: Request, address: u64, data: u64) -> Result<u64> {
        let set = |part, len| self.copy_in(part, data, len).map(|_| 0);
        let set_word =
            |offset, value: u64| self.set(Part::User(offset), value.as_bytes().into()).map(|_| 0);
        match request {
            Request::PTRACE_PEEKTEXT | Request::PTRACE_PEEKDATA => {
                let mut word = [0; 8];
                memory::read(self.task, &self.process, self.tid, address, &mut word)?;
                Out::new(GuestAddr(data)).write(&word).map(|()| 0)
            }
            Request::PTRACE_POKETEXT | Request::PTRACE_POKEDATA => {
                let question = Question::WriteMemory(address, data.as_bytes().into());
                let written = ask(self.task, &self.process, Some(self.tid), &question)?;
                if written.len() == size_of_val(&data) { Ok(0) } else { Err(EIO) }
            }
            Request::PTRACE_PEEKUSER => self.copy_out(Part::User(address), data),
            Request::PTRACE_POKEUSER => set_word(address, data),
            Request::PTRACE_GETREGS => self.copy_out(Part::Registers, data),
            Request::PTRACE_SETREGS => set(Part::Registers, size_of::<UserRegisters>()),
            Request::PTRACE_GETFPREGS => self.copy_out(Part::FloatingPoint, data),
            Request::PTRACE_SETFPREGS => set(Part::FloatingPoint, UserRegisters::FLOATING_POINT),
            Request::PTRACE_GETREGSET | Request::PTRACE_SETREGSET => {
                self.register_set(request, address, data)
            }
            Request::PTRACE_ARCH_PRCTL => match data {
                0x1001 | 0x1002 if address >= crate::memory::USER_END => Err(EPERM),
                0x1001 => set_word(FS_BASE + 8, address),
                0x1002 => set_word(FS_BASE, address),
                0x1003 => self.copy_out(Part::User(FS_BASE), address),
                0x1004 => self.copy_out(Part::User(FS_BASE + 8), address),
                _ => Err(EINVAL),
            },
            Request::PTRACE_GETEVENTMSG => self.copy_out(Part::Message, data),
            Request::PTRACE_GETSIGINFO => self.copy_out(Part::SignalInfo, data),
            Request::PTRACE_SETSIGINFO => set(Part::SignalInfo, size_of::<FullSigInfo>()),
            Request::PTRACE_PEEKSIGINFO => {
                self.peek_signals(In::new(GuestAddr(address)).read()?, data)
            }
            Request::PTRACE_GETSIGMASK | Request::PTRACE_SETSIGMASK if address != 8 => Err(EINVAL),
            Request::PTRACE_GETSIGMASK => self.copy_out(Part::Mask, data),
            Request::PTRACE_SETSIGMASK => set(Part::Mask, 8),
            Request::PTRACE_GET_SYSCALL_INFO => copy_some(&self.get(Part::Call)?, data, address),
            Request::PTRACE_SET_SYSCALL_INFO if address < 88 => Err(EINVAL),
            Request::PTRACE_SET_SYSCALL_INFO => set(Part::Call, 88),
            Request::PTRACE_GET_RSEQ_CONFIGURATION => {
                copy_some(&self.get(Part::Rseq)?, data, address)
            }
            Request::PTRACE_SECCOMP_GET_FILTER | Request::PTRACE_SECCOMP_GET_METADATA
                if !may_see_filters(self.task) =>
            {
                Err(EACCES)
            }
            Request::PTRACE_SECCOMP_GET_FILTER => {
                let program = self.get(Part::Filter(address))?;
                copy_some(&program, data, if data == 0 { 0 } else { u64::MAX }).map(|len| len / 8)
            }
            Request::PTRACE_SECCOMP_GET_METADATA if address < 8 => Err(EINVAL),
            Request::PTRACE_SECCOMP_GET_METADATA => {
                let index = In::<u64>::new(GuestAddr(data)).read()?;
                let metadata = [index.as_bytes(), &self.get(Part::FilterFlags(index))?].concat();
                copy_some(&metadata, data, address).map(|len| len.min(address))
            }
            _ => Err(EIO),
        }
    }

    fn register_set(&self, request: Request, kind: u64, vector: u64) -> Result<u64> {
        const NT_X86_XSTATE: i32 = 0x202;
        let vector = InOut::<Iovec>::new(GuestAddr(vector));
        let Iovec { iov_base, iov_len } = vector.read()?;
        let part = match kind as i32 {
            _ if !iov_len.is_multiple_of(8) => return Err(EINVAL),
            libc::NT_PRSTATUS => Part::Registers,
            libc::NT_PRFPREG => Part::FloatingPoint,
            NT_X86_XSTATE => Part::Extended,
            _ => return Err(EINVAL),
        };
        let len = match request {
            Request::PTRACE_GETREGSET => {
                copy_some(&self.get(part)?, iov_base.0, iov_len as u64)? as usize
            }
            _ => self.copy_in(part, iov_base.0, iov_len.min(self.get(part)?.len()))?,
        };
        vector.write(&Iovec { iov_base, iov_len: iov_len.min(len) }).map(|()| 0)
    }

    fn peek_signals(
        &self,
        PeekArguments { offset, flags, count }: PeekArguments,
        to: u64,
    ) -> Result<u64> {
        if flags > 1 || count < 0 {
            return Err(EINVAL);
        }
        let all = self.get(Part::Pending { is_shared: flags == 1 })?;
        let wanted =
            all.chunks(size_of::<FullSigInfo>()).skip(offset as usize).take(count as usize);
        let bytes = Vec::from_iter(wanted).concat();
        copy_some(&bytes, to, u64::MAX).map(|len| len / size_of::<FullSigInfo>() as u64)
    }
}

/// Writes as much as there is room for, and returns the whole length.
fn copy_some(bytes: &[u8], to: u64, room: u64) -> Result<u64> {
    pal::guest::write(GuestAddr(to), &bytes[..bytes.len().min(room as usize)])
        .map(|()| bytes.len() as u64)
}
