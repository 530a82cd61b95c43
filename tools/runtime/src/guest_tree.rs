//! The guest's file tree, as seen from the host without running anything. The LibOS walks the paths.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use rustix::process::{Resource, Rlimit, setrlimit};
use sedge_libos::config::MountSpec;
use sedge_libos::preview::{DanglingLink, Location, Preview, Resolution};
use sedge_manifest::path::{MountPoints, beneath, clean};
use sedge_manifest::{FilePolicy, Manifest, MountKind};
use sedge_pal::errno::{EMFILE, ENOTDIR};

use crate::host::{as_path, lift_limit, path_bytes};

/// What a run mounts between the root and the manifest's other mounts.
const BUILT_IN: [&str; 4] = ["/proc", "/dev", "/sys", "/dev/shm"];

/// Something that exists in the guest's tree.
#[derive(Clone, Debug)]
pub struct Place {
    /// Its guest path, free of links.
    pub guest: PathBuf,
    /// The host path behind it; `None` for a directory that exists only in the guest.
    pub host: Option<PathBuf>,
}

impl Place {
    /// Whether it is a directory.
    pub fn is_dir(&self) -> bool {
        self.host.as_ref().is_none_or(|host| host.is_dir())
    }
}

/// Resolves guest paths under a manifest's mounts. From its first use it holds an fd for each mount,
/// and raises the soft limit on fds for as long as it has to.
pub struct GuestTree<'a> {
    manifest: Cow<'a, Manifest>,
    /// `None` within if the mounts cannot be opened.
    opened: OnceCell<Option<Opened>>,
}

struct Opened {
    preview: Preview,
    /// Of each mount that has one, as the manifest writes it and as it is.
    sources: Vec<Option<(PathBuf, PathBuf)>>,
    _limit: Option<RaisedLimit>,
}

/// With the limit on fds to go back to.
struct RaisedLimit(Rlimit);

impl Drop for RaisedLimit {
    fn drop(&mut self) {
        let _ = setrlimit(Resource::Nofile, self.0);
    }
}

/// Sets [`MountSpec::is_covered`].
pub(crate) fn mark_covered(specs: &mut [MountSpec]) {
    let paths = || specs.iter().map(|spec| as_path(&spec.path));
    let points = MountPoints::new(paths());
    let holders: Vec<_> = paths().map(|path| points.holding(path)).collect();
    for (index, (spec, holder)) in specs.iter_mut().zip(holders).enumerate() {
        spec.is_covered = holder != Some(index);
    }
}

impl Opened {
    /// A mount that a run would refuse is empty here, or left out.
    fn new(manifest: &Manifest) -> Option<Self> {
        let mut written = manifest.fs.all_mounts().map(|mount| (&*mount.path, mount.source()));
        let root = written.next().map(|(path, source)| (path, source.filter(|it| it.is_dir())));
        let built_in = BUILT_IN.map(|path| (Path::new(path), None));
        let (mut specs, mut sources) = (Vec::new(), Vec::new());
        for (path, source) in root.into_iter().chain(built_in).chain(written) {
            let source = source.and_then(|it| Some((it.to_owned(), it.canonicalize().ok()?)));
            let canonical = source.as_ref().map(|(_, canonical)| path_bytes(canonical));
            specs.push(MountSpec {
                path: path_bytes(path),
                source: canonical,
                ..Default::default()
            });
            sources.push(source);
        }
        mark_covered(&mut specs);
        let mut limit = None;
        loop {
            match Preview::new(&specs) {
                Ok(preview) => return Some(Self { preview, sources, _limit: limit }),
                Err((index @ 1.., ENOTDIR)) => specs[index].is_covered = true,
                Err((_, EMFILE)) if limit.is_none() => {
                    limit = Some(RaisedLimit(lift_limit(Resource::Nofile)))
                }
                Err(_) => return None,
            }
        }
    }

    fn resolve(&self, path: &Path) -> Resolution {
        // SAFETY: `resolve` keeps the reference only while it runs.
        let preview: &'static Preview = unsafe { &*std::ptr::from_ref(&self.preview) };
        preview.resolve(&path_bytes(path))
    }

    /// The host path starts as the manifest writes it, since its file policy does the same.
    fn place(&self, Location { guest, mount, host }: &Location) -> Place {
        let as_written = |host: &Path| {
            let (written, canonical) = self.sources[*mount].as_ref()?;
            Some(written.iter().chain(host.strip_prefix(canonical).ok()?).collect())
        };
        Place {
            guest: as_path(guest).into(),
            host: host.as_deref().map(as_path).and_then(as_written),
        }
    }
}

impl<'a> GuestTree<'a> {
    /// The tree that a run of `manifest` would start with.
    pub fn new(manifest: &'a Manifest) -> Self {
        Self { manifest: Cow::Borrowed(manifest), opened: OnceCell::new() }
    }

