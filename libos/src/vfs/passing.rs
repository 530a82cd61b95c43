//! Open files that travel over Unix sockets, where only host fds can.
//!
//! A host object travels as itself, and the receiver works out its kind and origin. Where that would
//! go wrong, the sender leaves a note under the object's identity. Any other file travels in an
//! envelope, with its state and all its host fds. The state is encrypted, since it may hold a key and
//! the receiver may be outside the instance.

use core::sync::atomic::Ordering::SeqCst;

use sedge_pal::cpu::with_vector_registers;
use sedge_pal::fd::{Inherited, Stat};
use sedge_pal::guest::Sink;
use sedge_pal::socket::envelope;

use super::context::Context;
use super::file::{File, Operations};
use super::origin::Origin;
use crate::base::config::{Key, MountSpec};
use crate::base::prelude::*;
use crate::base::registry::Registry;
use crate::base::rundir::RunDir;
use crate::base::state::encode;

fn is_path(host: &HostFd) -> Result<bool> {
    Ok(host.status_flags()? & libc::O_PATH as u32 != 0)
}

/// What both ends can see of a host object.
struct Identity {
    stat: Stat,
    /// Empty for a socket.
    host_name: Vec<u8>,
}

impl Identity {
    fn of(host: &HostFd) -> Result<Self> {
        let stat = host.stat()?;
        let has_name = stat.file_type() != libc::S_IFSOCK || is_path(host)?;
        let host_name = has_name.then(|| host.host_name().ok()).flatten().unwrap_or_default();
        Ok(Self { stat, host_name })
    }

    /// An `O_PATH` fd is plain even where one that is open on the same file is not.
    fn note_name(&self, host: &HostFd) -> Result<Vec<u8>> {
        let Stat { device, inode, .. } = self.stat;
        Ok(format!("passed.{device:x}.{inode:x}.{}", u8::from(is_path(host)?)).into_bytes())
    }

    /// The mount with the longest source that holds the file.
    fn likely_origin(&self, task: &impl Context) -> Origin {
        let mut origin = Origin::default();
        if !self.host_name.starts_with(b"/") || self.host_name.starts_with(b"/memfd:") {
            return origin;
        }
        let depth = |(index, mount): (usize, &MountSpec)| {
            Some((mount.path_within(&self.host_name)?.len(), index as u32))
        };
        origin.mount =
            task.config().mounts.iter().enumerate().filter_map(depth).min().map(|(_, index)| index);
        let anchor = task.mounts().recognize(origin, self.stat.identity());
        anchor.map_or(origin, |anchor| anchor.dentry.origin())
    }
}

/// The nonce and the tag follow the bytes.
fn encrypt(key: Key, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
    let mut nonce = [0; 12];
    pal::system::random(Sink::own(&mut nonce), 0)?;
    let tag = with_vector_registers(|| sedge_cipher::seal(&key, &nonce, &mut bytes));
    Ok([&bytes[..], &nonce, &tag].concat())
}

fn decrypt(key: Key, mut all: Vec<u8>) -> Option<Vec<u8>> {
    let (rest, &mut tag) = all.split_last_chunk_mut::<16>()?;
    let (bytes, &mut nonce) = rest.split_last_chunk_mut::<12>()?;
    with_vector_registers(|| sedge_cipher::unseal(&key, &nonce, bytes, &tag))
        .then(|| bytes.to_vec())
}

/// Where it says whether there are any notes, and where they are.
type Notes<'a> = (&'a Registry, &'a RunDir);

/// Prepares `file` for whichever process will receive it. Gives the fd to send, if not its own.
pub(crate) fn pack(
    task: &impl Context,
    (registry, rundir): Notes<'_>,
    file: &File,
) -> Result<Option<HostFd>> {
    if !file.operations().is_host_object() {
        let (bytes, fds) = Inherited::record(|| encode(file));
        return envelope::seal(&encrypt(task.config().passing_key, bytes)?, &fds).map(Some);
    }
    let (identity, description) = (Identity::of(&file.host)?, &file.operations.description);
    let is_evident = file.origin == identity.likely_origin(task)
        && (file.is_plain()
            || Operations::recognize_as(&file.host, identity.stat).description == *description);
    if !is_evident {
        registry.has_passing_notes.store(1, SeqCst);
        rundir.write(&identity.note_name(&file.host)?, &encode(&(file.origin, description)))?;
    } else if registry.has_passing_notes.load(SeqCst) != 0 {
        rundir.remove(&identity.note_name(&file.host)?);
    }
    Ok(None)
}

/// The file that a host fd was to its sender. It fails only for want of host fds.
pub(crate) fn unpack(
    task: &impl Context,
    (registry, rundir): Notes<'_>,
    host: HostFd,
) -> Result<File> {
    let identity = Identity::of(&host)?;
    if identity.stat.file_type() == libc::S_IFSOCK
        && let Some((bytes, fds)) = envelope::open(&host)?
        && let Some(bytes) = decrypt(task.config().passing_key, bytes)
    {
        return pal::fd::decode_with(fds, || postcard::from_bytes(&bytes)).or(Err(EMFILE));
    }
    let note = match registry.has_passing_notes.load(SeqCst) {
        0 => Vec::new(),
        _ => rundir.read(&identity.note_name(&host)?).unwrap_or_default(),
    };
    let noted = postcard::from_bytes::<(Origin, &[u8])>(&note).ok();
    Ok(match noted.and_then(|(origin, it)| Some((origin, Operations::from_description(it)?))) {
        Some((origin, operations)) => File { host, origin, operations },
        None => File {
            operations: Operations::recognize_as(&host, identity.stat),
            origin: identity.likely_origin(task),
            host,
        },
    })
}
