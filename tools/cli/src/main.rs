//! The `sedge` command: arguments and messages, over `sedge-runtime`. It is also the executable that
//! every process of an instance runs.
//!
//! It has a C `main`, since Rust's would ignore SIGPIPE, catch SIGSEGV and reopen closed standard
//! fds, and a guest must find all of those as its caller left them.

#![cfg_attr(not(test), no_main)]

mod advice;
mod changes;
mod check;
mod cli;
mod debug;
mod doctor;
mod entry_point;
mod exec;
mod explain;
mod gramine;
mod image;
mod init;
mod instances;
mod load;
mod oci;
mod output;
mod ps;
mod run;
mod sandbox;
mod settings;
mod snapshot;
mod syscalls;
mod trace;
mod traced;

use std::ffi::{CStr, OsStr, OsString, c_char, c_int};
use std::os::fd::FromRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;

use sedge_pal::{HostFd, process};
use sedge_runtime::launcher;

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
        // SAFETY: the process has just begun, so it has one thread and owns no fd. The LibOS keeps to
        // the rest.
        unsafe {
            sedge_libos::resume(HostFd::adopt(fd_argument(flag, fd)), process::Takeover::assume())
        }
    }
    launcher::note_caller();
    if let [_, flag, fd] = &arguments[..]
        && flag == launcher::SERVE_ARGUMENT
    {
        // SAFETY: the library has passed this fd on for the purpose, and this is the only thread.
        return unsafe { launcher::serve(UnixStream::from_raw_fd(fd_argument(flag, fd))) };
    }
    if let [_, flag] = &arguments[..]
        && flag == sandbox::SERVE_ARGUMENT
    {
        return sandbox::serve();
    }
    cli::main(arguments)
}

fn fd_argument(flag: &OsStr, fd: &OsStr) -> i32 {
    let Some(fd @ 0..) = fd.to_str().and_then(|fd| fd.parse().ok()) else {
        process::fail_with(format_args!("{flag:?} is for Sedge's own use, and takes an fd"))
    };
    fd
}
