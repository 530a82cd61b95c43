//! Host processes. Each begins from a checkpoint: bytes that the LibOS wrote and can restore.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::any::Any;
use core::fmt::{self, Write};
use core::ptr;
use core::sync::atomic::AtomicI32;
use core::sync::atomic::Ordering::Relaxed;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::clock::Timeval;
use crate::cpu::Registers;
use crate::errno::{Errno, Result};
use crate::fd::{self, HostFd, Inherited};
use crate::guest::Source;
use crate::heap;
use crate::signal::{self, SigInfo};
use crate::thread::spawn::Stack;
use crate::thread::{self, Block, Guest, HostPid, spawn};

/// Builds a process's first thread from a checkpoint.
pub type Restore = fn(&[u8]) -> Box<dyn Guest>;

/// `argv[1]` of a Sedge that is to go on from the checkpoint in the fd that `argv[2]` names.
pub const RESUME_ARGUMENT: &str = "--resume-checkpoint";
/// The exit status for Sedge's own errors.
pub const FAILURE_STATUS: u8 = 125;

static ERROR_FD: AtomicI32 = AtomicI32::new(2);

/// What a process that starts anew takes with it.
struct Handover {
    checkpoint: Vec<u8>,
    restore: Restore,
    xmm: [u128; 16],
    /// The host fds to keep, if there may be others.
    fds: Option<Inherited>,
}

/// The process has one thread, on the home block's stack, with host signals blocked.
extern "C" fn start_anew(block: &'static Block, handover: *const ()) -> ! {
    // SAFETY: the handover lies in the old heap, which is released only after its last use, and is
    // never dropped. No frame of the old state is returned to, and no static points into the heap.
    unsafe {
        let handover = &*handover.cast::<Handover>();
        let old_heap = heap::reset();
        Block::forget_others();
        let block = block.emptied();
        spawn::RUNNING.store(1, Relaxed);
        block.prepare(&Registers::default(), handover.xmm);
        block.bind();
        if let Some(fds) = &handover.fds {
            fds.close_others();
        }
        block.set_guest((handover.restore)(&handover.checkpoint));
        old_heap.release();
        spawn::enter_guest(block)
    }
}

fn switch_to(handover: Handover) -> ! {
    let Ok(home) = Block::home() else { fail(b"out of memory") };
    // SAFETY: the handover is on the heap, and the callers have the process to themselves.
    unsafe { spawn::switch(home, start_anew, Box::into_raw(Box::new(handover)).cast()) }
}

/// Turns this process into a guest's. It must have one thread. All that it has allocated is thrown
/// away, and the host fds that are not in `fds`, if given, are closed.
pub fn become_guest(checkpoint: Vec<u8>, fds: Option<Inherited>, restore: Restore) -> ! {
    crate::system::leave_c_library();
    signal::block_all();
    signal::catch_all();
    switch_to(Handover { checkpoint, restore, xmm: [0; 16], fds })
}

/// Starts this guest process anew without the host's `execve`. The caller is the thread that it
/// began with and has stopped receiving signals; all others, and any vfork child, are ending.
pub fn restart(checkpoint: Vec<u8>, fds: Inherited, restore: Restore) -> ! {
    // Threads that the LibOS has seen end may have a few instructions left.
    while spawn::RUNNING.load(core::sync::atomic::Ordering::Acquire) > 1 || !Block::trim(0) {
        thread::yield_now();
    }
    switch_to(Handover { checkpoint, restore, xmm: [0; 16], fds: Some(fds) })
}

/// How a new process is tied to its creator.
#[derive(Clone, Copy)]
pub struct Kinship {
    /// What the parent is sent when the child ends.
    pub exit_signal: u8,
    /// The child's parent is the creator's parent.
    pub is_sibling: bool,
}

impl Kinship {
    pub(crate) fn flags(self) -> i32 {
        i32::from(self.exit_signal) | if self.is_sibling { libc::CLONE_PARENT } else { 0 }
    }
}

/// Starts a child that inherits guest memory copy-on-write and the caller's vector state, and
/// builds the rest from `checkpoint`. It closes the host fds that are not in `fds`, if given.
pub fn fork(
    kinship: Kinship,
    checkpoint: Vec<u8>,
    fds: Option<Inherited>,
    restore: Restore,
) -> Result<HostPid> {
    crate::memory::pass_on_own_pages();
    let xmm = thread::current().xmm.get();
    let handover = Box::new(Handover { checkpoint, restore, xmm, fds });
    let handover = ptr::from_ref(&*handover).cast();
    // SAFETY: the child has its own copy of the home block and the heap, and one thread.
    unsafe {
        spawn::clone(kinship.flags(), Block::home()?, Stack::Empty, None, start_anew, handover)
    }
}

