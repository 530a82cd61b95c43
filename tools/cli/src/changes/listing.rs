//! One change as a line of text, and as a JSON object.

use std::io;
use std::path::Path;

use sedge_libos::overlay::Stat;
use sedge_runtime::changes::{Aspects, Change, View, within};
use serde_json::{Map, Value, json};

use super::text;

fn verb(change: &Change) -> &'static str {
    match (change.old, change.new) {
        (None, _) => "added",
        (_, None) => "removed",
        _ => "changed",
    }
}

fn kind(stat: &Stat) -> &'static str {
    match stat.file_type() {
        libc::S_IFREG => "file",
        libc::S_IFDIR => "directory",
        libc::S_IFLNK => "symlink",
        libc::S_IFIFO => "fifo",
        libc::S_IFSOCK => "socket",
        libc::S_IFCHR => "character device",
        _ => "block device",
    }
}

fn mode(stat: &Stat) -> String {
    format!("{:04o}", stat.mode & 0o7777)
}

fn aspects(change: &Change) -> impl Iterator<Item = &'static str> {
    let Aspects { kind, content, mode, owners, xattrs, links, .. } = change.aspects;
    let is_link = change.new.is_some_and(|new| new.file_type() == libc::S_IFLNK);
    let all = [
        (kind, "type"),
        (content, if is_link { "target" } else { "content" }),
        (mode, "mode"),
        (owners, "owners"),
        (xattrs, "xattrs"),
        (links, "links"),
    ];
    all.into_iter().filter_map(|(differs, name)| differs.then_some(name))
}

fn target(view: &View, change: &Change) -> io::Result<Option<Vec<u8>>> {
    let link = change.new.filter(|new| new.file_type() == libc::S_IFLNK);
    link.map(|_| view.read_link(&change.path)).transpose()
}

/// As in `changed  /work/run.sh (content, mode 0644 -> 0755)`.
pub fn line(view: &View, mount: &Path, change: &Change) -> io::Result<String> {
    let mut details = Vec::new();
    if let (Some(old), Some(new)) = (&change.old, &change.new) {
        details.extend(aspects(change).map(|aspect| match aspect {
            "type" => format!("{} -> {}", kind(old), kind(new)),
            "mode" => format!("mode {} -> {}", mode(old), mode(new)),
            "owners" => format!("owners {}:{} -> {}:{}", old.uid, old.gid, new.uid, new.gid),
            aspect => aspect.into(),
        }));
    }
    if let Some(new) = change.new.filter(|_| change.old.is_none() || change.aspects.kind) {
        if change.old.is_none() && !matches!(kind(&new), "file" | "directory" | "symlink") {
            details.push(kind(&new).into());
        }
        if new.mode & 0o6000 != 0 {
            details.push(format!("mode {}", mode(&new)));
        }
    }
    let named = |words, path: &Vec<u8>| format!("{words} {}", text::name(&within(mount, path)));
    details.extend(target(view, change)?.map(|it| format!("symlink to {}", text::name(&it))));
    details.extend(change.link_to.iter().map(|path| named("hard link to", path)));
    details.extend(change.moved_from.iter().map(|path| named("was", path)));
    let mut path = within(mount, &change.path);
    if change.new.or(change.old).is_some_and(|it| kind(&it) == "directory") && path != b"/" {
        path.push(b'/');
    }
    let details = if details.is_empty() { "".into() } else { format!(" ({})", details.join(", ")) };
    Ok(format!("{:7}  {}{details}", verb(change), text::name(&path)))
}

/// Sets `key` to the text, and also `KEY_bytes` to the bytes if they are no UTF-8.
fn set_bytes(object: &mut Map<String, Value>, key: &str, bytes: Option<Vec<u8>>) {
    let Some(bytes) = bytes else { return };
    object.insert(key.into(), String::from_utf8_lossy(&bytes).into());
    if str::from_utf8(&bytes).is_err() {
        object.insert(format!("{key}_bytes"), bytes.into());
    }
}

fn status(stat: Option<Stat>, target: Option<Vec<u8>>) -> Value {
    let Some(stat) = stat else { return Value::Null };
    let mut object = Map::from_iter([
        ("type".into(), kind(&stat).into()),
        ("mode".into(), mode(&stat).into()),
        ("uid".into(), stat.uid.into()),
        ("gid".into(), stat.gid.into()),
    ]);
    object.extend((kind(&stat) == "file").then(|| ("size".into(), stat.size.into())));
    set_bytes(&mut object, "target", target);
    object.into()
}

/// `directory` is the host's, unless the lower tree is an image.
pub fn object(
    view: &View,
    mount: &Path,
    directory: Option<&Path>,
    change: &Change,
) -> io::Result<String> {
    let mut object = Map::from_iter([
        ("change".into(), verb(change).into()),
        ("aspects".into(), json!(Vec::from_iter(aspects(change)))),
        ("old".into(), status(change.old, view.lower().read_link(&change.path).ok())),
        ("new".into(), status(change.new, target(view, change)?)),
    ]);
    let in_guest = |path: &Vec<u8>| within(mount, path);
    set_bytes(&mut object, "path", Some(in_guest(&change.path)));
    set_bytes(&mut object, "host_path", directory.map(|it| within(it, &change.path)));
    set_bytes(&mut object, "link_to", change.link_to.as_ref().map(in_guest));
    set_bytes(&mut object, "moved_from", change.moved_from.as_ref().map(in_guest));
    Ok(text::json(&object.into()))
}
