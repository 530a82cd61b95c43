//! How an instance was started, which decides how its copies are confined.
//!
//! No guest may have a say in that, and a guest may have the instance's directory in a mount. So it
//! passes through no file. Whoever asks holds a memfd and signals the supervisor, which fills that
//! through `/proc`. The wall keeps guests from doing the same, and nothing is prepared at the start.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::process::{Pid, Signal};
use sedge_libos::config::Config;
use sedge_libos::snapshot::wire::InheritedFd;
use sedge_manifest::path::quote;
use sedge_manifest::{LogLevel, Manifest, MountKind};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, failed_to};
use crate::instance::Instance;

const REQUEST: Signal = Signal::USR2;

/// One process may ask several supervisors at once.
fn memfd_name(supervisor: Pid) -> String {
    format!("sedge-launch-{}", supervisor.as_raw_pid())
}

/// The section of a snapshot that is read outside the wall.
#[derive(Clone, Serialize, Deserialize)]
pub struct Launch<M = Manifest> {
    pub manifest: M,
    /// What the manifest's relative paths start from.
    pub directory: Option<PathBuf>,
    pub sources: Vec<Source>,
    /// Says which code has a seed that a second copy would share with the first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_seed: Option<String>,
}

/// Where a mount led on the host.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Source {
    /// Canonical. `None` for a mount that ends with the instance.
    pub path: Option<PathBuf>,
    /// Whether the guest can change it.
    pub is_writable: bool,
}

const _: () =
    assert!(sedge_libos::snapshot::wire::STATE_VERSION == 2, "rename InstanceInfo::launch");

/// All that a recorder needs to know of an instance.
#[derive(Serialize, Deserialize)]
pub struct InstanceInfo {
    /// Its name is all that keeps a recorder from storing the state under a wrong version.
    #[serde(rename = "launch of state 2")]
    pub launch: Launch,
    pub inherited_fds: Vec<InheritedFd>,
    /// The directory that its processes share.
    pub shared: PathBuf,
}

pub fn sources(config: &Config) -> Vec<Source> {
    let source = |mount: &sedge_libos::config::MountSpec| {
        let path = match &mount.lower {
            Some(lower) => Some(&lower.directory[..]),
            None => mount.host_path().filter(|_| !mount.is_temporary),
        };
        let is_writable = !mount.read_only && mount.lower.is_none();
        Source { path: path.map(|path| crate::host::as_path(path).into()), is_writable }
    };
    config.mounts.iter().map(source).collect()
}

/// The state names mounts by their places, and a link that has changed would move the wall.
pub fn compare(saved: &[Source], now: &[Source]) -> Result<()> {
    // A copy that is given a gateway gets its `resolv.conf` as the last mount.
    let now = now
        .split_last()
        .filter(|(last, rest)| last.path.is_none() && rest.len() == saved.len())
        .map_or(now, |it| it.1);
    let name = |source: &Source| source.path.as_deref().map_or("no host path".into(), quote);
    let reason = match saved.iter().zip(now).find(|(saved, now)| saved != now) {
        Some((saved, now)) => {
            format!("a mount led to {}, and now leads to {}", name(saved), name(now))
        }
        None if saved.len() != now.len() => {
            format!("the manifest gave {} mounts, and now gives {}", saved.len(), now.len())
        }
        None => return Ok(()),
    };
    Err(Error::SnapshotFile(format!("cannot restore the snapshot: {reason}")))
}

/// The fds must be open.
pub fn inherited_fds(inherited: &[i32]) -> Vec<InheritedFd> {
    let inherited_fd = |&fd: &i32| {
        // SAFETY: the fd is open, and is only asked for its status.
        let stat = rustix::fs::fstat(unsafe { BorrowedFd::borrow_raw(fd) }).ok()?;
        Some((fd, (stat.st_dev, stat.st_ino)))
    };
    inherited.iter().filter_map(inherited_fd).collect()
}

