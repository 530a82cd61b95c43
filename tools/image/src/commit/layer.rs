//! Chooses what a layer holds of a view, and writes that as a tar archive.
//!
//! Most runtimes unpack each layer by itself. So a layer has the directories above its entries, and
//! of a file all the names or none.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};

use indicatif::ProgressBar;
use sedge_libos::overlay::index::Item;
use sedge_libos::overlay::{Owners, Stat};
use sedge_runtime::changes::{Change, View, differences, is_directory};

use crate::error::{Context, fail, shown};
use crate::oci::WHITEOUT;
use crate::path::{join, split};
use crate::tar::{Member, Writer};

pub struct Contents<'a> {
    view: &'a View,
    /// A directory sorts before what it holds. `None` is a whiteout for that path.
    entries: BTreeMap<Vec<u8>, Option<Stat>>,
}

/// A tar archive cannot hold a socket.
fn can_be_held(stat: &Stat) -> bool {
    stat.file_type() != libc::S_IFSOCK
}

fn walk(view: &View, left_out: &[&[u8]], mut visit: impl FnMut(Vec<u8>, Stat)) -> io::Result<()> {
    let mut left = vec![Vec::new()];
    while let Some(path) = left.pop() {
        let stat = view.stat(&path).context(|| shown(&path))?;
        if is_directory(&stat) {
            let names = view.names(&path).context(|| shown(&path))?;
            let paths = names.iter().map(|name| join(&path, name));
            left.extend(paths.filter(|path| !left_out.contains(&&path[..])));
        }
        visit(path, stat);
    }
    Ok(())
}

impl<'a> Contents<'a> {
    pub fn whole(view: &'a View, left_out: &[&[u8]]) -> io::Result<Self> {
        let mut entries = BTreeMap::new();
        walk(view, left_out, |path, stat| {
            entries.extend(can_be_held(&stat).then_some((path, Some(stat))))
        })?;
        Self { view, entries }.checked()
    }

    pub fn changes(view: &'a View) -> io::Result<Self> {
        let (mut entries, mut files) = (BTreeMap::new(), BTreeSet::new());
        for Change { path, old, new, .. } in differences(view).map_err(io::Error::other)? {
            match new.filter(can_be_held) {
                Some(stat) => {
                    files.extend((!is_directory(&stat)).then(|| stat.identity()));
                    entries.insert(path, Some(stat));
                }
                // What lay in a directory goes with that.
                None if old.is_some()
                    && view.stat(split(&path).0).is_ok_and(|it| is_directory(&it)) =>
                {
                    entries.insert(path, None);
                }
                None => {}
            }
        }
        // A link count does not tell of the names that a file still has in the lower tree.
        if !files.is_empty() {
            walk(view, &[], |path, stat| {
                entries.extend(files.contains(&stat.identity()).then_some((path, Some(stat))));
            })?;
        }
        for path in Vec::from_iter(entries.keys().cloned()) {
            let mut directory = split(&path).0;
            while !directory.is_empty() && !entries.contains_key(directory) {
                entries.insert(
                    directory.to_vec(),
                    Some(view.stat(directory).context(|| shown(directory))?),
                );
                directory = split(directory).0;
            }
        }
        Self { view, entries }.checked()
    }

    fn checked(self) -> io::Result<Self> {
        match self.entries.keys().find(|path| split(path).1.starts_with(WHITEOUT)) {
            Some(path) => fail!(
                "an image cannot hold {}: a name that starts with .wh. is a whiteout",
                shown(path)
            ),
            None => Ok(self),
        }
    }

    /// The bytes in its files.
    pub fn size(&self) -> u64 {
        let files = self.entries.values().flatten().filter(|it| it.file_type() == libc::S_IFREG);
        let sizes = BTreeMap::from_iter(files.map(|it| (it.identity(), it.size as u64)));
        sizes.into_values().fold(0, u64::saturating_add)
    }

    /// `first` is the name under which the file has been written already.
    fn member(&self, path: &[u8], stat: &Stat, first: Option<&[u8]>) -> io::Result<Member> {
        let target = match first {
            Some(first) => first.to_vec(),
            None if stat.file_type() == libc::S_IFLNK => self.view.read_link(path)?,
            None => Vec::new(),
        };
        let (owners, size, xattrs) = (Owners::of(stat), stat.size as u64, self.view.xattrs(path)?);
        let modified = (stat.modified.seconds, stat.modified.nanoseconds as u32);
        let item = Item { owners, size, modified, target, inode: 0, xattrs };
        Ok(Member { path: path.to_vec(), item, is_hard_link: first.is_some() })
    }

    pub fn write<W: Write>(&self, output: W, bar: &ProgressBar) -> io::Result<W> {
        let (mut archive, mut written) = (Writer(output), BTreeMap::new());
        for (path, stat) in &self.entries {
            let Some(stat) = stat else {
                let (directory, name) = split(path);
                let path = join(directory, &[WHITEOUT, name].concat());
                archive.add(&Member { path, ..Member::default() }, io::empty())?;
                continue;
            };
            let first = *written.entry(stat.identity()).or_insert(&path[..]);
            let first = (first != path && !is_directory(stat)).then_some(first);
            let mut add = || {
                let content: Box<dyn Read> = match stat.file_type() {
                    libc::S_IFREG if first.is_none() => Box::new(self.view.open_file(path)?),
                    _ => Box::new(io::empty()),
                };
                archive.add(&self.member(path, stat, first)?, bar.wrap_read(content))
            };
            add().context(|| shown(path))?;
        }
        archive.finish()
    }
}
