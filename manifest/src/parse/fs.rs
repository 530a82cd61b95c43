//! The `fs` table.

use std::path::{Path, PathBuf};

use super::reader::{Node, Table};
use crate::path::{clean, quote};
use crate::{Fs, Located, Location, Mount, MountKind, runtime};

/// More mounts than this are refused: each holds a host fd, and lookups walk the list.
pub(super) const MAX_MOUNTS: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Chroot,
    Tmpfs,
    Encrypted,
    UntrustedShm,
    Overlay,
    Image,
}

const TYPES: [(&str, Type); 6] = [
    ("chroot", Type::Chroot),
    ("tmpfs", Type::Tmpfs),
    ("encrypted", Type::Encrypted),
    ("untrusted_shm", Type::UntrustedShm),
    ("overlay", Type::Overlay),
    ("image", Type::Image),
];

pub(super) fn read(fs: &Table<'_>) -> Fs {
    fs.ignore_old(&["experimental__enable_sysfs_topology"]);
    let mut entries = Vec::new();
    if let Some(old) = fs.get_old("mount") {
        old.outdated("write fs.mounts = [ { path = \"...\", uri = \"file:...\" }, ... ]");
        entries.extend(old.entries().into_iter().map(|(_, node)| (node, true)));
    }
    entries.extend(fs.array("mounts").into_iter().map(|node| (node, false)));
    if let Some((extra, _)) = entries.get(MAX_MOUNTS) {
        let message = format!("there are more than {MAX_MOUNTS} mounts");
        extra.error(message, "mount directories in place of single files");
        entries.truncate(MAX_MOUNTS);
    }
    let mounts = entries.iter().filter_map(|(node, old)| {
        let table = node.table();
        let path = mount_path(&table, *old);
        let mount = mount(&table, false)?;
        Some(Mount { path: path?, ..mount })
    });
    let keys = fs.get("insecure__keys").map(|node| node.entries()).unwrap_or_default();
    let root = fs.table("root");
    root.ignore_old(&["path"]);
    Fs {
        root: mount(&root, true).unwrap_or_else(|| chroot("/", ".", root.location())),
        mounts: mounts.collect(),
        start_dir: start_dir(fs),
        keys: keys.iter().filter_map(|(name, key)| Some((name.to_string(), key.hex()?))).collect(),
    }
}

fn chroot(path: impl Into<PathBuf>, source: impl Into<PathBuf>, location: Location) -> Mount {
    let kind = MountKind::Chroot { source: source.into(), device: false };
    Mount { path: path.into(), kind, read_only: false, immutable: false, location }
}

fn start_dir(fs: &Table<'_>) -> Located<PathBuf> {
    let written = fs.get("start_dir").and_then(|node| {
        let text = guest_path(&node)?;
        Some(node.located(Path::new("/").join(text)))
    });
    written.unwrap_or_else(|| fs.located("/".into()))
}

fn guest_path<'a>(node: &Node<'a>) -> Option<&'a str> {
    let text = node.nonempty_string()?;
    match text.strip_prefix("file:") {
        Some(path) => {
            node.reject("this is a guest path, not a URI", format!("write {}", quote(path)))
        }
        None => Some(text),
    }
}

fn mount_path(table: &Table<'_>, may_be_relative: bool) -> Option<PathBuf> {
    let node = table.require("path", "say where the guest sees it, as in path = \"/data\"")?;
    let text = guest_path(&node)?;
    let path = clean(&Path::new("/").join(text));
    if path == Path::new("/") {
        node.reject("the root cannot be an entry of fs.mounts", "give it as fs.root = { ... }")
    } else if !text.starts_with('/') && !may_be_relative {
        node.reject(format!("{} is not absolute", quote(text)), format!("write {}", quote(path)))
    } else {
        Some(path)
    }
}

