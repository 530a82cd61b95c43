//! What an instance's overlays need from outside the wall: images, and a place for the changes.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use sedge_libos::config::{LowerSpec, MountSpec};
use sedge_libos::overlay::CONCEALED;
use sedge_manifest::path::quote;
use sedge_manifest::{Diagnostic, Manifest, Mount, MountKind};

use crate::changes::{Base, Store, make_overlay_directory, overlay_spec};
use crate::error::{Result, cannot};
use crate::host::{as_path, path_bytes};
use crate::image::Image;
use crate::instance::InstanceDirectory;

/// The supervisor holds it until the instance has ended.
#[derive(Default)]
pub struct Overlays {
    /// By the index among [`Fs::all_mounts`](sedge_manifest::Fs::all_mounts).
    mounts: BTreeMap<usize, Overlay>,
    store: Option<Store>,
}

struct Overlay {
    lower: LowerSpec,
    /// Its index in the store, if its changes are kept.
    kept: Option<usize>,
    image: Option<Image>,
}

fn directory_of(mount: &Mount, source: &Path) -> Result<PathBuf> {
    let key = if mount.path == Path::new("/") { "fs.root" } else { "fs.mounts" };
    let (message, fix) = match source.canonicalize() {
        Ok(path) if path.is_dir() => return Ok(path),
        Ok(_) => {
            (format!("{} is not a directory", quote(source)), "lay the overlay over its directory")
        }
        Err(error) => (
            format!("cannot mount the host's {}: {error}", quote(source)),
            "correct the uri, or create the path; a relative one starts at the working directory",
        ),
    };
    Err(Diagnostic::error(&mount.location, key, message, fix).into())
}

impl Overlays {
    /// Opens the store, and pulls the images that are not in the cache. Each image's mount gets its id.
    pub fn open(manifest: &mut Manifest) -> Result<Self> {
        let mut this = Self::default();
        let is_used = |mount: &Mount| mount.is_overlay() && manifest.fs.cover_of(mount).is_none();
        let used: Vec<_> = manifest.fs.all_mounts().map(is_used).collect();
        if !used.contains(&true) {
            return Ok(this);
        }
        this.store = manifest.sedge.changes.as_deref().map(Store::open_or_create).transpose()?;
        let all = std::iter::once(&mut manifest.fs.root).chain(&mut manifest.fs.mounts);
        for (index, mount) in all.enumerate().filter(|&(index, _)| used[index]) {
            let store = this.store.as_mut().filter(|_| !mount.read_only);
            let (base, lower, image) = match &mount.kind {
                MountKind::Image { reference, id } => {
                    let image =
                        open_image(reference, id.as_deref(), &mount.path, store.as_deref())?;
                    let (reference, id) = (image.reference().to_string(), image.id().to_owned());
                    mount.kind =
                        MountKind::Image { reference: reference.clone(), id: Some(id.clone()) };
                    (Base::Image { reference, id }, image.lower(), Some(image))
                }
                &MountKind::Overlay { ref source, is_roots } => {
                    let base = Base::Directory { path: directory_of(mount, source)?, is_roots };
                    base.open().map(|(lower, _)| (base, lower, None))?
                }
                _ => continue,
            };
            let taken: Vec<_> = this.mounts.values().filter_map(|overlay| overlay.kept).collect();
            let kept =
                store.map(|store| store.overlay_for(&mount.path, base, &taken)).transpose()?;
            this.mounts.insert(index, Overlay { lower, kept, image });
        }
        Ok(this)
    }

    /// The root's lower tree, its image and its kept changes, if it is an overlay.
    pub fn root(
        &self,
    ) -> Option<(&LowerSpec, Option<&Image>, Option<&crate::changes::StoredOverlay>)> {
        let Overlay { lower, kept, image } = self.mounts.get(&0)?;
        let stored = self.store.as_ref().zip(*kept).map(|(store, index)| &store.overlays()[index]);
        Some((lower, image.as_ref(), stored))
    }

    /// Gives the store's table of inodes, if there is a store. [`Self::finish`] must follow.
    pub fn begin(&mut self, manifest: &Manifest) -> Result<Option<File>> {
        let kept: Vec<_> = self.mounts.values().filter_map(|overlay| overlay.kept).collect();
        let ids = (manifest.uid, manifest.gid);
        self.store.as_mut().map(|store| store.begin_run(&kept, ids)).transpose()
    }

    /// The overlay that is the mount with this index, unless a later one covers it.
    pub fn spec(
        &self,
        index: usize,
        mount: &Mount,
        directory: &mut InstanceDirectory,
    ) -> Result<Option<MountSpec>> {
        let Some(Overlay { lower, kept, .. }) = self.mounts.get(&index) else { return Ok(None) };
        let stored = self.store.as_ref().map_or(&[][..], Store::overlays);
        let mut spec = match kept {
            Some(kept) => MountSpec {
                path: path_bytes(&mount.path),
                ..stored[*kept].spec_over(lower.clone())
            },
            None => {
                let place = directory.overlay_path(index)?;
                make_overlay_directory(&place).map_err(|error| cannot("make", &place, error))?;
                overlay_spec(&mount.path, &place, stored.len() + index, lower.clone())
            }
        };
        let own = self.store.iter().map(Store::path).chain(directory.overlay_base());
        let concealed = own.flat_map(|path| [path_bytes(path), vec![0]].concat());
        spec.options.insert(CONCEALED.into(), concealed.collect());
        Ok(Some(spec))
    }

    /// The directories that none of these mounts may let the guest change.
    pub fn protected(&self, mounts: &[MountSpec]) -> Vec<PathBuf> {
        let cache = crate::image::cache_directory().inspect(|cache| reserve(cache, mounts));
        self.store.iter().map(|store| store.path().to_owned()).chain(cache).collect()
    }

    /// Keeps the changes, once no process of the instance lives.
    pub fn finish(self) -> Result<()> {
        self.store.map_or(Ok(()), |store| store.settle())
    }
}

/// A store goes on from the image that it began with, also when the tag has moved since.
fn open_image(
    reference: &str,
    id: Option<&str>,
    path: &Path,
    store: Option<&Store>,
) -> Result<Image> {
    let name = reference.parse::<crate::image::Reference>()?.to_string();
    let stored = store.into_iter().flat_map(Store::overlays).find_map(|known| match &known.base {
        Base::Image { reference, id } if known.path == path && *reference == name => {
            Some(id.as_str())
        }
        _ => None,
    });
    Image::open(reference, id.or(stored))
}

/// Makes the directory if it is missing and a guest could make it, and so fill it. A home without a
/// `.cache`, as one that is made for a single run, gets nothing.
fn reserve(directory: &Path, mounts: &[MountSpec]) {
    let writable = mounts.iter().filter(|mount| !mount.read_only && !mount.is_temporary);
    let mut sources = writable.filter_map(MountSpec::host_path).map(as_path).peekable();
    if sources.peek().is_some()
        && let Some(found) = directory.ancestors().find(|path| path.exists())
        && found != directory
        && directory.strip_prefix(found).is_ok_and(|missing| !missing.starts_with(".cache"))
        && found.canonicalize().is_ok_and(|found| sources.any(|source| found.starts_with(source)))
    {
        // Where its user cannot, the guest cannot either.
        let _ = DirBuilder::new().recursive(true).mode(0o700).create(directory);
    }
}
