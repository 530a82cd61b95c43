//! A halted thread as a value, and how it goes on in a restored process.

use core::cell::Cell;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use sedge_pal::cpu::{self, Registers};
use sedge_pal::thread::Guest;
use syscalls::Sysno;

use super::schedule::Schedule;
use super::{Outcome, refuse};
use crate::checkpoint::ThreadImage;
use crate::file::Buffers;
use crate::memory::{GuestPages, PAGE, page_floor};
use crate::prelude::*;
use crate::process::Thread;
use crate::process::copy::Processor;
use crate::signal::{SigSet, ThreadSignals};
use crate::start::Beginning;
use crate::syscall;

/// What a thread notes as it runs, so that it can be saved in the middle of a call.
#[derive(Default)]
pub(crate) struct TaskState {
    /// The thread's own mask, while a call waits under another.
    pub outer_mask: Cell<Option<SigSet>>,
    /// Where in the host's vDSO a running signal handler will return to, or 0.
    host_return: Cell<u64>,
    progress: Cell<usize>,
    /// The call that a restored thread has yet to take up again.
    resumed: Cell<Option<Call>>,
    /// The thread took the snapshot that it was restored from, and has not been told.
    pub(super) is_copy: Cell<bool>,
    pub(super) random: super::random::ThreadState,
}

fn is_guests(address: u64) -> bool {
    let start = page_floor(address);
    GuestPages::new(start..start.saturating_add(PAGE)).is_ok()
}

impl TaskState {
    /// Notes the place that a signal handler will return to.
    #[inline]
    pub fn handler_called(&self, rip: u64) {
        if !is_guests(rip) {
            self.host_return.set(rip);
        }
    }

    #[inline]
    pub fn handler_returned(&self, rip: u64) {
        if self.host_return.get() == rip {
            self.host_return.set(0);
        }
    }

    /// Says, for as long as the result lives, that the current call has moved `done` bytes more.
    pub fn note_progress(&self, done: usize) -> Progress<'_> {
        Progress(&self.progress, self.progress.replace(self.progress.get() + done))
    }
}

pub(crate) struct Progress<'a>(&'a Cell<usize>, usize);

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.0.set(self.1);
    }
}

/// Where a thread is when it halts.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Halt {
    BetweenCalls,
    InCall,
    /// In the read of `/dev/sedge/snapshot`.
    ToTakeIt,
}

impl Halt {
    /// Whether a restored thread could go on from here.
    pub(super) fn check(self, task: &Task) -> Outcome<()> {
        use Sysno::*;
        let Registers { rax, rip, .. } = cpu::registers();
        if !is_guests(rip) || task.snapshot.host_return.get() != 0 {
            return refuse("is reading a clock, or in a signal handler that interrupted that");
        }
        let is_untouched = task.snapshot.progress.get() == 0;
        let can_start_again = Sysno::new(rax as u32 as usize).is_some_and(|call| match call {
            write | writev | sendto | sendmsg | recvfrom => true,
            read | readv | preadv2 | pwritev2 | recvmsg | splice | vmsplice | tee | sendfile
            | open | openat | openat2 | creat | accept | accept4 | connect | flock | fcntl
            | poll | ppoll | select | pselect6 | epoll_wait | epoll_pwait | epoll_pwait2
            | nanosleep | clock_nanosleep | pause | rt_sigsuspend | rt_sigtimedwait | wait4
            | waitid | futex | futex_wait | futex_waitv | getrandom | msgrcv | msgsnd => {
                is_untouched
            }
            _ => false,
        });
        if self == Self::InCall && !can_start_again {
            return refuse(format_args!("is in {}, which cannot be saved", syscall::name(rax)));
        }
        Ok(())
    }
}

/// A call that had begun.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Call {
    /// How many bytes it had moved.
    done: usize,
    /// When its timeout ends, if it has one.
    end: i64,
    took_snapshot: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedThread {
    pub(super) tid: Pid,
    pub(super) image: ThreadImage,
    registers: Registers,
    processor: Processor,
    robust_list: u64,
    schedule: Schedule,
    call: Option<Call>,
}

