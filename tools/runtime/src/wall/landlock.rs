//! Landlock: files, TCP ports, signals, abstract sockets and other processes' memory.

use std::collections::BTreeSet;
use std::error::Error;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::{fs, io};

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, NetPort, PathBeneath, PathFd, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, Scope, make_bitflags,
};
use rustix::fs::{FileType, Mode, OFlags};
use sedge_manifest::Net;
use sedge_manifest::path::quote;
use sedge_pal::broker::Duties;

use super::Policy;
use super::paths::{self, Access, AllowedPath};

/// The newest version whose rights are handled here.
const NEWEST: ABI = ABI::V9;

type Rights = BitFlags<AccessFs>;

const WRITE_FILE: Rights = make_bitflags!(AccessFs::{WriteFile | Truncate});
const OF_EVERY_OPEN: Rights = make_bitflags!(AccessFs::{ReadFile | ReadDir | Truncate});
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
        Access::Read | Access::Empty => read | AccessFs::IoctlDev | AccessFs::ResolveUnix,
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

/// The directories beside pinned names. Landlock's rights only add up, so the directories on the way
/// to a pin get none to write, and the broker writes there. These others get theirs back.
fn beside_pins<'a>(policy: &'a Policy, pins: &'a [PathBuf]) -> impl Iterator<Item = OwnedFd> + 'a {
    /// Each slows the start, and the broker serves the rest.
    const MOST_DIRECTORIES: usize = 256;
    let parents: BTreeSet<_> = pins.iter().filter_map(|pin| pin.parent()).collect();
    let entries = parents.into_iter().flat_map(fs::read_dir).flatten().flatten();
    let directories = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let is_protected = |path: &PathBuf| {
        pins.iter().any(|pin| pin.starts_with(path) && pin != path)
            || !paths::holding(&policy.paths, path).is_some_and(AllowedPath::is_writable)
    };
    (directories.map(|entry| entry.path()).filter(move |path| !is_protected(path)))
        .filter_map(move |path| rustix::fs::open(path, flags, Mode::empty()).ok())
        .take(MOST_DIRECTORIES)
}

/// Uses no right that is newer than `version`.
pub fn restrict(
    policy: &Policy,
    version: u32,
    duties: Duties,
    inherited: &[i32],
    checks_every_open: bool,
) -> Result<(), Box<dyn Error>> {
    let abi = ABI::from(version as i32).min(NEWEST);
    let left_out = if checks_every_open { Rights::EMPTY } else { OF_EVERY_OPEN };
    let (handled, has_ports) = (AccessFs::from_all(abi) & !left_out, abi >= ABI::V4);
    let mut rules = Ruleset::default().handle_access(handled)?;
    if has_ports && (matches!(policy.net, Net::Ports { .. }) || duties.contains(Duties::GATEWAY)) {
        rules = rules.handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp)?;
    }
    if abi >= ABI::V6 {
        rules = rules.scope(Scope::from_all(abi))?;
    }
    let mut rules = rules.create()?;
    let allow = |rules: &mut RulesetCreated, fd: BorrowedFd<'_>, rights: Rights| {
        if rights.intersects(handled) {
            rules.add_rule(PathBeneath::new(fd, rights & handled))?;
        }
        Ok::<_, RulesetError>(())
    };

    let pins = if duties.contains(Duties::ENTRIES) { &policy.pins[..] } else { &[] };
    for allowed in &policy.paths {
        let is_terminal = allowed.access == Access::Terminals || allowed.is_multiplexer();
        let needs_no_rule = allowed.access == Access::Kernel && !checks_every_open;
        if needs_no_rule || is_terminal && duties.contains(Duties::TERMINALS) {
            continue;
        }
        let opened = allowed.open().map_err(|error| format!("{}: {error}", quote(&allowed.path)));
        let Some(fd) = opened? else { continue };
        let kind = FileType::from_raw_mode(rustix::fs::fstat(&fd)?.st_mode);
        let holds_pin =
            pins.iter().any(|pin| pin.starts_with(&allowed.path) && *pin != allowed.path);
        let rights = match allowed.is_writable() && holds_pin {
            true => rights(Access::Read, kind) | AccessFs::Execute,
            false => rights(allowed.access, kind),
        };
        allow(&mut rules, fd.as_fd(), rights)?;
    }
    for directory in beside_pins(policy, pins) {
        allow(&mut rules, directory.as_fd(), handled)?;
    }
    // No rule can name the processes to come, and a rule for all of /proc would let root's guests
    // write the kernel's settings.
    allow(&mut rules, PathFd::new("/proc/self")?.as_fd(), WRITE_FILE)?;
    let binary = PathFd::new("/proc/self/exe")?;
    allow(&mut rules, binary.as_fd(), AccessFs::Execute | AccessFs::ReadFile)?;
    for &fd in inherited {
        // SAFETY: the guest's fds stay open.
        let fd = unsafe { BorrowedFd::borrow_raw(fd) };
        // Pipes and sockets take no rule, and need none.
        let _ = inherited_rights(fd).map(|rights| allow(&mut rules, fd, rights));
    }
    if has_ports && let Net::Ports { bind, connect, .. } = &policy.net {
        for (ports, right) in [(bind, AccessNet::BindTcp), (connect, AccessNet::ConnectTcp)] {
            for &port in ports {
                rules = rules.add_rule(NetPort::new(port, right))?;
            }
        }
    }
    rules.no_new_privs(false).restrict_self()?;
    Ok(())
}