/// Turns the copy of a guest that [`fork_alone`] has made into the child. It borrows nothing.
pub trait Renewal: 'static {
    type Guest: Guest;

    fn renew(&self, guest: &mut Self::Guest);

    /// Runs next, as [`Guest::started`] would.
    fn begin(&self, guest: &Self::Guest);
}

/// Whether the caller is the thread that the process began with, and nothing is left of any other.
pub fn is_alone() -> bool {
    spawn::RUNNING.load(core::sync::atomic::Ordering::Acquire) == 1
        && thread::current().is_home()
        // SAFETY: that is the one thread.
        && (unsafe { Block::is_none_retired() } || Block::trim(0))
}

/// Like [`fork`], but the child keeps the heap. The caller [`is_alone`] and holds no lock. What its
/// frames own is never dropped in the child.
pub fn fork_alone<R: Renewal>(kinship: Kinship, renewal: &R) -> Result<HostPid> {
    extern "C" fn run<R: Renewal>(block: &'static Block, renewal: *const ()) -> ! {
        let xmm = block.xmm.get();
        // SAFETY: the renewal lies in a frame above this one. Those frames are never returned to,
        // so their borrows of the guest and the block have ended, and there is no other thread.
        let (renewal, guest, block) =
            unsafe { (&*renewal.cast::<R>(), block.take_guest(), block.emptied()) };
        let guest = guest.and_then(|guest| (guest as Box<dyn Any>).downcast::<R::Guest>().ok());
        let Some(mut guest) = guest else { fail(b"a fork found no guest to renew") };
        block.prepare(&Registers::default(), xmm);
        renewal.renew(&mut guest);
        block.set_guest(guest);
        thread::with_guest(|guest| guest.map(|guest| renewal.begin(guest)));
        spawn::enter_guest(block)
    }
    assert!(is_alone());
    crate::memory::pass_on_own_pages();
    let (block, renewal) = (thread::current(), ptr::from_ref(renewal).cast());
    // SAFETY: the child has its own copy of the block and of this stack, and one thread.
    unsafe { spawn::clone(kinship.flags(), block, Stack::Callers, None, run::<R>, renewal) }
}

/// A child that shares this process's memory until it executes a program or ends.
pub struct SharingChild {
    pub pid: HostPid,
    block: &'static Block,
}

/// Starts a child in this address space, with a heap, a stack and host fds of its own. `restore`
/// builds its state there. Returns once it has, or the child has died.
///
pub fn fork_sharing_memory(
    kinship: Kinship,
    fds: Option<&Inherited>,
    restore: &(dyn Fn() -> Box<dyn Guest> + Sync),
) -> Result<SharingChild> {
    type Argument<'a> = (Option<&'a Inherited>, &'a dyn Fn() -> Box<dyn Guest>);
    const RESTORED: u32 = 2;
    extern "C" fn run(block: &'static Block, argument: *const ()) -> ! {
        block.bind();
        // SAFETY: the parent keeps the argument until `occupied` changes.
        let (fds, restore) = unsafe { *argument.cast::<Argument>() };
        if let Some(fds) = fds {
            fds.close_others();
        }
        block.set_guest(restore());
        block.occupied.store(RESTORED, core::sync::atomic::Ordering::Release);
        // SAFETY: the word lives as long as the block.
        let _ = unsafe { host!(SYS_futex, block.occupied.as_ptr(), libc::FUTEX_WAKE, 1) };
        spawn::enter_guest(block)
    }

    let block = Block::obtain()?;
    block.prepare(&Registers::default(), thread::current().xmm.get());
    block.is_vfork_child.set(true);
    heap::expect_private_heaps();
    let argument: Argument = (fds, restore);
    let flags = kinship.flags() | libc::CLONE_VM | libc::CLONE_CHILD_CLEARTID;
    // SAFETY: the block is unused, and the argument outlives the child's use of it.
    let pid = unsafe {
        spawn::clone(flags, block, Stack::Empty, None, run, (&raw const argument).cast())
    }
    .inspect_err(|_| block.abandon())?;
    let child = SharingChild { pid, block };
    child.wait_while(1);
    Ok(child)
}

