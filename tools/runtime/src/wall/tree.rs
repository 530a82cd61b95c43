//! The file tree of the mount namespace: each allowed path where the host has it, and nothing else.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags,
};
use sedge_manifest::path::quote;

use super::Policy;
use super::paths::{Access, AllowedPath};
use super::step::{MOUNT_PROC, StepError, during};

/// A mount that is not yet attached.
struct DetachedMount {
    fd: OwnedFd,
    /// From the root.
    path: PathBuf,
    /// Its `MOUNT_ATTR_*` flags.
    attributes: u64,
}

const READ_ONLY: u64 = libc::MOUNT_ATTR_RDONLY;

fn attributes_of(allowed: &AllowedPath) -> u64 {
    let links = if allowed.follows_links { 0 } else { libc::MOUNT_ATTR_NOSYMFOLLOW };
    links | if allowed.is_writable() { 0 } else { READ_ONLY }
}

fn new_filesystem(kind: &str, options: &[(&str, &str)]) -> io::Result<OwnedFd> {
    let context = rustix::mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for &(key, value) in options {
        rustix::mount::fsconfig_set_string(&context, key, value)?;
    }
    rustix::mount::fsconfig_create(&context)?;
    Ok(rustix::mount::fsmount(context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?)
}

/// Also makes the mount private, so that what the host mounts later does not appear in it.
fn set_attributes(mount: &OwnedFd, attr_set: u64, flags: i32) -> io::Result<()> {
    change_attributes(mount, (attr_set, 0), libc::MS_PRIVATE, flags)
}

fn change_attributes(
    mount: &OwnedFd,
    (attr_set, attr_clr): (u64, u64),
    propagation: u64,
    flags: i32,
) -> io::Result<()> {
    let change = libc::mount_attr { attr_set, attr_clr, propagation, userns_fd: 0 };
    let (fd, flags, size) = (mount.as_raw_fd(), flags | libc::AT_EMPTY_PATH, size_of_val(&change));
    // SAFETY: reads the empty path and the struct.
    match unsafe { libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, &change, size) }
    {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// A copy of `source` and the mounts below it. A device can be written through a read-only one.
fn bind(source: impl AsFd, attributes: u64) -> io::Result<OwnedFd> {
    bind_as(source, attributes, libc::MS_PRIVATE)
}

fn bind_as(source: impl AsFd, attributes: u64, propagation: u64) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let mount = rustix::mount::open_tree(source, "", flags)?;
    change_attributes(&mount, (attributes, 0), propagation, libc::AT_RECURSIVE).map(|()| mount)
}

fn attach(mount: &OwnedFd, directory: impl AsFd, path: &Path) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
    Ok(rustix::mount::move_mount(mount, "", directory, path, flags)?)
}

/// A mount of the very file that `fd` is open on, which must still have its name.
pub fn read_only_mount_of(fd: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let path = std::fs::read_link(format!("/proc/self/fd/{}", fd.as_raw_fd()))?;
    let named = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let identity = |fd| rustix::fs::fstat(fd).map(|stat| (stat.st_dev, stat.st_ino));
    if identity(named.as_fd())? != identity(fd)? {
        return Err(io::ErrorKind::NotFound.into());
    }
    bind(named, READ_ONLY)
}

fn new_tmpfs(size: Option<u64>) -> io::Result<OwnedFd> {
    const BYTES_PER_FILE: u64 = 1024;
    let Some(size) = size else { return new_filesystem("tmpfs", &[]) };
    let files = (size / BYTES_PER_FILE).max(1024).to_string();
    new_filesystem("tmpfs", &[("size", &size.to_string()), ("nr_inodes", &files)])
}

/// Brings along what the launcher has prepared for the LibOS.
fn copy_files(from: &Path, to: &OwnedFd) -> io::Result<()> {
    for entry in std::fs::read_dir(from)? {
        let name = entry?.file_name();
        std::fs::copy(
            from.join(&name),
            Path::new(&format!("/proc/self/fd/{}", to.as_raw_fd())).join(name),
        )?;
    }
    Ok(())
}