/// Everything of a mount but its path, which is left as `/`.
fn mount(table: &Table<'_>, is_root: bool) -> Option<Mount> {
    let written_type = table.get("type");
    let uri = table.get("uri");
    let (read_only, immutable) = (table.get("read_only"), table.flag("immutable") == Some(true));
    let (size, key_name) = (table.get("size"), table.get("key_name"));
    // Every encrypted file has a journal, so only the type of this is checked.
    let recovery = table.get("enable_recovery").filter(|node| node.boolean().is_some());
    let read_only = read_only.and_then(|node| match node.boolean()? {
        false if immutable => node.reject("an immutable mount is read-only", "remove one of them"),
        value => Some(value),
    });
    let mount_type = written_type.as_ref().map_or(Some(Type::Chroot), |n| n.choice(&TYPES))?;
    for (node, owner) in [(&size, TYPES[1]), (&key_name, TYPES[2]), (&recovery, TYPES[2])] {
        if let Some(node) = node.as_ref().filter(|_| mount_type != owner.1) {
            let message = format!("only a mount of type \"{}\" has this key", owner.0);
            node.error(message, "remove it, or change the type");
        }
    }
    let source = |schemes: &[&'static str]| match &uri {
        Some(uri) => uri.uri(schemes),
        None if is_root && written_type.is_none() => Some((schemes[0], ".".into())),
        None if table.is_present() => {
            let fix = format!("name the host path, as in uri = \"{}/path\"", schemes[0]);
            table.missing("uri", &fix);
            None
        }
        None => None,
    };
    let kind = match mount_type {
        Type::Chroot => {
            let (scheme, source) = source(&["file:", "dev:"])?;
            MountKind::Chroot { source, device: scheme == "dev:" }
        }
        Type::Tmpfs => MountKind::Tmpfs { size: size.and_then(|node| node.nonzero_size()) },
        Type::Encrypted => MountKind::Encrypted {
            key_name: key_name.and_then(|node| node.nonempty_string()).unwrap_or("default").into(),
            source: source(&["file:"])?.1,
        },
        Type::UntrustedShm => MountKind::UntrustedShm { source: source(&["dev:"])?.1 },
        Type::Overlay => MountKind::Overlay { source: source(&["file:"])?.1, is_roots: false },
        Type::Image => image(table, uri.as_ref())?,
    };
    // Every guest of this user shares the runtime directory, so none may change it unasked.
    let shared = matches!(&kind, MountKind::Chroot { source, .. } if runtime::holds(source));
    let read_only = read_only.unwrap_or(immutable || shared);
    Some(Mount { path: "/".into(), kind, read_only, immutable, location: table.location() })
}

/// An image by its reference, or an unpacked one by `file:` and its directory.
fn image(table: &Table<'_>, uri: Option<&Node<'_>>) -> Option<MountKind> {
    let Some(uri) = uri else {
        table
            .missing("uri", "name the image, as in uri = \"python:3.12\" or uri = \"oci:DIR:TAG\"");
        return None;
    };
    match uri.nonempty_string()? {
        text if text.starts_with("file:") => {
            Some(MountKind::Overlay { source: uri.file_uri()?, is_roots: true })
        }
        text if text.starts_with(['/', '.']) => {
            let (layout, tree) = (quote(format!("oci:{text}")), quote(format!("file:{text}")));
            let fix = format!("write {layout} for an OCI layout, or {tree} for an unpacked tree");
            uri.reject("a path alone does not say what kind of image it holds", fix)
        }
        text => Some(MountKind::Image { reference: text.into(), id: None }),
    }
}

/// The guest path of a host file, which is mounted read-only if no mount shows it yet.
pub(super) fn expose(fs: &mut Fs, host: &Path, node: &Node<'_>) -> PathBuf {
    fs.guest_path_of(&clean(host)).unwrap_or_else(|| {
        let guest = clean(&Path::new("/").join(host));
        if guest.parent().is_some() {
            fs.mounts.push(Mount { read_only: true, ..chroot(&guest, host, node.location()) });
        }
        guest
    })
}
