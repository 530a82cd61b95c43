//! Files in memory that are mapped or executed in the place of a host's file, whose own bytes the
//! guest must not see.

use sedge_pal::fd::Stat;
use sedge_pal::file::fcntl::Control;
use sedge_pal::system::procfs::{HostTask, Source};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::base::prelude::*;
use crate::base::rundir::RunDir;

/// What the name of a copy starts with that stands for its file in `/proc`. The guest's path follows.
pub(crate) const IN_PLACE_OF: &[u8] = b"decrypted:";

/// The guest's path of the file that the host's `name` is such a copy of.
pub(crate) fn original(name: &[u8]) -> Option<&[u8]> {
    let path = name.strip_prefix(b"/memfd:")?.strip_prefix(IN_PLACE_OF)?;
    Some(path.strip_suffix(b" (deleted)").unwrap_or(path))
}

/// Fails where a file of `len` bytes would bring `SIGXFSZ` on a guest that only reads.
pub(crate) fn check_limit(len: u64) -> Result<()> {
    if len > pal::process::limit(libc::RLIMIT_FSIZE)?.soft {
        tracing::error!(
            "a copy of a trusted or encrypted file takes {len} bytes, more than the host's hard RLIMIT_FSIZE allows"
        );
        return Err(EFBIG);
    }
    Ok(())
}

/// A file of no bytes, open for writing.
pub(crate) fn empty(name: &[u8]) -> Result<HostFd> {
    const LONGEST_NAME: usize = 249;
    let name = &name[..name.len().min(LONGEST_NAME)];
    pal::fd::memfd(name, libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING)
}

/// A sealed file that holds what `fill` has written.
pub(crate) fn make(name: &[u8], fill: impl FnOnce(&HostFd) -> Result<()>) -> Result<HostFd> {
    const SEALS: i32 = libc::F_SEAL_WRITE | libc::F_SEAL_GROW | libc::F_SEAL_SHRINK;
    let copy = empty(name)?;
    fill(&copy)?;
    copy.control(Control::AddSeals, SEALS as u64)?;
    copy.reopen_own(libc::O_RDONLY)
}

/// What changes whenever a file's content does.
pub(crate) type Stamp = [u64; 5];

pub(crate) fn stamp(stat: &Stat) -> Stamp {
    let Stat { device, inode, size, changed, .. } = *stat;
    [device, inode, size as u64, changed.seconds as u64, changed.nanoseconds as u64]
}

/// A copy that is about to be mapped.
#[derive(Serialize, Deserialize)]
pub(crate) struct MemoryCopy {
    pub host: HostFd,
    /// The name under which other processes will look for it, if it is new and worth their while.
    pub shared_as: Option<Vec<u8>>,
}

/// Where a copy is open, until that process ends or executes a program.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Holder {
    process: i32,
    fd: i32,
    stamp: Stamp,
}

impl MemoryCopy {
    /// One that another process has shared under `name`.
    pub fn find(rundir: &RunDir, name: &[u8]) -> Option<Self> {
        let holder = Holder::read_from_bytes(&rundir.read(name).ok()?).ok()?;
        let process = HostTask::process(HostPid::from_raw(holder.process));
        let found = Source::Fd(process, holder.fd).open(libc::O_PATH).ok()?;
        let is_same = stamp(&found.stat().ok()?) == holder.stamp;
        Some(Self {
            host: is_same.then(|| found.reopen_own(libc::O_RDONLY))?.ok()?,
            shared_as: None,
        })
    }

    /// Lets other processes use it too. If that fails, they only make their own.
    pub fn share(&self, rundir: &RunDir) -> &HostFd {
        let hold = |name| {
            let (held, stamp) = (self.host.reopen_own(libc::O_PATH)?, stamp(&self.host.stat()?));
            let holder =
                Holder { process: pal::process::host_pid().raw(), fd: held.number(), stamp };
            rundir.write(name, holder.as_bytes()).map(|()| core::mem::forget(held))
        };
        let _ = self.shared_as.as_deref().map(hold);
        &self.host
    }
}
