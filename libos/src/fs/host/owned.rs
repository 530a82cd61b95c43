//! The calls on host files in which the guest's owners, set-ID bits, devices and file capabilities
//! have a part. Each leaves it all to the host for a guest that has none of those.

use libc::{O_ACCMODE, O_CREAT, O_EXCL, O_PATH, O_TMPFILE, O_TRUNC, S_IFDIR, S_IFMT, S_IFREG};
use sedge_pal::file::directory::Name;
use sedge_pal::file::path::OpenHow;
use sedge_pal::guest::{Sink, Source};

use super::acl;
use super::lookup::open_name;
use crate::base::abi::dirent::{parse_record, records, set_type};
use crate::base::accessor::{Accessor, SET_ID};
use crate::base::caller::Caller;
use crate::base::owners::{CAPABILITY_XATTR, Owners, parse_file_capabilities};
use crate::base::ownership::Uses;
use crate::base::prelude::*;
use crate::vfs::owners::{self, HostInode, NewInode, is_device, is_in_overlay, tracks_owners};
use crate::vfs::{Component, DirEntry, File, New, Origin, Step, TO_DIRECTORY, has, open_device};

/// Whether `how` may make a file that needs a record, or that takes the number of one with a record.
#[inline(always)]
pub(super) fn may_create(caller: &dyn Caller, origin: Origin, how: OpenHow) -> bool {
    (has(how, O_CREAT) || has(how, O_TMPFILE))
        && NewInode::is_special(caller, origin, how.mode as u32)
}

#[inline(always)]
pub(super) fn may_have_devices(caller: &dyn Caller, origin: Origin) -> bool {
    let uses = caller.ownership().uses();
    uses.contains(Uses::DEVICES)
        || uses.contains(Uses::OVERLAYS) && is_in_overlay(caller.config(), origin)
}

/// Has `create` make a regular file in `directory`.
pub(super) fn create_file(
    caller: &dyn Caller,
    directory: &File,
    how: OpenHow,
    create: impl FnOnce(OpenHow) -> Result<File>,
) -> Result<File> {
    if !may_create(caller, directory.origin, how) {
        return create(how);
    }
    NewInode::new(caller, directory, S_IFREG | how.mode as u32, 0)?.make_file(how, create)
}

/// Opens the last name of a path for which [`may_create`] holds. The host does not tell whether it
/// has made the file, so it is asked for one thing at a time.
#[inline(never)]
pub(super) fn open_or_create(
    caller: &dyn Caller,
    directory: &File,
    name: Component<'_>,
    how: OpenHow,
) -> Result<Step> {
    let open = |how| open_name(caller.config(), directory, name, how);
    if has(how, O_TMPFILE) {
        let flags = TO_DIRECTORY.flags | how.flags & libc::O_NOFOLLOW as u64;
        return Ok(match open(OpenHow { flags, ..TO_DIRECTORY })? {
            Step::Opened(found) => Step::Reached(found.into()),
            link => link,
        });
    }
    let new = NewInode::new(caller, directory, S_IFREG | how.mode as u32, 0)?;
    loop {
        let exclusive = OpenHow { flags: how.flags | O_EXCL as u64, ..how };
        let created = new.make_file(exclusive, |how| match open(how)? {
            Step::Opened(file) => Ok(file),
            _ => Err(EEXIST),
        });
        if !matches!(created, Err(EEXIST)) || has(how, O_EXCL) {
            return created.map(Step::Opened);
        }
        match open(OpenHow { flags: how.flags & !(O_CREAT as u64), mode: 0, ..how }) {
            Err(ENOENT) => {}
            Ok(Step::Opened(file))
                if how.flags & O_ACCMODE as u64 == 0
                    && file.host.stat()?.file_type() == S_IFDIR =>
            {
                return Err(EISDIR);
            }
            Ok(Step::Opened(file)) => return opened_existing(caller, file, how).map(Step::Opened),
            step => return step,
        }
    }
}

/// Gives the device in place of the empty file that stands for one.
#[inline(always)]
pub(super) fn opened_existing(caller: &dyn Caller, file: File, how: OpenHow) -> Result<File> {
    #[inline(never)]
    fn look(caller: &dyn Caller, file: File, how: OpenHow) -> Result<File> {
        let inode = HostInode::of(caller, &file)?;
        if how.flags & (O_ACCMODE | O_TRUNC) as u64 != 0 && inode.capabilities()?.is_some() {
            caller.ownership().note(Uses::FILE_CAPABILITIES);
        }
        let seen = inode.guest_status();
        match is_device(seen.mode) && inode.status.file_type() == S_IFREG {
            true => open_device(caller, Owners::of(&seen), how),
            false => Ok(file),
        }
    }
    let needs_look = may_have_devices(caller, file.origin)
        && how.flags & (O_PATH | libc::O_DIRECTORY) as u64 == 0;
    if needs_look { look(caller, file, how) } else { Ok(file) }
}

