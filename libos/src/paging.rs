//! Loads [deferred pages](crate::memory::deferred) before they are used.
//!
//! The guest's own use is a fault. The host's and the LibOS's would only fail, perhaps when half of
//! a call is done. So all that a call may reach is loaded before it begins.

use sedge_pal::signal::Fault;
use syscalls::Sysno;

use crate::base::abi::Buffers;
use crate::base::prelude::*;
use crate::dispatch;
use crate::memory::flags::Advice;
use crate::memory::{PAGE, Protection};
use crate::process::Task;
use crate::process::signal::deliver;

/// No call reaches further from a pointer, unless it has a length for that.
const REACH: u64 = 256 << 10;

/// A page that cannot be loaded gives the call its `EFAULT`.
fn load(task: &Task, start: u64, len: u64) {
    let _ = task.load_pages(&(start..start.saturating_add(len)));
}

/// The first words of a structure, or zeros.
fn words<const N: usize>(task: &Task, address: u64) -> [u64; N] {
    load(task, address, 8 * N as u64);
    In::new(GuestAddr(address)).read().unwrap_or([0; N])
}

fn load_vector(task: &Task, address: u64, count: u64) {
    load(task, address, 16 * count.min(libc::UIO_MAXIOV as u64));
    for part in Buffers::Many(GuestAddr(address), count as usize).parts().unwrap_or_default() {
        load(task, part.iov_base.0, part.iov_len as u64);
    }
}

fn load_messages(task: &Task, address: u64, count: u32) {
    for index in 0..u64::from(count).min(libc::UIO_MAXIOV as u64) {
        let address = address.wrapping_add(index * size_of::<libc::mmsghdr>() as u64);
        let [name, _, vector, count, control, control_len] = words(task, address);
        load(task, address, size_of::<libc::mmsghdr>() as u64);
        load(task, name, size_of::<libc::sockaddr_storage>() as u64);
        load(task, control, control_len);
        load_vector(task, vector, count);
    }
}

/// Whether it means the same for a guarded page as for the page behind the guard.
fn passes_guards(advice: Advice) -> bool {
    use Advice as A;
    matches!(
        advice,
        A::MADV_NORMAL
            | A::MADV_RANDOM
            | A::MADV_SEQUENTIAL
            | A::MADV_WILLNEED
            | A::MADV_DONTNEED
            | A::MADV_DONTFORK
            | A::MADV_DOFORK
            | A::MADV_HUGEPAGE
            | A::MADV_NOHUGEPAGE
            | A::MADV_DONTDUMP
            | A::MADV_DODUMP
    )
}

#[rustfmt::skip]
fn prepare(task: &Task, call: Sysno, arguments: &[u64]) {
    use Sysno as S;
    let [a, b, c] = core::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    let times = |count: u64, size: u64| u64::from(count as u32) * size;
    match call {
        S::mmap | S::munmap | S::msync | S::munlock | S::brk => return,
        S::mprotect | S::pkey_mprotect if c as u32 & Protection::PROT_EXEC.0 == 0 => return,
        S::madvise if passes_guards(Advice(c as i32)) => return,
        S::mprotect | S::pkey_mprotect | S::madvise | S::mlock | S::mlock2 | S::mseal | S::mremap
        | S::remap_file_pages | S::getrandom => load(task, a, b),
        S::mincore => return load(task, c, b.div_ceil(PAGE)),
        S::read | S::write | S::pread64 | S::pwrite64 => return load(task, b, c),
        S::recvfrom | S::sendto | S::getdents | S::getdents64 | S::mq_timedsend
        | S::mq_timedreceive => load(task, b, c),
        S::msgsnd | S::msgrcv => load(task, b, c.saturating_add(8)),
        S::poll | S::ppoll => load(task, a, times(b, 8)),
        S::epoll_wait | S::epoll_pwait | S::epoll_pwait2 => load(task, b, times(c, 12)),
        S::readv | S::writev | S::preadv | S::pwritev | S::preadv2 | S::pwritev2 | S::vmsplice => {
            return load_vector(task, b, c as u32 as u64);
        }
        S::sendmsg | S::recvmsg => return load_messages(task, b, 1),
        S::sendmmsg | S::recvmmsg => load_messages(task, b, c as u32),
        S::sigaltstack => {
            let [start, _, len] = words(task, a);
            load(task, start, len);
        }
        S::mlockall | S::process_vm_readv | S::process_vm_writev | S::io_submit | S::io_getevents
        | S::io_pgetevents | S::move_pages | S::ptrace | S::add_key | S::keyctl => {
            return load(task, 0, u64::MAX);
        }
        _ => {}
    }
    arguments.iter().for_each(|&argument| load(task, argument, REACH));
}

/// Whether it may follow a pointer that is no argument, and has done nothing if that fails.
#[rustfmt::skip]
fn can_start_over(call: Sysno) -> bool {
    use Sysno as S;
    matches!(
        call,
        S::execve | S::execveat | S::clone3 | S::pselect6 | S::ioctl | S::setsockopt | S::prctl
        | S::seccomp | S::futex_waitv | S::futex_requeue | S::setxattrat | S::getxattrat
        | S::mq_notify
    )
}

/// Has `make` make a call of a process that may have deferred pages.
pub(crate) fn around(
    task: &Task,
    number: u64,
    arguments: &[u64; 6],
    make: impl Fn() -> Result<u64>,
) -> Result<u64> {
    let has_deferred = || task.memory().lock().info.has_deferred != 0;
    let Some(call) = dispatch::find(number).filter(|_| has_deferred()) else { return make() };
    prepare(task, call.number, &arguments[..call.parameters().0.len()]);
    match make() {
        Err(EFAULT) if can_start_over(call.number) => {
            load(task, 0, u64::MAX);
            make()
        }
        result => result,
    }
}

/// The frame of a signal is about to be written.
pub(crate) fn load_stack(task: &Task) {
    const FRAME: u64 = 16 << 10;
    load(task, pal::cpu::registers().rsp.saturating_sub(FRAME), FRAME);
}

/// Whether a guard, and not the guest, caused this fault. The thread is then set to go on.
pub(crate) fn explains(task: &Task, fault: &Fault) -> bool {
    const SEGV_MAPERR: i32 = 1;
    if (fault.info.signal, fault.info.code) != (libc::SIGSEGV, SEGV_MAPERR) {
        return false;
    }
    let address = fault.info.fields[0];
    match task.load_pages(&(address..address.saturating_add(1))) {
        Ok(true) => true,
        // Another thread may have been faster.
        Ok(false) => pal::guest::read(GuestAddr(address), &mut [0]).is_ok(),
        Err(_) => {
            let mut info = fault.info;
            (info.signal, info.code) = (libc::SIGBUS, libc::BUS_ADRERR);
            deliver::fault(task, &Fault { info, ..*fault });
            true
        }
    }
}
