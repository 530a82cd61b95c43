//! What a path in a made-up tree stands for.

use libc::{S_IFCHR, S_IFDIR, S_IFLNK, S_IFREG};
use sedge_pal::system::procfs::{Names, Source};

use super::part::{Cursor, More};
use super::window::Window;
use crate::base::prelude::*;
use crate::base::text::Text;
use crate::vfs::Link;

/// Work that is put off until the guest asks for more than the file's status.
type Later<'a, T> = Box<dyn FnOnce() -> Result<T> + 'a>;
type Writer<'a> = Box<dyn FnOnce(&[u8]) -> Result<usize> + 'a>;
/// It is given the request and its argument.
type Ioctl<'a> = Box<dyn FnOnce(u32, u64) -> Result<u64> + 'a>;

/// For [`Item::polls_as`]. Each also holds any offset.
pub(crate) const ALWAYS_READY: Source<'static> = Source::Setting("kernel/ostype");
pub(crate) const ALWAYS_READABLE: Source<'static> = Source::System("swaps");

pub(crate) struct Item<'a> {
    pub content: Content<'a>,
    pub writer: Option<Writer<'a>>,
    pub ioctl: Option<Ioctl<'a>>,
    pub mode: u32,
    pub owner: (u32, u32),
    pub size: i64,
    pub subdirectories: u64,
    /// Otherwise it follows from the path.
    pub fixed_inode: Option<u64>,
    /// Like Linux's `seq_file`, it has no end to seek to.
    pub is_sequence: bool,
    /// Its text is fixed when it is opened, and so outlives the process that it is about.
    pub is_constant: bool,
    /// A host file that polls as it does, if it is one that epoll accepts.
    pub polls_as: Option<Source<'static>>,
    /// Each name that this directory lists is a link, and need not be looked up.
    pub holds_only_links: bool,
    /// The caller may see it, but not open or follow it.
    pub is_forbidden: bool,
    /// The caller may use it, whatever its owner is.
    pub is_callers: bool,
    /// What `mmap` fails with.
    pub mmap_error: Errno,
}

pub(crate) enum Content<'a> {
    /// The names that may be in it. Those that cannot be found are left out of a listing.
    Directory(Later<'a, Vec<String>>),
    Text(Later<'a, Vec<u8>>),
    /// A text that may be long, and is made only as far as it is read.
    Parts(More<'a>),
    Link(Later<'a, Link>),
    /// It is made when the file is opened.
    Window(Later<'a, Window>),
    /// The host's device, which the guest can open but not change.
    Device(Source<'a>),
    /// The host's very node, whose mode and times are the guest's to change.
    Terminal(Source<'a>),
}

impl<'a> Item<'a> {
    fn new(mode: u32, content: Content<'a>) -> Self {
        Self {
            content,
            writer: None,
            ioctl: None,
            mode,
            owner: (0, 0),
            size: 0,
            subdirectories: 0,
            fixed_inode: None,
            is_sequence: false,
            is_constant: false,
            polls_as: None,
            holds_only_links: false,
            is_forbidden: false,
            is_callers: false,
            mmap_error: ENODEV,
        }
    }

    pub fn directory(list: impl FnOnce() -> Result<Vec<String>> + 'a) -> Self {
        Self::new(S_IFDIR | 0o555, Content::Directory(Box::new(list)))
    }

    /// A directory of names with spaces between them.
    pub fn directory_of(names: &'static str) -> Self {
        Self::directory(move || Ok(Names(names).iter().map(String::from).collect()))
    }

    pub fn text<T: Into<Vec<u8>>>(read: impl FnOnce() -> Result<T> + 'a) -> Self {
        let content = Content::Text(Box::new(|| read().map(T::into)));
        Self { is_sequence: true, ..Self::new(S_IFREG | 0o444, content) }
    }

    /// See [`More`].
    pub fn parts(more: impl FnOnce(&mut Cursor, &mut Text, usize) -> Result<()> + 'a) -> Self {
        Self { is_sequence: true, ..Self::new(S_IFREG | 0o444, Content::Parts(Box::new(more))) }
    }

    /// The host's text as it is.
    pub fn copy_of(source: Source<'a>) -> Self {
        Self::text(move || source.read())
    }

    pub fn window(open: impl FnOnce() -> Result<Window> + 'a) -> Self {
        Self::new(S_IFREG | 0o400, Content::Window(Box::new(open)))
    }

    pub fn link(follow: impl FnOnce() -> Result<Link> + 'a) -> Self {
        Self::new(S_IFLNK | 0o777, Content::Link(Box::new(follow)))
    }

    pub fn link_to(target: impl Into<Vec<u8>> + 'a) -> Self {
        Self::link(|| Ok(Link::Path(target.into())))
    }

    pub fn device(source: Source<'a>) -> Self {
        Self::new(S_IFCHR | 0o666, Content::Device(source))
    }

    pub fn terminal(source: Source<'a>) -> Self {
        Self::new(S_IFCHR | 0o620, Content::Terminal(source))
    }

    /// A file of `/sys` or `/proc/sys`. Anything else stays as it is.
    pub fn into_attribute(self) -> Self {
        match self.content {
            Content::Text(_) => Self { is_sequence: false, polls_as: Some(ALWAYS_READY), ..self },
            _ => self,
        }
    }

    pub fn with_permissions(self, permissions: u32) -> Self {
        Self { mode: self.mode & libc::S_IFMT | permissions, ..self }
    }

    pub fn with_writer(self, write: impl FnOnce(&[u8]) -> Result<usize> + 'a) -> Self {
        Self { writer: Some(Box::new(write)), mode: self.mode | 0o200, ..self }
    }

    pub fn is_writable(&self) -> bool {
        self.writer.is_some()
            || matches!(self.content, Content::Window(_)) && self.mode & 0o200 != 0
    }

    /// It fits in 32 bits, as on Linux, and is never 0.
    pub fn inode(&self, path: &[u8]) -> u64 {
        match (&self.content, self.fixed_inode) {
            (Content::Device(source) | Content::Terminal(source), _) => {
                source.stat().map_or(1, |stat| stat.inode)
            }
            (_, Some(inode)) => inode,
            (_, None) => inode_of(path),
        }
    }
}

pub(super) fn inode_of(path: &[u8]) -> u64 {
    let fnv = |hash: u32, &byte: &u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    path.iter().fold(0x811c_9dc5, fnv).max(2).into()
}