/// The type that the guest sees of the entries that the host lists in `directory`.
fn guest_types(caller: &dyn Caller, directory: &File) -> Result<impl Fn(u64, u32) -> u32> {
    let (table, device) = (owners::records(caller), directory.host.stat()?.device);
    Ok(move |inode, host_type| {
        let table = table.filter(|_| host_type == S_IFREG);
        let record = table.and_then(|table| Owners::recorded(table, (device, inode)).ok()?);
        record.filter(|it| is_device(it.mode)).map_or(host_type, |it| it.mode & S_IFMT)
    })
}

pub(super) fn show_devices(
    caller: &dyn Caller,
    directory: &File,
    entries: &mut [DirEntry],
) -> Result<()> {
    let guest_type = guest_types(caller, directory)?;
    entries.iter_mut().for_each(|entry| entry.mode = guest_type(entry.inode, entry.mode));
    Ok(())
}

/// `getdents64` where [`may_have_devices`] holds.
pub(super) fn read_directory(
    caller: &dyn Caller,
    directory: &File,
    buffer: GuestAddr,
    len: usize,
) -> Result<usize> {
    let mut bytes = vec![0; directory.host.read_entries(Sink::guest(buffer, len))?];
    pal::guest::read(buffer, &mut bytes)?;
    let guest_type = guest_types(caller, directory)?;
    for record in records(&mut bytes) {
        if let Some((_, inode, host_type)) = parse_record(record) {
            set_type(record, guest_type(inode, host_type));
        }
    }
    pal::guest::write(buffer, &bytes).map(|()| bytes.len())
}

pub(super) fn create(
    caller: &dyn Caller,
    directory: &File,
    name: &[u8],
    new: New<'_>,
) -> Result<()> {
    let name = Name { directory: &directory.host, name };
    let make = |mode, device, make: &dyn Fn() -> Result<()>| match NewInode::is_special(
        caller,
        directory.origin,
        mode,
    ) {
        true => NewInode::new(caller, directory, mode, device)?.make_entry(name, make),
        false => make(),
    };
    match new {
        New::Directory(mode) => make(S_IFDIR, 0, &|| name.make_directory(mode)),
        New::Symlink(target) => make(libc::S_IFLNK, 0, &|| name.make_symlink(target)),
        New::Node(mode, device) => {
            let mode = if mode & S_IFMT == 0 { S_IFREG | mode } else { mode };
            let on_host = if is_device(mode) { S_IFREG } else { mode & S_IFMT };
            make(mode, device, &|| name.make_node(on_host | mode & 0o1777, 0))
        }
        New::HardLink(old) => link(caller, name, old.host_file().ok_or(EXDEV)?),
    }
}

/// The record of a file that has no name would not last.
fn link(caller: &dyn Caller, name: Name<'_>, old: &File) -> Result<()> {
    let inode =
        tracks_owners(caller, old.origin).then(|| HostInode::of(caller, old)).transpose()?;
    let unnamed = inode.filter(|inode| inode.status.links == 0).map(|inode| inode.guest_status());
    name.make_link(&old.host)?;
    unnamed.map_or(Ok(()), |seen| HostInode::of(caller, old)?.set(Owners::of(&seen)))
}

pub(super) fn change_mode(caller: &dyn Caller, file: &File, mode: u32) -> Result<()> {
    if mode & SET_ID == 0 && !tracks_owners(caller, file.origin) {
        return file.host.set_mode(mode);
    }
    let inode = HostInode::of(caller, file)?;
    let old = Owners::of(&inode.guest_status());
    inode.change_mode(Owners { mode: old.mode & S_IFMT | mode & 0o7777, ..old })
}