fn mount_for(allowed: &AllowedPath, policy: &Policy) -> io::Result<Option<OwnedFd>> {
    let mount = match allowed.access {
        _ if allowed.is_multiplexer() => return Ok(None),
        Access::Terminals => {
            let given = policy.container.iter().flat_map(|container| &container.devpts_options);
            let options = given.map(|(key, value)| (&**key, &**value)).chain([("ptmxmode", "666")]);
            return new_filesystem("devpts", &Vec::from_iter(options)).map(Some);
        }
        Access::Empty => new_tmpfs(None)?,
        Access::Tmpfs(size) => new_tmpfs(size)?,
        _ => {
            let receives = policy.receives_mounts() && allowed.is_mount();
            let propagation = if receives { libc::MS_SLAVE } else { libc::MS_PRIVATE };
            let bind = |source| bind_as(source, attributes_of(allowed), propagation);
            return allowed.open()?.map(bind).transpose();
        }
    };
    if allowed.path == policy.shared {
        copy_files(&allowed.path, &mount)?;
    }
    set_attributes(&mount, attributes_of(allowed), 0).map(|()| Some(mount))
}

/// The mounts to attach, in order. A path that lies in another of its kind needs none.
fn detached(policy: &Policy, has_pid_namespace: bool) -> Result<Vec<DetachedMount>, StepError> {
    // `around` has the indexes of those that hold the last path.
    let (mut detached, mut around) = (Vec::<DetachedMount>::new(), Vec::<usize>::new());
    for allowed in &policy.paths {
        let path = allowed.path.strip_prefix("/").unwrap_or(&allowed.path);
        let attributes = attributes_of(allowed);
        around.retain(|&index| path.starts_with(&detached[index].path));
        let outer = around.last().map(|&index| &detached[index]);
        // A manifest's mount in `/proc` shows the instance's too, and is read-only.
        if has_pid_namespace && path.starts_with("proc") {
            if outer.is_none_or(|outer| outer.path != Path::new("proc")) {
                let mount = new_filesystem("proc", &[]).map_err(during(MOUNT_PROC))?;
                set_attributes(&mount, READ_ONLY, 0).map_err(during(MOUNT_PROC))?;
                around.push(detached.len());
                detached.push(DetachedMount {
                    fd: mount,
                    path: "proc".into(),
                    attributes: READ_ONLY,
                });
            }
            continue;
        }
        let is_new = matches!(allowed.access, Access::Terminals | Access::Empty | Access::Tmpfs(_));
        if !is_new && outer.is_some_and(|outer| outer.attributes == attributes) {
            continue;
        }
        let mount = mount_for(allowed, policy)
            .map_err(|error| during(format!("mount {}", quote(&allowed.path)))(error))?;
        around.extend(mount.is_some().then_some(detached.len()));
        detached.extend(mount.map(|fd| DetachedMount { fd, path: path.into(), attributes }));
    }
    Ok(detached)
}

/// Makes the name a mount point in the host's tree, which the guest never sees. The kernel then
/// refuses to move or remove it through any mount of the namespace, while a file can still be moved
/// in and out of such a directory.
fn pin(name: &Path) -> io::Result<()> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let place = rustix::fs::open(name, flags, Mode::empty())?;
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(rustix::mount::move_mount(bind(&place, 0)?, "", &place, "", flags)?)
}

/// An empty tree with a place for each mount that lies in no other.
fn skeleton(detached: &[DetachedMount]) -> io::Result<OwnedFd> {
    let root = new_filesystem("tmpfs", &[("mode", "755")])?;
    let (mut made, mut last) = (BTreeSet::from([Path::new("")]), None);
    for DetachedMount { fd, path, .. } in detached {
        if last.is_some_and(|last| path.starts_with(last)) {
            continue;
        }
        last = Some(path);
        let ancestors: Vec<_> = path.ancestors().skip(1).take_while(|&a| made.insert(a)).collect();
        for directory in ancestors.into_iter().rev() {
            rustix::fs::mkdirat(&root, directory, Mode::RWXU)?;
        }
        match FileType::from_raw_mode(rustix::fs::fstat(fd)?.st_mode) {
            FileType::Directory => rustix::fs::mkdirat(&root, path, Mode::RWXU)?,
            _ => rustix::fs::mknodat(&root, path, FileType::RegularFile, Mode::empty(), 0)?,
        }
    }
    rustix::fs::symlinkat("pts/ptmx", &root, "dev/ptmx")?;
    Ok(root)
}

