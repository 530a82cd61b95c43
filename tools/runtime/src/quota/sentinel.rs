//! A second thread that watches private memory, and does so little that a crowd of busy threads cannot starve it.
//!
//! The monitor gets no more time than each of the guest's threads, and an exact measure takes milliseconds.
//! This keeps a floor: a page that appears in a process is a new one, and one that leaves may have been freed.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use rustix::process::Pid;

use crate::host;

/// Each takes an fd.
const MOST_PROCESSES: usize = 256;
const PAUSE: Duration = Duration::from_millis(4);
const PAUSE_FOR_PROCESS: Duration = Duration::from_micros(100);

pub struct Sentinel {
    orders: mpsc::Sender<Vec<Pid>>,
    watched: Vec<Pid>,
    /// Zero until it has killed.
    seen: Arc<AtomicU64>,
}

#[derive(Default)]
struct Floor {
    bytes: u64,
    /// The `statm` of each process, and its private memory at the last reading.
    processes: HashMap<Pid, (File, u64)>,
}

fn private_bytes(statm: &File) -> Option<u64> {
    let mut text = [0; 128];
    let len = statm.read_at(&mut text, 0).ok()?;
    let mut pages = str::from_utf8(&text[..len]).ok()?.split(' ').skip(1).map(str::parse::<u64>);
    Some(pages.next()?.ok()?.saturating_sub(pages.next()?.ok()?) << 12)
}

/// From Linux 6.12 on, a thread that asks for short turns gets them sooner.
pub fn ask_for_short_turns() {
    const NANOSECONDS: u64 = 100_000;
    let Ok(sched_nice) = rustix::process::getpriority_process(None) else { return };
    // SAFETY: the struct is plain integers, and the call reads it.
    unsafe {
        let attributes =
            libc::sched_attr { sched_nice, sched_runtime: NANOSECONDS, ..std::mem::zeroed() };
        libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
    }
}

impl Floor {
    fn watch(&mut self, all: &[Pid]) {
        let gone = self.processes.extract_if(|pid, _| !all.contains(pid));
        self.bytes = self.bytes.saturating_sub(gone.map(|(_, (_, bytes))| bytes).sum());
        for &pid in all {
            if !self.processes.contains_key(&pid)
                && let Ok(statm) = File::open(format!("/proc/{}/statm", pid.as_raw_pid()))
                && let Some(bytes) = private_bytes(&statm)
            {
                self.processes.insert(pid, (statm, bytes));
            }
        }
    }

    fn read(&mut self) -> u64 {
        let (mut before, mut largest) = (0, 0);
        self.processes.retain(|_, (statm, bytes)| {
            let now = private_bytes(statm);
            before += std::mem::replace(bytes, now.unwrap_or(0));
            (self.bytes, largest) = (self.bytes + *bytes, largest.max(*bytes));
            now.is_some()
        });
        self.bytes = self.bytes.saturating_sub(before).max(largest);
        self.bytes
    }
}

impl Sentinel {
    /// It ends when this is dropped.
    pub fn start(limit: u64) -> io::Result<Self> {
        let ((orders, received), seen) = (mpsc::channel::<Vec<Pid>>(), Arc::<AtomicU64>::default());
        let verdict = seen.clone();
        std::thread::Builder::new().spawn(move || {
            ask_for_short_turns();
            let mut floor = Floor::default();
            // A reading is of no one moment, so it has to last.
            while floor.read() <= limit || floor.read() <= limit {
                let order = match floor.processes.len() as u32 {
                    0 => received.recv().map_err(Into::into),
                    count => received.recv_timeout(PAUSE.max(PAUSE_FOR_PROCESS * count)),
                };
                match order {
                    Ok(first) => floor.watch(&received.try_iter().last().unwrap_or(first)),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
            verdict.store(floor.bytes, SeqCst);
            floor.processes.keys().for_each(|&process| host::kill(process, libc::SIGKILL));
        })?;
        Ok(Self { orders, watched: Vec::new(), seen })
    }

    /// No two of these share their memory. With none, it sleeps.
    pub fn watch(&mut self, processes: impl Iterator<Item = Pid>) {
        let all = Vec::from_iter(processes.take(MOST_PROCESSES));
        if all != self.watched {
            self.watched.clone_from(&all);
            let _ = self.orders.send(all);
        }
    }

    /// The memory for which it has killed the processes.
    pub fn verdict(&self) -> Option<u64> {
        Some(self.seen.load(SeqCst)).filter(|&bytes| bytes > 0)
    }
}
