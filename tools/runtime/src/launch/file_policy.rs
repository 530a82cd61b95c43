//! Prepares the encrypted mounts and the file policy.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use sedge_libos::config::MountSpec;
use sedge_libos::encrypted_format::Key;
use sedge_libos::policy_table::{self, Listing};
use sedge_manifest::path::{clean, quote};
use sedge_manifest::{Manifest, Mount, MountKind};

use crate::error::{Result, cannot};
use crate::guest_tree::GuestTree;
use crate::host::{as_path, path_bytes};
use crate::instance::InstanceDirectory;

/// The mount of a source on the host, with the file system that stands before its files.
pub fn mount_of(manifest: &Manifest, mount: &Mount, source: Vec<u8>) -> MountSpec {
    let of = |filesystem| MountSpec::new(path_bytes(&mount.path), filesystem, Some(source));
    match &mount.kind {
        MountKind::Encrypted { source, key_name, .. } => MountSpec {
            options: BTreeMap::from([
                ("uri_path".into(), path_bytes(&clean(source))),
                ("key_name".into(), key_name.clone().into()),
            ]),
            ..of("encrypted")
        },
        MountKind::Chroot { .. } if manifest.file_policy.is_some() => of("trusted"),
        _ => of("host"),
    }
}

pub fn keys(manifest: &Manifest) -> BTreeMap<String, Option<Key>> {
    let named = manifest.fs.all_mounts().filter_map(|mount| match &mount.kind {
        MountKind::Encrypted { key_name, .. } => Some((key_name.clone(), None)),
        _ => None,
    });
    named.chain(manifest.fs.keys.iter().map(|(name, key)| (name.clone(), Some(*key)))).collect()
}

/// Makes a missing source, which Gramine allows, as a directory. An error comes with its fix.
pub fn prepare_encrypted(mount: &Mount) -> Result<(), (String, &'static str)> {
    let MountKind::Encrypted { source, .. } = &mount.kind else { return Ok(()) };
    if source.symlink_metadata().is_ok() || mount.read_only {
        return Ok(());
    }
    fs::create_dir_all(source).map_err(|error| {
        (format!("cannot make the directory {}: {error}", quote(source)), "correct the uri")
    })
}

/// Resolves paths that need not exist. It remembers directories, which a long list repeats.
#[derive(Default)]
struct Resolver(HashMap<PathBuf, PathBuf>);

impl Resolver {
    /// Canonical, except that the last name may be a link.
    fn name(&mut self, path: &Path) -> PathBuf {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Path::new(".").join(path).canonicalize().unwrap_or_default();
        };
        if !self.0.contains_key(parent) {
            let directory = parent.canonicalize().unwrap_or_else(|_| self.name(parent));
            self.0.insert(parent.into(), directory);
        }
        self.0[parent].join(name)
    }
}

/// Adds the links to files that lie beneath `directory`.
fn find_links(directory: &Path, links: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => find_links(&entry.path(), links),
            Ok(kind) if kind.is_symlink() && entry.path().is_file() => links.push(entry.path()),
            _ => {}
        }
    }
}

/// Writes the policy's table. Returns a mount for each trusted link that would dangle and may lead out
/// of `mounts`, since the guest's processes can reach nothing else on the host.
pub fn install_policy(
    manifest: &Manifest,
    mounts: &[MountSpec],
    directory: &InstanceDirectory,
) -> Result<Vec<MountSpec>> {
    let Some(policy) = &manifest.file_policy else { return Ok(Vec::new()) };
    let (mut table, mut resolver) = (policy_table::Builder::default(), Resolver::default());
    let mut list = |path: &Path, listing| {
        let name = resolver.name(path);
        table.add(&path_bytes(&name), listing);
        let target = name.is_symlink().then(|| name.canonicalize().ok()).flatten();
        target.inspect(|target| table.add(&path_bytes(target), listing)).map(|_| name)
    };
    policy.allowed.iter().for_each(|path| drop(list(path, Listing::Allowed)));
    let (mut links, mut unhashed_links) = (Vec::new(), Vec::new());
    for file in &policy.trusted {
        let path = &file.path.value;
        if file.directory {
            links.extend(list(path, Listing::TrustedDirectory));
            find_links(path, &mut unhashed_links);
        } else {
            links.extend(list(path, Listing::Trusted(file.sha256)));
        }
    }
    links.extend(unhashed_links.iter().filter_map(|link| list(link, Listing::Trusted(None))));

    let path = directory.shared_path().join(policy_table::FILE_NAME);
    fs::write(&path, table.to_bytes()).map_err(|error| cannot("write", &path, error))?;
    Ok(mounts_for_links(manifest, mounts, &links))
}

fn mounts_for_links(
    manifest: &Manifest,
    mounts: &[MountSpec],
    links: &[PathBuf],
) -> Vec<MountSpec> {
    let sources: Vec<_> = mounts
        .iter()
        .filter_map(|mount| Some((as_path(mount.host_path()?), as_path(&mount.path))))
        .collect();
    let is_outside = |path: &PathBuf| !sources.iter().any(|(source, _)| path.starts_with(source));
    let (tree, mut added) = (GuestTree::new(manifest), BTreeMap::new());
    let leaves_mounts = |link: &&PathBuf| {
        let first = link.read_link().map(|target| clean(&link.with_file_name("").join(target)));
        first.is_ok_and(|first| is_outside(&first) || first.is_symlink())
    };
    for link in links.iter().filter(leaves_mounts) {
        let in_guest =
            |(source, guest): &(&Path, &Path)| Some(guest.join(link.strip_prefix(source).ok()?));
        for (guest, host) in
            sources.iter().filter_map(in_guest).filter_map(|it| tree.dangling_link(&it))
        {
            added.extend(host.canonicalize().map(|target| (guest, target)));
        }
    }
    let mount = |(guest, target): (PathBuf, PathBuf)| MountSpec {
        read_only: true,
        ..MountSpec::new(path_bytes(&guest), "trusted", Some(path_bytes(&target)))
    };
    added.into_iter().map(mount).collect()
}