/// The index of the pseudo-terminal that the caller gave as a standard fd, and a mount of it.
fn callers_terminal() -> Option<(u32, OwnedFd)> {
    const TERMINAL_MAJOR: u32 = 136;
    let fds = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
    fds.into_iter().find_map(|fd| {
        let given =
            rustix::fs::fstat(fd).ok().filter(|s| libc::major(s.st_rdev) == TERMINAL_MAJOR)?;
        Some((libc::minor(given.st_rdev), read_only_mount_of(fd).ok()?))
    })
}

/// Shows the caller's terminal under its own name among the instance's. That takes a terminal of
/// the same index to cover, whose master is returned and must stay open.
fn show_terminal((index, mount): (u32, OwnedFd)) -> Option<OwnedFd> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let masters = (0..=index).map(|_| rustix::fs::open("/dev/pts/ptmx", flags, Mode::empty()).ok());
    let master = masters.collect::<Option<Vec<_>>>()?.pop();
    attach(&mount, CWD, format!("/dev/pts/{index}").as_ref()).ok().and(master)
}

/// Keeps this namespace's mounts from the host's.
pub fn detach() -> Result<(), StepError> {
    let flags = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    rustix::mount::mount_change("/", flags).map_err(during("detach from the host's mounts"))
}

/// Makes the caller's own entry in `/proc` writable, as Landlock's rules do.
pub fn open_own_proc_entry() -> io::Result<()> {
    let mount = bind(std::fs::File::open("/proc/self")?, 0)?;
    change_attributes(&mount, (0, READ_ONLY), libc::MS_PRIVATE, 0)?;
    attach(&mount, CWD, &Path::new("/proc").join(std::fs::read_link("/proc/self")?))
}

/// Covers a path of the new root, if it has that.
fn mask(path: &Path) -> io::Result<()> {
    let cover = match path.metadata() {
        Ok(found) if found.is_dir() => new_tmpfs(None)?,
        Ok(_) => bind(std::fs::File::open("/dev/null")?, 0)?,
        Err(_) => return Ok(()),
    };
    set_attributes(&cover, READ_ONLY, 0)?;
    attach(&cover, CWD, path)
}

/// Builds the tree and makes it this process's root. Returns fds that must outlive the instance.
///
/// It is laid over the host's root and entered by `chroot`, which nothing without a capability can
/// leave, and which spares the wait that unmounting the host's tree would take.
pub fn enter(policy: &Policy, has_pid_namespace: bool) -> Result<Vec<OwnedFd>, StepError> {
    let (mut detached, terminal) = (detached(policy, has_pid_namespace)?, callers_terminal());
    for name in &policy.pins {
        pin(name).map_err(|error| during(format!("pin {}", quote(name)))(error))?;
    }

    let is_whole = detached.first().is_some_and(|first| first.path.as_os_str().is_empty());
    let root = if is_whole {
        detached.remove(0).fd
    } else {
        detached.sort_by(|a, b| a.path.cmp(&b.path));
        let mask = rustix::process::umask(Mode::empty());
        let root =
            skeleton(&detached).and_then(|root| set_attributes(&root, READ_ONLY, 0).map(|()| root));
        rustix::process::umask(mask);
        root.map_err(during("make the root"))?
    };
    attach(&root, CWD, "/".as_ref()).map_err(during("mount the root"))?;
    for DetachedMount { fd, path, .. } in &detached {
        attach(fd, &root, path)
            .map_err(|error| during(format!("attach {}", quote(path)))(error))?;
    }
    rustix::process::fchdir(&root)
        .and_then(|()| rustix::process::chroot("."))
        .map_err(during("enter the root"))?;
    for path in policy.container.iter().flat_map(|container| &container.masked_paths) {
        mask(path).map_err(|error| during(format!("mask {}", quote(path)))(error))?;
    }
    Ok(terminal.and_then(show_terminal).into_iter().collect())
}
