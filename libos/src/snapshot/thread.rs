//! Where a thread may halt, and what is saved of it there.

use sedge_pal::cpu::{self, Registers};
use syscalls::Sysno;

use super::schedule;
use crate::base::abi::syscall_name;
use crate::base::prelude::*;
use crate::base::schema;
use crate::base::state::{Outcome, refuse};
use crate::process::call::is_guests;
use crate::process::cpu::Processor;
use crate::process::{Halt, Task};

/// Whether a restored thread could go on from here.
pub(super) fn check_halt(task: &Task, halt: Halt) -> Outcome<()> {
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
        | futex_wait | futex_waitv | getrandom | msgrcv | msgsnd | semop | semtimedop
        | mq_timedsend | mq_timedreceive | io_getevents | io_pgetevents => is_untouched,
        _ => false,
    });
    if halt == Halt::InCall && !can_start_again {
        return refuse(format_args!("is in {}, which cannot be saved", syscall_name(rax)));
    }
    Ok(())
}

/// The calling thread, without its pending signals, which others may still add to.
pub(super) fn save(task: &Task, halt: Halt) -> schema::Thread {
    let (state, mut image) = (task.call(), task.thread_image());
    image.mask = state.outer_mask.get().unwrap_or(image.mask);
    let call = schema::Call {
        done: state.progress.get(),
        end: pal::time::clock::last_end(),
        took_snapshot: halt == Halt::InSnapshotRead,
    };
    schema::Thread {
        tid: task.tid(),
        image: image.save(),
        registers: cpu::registers(),
        processor: Processor::save().into(),
        robust_list: task.thread().robust_list(),
        schedule: schedule::save(task),
        call: (halt != Halt::BetweenCalls).then_some(call),
    }
}