/// The host is asked too, since it keeps the time of the change. Outside a container, it is given no
/// id but its own groups.
pub(super) fn change_owners(caller: &dyn Caller, file: &File, uid: u32, gid: u32) -> Result<()> {
    const SAME: u32 = u32::MAX;
    let config = caller.config();
    let own = |id, guest, host| (id == SAME).then_some(SAME).or((id == guest).then_some(host));
    // As when root gives its own file to itself, which SQLite does at each commit.
    if !tracks_owners(caller, file.origin)
        && let Some((uid, gid)) =
            own(uid, config.uid, config.host_uid).zip(own(gid, config.gid, config.host_gid))
        && file.host.set_owners(uid, gid).is_ok()
    {
        return Ok(());
    }
    let inode = HostInode::of(caller, file)?;
    let old = inode.guest_status();
    let is_real = config.has_real_owners() && file.origin.mount.is_some();
    let host_gid = match gid {
        _ if is_real => gid,
        _ if inode.status.uid != config.host_uid => SAME,
        _ if gid == config.gid => config.host_gid,
        _ if owners::is_host_group(config, file.origin, gid) => gid,
        _ => SAME,
    };
    file.host.set_owners(if is_real { uid } else { SAME }, host_gid)?;
    // The host's own set-ID bits may have gone.
    let is_same = inode.status.mode & SET_ID == 0 && [SAME, inode.status.gid].contains(&host_gid);
    let inode = if is_same && !is_real { inode } else { HostInode::of(caller, file)? };
    if old.file_type() != S_IFDIR {
        inode.set_capabilities(None)?;
    }
    inode.set(Owners {
        uid: if uid == SAME { old.uid } else { uid },
        gid: if gid == SAME { old.gid } else { gid },
        mode: Accessor::of(caller).mode_after_chown(caller, &old),
        ..Owners::of(&old)
    })
}

/// What has been set as the file's `security.capability`. One that the host has is not.
fn capabilities(caller: &dyn Caller, file: &File) -> Result<Option<Vec<u8>>> {
    match owners::records(caller).filter(|_| tracks_owners(caller, file.origin)) {
        Some(_) => HostInode::of(caller, file)?.capabilities(),
        None => Ok(None),
    }
}

pub(super) fn get_xattr(
    caller: &dyn Caller,
    file: &File,
    name: &[u8],
    to: Sink<'_>,
) -> Result<usize> {
    match (name == CAPABILITY_XATTR).then(|| capabilities(caller, file)).transpose()?.flatten() {
        Some(value) => to.fill(&value),
        None => acl::get(caller.config(), &file.host, name, to),
    }
}

pub(super) fn list_xattrs(caller: &dyn Caller, file: &File, to: Sink<'_>) -> Result<usize> {
    const XATTR_LIST_MAX: usize = 64 << 10;
    if capabilities(caller, file)?.is_none() {
        return file.host.list_attributes(to);
    }
    let mut names = vec![0; XATTR_LIST_MAX];
    let len = file.host.list_attributes(Sink::own(&mut names))?;
    let others = names[..len].split_inclusive(|&byte| byte == 0);
    let own = [CAPABILITY_XATTR, b"\0"].concat();
    let all: Vec<_> = others.filter(|&name| name != own).chain([&own[..]]).collect();
    to.fill(&all.concat())
}

pub(super) fn set_xattr(
    caller: &dyn Caller,
    file: &File,
    (name, value): (&[u8], Source<'_>),
    flags: u32,
) -> Result<()> {
    if name == CAPABILITY_XATTR {
        return match (flags as i32, capabilities(caller, file)?) {
            (libc::XATTR_CREATE, Some(_)) => Err(EEXIST),
            (libc::XATTR_REPLACE, None) => Err(ENODATA),
            _ => change_capabilities(caller, file, Some(&parse_file_capabilities(&value)?)),
        };
    } else if name != acl::ACCESS || !tracks_owners(caller, file.origin) {
        return acl::set(caller.config(), &file.host, (name, value), flags);
    }
    // An access control list sets the permissions too, and `cp` and `sed` set them by one.
    let old = Owners::of(&HostInode::of(caller, file)?.guest_status());
    acl::set(caller.config(), &file.host, (name, value), flags)?;
    let inode = HostInode::of(caller, file)?;
    inode.set(Owners { mode: old.mode & !0o777 | inode.status.mode & 0o777, ..old })
}

pub(super) fn remove_xattr(caller: &dyn Caller, file: &File, name: &[u8]) -> Result<()> {
    match name {
        CAPABILITY_XATTR if capabilities(caller, file)?.is_some() => {
            change_capabilities(caller, file, None)
        }
        CAPABILITY_XATTR => file.host.attribute(name, Sink::own(&mut [])).and(Err(EPERM)),
        _ => file.host.remove_attribute(name),
    }
}

/// A `chown` that changes nothing has the host note the time.
fn change_capabilities(caller: &dyn Caller, file: &File, value: Option<&[u8]>) -> Result<()> {
    file.host.set_owners(u32::MAX, u32::MAX)?;
    let inode = HostInode::of(caller, file)?;
    inode.set_capabilities(value)?;
    inode.set(Owners::of(&inode.guest_status()))
}