impl SavedThread {
    /// The calling thread, without its pending signals, which others may still add to.
    pub(super) fn of(task: &Task, halt: Halt) -> Self {
        let (thread, state) = (&task.thread, &task.snapshot);
        let mut attributes = thread.attributes.lock().clone();
        attributes.used = attributes.used.until_now(libc::RUSAGE_THREAD).unwrap_or_default();
        let image = ThreadImage {
            mask: state.outer_mask.get().unwrap_or(thread.signals.mask()),
            alt_stack: task.signals.alt_stack.get(),
            clear_on_exit: GuestAddr(thread.clear_on_exit.load(Relaxed)),
            attributes,
            ..ThreadImage::default()
        };
        let call = Call {
            done: state.progress.get(),
            end: pal::time::clock::last_end(),
            took_snapshot: halt == Halt::ToTakeIt,
        };
        Self {
            tid: task.tid(),
            image,
            registers: cpu::registers(),
            processor: Processor::save(),
            robust_list: thread.robust_list.load(Relaxed),
            schedule: Schedule::save(task),
            call: (halt != Halt::BetweenCalls).then_some(call),
        }
    }

    /// Starts it as a further thread of the caller's process, where it waits for `round` to end.
    pub(super) fn spawn(mut self, task: &Task, round: u32) -> Result<()> {
        let (process, tid, image) = (&task.process, self.tid, core::mem::take(&mut self.image));
        let signals = ThreadSignals::new(image.mask, image.pending);
        let thread = Arc::new(Thread::new(tid, signals, image.attributes, image.clear_on_exit));
        let child = Task::new(process.clone(), thread.clone(), task.program_name.clone());
        child.signals.alt_stack.set(image.alt_stack);
        child.beginning.set(Some(Box::new(Beginning::RestoredThread(Box::new(self), round))));
        process.threads.lock().insert(tid, thread.clone());
        process.thread_count.fetch_add(1, SeqCst);
        let host_tid = pal::thread::spawn(Box::new(child), &Registers::default(), None)?;
        thread.host_tid.store(host_tid, SeqCst);
        task.registry().thread_started(&process.member, tid, host_tid);
        Ok(())
    }

    /// Gives the calling thread this state, apart from the image that it was built from.
    pub(super) fn take_up(&self, task: &Task) -> Result<()> {
        cpu::set_registers(&self.registers);
        task.thread.robust_list.store(self.robust_list, Relaxed);
        task.snapshot.resumed.set(self.call);
        pal::thread::set_name(&{ task.thread.attributes.lock().name });
        self.schedule.restore();
        self.processor.load()
    }

    /// What a thread from [`Self::spawn`] begins with.
    pub fn begin(&self, task: &Task, round: u32) {
        if let Err(error) = self.take_up(task) {
            pal::process::fail_with(format_args!("cannot restore thread {}: {error}", self.tid));
        }
        task.process.freezer.sit_out(round);
    }
}

/// Finishes the call that a restored thread was in, if it has yet to.
#[inline]
pub(crate) fn resume_call(task: &Task) {
    if let Some(call) = task.snapshot.resumed.take() {
        call.resume(task);
    }
}

impl Call {
    #[cold]
    #[inline(never)]
    fn resume(self, task: &Task) {
        let Registers { rax, rdi, rsi, rdx, r10, r8, r9, .. } = cpu::registers();
        task.snapshot.is_copy.set(self.took_snapshot);
        // Signals may be pending, and the call must not sleep past them.
        pal::thread::want_attention();
        let result = match self.done {
            0 => {
                let call = || task.syscall(rax, &[rdi, rsi, rdx, r10, r8, r9]);
                pal::time::clock::with_end(self.end, call).finish(task, rax)
            }
            _ => self.finish_transfer(task) as u64,
        };
        cpu::set_registers(&Registers { rax: result, ..cpu::registers() });
    }

    /// Moves the bytes that are left, and counts all that have been moved.
    fn finish_transfer(self, task: &Task) -> usize {
        let Registers { rax, rdi: fd, rsi, rdx, r10, .. } = cpu::registers();
        let (one, call) =
            (Buffers::One(GuestAddr(rsi), rdx as usize), Sysno::new(rax as u32 as usize));
        let (buffers, call, flags) = match call {
            Some(Sysno::writev) => (Buffers::Many(GuestAddr(rsi), rdx as usize), Sysno::write, 0),
            Some(Sysno::sendmsg) => {
                let [_, _, list, count] =
                    In::<[u64; 4]>::new(GuestAddr(rsi)).read().unwrap_or_default();
                (Buffers::Many(GuestAddr(list), count as usize), Sysno::sendto, rdx)
            }
            call => (one, call.unwrap_or(Sysno::write), r10),
        };
        let mut done = self.done;
        for part in buffers.after(done).unwrap_or_default() {
            let arguments = [fd, part.iov_base.0, part.iov_len as u64, flags, 0, 0];
            let _progress = task.snapshot.note_progress(done);
            let reply = syscall::dispatch(task, call.id() as u64, &arguments);
            let moved = reply.result().unwrap_or(0) as usize;
            done += moved;
            if moved < part.iov_len {
                break;
            }
        }
        done
    }
}
