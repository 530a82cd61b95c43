//! Writes what an instance sends to a snapshot's file.
//!
//! This runs outside the wall, so it only stores what it is sent, and adds the supervisor's
//! [`super::launch::Launch`].

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use sedge_libos::snapshot::wire::{self, Frame, Verdict};

use super::draft::{Destination, Draft};
use super::launch::{InstanceInfo, Launch};
use super::trust::Seal;
use crate::error::{Error, Result, cannot, failed_to};
use crate::instance::Instance;
use crate::text::printable;

const PATIENCE: Duration = Duration::from_secs(10);
/// How long an instance may send nothing.
const SILENCE: Duration = Duration::from_secs(120);
const LARGEST_FRAME: u64 = 1 << 30;

pub fn refused(reason: impl std::fmt::Display) -> Error {
    Error::SnapshotRefused(reason.to_string())
}

/// What to do about a seed that copies would share.
pub const WAYS_OUT: &str = "take the snapshot before that; or have the program write 1 to \
    /dev/sedge/reseeds, and seed its generators again in each copy; or accept the same keys, with \
    --insecure-share-random-state or sedge.insecure__share_random_state";

fn lost(error: io::Error) -> Error {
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

pub struct Recorder {
    info: InstanceInfo,
    /// Guests can change this directory, so no link in it is followed.
    shared: OwnedFd,
    destination: Destination,
    seal: Seal,
    /// Whether the command line lets copies share a seed. The guest knows if the manifest does.
    pub shares_seeds: bool,
}

impl Recorder {
    pub fn new(info: InstanceInfo, destination: Destination) -> Result<Self> {
        let shared = rustix::fs::open(&info.shared, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
            .map_err(|error| cannot("open", &info.shared, error.into()))?;
        let target = destination.target().map_err(|error| destination.unwritable(error))?;
        let seal = Seal::new(&destination.path, target, &info.launch.sources)?;
        Ok(Self { info, shared, destination, seal, shares_seeds: false })
    }

    /// Keeps a guest that has yet to start from passing off a file of its own as the snapshot.
    pub fn reserve(&self) -> Result<()> {
        let launch = serde_json::to_vec(&self.info.launch).map_err(refused)?;
        self.seal.reserve(&self.destination.path, &launch)
    }

    fn shared_path(&self, name: &str) -> String {
        format!("/proc/self/fd/{}/{name}", self.shared.as_raw_fd())
    }

    pub fn listen(&self, name: &str) -> Result<UnixListener> {
        let _ = rustix::fs::unlinkat(&self.shared, name, AtFlags::empty());
        let listen = || -> io::Result<_> {
            let listener = UnixListener::bind(self.shared_path(name))?;
            // The caller's umask may have taken the owner's right to connect.
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let node = rustix::fs::openat(&self.shared, name, flags, Mode::empty())?;
            if FileType::from_raw_mode(rustix::fs::fstat(&node)?.st_mode) == FileType::Socket {
                rustix::fs::chmod(format!("/proc/self/fd/{}", node.as_raw_fd()), Mode::RWXU)?;
            }
            Ok(listener)
        };
        listen().map_err(|error| cannot("listen in", &self.info.shared, error))
    }

    /// Waits for any other snapshot of the instance to end, and holds off the next.
    fn await_turn(&self) -> Result<File> {
        let locked = File::open(self.shared_path(".")).and_then(|file| file.lock().map(|()| file));
        locked.map_err(failed_to("wait for other snapshots"))
    }

    /// Records for a guest that has read `/dev/sedge/snapshot`.
    pub fn serve(&self, guest: &mut UnixStream) -> Result<()> {
        let _turn = self.await_turn()?;
        rustix::net::send(&*guest, &[0], rustix::net::SendFlags::NOSIGNAL)
            .map_or(Ok(()), |_| self.record(guest, Ending::Answer).map(drop))
    }

    /// Has one of the instance's processes lead a snapshot.
    pub fn take(&self, instance: &Instance, ending: Ending) -> Result<()> {
        let _turn = self.await_turn()?;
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
            let listener = self.listen(wire::RECORDER)?;
            let Some(process) = processes.iter().cycle().nth(turn) else {
                std::thread::sleep(Duration::from_millis(1));
                continue;
            };
            let has_answered = |_| {
                wire::request(sedge_pal::HostPid::from_raw(process.host_pid));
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
    fn record(&self, leader: &mut UnixStream, ending: Ending) -> Result<bool> {
        let unwritable = |error| self.destination.unwritable(error);
        let mut draft = Draft::create(&self.destination).map_err(unwritable)?;
        leader.set_read_timeout(Some(SILENCE)).map_err(lost)?;
        let send = |leader: &UnixStream, bytes: &[u8]| {
            rustix::net::send(leader, bytes, rustix::net::SendFlags::NOSIGNAL)
        };
        let _ = send(leader, &wire::greeting(&self.info.inherited_fds));
        let (mut contents, mut fd_ceiling, mut content) = (Vec::new(), 0, Vec::new());
        let mut shared_seed = None;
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
            content.clear();
            if Read::take(&*leader, len).read_to_end(&mut content).map_err(lost)? < len as usize {
                return Err(lost(io::ErrorKind::UnexpectedEof.into()));
            }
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
                Frame::SharedSeed if self.shares_seeds => {}
                Frame::SharedSeed => {
                    let seeder = String::from_utf8_lossy(&content[..content.len().min(4096)]);
                    // With the original gone, one copy shares the seed with nobody.
                    if ending != Ending::Stop {
                        let reason = printable(&seeder);
                        return Err(refused(format_args!(
                            "{reason}, so all would draw the same keys; {WAYS_OUT}"
                        )));
                    }
                    shared_seed.get_or_insert(seeder.into_owned());
                }
                Frame::State => break,
            }
        }
        let launch = Launch { shared_seed, ..self.info.launch.clone() };
        let launch = serde_json::to_vec(&launch).map_err(refused)?;
        draft.finish(fd_ceiling, [&launch, &contents, &content]).map_err(unwritable)?;
        let verdict = [if ending == Ending::Stop { Verdict::Stop } else { Verdict::GoOn } as u8];
        if ending == Ending::Release {
            let _ = send(leader, &verdict);
        }
        draft.flush().map_err(unwritable)?;
        self.seal.set(&launch)?;
        draft.commit().map_err(unwritable)?;
        if ending != Ending::Release {
            let _ = send(leader, &verdict);
        }
        Ok(true)
    }
}
