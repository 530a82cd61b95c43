//! Where the processes that share a table keep its latest state.
//!
//! That is the one message in a socket: a stamp, and an envelope. The files in it stay open whichever
//! process is killed, and reading it takes no lock.

use sedge_pal::fd::Inherited;
use sedge_pal::file::fcntl::{LockCommand, RecordLock};
use sedge_pal::guest::Sink;
use sedge_pal::socket::{Socket, envelope};
use serde::de::DeserializeOwned;
use zerocopy::{FromZeros, IntoBytes};

use crate::base::prelude::*;
use crate::base::state::encode;
use crate::vfs::Peers;

/// Puts a value into an envelope, with its host fds.
pub(super) fn seal<T: Serialize>(value: &T) -> Result<HostFd> {
    let (bytes, fds) = Inherited::record(|| encode(value));
    envelope::seal(&bytes, &fds)
}

pub(super) fn open<T: DeserializeOwned>(sealed: &HostFd) -> Result<T> {
    let (bytes, fds) = envelope::open(sealed)?.ok_or(EIO)?;
    pal::fd::decode_with(fds, || postcard::from_bytes(&bytes)).or(Err(EMFILE))
}

/// Never zero.
pub(super) fn random() -> Result<u64> {
    let mut number = 0_u64;
    pal::system::random(Sink::own(number.as_mut_bytes()), libc::GRND_INSECURE).map(|_| number | 1)
}

#[derive(Serialize, Deserialize)]
pub(super) struct Store {
    /// To read from, and to write to.
    ends: [HostFd; 2],
    /// A byte for each fd, which is not zero while any process has the number. Its record locks
    /// are the [`Lock`]s.
    numbers: HostFd,
}

#[derive(Clone, Copy)]
enum Lock {
    State,
    Numbers,
}

impl Store {
    pub fn new() -> Result<Self> {
        Ok(Self {
            ends: envelope::pair()?,
            numbers: pal::fd::memfd(b"numbers", libc::MFD_CLOEXEC)?,
        })
    }

    /// It keeps other processes out, and not other threads.
    fn while_locked<T>(&self, which: Lock, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let set = |kind: i32| {
            let mut lock = RecordLock {
                kind: kind as i16,
                start: which as i64,
                len: 1,
                ..RecordLock::new_zeroed()
            };
            self.numbers.lock_own_record(LockCommand::Wait, &mut lock)
        };
        set(libc::F_WRLCK)?;
        let result = work();
        set(libc::F_UNLCK).and(result)
    }

    /// That of the latest state, or 0 before the first.
    pub fn stamp(&self) -> u64 {
        let mut stamp = 0_u64;
        let _ = Socket(&self.ends[0])
            .receive_own(stamp.as_mut_bytes(), libc::MSG_PEEK | libc::MSG_DONTWAIT);
        stamp
    }

    pub fn latest(&self) -> Result<(u64, HostFd)> {
        let mut stamp = 0_u64;
        envelope::peek_at(&self.ends[0], stamp.as_mut_bytes()).map(|state| (stamp, state))
    }

    /// Replaces the state by what `make` gives, while no other process can. Returns the new stamp.
    pub fn replace(&self, make: impl FnOnce() -> Result<HostFd>) -> Result<u64> {
        self.while_locked(Lock::State, || {
            let stamp = random()?;
            Socket(&self.ends[1]).send_own(stamp.as_bytes(), Some(&make()?), 0)?;
            while self.stamp() != stamp {
                Socket(&self.ends[0]).receive_own(&mut [0; 8], libc::MSG_DONTWAIT)?;
            }
            Ok(stamp)
        })
    }
}

impl Peers for Store {
    fn take(&self, number: usize) -> bool {
        let mut old = [0];
        let _ = self.while_locked(Lock::Numbers, || {
            self.numbers.read_at(Sink::own(&mut old), number as i64)?;
            self.numbers.write_all_at(&[1], number as u64)
        });
        old == [0]
    }

    fn free(&self, number: usize) {
        let _ = self.numbers.write_all_at(&[0], number as u64);
    }
}
