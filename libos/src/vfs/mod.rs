//! The guest's files: what an open file and a file system are, the mounts, the path walk and the
//! fd table. It knows no kind of file and no file system by name.
//!
//! The working directory is locked before the fd table. Neither is held while a file system or a kind
//! of file is called.

pub(crate) mod busy;
mod change;
mod context;
pub(crate) mod copy;
mod dentry;
mod devices;
mod entries;
mod fast_lookup;
mod fast_open;
mod fd_table;
mod file;
mod filesystem;
mod fs_context;
mod inode;
mod kinds;
mod label;
mod last_step;
mod likely_origin;
mod link_hints;
mod listing;
mod mounts;
mod names;
pub(crate) mod numbers;
mod origin;
pub(crate) mod owners;
pub(crate) mod passing;
mod permission;
pub(crate) mod saver;
mod walk;

pub(crate) use self::context::{Context, changed_root};
pub(crate) use self::dentry::Dentry;
pub(crate) use self::devices::{open_device, open_known_device};
pub(crate) use self::entries::{Located, locate, locate_globally};
pub(crate) use self::fast_lookup::{FastLookup, StatCache};
pub(crate) use self::fd_table::{FdTable, Files, OpenFd, Peers, Reserved};
pub(crate) use self::file::{
    Appearance, Executable, File, FileOperations, Location, Mapper, Operation, Transfer,
};
pub(crate) use self::filesystem::{
    Adopter, Change, Component, DirEntry, Entry, FileSystem, Followed, Intent, Link, MappedFile,
    MountInfo, Mutability, New, PathLimits, Purpose, Resolved, Step, entries_of, filesystem_named,
    has, register_filesystems,
};
pub(crate) use self::fs_context::{FsContext, Which, WorkingDirectory};
pub(crate) use self::inode::{below_root, read_only};
pub(crate) use self::kinds::{FileType, register_file_types, saver_named, saver_of};
pub(crate) use self::label::Label;
pub(crate) use self::listing::{Listings, read_directory};
pub(crate) use self::mounts::{Anchor, Mounts};
pub(crate) use self::names::{guest_path, last_host_path};
pub(crate) use self::origin::{Origin, VirtualPath};
pub(crate) use self::owners::give_guest_owners;
pub(crate) use self::permission::written;
pub(crate) use self::walk::{
    MAX_LINKS, O_EXECUTE, TO_DIRECTORY, lookup, lookup_as, lookup_globally, lookup_or_links, open,
    open_dentry, open_sparing_programs, start,
};
