//! The mounts of `sedge exec`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use super::request::{Bind, ExecError, ExecRequest, ExecRoot};
use crate::path::{clean, quote};
use crate::{Fs, Located, Location, Mount, MountKind};

/// Mounted read-only where the host has them.
const SYSTEM_DIRECTORIES: [&str; 9] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt"];

/// The mounts by their paths, so that the last one of a path wins, and a parent comes first.
struct Tree<'a> {
    request: &'a ExecRequest,
    location: &'a Location,
    mounts: BTreeMap<PathBuf, Mount>,
    binds: Vec<Bound>,
}

/// One of the request's mounts of a host path.
struct Bound {
    place: PathBuf,
    real: PathBuf,
    access: Access,
    has_target: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Read,
    Write,
    CopyOnWrite,
}

const TMPFS: MountKind = MountKind::Tmpfs { size: None };

pub(super) fn host_mount(path: PathBuf, read_only: bool, location: &Location) -> Mount {
    let kind = MountKind::Chroot { source: path.clone(), device: false };
    Mount { path, kind, read_only, immutable: false, location: location.clone() }
}

pub(super) fn build(request: &ExecRequest, location: &Location) -> Result<Fs, ExecError> {
    let mut tree = Tree { request, location, mounts: BTreeMap::new(), binds: Vec::new() };
    match &request.root {
        ExecRoot::Host => tree.add_system(),
        ExecRoot::Image(reference) => {
            tree.add("/", MountKind::Image { reference: reference.clone(), id: None }, false)
        }
        ExecRoot::Tree(path) => {
            let source = directory(&request.cwd.join(path));
            let source = source.map_err(|error| ExecError::BadMount(path.clone(), error))?;
            tree.add("/", MountKind::Overlay { source, is_roots: true }, false);
        }
    }
    for path in &request.tmpfs {
        let target = absolute(&request.cwd, path).and_then(|path| tree.target(&path));
        tree.add(target.map_err(|error| ExecError::BadMount(path.clone(), error))?, TMPFS, false);
    }
    for (binds, access) in [
        (&request.read_write, Access::Write),
        (&request.copy_on_write, Access::CopyOnWrite),
        (&request.read_only, Access::Read),
    ] {
        for bind in binds {
            let added = tree.add_bind(bind, access);
            added.map_err(|error| ExecError::BadMount(bind.source.clone(), error))?;
        }
    }
    tree.guard_other_names();
    if request.root == ExecRoot::Host {
        tree.add_private_directories();
    }
    let mut mounts = tree.mounts.into_values();
    Ok(Fs {
        root: mounts.next().expect("every kind of root is mounted"),
        mounts: mounts.collect(),
        start_dir: Located { value: "/".into(), location: location.clone() },
        keys: BTreeMap::new(),
    })
}

