//! Fills a container's `/dev`, and makes `linux.devices`.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, Uid};
use rustix::io::Errno;

use super::{calls, files};
use crate::spec::{DEFAULT_DEVICES, Device};

const LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];

fn make_node(root: BorrowedFd<'_>, device: &Device) -> Result<()> {
    let Device { path, kind, major, minor, file_mode, uid, gid } = device;
    let (kind, number) = match kind.as_str() {
        "c" | "u" => (FileType::CharacterDevice, fs::makedev(*major, *minor)),
        "b" => (FileType::BlockDevice, fs::makedev(*major, *minor)),
        "p" => (FileType::Fifo, 0),
        _ => bail!("there is no type {kind:?}"),
    };
    ensure!(*uid != u32::MAX && *gid != u32::MAX, "{} is no id", u32::MAX);
    let (above, name) = path.parent().zip(path.file_name()).context("it has no name")?;
    let (_, directory) = files::resolve(root, above, Some(FileType::Directory))?;
    let is_it =
        |found: fs::Stat| (FileType::from_raw_mode(found.st_mode), found.st_rdev) == (kind, number);
    match fs::mknodat(&directory, name, kind, Mode::from(file_mode.unwrap_or(0o666)), number) {
        Ok(()) => {
            let (uid, gid) = (Some(Uid::from_raw(*uid)), Some(Gid::from_raw(*gid)));
            fs::chownat(&directory, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)?;
        }
        Err(Errno::EXIST) => {
            ensure!(
                is_it(fs::statat(&directory, name, AtFlags::SYMLINK_NOFOLLOW)?),
                "another file is there"
            )
        }
        // A user namespace can only borrow the host's.
        Err(Errno::PERM) => {
            let node = calls::host_device(path)?;
            ensure!(is_it(fs::fstat(&node)?), "the host's is another device");
            calls::attach(node, files::resolve(root, path, Some(FileType::RegularFile))?.1)?;
        }
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

/// With `is_new`, `/dev` is the container's own and gets what every container has.
pub fn fill(root: BorrowedFd<'_>, given: &[Device], is_new: bool) -> Result<()> {
    // The host's would make terminals outside the instance.
    for device in given.iter().filter(|device| device.path != Path::new("/dev/ptmx")) {
        make_node(root, device)
            .with_context(|| format!("linux.devices: cannot make {:?}", device.path))?;
    }
    if !is_new {
        return Ok(());
    }
    let (_, directory) = files::resolve(root, "/dev".as_ref(), None)?;
    let is_free =
        |name: &str| fs::statat(directory.as_fd(), name, AtFlags::SYMLINK_NOFOLLOW).is_err();
    for (name, major, minor) in DEFAULT_DEVICES.into_iter().filter(|it| is_free(it.0)) {
        let path = Path::new("/dev").join(name);
        make_node(root, &Device { path, kind: "c".into(), major, minor, ..Device::default() })
            .with_context(|| format!("cannot make /dev/{name}"))?;
    }
    for (name, target) in LINKS.into_iter().filter(|it| is_free(it.0)) {
        fs::symlinkat(target, &directory, name)
            .with_context(|| format!("cannot make /dev/{name}"))?;
    }
    Ok(())
}