    /// Like [`Self::new`], for a manifest that is to be changed.
    pub fn owning(manifest: Manifest) -> Self {
        Self { manifest: Cow::Owned(manifest), opened: OnceCell::new() }
    }

    /// The manifest.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The tree follows what is changed through this.
    pub fn manifest_mut(&mut self) -> &mut Manifest {
        self.opened.take();
        self.manifest.to_mut()
    }

    fn opened(&self) -> Option<&Opened> {
        self.opened.get_or_init(|| Opened::new(&self.manifest)).as_ref()
    }

    /// Follows a guest path. The error is the path that is missing, after the links on the way.
    pub fn find(&self, path: &Path) -> Result<Place, PathBuf> {
        let path = self.absolute(path);
        let opened = self.opened().ok_or_else(|| clean(&path))?;
        let Resolution { found, dangling } = opened.resolve(&path);
        let place = found.map(|it| opened.place(&it)).filter(|place| !self.lacks_source(place));
        let place = place.or_else(|| self.trusted_link(&dangling));
        place.ok_or_else(|| clean(dangling.last().map_or(&path, |link| as_path(&link.rewritten))))
    }

    /// Whether it is a mount point whose source is missing. A run makes that of an encrypted one.
    fn lacks_source(&self, place: &Place) -> bool {
        let mount = self.manifest.fs.mount_of(&place.guest);
        let needs_source = mount.source().is_some() && !self.is_encrypted(place);
        place.host.is_none()
            && mount.path == place.guest
            && mount.path != Path::new("/")
            && needs_source
    }

    /// If `path` ends in a link that only the host can follow: its guest path and its host path.
    pub fn dangling_link(&self, path: &Path) -> Option<(PathBuf, PathBuf)> {
        let opened = self.opened()?;
        let Resolution { found, dangling } = opened.resolve(&self.absolute(path));
        let Place { guest, host } = match found {
            Some(_) => opened.place(&dangling.last().filter(|link| link.ends_path)?.location),
            None => self.trusted_link(&dangling)?,
        };
        Some((guest, host?))
    }

    /// The last of the links that the launcher would mount its target in place of.
    fn trusted_link(&self, links: &[DanglingLink]) -> Option<Place> {
        let (opened, policy) = (self.opened()?, self.manifest.file_policy.as_ref()?);
        let is_mounted = |link: &PathBuf| link.exists() && is_trusted(policy, &clean(link));
        let places =
            links.iter().filter(|link| link.ends_path).map(|it| opened.place(&it.location));
        places.rev().find(|place| place.host.as_ref().is_some_and(is_mounted))
    }

    /// A guest path that may be relative to the start directory, as an absolute one.
    pub fn absolute(&self, path: &Path) -> PathBuf {
        self.manifest.fs.start_dir.value.join(path)
    }

    /// Whether a guest path lies where only a run can tell what is there: in an image, or in an
    /// overlay whose changes are kept. [`Self::find`] shows an image as empty, and no changes.
    pub fn is_opaque(&self, guest: &Path) -> bool {
        let mount = self.manifest.fs.mount_of(guest);
        mount.is_overlay() && (mount.source().is_none() || self.manifest.sedge.changes.is_some())
    }

    /// Whether the host's bytes are not the ones that the guest reads.
    pub fn is_encrypted(&self, place: &Place) -> bool {
        matches!(self.manifest.fs.mount_of(&place.guest).kind, MountKind::Encrypted { .. })
    }

    /// The host path to list in the file policy, if that keeps the guest from opening `place` by
    /// the name `path`. Gramine never sees links, so its users list the name and not the target.
    pub fn refused_by_policy(&self, path: &Path, place: &Place) -> Option<PathBuf> {
        let policy = self.manifest.file_policy.as_ref().filter(|p| !p.allow_all_but_log)?;
        let target = clean(place.host.as_ref().filter(|_| !self.is_encrypted(place))?);
        let guest = clean(&self.absolute(path));
        let mount = self.manifest.fs.mount_of(&guest);
        let name = mount.source().zip(beneath(&guest, &mount.path));
        let name = name.map_or_else(|| target.clone(), |(source, rest)| clean(&source.join(rest)));
        (!is_listed(policy, &name) && !is_listed(policy, &target)).then_some(name)
    }
}

fn is_trusted(policy: &FilePolicy, host: &Path) -> bool {
    policy.trusted.iter().any(|file| {
        file.path.value == host || file.directory && beneath(host, &file.path.value).is_some()
    })
}

fn is_listed(policy: &FilePolicy, host: &Path) -> bool {
    is_trusted(policy, host) || policy.allowed.iter().any(|base| beneath(host, base).is_some())
}
