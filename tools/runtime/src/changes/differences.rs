//! What a view adds to its lower tree, changes there, and removes.
//!
//! A directory that is still in its place is never listed: only the names that the guest touched
//! are looked at. So the cost grows with the changes, and not with the tree.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use sedge_libos::overlay::Stat;
use sedge_libos::overlay::index::Xattrs;
use sedge_libos::overlay::state::Fingerprint;

use super::content::is_same;
use super::tree::{below, if_there, is_directory, is_regular, join};
use super::view::{Node, View};
use crate::error::{Result, cannot};
use crate::host::{as_path, io_error};

/// One name that differs.
#[derive(Clone, Debug)]
pub struct Change {
    /// From the view's root, whose own is empty.
    pub path: Vec<u8>,
    /// What the lower tree has there. `None` for an addition.
    pub old: Option<Stat>,
    /// What the view has there. `None` for a removal.
    pub new: Option<Stat>,
    /// How the two differ, if there are both.
    pub aspects: Aspects,
    /// Another name of the same file, which all its other changed names give too. That one keeps
    /// its lower inode, and may be no change. Or else it comes earlier in the list.
    pub link_to: Option<Vec<u8>>,
    /// The lower path of this very file, if it has only moved.
    pub moved_from: Option<Vec<u8>>,
}

/// The ways in which two files can differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Aspects {
    /// The type. Then no other aspect is given.
    pub kind: bool,
    /// The bytes, a link's target or a device's number.
    pub content: bool,
    /// The permissions.
    pub mode: bool,
    /// The user or the group.
    pub owners: bool,
    /// The extended attributes.
    pub xattrs: bool,
    /// The content is the same, but the name has joined or left a file with other names.
    pub links: bool,
    /// The time of the last modification.
    pub time: bool,
}

impl Change {
    /// Whether the file is the same but for its time, as after `touch`.
    pub fn is_time_only(&self) -> bool {
        self.aspects == Aspects { time: true, ..Aspects::default() }
    }

    /// Whether the name loses its inode, or gets another.
    pub(super) fn is_replacement(&self) -> bool {
        let Aspects { kind, content, links, .. } = self.aspects;
        self.old.is_none() || self.new.is_none() || kind || content || links
    }
}

type Identity = (u64, u64);

/// A name that may differ, with what tells which file it is.
struct Candidate {
    change: Change,
    /// The lower inode that it stands for.
    origin: Option<Identity>,
    /// The lower inode that holds its content.
    content: Option<Identity>,
}

/// Every name that differs, each directory before what lies in it.
///
/// What an added or a removed directory holds is listed too, so a moved one is both.
pub fn differences(view: &View) -> Result<Vec<Change>> {
    let mut candidates = Vec::new();
    // With each path, whether its directory is one in the lower tree and in the view.
    let mut left = vec![(Vec::new(), [true; 2])];
    while let Some((path, sides)) = left.pop() {
        if view.lost.contains_key(&path) {
            continue;
        }
        let mut visit = || {
            let is_store = view.store.as_ref() == Some(&path);
            let old = if sides[0] && !is_store { view.lower_stat(&path)? } else { None };
            let new = if sides[1] { if_there(view.node(&path))? } else { None };
            let sides = [old, new.as_ref().map(|it| it.stat)]
                .map(|it| it.as_ref().is_some_and(is_directory));
            let names = names_to_compare(view, &path, sides, new.as_ref())?;
            left.extend(names.iter().rev().map(|name| (join(&path, name), sides)));
            candidate(view, &path, old, new)
        };
        candidates.extend(visit().map_err(|error| cannot("compare", as_path(&path), error))?);
    }
    find_links(&mut candidates);
    let changes = candidates.into_iter().map(|candidate| candidate.change);
    Ok(changes.filter(|it| it.is_replacement() || it.aspects != Aspects::default()).collect())
}

fn names_to_compare(
    view: &View,
    path: &[u8],
    sides: [bool; 2],
    new: Option<&Node>,
) -> io::Result<BTreeSet<Vec<u8>>> {
    if sides == [true; 2] && new.is_some_and(|new| new.origin.as_deref() == Some(path)) {
        return Ok(view.touched(path).collect());
    }
    let old = if sides[0] { view.lower.names(path).map_err(io_error)? } else { Vec::new() };
    let new = if sides[1] { view.names(path)? } else { Vec::new() };
    Ok(old.into_iter().chain(new).collect())
}

fn candidate(
    view: &View,
    path: &[u8],
    old: Option<Stat>,
    new: Option<Node>,
) -> io::Result<Option<Candidate>> {
    let (aspects, link_to, moved_from) = Default::default();
    let mut change = Change { path: path.to_vec(), old, new: None, aspects, link_to, moved_from };
    let Some(new) = new else {
        let holds_store = view.store.as_ref().is_some_and(|store| below(store, path).is_some());
        let is_removed = old.is_some() && !holds_store;
        return Ok(is_removed.then_some(Candidate { change, origin: None, content: None }));
    };
    change.new = Some(new.stat);
    if let Some(old) = &old {
        change.aspects = compare(view, path, old, path, &new)?;
    }
    let mut origin = None;
    if let Some(from) = &new.origin {
        origin = if from == path { old } else { view.lower_stat(from)? };
        if from == path && only_the_host_changed(view, &mut change, &new)? {
            return Ok(None);
        }
        if let Some(origin) = origin.filter(|_| new.has_lower_content && from != path) {
            let aspects = compare(view, from, &origin, path, &new)?;
            let is_same = Aspects { owners: false, ..aspects } == Aspects::default();
            change.moved_from = (is_same && !is_directory(&origin)).then(|| from.clone());
        }
    }
    let origin = origin.as_ref().map(Stat::identity);
    Ok(Some(Candidate { change, origin, content: origin.filter(|_| new.has_lower_content) }))
}

