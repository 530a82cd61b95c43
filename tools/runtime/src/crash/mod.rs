//! The report on a guest that died of a fault.
//!
//! All that the supervisor gets is the guest's word. So a short-lived child does the work, within
//! limits, opens only files that the guest can read too, and escapes whatever it reports.

mod modules;

use std::fmt::Write;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{FrameAddress, Unwinder};
use modules::{Mapping, Module};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags};
use rustix::process::{Resource, Rlimit, WaitOptions};
use sedge_libos::Crash;
use sedge_manifest::Fs;

use crate::host;
use crate::report::{Notice, Report, Reporter};
use crate::text::printable;

const MOST_REPORTS: u32 = 8;
const MOST_FRAMES: usize = 48;
const LARGEST_DUMP: u64 = 16 << 20;
const CPU_SECONDS: u64 = 20;

/// Reads the dumps that an instance's processes leave when they crash.
pub struct CrashReporter {
    directory: OwnedFd,
    fifo: File,
    fs: Fs,
    seen: u32,
    report: Reporter,
}

impl CrashReporter {
    pub fn open(directory: &Path, fs: &Fs, report: Reporter) -> Option<Self> {
        let directory =
            rustix::fs::open(directory, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
        rustix::fs::mknodat(&directory, Crash::FIFO, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0)
            .ok()?;
        let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let fifo = rustix::fs::openat(&directory, Crash::FIFO, flags, Mode::empty()).ok()?.into();
        Some(Self { directory, fifo, fs: fs.clone(), seen: 0, report })
    }

    /// Reports the crashes that are waiting.
    pub fn report(&mut self) {
        let mut pids = [0; 4096];
        let len = self.fifo.read(&mut pids).unwrap_or(0);
        for &pid in pids[..len].as_chunks().0 {
            let name = Crash::file_name(i32::from_ne_bytes(pid));
            self.seen = self.seen.saturating_add(1);
            match self.seen.checked_sub(MOST_REPORTS + 1) {
                None => self.report_in_child(&name),
                Some(0) => self.notify(Notice::TooManyCrashes),
                Some(_) => {}
            }
            let _ = rustix::fs::unlinkat(&self.directory, name, AtFlags::empty());
        }
    }

    fn notify(&self, notice: Notice) {
        (self.report)(Report::Notice(notice));
    }

    fn report_in_child(&self, name: &str) {
        // A thread may be writing a snapshot.
        match sedge_pal::memory::heap::while_locked(host::fork) {
            Ok(Some(child)) => drop(rustix::process::waitpid(Some(child), WaitOptions::empty())),
            Ok(None) => {
                let limit = Rlimit { current: Some(CPU_SECONDS), maximum: Some(CPU_SECONDS) };
                let _ = rustix::process::setrlimit(Resource::Cpu, limit);
                let mut bytes = Vec::new();
                let file = open_plain(&self.directory, name.as_ref());
                file.map(|file| file.take(LARGEST_DUMP).read_to_end(&mut bytes));
                if let Some(crash) = Crash::decode(&bytes) {
                    let maps = Mapping::parse_all(&crash.maps);
                    // This much comes out even if a file defeats the unwinder.
                    self.notify(Notice::Crash(headline(&crash, &maps)));
                    let frames = backtrace(&crash, &maps, &self.fs);
                    self.notify(Notice::Backtrace(frames.trim_end().into()));
                }
                sedge_pal::process::exit(0)
            }
            Err(_) => {}
        }
    }
}

impl AsFd for CrashReporter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fifo.as_fd()
    }
}

/// Opens a regular file beneath `directory`, through no link.
fn open_plain(directory: impl AsFd, path: &Path) -> Option<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    let file =
        File::from(rustix::fs::openat2(directory, path, flags, Mode::empty(), resolve).ok()?);
    file.metadata().ok()?.is_file().then_some(file)
}

fn clip(text: &str) -> String {
    printable(&text[..text.floor_char_boundary(300)])
}

