//! Writes what an instance sends to a snapshot's file.
//!
//! This runs outside the wall, so it only stores what it is sent. The manifest, which decides how a
//! restored instance is confined, comes from the supervisor and never from a guest.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{AtFlags, Mode};
use sedge_libos::snapshot::wire::{self, Frame, Inlet, Verdict};
use sedge_manifest::{Manifest, MountKind};
use serde::{Deserialize, Serialize};

use super::file::Draft;
use crate::launch::instances::Instance;
use crate::output::{FAILURE, Failed, Outcome, cannot, printable};

/// The file in an instance's directory that holds its [`Launch`]. Whoever takes a snapshot locks it.
const LAUNCH: &str = "launch";
const PATIENCE: Duration = Duration::from_secs(10);
/// How long an instance may send nothing.
const SILENCE: Duration = Duration::from_secs(120);
const LARGEST_FRAME: u64 = 1 << 30;

/// How an instance was started.
#[derive(Serialize, Deserialize)]
pub struct Launch<M = Manifest> {
    pub manifest: M,
    /// What the manifest's relative paths start from.
    pub directory: Option<PathBuf>,
    inlets: Vec<Inlet>,
}

/// What a supervisor does for snapshots.
pub struct Post<'a> {
    launch: Launch<&'a Manifest>,
    instance: PathBuf,
    /// For `--snapshot-to`.
    standing: Option<(UnixListener, PathBuf)>,
}

/// Guests can change the shared directory. Nothing here follows a link that they have put there.
fn listen(instance: &Path, name: &str) -> Outcome<UnixListener> {
    let path = instance.join("shared");
    let bind = || {
        let shared = File::open(&path)?;
        let _ = rustix::fs::unlinkat(&shared, name, AtFlags::empty());
        let umask = rustix::process::umask(Mode::empty());
        let listener = UnixListener::bind(format!("/proc/self/fd/{}/{name}", shared.as_raw_fd()));
        rustix::process::umask(umask);
        listener
    };
    bind().map_err(|error| cannot("listen in", &path, &error))
}

impl<'a> Post<'a> {
    /// Call it before the guest starts, while the `inherited` fds are open.
    pub fn new(
        manifest: &'a Manifest,
        inherited: &[i32],
        instance: &Path,
        snapshot_to: Option<&Path>,
    ) -> Outcome<Self> {
        let inlet = |&fd: &i32| {
            // SAFETY: the fd is open, and is only asked for its status.
            let stat = rustix::fs::fstat(unsafe { BorrowedFd::borrow_raw(fd) }).ok()?;
            Some((fd, (stat.st_dev, stat.st_ino)))
        };
        let inlets = inherited.iter().filter_map(inlet).collect();
        let stand = |path: &Path| {
            Draft::create(path).map_err(|error| cannot("write", path, &error))?;
            Outcome::Ok((listen(instance, wire::STANDING_RECORDER)?, path.to_owned()))
        };
        Ok(Self {
            launch: Launch { manifest, directory: std::env::current_dir().ok(), inlets },
            instance: instance.into(),
            standing: snapshot_to.map(stand).transpose()?,
        })
    }

    /// Call it when the supervisor will fork no more.
    pub fn open(self) {
        // A failure shows when a snapshot is asked for.
        let (path, text) = (self.instance.join(LAUNCH), serde_json::to_vec(&self.launch));
        let _ = fs::write(&path, text.unwrap_or_default());
        let _ = fs::set_permissions(&path, PermissionsExt::from_mode(0o600));
        let Some((listener, path)) = self.standing else { return };
        let serve = move || {
            for mut guest in listener.incoming().map_while(Result::ok) {
                let recorded = Recorder::new(&self.instance, &path).and_then(|recorder| {
                    guest.write_all(&[0]).map_err(lost)?;
                    recorder.record(&mut guest, Ending::Answer)
                });
                if let Err(failed) = recorded {
                    failed.report("sedge", FAILURE);
                }
            }
        };
        if let Err(error) = std::thread::Builder::new().spawn(serve) {
            Failed::from(format!("cannot wait for snapshots: {error}")).report("sedge", FAILURE);
        }
    }
}

fn refused(reason: impl std::fmt::Display) -> Failed {
    format!("cannot take a snapshot: {reason}").into()
}

fn lost(error: io::Error) -> Failed {
    refused(format_args!("the instance broke off ({error})"))
}

/// What the instance is told, and when.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// It goes on while the file is flushed.
    Release,
    /// It goes on once the file is safe.
    Answer,
    /// It ends once the file is safe.
    Stop,
}

pub struct Recorder<'a> {
    path: &'a Path,
    launch: Vec<u8>,
    inlets: Vec<Inlet>,
    _lock: File,
}