impl SharingChild {
    fn wait_while(&self, value: u32) {
        let word = &self.block.occupied;
        while word.load(core::sync::atomic::Ordering::Acquire) == value {
            // SAFETY: the word lives as long as the block.
            let _ = unsafe { host!(SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, value, 0) };
        }
    }

    /// Sleeps until the child has executed a program or ended.
    pub fn wait(&self) -> Result<()> {
        let word = &self.block.occupied;
        loop {
            let value = word.load(core::sync::atomic::Ordering::Acquire);
            if value == 0 {
                return Ok(());
            }
            // SAFETY: the word lives as long as the block.
            match unsafe { host_blocking!(SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, value, 0) } {
                Err(error) if error.is_interruption() => return Err(error),
                _ => {}
            }
        }
    }
}

impl Drop for SharingChild {
    fn drop(&mut self) {
        self.block.retire();
    }
}

/// A file that survives the host's `execve`, for [`read_checkpoint`]. It is a pipe if the guest's
/// `RLIMIT_FSIZE` forbids a memfd.
fn hold(checkpoint: &[u8]) -> Result<HostFd> {
    if checkpoint.len() as u64 <= limit(0, libc::RLIMIT_FSIZE, None)?.soft {
        let file = fd::memory_file(b"checkpoint", 0)?;
        return file.write_all(checkpoint).map(|()| file);
    }
    let (reader, writer) = fd::own_pipe()?;
    // SAFETY: neither call takes a pointer.
    unsafe {
        host!(SYS_fcntl, &writer, libc::F_SETPIPE_SZ, checkpoint.len())?;
        host!(SYS_fcntl, &reader, libc::F_SETFD, 0)?;
    }
    writer.write_all(checkpoint).map(|()| reader)
}

/// Reads the checkpoint that [`execute_again`] has left in `file`.
pub fn read_checkpoint(file: &HostFd) -> Result<Vec<u8>> {
    match file.read_all() {
        Err(crate::errno::ESPIPE) => {}
        whole => return whole,
    }
    // SAFETY: takes no pointer.
    let mut bytes =
        alloc::vec![0u8; unsafe { host!(SYS_fcntl, file, libc::F_GETPIPE_SZ) }? as usize];
    // SAFETY: writes at most the buffer's length.
    let len = unsafe { host!(SYS_read, file, bytes.as_mut_ptr(), bytes.len()) }?;
    bytes.truncate(len as usize);
    Ok(bytes)
}

/// Executes Sedge again from `binary`, to go on from `checkpoint` with the host fds in `fds`. The
/// caller has stopped receiving signals. Returns only on failure.
pub fn execute_again(binary: &HostFd, checkpoint: &[u8], fds: &Inherited) -> Errno {
    let attempt = || -> Result<u64> {
        fds.keep_across_exec()?;
        let file = hold(checkpoint)?;
        let arguments = alloc::format!("sedge\0{RESUME_ARGUMENT}\0{}\0", file.0);
        let mut argv: Vec<_> = arguments.split_terminator('\0').map(str::as_ptr).collect();
        argv.push(ptr::null());
        let (no_environment, path) = (argv.last(), c"".as_ptr());
        // SAFETY: the lists end in null, and their strings in NUL.
        unsafe {
            host!(SYS_execveat, binary, path, argv.as_ptr(), no_environment, libc::AT_EMPTY_PATH)
        }
    };
    attempt().err().unwrap_or(crate::errno::ENOEXEC)
}

pub fn exit(status: u8) -> ! {
    loop {
        // SAFETY: the process ends.
        let _ = unsafe { host!(SYS_exit_group, status) };
    }
}

/// Chooses where [`fail`] writes. The fd must stay open.
pub fn report_failures_to(fd: &HostFd) {
    ERROR_FD.store(fd.0, Relaxed);
}

/// Ends the process with a message and the status for Sedge's own errors.
pub fn fail(message: &[u8]) -> ! {
    fail_with(format_args!("{}", message.escape_ascii()))
}

/// Like [`fail`].
pub fn fail_with(message: fmt::Arguments<'_>) -> ! {
    report(message);
    exit(FAILURE_STATUS)
}

