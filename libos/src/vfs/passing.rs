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
use super::likely_origin::likely_origin;
use super::origin::Origin;
use crate::base::config::{Config, Key};
use crate::base::prelude::*;
use crate::base::registry::Registry;
use crate::base::rundir::RunDir;
use crate::base::state::encode;

/// A thread in an instance.
pub(crate) trait Peer: Context {
    /// It says whether there are any notes and envelopes.
    fn registry(&self) -> &Registry;

    /// It holds the notes.
    fn rundir(&self) -> &RunDir;
}

/// An `O_PATH` fd is plain even where one that is open on the same file is not.
fn note_name(host: &HostFd, Stat { device, inode, .. }: Stat) -> Result<Vec<u8>> {
    Ok(format!("passed.{device:x}.{inode:x}.{}", u8::from(host.is_path()?)).into_bytes())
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

/// Prepares `file` for whichever process will receive it. Gives the fd to send, if not its own.
pub(crate) fn pack(task: &impl Peer, file: &File) -> Result<Option<HostFd>> {
    if !file.operations().is_host_object() {
        task.registry().has_envelopes.store(1, SeqCst);
        let (bytes, fds) = Inherited::record(|| encode(file));
        return envelope::seal(&encrypt(task.config().passing_key, bytes)?, &fds).map(Some);
    }
    let ((origin, stat), description) =
        (likely_origin(task, task.registry(), &file.host)?, &file.operations.description);
    let is_evident = file.origin == origin
        && (file.is_plain()
            || Operations::recognize_as(&file.host, stat).description == *description);
    let has_notes = &task.registry().has_passing_notes;
    if !is_evident {
        has_notes.store(1, SeqCst);
        task.rundir().write(&note_name(&file.host, stat)?, &encode(&(file.origin, description)))?;
    } else if has_notes.load(SeqCst) != 0 {
        task.rundir().remove(&note_name(&file.host, stat)?);
    }
    Ok(None)
}

/// For each fd that comes from another process.
pub(crate) fn note_arrival(config: &Config, registry: &Registry, stat: &Stat) {
    if stat.file_type() == libc::S_IFSOCK && stat.uid != config.host_uid {
        registry.has_foreign_sockets.store(1, SeqCst);
    }
}

/// The file that a host fd was to its sender. It fails only for want of host fds.
pub(crate) fn unpack(task: &impl Peer, host: HostFd) -> Result<File> {
    let (origin, stat) = likely_origin(task, task.registry(), &host)?;
    note_arrival(task.config(), task.registry(), &stat);
    if stat.file_type() == libc::S_IFSOCK
        && task.registry().has_envelopes.load(SeqCst) != 0
        && let Some((bytes, fds)) = envelope::open(&host)?
        && let Some(bytes) = decrypt(task.config().passing_key, bytes)
    {
        return pal::fd::decode_with(fds, || postcard::from_bytes(&bytes)).or(Err(EMFILE));
    }
    let note = match task.registry().has_passing_notes.load(SeqCst) {
        0 => Vec::new(),
        _ => task.rundir().read(&note_name(&host, stat)?).unwrap_or_default(),
    };
    let noted = postcard::from_bytes::<(Origin, &[u8])>(&note).ok();
    Ok(match noted.and_then(|(origin, it)| Some((origin, Operations::from_description(it)?))) {
        Some((origin, operations)) => File { host, origin, operations },
        None => File { operations: Operations::recognize_as(&host, stat), origin, host },
    })
}
