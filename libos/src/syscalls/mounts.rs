//! Asking about the guest's mounts. The answers are those of `/proc/self/mountinfo`.

use core::fmt::{self, Formatter};

use sedge_pal::file::metadata::Statfs;
use sedge_pal::file::path::OpenHow;
use zerocopy::{FromZeros, IntoBytes};

use super::file::target::{AtFlags, find};
use crate::base::abi::{Arg, Call, Hex, read_extensible};
use crate::base::prelude::*;
use crate::fs::proc::mounts::{Row, filesystems, id, rows};
use crate::fs::proc::namespaces;
use crate::process::Task;
use crate::vfs::{self, below_root};

syscalls! { File:
    listmount(request: In<Request>, ids: GuestAddr, room: usize, flags: ListFlags);
    statmount(request: In<Request>, status: GuestAddr, size: usize, flags: StatFlags);
    ustat(device: Hex, status: Out<Space>);
    sysfs(question: Question, subject: Subject, name: GuestAddr);
    open_tree(directory: Fd, path: PathArg, flags: TreeFlags),
        partial("OPEN_TREE_CLONE gets EPERM: the manifest alone decides the mounts");
}

flags! { ListFlags: u32 { LISTMOUNT_REVERSE = 1 } }
flags! { StatFlags: u32 { STATMOUNT_BY_FD = 1 } }
flags! {
    TreeFlags: u32 {
        OPEN_TREE_CLONE = 1, OPEN_TREE_NAMESPACE = 2, OPEN_TREE_CLOEXEC = 0o2000000,
        AT_SYMLINK_NOFOLLOW, AT_NO_AUTOMOUNT, AT_EMPTY_PATH, AT_RECURSIVE,
    }
}
flags! {
    Parts: u64 {
        STATMOUNT_SB_BASIC = 1, STATMOUNT_MNT_BASIC = 2, STATMOUNT_PROPAGATE_FROM = 4,
        STATMOUNT_MNT_ROOT = 8, STATMOUNT_MNT_POINT = 0x10, STATMOUNT_FS_TYPE = 0x20,
        STATMOUNT_MNT_NS_ID = 0x40, STATMOUNT_SB_SOURCE = 0x200, STATMOUNT_SUPPORTED_MASK = 0x1000,
    }
}

abi_struct! {
    /// The first version of Linux's `struct mnt_id_req`. A namespace's id may follow.
    Request { size: u32, fd: Fd, mnt_id: u64, param: u64 }
}

abi_struct! {
    /// Linux's `struct statmount`. The strings follow it, and it has their offsets.
    Status {
        size: u32,
        options: u32,
        mask: Parts,
        device: [u32; 2],
        magic: u64,
        superblock_flags: u32,
        filesystem: u32,
        id: u64,
        parent: u64,
        short_id: u32,
        short_parent: u32,
        attributes: u64,
        propagation: u64,
        _peers: [u64; 3],
        root: u32,
        point: u32,
        namespace: u64,
        subtype: u32,
        source: u32,
        _option_arrays: [u32; 4],
        supported: Parts,
        _spare: [u64; 45],
    }
}

const _: () = assert!(size_of::<Status>() == 512);

abi_struct! {
    /// Linux's `struct ustat`.
    Space { f_tfree: u32, _padding: u32, f_tinode: u64, _names: [u64; 2] }
}

/// What `STATX_MNT_ID_UNIQUE` adds to the id in `mountinfo`.
const UNIQUE: u64 = 1 << 31;

pub(super) fn unique(id: u32) -> u64 {
    UNIQUE + u64::from(id)
}

/// Linux's `copy_mnt_id_req`. The instance is the only mount namespace.
fn read_request(task: &Task, from: In<Request>, is_by_fd: bool) -> Result<Request> {
    let size = In::<u32>::new(from.0).read()? as usize;
    let namespace = match size.checked_sub(size_of::<Request>()) {
        Some(8..) => read_extensible(In::<[u64; 4]>::new(from.0), size)?[3],
        Some(more) => {
            let mut id = 0_u64;
            pal::guest::read(from.at(1).0, &mut id.as_mut_bytes()[..more]).map(|()| id)?
        }
        None => return Err(EINVAL),
    };
    let request = from.read()?;
    if is_by_fd {
        return if request.mnt_id | namespace == 0 { Ok(request) } else { Err(EINVAL) };
    }
    if request.fd.0 != 0 && namespace != 0 || request.mnt_id <= UNIQUE {
        return Err(EINVAL);
    }
    if request.fd.0 != 0 && super::namespaces::kind_of(task, request.fd)? != Some(libc::CLONE_NEWNS)
    {
        return Err(EINVAL);
    }
    if namespace == 0 || namespace == namespace_id(task)? { Ok(request) } else { Err(ENOENT) }
}

