//! Every module that adds something to the LibOS, each on one line.

use crate::fs::kernfs::Find;
use crate::fs::{
    dev, encrypted, host, kernfs, mqueue, overlay, proc, synthetic, sys, tmpfs, trusted,
};
use crate::objects::{
    self, aio, epoll, eventfd, inotify, ipc, keys, perf, pidfd, pipe, pty, random, signalfd,
    socket, timerfd,
};
use crate::process::syscall::Syscall;
use crate::process::{self, SubsystemType};
use crate::syscalls::{self, file, futex, memory, system, time};
use crate::vfs::{self, FileSystem, FileType};
use crate::{crash, ptrace, seccomp, sharing, snapshot};

/// A line has a module's syscalls, file systems, kinds of file, state in a process, directories in
/// `/dev`, and the notes in the shared directory that a snapshot keeps, in that order.
macro_rules! modules {
    ($({ $(calls $calls:expr,)* $(filesystem $filesystem:expr,)* $(file $kind:ty,)* $(state $state:ty,)* $(dev $dev:expr,)* $(notes $notes:expr,)* })*) => {
        pub(crate) const SYSCALLS: &[&[Syscall]] = &[$($($calls,)*)*];
        static FILESYSTEMS: &[&dyn FileSystem] = &[$($(&$filesystem,)*)*];
        static FILE_TYPES: &[FileType] = &[$($(FileType::of::<$kind>(),)*)*];
        static SUBSYSTEMS: &[SubsystemType] = &[$($(SubsystemType::of::<$state>(),)*)*];
        static DIRECTORIES: &[(&str, Find)] = &[$($($dev,)*)*];
        static NOTES: &[snapshot::KeepsNote] = &[$($($notes,)*)*];
    };
}