/// Compares the lower tree's `old` with the view's `new`. What cannot be read differs.
fn compare(view: &View, lower: &[u8], old: &Stat, path: &[u8], new: &Node) -> io::Result<Aspects> {
    let is_own = new.origin.as_deref() == Some(lower);
    if is_own && new.has_lower_status {
        return Ok(Aspects::default());
    }
    if old.file_type() != new.stat.file_type() {
        return Ok(Aspects { kind: true, ..Aspects::default() });
    }
    let differs = |is_same: io::Result<bool>| match is_same {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(true),
        is_same => is_same.map(|is_same| !is_same),
    };
    let has_same_content = || match old.file_type() {
        _ if is_own && new.has_lower_content => Ok(true),
        libc::S_IFREG if old.size != new.stat.size => Ok(false),
        libc::S_IFREG => is_same(&view.open_lower(lower)?, &view.open_file(path)?),
        libc::S_IFLNK => Ok(view.read_lower_link(lower)? == view.read_link(path)?),
        libc::S_IFCHR | libc::S_IFBLK => Ok(old.special_device == new.stat.special_device),
        _ => Ok(true),
    };
    let has_same_xattrs = || {
        let mut xattrs: Xattrs = view.lower.xattrs(lower).map_err(io_error)?;
        xattrs.sort();
        Ok(xattrs == view.xattrs(path)?)
    };
    Ok(Aspects {
        content: differs(has_same_content())?,
        mode: old.mode != new.stat.mode && old.file_type() != libc::S_IFLNK,
        owners: (old.uid, old.gid) != (new.stat.uid, new.stat.gid),
        xattrs: differs(has_same_xattrs())?,
        time: old.modified != new.stat.modified,
        ..Aspects::default()
    })
}

/// An entry keeps what its lower inode was, though the guest may only have opened it. Takes from
/// `change` what would merely undo the host's later work, and says whether nothing is left.
fn only_the_host_changed(view: &View, change: &mut Change, new: &Node) -> io::Result<bool> {
    let Some(Some(seen)) = view.seen(&change.path) else { return Ok(false) };
    let (aspects, own) = (&mut change.aspects, Fingerprint::of(&new.stat));
    aspects.time &= own.modified != seen.modified;
    aspects.mode &= aspects.content || own.mode != seen.mode;
    Ok((change.old.is_none() || aspects.content || aspects.kind)
        && !(aspects.xattrs || aspects.owners)
        && (is_regular(&new.stat) && new.stat.links == 1)
        && (own.mode, own.size) == (seen.mode, seen.size)
        && view.digests.is_as_seen(&seen, || view.open_file(&change.path)) == Some(true))
}

/// Groups the names by file, and finds for each file the names at which a lower inode can stay.
fn find_links(candidates: &mut [Candidate]) {
    let mut known_names = BTreeMap::<_, u64>::new();
    for old in candidates.iter().filter_map(|candidate| candidate.change.old) {
        *known_names.entry(old.identity()).or_default() += 1;
    }
    // A name outside the tree must not get another status.
    let is_shared = |old: &Stat| old.links > known_names[&old.identity()];
    let mut files = BTreeMap::<_, Vec<&mut Candidate>>::new();
    for candidate in candidates {
        if let Some(new) = candidate.change.new.filter(|new| !is_directory(new)) {
            candidate.change.aspects.time &= !candidate.change.old.as_ref().is_some_and(is_shared);
            // Entries that lie could give the names of one file different modes.
            let file = (new.identity(), new.mode, new.uid, new.gid);
            files.entry(file).or_default().push(candidate);
        }
    }
    // The lower inodes that stay, but as another file than they were.
    let mut taken = BTreeSet::new();
    for names in files.values_mut() {
        let alike = |name: &Candidate| name.change.old.filter(|_| !name.change.is_replacement());
        let mut counts = BTreeMap::<_, u64>::new();
        for old in names.iter().filter_map(|name| alike(name)) {
            *counts.entry(old.identity()).or_default() += 1;
        }
        let keeper = |can_stay: &dyn Fn(&Candidate, &Stat) -> bool| {
            names.iter().position(|name| alike(name).is_some_and(|old| can_stay(name, &old)))
        };
        let own = keeper(&|name, old| {
            let Aspects { mode, xattrs, .. } = name.change.aspects;
            name.origin == Some(old.identity()) && !((mode || xattrs) && is_shared(old))
        });
        let keeper = own.or_else(|| keeper(&|_, old| old.links == counts[&old.identity()]));
        let first = names[keeper.unwrap_or(0)].change.clone();
        let kept = keeper.and(first.old).as_ref().map(Stat::identity);
        taken.extend(kept.filter(|_| own.is_none() || first.aspects != Aspects::default()));
        for name in names {
            let is_alike = alike(name).is_some();
            let change = &mut name.change;
            change.aspects.links = is_alike && change.old.as_ref().map(Stat::identity) != kept;
            change.link_to = (change.path != first.path).then(|| first.path.clone());
        }
    }
    for Candidate { change, content, .. } in files.into_values().flatten() {
        if change.link_to.is_some() || content.is_some_and(|it| taken.contains(&it)) {
            change.moved_from = None;
        }
    }
}