fn headline(crash: &Crash, maps: &[Mapping]) -> String {
    let Crash { pid, tid, .. } = crash;
    let (program, signal, code) = (clip(&crash.program), clip(&crash.signal), clip(&crash.code));
    let mut text = format!("process {pid} ({program}) died of {signal} ({code}) in thread {tid}");
    let Some(address) = crash.address else { return text };
    let describe = |mapping: &Mapping| {
        let name =
            if mapping.name.is_empty() { "anonymous memory".into() } else { clip(&mapping.name) };
        format!(
            "{name} ({:#x}-{:#x} {})",
            mapping.range.start,
            mapping.range.end,
            clip(&mapping.access)
        )
    };
    let place = match maps.iter().find(|mapping| address < mapping.range.end) {
        Some(mapping) if mapping.range.contains(&address) => format!("in {}", describe(mapping)),
        Some(above)
            if above.range.start.saturating_sub(address) <= 1 << 20 && address >= 1 << 16 =>
        {
            format!(
                "not mapped, {} bytes below {}",
                above.range.start.saturating_sub(address),
                describe(above)
            )
        }
        _ => "not mapped".into(),
    };
    let _ = write!(text, "\n  address {address:#x}: {place}");
    if address.abs_diff(crash.rsp) <= 4096 && crash.signal == "SIGSEGV" && address != crash.rip {
        text.push_str("\n  that is at the stack pointer, so the stack has likely overflowed");
    }
    text
}

fn backtrace(crash: &Crash, maps: &[Mapping], fs: &Fs) -> String {
    let mut read_stack = |address: u64| {
        let offset = address.checked_sub(crash.rsp).ok_or(())? as usize;
        let word = crash.stack.get(offset..).and_then(|rest| rest.first_chunk());
        word.map(|word| u64::from_ne_bytes(*word)).ok_or(())
    };
    let code_at = |address| {
        maps.iter().position(|one| one.range.contains(&address) && one.access.contains('x'))
    };
    let (mut unwinder, mut cache) = (UnwinderX86_64::<Vec<u8>>::new(), CacheX86_64::new());
    let mut modules = std::collections::HashMap::new();
    let mut registers = UnwindRegsX86_64::new(crash.rip, crash.rsp, crash.rbp);
    let (mut text, mut frame) = (String::new(), FrameAddress::from_instruction_pointer(crash.rip));
    for number in 0..MOST_FRAMES {
        let (address, inside) = (frame.address(), frame.address_for_lookup());
        let _ = write!(text, "  #{number:<2} {address:#014x}");
        let caller = match code_at(inside) {
            Some(index) => {
                let load = || Module::load(&maps[index], fs, &mut unwinder);
                let module = modules.entry(index).or_insert_with(load);
                if let Some(symbol) = module.as_ref().and_then(|module| module.describe(inside)) {
                    let _ = write!(text, " {}", clip(&symbol));
                }
                let Mapping { name, range, offset, .. } = &maps[index];
                let in_file = (address - range.start).wrapping_add(*offset);
                let offset =
                    module.as_ref().map_or(in_file, |module| address.wrapping_sub(module.bias));
                let _ = write!(
                    text,
                    " ({}+{offset:#x})",
                    if name.is_empty() { "anonymous".into() } else { clip(name) }
                );
                unwinder
                    .unwind_frame(frame, &mut registers, &mut cache, &mut read_stack)
                    .ok()
                    .flatten()
            }
            // A call through a bad pointer leaves its return address on top.
            None if number == 0 => {
                text.push_str(" (no code)");
                registers.set_sp(crash.rsp.wrapping_add(8));
                read_stack(crash.rsp).ok()
            }
            None => None,
        };
        text.push('\n');
        match caller.and_then(FrameAddress::from_return_address) {
            Some(caller) => frame = caller,
            None => return text,
        }
    }
    text + "  ..."
}
