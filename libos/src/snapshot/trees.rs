//! The directories that end with the instance: its `tmpfs` mounts, and the one its processes share.

use alloc::collections::BTreeMap;

use sedge_pal::file::directory::Name;
use sedge_pal::file::path::{self, OpenHow};
use sedge_pal::guest::{Sink, Source};
use sedge_pal::time::clock::Timespec;

use super::objects::{Content, Ledger, Root, roots};
use crate::base::path::join;
use crate::base::prelude::*;
use crate::base::state::{About, Outcome, quoted, refuse};
use crate::memory::image::PageWriter;
use crate::process::Task;

#[derive(Serialize, Deserialize)]
enum Body {
    Directory,
    File(Content),
    Symlink(Vec<u8>),
    /// Another name for the entry with this path.
    Link(Vec<u8>),
    /// A FIFO or a socket.
    Node,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    /// From the root, which is `.`.
    path: Vec<u8>,
    mode: u32,
    times: [Timespec; 2],
    /// Extended attributes, by name.
    attributes: Vec<(Vec<u8>, Vec<u8>)>,
    body: Body,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Tree {
    pub root: Root,
    /// A directory comes before what is in it.
    entries: Vec<Entry>,
}

fn open(root: &HostFd, path: &[u8], flags: i32) -> Result<HostFd> {
    let resolve = libc::RESOLVE_BENEATH | libc::RESOLVE_NO_SYMLINKS;
    path::open_own_at(root, path, OpenHow { resolve, ..OpenHow::new(flags | libc::O_NOFOLLOW) })
}

/// Those that a guest can set. The host's security labels are the host's to give.
fn attributes(file: &HostFd) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
    let fetch = |read: &dyn Fn(Sink<'_>) -> Result<usize>| {
        let mut bytes = vec![0; read(Sink::own(&mut []))?];
        read(Sink::own(&mut bytes)).map(|_| bytes)
    };
    let names = fetch(&|to| file.list_attributes(to)).unwrap_or_default();
    let names = names.split(|&byte| byte == 0);
    let own =
        names.filter(|name| name.starts_with(b"user.") || name.starts_with(b"system.posix_acl"));
    own.map(|name| Ok((name.to_vec(), fetch(&|to| file.attribute(name, to))?))).collect()
}

/// Whether a note in the shared directory means the same to a restored instance.
fn is_lasting(note: &[u8]) -> Outcome<bool> {
    let mut parts = note.split(|&byte| byte == b'.');
    let (kind, is_object) =
        (parts.next(), parts.next().is_some_and(|id| id.iter().all(u8::is_ascii_digit)));
    match kind.unwrap_or_default() {
        b"shm" | b"msg" | b"socket" => Ok(true),
        b"sem" if is_object => refuse("a System V semaphore set cannot be saved"),
        b"mq" if is_object => refuse("a POSIX message queue cannot be saved"),
        _ => Ok(false),
    }
}

impl Tree {
    pub fn save_all(
        task: &Task,
        (ledger, pages): (&mut Ledger, &mut PageWriter<'_>),
    ) -> Outcome<Vec<Self>> {
        let save = |(root, path): (Root, Vec<u8>)| {
            Self::save(root, &path::open_host(&path, libc::O_PATH)?, (ledger, pages))
        };
        // What the guest cannot write, the launcher makes again.
        let is_writable = |(root, _): &(Root, _)| {
            root.is_none_or(|index| !task.config().mounts[index as usize].read_only)
        };
        roots(task)?.into_iter().filter(is_writable).map(save).collect()
    }

    fn save(
        root: Root,
        directory: &HostFd,
        (ledger, pages): (&mut Ledger, &mut PageWriter<'_>),
    ) -> Outcome<Self> {
        let (mut entries, mut waiting, mut seen) =
            (Vec::new(), vec![b".".to_vec()], BTreeMap::new());
        while let Some(path) = waiting.pop() {
            let subject = format!("{} in a tmpfs mount", quoted(&path));
            let stat = path::stat_entry(directory, &path).about(&subject)?;
            let body = match (seen.get(&stat.inode).cloned(), stat.file_type()) {
                (Some(first), _) => Body::Link(first),
                (_, libc::S_IFDIR) => {
                    for name in
                        open(directory, &path, libc::O_RDONLY).about(&subject)?.entry_names()?
                    {
                        if root.is_some() || is_lasting(&name)? {
                            waiting.push(join(&path, &name));
                        }
                    }
                    Body::Directory
                }
                (_, libc::S_IFREG) => {
                    let file =
                        open(directory, &path, libc::O_RDONLY | libc::O_NOATIME).about(&subject)?;
                    ledger.paths.insert(stat.identity(), (root, path.clone()));
                    Body::File(Content::save(&file, pages)?)
                }
                (_, libc::S_IFLNK) => Body::Symlink(path::read_link(directory, &path)?),
                _ => Body::Node,
            };
            if stat.links > 1 {
                seen.entry(stat.inode).or_insert_with(|| path.clone());
            }
            let attributes = match body {
                Body::File(_) | Body::Directory => {
                    attributes(&open(directory, &path, libc::O_PATH)?).about(&subject)?
                }
                _ => Vec::new(),
            };
            entries.push(Entry {
                path,
                attributes,
                mode: stat.mode,
                times: [stat.accessed, stat.modified],
                body,
            });
        }
        Ok(Self { root, entries })
    }

    /// How many entries it has besides the root.
    pub fn count(&self) -> usize {
        self.entries.len().saturating_sub(1)
    }

    fn directory(&self, task: &Task) -> Result<HostFd> {
        let (_, path) =
            roots(task)?.into_iter().find(|(root, _)| *root == self.root).ok_or(ENOENT)?;
        path::open_host(&path, libc::O_PATH)
    }

    /// Makes every entry, with all rights for its owner.
    pub fn fill(&self, task: &Task, pages: &HostFd) -> Outcome<()> {
        let directory = &self.directory(task)?;
        for Entry { path, mode, body, .. } in self.entries.iter().skip(1) {
            let name = Name { directory, name: path };
            let make_node = || name.make_node(mode & libc::S_IFMT | 0o700, 0);
            let made = match body {
                Body::Directory => name.make_directory(0o700),
                Body::File(content) => make_node()
                    .and_then(|()| content.restore(&open(directory, path, libc::O_WRONLY)?, pages)),
                Body::Symlink(target) => name.make_symlink(target),
                Body::Link(first) => {
                    open(directory, first, libc::O_PATH).and_then(|first| name.make_link(&first))
                }
                Body::Node => make_node(),
            };
            made.about(format_args!("{} in a tmpfs mount", quoted(path)))?;
        }
        Ok(())
    }

    /// Gives the entries their rights and times, once those that were open are open again.
    pub fn finish(&self, task: &Task) -> Result<()> {
        let directory = self.directory(task)?;
        for entry in
            self.entries.iter().rev().filter(|entry| entry.mode & libc::S_IFMT != libc::S_IFLNK)
        {
            if !matches!(entry.body, Body::Link(_)) && (self.root.is_some() || entry.path != b".") {
                let file = open(&directory, &entry.path, libc::O_PATH)?;
                for (name, value) in &entry.attributes {
                    file.set_attribute(name, Source::own(value), 0)?;
                }
                file.set_times(Some(&entry.times))?;
                file.set_mode(entry.mode & 0o7777)?;
            }
        }
        Ok(())
    }
}
