//! What a path in a made-up tree stands for.

use libc::{S_IFCHR, S_IFDIR, S_IFLNK, S_IFREG};
use sedge_pal::system::procfs::{Names, Source};

use super::window::Window;
use crate::base::prelude::*;
use crate::vfs::Link;

/// Work that is put off until the guest asks for more than the file's status.
type Later<'a, T> = Box<dyn FnOnce() -> Result<T> + 'a>;
type Writer<'a> = Box<dyn FnOnce(&[u8]) -> Result<usize> + 'a>;
/// It is given the request and its argument.
type Ioctl<'a> = Box<dyn FnOnce(u32, u64) -> Result<u64> + 'a>;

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
    /// The caller may see it, but not open it.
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
        Self::new(S_IFREG | 0o444, Content::Text(Box::new(|| read().map(T::into))))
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
        let fnv = |hash: u32, &byte: &u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
        match (&self.content, self.fixed_inode) {
            (Content::Device(source) | Content::Terminal(source), _) => {
                source.stat().map_or(1, |stat| stat.inode)
            }
            (_, Some(inode)) => inode,
            (_, None) => path.iter().fold(0x811c_9dc5, fnv).max(2).into(),
        }
    }
}