modules! {
    // The first file system and the first kind are those of a host fd that no other claims.
    { filesystem host::HostFs, filesystem host::devices::HostDevices, file objects::host::HostFile, }
    { filesystem overlay::OverlayFs, file overlay::LowerFile, file overlay::Superblock, state overlay::Remapped, }
    { filesystem dev::DEVFS, filesystem dev::DEVPTS, }
    { filesystem mqueue::MQUEUEFS, }
    { filesystem proc::PROCFS, filesystem proc::namespaces::NSFS, state proc::RecentFiles, }
    { filesystem sys::SYSFS, }
    { filesystem synthetic::SYNTHETIC, }
    { file kernfs::KernfsFile, notes kernfs::keeps_note, }
    { filesystem tmpfs::Tmpfs, }
    { filesystem trusted::TrustedFs, file trusted::TrustedFile, }
    { filesystem encrypted::EncryptedFs, file encrypted::EncryptedFile, file encrypted::Ciphertext, state encrypted::EncryptedState, dev ("attestation", encrypted::attestation), }

    { calls pipe::SYSCALLS, file pipe::Pipe, }
    { calls socket::calls::SYSCALLS, calls socket::options::SYSCALLS, calls socket::receive::SYSCALLS, calls socket::send::SYSCALLS, file socket::file::SocketFile, file socket::netlink::NetlinkSocket, file socket::gateway::RelayedSocket, notes socket::unix::keeps_note, }
    { calls epoll::SYSCALLS, file epoll::Epoll, state epoll::registrations::EpollState, }
    { calls eventfd::SYSCALLS, file eventfd::EventFd, file eventfd::PrivateEventFd, }
    { calls timerfd::SYSCALLS, file timerfd::TimerFd, }
    { calls signalfd::SYSCALLS, file signalfd::SignalFd, state signalfd::Watches, }
    { calls pidfd::SYSCALLS, file pidfd::PidFd, }
    { calls inotify::SYSCALLS, file inotify::Inotify, }
    { file pty::PseudoTerminal, }
    { calls perf::SYSCALLS, file perf::PerfEvent, }
    { state objects::store::MappedValues, }
    { calls ipc::mqueue::SYSCALLS, calls ipc::mqueue::notify::SYSCALLS, file ipc::mqueue::MessageQueue, }
    { calls ipc::msg::SYSCALLS, calls ipc::sem::SYSCALLS, calls ipc::shm::SYSCALLS, notes ipc::keeps_note, }
    { calls keys::calls::SYSCALLS, notes keys::keeps_note, }
    { calls aio::SYSCALLS, }
    { file random::RandomDevice, }
    { file objects::host::device::Device, }
    { calls ptrace::request::SYSCALLS, state ptrace::Watch, state ptrace::Messages, }
    { calls seccomp::install::SYSCALLS, file seccomp::notify::Listener, state seccomp::notify::Received, }
    { state sharing::Shared, }
    { state crash::Halted, }
    { state snapshot::Requests, dev ("sedge", snapshot::find), }

    { calls file::access::SYSCALLS, }
    { calls file::descriptors::SYSCALLS, }
    { calls file::entries::SYSCALLS, }
    { calls file::fcntl::SYSCALLS, }
    { calls file::filesystem::SYSCALLS, }
    { calls file::io::SYSCALLS, }
    { calls file::ioctl::SYSCALLS, }
    { calls file::listing::SYSCALLS, }
    { calls file::locks::SYSCALLS, }
    { calls file::metadata::SYSCALLS, }
    { calls file::open::SYSCALLS, }
    { calls file::splice::SYSCALLS, }
    { calls file::status::SYSCALLS, }
    { calls file::storage::SYSCALLS, }
    { calls file::working_directory::SYSCALLS, }
    { calls file::xattr::SYSCALLS, }
    { calls futex::calls::SYSCALLS, }
    { calls futex::sized::SYSCALLS, }
    { calls memory::barrier::SYSCALLS, }
    { calls memory::keys::SYSCALLS, }
    { calls memory::map::SYSCALLS, }
    { calls memory::numa::SYSCALLS, }
    { calls memory::residency::SYSCALLS, }
    { calls syscalls::process::capabilities::SYSCALLS, }
    { calls syscalls::process::clone::SYSCALLS, }
    { calls syscalls::process::credentials::SYSCALLS, }
    { calls syscalls::process::exec::SYSCALLS, }
    { calls syscalls::process::exit::SYSCALLS, }
    { calls syscalls::process::groups::SYSCALLS, }
    { calls syscalls::process::limits::SYSCALLS, }
    { calls syscalls::process::prctl::SYSCALLS, }
    { calls syscalls::process::priority::SYSCALLS, }
    { calls syscalls::process::remote::SYSCALLS, }
    { calls syscalls::process::schedule::SYSCALLS, }
    { calls syscalls::process::thread::SYSCALLS, }
    { calls syscalls::process::unshare::SYSCALLS, }
    { calls syscalls::process::wait::SYSCALLS, }
    { calls syscalls::attributes::SYSCALLS, }
    { calls syscalls::handles::SYSCALLS, }
    { calls syscalls::kill::SYSCALLS, }
    { calls syscalls::mounts::SYSCALLS, }
    { calls syscalls::namespaces::SYSCALLS, }
    { calls syscalls::poll::SYSCALLS, }
    { calls syscalls::refused::SYSCALLS, }
    { calls syscalls::select::SYSCALLS, }
    { calls syscalls::signal::SYSCALLS, }
    { calls syscalls::system::SYSCALLS, notes crate::base::uts::keeps_note, }
    { calls system::personality::SYSCALLS, }
    { calls system::security::SYSCALLS, }
    { calls time::adjust::SYSCALLS, }
    { calls time::clock::SYSCALLS, }
    { calls time::interval::SYSCALLS, }
    { calls time::posix::SYSCALLS, }
    { calls time::sleep::SYSCALLS, }
    { calls time::usage::SYSCALLS, }
}

/// Hands the lower layers what they need of the higher ones. Calling it again does nothing.
pub(crate) fn register() {
    vfs::register_filesystems(&FILESYSTEMS);
    vfs::register_file_types(&FILE_TYPES);
    process::register_subsystems(&SUBSYSTEMS);
    process::exit::register_core_dumper(&(crash::report as _));
    process::ptrace_hooks::register_ptrace(&(&ptrace::Hooks as _));
    dev::register_directories(&DIRECTORIES);
    snapshot::register_notes(&NOTES);
}
