//! Open files that travel over Unix sockets, where only host fds can.
//!
//! A host object travels as itself, and the receiver works out its kind and origin. Where that would
//! go wrong, the sender leaves a note under the object's identity. Any other file travels in an
//! envelope, with its state and all its host fds. The state is encrypted, since it may hold a key and
//! the receiver may be outside the instance.

use aes_gcm::{AeadInOut, Aes128Gcm, KeyInit};
use sedge_pal::cpu::with_vector_registers;
use sedge_pal::fd::{Inherited, Stat};
use sedge_pal::guest::Sink;
use sedge_pal::socket::envelope;

use super::context::Context;
use super::file::{File, Operations};
use super::origin::Origin;
use crate::base::config::{Key, MountSpec};
use crate::base::prelude::*;
use crate::base::rundir::RunDir;
use crate::base::state::encode;

/// What both ends can see of a host object.
struct Identity {
    stat: Stat,
    host_name: Vec<u8>,
    /// Such an fd is plain even where one that is open on the same file is not.
    is_path: bool,
}

impl Identity {
    fn of(host: &HostFd) -> Result<Self> {
        let is_path = host.status_flags()? & libc::O_PATH as u32 != 0;
        Ok(Self { stat: host.stat()?, host_name: host.host_name().unwrap_or_default(), is_path })
    }

    fn note_name(&self) -> Vec<u8> {
        let Self { stat: Stat { device, inode, .. }, is_path, .. } = *self;
        format!("passed.{device:x}.{inode:x}.{}", u8::from(is_path)).into_bytes()
    }

    /// The mount with the longest source that holds the file.
    fn likely_origin(&self, task: &impl Context) -> Origin {
        let mut origin = Origin::default();
        if self.host_name.starts_with(b"/memfd:") {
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
    let tag = with_vector_registers(|| {
        Aes128Gcm::new(&key.into()).encrypt_inout_detached(
            &nonce.into(),
            &[],
            (&mut bytes[..]).into(),
        )
    });
    Ok([&bytes[..], &nonce[..], &tag.or(Err(EMSGSIZE))?].concat())
}

fn decrypt(key: Key, mut all: Vec<u8>) -> Option<Vec<u8>> {
    let (rest, &mut tag) = all.split_last_chunk_mut::<16>()?;
    let (bytes, &mut nonce) = rest.split_last_chunk_mut::<12>()?;
    let checked = with_vector_registers(|| {
        Aes128Gcm::new(&key.into()).decrypt_inout_detached(
            &nonce.into(),
            &[],
            (&mut *bytes).into(),
            &tag.into(),
        )
    });
    checked.ok().map(|()| bytes.to_vec())
}

/// Prepares `file` for whichever process will receive it. Gives the fd to send, if not its own.
pub(crate) fn pack(task: &impl Context, rundir: &RunDir, file: &File) -> Result<Option<HostFd>> {
    if !file.operations().is_host_object() {
        let (bytes, fds) = Inherited::record(|| encode(file));
        return envelope::seal(&encrypt(task.config().passing_key, bytes)?, &fds).map(Some);
    }
    let (identity, description) = (Identity::of(&file.host)?, &file.operations.description);
    let is_evident = file.origin == identity.likely_origin(task)
        && (file.is_plain() || Operations::recognize(&file.host).description == *description);
    if is_evident {
        rundir.remove(&identity.note_name());
    } else {
        rundir.write(&identity.note_name(), &encode(&(file.origin, description)))?;
    }
    Ok(None)
}

/// The file that a host fd was to its sender. It fails only for want of host fds.
pub(crate) fn unpack(task: &impl Context, rundir: &RunDir, host: HostFd) -> Result<File> {
    let identity = Identity::of(&host)?;
    if identity.stat.file_type() == libc::S_IFSOCK
        && let Some((bytes, fds)) = envelope::open(&host)?
        && let Some(bytes) = decrypt(task.config().passing_key, bytes)
    {
        return pal::fd::decode_with(fds, || postcard::from_bytes(&bytes)).or(Err(EMFILE));
    }
    let note = rundir.read(&identity.note_name()).unwrap_or_default();
    let noted = postcard::from_bytes::<(Origin, &[u8])>(&note).ok();
    Ok(match noted.and_then(|(origin, it)| Some((origin, Operations::from_description(it)?))) {
        Some((origin, operations)) => File { host, origin, operations },
        None => File::recognize(host, identity.likely_origin(task)),
    })
}
