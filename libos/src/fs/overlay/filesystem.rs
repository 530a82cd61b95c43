//! The overlay's side of the VFS. It checks no permission, and the VFS goes by its `stat`.

use sedge_pal::fd::Stat;
use sedge_pal::file::metadata::{Statfs, Statx};
use sedge_pal::guest::Sink;

use super::index::Xattrs;
use super::layers::{Layers, optional, upper_number};
use super::lower::{birth, open_beneath};
use super::mount::{Mount, NAME, Node, Superblock, place_of};
use super::records::Flags;
use crate::base::caller::Caller;
use crate::base::config::{Config, MountSpec};
use crate::base::path::{split_first, split_last, strip_directory};
use crate::base::prelude::*;
use crate::base::text::digest;
use crate::fs::host::HostFs;
use crate::process::Task;
use crate::vfs::{
    Change, Component, Dentry, DirEntry, Entry, File, FileSystem, Intent, Link, MappedFile,
    MountInfo, Mutability, New, Origin, PathLimits, Purpose, Resolved, Step, VirtualPath,
};

pub(crate) struct OverlayFs;

fn mount_of<'a>(caller: &'a dyn Caller, dentry: &Dentry) -> Result<Mount<'a>> {
    Mount::of(Task::of(caller), dentry.origin())
}

/// Where a file's extended attributes are.
enum Attributes {
    Lower(Xattrs),
    Upper(Dentry),
}

impl Mount<'_> {
    fn stat_node(&self, node: &Node) -> Result<Stat> {
        self.stat_open(node, None)
    }

    /// `open` is a lower file's status by its fd.
    fn stat_open(&self, node: &Node, open: Option<Stat>) -> Result<Stat> {
        let of_upper = |file: Arc<File>| HostFs.stat(self.task, &file.into());
        match node {
            Node::Upper(file) => self.stat_upper(of_upper(file.clone())?),
            Node::Lower(path, mode) => {
                self.stat_lower((path, open), *mode == libc::S_IFDIR, |stub| {
                    of_upper(self.upper(stub))
                })
            }
        }
    }

    /// Of a directory on the way to a mount that neither tree has.
    fn stat_missing(&self, path: &[u8]) -> Result<Stat> {
        let (inode, (uid, gid)) = (upper_number(digest(path) >> 14 | 1 << 50), self.layers.ids);
        let root = self.stat_node(&Node::Lower(Vec::new(), libc::S_IFDIR))?;
        Ok(Stat { inode, links: 2, mode: libc::S_IFDIR | 0o755, uid, gid, ..root })
    }

    fn attributes(&self, dentry: &Dentry) -> Result<Attributes> {
        let node = self.node(dentry)?;
        let inode = match &node {
            Some(Node::Lower(path, _)) => self.find(path)?.0,
            Some(Node::Upper(file)) => self.origin_of(&file.host.stat()?)?,
            None => None,
        };
        let from_lower = |path: &[u8]| self.layers.lower.xattrs(path).map(Attributes::Lower);
        match (node, inode) {
            (None, _) => Ok(Attributes::Lower(Vec::new())),
            (_, Some(inode)) if inode.has(Flags::REMOVED) => Ok(Attributes::Lower(Vec::new())),
            (_, Some(inode)) if !inode.has(Flags::HAS_STATUS) => from_lower(&inode.path()),
            (Some(Node::Lower(path, _)), None) => from_lower(&path),
            (Some(node), _) => Ok(Attributes::Upper(self.copy_up(&node)?.0.into())),
        }
    }
}