impl Tree<'_> {
    fn add(&mut self, path: impl Into<PathBuf>, kind: MountKind, read_only: bool) {
        let (path, location) = (path.into(), self.location.clone());
        self.mounts
            .insert(path.clone(), Mount { path, kind, read_only, immutable: false, location });
    }

    fn add_system(&mut self) {
        self.add("/", TMPFS, true);
        self.add("/tmp", TMPFS, false);
        self.add("/dev/shm", TMPFS, false);
        for path in SYSTEM_DIRECTORIES.into_iter().filter(|path| Path::new(path).is_dir()) {
            self.add(path, MountKind::Chroot { source: path.into(), device: false }, true);
        }
    }

    /// Where programs expect to write. None of these hides what a mount of the host's shows.
    fn add_private_directories(&mut self) {
        let home = self.request.home.as_deref().filter(|home| home.is_absolute()).map(clean);
        let is_made_up =
            |path: &Path| ["/proc", "/dev", "/sys"].iter().any(|it| path.starts_with(it));
        for path in ["/var/tmp", "/run"].map(PathBuf::from).into_iter().chain(home) {
            let holder = path.ancestors().find_map(|above| self.mounts.get(above));
            if holder.is_some_and(|it| it.kind == TMPFS && it.path != path) && !is_made_up(&path) {
                self.add(path, TMPFS, false);
            }
        }
    }

    fn target(&self, path: &Path) -> io::Result<PathBuf> {
        let refuse = |why: String| Err(io::Error::new(ErrorKind::InvalidInput, why));
        match clean(path) {
            _ if !path.is_absolute() => {
                refuse(format!("its place in the guest, {}, is not an absolute path", quote(path)))
            }
            root if root.parent().is_none() && self.request.root != ExecRoot::Host => {
                refuse("it would take the place of the image, at \"/\"".into())
            }
            path => Ok(path),
        }
    }

    fn add_bind(&mut self, bind: &Bind, access: Access) -> io::Result<()> {
        let written = absolute(&self.request.cwd, &bind.source)?;
        let is_overlay = access == Access::CopyOnWrite;
        let real = if is_overlay { directory(&written)? } else { written.canonicalize()? };
        // The working directory is known only by its real path, so that is mounted as well.
        // Two overlays of one directory would not see each other's changes.
        let places = match &bind.target {
            Some(target) => vec![(target, &real)],
            None if !is_overlay => vec![(&written, &written), (&real, &real)],
            None if self.request.cwd.starts_with(&real) => vec![(&real, &real)],
            None => vec![(&written, &real)],
        };
        for (target, source) in places {
            let kind = match is_overlay {
                true => MountKind::Overlay { source: source.clone(), is_roots: false },
                false => MountKind::Chroot { source: source.clone(), device: false },
            };
            let (place, has_target) = (self.target(target)?, bind.target.is_some());
            self.add(&place, kind, access == Access::Read);
            self.binds.push(Bound { place, real: real.clone(), access, has_target });
        }
        Ok(())
    }

    /// A link or `SRC:DST` can show a host path in a second place. What `--tmpfs` hides is hidden
    /// there too, and what `--ro` or `--cow` keeps from being changed is read-only.
    fn guard_other_names(&mut self) {
        let binds = std::mem::take(&mut self.binds);
        let hidden = self.request.tmpfs.iter().filter_map(|path| {
            let written = absolute(&self.request.cwd, path).ok()?;
            let is_shown = |bound: &Bound| !bound.has_target && written.starts_with(&bound.place);
            let real =
                (path.is_relative() || binds.iter().any(is_shown)).then(|| directory(&written));
            Some((real?.ok()?, None))
        });
        let kept = binds.iter().filter(|it| it.access != Access::Write && !it.has_target);
        let guarded: Vec<_> =
            hidden.chain(kept.map(|it| (it.real.clone(), Some(it.access)))).collect();
        for (real, access) in guarded {
            for outer in &binds {
                let Ok(rest) = real.strip_prefix(&outer.real) else { continue };
                let place = clean(&outer.place.join(rest));
                let is_open = match access {
                    None => true,
                    Some(Access::CopyOnWrite) => outer.access == Access::Write,
                    Some(_) => outer.access != Access::Read,
                };
                // One who names the very directory and a place for it means what the option says.
                let is_meant =
                    rest.as_os_str().is_empty() && (outer.has_target || access.is_none());
                let holder = place.ancestors().find_map(|above| self.mounts.get(above));
                let is_outers = |it: &Mount| {
                    it.path == outer.place
                        && it.read_only == (outer.access == Access::Read)
                        && it.is_overlay() == (outer.access == Access::CopyOnWrite)
                };
                if is_open && !is_meant && holder.is_some_and(is_outers) {
                    let source = MountKind::Chroot { source: real.clone(), device: false };
                    self.add(place, access.map_or(TMPFS, |_| source), access.is_some());
                }
            }
        }
    }
}

/// A directory on the way to a mount is read-only. In the private home, as with `~/.cache` above
/// `~/.cache/pip`, it gets a `tmpfs` instead. Not so on the way to the working directory, where a
/// result that is written beside a mount would be lost without a word.
pub(super) fn open_home(fs: &mut Fs, request: &ExecRequest, location: &Location) {
    let home = request.home.as_deref().map(clean).unwrap_or_default();
    let is_closed = |path: &&Path| {
        let holder = fs.mount_of(path);
        holder.path == home && holder.kind == TMPFS && !holder.read_only && *path != home
    };
    let on_the_way = fs.mounts.iter().flat_map(|mount| mount.path.ancestors().skip(1));
    let closed = on_the_way.filter(is_closed).filter(|path| !request.cwd.starts_with(path));
    for path in closed.map(PathBuf::from).collect::<BTreeSet<_>>() {
        fs.mounts.push(Mount { kind: TMPFS, ..host_mount(path, false, location) });
    }
    fs.mounts.sort_by(|a, b| a.path.cmp(&b.path));
}

/// The real path of a directory.
fn directory(path: &Path) -> io::Result<PathBuf> {
    let real = path.canonicalize()?;
    let why = "an overlay needs a directory";
    if real.is_dir() { Ok(real) } else { Err(io::Error::new(ErrorKind::NotADirectory, why)) }
}

/// A clean absolute path to the same file. It keeps links, except those that a `..` passes.
pub(super) fn absolute(cwd: &Path, path: &Path) -> io::Result<PathBuf> {
    if path.as_os_str().is_empty() {
        return Err(io::Error::new(ErrorKind::NotFound, "the path is empty"));
    }
    let mut result = PathBuf::new();
    for component in cwd.join(path).components() {
        result.push(component);
        if component == Component::ParentDir {
            result = result.canonicalize()?;
        }
    }
    Ok(clean(&result))
}
