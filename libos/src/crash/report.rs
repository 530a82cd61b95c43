//! What a process that crashes leaves for the supervisor, which turns it into a report.
//!
//! The process writes a [`Crash`] to a file in the instance's directory, and then its pid to a FIFO
//! there. It waits for nothing, and a failure here changes nothing about how it dies.

use sedge_pal::cpu;
use sedge_pal::memory::PAGE;
use sedge_pal::signal::SigInfo;

use crate::base::abi::signal::{SigSet, Signal, show_code};
use crate::base::config::LogLevel;
use crate::base::prelude::*;
use crate::process::Task;

const STACK_KEPT: u64 = 256 << 10;

#[derive(Serialize, Deserialize)]
pub struct Crash {
    pub pid: i32,
    pub tid: i32,
    pub program: String,
    pub signal: String,
    pub code: String,
    /// `None` where the processor names no address.
    pub address: Option<u64>,
    pub rip: u64,
    pub rsp: u64,
    pub rbp: u64,
    /// The guest's `/proc/self/maps`.
    pub maps: Vec<u8>,
    /// Memory from `rsp` upwards. Pages that cannot be read are zeros.
    pub stack: Vec<u8>,
}

impl Crash {
    /// The FIFO, which takes each pid as four bytes.
    pub const FIFO: &str = "crashes";

    pub fn file_name(pid: i32) -> String {
        format!("crash-{pid}")
    }

    pub fn encode(&self) -> Option<Vec<u8>> {
        postcard::to_allocvec(self).ok()
    }

    /// A guest can write anything in the file, so no field can be trusted.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}

/// Does nothing unless the process has brought the signal on itself: by a fault, or by `abort`.
pub(super) fn report(task: &Task, info: &SigInfo) {
    let is_own = info.code <= 0 && info.fields[0] as Pid == task.pid();
    let is_crash = info.code > 0 && SigSet::SYNCHRONOUS.has(info.signal)
        || is_own && info.signal == libc::SIGABRT;
    if is_crash && task.config().log_level != LogLevel::None {
        let _ = write(task, info);
    }
}

fn write(task: &Task, info: &SigInfo) -> Result<()> {
    // Opening it for reading too means that writing can raise no SIGPIPE.
    let fifo = task.rundir().open(Crash::FIFO.as_bytes(), libc::O_RDWR | libc::O_NONBLOCK)?;
    let mut registers = cpu::registers();
    task.leave_trampoline(&mut registers);
    let crash = Crash {
        pid: task.pid(),
        tid: task.tid(),
        program: String::from(task.program_name()),
        signal: format!("{}", Signal(info.signal)),
        code: format!("{}", show_code(info)),
        address: (info.code > 0 && info.code != libc::SI_KERNEL).then_some(info.fields[0]),
        rip: registers.rip,
        rsp: registers.rsp,
        rbp: registers.rbp,
        maps: crate::fs::proc::own_maps(task).unwrap_or_default(),
        stack: read_stack(registers.rsp),
    };
    let bytes = crash.encode().ok_or(ENOMEM)?;
    task.rundir().write(Crash::file_name(crash.pid).as_bytes(), &bytes)?;
    fifo.write_all(&crash.pid.to_ne_bytes())
}

/// After an overflow the first pages are the ones that are missing.
fn read_stack(start: u64) -> Vec<u8> {
    let (mut stack, mut readable) = (Vec::new(), 0);
    while (stack.len() as u64) < STACK_KEPT {
        let (done, address) = (stack.len(), start.wrapping_add(stack.len() as u64));
        stack.resize(done + (PAGE - address % PAGE) as usize, 0);
        match pal::guest::read(GuestAddr(address), &mut stack[done..]) {
            Ok(()) => readable = stack.len(),
            Err(_) if readable > 0 => break,
            Err(_) => {}
        }
    }
    stack.truncate(readable);
    stack
}