fn namespace_id(task: &Task) -> Result<u64> {
    Ok(namespaces::target(task, "mnt").stat(task)?.inode)
}

fn is_below(all: &[Row], row: &Row, top: u32) -> bool {
    let parent = |row: &&Row| all.iter().find(|it| it.id == row.parent && it.id != row.id);
    core::iter::successors(Some(row), parent).take(all.len()).skip(1).any(|it| it.id == top)
}

fn listmount(
    task: &Task,
    request: In<Request>,
    ids: GuestAddr,
    room: usize,
    flags: ListFlags,
) -> Result<usize> {
    const LSMT_ROOT: u64 = u64::MAX;
    const MOST: usize = 1_000_000;
    let is_reversed = flags.known()?.contains(ListFlags::LISTMOUNT_REVERSE);
    if room > MOST {
        return Err(EOVERFLOW);
    }
    let Request { mnt_id, param: last, .. } = read_request(task, request, false)?;
    if (1..=UNIQUE).contains(&last) {
        return Err(EINVAL);
    }
    let all = rows(task)?;
    let top = match all.iter().find(|row| unique(row.id) == mnt_id) {
        None if mnt_id == LSMT_ROOT => None,
        None => return Err(ENOENT),
        Some(row) => Some(below_root(task, &row.path).map(|_| row.id).ok_or(EPERM)?),
    };
    let is_listed = |row: &&Row| {
        below_root(task, &row.path).is_some() && top.is_none_or(|top| is_below(&all, row, top))
    };
    let mut listed: Vec<_> = all.iter().filter(is_listed).map(|row| unique(row.id)).collect();
    listed.retain(|&id| last == 0 || if is_reversed { id < last } else { id > last });
    listed.sort_unstable_by_key(|&id| if is_reversed { !id } else { id });
    listed.truncate(room);
    Out::new(ids).write_all(&listed).map(|()| listed.len())
}

fn statfs_of(task: &Task, row: &Row) -> Result<Statfs> {
    let root = match task.mounts().anchor_at(&row.path) {
        Some(anchor) => anchor.dentry.clone(),
        None => vfs::lookup_globally(task, &row.path, true)?,
    };
    root.filesystem(task).statfs(task, &root)
}

/// The `MOUNT_ATTR_*` bits. `relatime` has none.
fn attributes(row: &Row) -> u64 {
    let bit = |option| match option {
        "ro" => libc::MOUNT_ATTR_RDONLY,
        "nosuid" => libc::MOUNT_ATTR_NOSUID,
        "nodev" => libc::MOUNT_ATTR_NODEV,
        "noexec" => libc::MOUNT_ATTR_NOEXEC,
        "noatime" => libc::MOUNT_ATTR_NOATIME,
        _ => 0,
    };
    row.options.split(',').chain([row.access]).fold(0, |bits, option| bits | bit(option))
}

