//! The `sedge` command.
//!
//! It has a C `main`, since Rust's would ignore SIGPIPE, catch SIGSEGV and reopen closed standard
//! fds, and a guest must find all of those as its caller left them.

#![cfg_attr(not(test), no_main)]

mod check;
mod cli;
mod crash;
mod debug;
mod entry_point;
mod explain;
mod gramine;
mod init;
mod launch;
mod load;
mod output;
mod ps;
mod resolver;
mod run;
mod snapshot;
mod syscalls;
mod trace;
mod wall;

use std::ffi::{CStr, OsStr, OsString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;

use sedge_pal::{HostFd, process};

#[global_allocator]
static ALLOCATOR: sedge_pal::memory::heap::Allocator = sedge_pal::memory::heap::Allocator;

#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn main(
    count: c_int,
    words: *const *const c_char,
    environment: *const *const u8,
) -> c_int {
    // SAFETY: these are the C library's arguments to `main`: `count` strings, and the environment.
    let arguments: Vec<OsString> = unsafe {
        sedge_pal::system::initialize(environment);
        let words = std::slice::from_raw_parts(words, count as usize);
        words
            .iter()
            .map(|&word| OsStr::from_bytes(CStr::from_ptr(word).to_bytes()).into())
            .collect()
    };
    // The hook has no state, so it outlives the heap that it was set from.
    std::panic::set_hook(Box::new(|panic| {
        process::fail_with(format_args!("internal error: {panic}"))
    }));
    // In this case `entry_point.rs` has skipped the C library's start-up, so nothing may call that library.
    if let [_, flag, fd] = &arguments[..]
        && flag == process::RESUME_ARGUMENT
    {
        let Some(fd) = fd.to_str().and_then(|fd| fd.parse().ok()) else {
            process::fail_with(format_args!("{flag:?} is for Sedge's own use, and takes an fd"))
        };
        // SAFETY: the process has just begun, so it has one thread and owns no fd. The LibOS keeps to
        // the rest.
        unsafe { sedge_libos::resume(HostFd::adopt(fd), process::Takeover::assume()) }
    }
    launch::note_caller();
    cli::main(arguments)
}
