//! Extended attributes.

use sedge_pal::guest::{Sink, Source};

use super::target::{AtFlags, find, opened, resolve};
use crate::base::abi::{InBytes, OutBytes, Path, read_extensible, read_string};
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs;
use crate::vfs::{Change, Dentry};

const ACLS: &str = "only the host heeds an access control list, which holds the host's ids for all but the first user and group";

syscalls! { File:
    setxattr(path: PathArg, name: PathArg, value: InBytes, len: usize, flags: AttributeFlags), partial(ACLS);
    lsetxattr(path: PathArg, name: PathArg, value: InBytes, len: usize, flags: AttributeFlags), partial(ACLS);
    fsetxattr(fd: Fd, name: PathArg, value: InBytes, len: usize, flags: AttributeFlags), partial(ACLS);
    setxattrat(directory: Fd, path: PathArg, flags: AtFlags, name: PathArg, value: In<AttributeValue>, size: usize),
        partial(ACLS);
    getxattr(path: PathArg, name: PathArg, value: OutBytes, len: usize);
    lgetxattr(path: PathArg, name: PathArg, value: OutBytes, len: usize);
    fgetxattr(fd: Fd, name: PathArg, value: OutBytes, len: usize);
    getxattrat(directory: Fd, path: PathArg, flags: AtFlags, name: PathArg, value: In<AttributeValue>, size: usize);
    listxattr(path: PathArg, names: OutBytes, len: usize);
    llistxattr(path: PathArg, names: OutBytes, len: usize);
    flistxattr(fd: Fd, names: OutBytes, len: usize);
    listxattrat(directory: Fd, path: PathArg, flags: AtFlags, names: OutBytes, len: usize);
    removexattr(path: PathArg, name: PathArg);
    lremovexattr(path: PathArg, name: PathArg);
    fremovexattr(fd: Fd, name: PathArg);
    removexattrat(directory: Fd, path: PathArg, flags: AtFlags, name: PathArg);
}

flags! { AttributeFlags: u32 { XATTR_CREATE, XATTR_REPLACE } }
abi_struct! { AttributeValue { value: GuestAddr, size: u32, flags: AttributeFlags } }

/// How a call names its file, which is looked up only once the other arguments have been checked.
#[derive(Clone, Copy)]
enum Subject {
    Path(PathArg),
    Link(PathArg),
    Open(Fd),
    At(Fd, PathArg, AtFlags),
}

impl Subject {
    fn at(directory: Fd, path: PathArg, flags: AtFlags) -> Result<Self> {
        Ok(Self::At(directory, path, flags.known()?))
    }

    fn find(self, task: &Task) -> Result<Dentry> {
        match self {
            Self::Path(path) => find(task, Fd::AT_FDCWD, path, AtFlags::FOLLOW),
            Self::Link(path) => find(task, Fd::AT_FDCWD, path, AtFlags::AT_SYMLINK_NOFOLLOW),
            Self::Open(fd) => opened(task, fd).map(Dentry::from),
            Self::At(directory, path, flags) => {
                match flags.read_nullable(path, &mut Path::new())? {
                    [] if !flags.contains(AtFlags::AT_EMPTY_PATH) => Err(ENOENT),
                    [] if directory == Fd::AT_FDCWD => vfs::start(task, directory),
                    [] => Self::Open(directory).find(task),
                    path => resolve(task, directory, path, flags),
                }
            }
        }
    }
}

fn read_name(name: PathArg) -> Result<Path> {
    const NAME_ROOM: usize = 256;
    match read_string(name.0, NAME_ROOM) {
        Err(ENAMETOOLONG) => Err(ERANGE),
        Ok(name) if name.is_empty() => Err(ERANGE),
        name => name,
    }
}

fn set(
    task: &Task,
    subject: Subject,
    name: PathArg,
    value: GuestAddr,
    len: usize,
    flags: AttributeFlags,
) -> Result<()> {
    const LARGEST: usize = 64 << 10;
    let (flags, name) = (flags.known()?, read_name(name)?);
    if len > LARGEST {
        return Err(E2BIG);
    }
    subject.find(task)?.change(task, Change::SetXattr(&name, Source::guest(value, len), flags.0))
}

fn get(
    task: &Task,
    subject: Subject,
    name: PathArg,
    value: GuestAddr,
    len: usize,
) -> Result<usize> {
    let name = read_name(name)?;
    subject.find(task)?.get_xattr(task, &name, Sink::guest(value, len))
}

fn list(task: &Task, subject: Subject, names: OutBytes, len: usize) -> Result<usize> {
    let dentry = subject.find(task)?;
    dentry.filesystem(task).list_xattrs(task, &dentry, Sink::guest(names.0, len))
}

fn remove(task: &Task, subject: Subject, name: PathArg) -> Result<()> {
    let name = read_name(name)?;
    subject.find(task)?.change(task, Change::RemoveXattr(&name))
}

/// Defines the four calls that name their file in one way.
macro_rules! family {
    ($variant:ident($type:ty): $set:ident, $get:ident, $list:ident, $remove:ident) => {
        fn $set(
            task: &Task,
            file: $type,
            name: PathArg,
            value: InBytes,
            len: usize,
            flags: AttributeFlags,
        ) -> Result<()> {
            set(task, Subject::$variant(file), name, value.0, len, flags)
        }

        fn $get(
            task: &Task,
            file: $type,
            name: PathArg,
            value: OutBytes,
            len: usize,
        ) -> Result<usize> {
            get(task, Subject::$variant(file), name, value.0, len)
        }

        fn $list(task: &Task, file: $type, names: OutBytes, len: usize) -> Result<usize> {
            list(task, Subject::$variant(file), names, len)
        }

        fn $remove(task: &Task, file: $type, name: PathArg) -> Result<()> {
            remove(task, Subject::$variant(file), name)
        }
    };
}

family!(Path(PathArg): setxattr, getxattr, listxattr, removexattr);
family!(Link(PathArg): lsetxattr, lgetxattr, llistxattr, lremovexattr);
family!(Open(Fd): fsetxattr, fgetxattr, flistxattr, fremovexattr);

fn setxattrat(
    task: &Task,
    directory: Fd,
    path: PathArg,
    flags: AtFlags,
    name: PathArg,
    value: In<AttributeValue>,
    size: usize,
) -> Result<()> {
    let value = read_extensible(value, size)?;
    set(
        task,
        Subject::at(directory, path, flags)?,
        name,
        value.value,
        value.size as usize,
        value.flags,
    )
}

fn getxattrat(
    task: &Task,
    directory: Fd,
    path: PathArg,
    flags: AtFlags,
    name: PathArg,
    value: In<AttributeValue>,
    size: usize,
) -> Result<usize> {
    let value = read_extensible(value, size)?;
    if !value.flags.is_empty() {
        return Err(EINVAL);
    }
    get(task, Subject::at(directory, path, flags)?, name, value.value, value.size as usize)
}

fn listxattrat(
    task: &Task,
    directory: Fd,
    path: PathArg,
    flags: AtFlags,
    names: OutBytes,
    len: usize,
) -> Result<usize> {
    list(task, Subject::at(directory, path, flags)?, names, len)
}

fn removexattrat(
    task: &Task,
    directory: Fd,
    path: PathArg,
    flags: AtFlags,
    name: PathArg,
) -> Result<()> {
    remove(task, Subject::at(directory, path, flags)?, name)
}