/// Writes a line for the user, whatever the log level. It does not allocate, so it always works.
pub fn report(message: fmt::Arguments<'_>) {
    struct Line([u8; 512], usize);
    impl Write for Line {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            let len = text.len().min(self.0.len() - 1 - self.1);
            self.0[self.1..][..len].copy_from_slice(&text.as_bytes()[..len]);
            self.1 += len;
            Ok(())
        }
    }
    let mut line = Line([b'\n'; 512], 0);
    let _ = write!(line, "sedge: error: {message}");
    let Source { start, len, .. } = Source::own(&line.0[..=line.1]);
    // SAFETY: reads the line.
    let _ = unsafe { host!(SYS_write, ERROR_FD.load(Relaxed), start, len) };
}

pub fn host_pid() -> HostPid {
    // SAFETY: takes no argument and cannot fail.
    unsafe { host!(SYS_getpid) }.unwrap_or(0) as HostPid
}

pub fn host_parent() -> HostPid {
    // SAFETY: takes no argument and cannot fail.
    unsafe { host!(SYS_getppid) }.unwrap_or(0) as HostPid
}

pub fn open_pidfd(process: HostPid, flags: u32) -> Result<HostFd> {
    // SAFETY: takes no pointer.
    HostFd::opened(unsafe { host!(SYS_pidfd_open, process, flags) })
}

pub fn group_of(process: HostPid) -> Result<HostPid> {
    // SAFETY: takes no pointer.
    unsafe { host!(SYS_getpgid, process) }.map(|id| id as HostPid)
}

pub fn session_of(process: HostPid) -> Result<HostPid> {
    // SAFETY: takes no pointer.
    unsafe { host!(SYS_getsid, process) }.map(|id| id as HostPid)
}

pub fn set_group(process: HostPid, group: HostPid) -> Result<()> {
    // SAFETY: takes no pointer.
    unsafe { host!(SYS_setpgid, process, group) }.map(drop)
}

pub fn new_session() -> Result<()> {
    // SAFETY: takes no argument.
    unsafe { host!(SYS_setsid) }.map(drop)
}

/// Linux's `struct rusage`.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Usage {
    pub user_time: Timeval,
    pub system_time: Timeval,
    pub counters: [i64; 14],
}

/// Which children to wait for.
#[derive(Clone, Copy)]
pub enum Children<'a> {
    Any,
    Process(HostPid),
    Group(HostPid),
    Pidfd(&'a HostFd),
}

/// `waitid`. `None` means that `WNOHANG` found nothing. May sleep, without that option.
pub fn wait(children: Children<'_>, options: u32) -> Result<Option<(SigInfo, Usage)>> {
    let (kind, id) = match children {
        Children::Any => (libc::P_ALL, 0),
        Children::Process(pid) => (libc::P_PID, pid),
        Children::Group(group) => (libc::P_PGID, group),
        Children::Pidfd(fd) => (libc::P_PIDFD, fd.0),
    };
    let (mut info, mut usage) = ([SigInfo::default(); 3], Usage::new_zeroed());
    let (info_at, usage_at) = (info.as_mut_ptr(), &raw mut usage);
    // SAFETY: `info` is larger than a siginfo_t, and `usage` is a struct rusage.
    unsafe {
        if options & libc::WNOHANG as u32 != 0 {
            host!(SYS_waitid, kind, id, info_at, options, usage_at)
        } else {
            host_blocking!(SYS_waitid, kind, id, info_at, options, usage_at)
        }
    }?;
    Ok((info[0].signal != 0).then_some((info[0], usage)))
}

/// Linux's `struct rlimit`.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    serde::Serialize,
    serde::Deserialize,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
#[repr(C)]
pub struct Limit {
    pub soft: u64,
    pub hard: u64,
}

/// Reads and perhaps sets a resource limit of a host process; 0 is this one.
pub fn limit(process: HostPid, resource: u32, new: Option<&Limit>) -> Result<Limit> {
    let mut old = Limit::default();
    // SAFETY: both point at a struct rlimit, or are null.
    unsafe { host!(SYS_prlimit64, process, resource, new, &raw mut old) }?;
    Ok(old)
}

/// Sets the host's file mode mask and returns the old one.
pub fn set_umask(mask: u32) -> u32 {
    // SAFETY: takes no pointer and cannot fail.
    unsafe { host!(SYS_umask, mask) }.unwrap_or(0) as u32
}
