//! A process as state version 1 stored it, and its migration.

use alloc::collections::BTreeMap;
use core::ops::Range;

use sedge_pal::signal::SigInfo;

use crate::base::abi::signal::{Action, Signal};
use crate::base::prelude::*;
use crate::base::schema::{
    self, Area, Credentials, Dentry, Earlier, Keys, Layout, MemoryLayout, OpenFd, OpenFile, Origin,
    Patches, Process, Registrations, Seeds, SignalFd, VirtualPath, Watch,
};

pub(crate) type Checkpoint = (ProcessImage, AddressSpace);

#[derive(Deserialize)]
pub(crate) struct AddressSpace {
    areas: Vec<((u64, u64), Area)>,
    layout: MemoryLayout,
    heap: Range<u64>,
    patches: Patches,
    has_restored: bool,
    keys: u16,
    barriers: u32,
    read_implies_execute: bool,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "the format has these fields")]
pub(crate) struct ProcessImage {
    index: usize,
    program_name: String,
    files: Vec<SavedFd>,
    directory: Option<Node>,
    executable: Option<File>,
    actions: Vec<(Signal, Action)>,
    pending: Vec<SigInfo>,
    attributes: Attributes,
    release: Option<HostFd>,
}

#[derive(Deserialize)]
struct SavedFd {
    fd: Fd,
    file: File,
    close_on_exec: bool,
}

#[derive(Deserialize)]
struct HostFd(i32);

#[derive(Deserialize)]
struct File {
    host: HostFd,
    kind: Kind,
    origin: Origin,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "version 1 refused to save some of these")]
enum Kind {
    Plain,
    Pseudo(PseudoNode),
    Netlink,
    Encrypted((HostFd, [u8; 16], Origin)),
    Ciphertext([u8; 16]),
    OwnCounter(Pid),
    Queue(Handle),
    Signals(SignalFd),
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "the format has these fields")]
struct Handle {
    id: u64,
    rights: u32,
}

#[derive(Deserialize)]
enum Node {
    Host(File),
    Pseudo(PseudoNode),
}

#[derive(Deserialize)]
struct PseudoNode {
    tree: PseudoTree,
    path: Vec<u8>,
    origin: Origin,
    mode: u32,
}

#[derive(Deserialize)]
enum PseudoTree {
    Proc,
    Dev,
    Sys,
    Invented,
    Namespaces,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "the format has these fields")]
struct Attributes {
    credentials: Credentials,
    signal_files: Vec<Watch>,
    parent_death_signal: i32,
    personality: u32,
    layout: Layout,
    keys: Keys,
    encrypted_mappings: Vec<SharedMapping>,
    clock_offsets: [i64; 3],
    snapshot_file: (u64, u64),
    epoll_registrations: Registrations,
    used: Earlier,
    used_by_children: Earlier,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "the format has these fields")]
struct SharedMapping {
    file: MappedFile,
    identity: (u64, u64),
    pages: Range<u64>,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "the format has these fields")]
struct MappedFile {
    ciphertext: File,
    view: View,
    is_writable: bool,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "the format has this field")]
struct View(HostFd);

fn named(name: &str, state: &impl Serialize) -> Option<(String, Vec<u8>)> {
    Some((name.into(), postcard::to_allocvec(state).ok()?))
}

impl PseudoNode {
    fn migrate(self) -> VirtualPath {
        let filesystem = ["proc", "dev", "sys", "synthetic", "nsfs"][self.tree as usize].into();
        VirtualPath { filesystem, path: self.path, origin: self.origin, mode: self.mode }
    }
}

impl File {
    fn migrate(self) -> Option<OpenFile> {
        let kind = match self.kind {
            Kind::Plain => None,
            Kind::Pseudo(node) => named("kernfs", &node.migrate()),
            Kind::OwnCounter(owner) => named("private eventfd", &owner),
            Kind::Signals(identity) => named("signalfd", &identity),
            Kind::Netlink | Kind::Encrypted(_) | Kind::Ciphertext(_) | Kind::Queue(_) => {
                return None;
            }
        };
        Some(OpenFile { host: self.host.0, kind, origin: self.origin })
    }
}

/// `None` if the bytes are damaged, or hold what version 1 could not restore either.
pub(super) fn migrate(bytes: &[u8]) -> Option<Process> {
    let ((old, memory), []) = postcard::take_from_bytes::<Checkpoint>(bytes).ok()? else {
        return None;
    };
    let attributes = Some(old.attributes).filter(|it| it.encrypted_mappings.is_empty())?;
    let open = |SavedFd { fd, file, close_on_exec }| {
        Some(OpenFd { fd, file: file.migrate()?, close_on_exec })
    };
    let subsystems = BTreeMap::from([
        named("signalfd", &attributes.signal_files)?,
        named("epoll", &attributes.epoll_registrations)?,
        named("encrypted", &attributes.keys)?,
    ]);
    Some(Process {
        name: old.program_name,
        files: old.files.into_iter().map(open).collect::<Option<_>>()?,
        directory: Some(match old.directory? {
            Node::Host(file) => Dentry::Host(file.migrate()?),
            Node::Pseudo(node) => Dentry::Virtual(node.migrate()),
        }),
        executable: Some(old.executable?.migrate()?),
        actions: old.actions,
        pending: old.pending,
        credentials: attributes.credentials,
        parent_death_signal: attributes.parent_death_signal,
        personality: attributes.personality,
        layout: attributes.layout,
        used: attributes.used,
        used_by_children: attributes.used_by_children,
        subsystems,
        memory: schema::AddressSpace {
            areas: memory.areas,
            layout: memory.layout,
            heap: memory.heap,
            patches: memory.patches,
            has_restored: memory.has_restored,
            keys: memory.keys,
            barriers: memory.barriers,
            read_implies_execute: memory.read_implies_execute,
            seeds: Seeds::default(),
        },
    })
}
