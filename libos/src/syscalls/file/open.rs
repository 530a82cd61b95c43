//! Opening files.

use core::fmt::{self, Formatter};

use sedge_pal::file::path::OpenHow;

use crate::base::abi::{AccessMode, Mode, OpenFlags, Path, Show, read_extensible, read_string};
use crate::base::prelude::*;
use crate::objects::host::HostFile;
use crate::process::Task;
use crate::vfs;
use crate::vfs::File;

syscalls! { File:
    open(path: PathArg, flags: OpenFlags, mode: Mode);
    creat(path: PathArg, mode: Mode);
    openat(directory: Fd, path: PathArg, flags: OpenFlags, mode: Mode);
    openat2(directory: Fd, path: PathArg, how: In<GuestOpenHow>, size: usize);
    memfd_create(name: PathArg, flags: MemoryFileFlags);
}

flags! {
    ResolveFlags: u64 {
        RESOLVE_NO_XDEV, RESOLVE_NO_MAGICLINKS, RESOLVE_NO_SYMLINKS, RESOLVE_BENEATH, RESOLVE_IN_ROOT,
        RESOLVE_CACHED,
    }
}

flags! {
    MemoryFileFlags: u32 {
        MFD_CLOEXEC, MFD_ALLOW_SEALING, MFD_HUGETLB, MFD_NOEXEC_SEAL, MFD_EXEC, MFD_HUGE_1GB, MFD_HUGE_2MB,
    }
}

#[derive(Clone, Copy, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
#[repr(C)]
struct GuestOpenHow {
    flags: u64,
    mode: u64,
    resolve: ResolveFlags,
}

impl Show for GuestOpenHow {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (flags, mode) = (OpenFlags(self.flags as u32), Mode(self.mode as u32));
        let fields: &[(&str, &dyn Show)] =
            &[("flags", &flags), ("mode", &mode), ("resolve", &self.resolve)];
        fields.show(f)
    }
}

const PERMISSIONS: u32 = 0o7777;
/// The bit that sets `O_TMPFILE` apart from `O_DIRECTORY`.
const UNNAMED: OpenFlags = OpenFlags::O_TMPFILE.difference(OpenFlags::O_DIRECTORY);
const CREATING: OpenFlags = OpenFlags::O_CREAT.union(UNNAMED);
/// All that means anything beside `O_PATH`.
const FOR_PATH: OpenFlags =
    OpenFlags((libc::O_PATH | libc::O_DIRECTORY | libc::O_NOFOLLOW | libc::O_CLOEXEC) as u32);

fn check_combination(flags: OpenFlags) -> Result<()> {
    let is_read_only = flags.0 & AccessMode::O_ACCMODE.0 == AccessMode::O_RDONLY.0;
    let is_wrong = flags.contains(OpenFlags::O_CREAT | OpenFlags::O_DIRECTORY)
        || flags.contains(UNNAMED) && (is_read_only || !flags.contains(OpenFlags::O_DIRECTORY))
        || flags.contains(OpenFlags::O_PATH) && !FOR_PATH.contains(flags);
    if is_wrong { Err(EINVAL) } else { Ok(()) }
}

fn open(task: &Task, path: PathArg, flags: OpenFlags, mode: Mode) -> Result<Fd> {
    openat(task, Fd::AT_FDCWD, path, flags, mode)
}

fn creat(task: &Task, path: PathArg, mode: Mode) -> Result<Fd> {
    open(task, path, OpenFlags((libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC) as u32), mode)
}

/// Unlike `openat2`, it ignores whatever has no meaning.
fn openat(task: &Task, directory: Fd, path: PathArg, flags: OpenFlags, mode: Mode) -> Result<Fd> {
    let meaningful = match flags.contains(OpenFlags::O_PATH) {
        true => FOR_PATH.0,
        false => OpenFlags::all().0 | AccessMode::O_ACCMODE.0,
    };
    let flags = OpenFlags(flags.0 & meaningful);
    let mode = if flags.intersects(CREATING) { mode.0 & PERMISSIONS } else { 0 };
    install(task, directory, path, flags, mode, ResolveFlags::empty())
}

fn openat2(
    task: &Task,
    directory: Fd,
    path: PathArg,
    how: In<GuestOpenHow>,
    size: usize,
) -> Result<Fd> {
    let how = read_extensible(how, size)?;
    let flags = OpenFlags(how.flags.try_into().map_err(|_| EINVAL)?).known()?;
    let resolve = how.resolve.known()?;
    let largest_mode = if flags.intersects(CREATING) { PERMISSIONS } else { 0 };
    if resolve.contains(ResolveFlags::RESOLVE_BENEATH | ResolveFlags::RESOLVE_IN_ROOT)
        || how.mode > largest_mode.into()
    {
        return Err(EINVAL);
    }
    if resolve.contains(ResolveFlags::RESOLVE_CACHED)
        && flags.intersects(CREATING | OpenFlags::O_TRUNC)
    {
        return check_combination(flags).and(Err(EAGAIN));
    }
    install(task, directory, path, flags, how.mode as u32, resolve)
}

fn install(
    task: &Task,
    directory: Fd,
    path: PathArg,
    flags: OpenFlags,
    mode: u32,
    resolve: ResolveFlags,
) -> Result<Fd> {
    check_combination(flags)?;
    let (given, mut path) = (path, Path::new());
    given.read_into(&mut path)?;
    if path.is_empty() {
        return Err(ENOENT);
    }
    let reserved = task.files().reserve()?;
    let how = OpenHow {
        flags: flags.difference(OpenFlags::O_CLOEXEC).0.into(),
        mode: mode.into(),
        resolve: resolve.0,
    };
    let file = task.block(
        #[inline(always)]
        || vfs::open_sparing_programs(task, task.registry(), (directory, &path), how),
    )?;
    Ok(reserved.install(file, flags.contains(OpenFlags::O_CLOEXEC)))
}

fn memfd_create(task: &Task, name: PathArg, flags: MemoryFileFlags) -> Result<Fd> {
    const NAME_ROOM: usize = 250;
    let name = read_string(name.0, NAME_ROOM)
        .map_err(|error| if error == ENAMETOOLONG { EINVAL } else { error })?;
    let host = pal::fd::memfd(&name, (flags | MemoryFileFlags::MFD_CLOEXEC).0)?;
    vfs::owners::own_unnamed(task, &host)?;
    task.files().install(File::new(host, HostFile), flags.contains(MemoryFileFlags::MFD_CLOEXEC))
}
