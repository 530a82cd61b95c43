//! What the lists allow. They go by host paths.

use sedge_pal::cpu::with_vector_registers;

use super::pin::Pin;
use super::table::{ALLOWED, HASHED, Record, TRUSTED, TRUSTED_DIRECTORY, Table};
use crate::base::abi::Quoted;
use crate::base::prelude::*;
use crate::process::Task;
use crate::vfs::copy::stamp;

enum Verdict {
    Allowed,
    Trusted,
    /// With the record's offset.
    Hashed(Record, i64),
}

fn judge(table: &Table, path: &[u8]) -> Result<Option<Verdict>> {
    let mut above = 0;
    for (slash, _) in path.iter().enumerate().filter(|(_, byte)| **byte == b'/') {
        above |= table.find(&path[..slash.max(1)])?.map_or(0, |(record, _)| record.marks);
    }
    let exact = table.find(path)?;
    let own = exact.map_or(0, |(record, _)| record.marks);
    Ok(match exact {
        _ if (above | own) & ALLOWED != 0 => Some(Verdict::Allowed),
        Some((record, offset)) if own & HASHED != 0 => Some(Verdict::Hashed(record, offset)),
        _ if own & TRUSTED != 0 || above & TRUSTED_DIRECTORY != 0 => Some(Verdict::Trusted),
        _ => None,
    })
}

/// What the guest wants to do with a file.
#[derive(Clone, Copy)]
pub(crate) enum Access<'a> {
    /// The fd may be an `O_PATH` one.
    Read(&'a HostFd),
    Change,
}

/// `path` is the file's own host path. Where that is not listed, `aliases` count: the paths through
/// links by which it was reached. Returns what a file with a hash must go on showing.
pub(crate) fn check(
    task: &Task,
    path: &[u8],
    aliases: &[Vec<u8>],
    access: Access<'_>,
) -> Result<Option<Pin>> {
    let table = Table::open(task)?;
    with_vector_registers(|| {
        let mut names = [path].into_iter().chain(aliases.iter().map(Vec::as_slice));
        let verdict = names.find_map(|name| judge(&table, name).transpose()).transpose()?;
        match (verdict, access) {
            (Some(Verdict::Allowed), _) | (Some(Verdict::Trusted), Access::Read(_)) => Ok(None),
            (Some(Verdict::Hashed(record, offset)), Access::Read(file)) => verify(
                task, &table, &record, offset, file,
            )
            .map(Some)
            .inspect_err(|&error| {
                if error == EPERM {
                    let path = Quoted(path);
                    tracing::error!(%path, "{path} does not have its hash in sgx.trusted_files");
                }
            }),
            (Some(_), Access::Change) => {
                Err(refuse(path, "is in sgx.trusted_files, and so cannot be changed"))
            }
            (None, _) if task.config().allow_unlisted_files => {
                let path = Quoted(path);
                tracing::warn!(%path, "{path} is not listed, and sgx.file_check_policy lets it pass");
                Ok(None)
            }
            (None, _) => Err(refuse(path, "is in neither sgx.trusted_files nor sgx.allowed_files")),
        }
    })
}

/// [`check`] for a change.
pub(super) fn check_change(task: &Task, path: &[u8], aliases: &[Vec<u8>]) -> Result<()> {
    check(task, path, aliases, Access::Change).map(drop)
}

/// Programs try many files that they can do without, so this is no error.
pub(crate) fn refuse(path: &[u8], reason: &str) -> Errno {
    let path = Quoted(path);
    tracing::warn!(event = "policy", %path, "the host's {path} {reason}");
    EACCES.because(format_args!("the host's {path} {reason}"))
}

/// Hashes the file, unless some process has done so since it last changed.
fn verify(task: &Task, table: &Table, record: &Record, offset: i64, file: &HostFd) -> Result<Pin> {
    /// A file system's clock is coarse: a second change this soon may leave the stamp as it is.
    const SETTLING_SECONDS: i64 = 2;
    let (now, stat) = (pal::time::clock::now(libc::CLOCK_REALTIME_COARSE)?, file.stat()?);
    let pin = Pin::new(record.content, stat.size as u64);
    if record.verified == stamp(&stat) {
        return Ok(pin);
    } else if stat.file_type() != libc::S_IFREG {
        return Err(EPERM);
    }
    pin.verify(task, &file.reopen_own(libc::O_RDONLY)?)?;
    if now.seconds.saturating_sub(stat.changed.seconds) > SETTLING_SECONDS {
        table.note_verified(offset, &stamp(&stat));
    }
    Ok(pin)
}