impl Launch {
    /// Gives the reason if no snapshot may hold this manifest. A copy chooses its own log, name and report, and keeps no changes.
    pub fn new(manifest: &Manifest, sources: &[Source]) -> Result<Self, String> {
        let mut mounts = manifest.fs.all_mounts();
        if let Some(mount) = mounts.find(|mount| matches!(mount.kind, MountKind::Encrypted { .. }))
        {
            let path = quote(&mount.path);
            return Err(format!("it would hold the plain text of the encrypted mount {path}"));
        } else if let Some(name) = manifest.fs.keys.keys().next() {
            return Err(format!("it would hold the key {name:?} of fs.insecure__keys"));
        }
        let log_level = manifest.log_level.min(LogLevel::Error);
        let mut manifest = Manifest { log_level, log_file: None, ..manifest.clone() };
        let sedge = &mut manifest.sedge;
        (sedge.changes, sedge.name, sedge.detach, sedge.report) = Default::default();
        let directory = std::env::current_dir().ok();
        let this = Self { manifest, directory, sources: sources.into(), shared_seed: None };
        match serde_json::to_vec(&this) {
            Ok(_) => Ok(this),
            Err(_) => Err("its working directory, or a path in its manifest, is not UTF-8".into()),
        }
    }
}

/// Whether a guest with these mounts can change what is at `place`, which is canonical.
pub fn exposes(sources: &[Source], place: &Path) -> bool {
    let writable = sources.iter().filter(|source| source.is_writable);
    writable.filter_map(|source| source.path.as_ref()).any(|path| place.starts_with(path))
}

/// Asks an instance's supervisor.
pub fn ask(instance: &Instance) -> Result<Result<InstanceInfo, String>> {
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let answer = rustix::fs::memfd_create(memfd_name(instance.supervisor), flags)
        .map_err(failed_to("make a memfd"))?;
    let end = Instant::now() + Duration::from_secs(10);
    for turn in 0_u32.. {
        if rustix::fs::fcntl_get_seals(&answer).is_ok_and(|seals| !seals.is_empty()) {
            break;
        }
        let Some(supervisor) = instance.open_supervisor() else {
            return Ok(Err("the instance has ended".into()));
        };
        if Instant::now() > end {
            return Ok(Err("its supervisor does not answer".into()));
        } else if turn.is_multiple_of(100) {
            // The host merges it with another's request, so it is repeated.
            let _ = rustix::process::pidfd_send_signal(&supervisor, REQUEST);
        }
        std::thread::sleep(Duration::from_micros(200));
    }
    let mut text = Vec::new();
    File::from(answer).read_to_end(&mut text).map_err(failed_to("hear from the supervisor"))?;
    Ok(serde_json::from_slice(&text)
        .unwrap_or_else(|_| Err("the instance runs under another release of Sedge".into())))
}

/// If the signal is from [`ask`], gives the file for [`answer`]. The host vouches for the sender.
pub fn request(signal: &libc::signalfd_siginfo) -> Option<File> {
    if (signal.ssi_signo as i32, signal.ssi_code) != (REQUEST.as_raw(), libc::SI_USER) {
        return None;
    }
    let wanted = format!("/memfd:{} (deleted)", memfd_name(rustix::process::getpid()));
    let open = |entry: io::Result<fs::DirEntry>| {
        let found =
            OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(entry.ok()?.path());
        let found = found.ok()?;
        let own = format!("/proc/self/fd/{}", found.as_raw_fd());
        let is_it = fs::read_link(&own).ok()? == Path::new(&wanted);
        let file = is_it.then(|| OpenOptions::new().write(true).open(own))?.ok()?;
        rustix::fs::fcntl_get_seals(&file).ok()?.is_empty().then_some(file)
    };
    fs::read_dir(format!("/proc/{}/fd", signal.ssi_pid)).ok()?.find_map(open)
}

pub fn answer(mut to: File, info: &Result<InstanceInfo, String>) {
    let _ = to.write_all(&serde_json::to_vec(info).unwrap_or_default());
    let _ = rustix::fs::fcntl_add_seals(&to, SealFlags::WRITE);
}
