//! The table of all syscalls, gathered from the modules that declare them.

use super::Syscall;
use crate::*;

const MODULES: &[&[Syscall]] = &[
    file::access::SYSCALLS,
    file::aio::SYSCALLS,
    file::descriptors::SYSCALLS,
    file::entries::SYSCALLS,
    file::fcntl::SYSCALLS,
    file::filesystem::SYSCALLS,
    file::inotify::SYSCALLS,
    file::io::SYSCALLS,
    file::ioctl::SYSCALLS,
    file::listing::SYSCALLS,
    file::locks::SYSCALLS,
    file::metadata::SYSCALLS,
    file::open::SYSCALLS,
    file::pipe::SYSCALLS,
    file::status::SYSCALLS,
    file::storage::SYSCALLS,
    file::working_directory::SYSCALLS,
    file::xattr::SYSCALLS,
    futex::calls::SYSCALLS,
    futex::sized::SYSCALLS,
    ipc::memory::SYSCALLS,
    ipc::messages::SYSCALLS,
    ipc::notify::SYSCALLS,
    ipc::queue::SYSCALLS,
    ipc::semaphores::SYSCALLS,
    memory::barrier::SYSCALLS,
    memory::calls::SYSCALLS,
    memory::keys::SYSCALLS,
    memory::numa::SYSCALLS,
    memory::residency::SYSCALLS,
    net::calls::SYSCALLS,
    net::options::SYSCALLS,
    net::receive::SYSCALLS,
    net::send::SYSCALLS,
    poll::epoll::SYSCALLS,
    poll::eventfd::SYSCALLS,
    poll::list::SYSCALLS,
    poll::select::SYSCALLS,
    process::capabilities::SYSCALLS,
    process::clone::SYSCALLS,
    process::control::SYSCALLS,
    process::credentials::SYSCALLS,
    process::exec::SYSCALLS,
    process::exit::SYSCALLS,
    process::groups::SYSCALLS,
    process::limits::SYSCALLS,
    process::peer::SYSCALLS,
    process::pidfd::SYSCALLS,
    process::priority::SYSCALLS,
    process::schedule::SYSCALLS,
    process::thread::SYSCALLS,
    process::unshare::SYSCALLS,
    process::wait::SYSCALLS,
    signal::calls::SYSCALLS,
    signal::file::SYSCALLS,
    signal::kill::SYSCALLS,
    syscall::refused::SYSCALLS,
    system::SYSCALLS,
    system::perf::SYSCALLS,
    system::personality::SYSCALLS,
    time::adjust::SYSCALLS,
    time::clock::SYSCALLS,
    time::interval::SYSCALLS,
    time::posix::SYSCALLS,
    time::sleep::SYSCALLS,
    time::timerfd::SYSCALLS,
    time::usage::SYSCALLS,
];

pub(super) static TABLE: [Option<&Syscall>; 512] = {
    let mut table = [None; _];
    let mut modules = MODULES;
    while let [calls, other_modules @ ..] = modules {
        let mut calls = *calls;
        while let [call, other_calls @ ..] = calls {
            assert!(table[call.number as usize].is_none(), "a syscall is declared twice");
            table[call.number as usize] = Some(call);
            calls = other_calls;
        }
        modules = other_modules;
    }
    table
};
