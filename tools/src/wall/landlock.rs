//! Landlock: files, TCP ports, signals, abstract sockets and other processes' memory.

use std::error::Error;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, NetPort, PathBeneath, PathFd, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope, make_bitflags,
};
use rustix::fs::{FileType, OFlags};
use sedge_manifest::Net;
use sedge_manifest::path::quote;

use super::Policy;
use super::openings::Access;

/// The newest version whose rights are handled here.
const NEWEST: ABI = ABI::V9;

type Rights = BitFlags<AccessFs>;

const WRITE_FILE: Rights = make_bitflags!(AccessFs::{WriteFile | Truncate});
const DEVICE: Rights = make_bitflags!(AccessFs::{ReadFile | WriteFile | IoctlDev | Truncate});

/// The version of the host's ABI.
pub fn version() -> Result<u32, String> {
    const ASK_VERSION: u32 = 1;
    // SAFETY: takes no pointer.
    match unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASK_VERSION) } {
        -1 => Err(io::Error::last_os_error().to_string()),
        1 => Err("version 1 forbids moving files between directories".into()),
        version => Ok(version as u32),
    }
}

/// The LibOS maps programs itself, and needs the right to execute only to ask whether one is being written.
fn rights(access: Access, kind: FileType) -> Rights {
    let read = make_bitflags!(AccessFs::{ReadFile | ReadDir});
    match access {
        Access::Kernel => read,
        Access::Device | Access::Terminals => DEVICE,
        // Linux lets devices and FIFOs on a read-only mount be written.
        Access::Read if !matches!(kind, FileType::Directory | FileType::RegularFile) => {
            DEVICE | AccessFs::ResolveUnix
        }
        Access::Read => read | AccessFs::IoctlDev | AccessFs::ResolveUnix,
        Access::Write | Access::Tmpfs(_) => AccessFs::from_all(NEWEST),
    }
}

/// `/dev/stdout` and its like open an inherited file again, for what it is open for already.
fn inherited_rights(fd: BorrowedFd<'_>) -> Option<Rights> {
    let flags = rustix::fs::fcntl_getfl(fd).ok().filter(|flags| !flags.contains(OFlags::PATH))?;
    let kind = FileType::from_raw_mode(rustix::fs::fstat(fd).ok()?.st_mode);
    let rights = match flags & OFlags::ACCMODE {
        OFlags::RDONLY => AccessFs::ReadFile.into(),
        OFlags::WRONLY => WRITE_FILE,
        _ => WRITE_FILE | AccessFs::ReadFile,
    };
    (kind != FileType::Directory).then_some(rights | AccessFs::IoctlDev)
}

fn allow(rules: &mut RulesetCreated, fd: impl AsFd, rights: Rights) -> Result<(), Box<dyn Error>> {
    rules.add_rule(PathBeneath::new(fd, rights))?;
    Ok(())
}

pub fn restrict(policy: &Policy, inherited: &[i32]) -> Result<(), Box<dyn Error>> {
    let mut rules = Ruleset::default().handle_access(AccessFs::from_all(NEWEST))?;
    if let Net::Ports { .. } = policy.net {
        rules = rules.handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp)?;
    }
    let mut rules = rules.scope(Scope::from_all(NEWEST))?.create()?;

    for opening in &policy.openings {
        let opened = opening.open().map_err(|error| format!("{}: {error}", quote(&opening.path)));
        if let Some(fd) = opened? {
            let kind = FileType::from_raw_mode(rustix::fs::fstat(&fd)?.st_mode);
            allow(&mut rules, fd, rights(opening.access, kind))?;
        }
    }
    // No rule can name the processes to come, and a rule for all of /proc would let root's guests
    // write the kernel's settings.
    allow(&mut rules, PathFd::new("/proc/self")?, WRITE_FILE)?;
    allow(&mut rules, PathFd::new("/proc/self/exe")?, AccessFs::Execute | AccessFs::ReadFile)?;
    for &fd in inherited {
        // SAFETY: the guest's fds stay open.
        let fd = unsafe { BorrowedFd::borrow_raw(fd) };
        // Pipes and sockets take no rule, and need none.
        let _ = inherited_rights(fd).map(|rights| allow(&mut rules, fd, rights));
    }
    if let Net::Ports { bind, connect, .. } = &policy.net {
        for (ports, right) in [(bind, AccessNet::BindTcp), (connect, AccessNet::ConnectTcp)] {
            for &port in ports {
                rules = rules.add_rule(NetPort::new(port, right))?;
            }
        }
    }
    rules.no_new_privs(false).restrict_self()?;
    Ok(())
}