impl FileSystem for OverlayFs {
    fn name(&self) -> &'static str {
        NAME
    }

    fn mutability(&self) -> Mutability {
        Mutability::Writable
    }

    fn mount(&self, spec: &MountSpec, origin: Origin) -> Result<Dentry> {
        Ok(VirtualPath::directory(NAME, spec.path.clone(), origin).into())
    }

    fn private(&self, spec: &MountSpec, config: &Config) -> Result<Option<File>> {
        let (layers, directory) = Layers::open(spec, config)?;
        Ok(Some(File::new(directory, Superblock(Arc::new(layers)))))
    }

    fn mount_path(&self, _: &Dentry, path: &[u8], origin: Origin) -> Result<Dentry> {
        Ok(VirtualPath::directory(NAME, path.to_vec(), origin).into())
    }

    fn describe(&self, _: &Dentry) -> Vec<MountInfo> {
        vec![MountInfo::new(NAME)]
    }

    fn lookup(
        &self,
        caller: &dyn Caller,
        directory: &Dentry,
        name: Component<'_>,
        intent: Intent<'_>,
    ) -> Result<Step> {
        mount_of(caller, directory)?.lookup(directory, name, intent)
    }

    fn lookup_many(
        &self,
        caller: &dyn Caller,
        directory: &Dentry,
        path: &[u8],
        _: PathLimits,
    ) -> Result<Option<Resolved>> {
        let mount = mount_of(caller, directory)?;
        let parent = mount.lookup_directory(directory, split_last(path).0)?;
        Ok(parent.map(|parent| Resolved::Parent(mount.dentry(parent))))
    }

    fn parent(&self, caller: &dyn Caller, directory: &Dentry) -> Option<Result<Dentry>> {
        Some(mount_of(caller, directory).and_then(|mount| {
            mount.anchor_or(mount.parent(&mount.node(directory)?.ok_or(ENOENT)?)?)
        }))
    }

    fn path_of(&self, caller: &dyn Caller, dentry: &Dentry) -> Option<Result<Vec<u8>>> {
        let path = |mount: Mount<'_>| mount.guest_path(&mount.node(dentry)?.ok_or(ENOENT)?);
        Some(mount_of(caller, dentry).and_then(path))
    }

    fn on_host(
        &self,
        caller: &dyn Caller,
        dentry: &Dentry,
        purpose: Purpose<'_>,
    ) -> Result<Option<Arc<File>>> {
        let mount = mount_of(caller, dentry)?;
        match (purpose, mount.existing_node(dentry)?) {
            (Purpose::Bind(name), directory) => mount.prepare_new(&directory, split_first(name).0),
            (Purpose::Watch, Node::Upper(file)) => Ok(file),
            (Purpose::Watch, node @ Node::Lower(_, mode)) => {
                // Whatever was copied up later would look like a change.
                let (stub, inode) = mount.copy_up(&node)?;
                let directory = inode.filter(|_| mode == libc::S_IFDIR);
                directory
                    .map(|it| mount.place_children(&it.path(), &stub.host, usize::MAX))
                    .transpose()?;
                Ok(stub)
            }
        }
        .map(Some)
    }

    fn open(&self, caller: &dyn Caller, dentry: &Dentry, intent: Intent<'_>) -> Result<File> {
        mount_of(caller, dentry)?.open(dentry, intent)
    }

    fn enter(&self, caller: &dyn Caller, directory: &Dentry) -> Result<Dentry> {
        match place_of(directory) {
            Some(path) if path.is_directory() => Ok(directory.clone()),
            Some(_) => Err(ENOTDIR),
            None => HostFs.enter(caller, directory),
        }
    }

    fn stat(&self, caller: &dyn Caller, dentry: &Dentry) -> Result<Stat> {
        let mount = mount_of(caller, dentry)?;
        match mount.node(dentry)? {
            Some(node @ Node::Lower(..)) if let Some(file) = dentry.host_file() => {
                mount.stat_open(&node, mount.layers.lower.stat_open(&file.host)?)
            }
            Some(node) => mount.stat_node(&node),
            None => mount.stat_missing(&dentry.name(mount.task)?),
        }
    }

    fn known_status(
        &self,
        caller: &dyn Caller,
        directory: &Dentry,
        path: &[u8],
    ) -> Option<Result<Stat>> {
        mount_of(caller, directory).ok()?.known_status(directory, path)
    }

    fn statx(
        &self,
        caller: &dyn Caller,
        dentry: &Dentry,
        _: u32,
        mask: u32,
    ) -> Result<Option<Statx>> {
        if mask & libc::STATX_BTIME == 0 {
            return Ok(None);
        }
        let (mount, stat) = (mount_of(caller, dentry)?, Statx::from(&self.stat(caller, dentry)?));
        let of_lower = |path: &[u8]| optional(mount.layers.lower.birth(path)).map(Option::flatten);
        let born = match mount.node(dentry)? {
            Some(Node::Lower(path, _)) => of_lower(&path)?,
            Some(Node::Upper(file)) => match mount.origin_of(&file.host.stat()?)? {
                Some(inode) => of_lower(&inode.path())?,
                None => birth(&file.host)?,
            },
            None => None,
        };
        Ok(Some(born.map_or(stat, |born| Statx {
            mask: stat.mask | libc::STATX_BTIME,
            born,
            ..stat
        })))
    }

    fn mapped_file(
        &self,
        caller: &dyn Caller,
        mount: Origin,
        name: &[u8],
        inode: u64,
    ) -> Option<MappedFile> {
        let mount = Mount::of(Task::of(caller), mount).ok()?;
        let origin = match strip_directory(name, mount.spec.host_path()?) {
            Some(_) => {
                mount.records.origin_of(inode, libc::S_IFREG).ok()?.map(|origin| origin.path())
            }
            None => Some(strip_directory(name, &mount.spec.lower.as_ref()?.directory)?.to_vec()),
        };
        let Some(node) = origin.map(|path| Node::Lower(path, libc::S_IFREG)) else {
            return Some(MappedFile {
                path: None,
                identity: (mount.layers.device(), upper_number(inode)),
            });
        };
        let identity = mount.stat_node(&node).ok()?.identity();
        Some(MappedFile { path: mount.guest_path(&node).ok(), identity })
    }

    fn statfs(&self, caller: &dyn Caller, dentry: &Dentry) -> Result<Statfs> {
        let mount = mount_of(caller, dentry)?;
        let stat = HostFs.statfs(caller, &mount.upper(mount.layers.upper.duplicate()?).into())?;
        let flags = stat.flags & !(libc::ST_NOEXEC | libc::ST_NOSUID);
        Ok(Statfs { flags, ..stat })
    }

    fn permission(&self, caller: &dyn Caller, dentry: &Dentry, mode: u32) -> Result<()> {
        let stat = self.stat(caller, dentry)?;
        let is_closed = stat.file_type() == libc::S_IFREG && stat.mode & 0o111 == 0;
        if is_closed && mode & libc::X_OK as u32 != 0 { Err(EACCES) } else { Ok(()) }
    }

    fn read_link(&self, caller: &dyn Caller, dentry: &Dentry) -> Result<Option<Link>> {
        let mount = mount_of(caller, dentry)?;
        let target = mount.node(dentry)?.map(|node| mount.read_link(&node)).transpose()?;
        Ok(target.flatten().map(Link::Path))
    }

    fn list(&self, caller: &dyn Caller, directory: &Dentry) -> Result<Vec<DirEntry>> {
        let mount = mount_of(caller, directory)?;
        let list = |stub: &HostFd| {
            let opened = open_beneath(stub, b"", libc::O_RDONLY)?;
            HostFs.list(caller, &mount.upper(opened).into())
        };
        let (mut entries, node) = match mount.node(directory)? {
            Some(Node::Upper(file)) => {
                let is_open = directory.host_file().is_some();
                let mut all =
                    if is_open { HostFs.list(caller, directory) } else { list(&file.host) }?;
                return mount.renumber(&mut all).map(|()| all);
            }
            Some(Node::Lower(path, _)) if mount.is_removed(&path)? => return Err(ENOENT),
            Some(Node::Lower(path, mode)) => {
                (mount.list_lower(&path, |stub| list(&stub))?, Some(Node::Lower(path, mode)))
            }
            None => (Vec::new(), None),
        };
        let own = self.stat(caller, directory)?;
        let parent = node.map(|node| mount.stat_node(&mount.parent(&node)?)).transpose()?;
        for (name, Stat { inode, mode, .. }) in [(".", own), ("..", parent.unwrap_or(own))] {
            entries.push(DirEntry { name: name.into(), inode, mode });
        }
        Ok(entries)
    }

    fn read_directory(
        &self,
        _: &dyn Caller,
        file: &File,
        _: GuestAddr,
        _: usize,
    ) -> Option<Result<usize>> {
        let is_other = |stat: Stat| stat.file_type() != libc::S_IFDIR;
        (file.is_plain() && file.host.stat().is_ok_and(is_other))
            .then(|| Err(file.refusal(ENOTDIR, "has no entries")))
    }

    fn create(&self, caller: &dyn Caller, entry: Entry<'_>, new: New<'_>) -> Result<()> {
        mount_of(caller, entry.directory)?.create(entry, new)
    }

    fn remove(&self, caller: &dyn Caller, entry: Entry<'_>, is_directory: bool) -> Result<()> {
        mount_of(caller, entry.directory)?.remove(entry, is_directory)
    }

    fn rename(
        &self,
        caller: &dyn Caller,
        from: Entry<'_>,
        to: Entry<'_>,
        flags: u32,
    ) -> Result<()> {
        mount_of(caller, from.directory)?.rename(from, to, flags)
    }

    fn change(&self, caller: &dyn Caller, dentry: &Dentry, change: Change<'_>) -> Result<()> {
        let mount = mount_of(caller, dentry)?;
        if matches!(change, Change::Flags) && place_of(dentry).is_some() {
            return Err(EOPNOTSUPP.because("it is open in the overlay's lower tree"));
        }
        let is_regular = || Ok(self.stat(caller, dentry)?.file_type() == libc::S_IFREG);
        let (stub, origin) = mount.copy_up(&mount.existing_node(dentry)?)?;
        if let Some(inode) = origin {
            match change {
                Change::Size(len) if is_regular()? => {
                    mount.take_content(inode, len.saturating_add(1))?
                }
                _ => {}
            }
            inode.set(Flags::CHANGED);
        }
        HostFs.change(caller, &stub.into(), change)
    }

    fn get_xattr(
        &self,
        caller: &dyn Caller,
        dentry: &Dentry,
        name: &[u8],
        value: Sink<'_>,
    ) -> Result<usize> {
        match mount_of(caller, dentry)?.attributes(dentry)? {
            Attributes::Upper(stub) => HostFs.get_xattr(caller, &stub, name, value),
            Attributes::Lower(all) => {
                value.fill(&all.iter().find(|it| it.0 == name).ok_or(ENODATA)?.1)
            }
        }
    }

    fn list_xattrs(&self, caller: &dyn Caller, dentry: &Dentry, names: Sink<'_>) -> Result<usize> {
        match mount_of(caller, dentry)?.attributes(dentry)? {
            Attributes::Upper(stub) => HostFs.list_xattrs(caller, &stub, names),
            Attributes::Lower(all) => names
                .fill(&Vec::from_iter(all.into_iter().flat_map(|it| it.0.into_iter().chain([0])))),
        }
    }
}
