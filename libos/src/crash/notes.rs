//! The notes of a core file: the process, its threads and its mapped files. See core(5) and elf(5).

use sedge_pal::memory::PAGE;
use sedge_pal::signal::SigInfo;
use zerocopy::{FromZeros, Immutable, IntoBytes};

use super::halt::ThreadState;
use crate::base::abi::signal::FullSigInfo;
use crate::base::prelude::*;
use crate::base::text;
use crate::process::Task;
use crate::ptrace::UserRegisters;

const NT_X86_XSTATE: i32 = 0x202;
const NT_SIGINFO: i32 = 0x5349_4749;
const NT_FILE: i32 = 0x4649_4c45;

/// `struct elf_prstatus`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Status {
    /// The signal, its code and error, and the signal again.
    signal: [i32; 4],
    pending: u64,
    blocked: u64,
    /// The thread, the parent, the group and the session.
    ids: [Pid; 4],
    /// Its user and system time, and those of its children.
    times: [pal::time::clock::Timeval; 4],
    registers: UserRegisters,
    has_floating_point: u64,
}

/// `struct elf_prpsinfo`.
#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
struct ProcessInfo {
    /// A number and a letter for it, and then whether it is a zombie, and its nice value.
    state: [u8; 8],
    flags: u64,
    owner: [u32; 2],
    ids: [Pid; 4],
    name: [u8; 16],
    arguments: [u8; 80],
}

fn add(notes: &mut Vec<u8>, kind: i32, content: &[u8]) {
    let name: &[u8] = if kind == NT_X86_XSTATE { b"LINUX\0" } else { b"CORE\0" };
    for part in [[name.len() as i32, content.len() as i32, kind].as_bytes(), name, content] {
        notes.extend(part);
        notes.resize(notes.len().next_multiple_of(4), 0);
    }
}

fn ids(task: &Task, tid: Pid) -> [Pid; 4] {
    let record = task.member().record;
    [tid, record.parent.get().0, record.group.get().0, record.session.get().0]
}

fn process_info(task: &Task) -> ProcessInfo {
    let owner = task.with_credentials(|own| [own.uid.real, own.gid.real]);
    let name = task.threads().get(&task.pid()).unwrap_or(task.thread()).name();
    let mut info =
        ProcessInfo { owner, ids: ids(task, task.pid()), name, ..ProcessInfo::new_zeroed() };
    info.state[1] = b'R';
    let given = task.layout().arguments;
    let arguments = &mut info.arguments[..(given.end.saturating_sub(given.start) as usize).min(79)];
    let _ = pal::guest::read(GuestAddr(given.start), arguments);
    arguments.iter_mut().filter(|byte| **byte == 0).for_each(|byte| *byte = b' ');
    info
}

/// From the guest's `/proc/self/maps`, whose paths are those that a debugger in the guest can open.
fn mapped_files(maps: &[u8]) -> Vec<u8> {
    let (mut words, mut names) = (vec![0, PAGE], Vec::new());
    for line in text::lines(maps) {
        let hex = |digits| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        let file = || {
            let mut fields = line.splitn(6, |&byte| byte == b' ');
            let ((start, end), offset) = (text::split(fields.next()?, b'-')?, fields.nth(1)?);
            let path = Some(fields.nth(2)?.trim_ascii_start()).filter(|it| it.starts_with(b"/"))?;
            Some(([hex(start)?, hex(end)?, hex(offset)? / PAGE], path))
        };
        if let Some((place, path)) = file() {
            words[0] += 1;
            words.extend(place);
            names.extend([path, b"\0"].concat());
        }
    }
    [words.as_bytes(), &names].concat()
}

pub(super) fn of(task: &Task, info: &SigInfo, threads: &[ThreadState]) -> Result<Vec<u8>> {
    let [own, children] = [libc::RUSAGE_SELF, libc::RUSAGE_CHILDREN].map(pal::time::timer::usage);
    let (own, children, mut notes) = (own?, children?, Vec::new());
    for (index, thread) in threads.iter().enumerate() {
        let status = Status {
            signal: [info.signal, 0, 0, info.signal],
            pending: thread.pending.0,
            blocked: thread.mask.0,
            ids: ids(task, thread.tid),
            times: [own.user_time, own.system_time, children.user_time, children.system_time],
            registers: thread.registers,
            has_floating_point: 1,
        };
        add(&mut notes, libc::NT_PRSTATUS, status.as_bytes());
        if index == 0 {
            add(&mut notes, libc::NT_PRPSINFO, process_info(task).as_bytes());
            add(&mut notes, NT_SIGINFO, FullSigInfo::from(*info).as_bytes());
            add(&mut notes, libc::NT_AUXV, task.layout().auxiliary.as_bytes());
            add(&mut notes, NT_FILE, &mapped_files(&crate::fs::proc::own_maps(task)?));
        }
        add(&mut notes, libc::NT_PRFPREG, &thread.extended[..UserRegisters::FLOATING_POINT]);
        add(&mut notes, NT_X86_XSTATE, &thread.extended);
    }
    Ok(notes)
}
