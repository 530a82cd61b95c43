//! How a restored process and its threads go on, once its LibOS state has been built.

use core::sync::atomic::Ordering::Relaxed;

use sedge_pal::cpu::{self, Registers};
use sedge_pal::process::Limit;
use sedge_pal::process::prctl::Request;
use sedge_pal::thread::Guest;
use sedge_pal::time::clock::Timeval;
use sedge_pal::time::timer::{self, Itimerval};
use syscalls::Sysno;

use super::barrier::Barrier;
use super::freezer::Freeze;
use super::requests::Requests;
use super::{inodes, locks, schedule};
use crate::base::abi::Buffers;
use crate::base::abi::signal::SigSet;
use crate::base::prelude::*;
use crate::base::schema::{AioContext, Call, Running, Settings, Thread};
use crate::base::state::{About, Outcome};
use crate::memory::image::Region;
use crate::process::checkpoint::Start;
use crate::process::clone_args::CloneFlags;
use crate::process::cpu::Processor;
use crate::process::credentials::RestoredCredentials;
use crate::process::fork::spawn_thread;
use crate::process::{Halt, Task, ThreadImage, limits};

#[derive(Serialize, Deserialize)]
pub(super) struct RestoredProcess {
    pub running: Running,
    pub credentials: RestoredCredentials,
    pub contexts: Vec<Option<AioContext>>,
    pub pages: HostFd,
    pub inodes: Vec<HostFd>,
    pub open_files: u64,
    /// No process runs before all can.
    pub barrier: Barrier,
}

impl Start for RestoredProcess {
    const NAME: &str = "restored";

    fn run(self, task: &Task) {
        let Self { running, credentials, contexts, pages, inodes, open_files, barrier } = self;
        credentials.publish(task);
        let freeze = task.subsystem::<Requests>().freezer.freeze(task, Halt::BetweenCalls);
        let (round, interval_timers) =
            (freeze.as_ref().map_or(0, Freeze::round), running.interval_timers);
        let restored =
            restore_process(task, (running, credentials), (pages, inodes), open_files, round)
                .and_then(|()| {
                    task.memory().lock().load_contexts(contexts).about("an AIO context")
                });
        barrier.pass(restored.about(format_args!("process {}", task.pid())));
        for (which, (value, interval)) in
            (0..).zip(interval_timers).filter(|(_, timer)| *timer != Default::default())
        {
            // A periodic timer shows no time left until its signal has been taken.
            let value = if value == Timeval::default() { interval } else { value };
            let _ = timer::set_interval_timer(which, &Itimerval { interval, value });
        }
    }
}

/// Its further threads wait for `round` to end.
fn restore_process(
    task: &Task,
    (saved, credentials): (Running, RestoredCredentials),
    (pages, inodes): (HostFd, Vec<HostFd>),
    open_files: u64,
    round: u32,
) -> Outcome<()> {
    let open = |index: u32, mode| inodes::open(inodes.get(index as usize).ok_or(EIO)?, mode);
    let regions: Vec<_> = saved.regions.iter().map(Region::from).collect();
    task.memory().lock().load_image(&regions, &pages, true, open).about("its memory")?;
    // Closing a file drops the POSIX locks on it.
    drop((pages, inodes));
    let limit = Limit { soft: open_files, hard: open_files };
    pal::process::prlimit(HostPid::CURRENT, libc::RLIMIT_NOFILE, Some(&limit))?;
    task.memory().lock().locks.0 = saved.memory_locks;
    let mut threads = saved.threads.into_iter();
    let first = threads.next().ok_or(EIO)?;
    threads.try_for_each(|thread| spawn(task, thread, &credentials, round)).about("a thread")?;
    restore_thread(task, first)?;
    saved.locks_and_owners.iter().try_for_each(|it| locks::restore(task, it))?;
    task.timers().load(saved.timers, task.registry()).about("a timer")?;
    task.signals_changed(SigSet(!0));
    crate::loader::claim_restored(task);
    Ok(restore_settings(task, &saved.settings)?)
}

/// No limit rises above the restorer's hard one. That on fds is the LibOS's own.
fn restore_settings(task: &Task, settings: &Settings) -> Result<()> {
    for (resource, saved) in
        (0..).zip(&settings.limits).filter(|(resource, _)| *resource != libc::RLIMIT_NOFILE)
    {
        let hard = saved.hard.min(pal::process::limit(resource)?.hard);
        limits::set(task, &task.member(), resource, Limit { soft: saved.soft.min(hard), hard })?;
    }
    pal::process::set_umask(settings.umask);
    if settings.huge_pages_off != 0 {
        Request::SetHugePagesDisabled.make([1, settings.huge_pages_off & !1, 0, 0])?;
    }
    Request::SetSubreaper.make([settings.is_subreaper.into(), 0, 0, 0]).map(drop)
}

fn spawn(
    task: &Task,
    mut saved: Thread,
    credentials: &RestoredCredentials,
    round: u32,
) -> Result<()> {
    let tid = saved.tid;
    let image = ThreadImage::load(core::mem::take(&mut saved.image), credentials.of(tid));
    let begin = move |task: &Task| {
        if let Err(error) = restore_thread(task, saved) {
            pal::process::fail_with(format_args!("cannot restore thread {tid}: {error}"));
        }
        task.subsystem::<Requests>().freezer.wait_out(round);
    };
    let start = (&Registers::default(), None);
    spawn_thread(task, (tid, CloneFlags::THREAD), image, start, |_| (), begin).map(drop)
}

/// Gives the calling thread this state, apart from the image that it was built from.
fn restore_thread(task: &Task, saved: Thread) -> Result<()> {
    cpu::set_registers(&saved.registers);
    task.thread().set_robust_list(saved.robust_list);
    saved.call.inspect(|&call| task.add_work(move |task| resume_call(task, call)));
    pal::thread::set_name(&task.thread().name());
    schedule::restore(&saved.schedule);
    Processor::from(saved.processor).load()
}

#[cold]
#[inline(never)]
fn resume_call(task: &Task, saved: Call) {
    let registers @ Registers { rax, .. } = cpu::registers();
    if saved.took_snapshot {
        task.subsystem::<Requests>().untold_reader.store(task.tid(), Relaxed);
    }
    // Signals may be pending, and the call must not sleep past them.
    pal::thread::want_attention();
    let result = match saved.done {
        0 => {
            let call = || task.syscall(rax, &registers.arguments());
            pal::time::clock::with_end(saved.end, call).finish(task, rax)
        }
        done => finish_transfer(task, done) as u64,
    };
    cpu::set_registers(&Registers { rax: result, ..cpu::registers() });
}

/// Moves the bytes that are left, and counts all that have been moved.
fn finish_transfer(task: &Task, mut done: usize) -> usize {
    let Registers { rax, rdi: fd, rsi, rdx, r10, .. } = cpu::registers();
    let (one, call) = (Buffers::One(GuestAddr(rsi), rdx as usize), Sysno::new(rax as u32 as usize));
    let (buffers, call, flags) = match call {
        Some(Sysno::writev) => (Buffers::Many(GuestAddr(rsi), rdx as usize), Sysno::write, 0),
        Some(Sysno::sendmsg) => {
            let [_, _, list, count] =
                In::<[u64; 4]>::new(GuestAddr(rsi)).read().unwrap_or_default();
            (Buffers::Many(GuestAddr(list), count as usize), Sysno::sendto, rdx)
        }
        call => (one, call.unwrap_or(Sysno::write), r10),
    };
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
