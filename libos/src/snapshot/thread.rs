//! A halted thread as a value, and how it goes on in a restored process.

use core::sync::atomic::Ordering::Relaxed;

use sedge_pal::cpu::{self, Registers};
use sedge_pal::thread::Guest;
use syscalls::Sysno;

use super::freeze::Freezer;
use super::schedule::Schedule;
use crate::base::abi::{Buffers, syscall_name};
use crate::base::prelude::*;
use crate::base::schema;
use crate::base::state::{Outcome, refuse};
use crate::process::call::is_guests;
use crate::process::cpu::Processor;
use crate::process::fork::spawn_thread;
use crate::process::{Halt, Task, ThreadImage};

/// Whether a restored thread could go on from here.
pub(crate) fn check_halt(task: &Task, halt: Halt) -> Outcome<()> {
    use Sysno::*;
    let Registers { rax, rip, .. } = cpu::registers();
    if !is_guests(rip) || task.call().host_return.get() != 0 {
        return refuse("is reading a clock, or in a signal handler that interrupted that");
    }
    let is_untouched = task.call().progress.get() == 0;
    let can_start_again = Sysno::new(rax as u32 as usize).is_some_and(|call| match call {
        write | writev | sendto | sendmsg | recvfrom => true,
        read | readv | preadv2 | pwritev2 | recvmsg | splice | vmsplice | tee | sendfile | open
        | openat | openat2 | creat | accept | accept4 | connect | flock | fcntl | poll | ppoll
        | select | pselect6 | epoll_wait | epoll_pwait | epoll_pwait2 | nanosleep
        | clock_nanosleep | pause | rt_sigsuspend | rt_sigtimedwait | wait4 | waitid | futex
        | futex_wait | futex_waitv | getrandom | msgrcv | msgsnd => is_untouched,
        _ => false,
    });
    if halt == Halt::InCall && !can_start_again {
        return refuse(format_args!("is in {}, which cannot be saved", syscall_name(rax)));
    }
    Ok(())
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
    pub(crate) tid: Pid,
    pub(crate) image: schema::ThreadImage,
    registers: Registers,
    processor: Processor,
    robust_list: u64,
    schedule: Schedule,
    call: Option<Call>,
}

impl SavedThread {
    /// The calling thread, without its pending signals, which others may still add to.
    pub(crate) fn of(task: &Task, halt: Halt) -> Self {
        let (state, mut image) = (task.call(), task.thread_image());
        image.mask = state.outer_mask.get().unwrap_or(image.mask);
        let call = Call {
            done: state.progress.get(),
            end: pal::time::clock::last_end(),
            took_snapshot: halt == Halt::ToTakeIt,
        };
        Self {
            tid: task.tid(),
            image: image.save(),
            registers: cpu::registers(),
            processor: Processor::save(),
            robust_list: task.thread().robust_list(),
            schedule: Schedule::save(task),
            call: (halt != Halt::BetweenCalls).then_some(call),
        }
    }

    /// Starts it as a further thread of the caller's process, where it waits for `round` to end.
    pub(crate) fn spawn(mut self, task: &Task, round: u32) -> Result<()> {
        let (tid, image) = (self.tid, ThreadImage::load(core::mem::take(&mut self.image)));
        let begin = move |task: &Task| self.begin(task, round);
        spawn_thread(task, tid, image, (&Registers::default(), None), begin)
    }

    /// Gives the calling thread this state, apart from the image that it was built from.
    pub(crate) fn take_up(&self, task: &Task) -> Result<()> {
        cpu::set_registers(&self.registers);
        task.thread().set_robust_list(self.robust_list);
        self.call.inspect(|&call| task.add_work(move |task| call.resume(task)));
        pal::thread::set_name(&task.thread().name());
        self.schedule.restore();
        self.processor.load()
    }

    /// What a thread from [`Self::spawn`] begins with.
    fn begin(&self, task: &Task, round: u32) {
        if let Err(error) = self.take_up(task) {
            pal::process::fail_with(format_args!("cannot restore thread {}: {error}", self.tid));
        }
        task.subsystem::<Freezer>().sit_out(round);
    }
}

impl Call {
    #[cold]
    #[inline(never)]
    fn resume(self, task: &Task) {
        let Registers { rax, rdi, rsi, rdx, r10, r8, r9, .. } = cpu::registers();
        if self.took_snapshot {
            task.subsystem::<Freezer>().untold_reader.store(task.tid(), Relaxed);
        }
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
            let _progress = task.call().note_progress(done);
            let reply = task.syscall(call.id() as u64, &arguments);
            let moved = reply.result().unwrap_or(0) as usize;
            done += moved;
            if moved < part.iov_len {
                break;
            }
        }
        done
    }
}