fn statmount(
    task: &Task,
    request: In<Request>,
    to: GuestAddr,
    size: usize,
    flags: StatFlags,
) -> Result<()> {
    let is_by_fd = flags.known()?.contains(StatFlags::STATMOUNT_BY_FD);
    let Request { fd, mnt_id, param, .. } = read_request(task, request, is_by_fd)?;
    let id = match is_by_fd {
        true => unique(id(task.file(fd)?.origin.mount.ok_or(ENOENT)?)),
        false => mnt_id,
    };
    let row = rows(task)?.into_iter().find(|row| unique(row.id) == id).ok_or(ENOENT)?;
    let point = below_root(task, &row.path);
    if point.is_none() && !is_by_fd {
        return Err(EPERM);
    }
    let mut status = Status { mask: Parts::from_bits_truncate(param), ..Status::new_zeroed() };
    status.mask.set(
        Parts::STATMOUNT_MNT_POINT,
        point.is_some() && Parts(param).contains(Parts::STATMOUNT_MNT_POINT),
    );
    let mask = status.mask;
    if mask.contains(Parts::STATMOUNT_SB_BASIC) {
        status.device = [libc::major(row.device), libc::minor(row.device)];
        status.magic = statfs_of(task, &row)?.magic;
        status.superblock_flags = (row.access == "ro").into();
    }
    if mask.contains(Parts::STATMOUNT_MNT_BASIC) {
        (status.id, status.parent) = (id, unique(row.parent));
        (status.short_id, status.short_parent) = (row.id, row.parent);
        (status.attributes, status.propagation) = (attributes(&row), libc::MS_PRIVATE);
    }
    if mask.contains(Parts::STATMOUNT_MNT_NS_ID) {
        status.namespace = namespace_id(task)?;
    }
    if mask.contains(Parts::STATMOUNT_SUPPORTED_MASK) {
        status.supported = Parts::all();
    }
    // The offset 0 is that of an empty string, for the fields that are not filled.
    let mut strings = Vec::new();
    let mut add = |part, text: &[u8]| {
        if !mask.contains(part) {
            return 0;
        }
        strings.resize(strings.len().max(1), 0);
        let offset = strings.len() as u32;
        strings.extend(text.iter().chain(b"\0"));
        offset
    };
    status.filesystem = add(Parts::STATMOUNT_FS_TYPE, row.filesystem.as_bytes());
    status.root = add(Parts::STATMOUNT_MNT_ROOT, b"/");
    status.point = add(Parts::STATMOUNT_MNT_POINT, &point.unwrap_or_default());
    status.source = add(Parts::STATMOUNT_SB_SOURCE, row.filesystem.as_bytes());
    if !strings.is_empty() && size < size_of::<Status>() + strings.len() {
        return Err(EOVERFLOW);
    }
    let head = size.min(size_of::<Status>());
    status.size = (head + strings.len()) as u32;
    pal::guest::write(to, &[&status.as_bytes()[..head], &strings].concat())
}

fn ustat(task: &Task, Hex(device): Hex, to: Out<Space>) -> Result<()> {
    let row = rows(task)?.into_iter().find(|row| row.device == u64::from(device as u32));
    let Statfs { free_blocks, free_files, .. } = statfs_of(task, &row.ok_or(EINVAL)?)?;
    to.write(&Space { f_tfree: free_blocks as u32, f_tinode: free_files, ..Space::new_zeroed() })
}

/// The first argument of `sysfs`, whose values have no names.
type Question = i32;
const INDEX_OF_NAME: Question = 1;
const NAME_AT_INDEX: Question = 2;
const COUNT: Question = 3;

/// A name or an index, as the question has it.
#[derive(Clone, Copy)]
struct Subject(u64);

impl Arg for Subject {
    fn from_register(register: u64) -> Self {
        Self(register)
    }

    fn show_in(self, call: &Call<'_>, f: &mut Formatter<'_>) -> fmt::Result {
        match call.neighbour(-1) {
            INDEX_OF_NAME => PathArg::from_register(self.0).show_in(call, f),
            _ => (self.0 as u32).show_in(call, f),
        }
    }
}

/// It counts the lines of `/proc/filesystems`.
fn sysfs(task: &Task, question: Question, subject: Subject, to: GuestAddr) -> Result<usize> {
    let all = filesystems(task)?;
    match question {
        INDEX_OF_NAME => {
            let name = PathArg::from_register(subject.0).read()?;
            all.iter().position(|known| known.as_bytes() == &name[..]).ok_or(EINVAL)
        }
        NAME_AT_INDEX => {
            let name = all.get(subject.0 as u32 as usize).ok_or(EINVAL)?;
            pal::guest::write(to, &[name.as_bytes(), b"\0"].concat()).map(|()| 0)
        }
        COUNT => Ok(all.len()),
        _ => Err(EINVAL),
    }
}

/// Without a copy of the mount, it opens as `O_PATH` does.
fn open_tree(task: &Task, directory: Fd, path: PathArg, flags: TreeFlags) -> Result<Fd> {
    if flags.known()?.intersects(TreeFlags::OPEN_TREE_CLONE | TreeFlags::OPEN_TREE_NAMESPACE) {
        return Err(EPERM.because("the manifest alone decides the mounts"));
    } else if flags.contains(TreeFlags::AT_RECURSIVE) {
        return Err(EINVAL);
    }
    let (reserved, at) = (task.files().reserve()?, AtFlags::among(flags.0));
    let file = match &path.read()?[..] {
        [] => vfs::open_dentry(task, &find(task, directory, path, at)?, OpenHow::new(libc::O_PATH)),
        path => {
            let last = if at.follows() { 0 } else { libc::O_NOFOLLOW };
            vfs::open(task, directory, path, OpenHow::new(libc::O_PATH | last))
        }
    }?;
    Ok(reserved.install(file, flags.contains(TreeFlags::OPEN_TREE_CLOEXEC)))
}