impl<'a> Recorder<'a> {
    /// Waits for any other snapshot of the instance to end.
    pub fn new(instance: &Path, path: &'a Path) -> Outcome<Self> {
        let (own, mut text) = (instance.join(LAUNCH), Vec::new());
        let lock = File::open(&own).and_then(|mut file| {
            file.lock()?;
            file.read_to_end(&mut text).map(|_| file)
        });
        let lock = lock.map_err(|error| cannot("read", &own, &error))?;
        let launch: Launch = serde_json::from_slice(&text)
            .map_err(|_| refused("a path in the manifest is not UTF-8"))?;
        if launch
            .manifest
            .fs
            .all_mounts()
            .any(|mount| matches!(mount.kind, MountKind::Encrypted { .. }))
        {
            return Err(refused("it would hold the key and the plain text of an encrypted mount"));
        }
        Ok(Self { path, launch: text, inlets: launch.inlets, _lock: lock })
    }

    /// Has one of the instance's processes lead a snapshot.
    pub fn take(&self, instance: &Instance, ending: Ending) -> Outcome<()> {
        let end = Instant::now() + PATIENCE;
        for turn in 0.. {
            let processes = instance.processes();
            if let Some(stopped) = processes.iter().find(|process| process.state == 'T') {
                return Err(refused(format_args!("process {} is stopped", stopped.pid)));
            } else if instance.open_supervisor().is_none() {
                return Err(refused("the instance has ended"));
            } else if Instant::now() > end {
                break;
            }
            let listener = listen(&instance.directory, wire::RECORDER)?;
            let Some(process) = processes.iter().cycle().nth(turn) else {
                std::thread::sleep(Duration::from_millis(1));
                continue;
            };
            let has_answered = |_| {
                wire::summon(process.host.as_raw_pid());
                let moment = Duration::from_millis(2).try_into().ok();
                poll(&mut [PollFd::new(&listener, PollFlags::IN)], moment.as_ref()) == Ok(1)
            };
            if (0..25).any(has_answered) {
                let (mut leader, _) = listener.accept().map_err(lost)?;
                drop(listener);
                if self.record(&mut leader, ending)? {
                    return Ok(());
                }
            }
        }
        Err(refused("no process of the instance answers"))
    }

    /// Returns false if the leader has withdrawn before it began, and another is to be asked.
    fn record(&self, leader: &mut UnixStream, ending: Ending) -> Outcome<bool> {
        let unwritable = |error| cannot("write", self.path, &error);
        let mut draft = Draft::create(self.path).map_err(unwritable)?;
        leader.set_read_timeout(Some(SILENCE)).map_err(lost)?;
        let send = |leader: &UnixStream, bytes: &[u8]| {
            rustix::net::send(leader, bytes, rustix::net::SendFlags::NOSIGNAL)
        };
        let _ = send(leader, &wire::greeting(&self.inlets));
        let (mut contents, mut fd_ceiling, mut content) = (Vec::new(), 0, Vec::new());
        for count in 0_u64.. {
            let mut head = [[0; 8]; 2];
            match leader.read_exact(head.as_flattened_mut()) {
                Err(error) if count == 0 && error.kind() != io::ErrorKind::WouldBlock => {
                    return Ok(false);
                }
                read => read.map_err(lost)?,
            }
            let [kind, len] = head.map(u64::from_le_bytes);
            let frame = Frame::ALL.get(kind as usize).filter(|_| len <= LARGEST_FRAME);
            let frame = frame.ok_or_else(|| lost(io::ErrorKind::InvalidData.into()))?;
            content.resize(len as usize, 0);
            leader.read_exact(&mut content).map_err(lost)?;
            match frame {
                Frame::Pages => draft.add_pages(&content).map_err(unwritable)?,
                Frame::Refusal if content.is_empty() => return Ok(false),
                Frame::Refusal => {
                    return Err(refused(printable(&String::from_utf8_lossy(&content))));
                }
                Frame::Contents => contents = std::mem::take(&mut content),
                Frame::FdCeiling => {
                    fd_ceiling = content.first_chunk().map_or(0, |&bytes| u32::from_le_bytes(bytes))
                }
                Frame::State => break,
            }
        }
        draft.finish(fd_ceiling, [&self.launch, &contents, &content]).map_err(unwritable)?;
        let verdict = [if ending == Ending::Stop { Verdict::Stop } else { Verdict::GoOn } as u8];
        if ending == Ending::Release {
            let _ = send(leader, &verdict);
        }
        draft.commit().map_err(unwritable)?;
        if ending != Ending::Release {
            let _ = send(leader, &verdict);
        }
        Ok(true)
    }
}
