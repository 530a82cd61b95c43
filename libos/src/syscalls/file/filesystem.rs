//! Asking about the file system that holds a file.

use core::fmt::{self, Formatter};

use sedge_pal::file::metadata::Statfs;

use super::target::{AtFlags, find};
use crate::base::abi::Show;
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs::Dentry;

syscalls! { File:
    statfs(path: PathArg, status: Out<Statfs>);
    fstatfs(fd: Fd, status: Out<Statfs>);
}

flags! {
    MountFlags: u64 {
        ST_RDONLY, ST_NOSUID, ST_NODEV, ST_NOEXEC, ST_SYNCHRONOUS, ST_VALID = 0x20, ST_MANDLOCK,
        ST_NOATIME, ST_NODIRATIME, ST_RELATIME = 0x1000, ST_NOSYMFOLLOW = 0x2000,
    }
}

constants! {
    Filesystem: u64 {
        BTRFS_SUPER_MAGIC, CGROUP2_SUPER_MAGIC, DEVPTS_SUPER_MAGIC, EXT4_SUPER_MAGIC, F2FS_SUPER_MAGIC,
        FUSE_SUPER_MAGIC, HUGETLBFS_MAGIC, MSDOS_SUPER_MAGIC, NFS_SUPER_MAGIC, NSFS_MAGIC,
        OVERLAYFS_SUPER_MAGIC, PROC_SUPER_MAGIC, SYSFS_MAGIC, TMPFS_MAGIC, XFS_SUPER_MAGIC,
        ANON_INODE_FS_MAGIC = 0x0904_1934, PIPEFS_MAGIC = 0x5049_5045, RAMFS_MAGIC = 0x8584_58f6,
        SOCKFS_MAGIC = 0x534f_434b, SQUASHFS_MAGIC = 0x7371_7368,
    }
}

impl Show for Statfs {
    fn show(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (magic, flags) = (Filesystem(self.magic), MountFlags(self.flags));
        let fields: &[(&str, &dyn Show)] = &[
            ("f_type", &magic),
            ("f_bsize", &self.block_size),
            ("f_bavail", &self.available_blocks),
            ("f_flags", &flags),
        ];
        fields.show(f)
    }
}

fn statfs(task: &Task, path: PathArg, status: Out<Statfs>) -> Result<()> {
    status.write(&filesystem_of(task, &find(task, Fd::AT_FDCWD, path, AtFlags::FOLLOW)?)?)
}

fn fstatfs(task: &Task, fd: Fd, status: Out<Statfs>) -> Result<()> {
    status.write(&filesystem_of(task, &task.file(fd)?.into())?)
}

fn filesystem_of(task: &Task, dentry: &Dentry) -> Result<Statfs> {
    let mut stat = dentry.filesystem(task).statfs(task, dentry)?;
    if dentry.is_read_only(task) {
        stat.flags |= MountFlags::ST_RDONLY.0;
    }
    if dentry.mount(task).is_some() {
        let mut flags = MountFlags(stat.flags);
        flags.set(MountFlags::ST_NOSUID, dentry.is_nosuid(task));
        stat.flags = flags.0;
    }
    Ok(stat)
}
