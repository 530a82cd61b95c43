//! A thread as the rest of its process sees it, and what `clone`, `execve` and snapshots do to one.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use sedge_pal::AtomicHostPid;
use sedge_pal::signal::SigInfo;

use super::clone_args::{CloneArgs, CloneFlags};
use super::proc_info::ThreadInfo;
use super::usage::EarlierUsage;
use crate::base::abi::signal::{AltStack, SigSet, is_from_timer};
use crate::base::credentials::Credentials;
use crate::base::credentials::shown::SharedCredentials;
use crate::base::prelude::*;
use crate::base::schema;
use crate::base::seccomp::Seccomp;
use crate::signal::ThreadSignals;

pub(crate) struct Thread {
    pub(super) tid: Pid,
    /// None until the thread has started. It then looks at its signals on its own.
    pub(super) host_tid: AtomicHostPid,
    pub(super) signals: ThreadSignals,
    pub(super) robust_list: AtomicU64,
    /// The word to clear and wake when the thread ends.
    pub(super) clear_on_exit: AtomicU64,
    pub(super) name: Mutex<Name>,
    pub(super) used: EarlierUsage,
    /// Copies of its task's, for its own process and for others.
    pub(super) credentials: Mutex<Credentials>,
    pub(super) shown: SharedCredentials,
    pub(super) info: Mutex<ThreadInfo>,
    observers: AtomicU32,
    seccomp: Mutex<Seccomp>,
    /// Whether it is in `wait`, which some news from other processes must end.
    pub is_waiting: AtomicBool,
}

bitflags::bitflags! {
    /// Why a thread's calls take the slow way.
    #[derive(Clone, Copy)]
    pub(crate) struct Observers: u32 {
        /// They are logged, counted or mocked.
        const LOG = 1;
        const TRACER = 1 << 1;
        const SECCOMP = 1 << 2;
        /// Its process shares a table with another.
        const PEERS = 1 << 3;
        /// Its process may have deferred pages.
        const PAGER = 1 << 4;
    }
}

/// As in `/proc/self/comm`. It ends in NUL.
pub(crate) type Name = [u8; 16];

/// Keeps the first 15 bytes.
pub(crate) fn thread_name(text: &[u8]) -> Name {
    let (mut name, len) = ([0; _], text.len().min(15));
    name[..len].copy_from_slice(&text[..len]);
    name
}

impl Thread {
    pub(super) fn new(tid: Pid, image: ThreadImage) -> Self {
        let shown = SharedCredentials::default();
        shown.set(image.credentials.shown());
        let this = Self {
            tid,
            host_tid: AtomicHostPid::default(),
            signals: ThreadSignals::new(image.mask, image.pending),
            robust_list: AtomicU64::new(0),
            clear_on_exit: AtomicU64::new(image.clear_on_exit.0),
            name: Mutex::new(image.name),
            used: image.used,
            credentials: Mutex::new(image.credentials),
            shown,
            info: Mutex::default(),
            observers: AtomicU32::new(0),
            seccomp: Mutex::default(),
            is_waiting: AtomicBool::new(false),
        };
        if image.seccomp.mode() != 0 {
            this.set_seccomp(image.seccomp);
        }
        this
    }

    #[inline]
    pub fn observers(&self) -> Observers {
        Observers::from_bits_retain(self.observers.load(Relaxed))
    }

    pub fn set_observer(&self, observer: Observers, is_on: bool) {
        match is_on {
            true => self.observers.fetch_or(observer.bits(), SeqCst),
            false => self.observers.fetch_and(!observer.bits(), SeqCst),
        };
    }

    pub fn seccomp(&self) -> Seccomp {
        self.seccomp.lock().clone()
    }

    pub fn set_seccomp(&self, seccomp: Seccomp) {
        let mut info = self.info.lock();
        (info.seccomp_mode, info.seccomp_filters) =
            (seccomp.mode(), seccomp.filters().len() as u32);
        *self.seccomp.lock() = seccomp;
        self.set_observer(Observers::SECCOMP, info.seccomp_mode != 0);
    }

    #[inline]
    pub fn tid(&self) -> Pid {
        self.tid
    }

    #[inline]
    pub fn signals(&self) -> &ThreadSignals {
        &self.signals
    }

    pub fn name(&self) -> Name {
        *self.name.lock()
    }

    pub fn rename(&self, text: &[u8]) {
        *self.name.lock() = thread_name(text);
    }

    pub fn earlier_usage(&self) -> &EarlierUsage {
        &self.used
    }

    pub fn robust_list(&self) -> u64 {
        self.robust_list.load(Relaxed)
    }

    pub fn set_robust_list(&self, head: u64) {
        self.robust_list.store(head, Relaxed);
    }

    pub fn clear_on_exit(&self) -> GuestAddr {
        GuestAddr(self.clear_on_exit.load(Relaxed))
    }

    pub fn set_clear_on_exit(&self, word: GuestAddr) {
        self.clear_on_exit.store(word.0, Relaxed);
    }
}

/// What a thread is built from, apart from its registers.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ThreadImage {
    pub mask: SigSet,
    pub pending: Vec<SigInfo>,
    pub alt_stack: AltStack,
    pub clear_on_exit: GuestAddr,
    pub name: Name,
    pub used: EarlierUsage,
    pub credentials: Credentials,
    pub seccomp: Seccomp,
}

impl ThreadImage {
    /// What a new thread, or a new process's first, inherits of it.
    pub(super) fn cloned(mut self, args: &CloneArgs) -> Self {
        self.credentials.keyrings.thread = 0;
        if !args.flags.contains(CloneFlags::CLONE_THREAD) {
            self.credentials.keyrings.process = 0;
        }
        let shares_stack =
            args.flags & (CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK) == CloneFlags::CLONE_VM;
        let alt_stack = if shares_stack { AltStack::default() } else { self.alt_stack };
        Self {
            mask: self.mask,
            alt_stack,
            clear_on_exit: args.clear_on_exit(),
            name: self.name,
            credentials: self.credentials,
            seccomp: self.seccomp,
            ..Self::default()
        }
    }

    /// What is left of it in the program `name`.
    pub(super) fn executed(mut self, name: &[u8]) -> Self {
        self.pending.retain(|info| !is_from_timer(info));
        (self.credentials.keyrings.thread, self.credentials.keyrings.process) = (0, 0);
        Self {
            mask: self.mask,
            pending: self.pending,
            name: thread_name(name),
            used: self.used,
            credentials: self.credentials,
            seccomp: self.seccomp,
            ..Self::default()
        }
    }

    /// It runs on the thread itself, whose usage it adds. The process saves the credentials and
    /// the filters.
    pub fn save(self) -> schema::ThreadImage {
        let Self { mask, pending, alt_stack, clear_on_exit, name, used, .. } = self;
        let attributes = schema::ThreadAttributes {
            name,
            used: used.save(libc::RUSAGE_THREAD).unwrap_or_default(),
        };
        schema::ThreadImage { mask, pending, alt_stack, clear_on_exit, attributes }
    }

    pub fn load(
        saved: schema::ThreadImage,
        (credentials, seccomp): (Credentials, Seccomp),
    ) -> Self {
        let schema::ThreadImage { mask, pending, alt_stack, clear_on_exit, attributes } = saved;
        let (name, used) = (attributes.name, EarlierUsage::load(attributes.used));
        Self { mask, pending, alt_stack, clear_on_exit, name, used, credentials, seccomp }
    }
}
